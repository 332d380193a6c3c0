import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.Predicate;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * An application on Apache's client, which lives through a migration. It takes a command a line, and
 * answers each with "ok" on descriptor 3, since the 4.9 client logs to standard output. The first word
 * of a message's body says what is to become of it.
 */
public class Load {
    private static final int KEYS = 4;
    private static final int PAUSE_MILLIS = 100;
    /** In place of the client's 30 s and 5 s. */
    private static final int REFRESH_MILLIS = 400;
    private static final int PATIENCE_MILLIS = 120_000;

    final History history = new History();
    private final TransactionMQProducer producer = new TransactionMQProducer("billing");
    private final List<DefaultMQPushConsumer> consumers = new CopyOnWriteArrayList<>();
    /** Held for reading during each send. */
    private final ReadWriteLock sending = new ReentrantReadWriteLock(true);
    private volatile CountDownLatch ledgerGate = new CountDownLatch(0);
    private volatile CountDownLatch gate = new CountDownLatch(0);
    private volatile boolean producing = true;
    private String nameServers;
    private long ledgerEntries;

    interface Step {
        void take(long number) throws Exception;
    }

    public static void main(String[] arguments) throws Exception {
        new Load().obey(arguments[0]);
    }

    final void obey(String firstNameServers) throws Exception {
        nameServers = firstNameServers;
        try (BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
                PrintStream answers = new PrintStream("/dev/fd/3", StandardCharsets.UTF_8)) {
            startProducer();
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                String[] words = line.split(" ");
                switch (words[0]) {
                    case "start" -> start(words[1]);
                    case "hold" -> hold(words[1]);
                    case "release" -> release(words[1].equals("ledger") ? ledgerGate : gate);
                    case "consume" -> start(consumer(words[1], words[1], message -> true));
                    case "name-servers" -> moveTo(words[1]);
                    case "finish" -> finish();
                    default -> throw new IllegalArgumentException(line);
                }
                answers.println(producing ? "ok" : history.verdict());
                answers.flush();
            }
        } catch (Exception failure) {
            failure.printStackTrace();
        }
        Runtime.getRuntime().halt(1);
    }

    void start(String broker) throws Exception {
        DefaultMQPushConsumer shop = consumer("shop", "orders", message ->
                !text(message).startsWith("poison") && !(text(message).startsWith("flaky") && message.getReconsumeTimes() == 0));
        shop.setMaxReconsumeTimes(1);
        start(shop);
        start(consumer("sleeper", "held", this::passGate));
        DefaultMQPushConsumer books = consumer("books", "ledger");
        books.registerMessageListener((MessageListenerOrderly) (entries, context) -> {
            await(ledgerGate);
            entries.forEach(entry -> history.arriveInOrder(text(entry)));
            return ConsumeOrderlyStatus.SUCCESS;
        });
        start(books);

        repeat(this::sendOrders);
        repeat(number -> sendLedgerEntry());
        new Thread(this::commitOffsets).start();
    }

    /** Gives the broker what no time takes away. */
    void hold(String unreadTopic) throws Exception {
        ledgerGate = new CountDownLatch(1);
        gate = new CountDownLatch(1);
        send(message("held", "held " + unreadTopic));
        send(message(unreadTopic, "unread " + unreadTopic));
        transact("undecided " + unreadTopic);
        for (int index = 0; index < KEYS; index++) {
            while (!sendLedgerEntry()) {
                Thread.sleep(PAUSE_MILLIS);
            }
        }
    }

    /** Routes are refreshed first, so that the test needs no long settling time on a slow machine. */
    private void release(CountDownLatch released) {
        sending.writeLock().lock();
        instance().updateTopicRouteInfoFromNameServer();
        sending.writeLock().unlock();
        released.countDown();
    }

    private void moveTo(String address) {
        nameServers = address;
        instance().getMQClientAPIImpl().updateNameServerAddressList(address);
    }

    /** A poisoned message has arrived when it is a dead letter on the last broker. */
    private void finish() throws Exception {
        sending.writeLock().lock();
        producing = false;
        sending.writeLock().unlock();
        start(consumer("undertaker", "%DLQ%shop", message -> true));
        for (int waited = 0; !history.missing().isEmpty() && waited < PATIENCE_MILLIS; waited += PAUSE_MILLIS) {
            Thread.sleep(PAUSE_MILLIS);
        }
    }

    private void sendOrders(long number) throws Exception {
        send(message("orders", "plain " + number));
        send(message("orders", (number % 4 == 0 ? "poison " : "flaky ") + number));
        Message delayed = message("orders", "delayed " + number);
        delayed.setDelayTimeLevel(4);
        send(delayed);
        // 4.9 has no timers, and delivers this at once.
        Message timed = message("orders", "timed " + number);
        MessageAccessor.putProperty(timed, "TIMER_DELAY_MS", "2000");
        send(timed);
        transact((number % 3 == 0 ? "rollback " : "commit ") + number);
    }

    /** While the topic is paused, the same entry is tried again and again. */
    private synchronized boolean sendLedgerEntry() throws Exception {
        String key = "account-" + ledgerEntries % KEYS;
        Message entry = message("ledger", key + " " + ledgerEntries / KEYS);
        try {
            producer.send(entry, new SelectMessageQueueByHash(), key);
        } catch (MQClientException | MQBrokerException paused) {
            return false;
        }
        history.acknowledge(text(entry));
        ledgerEntries++;
        return true;
    }

    final void send(Message message) throws Exception {
        producer.send(message);
        history.acknowledge(text(message));
    }

    private void transact(String body) throws Exception {
        producer.sendMessageInTransaction(message("orders", body), null);
        if (!body.startsWith("rollback")) {
            history.acknowledge(body);
        }
    }

    private void startProducer() throws Exception {
        configure(producer);
        producer.setSendMsgTimeout(PATIENCE_MILLIS);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message half, Object unused) {
                return decide(text(half));
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt half) {
                return decide(text(half));
            }
        });
        producer.start();
    }

    private LocalTransactionState decide(String body) {
        if (body.startsWith("undecided") && gate.getCount() > 0) {
            return LocalTransactionState.UNKNOW;
        }
        return body.startsWith("rollback") ? LocalTransactionState.ROLLBACK_MESSAGE : LocalTransactionState.COMMIT_MESSAGE;
    }

    /** Any send that fails here is downtime. */
    final void repeat(Step step) {
        new Thread(() -> {
            for (long number = 0; producing; number++) {
                sending.readLock().lock();
                try {
                    if (producing) {
                        step.take(number);
                    }
                } catch (Exception failure) {
                    history.fault("a send failed: " + failure.toString().replace('\n', ' '));
                } finally {
                    sending.readLock().unlock();
                }
                pause(PAUSE_MILLIS);
            }
        }).start();
    }

    /** The client's own timer for this starts only after ten seconds. */
    @SuppressWarnings("deprecation")
    private void commitOffsets() {
        while (producing) {
            consumers.forEach(consumer -> consumer.getDefaultMQPushConsumerImpl().persistConsumerOffset());
            pause(REFRESH_MILLIS);
        }
    }

    final DefaultMQPushConsumer consumer(String group, String topic, Predicate<MessageExt> succeeds) throws Exception {
        DefaultMQPushConsumer consumer = consumer(group, topic);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            if (!messages.stream().allMatch(succeeds)) {
                return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            }
            messages.forEach(message -> history.arrive(text(message)));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        return consumer;
    }

    private DefaultMQPushConsumer consumer(String group, String topic) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group);
        configure(consumer);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        return consumer;
    }

    final void start(DefaultMQPushConsumer consumer) throws Exception {
        consumer.start();
        consumers.add(consumer);
    }

    /** With one instance name, all share their connections and routes. */
    private void configure(ClientConfig client) {
        client.setNamesrvAddr(nameServers);
        client.setInstanceName("load");
        client.setPollNameServerInterval(REFRESH_MILLIS);
        client.setHeartbeatBrokerInterval(2 * REFRESH_MILLIS);
        client.setMqClientApiTimeout(PATIENCE_MILLIS / 4);
    }

    final MQClientInstance instance() {
        return MQClientManager.getInstance().getOrCreateMQClientInstance(producer);
    }

    final boolean passGate(MessageExt message) {
        if (text(message).startsWith("held")) {
            await(gate);
        }
        return true;
    }

    private static void await(CountDownLatch latch) {
        try {
            latch.await();
        } catch (InterruptedException interrupted) {
            throw new IllegalStateException(interrupted);
        }
    }

    private static void pause(int millis) {
        try {
            Thread.sleep(millis);
        } catch (InterruptedException interrupted) {
            throw new IllegalStateException(interrupted);
        }
    }

    static Message message(String topic, String body) {
        return new Message(topic, body.getBytes(StandardCharsets.UTF_8));
    }

    private static String text(Message message) {
        return new String(message.getBody(), StandardCharsets.UTF_8);
    }
}
