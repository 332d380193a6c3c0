package apogee.grpc;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.remoting.protocol.admin.TopicOffset;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.Test;

class KindsTest extends SdkCase {
    @Test
    void delayedMessageWaitsAndARecalledOneNeverComes() throws Exception {
        node.create(name, "DELAY", "--queues", "1");
        Producer producer = producer();
        SimpleConsumer consumer = consumer();
        long due = System.currentTimeMillis() + 25_000;
        SendReceipt recalled = producer.send(message("recalled").setDeliveryTimestamp(due - 2000).build());
        assertEquals(recalled.getMessageId(), producer.recallMessage(name, recalled.getRecallHandle()).getMessageId());
        producer.send(message("kept").setDeliveryTimestamp(due).build());

        List<MessageView> got = receive(consumer, 1);

        assertEquals(List.of("kept"), bodies(got));
        assertTrue(System.currentTimeMillis() >= due);
        assertEquals(Optional.of(due), got.get(0).getDeliveryTimestamp());
    }

    @Test
    @DiffersFromApache("Apache's proxy takes delays of up to a day")
    void delayReaches400Days() throws Exception {
        node.create(name, "DELAY");
        Producer producer = producer();
        long due = Instant.now().plus(Duration.ofDays(399)).toEpochMilli();

        SendReceipt receipt = producer.send(message("far").setDeliveryTimestamp(due).build());

        assertEquals(receipt.getMessageId(), producer.recallMessage(name, receipt.getRecallHandle()).getMessageId());
    }

    @Test
    void onlyACommittedTransactionIsDelivered() throws Exception {
        node.create(name, "TRANSACTION", "--queues", "1");
        Producer producer = closing(producerBuilder().setTransactionChecker(half -> TransactionResolution.UNKNOWN).build());
        Transaction rolledBack = producer.beginTransaction();
        producer.send(message("rolled back").build(), rolledBack);
        rolledBack.rollback();
        producer.send(message("undecided").build(), producer.beginTransaction());
        Transaction committed = producer.beginTransaction();
        producer.send(message("committed").build(), committed);
        committed.commit();

        assertEquals(List.of("committed"), bodies(receive(consumer(), 1)));
    }

    @Test
    void orphanIsRecoveredByAnotherProducer() throws Exception {
        node.create(name, "TRANSACTION");
        try (Producer first = producerBuilder().setTransactionChecker(half -> TransactionResolution.UNKNOWN).build()) {
            first.send(message("orphan").addProperty("order", "17").build(), first.beginTransaction());
        }

        closing(producerBuilder().setTransactionChecker(half ->
            body(half).equals("orphan") && half.getProperties().get("order").equals("17")
                ? TransactionResolution.COMMIT : TransactionResolution.ROLLBACK).build());

        // Apache publishes it once for each check that is answered.
        assertEquals("orphan", body(receive(consumer(), 1).get(0)));
    }

    @Test
    void higherPriorityComesFirst() throws Exception {
        node.create(name, "PRIORITY");
        Producer producer = producer();
        for (int priority : List.of(1, 0, 9, 2, 0)) {
            producer.send(message("" + priority).setPriority(priority).build());
        }
        DefaultMQAdminExt admin = admin();
        eventually(() -> assertEquals(5,
            admin.examineTopicStats(name).getOffsetTable().values().stream().mapToLong(TopicOffset::getMaxOffset).sum()));

        List<MessageView> got = receive(consumer(), 5);

        assertEquals(List.of("9", "2", "1", "0", "0"), bodies(got));
        assertEquals(Optional.of(9), got.get(0).getPriority());
    }

    @Test
    @DiffersFromApache("Apache takes a topic with no declared type for a NORMAL one")
    void topicWithNoTypeTakesEveryKind() throws Exception {
        node.create(name, "NONE");
        Producer producer = closing(producerBuilder().setTransactionChecker(half -> TransactionResolution.UNKNOWN).build());

        producer.send(message("normal").build());
        producer.send(message("fifo").setMessageGroup("key").build());
        producer.send(message("delay").setDeliveryTimestamp(System.currentTimeMillis() + 500).build());
        producer.send(message("priority").setPriority(1).build());
        Transaction transaction = producer.beginTransaction();
        producer.send(message("transaction").build(), transaction);
        transaction.commit();

        assertEquals(Set.of("normal", "fifo", "delay", "priority", "transaction"), Set.copyOf(bodies(receive(consumer(), 5))));
    }
}
