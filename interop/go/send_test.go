package interop

import (
	"context"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func TestSendKeepsEveryField(t *testing.T) {
	f := newFixture(t, 1)
	message := f.message("héllo 世界").WithTag("paid").WithKeys([]string{"order-1"})
	message.WithProperty("region", "华东")
	message.Flag = 42

	sent := f.send(f.producer(), message)

	stored := f.subscribe(subscription{}).await(1)[0]
	equal(t, "body", string(stored.Body), "héllo 世界")
	equal(t, "tag", stored.GetTags(), "paid")
	equal(t, "keys", strings.TrimSpace(stored.GetKeys()), "order-1")
	equal(t, "property", stored.GetProperty("region"), "华东")
	equal(t, "flag", stored.Flag, 42)
	equal(t, "unique key", stored.MsgId, sent.MsgID)
	equal(t, "offset id", stored.OffsetMsgId, sent.OffsetMsgID)
	equal(t, "store host", stored.StoreHost, f.node.brokerAddress())
}

func TestSendAsync(t *testing.T) {
	f := newFixture(t, 2)
	client := f.producer()
	bodies := numbered("async", 50)
	outcomes := make(chan error, len(bodies))

	for _, message := range f.messages(bodies) {
		must(t, client.SendAsync(context.Background(),
			func(_ context.Context, _ *primitive.SendResult, err error) { outcomes <- err }, message))
	}

	eventually(t, "every callback", func() bool { return len(outcomes) == len(bodies) })
	for range bodies {
		must(t, <-outcomes)
	}
	f.subscribe(subscription{}).awaitExactly(bodies...)
}

// This client does not set the oneway bit, and discards the replies.
func TestSendOneway(t *testing.T) {
	f := newFixture(t, 2)
	client := f.producer()

	for _, message := range f.messages(numbered("oneway", 20)) {
		must(t, client.SendOneWay(context.Background(), message))
	}

	f.subscribe(subscription{}).awaitExactly(numbered("oneway", 20)...)
}

func TestSendBatch(t *testing.T) {
	f := newFixture(t, 1)
	bodies := numbered("entry", 5)
	batch := f.messages(bodies)
	for index, message := range batch {
		message.WithTag(bodies[index])
	}

	sent, err := f.producer().SendSync(context.Background(), batch...)

	must(t, err)
	offsetIds := strings.Split(sent.OffsetMsgID, ",")
	equal(t, "offset ids", len(offsetIds), 5)
	for _, stored := range f.subscribe(subscription{}).await(5) {
		equal(t, "body", string(stored.Body), bodies[stored.QueueOffset])
		equal(t, "tag", stored.GetTags(), bodies[stored.QueueOffset])
		equal(t, "offset id", stored.OffsetMsgId, offsetIds[stored.QueueOffset])
	}
}

func TestSendCompressed(t *testing.T) {
	f := newFixture(t, 1)
	text := strings.Repeat("compress me ", 10_000)

	f.send(f.producer(), f.message(text))

	stored := f.subscribe(subscription{}).await(1)[0]
	equal(t, "body is intact", string(stored.Body) == text, true)
	equal(t, "record is compressed", int(stored.StoreSize) < len(text)/10, true)
}

func TestSendCreatesAnUnknownTopic(t *testing.T) {
	f := newFixture(t, 1)
	topic := unique("topic")

	f.send(f.producer(), primitive.NewMessage(topic, []byte("first")))

	client := f.admin()
	eventually(t, "a route with four queues", func() bool {
		queues, _ := client.FetchPublishMessageQueues(context.Background(), topic)
		return len(queues) == 4
	})
	f.subscribe(subscription{topic: topic}).awaitExactly("first")
}

// This client checks neither names nor sizes itself.
func TestSendOfIllegalMessagesIsRefused(t *testing.T) {
	f := newFixture(t, 1)
	client := f.producer(producer.WithCompressMsgBodyOverHowmuch(1 << 30))

	for name, message := range map[string]*primitive.Message{
		"illegal topic":  primitive.NewMessage("has.dot", []byte("refused")),
		"oversized body": primitive.NewMessage(f.topic, make([]byte, 4<<20+1)),
	} {
		if result, err := client.SendSync(context.Background(), message); err == nil {
			t.Fatalf("%s: got %v, want an error", name, result)
		}
	}

	equal(t, "offset of the next message", f.send(client, f.message("fits")).QueueOffset, 0)
}

func TestSendIsTraced(t *testing.T) {
	f := newFixture(t, 1)
	traces := f.subscribe(subscription{topic: "RMQ_SYS_TRACE_TOPIC"})
	tracing := &primitive.TraceConfig{GroupName: unique("trace"), Access: primitive.Local, Resolver: f.node.resolver()}

	sent := f.send(f.producer(producer.WithTrace(tracing)), f.message("traced"))

	equal(t, "tracing is on", sent.TraceOn, true)
	eventually(t, "the trace", func() bool {
		return strings.Contains(strings.Join(bodiesOf(traces.received()), ""), sent.MsgID)
	})
}
