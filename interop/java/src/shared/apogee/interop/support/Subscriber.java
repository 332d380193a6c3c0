package apogee.interop.support;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.body;
import static apogee.interop.support.Messages.sorted;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assertions.fail;

import java.util.List;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.consumer.DefaultMQPushConsumerImpl;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A stock push consumer, and a record of what it was handed. */
public final class Subscriber {
    /** One call of the listener. The count is copied because the client changes it in place. */
    public record Delivery(MessageExt message, String body, int reconsumeTimes, long time) {}

    private final DefaultMQPushConsumer consumer;
    private final String topic;
    private final List<Delivery> deliveries = new CopyOnWriteArrayList<>();
    private MessageSelector selector = MessageSelector.byTag("*");
    private Predicate<MessageExt> handler = message -> true;
    private boolean orderly;

    Subscriber(DefaultMQPushConsumer consumer, String topic) {
        this.consumer = consumer;
        this.topic = topic;
        consumer.setConsumeThreadMin(2);
        consumer.setConsumeThreadMax(2);
        consumer.setSuspendCurrentQueueTimeMillis(100);
    }

    public DefaultMQPushConsumer consumer() {
        return consumer;
    }

    public Subscriber with(Consumer<DefaultMQPushConsumer> settings) {
        settings.accept(consumer);
        return this;
    }

    public Subscriber selecting(MessageSelector selector) {
        this.selector = selector;
        return this;
    }

    /** The handler returns whether the message was consumed. */
    public Subscriber handling(Predicate<MessageExt> handler) {
        this.handler = handler;
        return this;
    }

    public Subscriber orderly() {
        orderly = true;
        return this;
    }

    /** Starts the consumer and waits until it has queues of its topic. */
    public Subscriber start() throws Exception {
        join();
        awaitQueuesOf(topic);
        return this;
    }

    /** Starts the consumer and leaves rebalancing to it and the broker. */
    public Subscriber join() throws MQClientException {
        if (selector.getExpressionType().equals("TAG")) {
            consumer.subscribe(topic, selector.getExpression());
        } else {
            consumer.subscribe(topic, selector);
        }
        if (orderly) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> deliver(messages.get(0))
                    ? ConsumeOrderlyStatus.SUCCESS
                    : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> deliver(messages.get(0))
                    ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                    : ConsumeConcurrentlyStatus.RECONSUME_LATER);
        }
        consumer.start();
        return this;
    }

    private boolean deliver(MessageExt message) {
        deliveries.add(new Delivery(message, body(message), message.getReconsumeTimes(), System.currentTimeMillis()));
        return handler.test(message);
    }

    /** The client finds its retry topic only at a later route poll, 30 s away. This brings it forward. */
    public Subscriber awaitRetryQueue() throws Exception {
        awaitQueuesOf("%RETRY%" + consumer.getConsumerGroup());
        return this;
    }

    private void awaitQueuesOf(String name) throws Exception {
        eventually(() -> {
            if (queueIdsOf(name).isEmpty()) {
                internals().getmQClientFactory().updateTopicRouteInfoFromNameServer(name);
                rebalance();
                fail("the consumer has no queue of " + name);
            }
        });
    }

    /** Stands in for the client's periodic rebalance, which the suite turns off. */
    public void rebalance() {
        internals().getmQClientFactory().rebalanceImmediately();
    }

    /** The client skips a heartbeat while another is under way, so call this until it has worked. */
    public void heartbeat() {
        internals().getmQClientFactory().sendHeartbeatToAllBrokerWithLock();
    }

    public Set<Integer> queueIds() {
        return queueIdsOf(topic);
    }

    private Set<Integer> queueIdsOf(String name) {
        var rebalance = internals().getRebalanceImpl();
        return rebalance.getProcessQueueTable().keySet().stream()
                .filter(queue -> queue.getTopic().equals(name))
                .map(MessageQueue::getQueueId)
                .collect(Collectors.toSet());
    }

    @SuppressWarnings("deprecation") // nothing public shows the queues that a consumer has
    private DefaultMQPushConsumerImpl internals() {
        return consumer.getDefaultMQPushConsumerImpl();
    }

    public String clientId() {
        return consumer.buildMQClientId();
    }

    public List<Delivery> deliveries() {
        return List.copyOf(deliveries);
    }

    /** Bodies in the order of delivery. */
    public List<String> received() {
        return deliveries.stream().map(Delivery::body).toList();
    }

    public List<Delivery> awaitDeliveries(int count) throws Exception {
        eventually(() -> assertTrue(deliveries.size() >= count, "expected " + count + " deliveries: " + received()));
        return deliveries();
    }

    /** Waits until exactly these bodies have arrived, once each and in any order. */
    public void awaitExactly(List<String> expected) throws Exception {
        awaitDeliveries(expected.size());
        assertEquals(sorted(expected), sorted(received()));
    }
}
