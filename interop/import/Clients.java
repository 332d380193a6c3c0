import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Stream;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.consumer.PopStatus;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.impl.mqclient.DoNothingClientRemotingProcessor;
import org.apache.rocketmq.client.impl.mqclient.MQClientAPIExt;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.constant.ConsumeInitMode;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.sysflag.PullSysFlag;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.protocol.header.AckMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ChangeInvisibleTimeRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.PullMessageRequestHeader;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The stock producer, the library behind mqadmin, and single pulls and pops. */
final class Clients implements AutoCloseable, TransactionListener {
    private static final int TIMEOUT = Check.DEADLINE_MILLIS;

    final TransactionMQProducer producer = new TransactionMQProducer("checkout");
    final DefaultMQAdminExt admin = new DefaultMQAdminExt(TIMEOUT);
    final MQClientAPIExt api = new MQClientAPIExt(
            new ClientConfig(), new NettyClientConfig(), new DoNothingClientRemotingProcessor(null), null);
    /** The keys of the transactions that the broker has asked about. */
    final List<String> checked = new CopyOnWriteArrayList<>();
    private final Site site;
    private final boolean isAfterImport;

    Clients(Site site, String phase) throws Exception {
        this.site = site;
        isAfterImport = phase.equals("after");
        for (ClientConfig client : List.of(producer, admin)) {
            client.setNamesrvAddr(site.nameServer());
            client.setInstanceName(phase + site.broker());
            client.setMqClientApiTimeout(TIMEOUT);
            // A broker asks about transactions only after a heartbeat.
            client.setHeartbeatBrokerInterval(1000);
        }
        producer.setSendMsgTimeout(TIMEOUT);
        producer.setTransactionListener(this);
        producer.start();
        admin.start();
        api.start();
    }

    static Message message(String topic, String key) {
        return new Message(topic, "tag-" + key.length(), key, key.getBytes(StandardCharsets.UTF_8));
    }

    static MessageQueue queue(String topic, int number) {
        return new MessageQueue(topic, Site.BROKER, number);
    }

    static List<String> keys(List<MessageExt> messages) {
        return messages.stream().map(MessageExt::getKeys).sorted().toList();
    }

    SendResult send(Message message) throws Exception {
        return producer.send(message, queue(message.getTopic(), 0));
    }

    /** All of a queue. */
    List<MessageExt> read(String topic, int queue) throws Exception {
        List<MessageExt> messages = new ArrayList<>();
        while (true) {
            PullMessageRequestHeader header = new PullMessageRequestHeader();
            header.setConsumerGroup("reader");
            header.setTopic(topic);
            header.setQueueId(queue);
            header.setQueueOffset((long) messages.size());
            header.setMaxMsgNums(32);
            header.setSysFlag(PullSysFlag.buildSysFlag(false, false, true, false));
            header.setCommitOffset(0L);
            header.setSuspendTimeoutMillis(0L);
            header.setSubscription("*");
            header.setSubVersion(0L);
            header.setExpressionType("TAG");
            PullResult result = api.pullMessageAsync(site.broker(), header, TIMEOUT).get();
            if (result.getPullStatus() != PullStatus.FOUND) {
                return messages;
            }
            messages.addAll(result.getMsgFoundList());
        }
    }

    List<MessageExt> pop(int count, long invisibleMillis) throws Exception {
        PopMessageRequestHeader header = new PopMessageRequestHeader();
        header.setConsumerGroup("workers");
        header.setTopic("jobs");
        header.setQueueId(-1);
        header.setMaxMsgNums(count);
        header.setInvisibleTime(invisibleMillis);
        header.setInitMode(ConsumeInitMode.MIN);
        header.setOrder(false);
        // A pop is dropped 500 ms after it was born, which a busy machine can exceed.
        header.setBornTime(System.currentTimeMillis() + TIMEOUT);
        PopResult result = api.popMessageAsync(site.broker(), Site.BROKER, header, TIMEOUT).get();
        return result.getPopStatus() == PopStatus.FOUND ? result.getMsgFoundList() : List.of();
    }

    void acknowledge(MessageExt job) throws Exception {
        AckMessageRequestHeader header = new AckMessageRequestHeader();
        header.setConsumerGroup("workers");
        header.setTopic("jobs");
        header.setQueueId(0);
        header.setOffset(job.getQueueOffset());
        header.setExtraInfo(job.getProperty("POP_CK"));
        Check.equal(AckStatus.OK, api.ackMessageAsync(site.broker(), header, TIMEOUT).get().getStatus());
    }

    void fail(MessageExt job) throws Exception {
        ChangeInvisibleTimeRequestHeader header = new ChangeInvisibleTimeRequestHeader();
        header.setConsumerGroup("workers");
        header.setTopic("jobs");
        header.setQueueId(0);
        header.setOffset(job.getQueueOffset());
        header.setExtraInfo(job.getProperty("POP_CK"));
        header.setInvisibleTime(1L);
        Check.equal(AckStatus.OK,
                api.changeInvisibleTimeAsync(site.broker(), Site.BROKER, header, TIMEOUT).get().getStatus());
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object outcome) {
        return (LocalTransactionState) outcome;
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        checked.add(message.getKeys());
        if (message.getKeys().equals("rolled-back")) {
            return LocalTransactionState.ROLLBACK_MESSAGE;
        }
        // Apache may ask before it has noted a decision, and would take a second commit.
        return isAfterImport ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.UNKNOW;
    }

    @Override
    public void close() {
        // Each idles for up to three seconds.
        CompletableFuture.allOf(Stream.<Runnable>of(api::shutdown, admin::shutdown, producer::shutdown)
                .map(stop -> CompletableFuture.runAsync(stop, task -> new Thread(task).start()))
                .toArray(CompletableFuture<?>[]::new)).join();
    }
}
