package apogee.interop.support;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assertions.fail;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;

/** A process of the broker under test, known by the directory that interop/node runs it in. */
public final class Node implements AutoCloseable {
    static final boolean APACHE = "apache".equals(System.getenv("INTEROP_BROKER"));

    // Apache's JVMs take every core while they start, and would starve the running cases.
    private static final Semaphore STARTING = new Semaphore(APACHE ? 1 : 8);

    final Map<String, String> environment = new HashMap<>();

    private final Path directory;
    private final List<String> flags;
    private Process process;

    private Node(Path directory, String... flags) {
        this.directory = directory;
        this.flags = List.of(flags);
    }

    /** The node that interop/run has started for all cases. */
    static Node shared() {
        return new Node(Path.of(environment("INTEROP_SHARED_NODE")));
    }

    /** A node that has not started yet. */
    static Node create(String... flags) throws IOException {
        return new Node(Files.createTempDirectory(Path.of(environment("INTEROP_SCRATCH")), "node-"), flags);
    }

    private static String environment(String name) {
        return Objects.requireNonNull(System.getenv(name), name + " is not set: start the suite with interop/run");
    }

    /** Starts the node, on the same ports and data as before if it has already run. */
    public void start() throws Exception {
        List<String> command = new ArrayList<>(List.of(environment("INTEROP_NODE"), directory.toString()));
        command.addAll(flags);
        Path output = directory.resolve("stdout.log");
        Path errors = directory.resolve("stderr.log");
        STARTING.acquire();
        try {
            ProcessBuilder builder = new ProcessBuilder(command);
            builder.environment().putAll(environment);
            process = builder
                    .redirectOutput(output.toFile())
                    .redirectError(ProcessBuilder.Redirect.appendTo(errors.toFile()))
                    .start();
            long deadline = System.nanoTime() + TimeUnit.MINUTES.toNanos(4);
            while (!Files.readString(output).contains("boot success")) {
                if (process.waitFor(20, TimeUnit.MILLISECONDS) || System.nanoTime() > deadline) {
                    fail("the node in " + directory + " did not start: " + Files.readString(errors));
                }
            }
        } finally {
            STARTING.release();
        }
    }

    /** Sends SIGTERM and expects a clean exit. */
    public void stop() throws InterruptedException {
        process.destroy();
        assertTrue(process.waitFor(2, TimeUnit.MINUTES), "the node in " + directory + " ignored SIGTERM");
        assertEquals(0, process.exitValue(), "exit status after SIGTERM");
    }

    /** Sends SIGKILL, also to the JVMs that Apache's script runs. */
    public void kill() {
        List<ProcessHandle> children = process.descendants().toList();
        children.forEach(ProcessHandle::destroyForcibly);
        process.destroyForcibly();
        process.onExit().join();
        // A dead child that nobody has reaped yet counts as alive, but has no command any more.
        while (children.stream().anyMatch(child -> child.isAlive() && child.info().command().isPresent())) {
            Thread.onSpinWait();
        }
    }

    public void restartAfter(Stop how) throws Exception {
        if (how == Stop.SIGTERM) {
            stop();
        } else {
            kill();
        }
        start();
    }

    public String nameServerAddress() throws IOException {
        return address(0);
    }

    public String brokerAddress() throws IOException {
        return address(1);
    }

    private String address(int index) throws IOException {
        String host = flags.contains("::1") ? "[::1]" : "127.0.0.1";
        return host + ":" + Files.readString(directory.resolve("ports")).trim().split(" ")[index];
    }

    @Override
    public void close() {
        if (process != null) {
            kill();
        }
    }

    /** The two ways in which a node goes down. */
    public enum Stop {
        SIGTERM,
        SIGKILL
    }
}
