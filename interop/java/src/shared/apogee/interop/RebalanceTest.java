package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static apogee.interop.support.Messages.sorted;
import static org.junit.jupiter.api.Assertions.assertEquals;

import apogee.interop.support.Code;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Release;
import apogee.interop.support.Request;
import apogee.interop.support.Subscriber;
import java.net.Socket;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Groups that share queues. Periodic rebalancing is off, so only the broker's notices can move a queue. */
class RebalanceTest extends InteropCase {
    private static final Set<Integer> ALL = Set.of(0, 1, 2, 3);

    @BeforeEach
    void createTopic() throws Exception {
        broker.createTopic(topic, ALL.size());
    }

    @Test
    void queuesAreSplitOnJoinAndTakenBackOnLeave() throws Exception {
        Subscriber first = clients.subscriber(group, topic).start();
        eventually(() -> assertEquals(ALL, first.queueIds()));

        Subscriber second = clients.subscriber(group, topic).join();

        eventually(() -> assertEquals(
                Set.of(Set.of(0, 1), Set.of(2, 3)), new HashSet<>(List.of(first.queueIds(), second.queueIds()))));
        assertEquals(sorted(List.of(first.clientId(), second.clientId())), broker.members(group));
        for (int queueId : ALL) {
            broker.append(queueId, message(topic, "split-" + queueId));
        }
        first.awaitExactly(first.queueIds().stream().map(queueId -> "split-" + queueId).toList());
        second.awaitExactly(second.queueIds().stream().map(queueId -> "split-" + queueId).toList());
        for (int queueId : ALL) {
            broker.awaitOffset(group, topic, queueId, 1);
        }

        second.consumer().shutdown();

        eventually(() -> assertEquals(ALL, first.queueIds()));
        for (int queueId : ALL) {
            broker.append(queueId, message(topic, "alone-" + queueId));
        }
        List<String> afterLeave = first.awaitDeliveries(6).stream().skip(2).map(Subscriber.Delivery::body).toList();
        assertEquals(List.of("alone-0", "alone-1", "alone-2", "alone-3"), sorted(afterLeave));
    }

    @Test
    void memberWhoseConnectionClosesLosesItsQueues() throws Exception {
        Subscriber survivor = clients.subscriber(group, topic).start();
        List<Map<String, Object>> subscriptions = Stream.of(topic, "%RETRY%" + group)
                .map(name -> Map.<String, Object>of("topic", name, "subString", "*", "subVersion", 1))
                .toList();
        Map<String, Object> member = Map.of(
                "groupName", group,
                "consumeType", "CONSUME_PASSIVELY",
                "messageModel", "CLUSTERING",
                "consumeFromWhere", "CONSUME_FROM_LAST_OFFSET",
                "subscriptionDataSet", subscriptions);
        Request heartbeat = new Request(Code.HEARTBEAT).json(Map.of("clientID", "crashing", "consumerDataSet", List.of(member)));

        try (Socket socket = new Socket("127.0.0.1", broker.port())) {
            socket.getOutputStream().write(heartbeat.toCommand().encode().array());
            eventually(() -> assertEquals(2, survivor.queueIds().size()));
        }

        eventually(() -> assertEquals(ALL, survivor.queueIds()));
        assertEquals(List.of(survivor.clientId()), broker.members(group));
    }

    @Test
    void eachGroupGetsEveryMessage() throws Exception {
        Subscriber first = clients.subscriber(group, topic).start();
        Subscriber second = clients.subscriber(unique("group"), topic).start();
        eventually(() -> assertEquals(List.of(ALL, ALL), List.of(first.queueIds(), second.queueIds())));
        DefaultMQProducer producer = clients.producer();

        for (String body : numbered("message", 40)) {
            producer.send(message(topic, body));
        }

        first.awaitExactly(numbered("message", 40));
        second.awaitExactly(numbered("message", 40));
    }

    @Test
    void everyBroadcastMemberGetsEveryMessage() throws Exception {
        Subscriber first = broadcastMember();
        Subscriber second = broadcastMember();
        DefaultMQProducer producer = clients.producer();

        for (String body : numbered("message", 12)) {
            producer.send(message(topic, body));
        }

        first.awaitExactly(numbered("message", 12));
        second.awaitExactly(numbered("message", 12));
    }

    private Subscriber broadcastMember() throws Exception {
        Subscriber member = clients.subscriber(group, topic)
                .with(consumer -> consumer.setMessageModel(Release.BROADCASTING))
                .start();
        eventually(() -> assertEquals(ALL, member.queueIds()));
        return member;
    }
}
