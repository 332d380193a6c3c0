package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.Broker;
import apogee.interop.support.Code;
import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Node;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.Test;

/** Routes, cluster information and the key-value table. */
class NameServerTest extends InteropCase {
    @Test
    void clusterInformationNamesTheBroker() throws Exception {
        var cluster = clients.admin().examineBrokerClusterInfo();

        assertEquals(Map.of(Broker.CLUSTER, Set.of(Broker.NAME)), cluster.getClusterAddrTable());
        assertEquals(Map.of(0L, broker.address()), cluster.getBrokerAddrTable().get(Broker.NAME).getBrokerAddrs());
        assertEquals(Broker.CLUSTER, cluster.getBrokerAddrTable().get(Broker.NAME).getCluster());
    }

    @Test
    void unknownTopicHasNoRoute() throws Exception {
        DefaultMQAdminExt admin = clients.admin();

        MQClientException refusal = assertThrows(MQClientException.class, () -> admin.examineTopicRouteInfo(topic));

        assertEquals(Code.TOPIC_NOT_FOUND, refusal.getResponseCode());
    }

    @Test
    void keyValueTableStoresListsAndDeletes() throws Exception {
        DefaultMQAdminExt admin = clients.admin();
        String namespace = unique("namespace");

        admin.createAndUpdateKvConfig(namespace, "one", "1");
        admin.createAndUpdateKvConfig(namespace, "two", "2");
        assertEquals("1", admin.getKVConfig(namespace, "one"));

        admin.deleteKvConfig(namespace, "one");
        assertEquals(Map.of("two", "2"), admin.getKVListByNamespace(namespace).getTable());
        assertEquals(
                Code.QUERY_NOT_FOUND,
                assertThrows(MQClientException.class, () -> admin.getKVConfig(namespace, "one")).getResponseCode());
    }

    @Test
    void writePermissionOfABrokerIsWipedAndRestored() throws Exception {
        Node node = useOwnNode();
        broker.createTopic(topic, 1);
        DefaultMQAdminExt admin = clients.admin();

        // Repeated because the broker's next registration may undo it.
        eventually(() -> {
            assertTrue(admin.wipeWritePermOfBroker(node.nameServerAddress(), Broker.NAME) > 0);
            assertEquals(4, admin.examineTopicRouteInfo(topic).getQueueDatas().get(0).getPerm());
        });

        assertTrue(admin.addWritePermOfBroker(node.nameServerAddress(), Broker.NAME) > 0);
        assertEquals(6, admin.examineTopicRouteInfo(topic).getQueueDatas().get(0).getPerm());
    }

    @Test
    @DiffersFromApache("Apache shows its internal queues as topics")
    void internalQueuesAreNotTopics() throws Exception {
        for (String name : List.of("SCHEDULE_TOPIC_XXXX", "RMQ_SYS_TRANS_HALF_TOPIC", "BenchmarkTest")) {
            clients.nameServer().route(name).expect(Code.TOPIC_NOT_FOUND);
        }
    }
}
