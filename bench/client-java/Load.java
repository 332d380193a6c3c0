import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Locale;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/** The Java side of bench/client: Load send|consume TOPIC MESSAGES ROUNDS. */
public final class Load {
    private static final int BODY_BYTES = 1024;
    private static final int SENDS_IN_FLIGHT = 256;

    private Load() {}

    public static void main(String[] arguments) {
        try {
            run(arguments[0], arguments[1], Long.parseLong(arguments[2]), Integer.parseInt(arguments[3]));
            Runtime.getRuntime().halt(0);
        } catch (Exception failure) {
            fail(failure);
        }
    }

    private static void fail(Throwable failure) {
        failure.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    private static void run(String load, String topic, long messages, int rounds) throws Exception {
        // Started for both loads, so that rounds share one client instance, as in the Rust program.
        var producer = new DefaultMQProducer("load");
        producer.setInstanceName("load");
        producer.setSendMsgTimeout(30_000);
        producer.start();
        for (int round = 0; round < rounds; round++) {
            long began = System.nanoTime();
            double cpuBefore = cpuMicroseconds();
            if (load.equals("send")) {
                send(producer, topic, messages);
            } else {
                consume(topic, messages, round);
            }
            double cpu = (cpuMicroseconds() - cpuBefore) / messages;
            double rate = messages * 1e9 / (System.nanoTime() - began);
            System.out.printf(Locale.ROOT, "%.2f %.0f %s%n", cpu, rate, peakResidentKibibytes());
        }
    }

    private static void send(DefaultMQProducer producer, String topic, long messages) throws Exception {
        var body = new byte[BODY_BYTES];
        Arrays.fill(body, (byte) 'x');
        var room = new Semaphore(SENDS_IN_FLIGHT);
        var callback = new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                room.release();
            }

            @Override
            public void onException(Throwable failure) {
                fail(failure);
            }
        };
        for (long number = 0; number < messages; number++) {
            room.acquire();
            producer.send(new Message(topic, "tag", Long.toString(number), body), callback);
        }
        room.acquire(SENDS_IN_FLIGHT);
    }

    private static void consume(String topic, long messages, int round) throws Exception {
        var bytes = new AtomicLong();
        var done = new CountDownLatch(1);
        var consumer = new DefaultMQPushConsumer("java-" + ProcessHandle.current().pid() + "-" + round);
        consumer.setInstanceName("load");
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
            if (bytes.addAndGet(batch.get(0).getBody().length) == messages * BODY_BYTES) {
                done.countDown();
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        done.await();
        consumer.shutdown();
    }

    private static double cpuMicroseconds() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos() / 1e3;
    }

    private static String peakResidentKibibytes() throws Exception {
        return Files.readAllLines(Path.of("/proc/self/status")).stream()
                .filter(line -> line.startsWith("VmHWM:")).findFirst().orElseThrow().split("\\s+")[1];
    }
}
