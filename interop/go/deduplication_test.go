package interop

import (
	"testing"
)

func TestDeduplicationStoresARetryOnce(t *testing.T) {
	differsFromApache(t, "Apache has no deduplication")
	f := newFixture(t, 2)
	f.call(createTopicCode, map[string]string{
		"topic": f.topic, "defaultTopic": "TBW102", "readQueueNums": "2", "writeQueueNums": "2", "perm": "6",
		"topicFilterType": "SINGLE_TAG", "attributes": "+dedup.window=10m",
	})
	client := f.producer()
	message := f.message("once")
	first := f.send(client, message)

	// The same object keeps its unique key, and the client takes the next queue for it.
	retry := f.send(client, message)

	equal(t, "offset id", retry.OffsetMsgID, first.OffsetMsgID)
	equal(t, "queue", retry.MessageQueue.QueueId, first.MessageQueue.QueueId)
	equal(t, "queue offset", retry.QueueOffset, first.QueueOffset)
}
