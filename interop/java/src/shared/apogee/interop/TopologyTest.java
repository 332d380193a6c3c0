package apogee.interop;

import static apogee.interop.support.Await.await;
import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.Broker;
import apogee.interop.support.Code;
import apogee.interop.support.InteropCase;
import apogee.interop.support.NameServer;
import apogee.interop.support.Node;
import apogee.interop.support.Subscriber;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.junit.jupiter.api.Test;

/** Name servers and brokers in processes of their own. */
class TopologyTest extends InteropCase {
    @Test
    void twoBrokersShareATopicUntilOneDies() throws Exception {
        String address = startNode("--role", "namesrv").nameServerAddress();
        Node first = startNode("--role", "broker", "--namesrv", address, "--cluster", "Pair", "--broker-name", "first");
        Node second = startNode("--role", "broker", "--namesrv", address, "--cluster", "Pair", "--broker-name", "second");
        clients = clientsOf(address);
        clients.broker(first.brokerAddress()).createTopic(topic, 2);
        clients.broker(second.brokerAddress()).createTopic(topic, 2);
        Map<String, String> both = Map.of("first", first.brokerAddress(), "second", second.brokerAddress());
        eventually(() -> assertEquals(both, clients.nameServer().brokers(topic)));
        assertEquals(Map.of("Pair", both.keySet()), clients.admin().examineBrokerClusterInfo().getClusterAddrTable());

        Subscriber subscriber = clients.subscriber(group, topic).start();
        DefaultMQProducer producer = clients.producer();
        Set<String> used = new HashSet<>();
        for (String body : numbered("spread", 8)) {
            used.add(producer.send(message(topic, body)).getMessageQueue().getBrokerName());
        }
        assertEquals(both.keySet(), used);
        subscriber.awaitExactly(numbered("spread", 8));

        second.kill();

        // The deadline is well below the 120 s after which a silent broker expires.
        eventually(() -> assertEquals(Set.of("first"), clients.nameServer().brokers(topic).keySet()));
        assertEquals("first", clients.producer().send(message(topic, "after")).getMessageQueue().getBrokerName());
        eventually(() -> assertTrue(subscriber.received().contains("after")));
    }

    @Test
    void brokerRegistersWithEveryNameServer() throws Exception {
        Node first = startNode("--role", "namesrv");
        Node second = startNode("--role", "namesrv");
        String addresses = first.nameServerAddress() + ";" + second.nameServerAddress();
        Node node = startNode("--role", "broker", "--namesrv", addresses);
        NameServer atFirst = clientsOf(first.nameServerAddress()).nameServer();
        NameServer atSecond = clientsOf(second.nameServerAddress()).nameServer();
        clients = clientsOf(addresses);
        Map<String, String> route = Map.of(Broker.NAME, node.brokerAddress());

        clients.broker(node.brokerAddress()).createTopic(topic, 1);
        assertEquals(route, atFirst.brokers(topic));
        eventually(() -> assertEquals(route, atSecond.brokers(topic)));

        first.kill();
        DefaultMQProducer producer = clients.producer();
        assertEquals(0, await(() -> producer.send(message(topic, "one name server is enough"))).getQueueOffset());

        // A name server keeps no routes on disk, so this one must hear from the broker again.
        first.start();
        eventually(() -> assertEquals(route, atFirst.brokers(topic)));

        node.stop();
        eventually(() -> atFirst.route(topic).expect(Code.TOPIC_NOT_FOUND));
        eventually(() -> atSecond.route(topic).expect(Code.TOPIC_NOT_FOUND));
    }
}
