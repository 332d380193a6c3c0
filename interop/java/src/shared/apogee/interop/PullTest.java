package apogee.interop;

import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static apogee.interop.support.Messages.randomBytes;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import apogee.interop.support.Code;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Reply;
import apogee.interop.support.Request;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Every status of a pull, and the next offset that goes with it. */
@SuppressWarnings("deprecation") // the pull consumer is still shipped and widely used
class PullTest extends InteropCase {
    private DefaultMQPullConsumer consumer;

    @BeforeEach
    void createTopic() throws Exception {
        broker.createTopic(topic, 1);
        consumer = clients.pullConsumer(group);
    }

    @Test
    void foundMovesPastTheMessagesReturned() throws Exception {
        broker.append(topic, 0, numbered("message", 5));

        PullResult result = consumer.pull(queue(0), "*", 1, 3);

        assertPull(PullStatus.FOUND, 4, 5, result);
        assertEquals(numbered("message", 5).subList(1, 4), bodies(result.getMsgFoundList()));
        assertEquals(List.of(1L, 2L, 3L), result.getMsgFoundList().stream().map(MessageExt::getQueueOffset).toList());
    }

    @Test
    void emptyQueueHasNothingNewAtZeroAndMovesAnyOtherOffset() throws Exception {
        assertPull(PullStatus.NO_NEW_MSG, 0, 0, consumer.pull(queue(0), "*", 0, 32));
        assertPull(PullStatus.OFFSET_ILLEGAL, 0, 0, consumer.pull(queue(0), "*", 7, 32));
    }

    @Test
    void endOfTheQueueHasNothingNew() throws Exception {
        broker.append(topic, 0, numbered("message", 2));

        assertPull(PullStatus.NO_NEW_MSG, 2, 2, consumer.pull(queue(0), "*", 2, 32));
    }

    @Test
    void offsetBeyondTheEndMovesToTheEnd() throws Exception {
        broker.append(topic, 0, numbered("message", 2));

        assertPull(PullStatus.OFFSET_ILLEGAL, 2, 2, consumer.pull(queue(0), "*", 3, 32));
    }

    @Test
    void offsetBeforeTheStartMovesToTheStart() throws Exception {
        broker.append(topic, 0, numbered("message", 2));

        Reply reply = broker.call(Request.pull(group, topic, 0, -1)).expect(Code.PULL_OFFSET_MOVED);

        assertEquals(0, reply.number("nextBeginOffset"));
    }

    @Test
    void noMatchMovesPastWhatWasExamined() throws Exception {
        broker.append(0, message(topic, "red", "one"), message(topic, "red", "two"));

        assertPull(PullStatus.NO_MATCHED_MSG, 2, 2, consumer.pull(queue(0), "blue", 0, 32));
    }

    @Test
    void filteredPullMovesPastTrailingMismatches() throws Exception {
        broker.append(0, message(topic, "red", "one"), message(topic, "blue", "two"), message(topic, "red", "three"));

        PullResult result = consumer.pull(queue(0), "blue", 0, 32);

        assertPull(PullStatus.FOUND, 3, 3, result);
        assertEquals(List.of("two"), bodies(result.getMsgFoundList()));
    }

    @Test
    void backlogLargerThanAFrameComesInSeveralReplies() throws Exception {
        byte[] megabyte = randomBytes(1024 * 1024);
        for (int count = 0; count < 18; count++) {
            broker.append(0, new Message(topic, megabyte));
        }

        for (long offset = 0; offset < 18; ) {
            PullResult result = consumer.pull(queue(0), "*", offset, 32);
            assertPull(PullStatus.FOUND, offset + result.getMsgFoundList().size(), 18, result);
            assertArrayEquals(megabyte, result.getMsgFoundList().get(0).getBody());
            offset = result.getNextBeginOffset();
        }
    }

    private static void assertPull(PullStatus status, long next, long end, PullResult result) {
        assertEquals(status, result.getPullStatus());
        assertEquals(next, result.getNextBeginOffset(), "next offset");
        assertEquals(0, result.getMinOffset(), "min offset");
        assertEquals(end, result.getMaxOffset(), "max offset");
    }
}
