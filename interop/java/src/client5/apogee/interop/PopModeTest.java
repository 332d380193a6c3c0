package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.body;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static apogee.interop.support.Messages.sorted;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;

import apogee.interop.support.InteropCase;
import apogee.interop.support.Popper;
import apogee.interop.support.Subscriber;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageQueueAssignment;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Request modes, assignment by the broker, and the stock push consumer on top of both. */
class PopModeTest extends InteropCase {
    @BeforeEach
    void createTopic() throws Exception {
        broker.createTopic(topic, 4);
        broker.createGroup(group, Map.of());
    }

    @Test
    void brokerDividesQueuesAmongPullingMembers() throws Exception {
        Subscriber first = assignedByBroker().start();
        Subscriber second = assignedByBroker().start();
        Popper popper = closeLater(new Popper(broker, group, topic));
        List<String> members = sorted(List.of(first.clientId(), second.clientId()));

        assertEquals(Set.of("PULL 0", "PULL 1"), describe(popper.assignment(members.get(0))));
        assertEquals(Set.of("PULL 2", "PULL 3"), describe(popper.assignment(members.get(1))));

        eventually(() -> assertEquals(List.of(2, 2), List.of(first.queueIds().size(), second.queueIds().size())));
        for (int queueId = 0; queueId < 4; queueId++) {
            broker.append(queueId, message(topic, "queue-" + queueId));
        }
        first.awaitExactly(first.queueIds().stream().map(queueId -> "queue-" + queueId).toList());
        second.awaitExactly(second.queueIds().stream().map(queueId -> "queue-" + queueId).toList());
    }

    @Test
    void popModeGivesEveryMemberAllQueues() throws Exception {
        switchToPop();
        Subscriber member = assignedByBroker().join();
        Popper popper = closeLater(new Popper(broker, group, topic));

        eventually(() -> assertEquals(Set.of("POP -1"), describe(popper.assignment(member.clientId()))));
    }

    @Test
    void pushConsumerPopsAndRetriesAFailure() throws Exception {
        switchToPop();
        List<String> sent = numbered("message", 20);
        DefaultMQProducer producer = clients.producer();
        for (String body : sent) {
            producer.send(message(topic, body));
        }

        Subscriber subscriber = assignedByBroker()
                .with(consumer -> consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET))
                // Shorter than the 10 s before the retry, so a lost acknowledgement would show first.
                .with(consumer -> consumer.setPopInvisibleTime(8000))
                .handling(message -> !body(message).equals(sent.get(7)) || message.getReconsumeTimes() > 0)
                .join();

        eventually(() -> {
            subscriber.rebalance();
            assertFalse(subscriber.received().isEmpty());
        });
        subscriber.awaitExactly(Stream.concat(sent.stream(), Stream.of(sent.get(7))).toList());
        for (Subscriber.Delivery delivery : subscriber.deliveries()) {
            assertNotNull(Popper.receipt(delivery.message()), "the message came by pop");
        }
    }

    private void switchToPop() throws Exception {
        clients.admin().setMessageRequestMode(broker.address(), topic, group, MessageRequestMode.POP, -1, 30_000);
    }

    private Subscriber assignedByBroker() throws Exception {
        return clients.subscriber(group, topic).with(consumer -> consumer.setClientRebalance(false));
    }

    private static Set<String> describe(Set<MessageQueueAssignment> assignments) {
        return assignments.stream()
                .map(assignment -> assignment.getMode() + " " + assignment.getMessageQueue().getQueueId())
                .collect(Collectors.toSet());
    }
}
