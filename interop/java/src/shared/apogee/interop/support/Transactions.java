package apogee.interop.support;

import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.withProperty;

import java.util.List;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageDecoder;

/** Half messages and decisions as single requests, which a stock producer sends only in one order. */
public final class Transactions {
    /** Where the broker says that it put a half message. */
    public record Half(String uniqueKey, long physicalOffset, long queueOffset) {}

    private static final int PREPARED = 4;
    private static final int COMMIT = 8;
    private static final int ROLLBACK = 12;

    private final Broker broker;
    private final String topic;
    private final String group;

    public Transactions(Broker broker, String topic, String group) {
        this.broker = broker;
        this.topic = topic;
        this.group = group;
    }

    public Half prepare(String body) throws Exception {
        return prepare(message(topic, body));
    }

    /** Sends a half message for queue 0. */
    public Half prepare(Message message) throws Exception {
        MessageClientIDSetter.setUniqID(message);
        withProperty(message, "TRAN_MSG", true);
        withProperty(message, "PGROUP", group);
        Reply reply = broker.call(Request.send(message, 0).with("producerGroup", group).with("sysFlag", PREPARED))
                .expect(Code.SUCCESS);
        long physicalOffset = MessageDecoder.decodeMessageId(reply.field("msgId")).getOffset();
        return new Half(MessageClientIDSetter.getUniqID(message), physicalOffset, reply.number("queueOffset"));
    }

    public Reply commit(Half half) throws Exception {
        return decide(half, COMMIT);
    }

    public Reply rollBack(Half half) throws Exception {
        return decide(half, ROLLBACK);
    }

    // Clients send this oneway. Waiting for the reply tells when the decision has been dealt with.
    private Reply decide(Half half, int decision) throws Exception {
        return broker.call(new Request(Code.END_TRANSACTION)
                .with("producerGroup", group)
                .with("topic", topic)
                .with("tranStateTableOffset", half.queueOffset())
                .with("commitLogOffset", half.physicalOffset())
                .with("commitOrRollback", decision)
                .with("fromTransactionCheck", false)
                .with("msgId", half.uniqueKey())
                .with("transactionId", half.uniqueKey()));
    }

    /** The bodies published so far. A marker sent behind them shows that none is still on its way. */
    public List<String> published() throws Exception {
        String marker = InteropCase.unique("marker");
        broker.append(0, message(topic, marker));
        return broker.awaitBody(topic, 0, marker).stream().filter(body -> !body.startsWith("marker")).toList();
    }
}
