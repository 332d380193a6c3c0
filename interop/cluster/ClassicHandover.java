import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** Broadcasting members that are stopped while their broker retires, and a pop that waits for its retry. */
public final class ClassicHandover {
    /** Of the pop consumer's delay levels. */
    private static final int AN_HOUR = 14;
    private static String nameServers;

    private ClassicHandover() {}

    public static void main(String[] arguments) throws Exception {
        Report.exitOnFailure();
        nameServers = arguments[0];
        System.setProperty("rocketmq.client.localOffsetStoreDir", System.getenv("SCRATCH") + "/offsets");
        send(0, 10);
        poll(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET, 0, 10);
        listen(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET, 0, 10);
        send(10, 15);
        failByPop();
        System.out.println("ready");
        System.in.readAllBytes();
        send(15, 20);
        listen(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET, 10, 20);
        poll(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET, 10, 20);
        System.exit(0);
    }

    private static void send(int first, int end) throws Exception {
        DefaultMQProducer producer = new DefaultMQProducer("reporters");
        producer.setNamesrvAddr(nameServers);
        producer.start();
        for (int number = first; number < end; number++) {
            producer.send(new Message("news", String.valueOf(number).getBytes(UTF_8)), 20_000);
        }
        producer.shutdown();
    }

    /** It stops right after its last message, and says only at its return how far it was. */
    private static void listen(ConsumeFromWhere start, int first, int end) throws Exception {
        List<Integer> seen = new CopyOnWriteArrayList<>();
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer("listeners");
        consumer.setNamesrvAddr(nameServers);
        consumer.setInstanceName("listener");
        consumer.setMessageModel(MessageModel.BROADCASTING);
        consumer.setConsumeFromWhere(start);
        consumer.setConsumeThreadMin(1);
        consumer.setAwaitTerminationMillisWhenShutdown(10_000);
        consumer.subscribe("news", "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> seen.add(number(message)));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        Report.expect("the push consumer", seen, first, end);
        consumer.shutdown();
    }

    /** It says how far it is only while it runs, so it stays until the broker has asked. */
    private static void poll(ConsumeFromWhere start, int first, int end) throws Exception {
        List<Integer> seen = new CopyOnWriteArrayList<>();
        DefaultLitePullConsumer consumer = new DefaultLitePullConsumer("pollers");
        consumer.setNamesrvAddr(nameServers);
        consumer.setInstanceName("poller");
        consumer.setMessageModel(MessageModel.BROADCASTING);
        consumer.setConsumeFromWhere(start);
        consumer.subscribe("news", "*");
        consumer.start();
        for (int second = 0; second < 60 && !seen.contains(end - 1); second++) {
            consumer.poll(1000).forEach(message -> seen.add(number(message)));
        }
        Report.expect("the lite pull consumer", seen, first, end);
        consumer.commit();
        Thread.sleep(first == 0 ? 12_000 : 0);
        consumer.shutdown();
    }

    /** The retirement would not end in time if it waited for these. */
    private static void failByPop() throws Exception {
        DefaultMQAdminExt admin = new DefaultMQAdminExt();
        admin.setNamesrvAddr(nameServers);
        admin.start();
        String broker = admin.examineTopicRouteInfo("news").getBrokerDatas().get(0).selectBrokerAddr();
        admin.setMessageRequestMode(broker, "news", "failing", MessageRequestMode.POP, 1, 20_000);
        admin.shutdown();
        CountDownLatch failures = new CountDownLatch(15);
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer("failing");
        consumer.setNamesrvAddr(nameServers);
        consumer.setClientRebalance(false);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe("news", "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            context.setDelayLevelWhenNextConsume(AN_HOUR);
            failures.countDown();
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        consumer.start();
        if (!failures.await(60, TimeUnit.SECONDS)) {
            throw new AssertionError("the pop consumer lacks " + failures.getCount());
        }
    }

    private static int number(MessageExt message) {
        return Integer.parseInt(new String(message.getBody(), UTF_8));
    }
}
