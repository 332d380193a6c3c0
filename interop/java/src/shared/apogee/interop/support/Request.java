package apogee.interop.support;

import java.util.HashMap;
import java.util.Map;
import org.apache.rocketmq.common.MQVersion;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/** One request, field by field. */
public final class Request {
    private final int code;
    private final HashMap<String, String> fields = new HashMap<>();
    private byte[] body;
    private SerializeType encoding = SerializeType.JSON;

    public Request(int code) {
        this.code = code;
    }

    public static Request send(Message message, int queueId) {
        return new Request(Code.SEND)
                .with("producerGroup", "raw-producer")
                .with("topic", message.getTopic())
                .with("defaultTopic", "TBW102")
                .with("defaultTopicQueueNums", 4)
                .with("queueId", queueId)
                .with("sysFlag", 0)
                .with("bornTimestamp", System.currentTimeMillis())
                .with("flag", message.getFlag())
                .with("properties", MessageDecoder.messageProperties2String(message.getProperties()))
                .body(message.getBody());
    }

    /** A pull that carries its own subscription and is answered at once. */
    public static Request pull(String group, String topic, int queueId, long offset) {
        return onQueue(Code.PULL, topic, queueId)
                .with("consumerGroup", group)
                .with("queueOffset", offset)
                .with("maxMsgNums", 32)
                .with("sysFlag", 4)
                .with("commitOffset", 0)
                .with("suspendTimeoutMillis", 0)
                .with("subscription", "*")
                .with("expressionType", "TAG")
                .with("subVersion", 0);
    }

    public static Request createTopic(String topic, int queues) {
        return new Request(Code.CREATE_TOPIC)
                .with("topic", topic)
                .with("defaultTopic", "TBW102")
                .with("readQueueNums", queues)
                .with("writeQueueNums", queues)
                .with("perm", 6)
                .with("topicFilterType", "SINGLE_TAG")
                .with("topicSysFlag", 0)
                .with("order", false);
    }

    public static Request onQueue(int code, String topic, int queueId) {
        return new Request(code).with("topic", topic).with("queueId", queueId);
    }

    public Request with(String name, Object value) {
        fields.put(name, value.toString());
        return this;
    }

    /** Lets the broker hold this pull. */
    public Request heldFor(long millis) {
        return with("sysFlag", 2 | 4).with("suspendTimeoutMillis", millis);
    }

    public Request body(byte[] body) {
        this.body = body;
        return this;
    }

    public Request json(Map<String, ?> body) {
        return body(RemotingSerializable.encode(body));
    }

    public Request encoded(SerializeType encoding) {
        this.encoding = encoding;
        return this;
    }

    public RemotingCommand toCommand() {
        RemotingCommand command = RemotingCommand.createRequestCommand(code, null);
        command.setVersion(MQVersion.CURRENT_VERSION);
        command.setExtFields(new HashMap<>(fields));
        command.setBody(body);
        command.setSerializeTypeCurrentRPC(encoding);
        return command;
    }
}
