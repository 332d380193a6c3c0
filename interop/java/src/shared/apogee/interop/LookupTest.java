package apogee.interop;

import static apogee.interop.support.Await.await;
import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.body;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static apogee.interop.support.Messages.sorted;
import static apogee.interop.support.Messages.withProperty;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import apogee.interop.support.Await;
import apogee.interop.support.Code;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Reply;
import apogee.interop.support.Request;
import java.util.List;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Finding messages by key, id and time. */
class LookupTest extends InteropCase {
    private DefaultMQProducer producer;
    private DefaultMQAdminExt admin;

    @BeforeEach
    void createTopic() throws Exception {
        broker.createTopic(topic, 2);
        producer = clients.producer();
        admin = clients.admin();
    }

    @Test
    void byEachKeyWithinOneTopic() throws Exception {
        String otherTopic = unique("topic");
        broker.createTopic(otherTopic, 1);
        broker.append(0, keyed(otherTopic, "foreign", "shared"));
        broker.append(0, keyed(topic, "one", "shared first"));
        broker.append(1, keyed(topic, "two", "订单 shared"));

        eventually(() -> assertEquals(List.of("one", "two"), found("shared", 0, Long.MAX_VALUE)));
        assertEquals(List.of("one"), found("first", 0, Long.MAX_VALUE));
        assertEquals(List.of("two"), found("订单", 0, Long.MAX_VALUE));
        assertThrows(MQClientException.class, () -> found("absent", 0, Long.MAX_VALUE));
    }

    @Test
    void byKeyWithinATimeRange() throws Exception {
        broker.append(0, keyed(topic, "early", "key"));
        // Apache indexes times to the second, so the boundary keeps well clear of both messages.
        long between = System.currentTimeMillis() + 1500;
        Await.clockPasses(between + 1500);
        broker.append(0, keyed(topic, "late", "key"));

        eventually(() -> assertEquals(List.of("late"), found("key", between, Long.MAX_VALUE)));
        assertEquals(List.of("early"), found("key", 0, between));
    }

    @Test
    void byKeyUpToALimit() throws Exception {
        for (String body : numbered("message", 5)) {
            broker.append(0, keyed(topic, body, "key"));
        }

        eventually(() -> assertEquals(numbered("message", 5), found("key", 0, Long.MAX_VALUE)));
        assertEquals(2, admin.queryMessage(topic, "key", 2, 0, Long.MAX_VALUE).getMessageList().size());
    }

    @Test
    void byUniqueKey() throws Exception {
        producer.send(message(topic, "other"));
        SendResult sent = producer.send(message(topic, "wanted"));

        Reply reply = await(() -> broker.call(new Request(Code.QUERY_MESSAGE)
                        .with("topic", topic)
                        .with("key", sent.getMsgId())
                        .with("maxNum", 32)
                        .with("beginTimestamp", 0)
                        .with("endTimestamp", Long.MAX_VALUE)
                        .with("_UNIQUE_KEY_QUERY", true))
                .expect(Code.SUCCESS));

        assertEquals(List.of("wanted"), bodies(reply.messages()));
        assertEquals("wanted", body(uniqueKeyLookup(sent.getMsgId())));
    }

    @Test
    void byOffsetId() throws Exception {
        producer.send(message(topic, "other"));
        SendResult sent = producer.send(message(topic, "wanted"));

        MessageExt stored = admin.viewMessage(topic, sent.getOffsetMsgId());

        assertEquals("wanted", body(stored));
        assertEquals(sent.getMsgId(), stored.getMsgId());
        assertEquals(sent.getQueueOffset(), stored.getQueueOffset());
    }

    @Test
    void offsetThatNamesNoRecordIsAnError() throws Exception {
        broker.call(new Request(Code.VIEW_MESSAGE).with("topic", topic).with("offset", 1L << 50)).expect(Code.SYSTEM_ERROR);
    }

    @Test
    void offsetByTime() throws Exception {
        for (String body : numbered("message", 3)) {
            broker.append(0, message(topic, body));
            Await.clockPasses(System.currentTimeMillis() + 2);
        }
        List<Long> times = broker.read(topic, 0).stream().map(MessageExt::getStoreTimestamp).toList();

        assertEquals(0, admin.searchOffset(queue(0), times.get(0) - 60_000));
        assertEquals(1, admin.searchOffset(queue(0), times.get(1)));
        assertEquals(2, admin.searchOffset(queue(0), times.get(1) + 1));
        assertEquals(3, admin.searchOffset(queue(0), times.get(2) + 60_000));
        assertEquals(0, admin.searchOffset(queue(1), times.get(0)));
        assertEquals(times.get(0), admin.earliestMsgStoreTime(queue(0)));
        assertEquals(0, admin.minOffset(queue(0)));
        assertEquals(3, admin.maxOffset(queue(0)));
    }

    // The public call first takes the key for an offset id, and would dial the address that it finds there.
    @SuppressWarnings("deprecation")
    private MessageExt uniqueKeyLookup(String key) throws Exception {
        return producer.getDefaultMQProducerImpl().queryMessageByUniqKey(topic, key);
    }

    private static Message keyed(String topic, String body, String keys) {
        return withProperty(message(topic, body), "KEYS", keys);
    }

    private List<String> found(String key, long from, long until) throws Exception {
        return sorted(bodies(admin.queryMessage(topic, key, 32, from, until).getMessageList()));
    }
}
