package apogee.interop.support;

import static apogee.interop.support.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Map;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** Makes stock clients for one set of name servers. Each gets its own connections. */
public final class Clients implements AutoCloseable {
    static final int CALL_TIMEOUT_MILLIS = 30_000;

    private final String nameServers;
    private final Wire wire = new Wire();
    private final Deque<Runnable> shutdowns = new ArrayDeque<>();

    Clients(String nameServers) {
        this.nameServers = nameServers;
    }

    public String nameServers() {
        return nameServers;
    }

    public Mqadmin mqadmin() {
        return new Mqadmin(nameServers);
    }

    public NameServer nameServer() {
        return new NameServer(wire, nameServers.split(";")[0]);
    }

    public Broker broker(String address) {
        return new Broker(wire, address, nameServer());
    }

    public DefaultMQProducer producer() throws MQClientException {
        return start(new DefaultMQProducer(InteropCase.unique("producer")));
    }

    public <T extends DefaultMQProducer> T start(T producer) throws MQClientException {
        configure(producer, producer::shutdown);
        producer.setSendMsgTimeout(CALL_TIMEOUT_MILLIS);
        // A silent retry would hide a refusal, or store a message twice.
        producer.setRetryTimesWhenSendFailed(0);
        producer.setRetryTimesWhenSendAsyncFailed(0);
        producer.start();
        return producer;
    }

    /** Starts a producer and waits until the topic's broker has its heartbeat, and so can call it. */
    @SuppressWarnings("deprecation") // nothing public sends a heartbeat
    public <T extends DefaultMQProducer> T startKnown(T producer, String topic) throws Exception {
        var instance = start(producer).getDefaultMQProducerImpl().getMqClientFactory();
        Request connections = new Request(Code.PRODUCER_CONNECTIONS).with("producerGroup", producer.getProducerGroup());
        eventually(() -> {
            instance.updateTopicRouteInfoFromNameServer(topic);
            instance.sendHeartbeatToAllBrokerWithLock();
            Reply reply = broker(nameServer().brokers(topic).get(Broker.NAME)).call(connections).expect(Code.SUCCESS);
            assertTrue(reply.list("connectionSet").stream()
                    .anyMatch(connection -> instance.getClientId().equals(((Map<?, ?>) connection).get("clientId"))));
        });
        return producer;
    }

    /** A push consumer that has not started yet. */
    public Subscriber subscriber(String group, String topic) throws MQClientException {
        return subscriber(new DefaultMQPushConsumer(group), topic);
    }

    public Subscriber subscriber(DefaultMQPushConsumer consumer, String topic) throws MQClientException {
        configure(consumer, consumer::shutdown);
        return new Subscriber(consumer, topic);
    }

    /** A lite pull consumer that has not started yet. */
    public DefaultLitePullConsumer litePullConsumer(String group) {
        DefaultLitePullConsumer consumer = new DefaultLitePullConsumer(group);
        configure(consumer, consumer::shutdown);
        consumer.setPullThreadNums(4);
        return consumer;
    }

    @SuppressWarnings("deprecation") // still shipped and widely used
    public DefaultMQPullConsumer pullConsumer(String group) throws MQClientException {
        DefaultMQPullConsumer consumer = new DefaultMQPullConsumer(group);
        configure(consumer, consumer::shutdown);
        consumer.setConsumerPullTimeoutMillis(CALL_TIMEOUT_MILLIS);
        consumer.start();
        return consumer;
    }

    public DefaultMQAdminExt admin() throws MQClientException {
        DefaultMQAdminExt admin = new DefaultMQAdminExt(CALL_TIMEOUT_MILLIS);
        configure(admin, admin::shutdown);
        admin.start();
        return admin;
    }

    private void configure(ClientConfig client, Runnable shutdown) {
        client.setNamesrvAddr(nameServers);
        client.setInstanceName(InteropCase.unique("client"));
        client.setMqClientApiTimeout(CALL_TIMEOUT_MILLIS);
        client.setPersistConsumerOffsetInterval(500);
        shutdowns.push(shutdown);
    }

    @Override
    public void close() {
        shutdowns.forEach(Runnable::run);
        wire.close();
    }
}
