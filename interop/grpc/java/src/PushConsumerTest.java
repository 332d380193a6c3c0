package apogee.grpc;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.Test;

class PushConsumerTest extends SdkCase {
    private final List<String> deliveries = new CopyOnWriteArrayList<>();

    @Test
    void slowHandlerKeepsItsMessagePastTheLease() throws Exception {
        node.create(name, "NORMAL");
        Producer producer = producer();
        CompletableFuture<ConsumeResult> verdict = new CompletableFuture<>();
        pushConsumer(message -> {
            deliveries.add(body(message));
            return body(message).equals("slow") ? verdict.join() : ConsumeResult.SUCCESS;
        });
        producer.send(message("slow").build());
        eventually(() -> assertEquals(List.of("slow"), deliveries));

        // A lease lasts a minute.
        Thread.sleep(65_000);
        verdict.complete(ConsumeResult.SUCCESS);
        producer.send(message("marker").build());

        eventually(() -> assertEquals(List.of("slow", "marker"), deliveries));
        DefaultMQAdminExt admin = admin();
        eventually(() -> assertEquals(0, admin.examineConsumeStats(name, name).computeTotalDiff()));
    }

    @Test
    void failedMessageIsRetriedAndThenADeadLetter() throws Exception {
        node.create(name, "NORMAL", "--group", QUICK_RETRIES);
        pushConsumer(message -> {
            deliveries.add("attempt " + message.getDeliveryAttempt());
            return ConsumeResult.FAILURE;
        });

        SendReceipt receipt = producer().send(message("poison").build());

        assertEquals(receipt.getMessageId(), receive(deadLetters(), 1).get(0).getMessageId());
        assertEquals(List.of("attempt 1", "attempt 2", "attempt 3"), deliveries);
    }

    @Test
    void fifoGroupsStayInOrder() throws Exception {
        node.create(name, "FIFO");
        pushConsumer(message -> {
            deliveries.add(message.getMessageGroup().orElseThrow() + body(message));
            return ConsumeResult.SUCCESS;
        });
        Producer producer = producer();
        List<String> sent = new ArrayList<>();
        for (int number = 0; number < 60; number++) {
            String key = "abc".substring(number % 3, number % 3 + 1);
            producer.send(message("" + number).setMessageGroup(key).build());
            sent.add(key + number);
        }

        // The sort is stable, so it keeps the order within each key.
        Comparator<String> byKey = Comparator.comparing(text -> text.charAt(0));
        eventually(() -> assertEquals(sent.stream().sorted(byKey).toList(), deliveries.stream().sorted(byKey).toList()));
    }

    @Test
    void fifoFailureHoldsItsGroupUntilItIsADeadLetter() throws Exception {
        node.create(name, "FIFO", "--group", QUICK_RETRIES);
        Producer producer = producer();
        producer.send(message("poison").setMessageGroup("key").build());
        producer.send(message("next").setMessageGroup("key").build());

        pushConsumer(message -> {
            deliveries.add(body(message));
            return body(message).equals("poison") ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
        });

        eventually(() -> assertEquals(List.of("poison", "poison", "poison", "next"), deliveries));
        assertEquals(List.of("poison"), bodies(receive(deadLetters(), 1)));
    }
}
