package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static apogee.interop.support.Messages.sorted;
import static apogee.interop.support.Messages.withProperty;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.Await;
import apogee.interop.support.Code;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Popper;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.consumer.PopStatus;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.common.constant.ConsumeInitMode;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Taking messages by pop: sharing, filters, waiting and notification. */
class PopTest extends InteropCase {
    private static final long LEASE = Popper.LONG_LEASE_MILLIS;
    private static final long BEYOND_THE_DEADLINE = 100_000;

    private Popper popper;

    @BeforeEach
    void createTopic() throws Exception {
        broker.createTopic(topic, 2);
        popper = closeLater(new Popper(broker, group, topic));
    }

    @Test
    void poppedMessagesAreHiddenFromTheirGroupOnly() throws Exception {
        broker.append(topic, 0, List.of("a", "b"));
        broker.append(topic, 1, List.of("c"));

        assertEquals(List.of("a", "b", "c"), sorted(bodies(popper.collect(3, LEASE))));

        assertEquals(List.of(), closeLater(new Popper(broker, group, topic)).pop(LEASE));
        assertEquals(3, closeLater(new Popper(broker, unique("group"), topic)).collect(3, LEASE).size());
    }

    @Test
    void popKeepsToItsQueueAndCount() throws Exception {
        broker.append(topic, 0, List.of("elsewhere"));
        broker.append(topic, 1, numbered("message", 5));

        PopResult result = Await.result(popper.begin(LEASE, header -> {
            header.setQueueId(1);
            header.setMaxMsgNums(2);
        }));

        assertEquals(numbered("message", 2), bodies(result.getMsgFoundList()));
        assertEquals(3, result.getRestNum());
        assertEquals(LEASE, result.getInvisibleTime());
    }

    @Test
    void concurrentPopsNeverShareAMessage() throws Exception {
        broker.append(topic, 0, numbered("message", 60));
        List<String> received = new ArrayList<>();

        eventually(() -> {
            List<CompletableFuture<PopResult>> pops =
                    Stream.generate(() -> popper.begin(LEASE, header -> header.setMaxMsgNums(4))).limit(8).toList();
            for (CompletableFuture<PopResult> pop : pops) {
                PopResult result = Await.result(pop);
                if (result.getPopStatus() == PopStatus.FOUND) {
                    received.addAll(bodies(result.getMsgFoundList()));
                }
            }
            assertTrue(received.size() >= 60);
        });

        assertEquals(numbered("message", 60), sorted(received));
    }

    @Test
    void newGroupThatAsksForTheEndStillReadsAYoungTopicFromItsStart() throws Exception {
        broker.append(topic, 0, numbered("message", 3));

        assertEquals(numbered("message", 3), bodies(popper.collect(1, LEASE, header -> header.setInitMode(ConsumeInitMode.MAX))));
    }

    @ParameterizedTest
    @CsvSource({"TAG, blue", "SQL92, size > 5"})
    void filterSelects(String type, String expression) throws Exception {
        broker.append(
                0,
                withProperty(message(topic, "red", "small"), "size", 1),
                withProperty(message(topic, "blue", "large"), "size", 10),
                message(topic, "bare"));

        List<MessageExt> popped = popper.collect(1, LEASE, header -> {
            header.setExpType(type);
            header.setExp(expression);
        });

        assertEquals(List.of("large"), bodies(popped));
    }

    @Test
    void badRequestsAreRefused() {
        assertRefused(Code.INVALID_PARAMETER, header -> header.setMaxMsgNums(33));
        assertRefused(Code.INVALID_PARAMETER, header -> header.setQueueId(2));
        assertRefused(Code.TOPIC_NOT_FOUND, header -> header.setTopic(unique("topic")));
        assertRefused(Code.BAD_SUBSCRIPTION, header -> {
            header.setExpType("SQL92");
            header.setExp("size >");
        });
    }

    @Test
    void waitingPopWakesOnArrival() throws Exception {
        assertEquals(List.of(), popper.pop(LEASE));
        CompletableFuture<PopResult> waiting = popper.begin(LEASE, header -> header.setPollTime(BEYOND_THE_DEADLINE));
        assertEquals(List.of(), popper.pop(LEASE));
        assertFalse(waiting.isDone(), "the pop is held");

        broker.append(1, message(topic, "arrival"));

        assertEquals(List.of("arrival"), bodies(Await.result(waiting).getMsgFoundList()));
    }

    @Test
    void waitingPopEndsEmpty() throws Exception {
        assertEquals(PopStatus.POLLING_NOT_FOUND, Await.result(popper.begin(LEASE, header -> header.setPollTime(1000))).getPopStatus());
    }

    @Test
    void notificationWakesOnArrivalAndTakesNothing() throws Exception {
        assertFalse(Await.result(popper.notification(500)));
        CompletableFuture<Boolean> waiting = popper.notification(BEYOND_THE_DEADLINE);
        assertEquals(List.of(), popper.pop(LEASE));
        assertFalse(waiting.isDone(), "the notification is held");

        broker.append(1, message(topic, "arrival"));

        assertTrue(Await.result(waiting));
        assertEquals(List.of("arrival"), bodies(popper.collect(1, LEASE)));
        assertFalse(Await.result(popper.notification(500)));
    }

    private void assertRefused(int code, Consumer<PopMessageRequestHeader> settings) {
        ExecutionException failure = assertThrows(ExecutionException.class, () -> popper.pop(LEASE, settings));
        assertEquals(code, ((MQBrokerException) failure.getCause()).getResponseCode());
    }
}
