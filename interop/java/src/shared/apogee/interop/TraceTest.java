package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.withProperty;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.InteropCase;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.Test;

/** Message tracing, which clients do on their own once the broker says that it is on. */
class TraceTest extends InteropCase {
    private static final String TRACE_TOPIC = "RMQ_SYS_TRACE_TOPIC";

    @Test
    void sendAndConsumptionAreFoundByMessageId() throws Exception {
        broker.createTopic(topic, 1);
        clients.subscriber(new DefaultMQPushConsumer(group, null, new AllocateMessageQueueAveragely(), true, null), topic)
                .start();
        DefaultMQProducer producer = clients.start(new DefaultMQProducer(unique("producer"), null, true, null));

        SendResult sent = producer.send(withProperty(message(topic, "traced"), "KEYS", "key"));

        assertTrue(sent.isTraceOn());
        DefaultMQAdminExt admin = clients.admin();
        eventually(() -> {
            List<MessageExt> traces = admin.queryMessage(TRACE_TOPIC, sent.getMsgId(), 32, 0, Long.MAX_VALUE).getMessageList();
            Set<String> kinds = bodies(traces).stream()
                    .flatMap(entries -> Stream.of(entries.split("\u0002")))
                    .filter(entry -> entry.contains(sent.getMsgId()))
                    .map(entry -> entry.split("\u0001")[0])
                    .collect(Collectors.toSet());
            assertEquals(Set.of("Pub", "SubBefore", "SubAfter"), kinds);
        });
    }
}
