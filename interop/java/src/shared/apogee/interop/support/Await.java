package apogee.interop.support;

import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;

/** Waits for conditions. The deadline is generous, since only a failing case reaches it. */
public final class Await {
    public static final int DEADLINE_MILLIS = 60_000;

    /** Assertions that may not hold yet. */
    public interface Check {
        void run() throws Exception;
    }

    private Await() {}

    /** Repeats the check until it passes, and fails with its last complaint. */
    public static void eventually(Check check) throws Exception {
        await(() -> {
            check.run();
            return null;
        });
    }

    /** Repeats the attempt until it returns without throwing. */
    public static <T> T await(Callable<T> attempt) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(DEADLINE_MILLIS);
        while (true) {
            try {
                return attempt.call();
            } catch (AssertionError | Exception failure) {
                if (failure instanceof InterruptedException || System.nanoTime() > deadline) {
                    throw failure;
                }
            }
            Thread.sleep(50);
        }
    }

    public static <T> T result(Future<T> future) throws Exception {
        return future.get(DEADLINE_MILLIS, TimeUnit.MILLISECONDS);
    }

    /** For cases about time itself: returns once the wall clock is beyond the instant. */
    public static void clockPasses(long epochMillis) throws InterruptedException {
        while (System.currentTimeMillis() <= epochMillis) {
            Thread.sleep(5);
        }
    }
}
