package apogee.interop;

import static apogee.interop.support.Messages.body;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.withProperty;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import apogee.interop.support.Await;
import apogee.interop.support.Code;
import apogee.interop.support.InteropCase;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Requests whose replies the broker pushes back to the producer. */
class RequestReplyTest extends InteropCase {
    @BeforeEach
    void createTopic() throws Exception {
        broker.createTopic(topic, 1);
    }

    @Test
    void eachRequesterGetsItsOwnReply() throws Exception {
        startResponder();
        DefaultMQProducer first = requester();
        DefaultMQProducer second = requester();
        CompletableFuture<Message> later = new CompletableFuture<>();

        first.request(message(topic, "one"), new RequestCallback() {
            @Override
            public void onSuccess(Message reply) {
                // 5.x also calls this without a reply, once the request has been sent.
                if (reply != null) {
                    later.complete(reply);
                }
            }

            @Override
            public void onException(Throwable failure) {
                later.completeExceptionally(failure);
            }
        }, Await.DEADLINE_MILLIS);
        Message reply = second.request(message(topic, "two"), Await.DEADLINE_MILLIS);

        assertEquals("re: two", body(reply));
        assertEquals("re: one", body(Await.result(later)));
    }

    @Test
    void replyToARequesterThatIsNotConnectedFails() throws Exception {
        Message request = withProperty(message(topic, "unheard"), "REPLY_TO_CLIENT", "127.0.0.1@gone");
        broker.append(0, withProperty(withProperty(request, "CORRELATION_ID", "1"), "TTL", 3000));
        Message reply = MessageUtil.createReplyMessage(broker.read(topic, 0).get(0), "too late".getBytes(UTF_8));
        DefaultMQProducer replier = clients.producer();
        MessageQueue replyQueue = replier.fetchPublishMessageQueues(reply.getTopic()).get(0);

        MQBrokerException refusal = assertThrows(MQBrokerException.class, () -> replier.send(reply, replyQueue));

        assertEquals(Code.SYSTEM_ERROR, refusal.getResponseCode());
    }

    private void startResponder() throws Exception {
        DefaultMQProducer replier = clients.producer();
        clients.subscriber(group, topic)
                .handling(request -> {
                    try {
                        replier.send(MessageUtil.createReplyMessage(request, ("re: " + body(request)).getBytes(UTF_8)));
                        return true;
                    } catch (Exception failure) {
                        throw new AssertionError("the reply was refused", failure);
                    }
                })
                .start();
    }

    /** A producer whose heartbeat has arrived, since that is how the broker finds the way back. */
    private DefaultMQProducer requester() throws Exception {
        return clients.startKnown(new DefaultMQProducer(unique("requester")), topic);
    }
}
