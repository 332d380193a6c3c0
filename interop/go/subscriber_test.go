package interop

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// subscription says what a push consumer reads. The zero value consumes all of the fixture's topic.
type subscription struct {
	topic    string
	selector consumer.MessageSelector
	handle   func(*primitive.MessageExt) consumer.ConsumeResult
	options  []consumer.Option
}

// subscriber is a stock push consumer, and a record of what it was handed.
type subscriber struct {
	t        *testing.T
	client   rocketmq.PushConsumer
	lock     sync.Mutex
	messages []*primitive.MessageExt
}

func (f *fixture) subscribe(wanted subscription) *subscriber {
	client, err := rocketmq.NewPushConsumer(f.consumerOptions(wanted.options...)...)
	must(f.t, err)
	s := &subscriber{t: f.t, client: client}
	if wanted.topic == "" {
		wanted.topic = f.topic
	}
	must(f.t, client.Subscribe(wanted.topic, wanted.selector,
		func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			s.lock.Lock()
			s.messages = append(s.messages, messages...)
			s.lock.Unlock()
			if wanted.handle == nil {
				return consumer.ConsumeSuccess, nil
			}
			return wanted.handle(messages[0]), nil
		}))
	must(f.t, client.Start())
	f.t.Cleanup(func() { _ = client.Shutdown() })
	return s
}

func (s *subscriber) received() []*primitive.MessageExt {
	s.lock.Lock()
	defer s.lock.Unlock()
	return slices.Clone(s.messages)
}

func (s *subscriber) await(count int) []*primitive.MessageExt {
	s.t.Helper()
	eventually(s.t, fmt.Sprint(count, " deliveries"), func() bool { return len(s.received()) >= count })
	return s.received()
}

// awaitExactly waits until these bodies have arrived, once each and in any order.
func (s *subscriber) awaitExactly(bodies ...string) {
	s.t.Helper()
	equal(s.t, "bodies", sorted(bodiesOf(s.await(len(bodies)))), sorted(bodies))
}
