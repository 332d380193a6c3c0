package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static apogee.interop.support.Messages.sorted;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import apogee.interop.support.Await;
import apogee.interop.support.Code;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Subscriber;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.MQVersion;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** What the stock admin client sees of running clients, and does to them through the broker. */
class ConsumerAdminTest extends InteropCase {
    private DefaultMQAdminExt admin;

    @BeforeEach
    void createTopic() throws Exception {
        broker.createTopic(topic, 1);
        admin = clients.admin();
    }

    @Test
    void consumerConnectionIsListedUntilItLeaves() throws Exception {
        Subscriber subscriber =
                clients.subscriber(group, topic).selecting(MessageSelector.byTag("red")).start().awaitRetryQueue();

        var online = admin.examineConsumerConnectionInfo(group);

        assertEquals(
                List.of(subscriber.clientId() + " JAVA " + MQVersion.CURRENT_VERSION),
                online.getConnectionSet().stream()
                        .map(one -> one.getClientId() + " " + one.getLanguage() + " " + one.getVersion())
                        .toList());
        assertEquals("red", online.getSubscriptionTable().get(topic).getSubString());
        assertEquals("CONSUME_PASSIVELY", online.getConsumeType().name());
        assertEquals("CLUSTERING", online.getMessageModel().name());

        subscriber.consumer().shutdown();
        eventually(() -> assertEquals(
                Code.CONSUMER_NOT_ONLINE,
                assertThrows(MQBrokerException.class, () -> admin.examineConsumerConnectionInfo(group)).getResponseCode()));
    }

    @Test
    void producerConnectionIsListed() throws Exception {
        DefaultMQProducer producer = clients.startKnown(new DefaultMQProducer(group), topic);

        var online = admin.examineProducerConnectionInfo(group, topic).getConnectionSet();

        assertEquals(List.of(producer.buildMQClientId()), online.stream().map(one -> one.getClientId()).toList());
    }

    @Test
    void consumeStatisticsShowTheLag() throws Exception {
        broker.append(topic, 0, numbered("read", 3));
        Subscriber subscriber = clients.subscriber(group, topic).start().awaitRetryQueue();
        broker.awaitOffset(group, topic, 0, 3);
        subscriber.consumer().shutdown();
        broker.append(topic, 0, numbered("unread", 2));

        var progress = admin.examineConsumeStats(group).getOffsetTable().get(queue(0));

        assertEquals(5, progress.getBrokerOffset());
        assertEquals(3, progress.getConsumerOffset());
        assertEquals(broker.read(topic, 0).get(2).getStoreTimestamp(), progress.getLastTimestamp());
    }

    @Test
    void runningInformationAndOffsetsComeFromTheClient() throws Exception {
        broker.append(topic, 0, numbered("message", 2));
        Subscriber subscriber = clients.subscriber(group, topic).start().awaitRetryQueue();
        broker.awaitOffset(group, topic, 0, 2);

        var running = admin.getConsumerRunningInfo(group, subscriber.clientId(), false);

        assertEquals(2, running.getMqTable().get(queue(0)).getCommitOffset());
        assertEquals(Map.of(subscriber.clientId(), Map.of(queue(0), 2L)), admin.getConsumeStatus(topic, group, ""));
    }

    @Test
    void messageIsHandedDirectlyToOneClient() throws Exception {
        // The tag keeps the consumer from getting the message in the ordinary way.
        Subscriber subscriber =
                clients.subscriber(group, topic).selecting(MessageSelector.byTag("other")).start().awaitRetryQueue();
        SendResult sent = clients.producer().send(message(topic, "direct"));

        var result = admin.consumeMessageDirectly(group, subscriber.clientId(), topic, sent.getOffsetMsgId());

        assertEquals("CR_SUCCESS", result.getConsumeResult().name());
        assertEquals(List.of("direct"), subscriber.received());
    }

    @Test
    void resetRewindsARunningConsumer() throws Exception {
        broker.append(0, message(topic, "early"));
        Await.clockPasses(System.currentTimeMillis() + 1);
        long between = System.currentTimeMillis();
        broker.append(0, message(topic, "late"));
        Subscriber subscriber = clients.subscriber(group, topic).start();
        broker.awaitOffset(group, topic, 0, 2);

        assertEquals(Map.of(queue(0), 1L), admin.resetOffsetByTimestamp(topic, group, between, true));

        eventually(() -> {
            subscriber.rebalance();
            assertEquals(List.of("early", "late", "late"), sorted(subscriber.received()));
        });
    }
}
