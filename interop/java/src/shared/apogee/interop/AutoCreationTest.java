package apogee.interop;

import static apogee.interop.support.Await.await;
import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.message;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import apogee.interop.support.Code;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Request;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.Test;

/** Topics and groups that come into being on first use. */
class AutoCreationTest extends InteropCase {
    @Test
    void firstSendCreatesTheTopicFromTheTemplate() throws Exception {
        clients.nameServer().route(topic).expect(Code.TOPIC_NOT_FOUND);

        SendResult sent = clients.producer().send(message(topic, "first"));

        DefaultMQAdminExt admin = clients.admin();
        var queues = await(() -> admin.examineTopicRouteInfo(topic)).getQueueDatas().get(0);
        assertEquals(4, queues.getWriteQueueNums());
        assertEquals(4, queues.getReadQueueNums());
        assertEquals(6, queues.getPerm());
        assertEquals(List.of("first"), bodies(broker.awaitMessages(topic, sent.getMessageQueue().getQueueId(), 1)));
    }

    @Test
    void templateLimitsTheNumberOfQueues() throws Exception {
        DefaultMQProducer producer = clients.producer();
        producer.setDefaultTopicQueueNums(100);

        producer.send(message(topic, "first"));

        DefaultMQAdminExt admin = clients.admin();
        assertEquals(8, await(() -> admin.examineTopicRouteInfo(topic)).getQueueDatas().get(0).getWriteQueueNums());
        assertEquals(7, admin.examineTopicRouteInfo("TBW102").getQueueDatas().get(0).getPerm());
    }

    @Test
    void firstHeartbeatCreatesTheGroupAndItsRetryTopic() throws Exception {
        broker.createTopic(topic, 1);

        clients.subscriber(group, topic).start();

        DefaultMQAdminExt admin = clients.admin();
        assertEquals(1, await(() -> admin.examineTopicRouteInfo("%RETRY%" + group)).getQueueDatas().get(0).getReadQueueNums());
        var groups = await(() -> admin.getAllSubscriptionGroup(broker.address(), 30_000)).getSubscriptionGroupTable();
        assertEquals(16, groups.get(group).getRetryMaxTimes());
    }

    @Test
    void nothingIsCreatedWhenTurnedOff() throws Exception {
        useOwnNode("--auto-create-topics", "false", "--auto-create-groups", "false");
        DefaultMQProducer producer = clients.producer();

        clients.nameServer().route("TBW102").expect(Code.TOPIC_NOT_FOUND);
        assertThrows(MQClientException.class, () -> producer.send(message(topic, "refused")));
        broker.call(Request.send(message(topic, "refused"), 0)).expect(Code.TOPIC_NOT_FOUND);

        broker.createTopic(topic, 1);
        broker.append(0, message(topic, "accepted"));
        broker.call(Request.pull(group, topic, 0, 0)).expect(Code.GROUP_NOT_FOUND);

        broker.createGroup(group, Map.of());
        assertEquals(List.of("accepted"), bodies(broker.call(Request.pull(group, topic, 0, 0)).messages()));
    }
}
