package interop

import (
	"context"
	"slices"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/admin"
)

func TestAdminListsAndDeletesATopic(t *testing.T) {
	f := newFixture(t, 3)
	client := f.admin()
	topics, err := client.FetchAllTopicList(context.Background())
	must(t, err)
	equal(t, "topic is listed", slices.Contains(topics.TopicList, f.topic), true)
	clusters, err := client.FetchClusterList(f.topic)
	must(t, err)
	equal(t, "clusters", clusters, []string{"DefaultCluster"})

	// Repeated because a registration that was already under way can bring the route back.
	eventually(t, "the topic to go", func() bool {
		must(t, client.DeleteTopic(context.Background(),
			admin.WithTopicDelete(f.topic), admin.WithBrokerAddrDelete(f.node.brokerAddress())))
		topics, err := client.FetchAllTopicList(context.Background())
		return err == nil && !slices.Contains(topics.TopicList, f.topic)
	})
}

func TestAdminListsTheGroupOfAConsumer(t *testing.T) {
	f := newFixture(t, 1)
	client := f.admin()

	f.subscribe(subscription{})

	eventually(t, "the group", func() bool {
		groups, err := client.GetAllSubscriptionGroup(context.Background(), f.node.brokerAddress(), deadline)
		return err == nil && groups.SubscriptionGroupTable[f.group].RetryMaxTimes == 16
	})
}
