package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.withProperty;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assertions.fail;

import apogee.interop.support.Code;
import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Node;
import apogee.interop.support.Request;
import apogee.interop.support.Subscriber;
import java.util.List;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.junit.jupiter.api.parallel.Isolated;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Running push consumers across a restart. Alone in the JVM, as the only cases with a tight time limit. */
@Isolated
class ResumeTest extends InteropCase {
    private static final long LIMIT_MILLIS = 5000;

    @ParameterizedTest
    @EnumSource(Node.Stop.class)
    @DiffersFromApache("Apache forgets subscriptions, and refuses a 4.9 client's pulls until its next heartbeat")
    void pushConsumerResumesWithinFiveSeconds(Node.Stop how) throws Exception {
        Node node = useOwnNode();
        broker.createTopic(topic, 1);
        Subscriber subscriber = clients.subscriber(group, topic)
                .selecting(MessageSelector.byTag("wanted"))
                .with(consumer -> consumer.setHeartbeatBrokerInterval(600_000))
                .start();
        // A delayed message takes the case past the one heartbeat that follows a client's start.
        broker.call(Request.send(withProperty(message(topic, "wanted", "before"), "DELAY", 4), 0)).expect(Code.SUCCESS);
        // The client may skip the heartbeat that announces its subscription's version after a rebalance.
        eventually(() -> {
            if (subscriber.received().isEmpty()) {
                subscriber.heartbeat();
                fail("the consumer has no message yet");
            }
        });
        broker.awaitOffset(group, topic, 0, 1);

        node.restartAfter(how);
        long restarted = System.currentTimeMillis();
        broker.append(0, message(topic, "other", "skipped"), message(topic, "wanted", "after"));

        long waited = subscriber.awaitDeliveries(2).get(1).time() - restarted;
        assertEquals(List.of("before", "after"), subscriber.received());
        assertTrue(waited <= LIMIT_MILLIS, "the consumer resumed after " + waited + " ms");
    }
}
