package apogee.grpc;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** A node of {@code interop/node}: the one that cases share, or one of a case's own. */
final class Node {
    static final boolean APACHE = "apache".equals(System.getenv("INTEROP_BROKER"));
    static final Node SHARED = new Node(null, List.of(), Integer.parseInt(System.getenv("INTEROP_PORT")));

    private final Path directory;
    private final List<String> flags;
    private int port;
    private Process process;

    private Node(Path directory, List<String> flags, int port) {
        this.directory = directory;
        this.flags = flags;
        this.port = port;
    }

    static Node prepare(String... flags) throws IOException {
        Path directory = Files.createTempDirectory(Path.of(System.getenv("INTEROP_SCRATCH")), "node");
        return new Node(directory, List.of(flags), 0);
    }

    void start() throws Exception {
        List<String> command = new ArrayList<>(List.of(System.getenv("INTEROP_NODE"), directory.toString()));
        command.addAll(flags);
        process = new ProcessBuilder(command).redirectErrorStream(true).redirectOutput(directory.resolve("log").toFile()).start();
        SdkCase.eventually(() -> assertTrue(log().contains("boot success"), log()));
        port = Integer.parseInt(Files.readString(directory.resolve("ports")).split(" ")[0]);
    }

    void kill() throws InterruptedException {
        // Apache's processes are children of the script.
        List<ProcessHandle> children = process.descendants().toList();
        process.destroyForcibly().waitFor();
        children.forEach(ProcessHandle::destroyForcibly);
    }

    String log() throws IOException {
        return Files.readString(directory.resolve("log"));
    }

    int port() {
        return port;
    }

    int grpcPort() {
        return port + 7;
    }

    String nameServer() {
        return "127.0.0.1:" + port;
    }

    /** Creates a topic and a group of one name. The options are those of {@code interop/grpc/create}. */
    void create(String name, String type, String... options) throws Exception {
        List<String> command = new ArrayList<>(List.of(System.getenv("INTEROP_CREATE"), "" + port, name, type));
        command.addAll(List.of(options));
        assertEquals(0, new ProcessBuilder(command).inheritIO().start().waitFor());
    }
}
