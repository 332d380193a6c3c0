package interop

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
)

func TestFilterByTag(t *testing.T) {
	f := newFixture(t, 1)
	// "Aa" and "BB" have the same hash.
	f.send(f.producer(), f.message("untagged"), f.message("BB").WithTag("BB"),
		f.message("Aa").WithTag("Aa"), f.message("red").WithTag("red"))

	f.subscribe(subscription{selector: consumer.MessageSelector{Type: consumer.TAG, Expression: "Aa || red"}}).
		awaitExactly("Aa", "red")
}

func TestFilterByTagBeyondAscii(t *testing.T) {
	differsFromApache(t, "Apache matches tags by hash, and this client hashes other bytes than Java")
	f := newFixture(t, 1)
	f.send(f.producer(), f.message("other").WithTag("退款"), f.message("wanted").WithTag("订单"))

	f.subscribe(subscription{selector: consumer.MessageSelector{Type: consumer.TAG, Expression: "订单"}}).
		awaitExactly("wanted")
}

func TestFilterBySql(t *testing.T) {
	f := newFixture(t, 1)
	client := f.producer()
	for _, size := range []string{"1", "10", "3", "7"} {
		message := f.message(size)
		message.WithProperty("size", size)
		f.send(client, message)
	}

	f.subscribe(subscription{selector: consumer.MessageSelector{Type: consumer.SQL92, Expression: "size > 5"}}).
		awaitExactly("10", "7")
}
