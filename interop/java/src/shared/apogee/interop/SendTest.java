package apogee.interop;

import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.body;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static apogee.interop.support.Messages.randomBytes;
import static apogee.interop.support.Messages.sorted;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.Await;
import apogee.interop.support.Broker;
import apogee.interop.support.Code;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Reply;
import apogee.interop.support.Request;
import java.net.InetSocketAddress;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** The ways to send, and what the broker keeps of a message. */
class SendTest extends InteropCase {
    @BeforeEach
    void createTopic() throws Exception {
        broker.createTopic(topic, 2);
    }

    @Test
    void syncSendKeepsEveryField() throws Exception {
        Message message = message(topic, "paid", "héllo 世界");
        message.setKeys(List.of("order-1", "customer-2"));
        message.setFlag(42);
        message.putUserProperty("region", "华东");
        long before = System.currentTimeMillis();

        SendResult sent = clients.producer().send(message, queue(1));

        assertEquals(SendStatus.SEND_OK, sent.getSendStatus());
        assertEquals(queue(1), sent.getMessageQueue());
        assertEquals(0, sent.getQueueOffset());
        assertEquals("DefaultRegion", sent.getRegionId());
        MessageExt stored = broker.awaitMessages(topic, 1, 1).get(0);
        assertEquals("héllo 世界", body(stored));
        assertEquals(topic, stored.getTopic());
        assertEquals("paid", stored.getTags());
        assertEquals("order-1 customer-2", stored.getKeys());
        assertEquals(42, stored.getFlag());
        assertEquals("华东", stored.getUserProperty("region"));
        assertEquals(Broker.CLUSTER, stored.getProperty("CLUSTER"));
        assertEquals(1, stored.getQueueId());
        assertEquals(0, stored.getReconsumeTimes());
        assertEquals(sent.getMsgId(), stored.getMsgId());
        assertEquals(sent.getOffsetMsgId(), ((MessageClientExt) stored).getOffsetMsgId());
        assertEquals(UtilAll.crc32(stored.getBody()), stored.getBodyCRC());
        assertEquals(new InetSocketAddress("127.0.0.1", broker.port()), stored.getStoreHost());
        assertEquals("127.0.0.1", stored.getBornHostString());
        assertTrue(before <= stored.getBornTimestamp() && stored.getBornTimestamp() <= stored.getStoreTimestamp());
        assertTrue(stored.getStoreTimestamp() <= System.currentTimeMillis());
    }

    @Test
    void eachQueueCountsItsOwnOffsets() throws Exception {
        DefaultMQProducer producer = clients.producer();
        for (int number = 0; number < 10; number++) {
            assertEquals(number / 2, producer.send(message(topic, "next"), queue(number % 2)).getQueueOffset());
        }
    }

    @Test
    void asyncSendsInFlightEachGetTheirOwnOffset() throws Exception {
        DefaultMQProducer producer = clients.producer();
        Map<String, CompletableFuture<SendResult>> results = new HashMap<>();
        for (String body : numbered("async", 300)) {
            CompletableFuture<SendResult> result = new CompletableFuture<>();
            results.put(body, result);
            producer.send(message(topic, body), queue(0), new SendCallback() {
                @Override
                public void onSuccess(SendResult sent) {
                    result.complete(sent);
                }

                @Override
                public void onException(Throwable failure) {
                    result.completeExceptionally(failure);
                }
            });
        }

        List<MessageExt> stored = broker.awaitMessages(topic, 0, 300);

        assertEquals(numbered("async", 300), sorted(bodies(stored)));
        for (MessageExt message : stored) {
            assertEquals(message.getQueueOffset(), Await.result(results.get(body(message))).getQueueOffset());
        }
    }

    @Test
    void onewaySendsAreStored() throws Exception {
        DefaultMQProducer producer = clients.producer();
        for (String body : numbered("oneway", 20)) {
            producer.sendOneway(message(topic, body), queue(0));
        }

        assertEquals(numbered("oneway", 20), sorted(bodies(broker.awaitMessages(topic, 0, 20))));
    }

    @Test
    void batchBecomesConsecutiveMessagesWithTheirOwnProperties() throws Exception {
        broker.append(0, message(topic, "before"));
        List<Message> batch = numbered("entry", 5).stream().map(body -> message(topic, "tag-" + body, body)).toList();

        SendResult sent = clients.producer().send(batch, queue(0));

        assertEquals(1, sent.getQueueOffset());
        List<MessageExt> stored = broker.awaitMessages(topic, 0, 6).subList(1, 6);
        assertEquals(numbered("entry", 5), bodies(stored));
        assertEquals(numbered("tag-entry", 5), stored.stream().map(Message::getTags).toList());
        assertEquals(List.of(sent.getMsgId().split(",")), stored.stream().map(MessageExt::getMsgId).toList());
        assertEquals(
                List.of(sent.getOffsetMsgId().split(",")),
                stored.stream().map(message -> ((MessageClientExt) message).getOffsetMsgId()).toList());
    }

    @Test
    void compressedBodyPassesThrough() throws Exception {
        String text = "compress me ".repeat(10_000);

        clients.producer().send(message(topic, text), queue(0));

        MessageExt stored = broker.awaitMessages(topic, 0, 1).get(0);
        assertEquals(text, body(stored));
        assertTrue(stored.getStoreSize() < text.length() / 10, "the record holds the compressed bytes");
    }

    @Test
    void largestBodyIsAccepted() throws Exception {
        byte[] largest = randomBytes(4 * 1024 * 1024);

        broker.append(0, new Message(topic, largest));

        assertArrayEquals(largest, broker.read(topic, 0).get(0).getBody());
    }

    @Test
    void longAndShortHeadersMeanTheSame() throws Exception {
        Message message = message(topic, "tag", "either header");
        message.setFlag(7);
        Request letters = new Request(Code.SEND_SHORT_HEADER)
                .with("a", "raw-producer")
                .with("b", topic)
                .with("c", "TBW102")
                .with("d", 4)
                .with("e", 1)
                .with("f", 0)
                .with("g", 1234)
                .with("h", 7)
                .with("i", MessageDecoder.messageProperties2String(message.getProperties()))
                .body(message.getBody());

        broker.call(Request.send(message, 1).with("bornTimestamp", 1234)).expect(Code.SUCCESS);
        broker.call(letters).expect(Code.SUCCESS);

        for (MessageExt stored : broker.awaitMessages(topic, 1, 2)) {
            assertEquals("either header", body(stored));
            assertEquals("tag", stored.getTags());
            assertEquals(7, stored.getFlag());
            assertEquals(1234, stored.getBornTimestamp());
        }
    }

    @Test
    void brokerChoosesTheQueueAndUniqueKeyWhenTheSenderDoesNot() throws Exception {
        Reply reply = broker.call(Request.send(message(topic, "anywhere"), -1)).expect(Code.SUCCESS);

        MessageExt stored = broker.awaitMessages(topic, (int) reply.number("queueId"), 1).get(0);
        assertEquals("anywhere", body(stored));
        assertNotNull(stored.getProperty("UNIQ_KEY"));
    }

    @Test
    void longestTopicNameWithEveryKindOfCharacterWorks() throws Exception {
        String name = (topic + "_%|Z" + "x".repeat(127)).substring(0, 127);
        broker.createTopic(name, 1);

        clients.producer().send(message(name, "long name"));

        assertEquals(name, broker.awaitMessages(name, 0, 1).get(0).getTopic());
    }
}
