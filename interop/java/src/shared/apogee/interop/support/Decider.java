package apogee.interop.support;

import static apogee.interop.support.Messages.body;

import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** A transaction listener with fixed answers, which records the checks that reach it. */
public final class Decider implements TransactionListener {
    private final LocalTransactionState local;
    private final LocalTransactionState checked;
    private final List<MessageExt> checks = new CopyOnWriteArrayList<>();
    private final Set<String> answered = ConcurrentHashMap.newKeySet();

    public Decider(LocalTransactionState local, LocalTransactionState checked) {
        this.local = local;
        this.checked = checked;
    }

    /** Starts a producer of the group that has already made itself known to the broker. */
    public TransactionMQProducer start(Clients clients, String group, String topic) throws Exception {
        TransactionMQProducer producer = new TransactionMQProducer(group);
        producer.setTransactionListener(this);
        return clients.startKnown(producer, topic);
    }

    public List<MessageExt> checks() {
        return List.copyOf(checks);
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return local;
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        checks.add(message);
        // Two checks can overlap, and Apache would publish the message for each commit.
        return answered.add(body(message)) ? checked : LocalTransactionState.UNKNOW;
    }
}
