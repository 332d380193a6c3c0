package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.withProperty;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.Code;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Request;
import apogee.interop.support.Subscriber;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Send-back, retry topics and dead letters. */
class RetryTest extends InteropCase {
    private final String retryTopic = "%RETRY%" + group;
    private final String deadLetterTopic = "%DLQ%" + group;

    @BeforeEach
    void createTopic() throws Exception {
        broker.createTopic(topic, 1);
    }

    @Test
    void failedMessageReturnsWithGrowingDelaysAndThenIsDeadLettered() throws Exception {
        Subscriber subscriber = clients.subscriber(group, topic)
                .with(consumer -> consumer.setMaxReconsumeTimes(2))
                .handling(message -> false)
                .start()
                .awaitRetryQueue();

        SendResult sent = clients.producer().send(withProperty(message(topic, "tag", "poison"), "colour", "red"));

        assertEquals(List.of("poison"), broker.awaitBody(deadLetterTopic, 0, "poison"));
        List<Subscriber.Delivery> deliveries = subscriber.deliveries();
        assertEquals(List.of(0, 1, 2), deliveries.stream().map(Subscriber.Delivery::reconsumeTimes).toList());
        for (Subscriber.Delivery delivery : deliveries) {
            assertEquals(topic, delivery.message().getTopic());
            assertEquals(sent.getMsgId(), delivery.message().getMsgId());
            assertEquals("tag", delivery.message().getTags());
            assertEquals("red", delivery.message().getProperty("colour"));
        }
        // Levels 3 and 4, which the test nodes set to 1 s and 2 s.
        assertTrue(deliveries.get(1).time() - deliveries.get(0).time() >= 1000);
        assertTrue(deliveries.get(2).time() - deliveries.get(1).time() >= 2000);
        MessageExt dead = broker.read(deadLetterTopic, 0).get(0);
        assertEquals(sent.getMsgId(), dead.getMsgId());
        assertEquals(topic, dead.getProperty("RETRY_TOPIC"));
        assertEquals(sent.getOffsetMsgId(), dead.getProperty("ORIGIN_MESSAGE_ID"));
        assertEquals(3, dead.getReconsumeTimes());
        eventually(() -> clients.nameServer().route(deadLetterTopic).expect(Code.SUCCESS));
    }

    @Test
    void compressedMessageSurvivesARetry() throws Exception {
        String text = "compress me ".repeat(1000);
        Subscriber subscriber = clients.subscriber(group, topic)
                .handling(message -> message.getReconsumeTimes() > 0)
                .start()
                .awaitRetryQueue();

        clients.producer().send(message(topic, text));

        subscriber.awaitExactly(List.of(text, text));
        broker.awaitOffset(group, retryTopic, 0, 1);
    }

    @Test
    void consumerChoosesTheDelayLevel() throws Exception {
        long offset = storeOne();
        long before = System.currentTimeMillis();

        broker.call(sendBack(offset, 2)).expect(Code.SUCCESS);

        MessageExt copy = broker.awaitMessages(retryTopic, 0, 1).get(0);
        assertTrue(System.currentTimeMillis() - before >= 3000, "level 2 is 3 s on the test nodes");
        assertEquals(1, copy.getReconsumeTimes());
        assertEquals(topic, copy.getProperty("RETRY_TOPIC"));
    }

    @Test
    void negativeLevelGoesStraightToTheDeadLetters() throws Exception {
        broker.call(sendBack(storeOne(), -1)).expect(Code.SUCCESS);

        assertEquals(List.of("failed"), broker.awaitBody(deadLetterTopic, 0, "failed"));
    }

    @Test
    void sendBackOfAnOffsetThatNamesNoRecordIsAnError() throws Exception {
        broker.call(sendBack(1L << 50, 0)).expect(Code.SYSTEM_ERROR);
    }

    // What a client does when its send-back fails.
    @Test
    void ordinarySendToTheRetryTopicIsDeadLetteredPastTheLimit() throws Exception {
        broker.createGroup(group, Map.of());
        broker.createTopic(retryTopic, 1);

        broker.call(Request.send(message(retryTopic, "again"), 0).with("reconsumeTimes", 1).with("maxReconsumeTimes", 2))
                .expect(Code.SUCCESS);
        broker.call(Request.send(message(retryTopic, "spent"), 0).with("reconsumeTimes", 3).with("maxReconsumeTimes", 2))
                .expect(Code.SUCCESS);

        assertEquals(List.of("spent"), broker.awaitBody(deadLetterTopic, 0, "spent"));
        assertEquals(List.of("again"), bodies(broker.awaitMessages(retryTopic, 0, 1)));
    }

    private long storeOne() throws Exception {
        broker.append(0, message(topic, "failed"));
        return broker.read(topic, 0).get(0).getCommitLogOffset();
    }

    private Request sendBack(long physicalOffset, int delayLevel) {
        return new Request(Code.SEND_BACK)
                .with("group", group)
                .with("originTopic", topic)
                .with("offset", physicalOffset)
                .with("delayLevel", delayLevel)
                .with("maxReconsumeTimes", 16);
    }
}
