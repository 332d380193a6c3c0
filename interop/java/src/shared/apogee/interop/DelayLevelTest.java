package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static apogee.interop.support.Messages.withProperty;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.InteropCase;
import apogee.interop.support.Subscriber;
import java.util.Set;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** The delay levels, as the test nodes configure them. */
class DelayLevelTest extends InteropCase {
    @ParameterizedTest
    @CsvSource({"1, 1000", "2, 3000", "18, 3000", "99, 3000"})
    void messageArrivesOnItsQueueNoSoonerThanItsLevel(int level, long delayMillis) throws Exception {
        broker.createTopic(topic, 2);
        Subscriber subscriber = clients.subscriber(group, topic).start();
        eventually(() -> assertEquals(Set.of(0, 1), subscriber.queueIds()));
        Message message = message(topic, "tag", "delayed");
        message.setDelayTimeLevel(level);

        SendResult sent = clients.producer().send(message, queue(1));

        Subscriber.Delivery delivery = subscriber.awaitDeliveries(1).get(0);
        assertTrue(delivery.time() - delivery.message().getBornTimestamp() >= delayMillis);
        assertEquals(sent.getMsgId(), delivery.message().getMsgId());
        assertEquals(topic, delivery.message().getTopic());
        assertEquals("tag", delivery.message().getTags());
        assertEquals(1, delivery.message().getQueueId());
    }

    @Test
    void messagesOfOneLevelKeepTheirOrder() throws Exception {
        broker.createTopic(topic, 1);
        DefaultMQProducer producer = clients.producer();

        for (String body : numbered("delayed", 30)) {
            producer.send(withProperty(message(topic, body), "DELAY", 1));
        }

        assertEquals(numbered("delayed", 30), bodies(broker.awaitMessages(topic, 0, 30)));
    }
}
