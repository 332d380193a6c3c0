import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.LitePushConsumer;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;

/** Children that move under a running consumer, and a message that is acknowledged long after it was hidden. */
public final class GrpcHandover {
    private static final ClientServiceProvider SDK = ClientServiceProvider.loadService();
    /** Longer than the other program takes to get ready. */
    private static final long WORK_MILLIS = 45_000;

    private GrpcHandover() {}

    public static void main(String[] arguments) throws Exception {
        Report.exitOnFailure();
        ClientConfiguration configuration = ClientConfiguration.newBuilder()
            .setEndpoints(arguments[1]).enableSsl(false).setRequestTimeout(Duration.ofSeconds(20)).build();
        Producer producer = SDK.newProducerBuilder().setClientConfiguration(configuration)
            .setTopics("chat", "jobs").build();
        Map<String, List<Integer>> seen =
            Map.of("ann", new CopyOnWriteArrayList<>(), "bob", new CopyOnWriteArrayList<>());
        LitePushConsumer gateway = SDK.newLitePushConsumerBuilder().setClientConfiguration(configuration)
            .setConsumerGroup("gateways").bindTopic("chat").setMessageListener(line -> {
                String number = UTF_8.decode(line.getBody()).toString();
                seen.get(line.getLiteTopic().orElseThrow()).add(Integer.parseInt(number));
                return ConsumeResult.SUCCESS;
            }).build();
        gateway.subscribeLite("ann");
        say(producer, 0, 3);
        Report.expect("ann", seen.get("ann"), 0, 3);

        SimpleConsumer worker = SDK.newSimpleConsumerBuilder().setClientConfiguration(configuration)
            .setConsumerGroup("workers").setAwaitDuration(Duration.ofSeconds(10))
            .setSubscriptionExpressions(Map.of("jobs", FilterExpression.SUB_ALL)).build();
        producer.send(SDK.newMessageBuilder().setTopic("jobs").setBody(new byte[1]).build());
        MessageView job = worker.receive(1, Duration.ofSeconds(30)).get(0);
        worker.changeInvisibleDuration(job, Duration.ofHours(1));
        System.out.println("ready");
        Thread.sleep(WORK_MILLIS);
        worker.ack(job);

        System.in.readAllBytes();
        say(producer, 3, 6);
        gateway.subscribeLite("bob");
        for (String child : seen.keySet()) {
            Report.expect(child, seen.get(child), 0, 6);
        }
        System.exit(0);
    }

    private static void say(Producer producer, int first, int end) throws Exception {
        for (int number = first; number < end; number++) {
            for (String child : List.of("ann", "bob")) {
                byte[] body = String.valueOf(number).getBytes(UTF_8);
                producer.send(SDK.newMessageBuilder().setTopic("chat").setLiteTopic(child).setBody(body).build());
            }
        }
    }
}
