package apogee.interop;

import static apogee.interop.support.Messages.bodies;
import static apogee.interop.support.Messages.message;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.Await;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Request;
import java.io.IOException;
import java.net.Socket;
import java.net.SocketException;
import java.nio.ByteBuffer;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** A broken frame costs its sender the connection, and nobody else anything. */
class BadFrameTest extends InteropCase {
    @BeforeEach
    void createTopic() throws Exception {
        broker.createTopic(topic, 1);
    }

    @Test
    void frameOverTheLimit() throws Exception {
        assertClosesConnection(ByteBuffer.allocate(8).putInt(Integer.MAX_VALUE - 8).putInt(2));
    }

    @Test
    void headerLongerThanItsFrame() throws Exception {
        assertClosesConnection(ByteBuffer.allocate(12).putInt(8).putInt(1000).putInt(0));
    }

    @Test
    void headerThatIsNotJson() throws Exception {
        assertClosesConnection(ByteBuffer.allocate(12).putInt(8).putInt(4).put("{{{{".getBytes(UTF_8)));
    }

    @Test
    void unknownHeaderEncoding() throws Exception {
        assertClosesConnection(ByteBuffer.allocate(10).putInt(6).putInt(0x07000002).put("{}".getBytes(UTF_8)));
    }

    @Test
    void truncatedSendStoresNothing() throws Exception {
        ByteBuffer frame = Request.send(message(topic, "cut short"), 0).toCommand().encode();
        try (Socket socket = connect()) {
            socket.getOutputStream().write(frame.array(), 0, frame.limit() - 1);
            broker.append(0, message(topic, "meanwhile"));
            socket.shutdownOutput();
            assertClosed(socket);
        }

        assertEquals(List.of("meanwhile"), bodies(broker.read(topic, 0)));
    }

    private void assertClosesConnection(ByteBuffer frame) throws Exception {
        try (Socket socket = connect()) {
            socket.getOutputStream().write(frame.array());
            // Apache looks at the first bytes for TLS or a proxy preamble, and waits until it has enough.
            socket.getOutputStream().write(new byte[16]);
            assertClosed(socket);
        } catch (SocketException reset) {
            assertTrue(reset.getMessage().matches(".*(reset|Broken pipe).*"), reset.toString());
        }
        broker.append(0, message(topic, "undisturbed"));
        assertEquals(List.of("undisturbed"), bodies(broker.read(topic, 0)));
    }

    private Socket connect() throws IOException {
        Socket socket = new Socket("127.0.0.1", broker.port());
        socket.setSoTimeout(Await.DEADLINE_MILLIS);
        return socket;
    }

    /** Reads past any error reply, and times out if the connection stays open. */
    private static void assertClosed(Socket socket) throws IOException {
        try {
            socket.getInputStream().readAllBytes();
        } catch (SocketException reset) {
            assertTrue(reset.getMessage().contains("reset"), reset.toString());
        }
    }
}
