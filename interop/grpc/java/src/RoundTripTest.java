package apogee.grpc;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.java.message.MessageViewImpl;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** These also run with an older SDK. */
class RoundTripTest extends SdkCase {
    @ParameterizedTest(name = "TLS {0}")
    @ValueSource(booleans = {true, false})
    void messageArrivesIntact(boolean tls) throws Exception {
        configuration.enableSsl(tls);
        node.create(name, "NORMAL");
        SendReceipt receipt = producer().send(
            message("订单").setTag("已付").setKeys("k1", "k2").addProperty("地区", "东 west").build());

        SimpleConsumer consumer = consumer();
        MessageView got = receive(consumer, 1).get(0);

        assertEquals(receipt.getMessageId(), got.getMessageId());
        assertEquals(List.of("订单", name, "已付"), List.of(body(got), got.getTopic(), got.getTag().orElseThrow()));
        assertEquals(Set.of("k1", "k2"), Set.copyOf(got.getKeys()));
        assertEquals(Map.of("地区", "东 west"), got.getProperties());
        assertEquals(1, got.getDeliveryAttempt());
        assertFalse(((MessageViewImpl) got).isCorrupted());
        consumer.ack(got);
    }

    @Test
    @DiffersFromApache("Apache's proxy creates neither a topic nor a group")
    void firstSendCreatesTheTopicForAConsumerThatWaits() throws Exception {
        List<String> got = new CopyOnWriteArrayList<>();
        pushConsumer(message -> {
            got.add(body(message));
            return ConsumeResult.SUCCESS;
        });

        producer().send(message("first").build());

        eventually(() -> assertEquals(List.of("first"), got));
    }
}
