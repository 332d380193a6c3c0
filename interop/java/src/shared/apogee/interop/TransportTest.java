package apogee.interop;

import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.body;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.withProperty;
import static org.junit.jupiter.api.Assertions.assertEquals;

import apogee.interop.support.Code;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Reply;
import apogee.interop.support.Request;
import apogee.interop.support.Subscriber;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.SerializeType;
import org.junit.jupiter.api.Test;

/** Header encodings, ports and address families. */
class TransportTest extends InteropCase {
    /** Makes a stock client write binary headers, which is otherwise a setting of the whole process. */
    private static final class BinaryHeaders implements RPCHook {
        @Override
        public void doBeforeRequest(String address, RemotingCommand request) {
            request.setSerializeTypeCurrentRPC(SerializeType.ROCKETMQ);
        }

        @Override
        public void doAfterResponse(String address, RemotingCommand request, RemotingCommand response) {}
    }

    @Test
    void stockClientsWorkWithBinaryHeaders() throws Exception {
        broker.createTopic(topic, 2);
        DefaultMQProducer producer = clients.start(new DefaultMQProducer(unique("producer"), new BinaryHeaders()));
        Subscriber subscriber = clients.subscriber(
                        new DefaultMQPushConsumer(group, new BinaryHeaders(), new AllocateMessageQueueAveragely()), topic)
                .start();

        producer.send(withProperty(message(topic, "binary"), "city", "Zürich 杭州"));

        assertEquals("Zürich 杭州", subscriber.awaitDeliveries(1).get(0).message().getProperty("city"));
    }

    @Test
    void oneConnectionMixesBothEncodings() throws Exception {
        broker.createTopic(topic, 1);
        for (SerializeType encoding : SerializeType.values()) {
            broker.call(Request.send(message(topic, encoding.name()), 0).encoded(encoding)).expect(Code.SUCCESS);
        }
        broker.awaitMessages(topic, 0, 2);

        for (SerializeType encoding : SerializeType.values()) {
            Reply reply = broker.call(Request.pull(group, topic, 0, 0).encoded(encoding)).expect(Code.SUCCESS);
            assertEquals(List.of("JSON", "ROCKETMQ"), bodies(reply.messages()));
        }
    }

    @Test
    void unknownRequestCodeIsNotSupported() throws Exception {
        broker.call(new Request(9999)).expect(Code.NOT_SUPPORTED);
        clients.nameServer().call(new Request(9999)).expect(Code.NOT_SUPPORTED);
    }

    @Test
    void vipPortTakesSends() throws Exception {
        broker.createTopic(topic, 1);
        DefaultMQProducer producer = clients.producer();
        producer.setSendMessageWithVIPChannel(true);

        producer.send(message(topic, "through the VIP port"));

        assertEquals(List.of("through the VIP port"), bodies(broker.awaitMessages(topic, 0, 1)));
        assertEquals(1, clients.broker("127.0.0.1:" + (broker.port() - 2)).maxOffset(topic, 0));
    }

    @Test
    void sendConsumeRetryAndLookupWorkOverIpv6() throws Exception {
        useOwnNode("--bind", "::1");
        broker.createTopic(topic, 1);
        Subscriber subscriber = clients.subscriber(group, topic)
                .handling(message -> message.getReconsumeTimes() > 0)
                .start()
                .awaitRetryQueue();

        SendResult sent = clients.producer().send(message(topic, "six"));

        assertEquals(56, sent.getOffsetMsgId().length());
        InetAddress loopback = InetAddress.getByName("::1");
        for (Subscriber.Delivery delivery : subscriber.awaitDeliveries(2)) {
            assertEquals("six", delivery.body());
            assertEquals(loopback, ((InetSocketAddress) delivery.message().getBornHost()).getAddress());
            assertEquals(new InetSocketAddress(loopback, broker.port()), delivery.message().getStoreHost());
        }
        assertEquals("six", body(clients.admin().viewMessage(topic, sent.getOffsetMsgId())));
    }
}
