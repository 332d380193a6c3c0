package apogee.interop;

import static apogee.interop.support.Await.await;
import static apogee.interop.support.Messages.body;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static apogee.interop.support.Messages.withProperty;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import apogee.interop.support.Await;
import apogee.interop.support.Code;
import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Subscriber;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Requests and fields of the basic protocol that only 5.x clients have. */
class NewerRequestsTest extends InteropCase {
    @Test
    void severalTopicsAreCreatedInOneRequest() throws Exception {
        String second = unique("topic");
        DefaultMQAdminExt admin = clients.admin();

        admin.createAndUpdateTopicConfigList(
                broker.address(), List.of(new TopicConfig(topic, 2, 2, 6), new TopicConfig(second, 3, 3, 6)));

        assertEquals(2, await(() -> admin.examineTopicRouteInfo(topic)).getQueueDatas().get(0).getWriteQueueNums());
        assertEquals(3, await(() -> admin.examineTopicRouteInfo(second)).getQueueDatas().get(0).getWriteQueueNums());
    }

    @Test
    void topicAttributesAreKept() throws Exception {
        TopicConfig config = new TopicConfig(topic, 1, 1, 6);
        config.setAttributes(Map.of("+message.type", "FIFO"));
        DefaultMQAdminExt admin = clients.admin();

        admin.createAndUpdateTopicConfig(broker.address(), config);

        assertEquals("FIFO", admin.examineTopicConfig(broker.address(), topic).getAttributes().get("message.type"));
    }

    @Test
    void groupIsDeletedWithItsOffsets() throws Exception {
        broker.createTopic(topic, 1);
        broker.append(topic, 0, numbered("message", 3));
        broker.createGroup(group, Map.of());
        broker.storeOffset(group, topic, 0, 2);
        DefaultMQAdminExt admin = clients.admin();

        admin.deleteSubscriptionGroup(broker.address(), group, true);

        var groups = await(() -> admin.getAllSubscriptionGroup(broker.address(), 30_000)).getSubscriptionGroupTable();
        assertFalse(groups.containsKey(group));
        broker.createGroup(group, Map.of());
        assertEquals(0, broker.queryOffset(group, topic, 0).expect(Code.SUCCESS).number("offset"));
    }

    @ParameterizedTest
    @EnumSource(names = {"LZ4", "ZSTD"})
    void bodyInANewerCodecPassesThrough(CompressionType codec) throws Exception {
        broker.createTopic(topic, 1);
        String text = "compress me ".repeat(10_000);
        DefaultMQProducer producer = clients.producer();
        producer.setCompressType(codec);

        producer.send(message(topic, text));

        MessageExt stored = broker.awaitMessages(topic, 0, 1).get(0);
        assertEquals(text, body(stored));
        assertEquals(codec.getCompressionFlag(), stored.getSysFlag() & 0x700);
    }

    @Test
    void searchByTimeFindsEitherBoundary() throws Exception {
        broker.createTopic(topic, 1);
        broker.append(0, message(topic, "early"));
        Await.clockPasses(System.currentTimeMillis() + 2);
        broker.append(0, message(topic, "late"));
        long between = broker.read(topic, 0).get(0).getStoreTimestamp() + 1;
        DefaultMQAdminExt admin = clients.admin();

        assertEquals(1, admin.searchLowerBoundaryOffset(queue(0), between));
        assertEquals(0, admin.searchUpperBoundaryOffset(queue(0), between));
    }

    @Test
    @DiffersFromApache("Apache can miss the new subscription version, and then refuses every pull as stale")
    void consumerWithShortHeartbeatsKeepsItsSubscription() throws Exception {
        broker.createTopic(topic, 1);
        Subscriber subscriber = clients.subscriber(group, topic)
                .selecting(MessageSelector.byTag("wanted"))
                .with(consumer -> consumer.setUseHeartbeatV2(true))
                .with(consumer -> consumer.setHeartbeatBrokerInterval(200))
                .start();

        // The delay lets several heartbeats pass first.
        clients.producer().send(withProperty(message(topic, "wanted", "first"), "DELAY", 2));
        subscriber.awaitDeliveries(1);
        broker.append(0, message(topic, "other", "skipped"), message(topic, "wanted", "second"));

        subscriber.awaitExactly(List.of("first", "second"));
    }
}
