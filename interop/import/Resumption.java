import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONObject;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/** Checks that Apogee finishes what Apache left unfinished, and repeats nothing else. */
final class Resumption {
    private final Site site;
    private final Clients clients;
    private final History history;
    private final boolean wasKilled;

    Resumption(Site site, Clients clients, History history, boolean wasKilled) {
        this.site = site;
        this.clients = clients;
        this.history = history;
        this.wasKilled = wasKilled;
    }

    void check(String report) throws Exception {
        checkReport(JSON.parseObject(report));
        checkSettings();
        checkMessages();
        checkTransactions();
        checkConsumer();
        checkTimers();
        if (site.isVersion5()) {
            checkPops();
        }
    }

    /** The imported messages and the new ones are one log. */
    void checkRestart() throws Exception {
        List<MessageExt> orders = clients.read("orders", 0);
        Check.equal(describe(history.orders.get(0)), describe(orders.subList(0, 22)));
        Check.equal(List.of("order-new"), Clients.keys(orders.subList(22, orders.size())));
        checkPayments();
        checkFired();
        // Apache's recall handle took the other.
        Check.equal(List.of("delay-far"), site.timers());
    }

    private void checkReport(JSONObject report) {
        Check.equal(Site.BROKER, report.getString("broker_name"));
        Check.equal(Site.CLUSTER, report.getString("cluster"));
        Check.equal(!wasKilled, report.getBoolean("stopped_cleanly"));
        Check.that(report.getJSONArray("left").contains(JSONObject.of("kind", "messages", "topic", "gone", "count", 1)),
                "the deleted topic is not listed: " + report);
        JSONObject taken = report.getJSONObject("taken");
        Check.that(taken.getIntValue("pending_delays") >= 1, "no delay is pending");
        Check.equal(1, taken.getIntValue("dead_letters"));
    }

    private void checkSettings() throws Exception {
        TopicConfig archive = clients.admin.examineTopicConfig(site.broker(), "archive");
        Check.equal(List.of(3, 2, 4),
                List.of(archive.getReadQueueNums(), archive.getWriteQueueNums(), archive.getPerm()));
        SubscriptionGroupConfig ledger = clients.admin.examineSubscriptionGroupConfig(site.broker(), "ledger");
        Check.equal("ledger".length(), ledger.getRetryMaxTimes());
        if (site.isVersion5()) {
            Check.that(ledger.isConsumeMessageOrderly(), "the group is not orderly");
            Check.equal(Map.of("message.type", "NORMAL"),
                    clients.admin.examineTopicConfig(site.broker(), "orders").getAttributes());
        }
    }

    private void checkMessages() throws Exception {
        for (int queue = 0; queue < 2; queue++) {
            Check.equal(describe(history.orders.get(queue)), describe(clients.read("orders", queue)));
        }
        for (Map.Entry<String, SendResult> sent : history.results.entrySet()) {
            SendResult result = sent.getValue();
            String topic = result.getMessageQueue().getTopic();
            Check.equal(sent.getKey(), clients.admin.viewMessage(topic, result.getOffsetMsgId()).getKeys());
        }
        Check.equal(List.of("order-9"),
                Clients.keys(clients.admin.queryMessage("orders", "order-9", 8, 0, Long.MAX_VALUE).getMessageList()));
        List<MessageExt> orders = history.orders.get(1);
        long time = orders.get(10).getStoreTimestamp();
        Check.equal(orders.stream().filter(order -> order.getStoreTimestamp() < time).count(),
                clients.admin.searchOffset(Clients.queue("orders", 1), time));
        Check.equal(List.of("order-0"), Clients.keys(clients.read("%DLQ%shipping", 0)));
        List<String> streamed = clients.read("stream", 0).stream().map(MessageExt::getKeys).toList();
        // One more may have been stored without an answer.
        Check.that(streamed.size() <= history.streamed.size() + 1, "too many in " + streamed);
        Check.equal(history.streamed, streamed.stream().limit(history.streamed.size()).toList());
        Check.equal(22L, clients.send(Clients.message("orders", "order-new")).getQueueOffset());
    }

    private void checkTransactions() throws Exception {
        // This also tells the broker that the producer is there to be asked.
        clients.producer.sendMessageInTransaction(
                Clients.message("payments", "new"), LocalTransactionState.COMMIT_MESSAGE);
        Check.eventually(this::checkPayments);
    }

    private void checkPayments() throws Exception {
        Check.equal(List.of("committed", "new", "undecided"), Clients.keys(clients.read("payments", 0)));
    }

    private void checkConsumer() throws Exception {
        List<MessageExt> owed = new ArrayList<>(history.orders.get(0).subList(1, 3));
        history.orders.forEach(queue -> owed.addAll(queue.subList(History.CONSUMED, queue.size())));
        owed.add(clients.read("orders", 0).get(22));
        consume("shipping", "orders", keys -> keys.equals(Clients.keys(owed)));
        Check.equal(List.of("order-2", "order-4"), Clients.keys(clients.read("%RETRY%shipping", 0)));
    }

    /** Whatever fired again would come before the last of these. */
    private void checkFired() throws Exception {
        List<String> owed = site.isVersion5()
                ? List.of("delay-fired", "delay-soon", "timer-fired", "timer-soon")
                : List.of("delay-fired", "delay-soon");
        Check.equal(owed, Clients.keys(clients.read("later", 0)));
    }

    private void checkTimers() throws Exception {
        Check.eventually(this::checkFired);
        for (MessageExt message : clients.read("later", 0)) {
            long waited = message.getStoreTimestamp() - message.getBornTimestamp();
            Check.that(!message.getKeys().endsWith("-soon") || waited >= History.SOON_MILLIS, "early: " + message);
        }
        List<String> far = site.isVersion5() ? List.of("delay-far", "timer-far") : List.of("delay-far");
        Check.eventually(() -> Check.equal(far, site.timers()));
        if (site.isVersion5()) {
            clients.producer.recallMessage("later", history.results.get("timer-far").getRecallHandle());
        }
    }

    private void checkPops() throws Exception {
        List<String> owed = List.of("job-abandoned", "job-failed-1", "job-failed-2", "job-new");
        List<MessageExt> popped = consume("workers", "jobs", keys -> keys.containsAll(owed));
        Check.that(popped.stream().allMatch(job -> job.getProperty("POP_CK") != null), "the group pulls");
        // After a kill, only what was popped since the offsets were last written may come as well.
        Check.that(!Clients.keys(popped).contains("job-done"), "an acknowledged job came again");
        if (!wasKilled) {
            Check.equal(owed, Clients.keys(popped));
            Check.equal(List.of(1, 2), popped.stream().filter(job -> job.getKeys().startsWith("job-failed"))
                    .map(MessageExt::getReconsumeTimes).sorted().toList());
            // Apache's receipt still counts.
            clients.acknowledge(history.heldJob);
        }
    }

    /** Runs a push consumer, which pulls or pops as the broker tells it, until it has these keys. */
    private List<MessageExt> consume(String group, String topic, Predicate<List<String>> isAll) throws Exception {
        List<MessageExt> consumed = new CopyOnWriteArrayList<>();
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group);
        consumer.setNamesrvAddr(site.nameServer());
        consumer.setInstanceName(group + site.broker());
        consumer.setMqClientApiTimeout(Check.DEADLINE_MILLIS);
        consumer.setClientRebalance(!group.equals("workers"));
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            consumed.addAll(messages);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        try {
            Check.eventually(() -> Check.that(
                    isAll.test(Clients.keys(consumed)), group + " consumed " + Clients.keys(consumed)));
        } finally {
            consumer.shutdown();
        }
        return consumed;
    }

    private static List<List<Object>> describe(List<MessageExt> messages) {
        return messages.stream().map(message -> {
            Map<String, String> properties = new TreeMap<>(message.getProperties());
            properties.keySet().removeAll(List.of("MIN_OFFSET", "MAX_OFFSET"));
            return List.<Object>of(
                    message.getQueueOffset(), message.getCommitLogOffset(), message.getMsgId(), message.getFlag(),
                    message.getBornTimestamp(), message.getBornHost(), message.getStoreTimestamp(),
                    message.getBodyCRC(), Arrays.hashCode(message.getBody()), properties);
        }).toList();
    }
}
