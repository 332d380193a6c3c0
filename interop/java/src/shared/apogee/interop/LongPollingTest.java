package apogee.interop;

import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.message;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.Await;
import apogee.interop.support.Code;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Reply;
import apogee.interop.support.Request;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Held pulls. One held for longer than the suite's deadline can only be answered by waking. */
class LongPollingTest extends InteropCase {
    private static final long BEYOND_THE_DEADLINE = 100_000;

    @BeforeEach
    void createTopic() throws Exception {
        broker.createTopic(topic, 2);
    }

    @Test
    void heldPullsOfEveryGroupWakeOnArrival() throws Exception {
        CompletableFuture<Reply> first = hold(Request.pull(group, topic, 0, 0));
        CompletableFuture<Reply> second = hold(Request.pull(unique("group"), topic, 0, 0));

        broker.append(0, message(topic, "arrival"));

        for (CompletableFuture<Reply> held : List.of(first, second)) {
            Reply reply = Await.result(held).expect(Code.SUCCESS);
            assertEquals(List.of("arrival"), bodies(reply.messages()));
            assertEquals(1, reply.number("nextBeginOffset"));
        }
    }

    @Test
    void heldPullIgnoresOtherQueues() throws Exception {
        CompletableFuture<Reply> held = hold(Request.pull(group, topic, 0, 0));

        broker.append(1, message(topic, "elsewhere"));
        broker.append(0, message(topic, "here"));

        assertEquals(List.of("here"), bodies(Await.result(held).expect(Code.SUCCESS).messages()));
    }

    @Test
    void heldPullEndsEmptyAfterItsTimeout() throws Exception {
        long start = System.currentTimeMillis();

        Reply reply = broker.call(Request.pull(group, topic, 0, 0).heldFor(1000)).expect(Code.PULL_NOT_FOUND);

        assertTrue(System.currentTimeMillis() - start >= 990, "the pull was held");
        assertEquals(0, reply.number("nextBeginOffset"));
    }

    @Test
    void pullThatMayNotBeHeldIsAnsweredAtOnce() throws Exception {
        broker.call(Request.pull(group, topic, 0, 0).with("suspendTimeoutMillis", BEYOND_THE_DEADLINE))
                .expect(Code.PULL_NOT_FOUND);
    }

    private CompletableFuture<Reply> hold(Request pull) throws Exception {
        CompletableFuture<Reply> held = broker.begin(pull.heldFor(BEYOND_THE_DEADLINE));
        // A later pull on the same connection overtakes it, which also shows that replies need no order.
        broker.call(Request.pull(group, topic, 0, 0)).expect(Code.PULL_NOT_FOUND);
        assertFalse(held.isDone(), "the pull is held");
        return held;
    }
}
