package apogee.interop;

import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.body;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import apogee.interop.support.Await;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Popper;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Ordered pops, which hold a whole queue until their batch is acknowledged. */
class OrderedPopTest extends InteropCase {
    private static final long LONG = Popper.LONG_LEASE_MILLIS;

    private Popper popper;

    @BeforeEach
    void fillQueue() throws Exception {
        broker.createTopic(topic, 1);
        broker.append(topic, 0, List.of("a", "b", "c", "d"));
        popper = closeLater(new Popper(broker, group, topic));
    }

    @Test
    void queueIsBlockedUntilTheWholeBatchIsAcknowledged() throws Exception {
        List<MessageExt> batch = popper.collect(2, LONG, ordered("first"));
        assertEquals(List.of("a", "b"), bodies(batch));
        assertEquals(List.of(), popper.pop(LONG, ordered("second")));

        popper.acknowledge(batch.get(1));
        assertEquals(List.of(), popper.pop(LONG, ordered("second")));

        popper.acknowledge(batch.get(0));
        assertEquals(List.of("c", "d"), bodies(popper.collect(2, LONG, ordered("second"))));
    }

    @Test
    void lastAcknowledgementWakesAWaitingPop() throws Exception {
        List<MessageExt> batch = popper.collect(2, LONG, ordered("first"));
        CompletableFuture<PopResult> waiting = popper.begin(LONG, ordered("second").andThen(header -> header.setPollTime(100_000)));

        popper.acknowledge(batch.get(0));
        assertFalse(waiting.isDone(), "the pop is held");
        popper.acknowledge(batch.get(1));

        assertEquals(List.of("c", "d"), bodies(Await.result(waiting).getMsgFoundList()));
    }

    @Test
    void expiredBatchIsReadAgainInPlaceAndCounted() throws Exception {
        popper.collect(2, 1000, ordered("first"));

        List<MessageExt> again = popper.collect(2, LONG, ordered("second"));

        assertEquals(List.of("a", "b"), bodies(again));
        assertEquals(List.of(1, 1), again.stream().map(MessageExt::getReconsumeTimes).toList());
    }

    @Test
    void sameAttemptGetsItsBatchAgainUncounted() throws Exception {
        popper.collect(2, LONG, ordered("first"));

        List<MessageExt> again = popper.collect(2, LONG, ordered("first"));

        assertEquals(List.of("a", "b"), bodies(again));
        assertEquals(List.of(0, 0), again.stream().map(MessageExt::getReconsumeTimes).toList());
    }

    @Test
    void shortenedLeaseResumesAtTheFirstUnacknowledgedMessage() throws Exception {
        List<MessageExt> batch = popper.collect(2, LONG, ordered("first"));
        popper.acknowledge(batch.get(0));

        popper.changeInvisibleTime(Popper.receipt(batch.get(1)), 1000);

        assertEquals("b", body(popper.collect(1, LONG, ordered("second")).get(0)));
    }

    private static Consumer<PopMessageRequestHeader> ordered(String attempt) {
        return header -> {
            header.setOrder(true);
            header.setAttemptId(attempt);
            header.setMaxMsgNums(2);
        };
    }
}
