package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.body;
import static apogee.interop.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;

import apogee.interop.support.Code;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Reply;
import apogee.interop.support.Request;
import apogee.interop.support.Subscriber;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Queue locks, and the orderly consumers that rely on them. */
class OrderlyTest extends InteropCase {
    @BeforeEach
    void createTopic() throws Exception {
        broker.createTopic(topic, 2);
    }

    @Test
    void lockHasOneOwnerInEachGroup() throws Exception {
        assertEquals(Set.of(0), lock(group, "first", 0));
        assertEquals(Set.of(1), lock(group, "second", 0, 1));
        assertEquals(Set.of(0), lock(group, "first", 0, 1), "the owner renews its lock");
        assertEquals(Set.of(0, 1), lock(unique("group"), "second", 0, 1));
    }

    @Test
    void onlyTheOwnerUnlocks() throws Exception {
        lock(group, "first", 0);

        call(Code.UNLOCK, group, "second", 0);
        assertEquals(Set.of(), lock(group, "second", 0));

        call(Code.UNLOCK, group, "first", 0);
        assertEquals(Set.of(0), lock(group, "second", 0));
    }

    @Test
    void orderlyConsumerLocksItsQueuesAndKeepsOrderThroughAFailure() throws Exception {
        List<String> sent = numbered("step", 40);
        broker.append(topic, 0, sent);
        Subscriber subscriber = clients.subscriber(group, topic)
                .orderly()
                .handling(message -> !body(message).equals(sent.get(10)) || message.getReconsumeTimes() > 0)
                .start();

        subscriber.awaitDeliveries(41);

        List<String> expected = new ArrayList<>(sent);
        expected.add(10, sent.get(10));
        assertEquals(expected, subscriber.received());
        assertEquals(Set.of(), lock(group, "intruder", 0));
    }

    @Test
    void successorTakesOverTheLockAndTheOffset() throws Exception {
        broker.append(topic, 0, numbered("old", 5));
        Subscriber first = clients.subscriber(group, topic).orderly().start();
        broker.awaitOffset(group, topic, 0, 5);
        first.consumer().shutdown();
        broker.append(topic, 0, numbered("new", 5));

        Subscriber second = clients.subscriber(group, topic).orderly().start();

        eventually(() -> {
            second.rebalance();
            assertEquals(numbered("new", 5), second.received());
        });
    }

    @Test
    void messageThatKeepsFailingIsDeadLetteredAndTheQueueMovesOn() throws Exception {
        broker.append(topic, 0, List.of("poison", "next"));
        Subscriber subscriber = clients.subscriber(group, topic)
                .orderly()
                .with(consumer -> consumer.setMaxReconsumeTimes(1))
                .handling(message -> body(message).equals("next"))
                .start();

        assertEquals(List.of("poison"), broker.awaitBody("%DLQ%" + group, 0, "poison"));
        eventually(() -> assertEquals(List.of("poison", "poison", "next"), subscriber.received()));
    }

    private Set<Object> lock(String lockGroup, String clientId, int... queueIds) throws Exception {
        return call(Code.LOCK, lockGroup, clientId, queueIds).list("lockOKMQSet").stream()
                .map(granted -> ((Map<?, ?>) granted).get("queueId"))
                .collect(Collectors.toSet());
    }

    private Reply call(int code, String lockGroup, String clientId, int... queueIds) throws Exception {
        List<MessageQueue> queues = IntStream.of(queueIds).mapToObj(this::queue).toList();
        return broker.call(new Request(code).json(Map.of("consumerGroup", lockGroup, "clientId", clientId, "mqSet", queues)))
                .expect(Code.SUCCESS);
    }
}
