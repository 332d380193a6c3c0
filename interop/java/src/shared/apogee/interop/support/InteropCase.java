package apogee.interop.support;

import java.io.IOException;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;

/**
 * Base of every case. Cases run concurrently on one shared node, kept apart by names of their own.
 * Whatever a case starts through this class is stopped after it.
 */
public abstract class InteropCase {
    private static final AtomicInteger NAMES = new AtomicInteger();
    // Lets a run reuse a node that earlier runs have written to.
    private static final String RUN = Long.toString(System.currentTimeMillis(), 36);

    private final Deque<AutoCloseable> resources = new ArrayDeque<>();

    protected final String topic = unique("topic");
    protected final String group = unique("group");

    /** Stock clients of the node in use. */
    protected Clients clients;
    /** Single requests to the broker in use, for what a stock client hides or refuses to send. */
    protected Broker broker;

    public static String unique(String prefix) {
        return prefix + "-" + RUN + "-" + NAMES.incrementAndGet();
    }

    @BeforeEach
    void useSharedNode() throws Exception {
        use(Node.shared());
    }

    /** Starts a node for this case alone, and points {@link #clients} and {@link #broker} at it. */
    protected Node useOwnNode(String... flags) throws Exception {
        return use(startNode(flags));
    }

    private Node use(Node node) throws IOException {
        clients = clientsOf(node.nameServerAddress());
        broker = clients.broker(node.brokerAddress());
        return node;
    }

    protected Node startNode(String... flags) throws Exception {
        Node node = closeLater(Node.create(flags));
        node.start();
        return node;
    }

    /** Starts this release of Apache RocketMQ, whichever broker is under test. */
    protected Node startApache(String release, String... flags) throws Exception {
        Node node = closeLater(Node.create(flags));
        node.environment.putAll(Map.of("INTEROP_BROKER", "apache", "ROCKETMQ_VERSION", release, "BROKER_HEAP", "512m"));
        node.start();
        return node;
    }

    protected Clients clientsOf(String nameServers) {
        return closeLater(new Clients(nameServers));
    }

    protected <T extends AutoCloseable> T closeLater(T resource) {
        resources.push(resource);
        return resource;
    }

    /** A queue of {@link #topic}. */
    protected MessageQueue queue(int queueId) {
        return new MessageQueue(topic, Broker.NAME, queueId);
    }

    @AfterEach
    void closeResources() throws Exception {
        while (!resources.isEmpty()) {
            resources.pop().close();
        }
    }
}
