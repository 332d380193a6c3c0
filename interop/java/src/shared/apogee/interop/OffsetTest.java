package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;

import apogee.interop.support.Code;
import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Request;
import apogee.interop.support.Subscriber;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Consumer offsets, and where a new group starts. */
class OffsetTest extends InteropCase {
    @BeforeEach
    void fillFirstQueue() throws Exception {
        broker.createTopic(topic, 2);
        broker.createGroup(group, Map.of());
        broker.append(topic, 0, numbered("old", 5));
    }

    @Test
    void storedOffsetBelongsToOneGroupAndMayMoveBack() throws Exception {
        String other = unique("group");
        broker.createGroup(other, Map.of());

        broker.storeOffset(group, topic, 0, 4);
        broker.storeOffset(other, topic, 0, 3);
        broker.storeOffset(group, topic, 0, 2);

        assertEquals(2, broker.queryOffset(group, topic, 0).number("offset"));
        assertEquals(3, broker.queryOffset(other, topic, 0).number("offset"));
    }

    @Test
    void pullStoresItsOffsetOnlyWhenFlagged() throws Exception {
        broker.call(Request.pull(group, topic, 0, 3).with("sysFlag", 1 | 4).with("commitOffset", 3)).expect(Code.SUCCESS);
        broker.call(Request.pull(group, topic, 0, 4).with("commitOffset", 4)).expect(Code.SUCCESS);

        assertEquals(3, broker.queryOffset(group, topic, 0).number("offset"));
    }

    @Test
    void nextPushConsumerContinuesWhereTheLastStopped() throws Exception {
        Subscriber first = clients.subscriber(group, topic).start();
        first.awaitExactly(numbered("old", 5));
        broker.awaitOffset(group, topic, 0, 5);
        first.consumer().shutdown();

        broker.append(topic, 0, numbered("new", 2));

        clients.subscriber(group, topic).start().awaitExactly(numbered("new", 2));
    }

    @Test
    void pushConsumerRecoversFromAnOffsetBeyondTheEnd() throws Exception {
        broker.storeOffset(group, topic, 0, 1000);
        Subscriber subscriber = clients.subscriber(group, topic).start();
        broker.awaitOffset(group, topic, 0, 5);

        broker.append(0, message(topic, "new"));

        eventually(() -> {
            subscriber.rebalance();
            assertEquals(List.of("new"), subscriber.received());
        });
    }

    @ParameterizedTest
    @EnumSource(names = {"CONSUME_FROM_FIRST_OFFSET", "CONSUME_FROM_LAST_OFFSET", "CONSUME_FROM_TIMESTAMP"})
    void newGroupReadsAYoungTopicFromItsStart(ConsumeFromWhere where) throws Exception {
        assertEquals(0, broker.queryOffset(group, topic, 0).expect(Code.SUCCESS).number("offset"));

        clients.subscriber(group, topic)
                .with(consumer -> consumer.setConsumeFromWhere(where))
                .start()
                .awaitExactly(numbered("old", 5));
    }

    @Test
    void missingOffsetIsReportedOnRequest() throws Exception {
        broker.call(Request.onQueue(Code.QUERY_CONSUMER_OFFSET, topic, 0)
                        .with("consumerGroup", group)
                        .with("setZeroIfNotFound", false))
                .expect(Code.QUERY_NOT_FOUND);
    }

    @Test
    @DiffersFromApache("Apache 5 answers not-found, so a new group can miss a message that arrives just then")
    void newGroupStartsAnEmptyQueueAtZero() throws Exception {
        assertEquals(0, broker.queryOffset(group, topic, 1).expect(Code.SUCCESS).number("offset"));
    }
}
