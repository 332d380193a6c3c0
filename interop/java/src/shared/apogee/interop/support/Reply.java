package apogee.interop.support;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;

/** The answer to a {@link Request}. */
public record Reply(RemotingCommand command) {
    public int code() {
        return command.getCode();
    }

    public Reply expect(int code) {
        assertEquals(code, code(), "response code, with the remark: " + command.getRemark());
        return this;
    }

    public String field(String name) {
        assertNotNull(command.getExtFields(), "the reply has no fields");
        String value = command.getExtFields().get(name);
        assertNotNull(value, "the reply lacks " + name);
        return value;
    }

    public long number(String name) {
        return Long.parseLong(field(name));
    }

    public List<MessageExt> messages() {
        return command.getBody() == null ? List.of() : MessageDecoder.decodes(ByteBuffer.wrap(command.getBody()));
    }

    /** The array under a key of the JSON body. */
    public List<?> list(String key) {
        return (List<?>) RemotingSerializable.decode(command.getBody(), Map.class).get(key);
    }
}
