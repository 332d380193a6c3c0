package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.body;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.withProperty;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.Decider;
import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Subscriber;
import apogee.interop.support.Transactions;
import java.util.List;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

/** Transactions as the stock producer runs them, with check-backs. */
class TransactionTest extends InteropCase {
    private static final LocalTransactionState COMMIT = LocalTransactionState.COMMIT_MESSAGE;
    private static final LocalTransactionState ROLLBACK = LocalTransactionState.ROLLBACK_MESSAGE;
    private static final LocalTransactionState UNKNOWN = LocalTransactionState.UNKNOW;

    @Test
    void commitPublishesTheMessage() throws Exception {
        broker.createTopic(topic, 1);
        TransactionMQProducer producer = new Decider(COMMIT, UNKNOWN).start(clients, group, topic);

        SendResult sent = producer.sendMessageInTransaction(withProperty(message(topic, "tag", "paid"), "colour", "red"), null);

        MessageExt published = broker.awaitMessages(topic, 0, 1).get(0);
        assertEquals("paid", body(published));
        assertEquals(sent.getMsgId(), published.getMsgId());
        assertEquals("tag", published.getTags());
        assertEquals("red", published.getProperty("colour"));
        assertEquals(8, published.getSysFlag() & 12, "the record is marked as committed");
    }

    @Test
    void committedMessageCanBeRetriedByItsConsumer() throws Exception {
        broker.createTopic(topic, 1);
        Subscriber subscriber = clients.subscriber(unique("group"), topic)
                .handling(message -> message.getReconsumeTimes() > 0)
                .start()
                .awaitRetryQueue();

        new Decider(COMMIT, UNKNOWN).start(clients, group, topic).sendMessageInTransaction(message(topic, "paid"), null);

        subscriber.awaitExactly(List.of("paid", "paid"));
    }

    @Test
    void rollbackPublishesNothing() throws Exception {
        broker.createTopic(topic, 1);

        new Decider(ROLLBACK, UNKNOWN).start(clients, group, topic).sendMessageInTransaction(message(topic, "void"), null);

        assertEquals(List.of("marker"), publishedAfterALaterCheck());
    }

    @Test
    void undecidedMessageStaysInvisibleAndIsCheckedAgain() throws Exception {
        broker.createTopic(topic, 1);
        Decider decider = new Decider(UNKNOWN, UNKNOWN);

        SendResult sent = decider.start(clients, group, topic).sendMessageInTransaction(message(topic, "pending"), null);

        eventually(() -> assertTrue(decider.checks().size() >= 2));
        assertEquals(List.of(), broker.read(topic, 0));
        MessageExt checked = decider.checks().get(0);
        assertEquals("pending", body(checked));
        assertEquals(topic, checked.getTopic());
        assertEquals(sent.getMsgId(), checked.getTransactionId());
    }

    @Test
    void anotherProducerOfTheGroupCommitsOnACheck() throws Exception {
        broker.createTopic(topic, 1);
        TransactionMQProducer sender = new Decider(UNKNOWN, UNKNOWN).start(clients, group, topic);
        sender.sendMessageInTransaction(message(topic, "orphan"), null);
        sender.shutdown();

        new Decider(UNKNOWN, COMMIT).start(clients, group, topic);

        assertEquals(List.of("orphan"), bodies(broker.awaitMessages(topic, 0, 1)));
    }

    @Test
    void rollbackOnACheckPublishesNothing() throws Exception {
        broker.createTopic(topic, 1);
        Decider decider = new Decider(UNKNOWN, ROLLBACK);

        decider.start(clients, group, topic).sendMessageInTransaction(message(topic, "void"), null);

        eventually(() -> assertFalse(decider.checks().isEmpty()));
        assertEquals(List.of("marker"), publishedAfterALaterCheck());
    }

    @Test
    @DiffersFromApache("Apache counts check rounds with no producer online, and gives the message up")
    void checksCountOnlyWhenTheyReachAProducerAndStopAtTheLimit() throws Exception {
        useOwnNode("--transaction-check-limit", "2");
        broker.createTopic(topic, 1);
        new Transactions(broker, topic, group).prepare("waiting");
        // Two of these outlast the timeout and both rounds that the limit allows.
        publishedAfterALaterCheck();
        publishedAfterALaterCheck();

        Decider decider = new Decider(UNKNOWN, UNKNOWN);
        decider.start(clients, group, topic);

        eventually(() -> assertTrue(decider.checks().size() >= 2, "the message is still checked"));
        assertFalse(publishedAfterALaterCheck().contains("waiting"));
        assertEquals(List.of("waiting", "waiting"), bodies(decider.checks()));
    }

    /** Lets another group's transaction time out and be committed by a check, then reads the queue. */
    private List<String> publishedAfterALaterCheck() throws Exception {
        String otherGroup = unique("group");
        int count = broker.read(topic, 0).size();
        new Decider(UNKNOWN, COMMIT).start(clients, otherGroup, topic);
        new Transactions(broker, topic, otherGroup).prepare("marker");
        return bodies(broker.awaitMessages(topic, 0, count + 1));
    }
}
