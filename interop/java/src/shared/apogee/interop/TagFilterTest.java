package apogee.interop;

import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.message;
import static org.junit.jupiter.api.Assertions.assertEquals;

import apogee.interop.support.Code;
import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Reply;
import apogee.interop.support.Request;
import apogee.interop.support.Subscriber;
import java.util.List;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Tag expressions. Stock clients filter again, so single pulls show what the broker itself lets through. */
class TagFilterTest extends InteropCase {
    @BeforeEach
    void sendOneOfEachTag() throws Exception {
        broker.createTopic(topic, 1);
        broker.append(0, message(topic, "untagged"));
        // "Aa" and "BB" have the same Java hash.
        for (String tag : List.of("red", "green", "Red", "订单", "🚀", "Aa", "BB")) {
            broker.append(0, message(topic, tag, tag));
        }
    }

    @Test
    void starMatchesEverything() throws Exception {
        assertEquals(List.of("untagged", "red", "green", "Red", "订单", "🚀", "Aa", "BB"), pulled("*"));
    }

    @Test
    void alternativesAreTrimmedAndCaseMatters() throws Exception {
        assertEquals(List.of("red", "green"), pulled(" green ||red  || absent"));
    }

    @Test
    void tagsBeyondAsciiMatch() throws Exception {
        assertEquals(List.of("订单", "🚀"), pulled("订单 || 🚀"));
    }

    @Test
    @DiffersFromApache("Apache matches tags by hash, and leaves collisions to the client")
    void tagWithTheSameHashIsNotSent() throws Exception {
        assertEquals(List.of("BB"), pulled("BB"));
    }

    @Test
    void pushConsumerGetsOnlyItsTagsAndPassesTheRest() throws Exception {
        Subscriber subscriber = clients.subscriber(group, topic).selecting(MessageSelector.byTag("订单 || Aa")).start();

        broker.awaitOffset(group, topic, 0, 8);

        subscriber.awaitExactly(List.of("订单", "Aa"));
    }

    private List<String> pulled(String expression) throws Exception {
        Reply reply = broker.call(Request.pull(group, topic, 0, 0).with("subscription", expression));
        return bodies(reply.expect(Code.SUCCESS).messages());
    }
}
