import java.util.List;
import java.util.stream.IntStream;

/** What the loads of the brokers' suite share. Each prints lines of WHAT WHO TOPIC KEY NUMBER. */
final class Report {
    private static final long PAUSE_MILLIS = 100;
    private static volatile boolean producing = true;

    interface Send {
        void send(String body) throws Exception;
    }

    private Report() {}

    /** Sends numbered messages of one key, each once, until {@link #produceUntilInputEnds} returns. */
    static void repeat(String topic, String key, Send send) {
        new Thread(() -> {
            for (long number = 0; producing; number++) {
                String body = key + " " + number;
                try {
                    Thread.sleep(PAUSE_MILLIS);
                    send.send(body);
                    print("acknowledged", "-", topic, body);
                } catch (Exception failure) {
                    print("failed", "-", topic, body);
                }
            }
        }).start();
    }

    static void print(String what, String who, String topic, String body) {
        System.out.println(String.join(" ", what, who, topic, body));
    }

    /** Waits for the last of these numbers, and fails unless the consumer has had just these, in order. */
    static void expect(String who, List<Integer> seen, int first, int end) throws InterruptedException {
        long deadline = System.currentTimeMillis() + 90_000;
        while (!seen.contains(end - 1) && System.currentTimeMillis() < deadline) {
            Thread.sleep(PAUSE_MILLIS);
        }
        if (!seen.equals(IntStream.range(first, end).boxed().toList())) {
            throw new AssertionError(who + " got " + seen + ", not those from " + first + " to " + (end - 1));
        }
    }

    /** The clients' threads would keep the process alive. */
    static void exitOnFailure() {
        Thread.currentThread().setUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            System.exit(1);
        });
    }

    /** Consumers go on after that. */
    static void produceUntilInputEnds() throws Exception {
        System.in.readAllBytes();
        producing = false;
        Thread.currentThread().join();
    }
}
