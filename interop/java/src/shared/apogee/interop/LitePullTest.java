package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static apogee.interop.support.Messages.sorted;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.InteropCase;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.junit.jupiter.api.Test;

/** The lite pull consumer, subscribed and assigned. */
class LitePullTest extends InteropCase {
    @Test
    void subscribedConsumerReadsEveryQueueThroughItsFilter() throws Exception {
        broker.createTopic(topic, 2);
        broker.append(0, message(topic, "wanted", "one"), message(topic, "other", "skipped"));
        DefaultLitePullConsumer consumer = clients.litePullConsumer(group);
        consumer.subscribe(topic, "wanted");
        consumer.start();

        broker.append(1, message(topic, "wanted", "two"));

        assertEquals(List.of("one", "two"), sorted(poll(consumer, 2)));
    }

    @Test
    void assignedConsumerSeeksBack() throws Exception {
        broker.createTopic(topic, 1);
        broker.append(topic, 0, numbered("message", 5));
        DefaultLitePullConsumer consumer = assigned();
        assertEquals(numbered("message", 5), poll(consumer, 5));

        consumer.seek(queue(0), 3);

        assertEquals(numbered("message", 5).subList(3, 5), poll(consumer, 2));
    }

    @Test
    @SuppressWarnings("deprecation") // 4.9 has only commitSync
    void nextConsumerStartsAtTheCommittedOffset() throws Exception {
        broker.createTopic(topic, 1);
        broker.append(topic, 0, numbered("old", 3));
        DefaultLitePullConsumer first = assigned();
        poll(first, 3);
        first.commitSync();
        first.getOffsetStore().persist(queue(0));
        broker.awaitOffset(group, topic, 0, 3);
        first.shutdown();

        broker.append(topic, 0, numbered("new", 2));

        assertEquals(numbered("new", 2), poll(assigned(), 2));
    }

    private DefaultLitePullConsumer assigned() throws Exception {
        broker.createGroup(group, Map.of());
        DefaultLitePullConsumer consumer = clients.litePullConsumer(group);
        consumer.setAutoCommit(false);
        consumer.start();
        consumer.assign(consumer.fetchMessageQueues(topic));
        return consumer;
    }

    private static List<String> poll(DefaultLitePullConsumer consumer, int count) throws Exception {
        List<String> received = new ArrayList<>();
        eventually(() -> {
            received.addAll(bodies(consumer.poll(100)));
            assertTrue(received.size() >= count, "expected " + count + " messages: " + received);
        });
        return received;
    }
}
