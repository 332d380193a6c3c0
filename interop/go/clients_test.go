package interop

import (
	"context"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// fixture makes stock clients for one case, with a topic and a group of its own, and stops them after it.
type fixture struct {
	t     *testing.T
	node  *node
	topic string
	group string
}

// newFixture runs the case in parallel on the shared node, with a topic of so many queues.
func newFixture(t *testing.T, queues int) *fixture {
	t.Parallel()
	return fixtureOn(sharedNode(t), queues)
}

func fixtureOn(n *node, queues int) *fixture {
	f := &fixture{t: n.t, node: n, topic: unique("topic"), group: unique("group")}
	f.createTopic(f.topic, queues)
	return f
}

func (f *fixture) admin() admin.Admin {
	client, err := admin.NewAdmin(admin.WithResolver(f.node.resolver()))
	must(f.t, err)
	f.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (f *fixture) createTopic(topic string, queues int) {
	client := f.admin()
	// Repeated because this client's fixed timeout can run out on a busy machine.
	eventually(f.t, "the creation of "+topic, func() bool {
		return nil == client.CreateTopic(context.Background(),
			admin.WithTopicCreate(topic), admin.WithBrokerAddrCreate(f.node.brokerAddress()),
			admin.WithReadQueueNums(queues), admin.WithWriteQueueNums(queues))
	})
	eventually(f.t, "the route of "+topic, func() bool {
		found, _ := client.FetchPublishMessageQueues(context.Background(), topic)
		return len(found) == queues
	})
}

func (f *fixture) message(body string) *primitive.Message {
	return primitive.NewMessage(f.topic, []byte(body))
}

func (f *fixture) producerOptions(extra ...producer.Option) []producer.Option {
	return append([]producer.Option{
		producer.WithNsResolver(f.node.resolver()),
		producer.WithGroupName(unique("producer")),
		producer.WithInstanceName(unique("client")),
		producer.WithSendMsgTimeout(deadline),
		// A silent retry would hide a refusal, or store a message twice.
		producer.WithRetry(0),
	}, extra...)
}

func (f *fixture) producer(options ...producer.Option) rocketmq.Producer {
	client, err := rocketmq.NewProducer(f.producerOptions(options...)...)
	must(f.t, err)
	must(f.t, client.Start())
	f.t.Cleanup(func() { _ = client.Shutdown() })
	return client
}

// send sends the messages one after the other, and returns the last result.
func (f *fixture) send(client rocketmq.Producer, messages ...*primitive.Message) *primitive.SendResult {
	f.t.Helper()
	var result *primitive.SendResult
	for _, message := range messages {
		var err error
		result, err = client.SendSync(context.Background(), message)
		must(f.t, err)
		equal(f.t, "send status", result.Status, primitive.SendOK)
	}
	return result
}

func (f *fixture) messages(bodies []string) []*primitive.Message {
	messages := make([]*primitive.Message, len(bodies))
	for index, body := range bodies {
		messages[index] = f.message(body)
	}
	return messages
}

func (f *fixture) consumerOptions(extra ...consumer.Option) []consumer.Option {
	return append([]consumer.Option{
		consumer.WithNsResolver(f.node.resolver()),
		consumer.WithGroupName(f.group),
		consumer.WithInstance(unique("client")),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}, extra...)
}
