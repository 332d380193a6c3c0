package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.body;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static apogee.interop.support.Messages.sorted;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.Code;
import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Node;
import apogee.interop.support.Popper;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

/** What becomes of a popped message: acknowledgement, expiry and dead letters. */
class PopLeaseTest extends InteropCase {
    private static final long LONG = Popper.LONG_LEASE_MILLIS;
    // Long enough to act on the lease before it runs out, also on a busy machine.
    private static final long SHORT = 6000;

    private Popper popper;

    @Test
    void onlyUnacknowledgedMessagesReturn() throws Exception {
        prepare(List.of("done", "forgotten", "also done"));
        long before = System.currentTimeMillis();
        List<MessageExt> popped = popper.collect(3, SHORT);

        popper.acknowledge(popped.get(2));
        popper.acknowledge(popped.get(0));

        MessageExt returned = popper.collect(1, LONG).get(0);
        assertTrue(System.currentTimeMillis() - before >= SHORT, "the lease was honoured");
        assertEquals("forgotten", body(returned));
        assertEquals(topic, returned.getTopic());
        assertEquals(popped.get(1).getMsgId(), returned.getMsgId());
        assertEquals(1, returned.getReconsumeTimes());
        popper.acknowledge(returned);
        assertNothingElseReturns();
    }

    @Test
    void batchAcknowledgementCoversExactlyItsMessages() throws Exception {
        prepare(numbered("message", 20));
        List<MessageExt> popped = popper.collect(20, SHORT);

        popper.acknowledgeBatch(popped.stream().filter(message -> message.getQueueOffset() % 9 != 0).toList());

        assertEquals(List.of("message-0000", "message-0009", "message-0018"), sorted(bodies(popper.collect(3, LONG))));
        assertNothingElseReturns();
    }

    @Test
    void shortenedLeaseReturnsTheMessageSooner() throws Exception {
        prepare(List.of("sooner", "held"));
        List<MessageExt> popped = popper.collect(2, LONG);

        popper.changeInvisibleTime(Popper.receipt(popped.get(0)), 1000);

        assertEquals(List.of("sooner"), bodies(popper.collect(1, LONG)));
    }

    @Test
    void extendedLeaseOutlastsTheOriginalAndItsNewReceiptAcknowledges() throws Exception {
        prepare(List.of("extended", "acknowledged", "expired"));
        List<MessageExt> popped = popper.collect(3, SHORT);

        popper.changeInvisibleTime(Popper.receipt(popped.get(0)), LONG);
        popper.acknowledge(popper.changeInvisibleTime(Popper.receipt(popped.get(1)), SHORT));

        assertEquals(List.of("expired"), bodies(popper.collect(1, LONG)));
        assertNothingElseReturns();
    }

    @Test
    void waitingPopWakesWhenALeaseExpires() throws Exception {
        prepare(List.of("forgotten"));
        popper.collect(1, 1000);

        assertEquals(List.of("forgotten"), bodies(popper.collect(1, LONG, header -> header.setPollTime(100_000))));
    }

    @Test
    @DiffersFromApache("Apache copies an expired message to a retry topic of the group and topic")
    void expiredMessageReturnsFromItsOwnQueue() throws Exception {
        broker.createTopic(topic, 2);
        popper = closeLater(new Popper(broker, group, topic));
        broker.append(topic, 1, List.of("done", "forgotten"));
        popper.acknowledge(popper.collect(1, LONG, header -> header.setMaxMsgNums(1)).get(0));
        popper.collect(1, 1000);

        MessageExt returned = popper.collect(1, LONG).get(0);

        assertEquals(List.of(1, 1L, 1), List.of(returned.getQueueId(), returned.getQueueOffset(), returned.getReconsumeTimes()));
        clients.nameServer().route("%RETRY%" + group + "_" + topic).expect(Code.TOPIC_NOT_FOUND);
    }

    @Test
    @DiffersFromApache("Apache's broker redelivers a popped message for ever")
    void messageThatOutlastsItsRetriesIsDeadLettered() throws Exception {
        broker.createGroup(group, Map.of("retryMaxTimes", 2));
        prepare(List.of("poison"));
        List<Integer> counts = new ArrayList<>();

        eventually(() -> {
            popper.pop(500).forEach(message -> counts.add(message.getReconsumeTimes()));
            assertEquals(List.of("poison"), bodies(broker.read("%DLQ%" + group, 0)));
        });

        assertEquals(List.of(0, 1, 2), counts);
        assertNothingElseReturns();
    }

    @Test
    @DiffersFromApache("Apache loses confirmed acknowledgements in a crash, and delivers those messages again")
    void acknowledgementsAndLeasesSurviveAKill() throws Exception {
        Node node = useOwnNode();
        prepare(numbered("message", 100));
        List<MessageExt> popped = popper.collect(100, 15_000);
        List<String> unacknowledged = new ArrayList<>();
        for (MessageExt message : popped) {
            if (message.getQueueOffset() % 5 == 2) {
                unacknowledged.add(body(message));
            } else {
                popper.acknowledge(message);
            }
        }

        node.restartAfter(Node.Stop.SIGKILL);

        assertEquals(sorted(unacknowledged), sorted(bodies(popper.collect(20, LONG))));
        assertNothingElseReturns();
    }

    private void prepare(List<String> bodies) throws Exception {
        broker.createTopic(topic, 1);
        broker.append(topic, 0, bodies);
        popper = closeLater(new Popper(broker, group, topic));
    }

    /** Lets a later lease expire, so that any earlier one would have come back by then. */
    private void assertNothingElseReturns() throws Exception {
        broker.append(0, message(topic, "marker"));
        assertEquals(List.of("marker"), bodies(popper.collect(1, 2000)));
        assertEquals(List.of("marker"), bodies(popper.collect(1, LONG)));
    }
}
