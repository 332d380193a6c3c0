package interop

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

const accounts = `accounts:
- accessKey: writer
  secretKey: writer-secret
  topicPerms: [orders=PUB]
- accessKey: reader
  secretKey: reader-secret
  topicPerms: [orders=SUB]
  groupPerms: [mailer=SUB]
`

func TestSecuritySignaturesAndRightsHoldOverTLS(t *testing.T) {
	differsFromApache(t, "Apache 5.5 no longer reads a plain_acl.yml")
	t.Parallel()
	file := filepath.Join(t.TempDir(), "plain_acl.yml")
	must(t, os.WriteFile(file, []byte(accounts), 0o600))
	f := &fixture{t: t, node: ownNode(t, "--acl-file", file, "--tls-mode", "require"), topic: "orders", group: "mailer"}
	// This client sends a token without signing it.
	writer := primitive.Credentials{AccessKey: "writer", SecretKey: "writer-secret", SecurityToken: "token"}
	reader := primitive.Credentials{AccessKey: "reader", SecretKey: "reader-secret"}

	for _, refused := range []primitive.Credentials{{}, {AccessKey: "writer", SecretKey: "wrong"}, reader} {
		client := f.producer(producer.WithTls(true), producer.WithCredentials(refused))
		_, err := client.SendSync(context.Background(), f.message("refused"))
		if err == nil || !strings.Contains(err.Error(), "CODE: 16") {
			t.Fatalf("as %q: got %v, want a refusal", refused.AccessKey, err)
		}
	}
	f.send(f.producer(producer.WithTls(true), producer.WithCredentials(writer)), f.messages([]string{"one", "two"})...)

	options := []consumer.Option{consumer.WithTls(true), consumer.WithCredentials(reader)}
	f.subscribe(subscription{options: options}).awaitExactly("one", "two")
}
