package interop

import (
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func TestDelayByLevelAndByTime(t *testing.T) {
	f := newFixture(t, 1)
	due := time.Now().Add(3 * time.Second)

	f.send(f.producer(), f.message("level").WithDelayTimeLevel(2), f.message("time").WithDelayTimestamp(due))

	received := f.subscribe(subscription{}).await(2)
	equal(t, "bodies", sorted(bodiesOf(received)), []string{"level", "time"})
	for _, message := range received {
		if early := due.UnixMilli() - message.StoreTimestamp; early > 0 {
			t.Errorf("%s was published %d ms early", message.Body, early)
		}
	}
}

func TestDelayedRetriesEndInTheDeadLetters(t *testing.T) {
	f := newFixture(t, 1)
	// Made in advance, since this client would find them only at a route poll 30 s later.
	f.createTopic("%RETRY%"+f.group, 1)
	f.createTopic("%DLQ%"+f.group, 1)
	failing := f.subscribe(subscription{
		handle:  func(*primitive.MessageExt) consumer.ConsumeResult { return consumer.ConsumeRetryLater },
		options: []consumer.Option{consumer.WithMaxReconsumeTimes(2)},
	})

	sent := f.send(f.producer(), f.message("poison"))

	operator := subscription{topic: "%DLQ%" + f.group, options: []consumer.Option{consumer.WithGroupName(unique("group"))}}
	equal(t, "dead letter", f.subscribe(operator).await(1)[0].MsgId, sent.MsgID)
	attempts := failing.received()
	equal(t, "attempts", len(attempts), 3)
	for index, attempt := range attempts {
		equal(t, "reconsume times", int(attempt.ReconsumeTimes), index)
		equal(t, "topic", attempt.Topic, f.topic)
	}
}
