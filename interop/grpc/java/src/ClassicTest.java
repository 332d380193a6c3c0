package apogee.grpc;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.common.hash.Hashing;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.LanguageCode;
import org.apache.rocketmq.remoting.protocol.body.CMResult;
import org.apache.rocketmq.remoting.protocol.body.Connection;
import org.apache.rocketmq.remoting.protocol.body.ConsumerConnection;
import org.apache.rocketmq.remoting.protocol.heartbeat.ConsumeType;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** The two protocols side by side. */
class ClassicTest extends SdkCase {
    @ParameterizedTest
    @EnumSource(CompressionType.class)
    void classicMessageArrivesIntact(CompressionType codec) throws Exception {
        node.create(name, "FIFO");
        DefaultMQProducer classic = new DefaultMQProducer(name);
        classic.setNamesrvAddr(node.nameServer());
        classic.setInstanceName(name);
        classic.setMqClientApiTimeout((int) PATIENCE.toMillis());
        classic.setCompressType(codec);
        classic.start();
        closing(classic::shutdown);
        String body = "large enough to be compressed ".repeat(500);
        Message sent = new Message(name, "tag", "k1 k2", body.getBytes(UTF_8));
        sent.putUserProperty("region", "east");
        sent.putUserProperty("__SHARDINGKEY", "customer-4");
        String id = classic.send(sent, PATIENCE.toMillis()).getMsgId();

        MessageView got = receive(consumer(), 1).get(0);

        assertEquals(List.of(id, body), List.of(got.getMessageId().toString(), body(got)));
        assertEquals(List.of("tag", "customer-4"), List.of(got.getTag().orElseThrow(), got.getMessageGroup().orElseThrow()));
        assertEquals(Set.of("k1", "k2"), Set.copyOf(got.getKeys()));
        assertEquals("east", got.getProperties().get("region"));
    }

    @Test
    void classicConsumerReadsAGrpcMessageInTheQueueOfItsOrderKey() throws Exception {
        node.create(name, "FIFO", "--queues", "16");
        Producer producer = producer();
        Map<String, String> ids = new HashMap<>();
        for (String key : List.of("a", "customer-4", "订单", "negative hash")) {
            MessageBuilder message = message(key).setTag("tag").setKeys("k1").addProperty("region", "east");
            ids.put(key, producer.send(message.setMessageGroup(key).build()).getMessageId().toString());
        }
        DefaultLitePullConsumer classic = new DefaultLitePullConsumer(name);
        classic.setNamesrvAddr(node.nameServer());
        classic.setInstanceName(name);
        classic.setMqClientApiTimeout((int) PATIENCE.toMillis());
        classic.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        classic.subscribe(name, "tag");
        classic.start();
        closing(classic::shutdown);

        List<MessageExt> got = new ArrayList<>();
        eventually(() -> {
            got.addAll(classic.poll(1000));
            assertEquals(ids.size(), got.size());
        });

        for (MessageExt message : got) {
            String key = new String(message.getBody(), UTF_8);
            assertEquals(List.of(ids.get(key), "k1", "east", key),
                List.of(message.getMsgId(), message.getKeys(), message.getProperty("region"), message.getProperty("__SHARDINGKEY")));
            assertEquals(Hashing.consistentHash(key.hashCode(), 16), message.getQueueId());
        }
    }

    @Test
    void toolsSeeGrpcClientsAndTheirLag() throws Exception {
        node.create(name, "NORMAL", "--queues", "1");
        createRetryTopic();
        DefaultMQAdminExt admin = admin();
        Producer producer = producer();
        SimpleConsumer consumer = consumer(new FilterExpression("paid"));
        producer.send(message("first").setTag("paid").build());
        consumer.ack(receive(consumer, 1).get(0));
        producer.send(message("second").setTag("paid").build());

        eventually(() -> {
            ConsumerConnection group = admin.examineConsumerConnectionInfo(name);
            assertEquals(List.of(LanguageCode.JAVA), group.getConnectionSet().stream().map(Connection::getLanguage).toList());
            assertEquals(ConsumeType.CONSUME_ACTIVELY, group.getConsumeType());
            assertEquals("paid", group.getSubscriptionTable().get(name).getSubString());
            assertEquals(1, admin.examineProducerConnectionInfo(name, name).getConnectionSet().size());
            assertEquals(1, admin.examineConsumeStats(name, name).computeTotalDiff());
        });

        consumer.close();
        eventually(() -> assertThrows(MQBrokerException.class, () -> admin.examineConsumerConnectionInfo(name)));
    }

    @Test
    @DiffersFromApache("the question times out in a proxy inside an Apache broker")
    void toolsReachAPushConsumer() throws Exception {
        node.create(name, "NORMAL");
        DefaultMQAdminExt admin = admin();
        List<String> got = new CopyOnWriteArrayList<>();
        pushConsumer(message -> {
            got.add(body(message));
            return ConsumeResult.SUCCESS;
        });
        String id = producer().send(message("again").build()).getMessageId().toString();
        eventually(() -> assertEquals(List.of("again"), got));
        eventually(() -> admin.examineConsumerConnectionInfo(name));
        String client = admin.examineConsumerConnectionInfo(name).getConnectionSet().iterator().next().getClientId();

        eventually(() -> assertTrue(admin.getConsumerRunningInfo(name, client, true).getJstack().contains("toolsReachAPushConsumer")));
        eventually(() -> assertEquals(CMResult.CR_SUCCESS, admin.consumeMessageDirectly(name, client, name, id).getConsumeResult()));
        assertTrue(got.size() > 1);
    }

    /** Tools find a group's brokers through this topic, and Apache's proxy does not create it. */
    private void createRetryTopic() throws Exception {
        if (Node.APACHE) {
            node.create("%RETRY%" + name, "NONE", "--queues", "1");
        }
    }
}
