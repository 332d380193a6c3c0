package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;

import apogee.interop.support.InteropCase;
import apogee.interop.support.Node;
import apogee.interop.support.Subscriber;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;

/** Apache's processes and Apogee's in one cluster. The name keeps it out of the default suites. */
@Execution(ExecutionMode.SAME_THREAD)
class MixedCluster extends InteropCase {
    @Test
    void apache5JoinsOurNameServer() throws Exception {
        apacheJoins("5.5.0", "compressedRegister=false\nenableSingleTopicRegister=true", "compressedRegister=true");
    }

    @Test
    void apache5JoinsOurNameServerCompressed() throws Exception {
        apacheJoins("5.5.0", "compressedRegister=true", "compressedRegister=false");
    }

    @Test
    void apache4JoinsOurNameServer() throws Exception {
        apacheJoins("4.9.7", "compressedRegister=false", "compressedRegister=true");
    }

    @Test
    void apache4JoinsOurNameServerCompressed() throws Exception {
        apacheJoins("4.9.7", "compressedRegister=true", "compressedRegister=false");
    }

    @Test
    void ourBrokersJoinApache5NameServer() throws Exception {
        weJoin("5.5.0");
    }

    @Test
    void ourBrokersJoinApache4NameServer() throws Exception {
        weJoin("4.9.7");
    }

    private void apacheJoins(String release, String masterSettings, String slaveSettings) throws Exception {
        Node ours = useOwnNode();
        String address = ours.nameServerAddress();
        Node master = startApache(release, "--role", "broker", "--namesrv", address, "--broker-name", "apache", "--set", masterSettings);
        Node slave = startApache(release, "--role", "broker", "--namesrv", address, "--broker-name", "apache",
                "--set", slaveSettings + "\nbrokerId=1\nbrokerRole=SLAVE");
        clients.mqadmin().expect("clusterList",
                "^DefaultCluster apache 0 " + master.brokerAddress(),
                "^DefaultCluster apache 1 " + slave.brokerAddress(),
                "^DefaultCluster broker-a 0 " + ours.brokerAddress());

        shareATopic(Map.of("apache", master.brokerAddress(), "broker-a", ours.brokerAddress()));

        // The slave has found its master through our name server.
        var replica = clients.broker(slave.brokerAddress());
        eventually(() -> assertEquals(4, replica.maxOffset(topic, 0) + replica.maxOffset(topic, 1)));
        master.kill();
        var admin = clients.admin();
        eventually(() -> assertEquals(
                Map.of(1L, slave.brokerAddress()), admin.examineBrokerClusterInfo().getBrokerAddrTable().get("apache").getBrokerAddrs()));
        slave.kill();
        eventually(() -> assertEquals(Set.of("broker-a"), clients.nameServer().brokers(topic).keySet()));
    }

    private void weJoin(String release) throws Exception {
        String address = startApache(release, "--role", "namesrv").nameServerAddress();
        Node first = startNode("--role", "broker", "--namesrv", address, "--broker-name", "first");
        Node second = startNode("--role", "broker", "--namesrv", address, "--broker-name", "second");
        clients = clientsOf(address);
        clients.mqadmin().expect("clusterList", "^DefaultCluster first 0 ", "^DefaultCluster second 0 ");

        shareATopic(Map.of("first", first.brokerAddress(), "second", second.brokerAddress()));

        clients.mqadmin().expect("updateBrokerConfig -k brokerPermission -v 4 -b " + second.brokerAddress(), "success");
        clients.mqadmin().expect("topicRoute -t " + topic, "\"second\",\\s*\"perm\": ?4", "\"first\",\\s*\"perm\": ?6");
        second.stop();
        eventually(() -> assertEquals(Set.of("first"), clients.nameServer().brokers(topic).keySet()));
    }

    private void shareATopic(Map<String, String> brokers) throws Exception {
        clients.mqadmin().expect("updateTopic -c DefaultCluster -r 2 -w 2 -t " + topic, "success");
        eventually(() -> assertEquals(brokers, clients.nameServer().brokers(topic)));
        Subscriber subscriber = clients.subscriber(group, topic).start();
        DefaultMQProducer producer = clients.producer();
        Set<String> used = new HashSet<>();
        for (String body : numbered("spread", 8)) {
            used.add(producer.send(message(topic, body)).getMessageQueue().getBrokerName());
        }
        assertEquals(brokers.keySet(), used);
        subscriber.awaitExactly(numbered("spread", 8));
    }
}
