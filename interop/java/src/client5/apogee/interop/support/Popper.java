package apogee.interop.support;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.bodies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.AckResult;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.consumer.PopStatus;
import org.apache.rocketmq.client.impl.mqclient.DoNothingClientRemotingProcessor;
import org.apache.rocketmq.client.impl.mqclient.MQClientAPIExt;
import org.apache.rocketmq.common.constant.ConsumeInitMode;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueueAssignment;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.protocol.header.AckMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ChangeInvisibleTimeRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.apache.rocketmq.remoting.protocol.header.NotificationRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;

/** The stock client's pop calls, for one group and topic. */
public final class Popper implements AutoCloseable {
    /** An invisible time that outlasts any case. */
    public static final long LONG_LEASE_MILLIS = 600_000;

    private static final long TIMEOUT_MILLIS = 2L * Await.DEADLINE_MILLIS;

    private final MQClientAPIExt api;
    private final String address;
    private final String group;
    private final String topic;

    public Popper(Broker broker, String group, String topic) {
        this.address = broker.address();
        this.group = group;
        this.topic = topic;
        api = new MQClientAPIExt(
                new ClientConfig(), new NettyClientConfig(), new DoNothingClientRemotingProcessor(null), null);
        api.start();
    }

    /** Pops up to 32 messages from all queues, oldest first, unless the settings say otherwise. */
    public CompletableFuture<PopResult> begin(long invisibleMillis, Consumer<PopMessageRequestHeader> settings) {
        PopMessageRequestHeader header = new PopMessageRequestHeader();
        header.setConsumerGroup(group);
        header.setTopic(topic);
        header.setQueueId(-1);
        header.setMaxMsgNums(32);
        header.setInvisibleTime(invisibleMillis);
        header.setInitMode(ConsumeInitMode.MIN);
        header.setExpType("TAG");
        header.setExp("*");
        header.setOrder(false);
        header.setPollTime(0);
        // A pop is dropped 500 ms after it was born, which a busy machine can exceed.
        header.setBornTime(System.currentTimeMillis() + (Await.DEADLINE_MILLIS / 2));
        settings.accept(header);
        if (header.getPollTime() > 0) {
            header.setBornTime(System.currentTimeMillis());
        }
        return api.popMessageAsync(address, Broker.NAME, header, TIMEOUT_MILLIS);
    }

    public List<MessageExt> pop(long invisibleMillis, Consumer<PopMessageRequestHeader> settings) throws Exception {
        PopResult result = Await.result(begin(invisibleMillis, settings));
        return result.getPopStatus() == PopStatus.FOUND ? result.getMsgFoundList() : List.of();
    }

    public List<MessageExt> pop(long invisibleMillis) throws Exception {
        return pop(invisibleMillis, header -> {});
    }

    /** Pops until at least so many messages have come. */
    public List<MessageExt> collect(int count, long invisibleMillis, Consumer<PopMessageRequestHeader> settings)
            throws Exception {
        List<MessageExt> messages = new ArrayList<>();
        eventually(() -> {
            messages.addAll(pop(invisibleMillis, settings));
            assertTrue(messages.size() >= count, "expected " + count + " messages: " + bodies(messages));
        });
        return messages;
    }

    public List<MessageExt> collect(int count, long invisibleMillis) throws Exception {
        return collect(count, invisibleMillis, header -> {});
    }

    public static String receipt(MessageExt message) {
        return message.getProperty("POP_CK");
    }

    public void acknowledge(MessageExt message) throws Exception {
        acknowledge(receipt(message));
    }

    public void acknowledge(String receipt) throws Exception {
        String[] parts = ExtraInfoUtil.split(receipt);
        AckMessageRequestHeader header = new AckMessageRequestHeader();
        header.setConsumerGroup(group);
        header.setTopic(ExtraInfoUtil.getRealTopic(parts, topic, group));
        header.setQueueId(ExtraInfoUtil.getQueueId(parts));
        header.setOffset(ExtraInfoUtil.getQueueOffset(parts));
        header.setExtraInfo(receipt);
        assertEquals(AckStatus.OK, Await.result(api.ackMessageAsync(address, header, TIMEOUT_MILLIS)).getStatus());
    }

    public void acknowledgeBatch(List<MessageExt> messages) throws Exception {
        List<String> receipts = messages.stream().map(Popper::receipt).toList();
        AckResult result = Await.result(api.batchAckMessageAsync(address, topic, group, receipts, TIMEOUT_MILLIS));
        assertEquals(AckStatus.OK, result.getStatus());
    }

    /** Returns the receipt that replaces the given one. */
    public String changeInvisibleTime(String receipt, long invisibleMillis) throws Exception {
        String[] parts = ExtraInfoUtil.split(receipt);
        ChangeInvisibleTimeRequestHeader header = new ChangeInvisibleTimeRequestHeader();
        header.setConsumerGroup(group);
        header.setTopic(ExtraInfoUtil.getRealTopic(parts, topic, group));
        header.setQueueId(ExtraInfoUtil.getQueueId(parts));
        header.setOffset(ExtraInfoUtil.getQueueOffset(parts));
        header.setExtraInfo(receipt);
        header.setInvisibleTime(invisibleMillis);
        AckResult result = Await.result(api.changeInvisibleTimeAsync(address, Broker.NAME, header, TIMEOUT_MILLIS));
        assertEquals(AckStatus.OK, result.getStatus());
        return result.getExtraInfo();
    }

    /** Completes with whether a pop would find a message. */
    public CompletableFuture<Boolean> notification(long pollMillis) {
        NotificationRequestHeader header = new NotificationRequestHeader();
        header.setConsumerGroup(group);
        header.setTopic(topic);
        header.setQueueId(-1);
        header.setPollTime(pollMillis);
        header.setBornTime(System.currentTimeMillis());
        return api.notification(address, header, TIMEOUT_MILLIS);
    }

    public Set<MessageQueueAssignment> assignment(String clientId) throws Exception {
        return api.queryAssignment(address, topic, group, clientId, "AVG", MessageModel.CLUSTERING, TIMEOUT_MILLIS);
    }

    @Override
    public void close() {
        api.shutdown();
    }
}
