package apogee.interop;

import static apogee.interop.support.Await.await;
import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.body;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static apogee.interop.support.Messages.withProperty;
import static org.junit.jupiter.api.Assertions.assertEquals;

import apogee.interop.support.Code;
import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Node;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** What a node still knows after it went down. */
class RestartTest extends InteropCase {
    @ParameterizedTest
    @EnumSource(Node.Stop.class)
    void acknowledgedMessagesAndSettingsSurvive(Node.Stop how) throws Exception {
        Node node = useOwnNode();
        broker.createTopic(topic, 3);
        broker.createGroup(group, Map.of("retryMaxTimes", 5));
        DefaultMQProducer producer = clients.producer();
        List<String> offsetIds = new ArrayList<>();
        for (String body : numbered("kept", 50)) {
            offsetIds.add(producer.send(withProperty(message(topic, body), "KEYS", body), queue(2)).getOffsetMsgId());
        }
        producer.send(withProperty(message(topic, "delayed"), "DELAY", 2), queue(1));

        node.restartAfter(how);

        List<MessageExt> stored = broker.awaitMessages(topic, 2, 50);
        assertEquals(numbered("kept", 50), bodies(stored));
        assertEquals(offsetIds, stored.stream().map(message -> ((MessageClientExt) message).getOffsetMsgId()).toList());
        broker.awaitBody(topic, 1, "delayed");
        DefaultMQAdminExt admin = clients.admin();
        assertEquals(3, await(() -> admin.examineTopicRouteInfo(topic)).getQueueDatas().get(0).getWriteQueueNums());
        assertEquals(5, admin.examineSubscriptionGroupConfig(broker.address(), group).getRetryMaxTimes());
        assertEquals("kept-0007", body(admin.queryMessage(topic, "kept-0007", 32, 0, Long.MAX_VALUE).getMessageList().get(0)));
        assertEquals(50, producer.send(message(topic, "next"), queue(2)).getQueueOffset());
    }

    @Test
    void consumerOffsetSurvivesACleanStop() throws Exception {
        assertOffsetSurvives(Node.Stop.SIGTERM);
    }

    @Test
    @DiffersFromApache("Apache confirms an offset at once and saves it up to 5 s later")
    void confirmedConsumerOffsetSurvivesAKill() throws Exception {
        assertOffsetSurvives(Node.Stop.SIGKILL);
    }

    private void assertOffsetSurvives(Node.Stop how) throws Exception {
        Node node = useOwnNode();
        broker.createTopic(topic, 1);
        broker.createGroup(group, Map.of());
        broker.append(topic, 0, numbered("message", 5));
        broker.storeOffset(group, topic, 0, 3);

        node.restartAfter(how);

        assertEquals(3, broker.queryOffset(group, topic, 0).expect(Code.SUCCESS).number("offset"));
    }
}
