import java.nio.file.Files;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.FutureTask;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/** Gives Apache one of everything, both finished and unfinished, and remembers what it answered. */
final class History {
    /** Long enough to be pending at the stop. On a slow machine it is not, and all checks still hold. */
    static final long SOON_MILLIS = 8_000;
    static final int CONSUMED = 7;
    private static final long HOUR_MILLIS = 3_600_000;
    private static final int SOON_LEVEL = 5;

    /** The two queues of orders, as Apache served them. */
    final List<List<MessageExt>> orders = new ArrayList<>();
    /** By key. */
    final Map<String, SendResult> results = new HashMap<>();
    /** The keys that were acknowledged while Apache was being stopped, in order. */
    final List<String> streamed = new CopyOnWriteArrayList<>();
    MessageExt heldJob;
    private final Site site;
    private final Clients clients;

    History(Site site, Clients clients) {
        this.site = site;
        this.clients = clients;
    }

    void write() throws Exception {
        configure();
        // The first record has position zero, and this one must wait there.
        delay("delay-far", SOON_LEVEL + 1);
        transact("undecided", LocalTransactionState.UNKNOW);
        if (site.isVersion5()) {
            schedule("timer-far", HOUR_MILLIS);
            schedule("timer-far-recalled", HOUR_MILLIS);
            clients.producer.recallMessage("later", results.get("timer-far-recalled").getRecallHandle());
            failJobs();
        }
        sendOrders();
        clients.send(Clients.message("gone", "deleted"));
        clients.admin.deleteTopicInBroker(Set.of(site.broker()), "gone");
        Check.eventually(() -> Check.that(clients.checked.contains("undecided"), "no check came"));
        Check.eventually(() -> Check.that(
                Files.readString(site.store().resolve("config/consumerOffset.json")).contains("orders@shipping"),
                "the offsets are not on file"));
        if (site.isVersion5()) {
            Check.eventually(() -> Check.equal(2, clients.read("%RETRY%workers_jobs", 0).size()));
            Check.eventually(() -> Check.that(hasRolled("timer-far"), "the timer did not roll"));
        }
        writeWhatApacheHasNoTimeToNote();
    }

    /** Stops Apache in the middle of a stream of sends. */
    void end(boolean isKilled) throws Exception {
        Thread sender = new Thread(new FutureTask<Void>(() -> {
            while (true) {
                String key = "stream-" + streamed.size();
                clients.send(Clients.message("stream", key));
                streamed.add(key);
            }
        }));
        sender.start();
        Check.eventually(() -> Check.that(!streamed.isEmpty(), "the stream did not begin"));
        site.stopApache(isKilled);
        // Its last send may still wait for an answer.
        sender.interrupt();
        sender.join();
    }

    private boolean hasRolled(String key) throws Exception {
        return clients.read("rmq_sys_wheel_timer", 0).stream()
                .anyMatch(timer -> key.equals(timer.getKeys()) && timer.getProperty("TIMER_ROLL_TIMES") != null);
    }

    private void configure() throws Exception {
        TopicConfig typed = new TopicConfig("orders", 2, 2, 6);
        typed.setAttributes(site.isVersion5() ? Map.of("+message.type", "NORMAL") : Map.of());
        clients.admin.createAndUpdateTopicConfig(site.broker(), typed);
        clients.admin.createAndUpdateTopicConfig(site.broker(), new TopicConfig("archive", 3, 2, 4));
        for (String topic : List.of("later", "payments", "jobs", "stream", "gone")) {
            clients.admin.createAndUpdateTopicConfig(site.broker(), new TopicConfig(topic, 1, 1, 6));
            Check.eventually(() -> clients.producer.fetchPublishMessageQueues(topic));
        }
        for (String name : List.of("shipping", "workers", "ledger")) {
            SubscriptionGroupConfig group = new SubscriptionGroupConfig();
            group.setGroupName(name);
            group.setRetryMaxTimes(name.length());
            group.setConsumeMessageOrderly(name.equals("ledger"));
            clients.admin.createAndUpdateSubscriptionGroupConfig(site.broker(), group);
        }
        if (site.isVersion5()) {
            clients.admin.setMessageRequestMode(
                    site.broker(), "jobs", "workers", MessageRequestMode.POP, 2, Check.DEADLINE_MILLIS);
        }
    }

    private void sendOrders() throws Exception {
        Random random = new Random(1);
        for (int number = 0; number < 40; number++) {
            Message order = Clients.message("orders", "order-" + number);
            // Most are large enough to be compressed.
            order.setBody(new byte[1 + random.nextInt(30_000)]);
            random.nextBytes(order.getBody());
            order.setFlag(number);
            order.putUserProperty("city", "Z\u00fcrich");
            results.put(order.getKeys(), clients.producer.send(order, Clients.queue("orders", number % 2)));
        }
        clients.producer.send(
                List.of(Clients.message("orders", "batch-1"), Clients.message("orders", "batch-2")),
                Clients.queue("orders", 0));
        Check.eventually(() -> Check.equal(22, clients.read("orders", 0).size()));
        for (int queue = 0; queue < 2; queue++) {
            orders.add(clients.read("orders", queue));
            clients.admin.updateConsumeOffset(site.broker(), "shipping", Clients.queue("orders", queue), CONSUMED);
        }
        sendBack(0, -1);
    }

    /** Of three jobs one is done, and two go to the retry topic. */
    private void failJobs() throws Exception {
        List<MessageExt> jobs = sendAndPop(List.of("job-done", "job-failed-1", "job-failed-2"), HOUR_MILLIS);
        clients.acknowledge(jobs.get(0));
        clients.fail(jobs.get(1));
        clients.fail(jobs.get(2));
    }

    private void writeWhatApacheHasNoTimeToNote() throws Exception {
        delay("delay-fired", 1);
        sendBack(1, 1);
        if (site.isVersion5()) {
            schedule("timer-fired", 1000);
        }
        Check.eventually(() -> Check.equal(site.isVersion5() ? 2 : 1, clients.read("later", 0).size()));
        Check.eventually(() -> Check.equal(1, clients.read("%RETRY%shipping", 0).size()));
        if (site.isVersion5()) {
            List<MessageExt> jobs = sendAndPop(List.of("job-done-late", "job-held"), HOUR_MILLIS);
            clients.acknowledge(jobs.get(0));
            heldJob = jobs.get(1);
            sendAndPop(List.of("job-abandoned"), SOON_MILLIS);
            Check.eventually(() -> Check.equal(1, clients.pop(1, SOON_MILLIS).size()));
            clients.send(Clients.message("jobs", "job-new"));
            schedule("timer-soon", SOON_MILLIS);
        }
        delay("delay-soon", SOON_LEVEL);
        sendBack(2, SOON_LEVEL);
        transact("rolled-back", LocalTransactionState.ROLLBACK_MESSAGE);
        transact("committed", LocalTransactionState.COMMIT_MESSAGE);
        Check.eventually(() -> Check.equal(List.of("committed"), Clients.keys(clients.read("payments", 0))));
    }

    private List<MessageExt> sendAndPop(List<String> keys, long invisibleMillis) throws Exception {
        for (String key : keys) {
            clients.send(Clients.message("jobs", key));
        }
        Check.eventually(() -> Check.that(Clients.keys(clients.read("jobs", 0)).containsAll(keys), "jobs"));
        List<MessageExt> jobs = clients.pop(keys.size(), invisibleMillis);
        Check.equal(keys, Clients.keys(jobs));
        return jobs;
    }

    private void sendBack(int offset, int level) throws Exception {
        clients.api.consumerSendMessageBack(
                site.broker(), Site.BROKER, orders.get(0).get(offset), "shipping", level, Check.DEADLINE_MILLIS, 16);
    }

    private void delay(String key, int level) throws Exception {
        Message message = Clients.message("later", key);
        message.setDelayTimeLevel(level);
        results.put(key, clients.send(message));
    }

    private void schedule(String key, long millis) throws Exception {
        Message message = Clients.message("later", key);
        message.setDelayTimeMs(millis);
        results.put(key, clients.send(message));
    }

    private void transact(String key, LocalTransactionState outcome) throws Exception {
        clients.producer.sendMessageInTransaction(Clients.message("payments", key), outcome);
    }
}
