package apogee.grpc;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Random;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.junit.jupiter.api.Test;

class SimpleConsumerTest extends SdkCase {
    @Test
    void tagFilterTakesOnlyItsTags() throws Exception {
        node.create(name, "NORMAL", "--queues", "1");
        Producer producer = producer();
        // The first two have one hash.
        for (String tag : List.of("BB", "Aa", "other", "last")) {
            producer.send(message(tag).setTag(tag).build());
        }

        assertEquals(List.of("Aa", "last"), bodies(receive(consumer(new FilterExpression("Aa || last")), 2)));
    }

    @Test
    void sqlFilterTakesOnlyWhatMatches() throws Exception {
        node.create(name, "NORMAL", "--queues", "1");
        Producer producer = producer();
        for (String amount : List.of("5", "150", "99", "101")) {
            producer.send(message(amount).addProperty("amount", amount).build());
        }

        FilterExpression filter = new FilterExpression("amount > 100", FilterExpressionType.SQL92);
        assertEquals(List.of("150", "101"), bodies(receive(consumer(filter), 2)));
    }

    @Test
    void messageReturnsWhenItsInvisibleTimeEndsAndTheOldHandleIsRefused() throws Exception {
        node.create(name, "NORMAL");
        producer().send(message("a").build());
        SimpleConsumer consumer = consumer();
        MessageView first = receive(consumer, 1).get(0);

        consumer.changeInvisibleDuration(first, Duration.ofSeconds(1));
        long changed = System.currentTimeMillis();
        MessageView second = receive(consumer, 1).get(0);

        assertEquals(List.of(first.getMessageId(), 2), List.of(second.getMessageId(), second.getDeliveryAttempt()));
        eventually(() -> assertTrue(System.currentTimeMillis() > changed + 1000));
        assertStatus(40013, () -> consumer.ack(first));
        consumer.ack(second);
    }

    @Test
    void largestBodyArrives() throws Exception {
        node.create(name, "NORMAL");
        byte[] body = new byte[4 << 20];
        new Random(1).nextBytes(body);

        producer().send(message("x").setBody(body).build());

        assertEquals(ByteBuffer.wrap(body), receive(consumer(), 1).get(0).getBody());
    }

    @Test
    void emptyPollIsAnEmptyList() throws Exception {
        node.create(name, "NORMAL");

        assertEquals(List.of(), consumer().receive(1, HOUR));
    }
}
