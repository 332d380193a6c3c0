package apogee.interop;

import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.withProperty;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import apogee.interop.support.Broker;
import apogee.interop.support.Code;
import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.InteropCase;
import java.util.List;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.producer.RecallMessageHandle;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Taking a timer back by its handle. */
class RecallTest extends InteropCase {
    private DefaultMQProducer producer;

    @BeforeEach
    void createTopic() throws Exception {
        broker.createTopic(topic, 1);
        producer = clients.producer();
    }

    @Test
    void recalledTimerNeverFires() throws Exception {
        long due = System.currentTimeMillis() + 8000;
        SendResult recalled = sendAt("recalled", due);
        sendAt("kept", due);

        assertEquals(recalled.getMsgId(), producer.recallMessage(topic, recalled.getRecallHandle()));

        sendAt("marker", due + 1500);
        assertEquals(List.of("kept", "marker"), broker.awaitBody(topic, 0, "marker"));
    }

    @Test
    void onlyPendingTimersGetAHandle() throws Exception {
        assertNull(producer.send(message(topic, "plain")).getRecallHandle());
        assertNull(producer.send(withProperty(message(topic, "level"), "DELAY", 1)).getRecallHandle());
        assertNull(sendAt("overdue", System.currentTimeMillis() - 60_000).getRecallHandle());
    }

    @Test
    void timerThatHasFiredCannotBeRecalled() throws Exception {
        SendResult sent = producer.send(withProperty(message(topic, "fired"), "TIMER_DELAY_SEC", 2));
        broker.awaitBody(topic, 0, "fired");

        assertRefused(topic, sent.getRecallHandle());
    }

    @Test
    void handleOfAnotherTopicIsRefused() throws Exception {
        String otherTopic = unique("topic");
        broker.createTopic(otherTopic, 1);

        assertRefused(otherTopic, sendAt("pending", System.currentTimeMillis() + 3_600_000).getRecallHandle());
    }

    @Test
    @DiffersFromApache("Apache confirms a recall without looking for the timer")
    void timerThatDoesNotExistCannotBeRecalled() throws Exception {
        String due = Long.toString(System.currentTimeMillis() + 3_600_000);

        assertRefused(topic, RecallMessageHandle.HandleV1.buildHandle(topic, Broker.NAME, due, MessageClientIDSetter.createUniqID()));
    }

    private SendResult sendAt(String body, long due) throws Exception {
        Message message = message(topic, body);
        message.setDeliverTimeMs(due);
        return producer.send(message);
    }

    private void assertRefused(String recallTopic, String handle) {
        MQBrokerException refusal = assertThrows(MQBrokerException.class, () -> producer.recallMessage(recallTopic, handle));
        assertEquals(Code.ILLEGAL_OPERATION, refusal.getResponseCode());
    }
}
