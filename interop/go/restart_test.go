package interop

import (
	"context"
	"slices"
	"testing"
	"time"
)

// resumeAfter restarts the node under a running consumer, and returns how long its next message took.
func resumeAfter(t *testing.T, stop func(*node)) time.Duration {
	f := fixtureOn(ownNode(t), 1)
	running := f.subscribe(subscription{})
	// A delayed message takes the case past the one heartbeat that follows a client's start.
	f.send(f.producer(), f.message("before").WithDelayTimeLevel(4))
	running.await(1)

	stop(f.node)
	f.node.start()
	restarted := time.Now()
	client := f.producer()
	eventually(t, "a send", func() bool {
		_, err := client.SendSync(context.Background(), f.message("after"))
		return err == nil
	})

	eventually(t, "the new message", func() bool { return slices.Contains(bodiesOf(running.received()), "after") })
	return time.Since(restarted)
}

// Not parallel, as the only case with a tight time limit.
func TestRestartAfterSigtermResumesWithinFiveSeconds(t *testing.T) {
	differsFromApache(t, "Apache forgets subscriptions, and refuses pulls until the client's next heartbeat")
	if waited := resumeAfter(t, (*node).stop); waited > 5*time.Second {
		t.Fatalf("the consumer resumed after %v", waited)
	}
}

// No limit here: this client waits out its pull of 30 s even when the connection has closed.
func TestRestartAfterKillResumes(t *testing.T) {
	t.Parallel()
	t.Logf("the consumer resumed after %v", resumeAfter(t, (*node).kill))
}
