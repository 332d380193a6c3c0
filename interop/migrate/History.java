import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;

/** What the brokers acknowledged, held against what the consumers got. */
final class History {
    private final Set<String> acknowledged = new HashSet<>();
    private final Set<String> arrived = new HashSet<>();
    private final Map<String, Long> nextOfKey = new HashMap<>();
    private final List<String> faults = new ArrayList<>();

    synchronized void acknowledge(String body) {
        acknowledged.add(body);
    }

    synchronized void arrive(String body) {
        if (body.startsWith("rollback")) {
            fault(body + " was delivered");
        }
        arrived.add(body);
    }

    /** A message may come again, but none before all that precede it. */
    synchronized void arriveInOrder(String body) {
        String[] keyAndNumber = body.split(" ");
        long number = Long.parseLong(keyAndNumber[1]);
        long next = nextOfKey.getOrDefault(keyAndNumber[0], 0L);
        if (number > next) {
            fault(body + " overtook number " + next);
        }
        nextOfKey.put(keyAndNumber[0], Math.max(next, number + 1));
        arrive(body);
    }

    synchronized void fault(String description) {
        faults.add(description);
    }

    synchronized Set<String> missing() {
        Set<String> missing = new TreeSet<>(acknowledged);
        missing.removeAll(arrived);
        return missing;
    }

    synchronized String verdict() {
        if (!faults.isEmpty() || !missing().isEmpty()) {
            return "faults: " + faults + "; lost: " + missing();
        }
        return "ok all " + acknowledged.size() + " acknowledged messages arrived, and none out of order";
    }
}
