package apogee.interop;

import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.withProperty;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.Code;
import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Request;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.Test;

/** Well-formed requests that the broker must refuse. Stock clients stop most of them before the wire. */
class RefusalTest extends InteropCase {
    private static final List<String> ILLEGAL_NAMES = List.of("has.dot", "has space", "../up", "主题", "x".repeat(256));

    @Test
    void sendToIllegalTopicName() throws Exception {
        for (String name : ILLEGAL_NAMES) {
            broker.call(Request.send(message(name, "refused"), 0)).expect(Code.INVALID_PARAMETER);
            clients.nameServer().route(name).expect(Code.TOPIC_NOT_FOUND);
        }
        broker.call(Request.send(message("x".repeat(128), "refused"), 0)).expect(Code.INVALID_PARAMETER);
    }

    @Test
    void creationOfIllegalTopicName() throws Exception {
        for (String name : ILLEGAL_NAMES) {
            broker.call(Request.createTopic(name, 1)).expect(Code.INVALID_PARAMETER);
            clients.nameServer().route(name).expect(Code.TOPIC_NOT_FOUND);
        }
    }

    @Test
    void pullByIllegalGroupName() throws Exception {
        broker.createTopic(topic, 1);
        for (String name : ILLEGAL_NAMES) {
            assertTrue(
                    Set.of(Code.GROUP_NOT_FOUND, Code.INVALID_PARAMETER)
                            .contains(broker.call(Request.pull(name, topic, 0, 0)).code()),
                    name);
        }
    }

    @Test
    void bodyOverTheLimit() throws Exception {
        broker.createTopic(topic, 1);
        DefaultMQProducer producer = clients.producer();
        producer.setMaxMessageSize(8 * 1024 * 1024);
        producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        Message oversized = new Message(topic, new byte[4 * 1024 * 1024 + 1]);

        MQBrokerException refusal = assertThrows(MQBrokerException.class, () -> producer.send(oversized, queue(0)));

        assertEquals(Code.MESSAGE_ILLEGAL, refusal.getResponseCode());
        assertEquals(0, producer.send(message(topic, "fits"), queue(0)).getQueueOffset());
    }

    @Test
    void propertiesOverTheLimit() throws Exception {
        broker.createTopic(topic, 1);

        broker.call(Request.send(withProperty(message(topic, "refused"), "big", "x".repeat(33_000)), 0))
                .expect(Code.MESSAGE_ILLEGAL);
    }

    @Test
    void queueIdOutOfRange() throws Exception {
        broker.createTopic(topic, 2);

        broker.call(Request.send(message(topic, "refused"), 2)).expect(Code.INVALID_PARAMETER);
        broker.call(Request.pull(group, topic, 2, 0)).expect(Code.INVALID_PARAMETER);
    }

    @Test
    void pullFromUnknownTopic() throws Exception {
        broker.call(Request.pull(group, topic, 0, 0)).expect(Code.TOPIC_NOT_FOUND);
    }

    @Test
    void pullFromTopicWithoutTheReadBit() throws Exception {
        broker.createTopic(topic, Request.createTopic(topic, 1).with("perm", 2));

        broker.call(Request.pull(group, topic, 0, 0)).expect(Code.NO_PERMISSION);
    }

    @Test
    void pullByDisabledGroup() throws Exception {
        broker.createTopic(topic, 1);
        broker.createGroup(group, Map.of("consumeEnable", false));

        broker.call(Request.pull(group, topic, 0, 0)).expect(Code.NO_PERMISSION);
    }

    @Test
    @DiffersFromApache("Apache leaves the write bit to routes, and stores a send that ignores them")
    void sendToTopicWithoutTheWriteBit() throws Exception {
        broker.createTopic(topic, Request.createTopic(topic, 1).with("perm", 4));

        broker.call(Request.send(message(topic, "refused"), 0)).expect(Code.NO_PERMISSION);
    }
}
