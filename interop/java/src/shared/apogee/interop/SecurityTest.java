package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.body;
import static apogee.interop.support.Messages.message;
import static org.junit.jupiter.api.Assertions.assertEquals;

import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.GuardedCase;
import apogee.interop.support.Subscriber;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.RPCHook;
import org.junit.jupiter.api.Test;

/** Signed requests, rights and TLS. */
@SuppressWarnings("deprecation") // a producer's lookups are still shipped and used
class SecurityTest extends GuardedCase {
    private static final int VIEW_MESSAGE = 33;
    private static final int SEND_BACK = 36;

    @Test
    void fewRightsCarrySendsTransactionsAndRetriesOverTls() throws Exception {
        Subscriber subscriber = subscriber(user("Sub Topic:" + topic, "Sub Group:" + group, "Get Topic:*"))
                .with(consumer -> consumer.setUseTLS(true))
                .handling(message -> message.getReconsumeTimes() > 0 || !body(message).equals("twice"))
                .start()
                .awaitRetryQueue();
        TransactionMQProducer producer = new TransactionMQProducer(unique("producer"), user("Pub Topic:" + topic));
        producer.setUseTLS(true);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
                return LocalTransactionState.COMMIT_MESSAGE;
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return LocalTransactionState.UNKNOW;
            }
        });
        clients.start(producer);

        producer.send(message(topic, "标签", "twice"));
        producer.send(List.of(message(topic, "first of a batch"), message(topic, "second of a batch")));
        producer.sendMessageInTransaction(message(topic, "committed"), null);

        subscriber.awaitExactly(List.of("twice", "twice", "first of a batch", "second of a batch", "committed"));
    }

    @Test
    @DiffersFromApache("on Apache a consumer also needs Get on its topic, to ask where a queue ends")
    void onlyTheRightUserSendsAndReads() throws Exception {
        RPCHook reader = user("Sub Topic:" + topic, "Sub Group:" + group);
        for (RPCHook credentials : new RPCHook[] {null, signing("root", "wrong"), signing("nobody", SECRET), user(), reader}) {
            DefaultMQProducer refused = producer(credentials);
            assertRefused(() -> refused.send(message(topic, "refused")));
        }
        DefaultMQProducer writer = producer(user("Pub Topic:topic-*"));
        Message message = message(topic, "allowed");
        message.setKeys("key");
        writer.send(message);

        subscriber(reader).orderly().start().awaitExactly(List.of("allowed"));
        DefaultMQProducer searcher = producer(reader);
        eventually(() -> assertEquals(
                List.of("allowed"), bodies(searcher.queryMessage(topic, "key", 8, 0, Long.MAX_VALUE).getMessageList())));
        assertRefused(() -> writer.maxOffset(queue(0)));
    }

    @Test
    @DiffersFromApache("Apache checks the topic that a request names beside a physical offset, not the message's own")
    void physicalOffsetGivesNoWayAroundTheRights() throws Exception {
        String other = unique("other");
        createTopic(other);
        DefaultMQProducer admin = producer(ADMIN);
        SendResult own = admin.send(message(topic, "own"));
        SendResult foreign = admin.send(message(other, "foreign"));
        RPCHook reader = user("All Topic:" + topic, "Sub Group:" + group);
        long offset = MessageDecoder.decodeMessageId(foreign.getOffsetMsgId()).getOffset();
        Map<String, String> fields = Map.of("offset", "" + offset, "topic", topic, "originTopic", topic, "group", group, "delayLevel", "1");

        assertEquals("own", body(producer(reader).viewMessage(topic, own.getOffsetMsgId())));
        assertEquals(16, call(reader, VIEW_MESSAGE, fields, "").getCode());
        assertEquals(16, call(reader, SEND_BACK, fields, "").getCode());
    }

    private Subscriber subscriber(RPCHook credentials) throws Exception {
        return clients.subscriber(new DefaultMQPushConsumer(group, credentials, new AllocateMessageQueueAveragely()), topic);
    }
}
