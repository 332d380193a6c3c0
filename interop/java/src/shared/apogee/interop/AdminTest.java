package apogee.interop;

import static apogee.interop.support.Await.await;
import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.Broker;
import apogee.interop.support.Code;
import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Release;
import apogee.interop.support.Request;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Topics and groups, managed with the stock admin client. */
class AdminTest extends InteropCase {
    private DefaultMQAdminExt admin;

    @BeforeEach
    void startAdmin() throws Exception {
        admin = clients.admin();
    }

    @Test
    void createdTopicIsListedAndRouted() throws Exception {
        admin.createAndUpdateTopicConfig(broker.address(), new TopicConfig(topic, 5, 3, 6));

        var queues = await(() -> admin.examineTopicRouteInfo(topic)).getQueueDatas().get(0);
        assertEquals(List.of(5, 3, 6), List.of(queues.getReadQueueNums(), queues.getWriteQueueNums(), queues.getPerm()));
        assertEquals(3, clients.producer().fetchPublishMessageQueues(topic).size());
        assertTrue(admin.fetchAllTopicList().getTopicList().contains(topic));
        assertTrue(admin.fetchTopicsByCLuster(Broker.CLUSTER).getTopicList().contains(topic));
        assertEquals(5, admin.examineTopicConfig(broker.address(), topic).getReadQueueNums());
        var all = await(() -> admin.getAllTopicConfig(broker.address(), 30_000)).getTopicConfigTable();
        assertEquals(3, all.get(topic).getWriteQueueNums());
    }

    @Test
    void growingATopicKeepsItsMessages() throws Exception {
        broker.createTopic(topic, 1);
        broker.append(0, message(topic, "old"));

        admin.createAndUpdateTopicConfig(broker.address(), new TopicConfig(topic, 3, 3, 6));

        eventually(() -> assertEquals(3, admin.examineTopicRouteInfo(topic).getQueueDatas().get(0).getWriteQueueNums()));
        broker.append(2, message(topic, "new"));
        assertEquals(List.of("old"), bodies(broker.read(topic, 0)));
        assertEquals(List.of("new"), bodies(broker.read(topic, 2)));
    }

    @Test
    void deletedTopicIsGoneAndComesBackEmpty() throws Exception {
        broker.createTopic(topic, 1);
        broker.append(topic, 0, numbered("old", 3));

        admin.deleteTopicInBroker(Set.of(broker.address()), topic);

        broker.call(Request.pull(group, topic, 0, 0)).expect(Code.TOPIC_NOT_FOUND);
        // Repeated because a registration that was already under way can bring the route back.
        eventually(() -> {
            Release.deleteRoute(admin, topic);
            clients.nameServer().route(topic).expect(Code.TOPIC_NOT_FOUND);
        });
        broker.createTopic(topic, 1);
        assertEquals(0, clients.producer().send(message(topic, "new")).getQueueOffset());
        assertEquals(List.of("new"), bodies(broker.awaitMessages(topic, 0, 1)));
    }

    @Test
    void groupIsCreatedAndChanged() throws Exception {
        var config = Release.groupConfig();
        config.setGroupName(group);
        config.setRetryMaxTimes(3);
        admin.createAndUpdateSubscriptionGroupConfig(broker.address(), config);
        assertEquals(3, admin.examineSubscriptionGroupConfig(broker.address(), group).getRetryMaxTimes());

        config.setRetryQueueNums(2);
        admin.createAndUpdateSubscriptionGroupConfig(broker.address(), config);
        assertEquals(2, admin.examineSubscriptionGroupConfig(broker.address(), group).getRetryQueueNums());
        assertTrue(groupNames().contains(group));
    }

    @Test
    @DiffersFromApache("Apache creates the group again while it deletes it, unless its offsets go too")
    void groupIsDeletedWithoutItsOffsets() throws Exception {
        broker.createGroup(group, Map.of());

        admin.deleteSubscriptionGroup(broker.address(), group, false);

        assertFalse(groupNames().contains(group));
    }

    @Test
    void topicStatisticsShowEachQueuesRange() throws Exception {
        broker.createTopic(topic, 2);
        broker.append(topic, 1, numbered("message", 3));

        var table = admin.examineTopicStats(topic).getOffsetTable();

        assertEquals(Set.of(queue(0), queue(1)), table.keySet());
        assertEquals(0, table.get(queue(0)).getMaxOffset());
        assertEquals(0, table.get(queue(1)).getMinOffset());
        assertEquals(3, table.get(queue(1)).getMaxOffset());
        assertEquals(broker.read(topic, 1).get(2).getStoreTimestamp(), table.get(queue(1)).getLastUpdateTimestamp());
    }

    // Apache pages this list, and gives up when another case adds a group in between.
    private Set<String> groupNames() throws Exception {
        return await(() -> admin.getAllSubscriptionGroup(broker.address(), 30_000)).getSubscriptionGroupTable().keySet();
    }
}
