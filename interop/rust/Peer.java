import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;

import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.Timer;
import java.util.TimerTask;
import java.util.TreeSet;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.AllocateMessageQueueStrategy;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMachineRoomNearby;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragelyByCircle;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueByConfig;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueByMachineRoom;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueConsistentHash;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.client.trace.TraceDataEncoder;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The Java side of crates/client/tests/client/java.rs. It prints what it sees, and asserts nothing. */
public final class Peer {
    private static final int TIMEOUT_MILLIS = 30_000;

    private Peer() {}

    /** Prints "ready" when its part is set up or done, and ends when its input closes. */
    public static void main(String[] arguments) {
        // A cold JVM on a busy machine outlasts the client's default timeouts.
        System.setProperty("com.rocketmq.remoting.client.connect.timeout", String.valueOf(TIMEOUT_MILLIS));
        try {
            switch (arguments[0]) {
                case "allocate" -> allocate();
                case "groups" -> joinGroups(arguments[1], arguments[2], arguments[3]);
                case "exchange" -> exchange(arguments[1], arguments[2]);
                case "inspect" -> inspect(arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]);
                default -> throw new IllegalArgumentException(arguments[0]);
            }
            say("ready");
            System.in.readAllBytes();
        } catch (Exception failure) {
            failure.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }

    private static void say(Object... words) {
        System.out.println(List.of(words).stream().map(String::valueOf).collect(joining(" ")));
    }

    private static List<AllocateMessageQueueStrategy> strategies() {
        var rooms = new AllocateMessageQueueByMachineRoom();
        rooms.setConsumeridcs(Set.of("east", "west"));
        var byFirstLetter = new AllocateMachineRoomNearby.MachineRoomResolver() {
            @Override
            public String brokerDeployIn(MessageQueue queue) {
                return queue.getBrokerName().substring(0, 1);
            }

            @Override
            public String consumerDeployIn(String clientId) {
                return clientId.substring(0, 1);
            }
        };
        return new ArrayList<>(List.of(
                new AllocateMessageQueueAveragely(),
                new AllocateMessageQueueAveragelyByCircle(),
                new AllocateMessageQueueConsistentHash(),
                rooms,
                new AllocateMachineRoomNearby(new AllocateMessageQueueAveragelyByCircle(), byFirstLetter)));
    }

    private static String names(List<MessageQueue> queues) {
        return queues.stream().sorted().map(queue -> queue.getBrokerName() + "/" + queue.getQueueId())
                .collect(joining(","));
    }

    private static void allocate() {
        var random = new Random(1);
        var brokers = List.of("east@b10", "east@b2", "west@b", "north@b", "east", "east@", "east@b@", "west@b@c");
        for (int round = 0; round < 300; round++) {
            var queues = new TreeSet<MessageQueue>();
            for (int count = 1 + random.nextInt(4); count > 0; count--) {
                var broker = brokers.get(random.nextInt(brokers.size()));
                IntStream.rangeClosed(0, random.nextInt(12)).forEach(id -> queues.add(new MessageQueue("t", broker, id)));
            }
            var members = new TreeSet<String>();
            for (int count = 1 + random.nextInt(9); count > 0; count--) {
                members.add("ews".charAt(random.nextInt(3)) + "@" + random.nextInt(1000));
            }
            for (var strategy : strategies()) {
                for (var member : members) {
                    var share = strategy.allocate("g", member, List.copyOf(queues), List.copyOf(members));
                    say(strategy.getName(), member, String.join(",", members), names(List.copyOf(queues)), names(share));
                }
            }
        }
        var seven = IntStream.range(0, 7).mapToObj(id -> new MessageQueue("t", "b", id)).toList();
        for (int round = 0; round < 100; round++) {
            // Letters, ideographs and emoji. The last take two UTF-16 units each.
            var key = new StringBuilder();
            for (int count = 1 + random.nextInt(12); count > 0; count--) {
                key.appendCodePoint(List.of(0x61, 0x4E00, 0x1F600).get(random.nextInt(3)) + random.nextInt(26));
            }
            var queue = new SelectMessageQueueByHash().select(seven, null, key.toString());
            say("key", key.codePoints().mapToObj(String::valueOf).collect(joining(",")), queue.getQueueId());
        }
    }

    private interface Handler {
        void handle(MessageExt message) throws Exception;
    }

    private static DefaultMQPushConsumer consumer(String group, String topic, Handler handler) throws Exception {
        var consumer = new DefaultMQPushConsumer(group);
        consumer.setInstanceName("peer" + ProcessHandle.current().pid());
        consumer.setMqClientApiTimeout(TIMEOUT_MILLIS);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            try {
                handler.handle(messages.get(0));
            } catch (Exception failure) {
                failure.printStackTrace();
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        return consumer;
    }

    private static DefaultMQProducer producer(String group, CompressionType codec) throws Exception {
        var producer = new DefaultMQProducer(group);
        producer.setCompressType(codec);
        producer.setSendMsgTimeout(TIMEOUT_MILLIS);
        producer.setMqClientApiTimeout(TIMEOUT_MILLIS);
        producer.start();
        return producer;
    }

    @SuppressWarnings("deprecation") // Nothing else tells which queues a consumer really holds.
    private static void joinGroups(String topic, String groupPrefix, String broker) throws Exception {
        var configured = new AllocateMessageQueueByConfig();
        configured.setMessageQueueList(
                IntStream.range(0, 3).mapToObj(id -> new MessageQueue(topic, broker, id)).toList());
        var strategies = strategies();
        strategies.add(configured);
        for (var strategy : strategies) {
            var name = strategy.getName();
            var consumer = consumer(groupPrefix + "-" + name, topic,
                    message -> say("got", name, new String(message.getBody(), UTF_8)));
            consumer.setAllocateMessageQueueStrategy(strategy);
            consumer.start();
            var held = consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable();
            new Timer().schedule(new TimerTask() {
                @Override
                public void run() {
                    say("owns", name, held.keySet().stream().filter(queue -> queue.getTopic().equals(topic))
                            .map(queue -> String.valueOf(queue.getQueueId())).collect(joining(" ")));
                }
            }, 0, 100);
        }
    }

    private static void exchange(String fromRust, String toRust) throws Exception {
        var replier = producer("replier", CompressionType.ZLIB);
        consumer("responder-" + fromRust, fromRust, request -> {
            var body = new String(request.getBody(), UTF_8).replace("ping", "PING").getBytes(UTF_8);
            replier.send(MessageUtil.createReplyMessage(request, body));
        }).start();
        for (var codec : List.of(CompressionType.LZ4, CompressionType.ZSTD, CompressionType.ZLIB)) {
            var request = new Message(toRust, "ping".repeat(5000).getBytes(UTF_8));
            var reply = producer("requester-" + codec, codec).request(request, TIMEOUT_MILLIS);
            say("reply", codec, new String(reply.getBody(), UTF_8));
        }
    }

    private static void inspect(String topic, String group, String clientId, String offsetId, String trace)
            throws Exception {
        var admin = new DefaultMQAdminExt(TIMEOUT_MILLIS);
        admin.setMqClientApiTimeout(TIMEOUT_MILLIS);
        admin.start();
        var info = admin.getConsumerRunningInfo(group, clientId, false);
        info.getMqTable().forEach((queue, state) -> {
            if (queue.getTopic().equals(topic)) {
                say("running", info.getProperties().get("PROP_CONSUME_TYPE"), state.getCommitOffset());
            }
        });
        say("status", admin.getConsumeStatus(topic, group, clientId).get(clientId).values());
        say("directly", admin.consumeMessageDirectly(group, clientId, topic, offsetId).getConsumeResult());
        for (var entry : TraceDataEncoder.decoderFromTraceDataString(trace)) {
            say("trace", entry.getTraceType(), entry.getTraceBeans().get(0).getMsgId(), entry.isSuccess());
        }
        admin.resetOffsetByTimestamp(topic, group, 0, true);
    }
}
