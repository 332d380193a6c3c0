package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.body;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static apogee.interop.support.Messages.sorted;
import static apogee.interop.support.Messages.withProperty;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.Await;
import apogee.interop.support.Code;
import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Node;
import apogee.interop.support.Reply;
import apogee.interop.support.Request;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Arbitrary delays. They are plain properties, so a 4.9 client can ask for them too. */
class TimerTest extends InteropCase {
    private static final long DAY_MILLIS = Duration.ofDays(1).toMillis();

    @ParameterizedTest
    @ValueSource(strings = {"TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS"})
    void messageIsNeverEarlyAndKeepsItsIdentity(String property) throws Exception {
        broker.createTopic(topic, 2);
        DefaultMQProducer producer = clients.producer();
        long due = System.currentTimeMillis() + 2000;
        long value = Map.of("TIMER_DELAY_SEC", 2L, "TIMER_DELAY_MS", 2000L, "TIMER_DELIVER_MS", due).get(property);

        SendResult sent = producer.send(withProperty(message(topic, "tag", "timed"), property, value), queue(1));

        MessageExt fired = broker.awaitMessages(topic, 1, 1).get(0);
        assertTrue(fired.getStoreTimestamp() >= due, "published " + (due - fired.getStoreTimestamp()) + " ms early");
        assertEquals("timed", body(fired));
        assertEquals("tag", fired.getTags());
        assertEquals(sent.getMsgId(), fired.getMsgId());
        assertEquals(Long.toString(value), fired.getProperty(property));
    }

    @Test
    void timersFireInOrderOfTheirTimes() throws Exception {
        broker.createTopic(topic, 1);
        long first = System.currentTimeMillis() + 4000;

        schedule("late", "TIMER_DELIVER_MS", first + 2000).expect(Code.SUCCESS);
        schedule("early", "TIMER_DELIVER_MS", first).expect(Code.SUCCESS);

        assertEquals(List.of("early", "late"), bodies(broker.awaitMessages(topic, 0, 2)));
    }

    @Test
    void timeInThePastDeliversAtOnce() throws Exception {
        broker.createTopic(topic, 1);

        schedule("overdue", "TIMER_DELIVER_MS", System.currentTimeMillis() - DAY_MILLIS).expect(Code.SUCCESS);

        assertEquals(List.of("overdue"), bodies(broker.awaitMessages(topic, 0, 1)));
    }

    @Test
    void levelBeatsSecondsWhichBeatMillisecondsWhichBeatATime() throws Exception {
        broker.createTopic(topic, 1);
        DefaultMQProducer producer = clients.producer();
        long tomorrow = System.currentTimeMillis() + DAY_MILLIS;

        producer.send(withProperty(withProperty(message(topic, "a"), "DELAY", 1), "TIMER_DELAY_SEC", 3600));
        producer.send(withProperty(withProperty(message(topic, "b"), "TIMER_DELAY_SEC", 1), "TIMER_DELAY_MS", DAY_MILLIS));
        producer.send(withProperty(withProperty(message(topic, "c"), "TIMER_DELAY_MS", 1000), "TIMER_DELIVER_MS", tomorrow));

        assertEquals(List.of("a", "b", "c"), sorted(bodies(broker.awaitMessages(topic, 0, 3))));
    }

    @Test
    void unreadableOrTooDistantTimeIsRefused() throws Exception {
        broker.createTopic(topic, 1);

        schedule("refused", "TIMER_DELAY_SEC", "soon").expect(Code.MESSAGE_ILLEGAL);
        schedule("refused", "TIMER_DELAY_MS", 401 * DAY_MILLIS).expect(Code.MESSAGE_ILLEGAL);
    }

    @Test
    @DiffersFromApache("Apache refuses a timer beyond 3 days")
    void timer399DaysAheadIsAcceptedAndWaits() throws Exception {
        broker.createTopic(topic, 1);

        schedule("distant", "TIMER_DELAY_MS", 399 * DAY_MILLIS).expect(Code.SUCCESS);

        schedule("marker", "TIMER_DELAY_MS", 1000).expect(Code.SUCCESS);
        assertEquals(List.of("marker"), broker.awaitBody(topic, 0, "marker"));
    }

    @Test
    void deleteKeyCancelsTheTimerWithThatUniqueKey() throws Exception {
        assertDeleteKeyCancels("");
    }

    @Test
    @DiffersFromApache("Apache 5.5 takes one form of the key, and this one only with a setting")
    void deleteKeyMayAlsoNameTheTopic() throws Exception {
        assertDeleteKeyCancels(topic + "+");
    }

    private void assertDeleteKeyCancels(String keyPrefix) throws Exception {
        broker.createTopic(topic, 1);
        DefaultMQProducer producer = clients.producer();
        long due = System.currentTimeMillis() + 8000;
        SendResult target = producer.send(withProperty(message(topic, "cancelled"), "TIMER_DELIVER_MS", due));
        producer.send(withProperty(message(topic, "kept"), "TIMER_DELIVER_MS", due));

        Message cancellation = withProperty(message(topic, "cancellation"), "TIMER_DELIVER_MS", due);
        producer.send(withProperty(cancellation, "TIMER_DEL_UNIQKEY", keyPrefix + target.getMsgId()));

        schedule("marker", "TIMER_DELIVER_MS", due + 1500).expect(Code.SUCCESS);
        assertEquals(List.of("kept", "marker"), broker.awaitBody(topic, 0, "marker"));
    }

    @Test
    @DiffersFromApache("Apache publishes again what fired since its last timer checkpoint")
    void timersFireExactlyOnceAcrossAKill() throws Exception {
        Node node = useOwnNode();
        broker.createTopic(topic, 1);
        List<String> timers = numbered("timer", 1000);
        long first = System.currentTimeMillis() + 3000;
        List<CompletableFuture<Reply>> replies = new ArrayList<>();
        for (int index = 0; index < timers.size(); index++) {
            Message timer = withProperty(message(topic, timers.get(index)), "TIMER_DELIVER_MS", first + 4L * index);
            replies.add(broker.begin(Request.send(timer, 0)));
        }
        for (CompletableFuture<Reply> reply : replies) {
            Await.result(reply).expect(Code.SUCCESS);
        }
        eventually(() -> assertTrue(broker.maxOffset(topic, 0) >= timers.size() / 2));

        node.restartAfter(Node.Stop.SIGKILL);

        schedule("marker", "TIMER_DELIVER_MS", Math.max(first + 4000, System.currentTimeMillis()) + 1500).expect(Code.SUCCESS);
        List<String> fired = broker.awaitBody(topic, 0, "marker").stream().filter(body -> !body.equals("marker")).toList();
        assertEquals(timers.size(), fired.size(), "firings");
        assertEquals(timers, sorted(fired));
    }

    private Reply schedule(String body, String property, Object value) throws Exception {
        return broker.call(Request.send(withProperty(message(topic, body), property, value), 0));
    }
}
