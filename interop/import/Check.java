import java.util.Objects;
import java.util.concurrent.TimeUnit;

/** Assertions, and waiting for one to hold. */
final class Check {
    static final int DEADLINE_MILLIS = 120_000;

    interface Step {
        void take() throws Exception;
    }

    private Check() {}

    static void that(boolean holds, String what) {
        if (!holds) {
            throw new AssertionError(what);
        }
    }

    static void equal(Object expected, Object found) {
        that(Objects.equals(expected, found), "expected " + expected + "\n but found " + found);
    }

    static void eventually(Step step) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(DEADLINE_MILLIS);
        while (true) {
            try {
                step.take();
                return;
            } catch (Exception | AssertionError failure) {
                if (System.nanoTime() - deadline > 0) {
                    throw failure;
                }
                Thread.sleep(100);
            }
        }
    }
}
