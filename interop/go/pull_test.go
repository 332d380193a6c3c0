package interop

import (
	"context"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func (f *fixture) pullConsumer(tags string) (rocketmq.PullConsumer, *primitive.MessageQueue) {
	client, err := rocketmq.NewPullConsumer(f.consumerOptions()...)
	must(f.t, err)
	must(f.t, client.Subscribe(f.topic, consumer.MessageSelector{Type: consumer.TAG, Expression: tags}))
	must(f.t, client.Start())
	f.t.Cleanup(func() { _ = client.Shutdown() })
	return client, &primitive.MessageQueue{Topic: f.topic, BrokerName: "broker-a", QueueId: 0}
}

func TestPullStatusesAndNextOffsets(t *testing.T) {
	f := newFixture(t, 1)
	f.send(f.producer(), f.message("one").WithTag("wanted"), f.message("two").WithTag("other"))
	f.subscribe(subscription{options: []consumer.Option{consumer.WithGroupName(unique("group"))}}).await(2)
	client, queue := f.pullConsumer("wanted")

	for _, want := range []struct {
		offset int64
		status primitive.PullStatus
		bodies []string
	}{
		{0, primitive.PullFound, []string{"one"}},
		{1, primitive.PullNoMsgMatched, []string{}},
		{9, primitive.PullOffsetIllegal, []string{}},
		{2, primitive.PullNoNewMsg, []string{}}, // after the client's fixed hold of 20 s
	} {
		result, err := client.PullFrom(context.Background(), queue, want.offset, 32)
		must(t, err)
		equal(t, "status", result.Status, want.status)
		equal(t, "bodies", bodiesOf(result.GetMessageExts()), want.bodies)
		equal(t, "min, next and max", []int64{result.MinOffset, result.NextBeginOffset, result.MaxOffset}, []int64{0, 2, 2})
	}
}

func TestPullIsHeldUntilAMessageArrives(t *testing.T) {
	f := newFixture(t, 1)
	client, queue := f.pullConsumer("*")
	f.send(f.producer(), f.message("arrival").WithDelayTimeLevel(2))
	start := time.Now()

	result, err := client.PullFrom(context.Background(), queue, 0, 32)

	must(t, err)
	equal(t, "bodies", bodiesOf(result.GetMessageExts()), []string{"arrival"})
	equal(t, "woke before the hold of 20 s ended", time.Since(start) < 18*time.Second, true)
}

func TestPullOffsetByTime(t *testing.T) {
	f := newFixture(t, 1)
	f.send(f.producer(), f.message("early"), f.message("late").WithDelayTimeLevel(1))
	stored := f.subscribe(subscription{options: []consumer.Option{consumer.WithGroupName(unique("group"))}}).await(2)
	client, queue := f.pullConsumer("*")

	offset, err := client.OffsetForTimestamp(queue, max(stored[0].StoreTimestamp, stored[1].StoreTimestamp))

	must(t, err)
	equal(t, "offset", offset, 1)
}
