package apogee.grpc;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.time.Duration;
import java.time.Instant;
import java.util.Base64;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.junit.jupiter.api.Test;

class RefusalTest extends SdkCase {
    @Test
    void badMessagesGetTheirStatus() throws Exception {
        node.create(name, "NORMAL");
        Producer producer = closing(producerBuilder().setMaxAttempts(1).build());

        assertStatus(40004, () -> producer.send(message("x").setTag("a\u0001b").build()));
        assertStatus(40005, () -> producer.send(message("x").setKeys("a\u0001b").build()));
        assertStatus(40007, () -> producer.send(message("x").addProperty("UNIQ_KEY", "a").build()));
        assertStatus(43101, () -> producer.send(message("x").addProperty("a", "b".repeat(17_000)).build()));
        assertStatus(40002, () -> producer.send(message("x").setTopic("SCHEDULE_TOPIC_XXXX").build()));
        assertStatus(40014, () -> producer.recallMessage(name, recallHandle()));
        // The SDK refuses this itself, by the type in the route.
        assertThrows(IllegalArgumentException.class, () -> producer.send(message("x").setMessageGroup("key").build()));
    }

    @Test
    void longMessageGroupIsRefused() throws Exception {
        node.create(name, "FIFO");
        Producer producer = producer();

        producer.send(message("x").setMessageGroup("g".repeat(63)).build());
        assertStatus(40006, () -> producer.send(message("x").setMessageGroup("g".repeat(64)).build()));
    }

    @Test
    void badTimersGetTheirStatus() throws Exception {
        node.create(name, "DELAY");
        Producer producer = producer();
        long tooFar = Instant.now().plus(Duration.ofDays(401)).toEpochMilli();

        assertStatus(40012, () -> producer.send(message("x").setDeliveryTimestamp(tooFar).build()));
        assertStatus(50001, () -> producer.recallMessage(name, "nonsense"));
        assertStatus(50001, () -> producer.recallMessage(name, recallHandle()));
    }

    @Test
    void badReceivesGetTheirStatus() throws Exception {
        node.create(name, "NORMAL");
        SimpleConsumer consumer = consumer();
        SimpleConsumer filtering = consumer(new FilterExpression("amount >", FilterExpressionType.SQL92));

        assertStatus(40011, () -> consumer.receive(1, Duration.ofSeconds(9)));
        assertStatus(40011, () -> consumer.receive(1, Duration.ofHours(13)));
        assertStatus(50001, () -> filtering.receive(1, HOUR));
    }

    @Test
    void disabledGroupReceivesNothing() throws Exception {
        node.create(name, "NORMAL", "--group", "{\"consumeEnable\": false}");
        SimpleConsumer consumer = consumer();

        assertStatus(50001, () -> consumer.receive(1, HOUR));
    }

    @Test
    void missingTopicIsNotFoundWithoutAutoCreation() throws Exception {
        if (!Node.APACHE) {
            ownNode("--auto-create-topics", "false");
        }
        Producer producer = closing(SDK.newProducerBuilder().setClientConfiguration(configuration.build()).build());

        assertStatus(40402, () -> producer.send(message("x").build()));
    }

    /** Well formed, for a timer whose time has long passed. */
    private String recallHandle() {
        return Base64.getUrlEncoder().encodeToString(("v1 " + name + " broker-a 1000 01AB").getBytes(UTF_8));
    }
}
