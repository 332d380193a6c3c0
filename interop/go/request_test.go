package interop

import (
	"context"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func TestRequestGetsItsReply(t *testing.T) {
	f := newFixture(t, 1)
	replier := f.producer()
	f.subscribe(subscription{handle: func(request *primitive.MessageExt) consumer.ConsumeResult {
		if reply, err := consumer.CreateReplyMessage(request, nil); err == nil {
			// Set here because CreateReplyMessage drops the body that it is given.
			reply.Body = append([]byte("re: "), request.Body...)
			_, _ = replier.SendSync(context.Background(), reply) // a failure shows as a missing reply
		}
		return consumer.ConsumeSuccess
	}})
	requester := f.producer()

	// Repeated because no reply can reach this client until its first heartbeat, a second after its start.
	var reply *primitive.Message
	eventually(t, "a reply", func() bool {
		var err error
		reply, err = requester.Request(context.Background(), 3*time.Second, f.message("ping"))
		return err == nil && reply != nil
	})

	equal(t, "reply", string(reply.Body), "re: ping")
}
