package apogee.interop;

import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.body;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.withProperty;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.Code;
import apogee.interop.support.Decider;
import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Node;
import apogee.interop.support.Transactions;
import java.util.List;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

/** The first decision wins, whatever follows it. */
class TransactionDecisionTest extends InteropCase {
    @Test
    void halfMessageIsInvisibleUntilItsCommit() throws Exception {
        Transactions transactions = transactions();
        Transactions.Half half = transactions.prepare("paid");
        assertEquals(List.of(), transactions.published());

        transactions.commit(half).expect(Code.SUCCESS);

        assertEquals(List.of("paid"), transactions.published());
    }

    @Test
    void anotherGroupCannotCommit() throws Exception {
        Transactions transactions = transactions();
        Transactions.Half half = transactions.prepare("paid");

        new Transactions(broker, topic, unique("group")).commit(half);

        assertEquals(List.of(), transactions.published());
    }

    @Test
    @DiffersFromApache("Apache publishes the message for each commit")
    void secondCommitPublishesNothing() throws Exception {
        Transactions transactions = transactions();
        Transactions.Half half = transactions.prepare("paid");

        transactions.commit(half).expect(Code.SUCCESS);
        transactions.commit(half);

        assertEquals(List.of("paid"), transactions.published());
    }

    @Test
    @DiffersFromApache("Apache publishes a message that was rolled back")
    void commitAfterRollbackPublishesNothing() throws Exception {
        Transactions transactions = transactions();
        Transactions.Half half = transactions.prepare("void");

        transactions.rollBack(half).expect(Code.SUCCESS);
        transactions.commit(half);

        assertEquals(List.of(), transactions.published());
    }

    @ParameterizedTest
    @EnumSource(Node.Stop.class)
    @DiffersFromApache("Apache publishes the message for each commit")
    void decisionsHoldAcrossARestart(Node.Stop how) throws Exception {
        Node node = useOwnNode();
        Transactions transactions = transactions();
        Transactions.Half committed = transactions.prepare("committed");
        Transactions.Half rolledBack = transactions.prepare("rolled back");
        Transactions.Half open = transactions.prepare("open");
        transactions.commit(committed).expect(Code.SUCCESS);
        transactions.rollBack(rolledBack).expect(Code.SUCCESS);

        node.restartAfter(how);
        transactions.commit(committed);
        transactions.commit(rolledBack);
        transactions.commit(open).expect(Code.SUCCESS);

        assertEquals(List.of("committed", "open"), transactions.published());
    }

    @Test
    void undecidedMessageIsCheckedAfterAKill() throws Exception {
        Node node = useOwnNode();
        transactions().prepare("open");

        node.restartAfter(Node.Stop.SIGKILL);
        new Decider(LocalTransactionState.UNKNOW, LocalTransactionState.COMMIT_MESSAGE).start(clients, group, topic);

        assertEquals(List.of("open"), bodies(broker.awaitMessages(topic, 0, 1)));
    }

    // Stock producers refuse a delay in a transaction, or drop it.
    @ParameterizedTest
    @CsvSource({"TIMER_DELAY_MS, 3000", "DELAY, 2"})
    @DiffersFromApache("Apache confirms the commit of a delayed half message, and never delivers it")
    void delayedMessageIsScheduledOnCommit(String property, int value) throws Exception {
        Transactions transactions = transactions();
        long prepared = System.currentTimeMillis();
        Transactions.Half half = transactions.prepare(withProperty(message(topic, "later"), property, value));

        transactions.commit(half).expect(Code.SUCCESS);

        MessageExt published = broker.awaitMessages(topic, 0, 1).get(0);
        assertEquals("later", body(published));
        assertTrue(published.getStoreTimestamp() >= prepared + 3000, "the delay is kept");
    }

    private Transactions transactions() throws Exception {
        broker.createTopic(topic, 1);
        return new Transactions(broker, topic, group);
    }
}
