package apogee.interop.support;

import static apogee.interop.support.Await.await;
import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.message;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageExt;

/** Single requests to one broker: to set a case up, and to see what the broker really holds. */
public final class Broker {
    public static final String NAME = "broker-a";
    public static final String CLUSTER = "DefaultCluster";

    private final Wire wire;
    private final String address;
    private final NameServer nameServer;

    Broker(Wire wire, String address, NameServer nameServer) {
        this.wire = wire;
        this.address = address;
        this.nameServer = nameServer;
    }

    public String address() {
        return address;
    }

    public int port() {
        return Integer.parseInt(address.substring(address.lastIndexOf(':') + 1));
    }

    public Reply call(Request request) throws Exception {
        return wire.call(address, request);
    }

    /** Sends the request without waiting for its reply. */
    public CompletableFuture<Reply> begin(Request request) throws Exception {
        return wire.begin(address, request);
    }

    public void createTopic(String topic, int queues) throws Exception {
        createTopic(topic, Request.createTopic(topic, queues));
    }

    /** Creates the topic and waits for its route. */
    public void createTopic(String topic, Request creation) throws Exception {
        call(creation).expect(Code.SUCCESS);
        eventually(() -> nameServer.route(topic).expect(Code.SUCCESS));
    }

    public void createGroup(String group, Map<String, ?> settings) throws Exception {
        Map<String, Object> config = new HashMap<>(settings);
        config.put("groupName", group);
        call(new Request(Code.CREATE_GROUP).json(config)).expect(Code.SUCCESS);
    }

    /** Appends the messages to a queue, and waits until consumers can see them. */
    public void append(int queueId, Message... messages) throws Exception {
        for (Message message : messages) {
            MessageClientIDSetter.setUniqID(message);
            long offset = call(Request.send(message, queueId)).expect(Code.SUCCESS).number("queueOffset");
            eventually(() -> assertTrue(maxOffset(message.getTopic(), queueId) > offset));
        }
    }

    public void append(String topic, int queueId, List<String> bodies) throws Exception {
        long end = 0;
        for (String body : bodies) {
            Message message = message(topic, body);
            MessageClientIDSetter.setUniqID(message);
            end = call(Request.send(message, queueId)).expect(Code.SUCCESS).number("queueOffset") + 1;
        }
        long expected = end;
        eventually(() -> assertTrue(maxOffset(topic, queueId) >= expected));
    }

    public long maxOffset(String topic, int queueId) throws Exception {
        return call(Request.onQueue(Code.MAX_OFFSET, topic, queueId)).expect(Code.SUCCESS).number("offset");
    }

    /** Everything that the queue holds now. */
    public List<MessageExt> read(String topic, int queueId) throws Exception {
        List<MessageExt> messages = new ArrayList<>();
        long offset = 0;
        while (true) {
            Reply reply = call(Request.pull("raw-reader", topic, queueId, offset));
            if (reply.code() == Code.PULL_NOT_FOUND) {
                return messages;
            }
            messages.addAll(reply.expect(Code.SUCCESS).messages());
            assertTrue(reply.number("nextBeginOffset") > offset, "a pull that finds messages moves on");
            offset = reply.number("nextBeginOffset");
        }
    }

    /** Everything that the queue holds, once that is at least so many messages. */
    public List<MessageExt> awaitMessages(String topic, int queueId, int count) throws Exception {
        eventually(() -> {
            long end = maxOffset(topic, queueId);
            assertTrue(end >= count, "expected " + count + " messages in " + topic + ", found " + end);
        });
        return read(topic, queueId);
    }

    /** Everything that the queue holds, once a message with this body is among it. */
    public List<String> awaitBody(String topic, int queueId, String body) throws Exception {
        return await(() -> {
            List<String> found = bodies(read(topic, queueId));
            assertTrue(found.contains(body), body + " is not among " + found);
            return found;
        });
    }

    public Reply queryOffset(String group, String topic, int queueId) throws Exception {
        return call(Request.onQueue(Code.QUERY_CONSUMER_OFFSET, topic, queueId).with("consumerGroup", group));
    }

    public void awaitOffset(String group, String topic, int queueId, long offset) throws Exception {
        eventually(() -> assertEquals(offset, queryOffset(group, topic, queueId).expect(Code.SUCCESS).number("offset")));
    }

    public void storeOffset(String group, String topic, int queueId, long offset) throws Exception {
        call(Request.onQueue(Code.UPDATE_CONSUMER_OFFSET, topic, queueId)
                        .with("consumerGroup", group)
                        .with("commitOffset", offset))
                .expect(Code.SUCCESS);
    }

    /** The client ids of a group, sorted. */
    public List<String> members(String group) throws Exception {
        Reply reply = call(new Request(Code.CONSUMER_LIST).with("consumerGroup", group)).expect(Code.SUCCESS);
        return reply.list("consumerIdList").stream().map(Object::toString).sorted().toList();
    }
}
