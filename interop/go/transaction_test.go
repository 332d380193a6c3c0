package interop

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// decider takes its local decision from the body, and commits the first check of "unknown".
type decider struct {
	checked atomic.Bool
}

func (*decider) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	switch string(message.Body) {
	case "commit":
		return primitive.CommitMessageState
	case "rollback":
		return primitive.RollbackMessageState
	}
	return primitive.UnkonwnState
}

func (d *decider) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	// Two checks can overlap, and Apache would publish the message for each commit.
	if string(message.Body) == "unknown" && d.checked.CompareAndSwap(false, true) {
		return primitive.CommitMessageState
	}
	return primitive.UnkonwnState
}

func TestTransactionsCommitRollBackAndAreChecked(t *testing.T) {
	f := newFixture(t, 1)
	listener := new(decider)
	client, err := rocketmq.NewTransactionProducer(listener, f.producerOptions()...)
	must(t, err)
	must(t, client.Start())
	t.Cleanup(func() { _ = client.Shutdown() })

	for _, message := range f.messages([]string{"rollback", "never decided", "commit", "unknown"}) {
		_, err := client.SendMessageInTransaction(context.Background(), message)
		must(t, err)
	}

	f.subscribe(subscription{}).awaitExactly("commit", "unknown")
	equal(t, "published by a check", listener.checked.Load(), true)
}
