package interop

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// Below the client's own rebalance every 20 s, so only a notice from the broker meets it.
const promptly = 15 * time.Second

// member starts a consumer, and reports how many queues its latest rebalance gave it.
func (f *fixture) member() (*subscriber, *atomic.Int64) {
	share := new(atomic.Int64)
	strategy := func(group, id string, queues []*primitive.MessageQueue, ids []string) []*primitive.MessageQueue {
		own := consumer.AllocateByAveragely(group, id, queues, ids)
		if len(queues) > 0 && queues[0].Topic == f.topic {
			share.Store(int64(len(own)))
		}
		return own
	}
	return f.subscribe(subscription{options: []consumer.Option{consumer.WithStrategy(strategy)}}), share
}

// This client never unregisters, so the broker must notice the closed connection.
func TestGroupRebalancesOnJoinAndLeave(t *testing.T) {
	f := newFixture(t, 4)
	first, firstShare := f.member()
	eventually(t, "all queues", func() bool { return firstShare.Load() == 4 })

	second, secondShare := f.member()

	within(t, promptly, "two queues each", func() bool { return firstShare.Load() == 2 && secondShare.Load() == 2 })
	client := f.producer()
	f.send(client, f.messages(numbered("split", 8))...)
	both := append(first.await(4), second.await(4)...)
	equal(t, "bodies", sorted(bodiesOf(both)), numbered("split", 8))

	must(t, second.client.Shutdown())

	within(t, promptly, "all queues again", func() bool { return firstShare.Load() == 4 })
	f.send(client, f.messages(numbered("alone", 4))...)
	eventually(t, "a message from each queue", func() bool {
		received := bodiesOf(first.received())
		return !slices.ContainsFunc(numbered("alone", 4), func(body string) bool { return !slices.Contains(received, body) })
	})
}

func TestGroupContinuesAtItsStoredOffset(t *testing.T) {
	f := newFixture(t, 1)
	f.send(f.producer(), f.messages(numbered("message", 5))...)
	client, queue := f.pullConsumer("*")
	eventually(t, "the stored offset", func() bool {
		// The client forgets the offset when its first rebalance gives it the queue.
		must(t, client.UpdateOffset(queue, 3))
		must(t, client.PersistOffset(context.Background(), f.topic))
		return f.storedOffset(queue) == 3
	})
	must(t, client.Shutdown())

	f.subscribe(subscription{}).awaitExactly("message-0003", "message-0004")
}

func TestGroupThatIsNewReadsAYoungTopicFromItsStart(t *testing.T) {
	f := newFixture(t, 1)
	f.send(f.producer(), f.messages(numbered("old", 3))...)
	f.subscribe(subscription{options: []consumer.Option{consumer.WithGroupName(unique("group"))}}).await(3)

	f.subscribe(subscription{options: []consumer.Option{consumer.WithConsumeFromWhere(consumer.ConsumeFromLastOffset)}}).
		awaitExactly(numbered("old", 3)...)
}

func TestGroupBroadcast(t *testing.T) {
	f := newFixture(t, 2)
	broadcast := subscription{options: []consumer.Option{consumer.WithConsumerModel(consumer.BroadCasting)}}
	first, second := f.subscribe(broadcast), f.subscribe(broadcast)

	f.send(f.producer(), f.messages(numbered("message", 10))...)

	first.awaitExactly(numbered("message", 10)...)
	second.awaitExactly(numbered("message", 10)...)
}

func TestGroupOrderly(t *testing.T) {
	f := newFixture(t, 4)
	client := f.producer(producer.WithQueueSelector(producer.NewHashQueueSelector()))
	for _, message := range f.messages(numbered("step", 40)) {
		f.send(client, message.WithShardingKey("one order"))
	}

	received := f.subscribe(subscription{options: []consumer.Option{consumer.WithConsumerOrder(true)}}).await(40)

	equal(t, "order", bodiesOf(received), numbered("step", 40))
}
