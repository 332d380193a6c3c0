package apogee.interop.support;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Collection;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;

/** Builds messages and reads their bodies as text. */
public final class Messages {
    private Messages() {}

    public static Message message(String topic, String body) {
        return new Message(topic, body.getBytes(UTF_8));
    }

    public static Message message(String topic, String tag, String body) {
        return new Message(topic, tag, body.getBytes(UTF_8));
    }

    /** Sets any property, also one that the client reserves for itself. */
    public static Message withProperty(Message message, String name, Object value) {
        MessageAccessor.putProperty(message, name, value.toString());
        return message;
    }

    public static String body(Message message) {
        return new String(message.getBody(), UTF_8);
    }

    public static List<String> bodies(Collection<? extends Message> messages) {
        return messages.stream().map(Messages::body).toList();
    }

    /** Distinct bodies whose text order is also their numeric order. */
    public static List<String> numbered(String prefix, int count) {
        return IntStream.range(0, count).mapToObj(number -> "%s-%04d".formatted(prefix, number)).toList();
    }

    public static List<String> sorted(Collection<String> bodies) {
        return bodies.stream().sorted().toList();
    }

    /** Bytes that compression cannot shrink. */
    public static byte[] randomBytes(int length) {
        byte[] bytes = new byte[length];
        new Random(length).nextBytes(bytes);
        return bytes;
    }
}
