package apogee.interop.spring;

import static apogee.interop.support.Await.DEADLINE_MILLIS;
import static apogee.interop.support.Await.await;
import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.numbered;
import static apogee.interop.support.Messages.sorted;
import static org.apache.rocketmq.spring.core.RocketMQLocalTransactionState.COMMIT;
import static org.apache.rocketmq.spring.core.RocketMQLocalTransactionState.ROLLBACK;
import static org.apache.rocketmq.spring.core.RocketMQLocalTransactionState.UNKNOWN;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.InteropCase;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.boot.SpringApplication;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.messaging.support.MessageBuilder;

/** One running {@link Shop}, used through the starter's template. */
class SpringTest extends InteropCase {
    private static final String SHOP = unique("shop");
    private static ConfigurableApplicationContext shop;

    private RocketMQTemplate template;

    @BeforeEach
    void openShop() throws Exception {
        synchronized (SpringTest.class) {
            if (shop == null) {
                for (String name : List.of("orders", "reminders", "payments", "quotes")) {
                    broker.createTopic(SHOP + "-" + name, 4);
                }
                shop = SpringApplication.run(Shop.class,
                        "--shop=" + SHOP,
                        "--rocketmq.name-server=" + clients.nameServers(),
                        "--rocketmq.producer.group=" + SHOP,
                        "--rocketmq.producer.send-message-timeout=" + DEADLINE_MILLIS,
                        "--spring.main.banner-mode=off",
                        "--logging.config=" + System.getProperty("logback.configurationFile"));
            }
        }
        template = shop.getBean(RocketMQTemplate.class);
    }

    @AfterAll
    static void closeShop() {
        if (shop != null) {
            shop.close();
        }
    }

    @Test
    void stepsOfEachOrderArriveInOrder() throws Exception {
        List<String> orders = List.of("a", "b", "c");
        for (String step : numbered("step", 10)) {
            orders.forEach(order -> template.syncSendOrderly(SHOP + "-orders", order + step, order));
        }

        List<String> steps = shop.getBean(Shop.Orders.class).steps;
        eventually(() -> assertEquals(30, steps.size()));
        for (String order : orders) {
            assertEquals(numbered(order + "step", 10), steps.stream().filter(step -> step.startsWith(order)).toList());
        }
    }

    @Test
    void remindersWaitForTheirTime() throws Exception {
        long sent = System.currentTimeMillis();
        template.syncSend(SHOP + "-reminders", MessageBuilder.withPayload("by level").build(), DEADLINE_MILLIS, 2);
        template.syncSendDelayTimeSeconds(SHOP + "-reminders", "by time", 4);

        Map<String, Long> arrivals = shop.getBean(Shop.Reminders.class).arrivals;
        eventually(() -> assertEquals(Set.of("by level", "by time"), arrivals.keySet()));
        // Level 2 is 3 s, and Apache's timers may fire up to a second early.
        arrivals.values().forEach(arrival -> assertTrue(arrival - sent >= 3000, arrivals + " after " + sent));
    }

    @Test
    void onlyCommittedPaymentsAreBooked() throws Exception {
        pay("declined", ROLLBACK, ROLLBACK);
        pay("declined when checked", UNKNOWN, ROLLBACK);
        pay("accepted", COMMIT, COMMIT);
        pay("accepted when checked", UNKNOWN, COMMIT);

        List<String> booked = shop.getBean(Shop.Payments.class).booked;
        eventually(() -> assertTrue(booked.containsAll(List.of("accepted", "accepted when checked")), booked.toString()));
        assertEquals(List.of("accepted", "accepted when checked"), sorted(Set.copyOf(booked)));
    }

    /** With a callback, since this client's blocking form gives up as soon as its request is sent. */
    @Test
    void questionGetsItsReply() throws Exception {
        assertEquals("tea costs 3", await(() -> ask("tea")));
    }

    private String ask(String item) throws Exception {
        var reply = new CompletableFuture<String>();
        template.sendAndReceive(SHOP + "-quotes", item, new RocketMQLocalRequestCallback<String>() {
            @Override
            public void onSuccess(String answer) {
                reply.complete(answer);
            }

            @Override
            public void onException(Throwable failure) {
                reply.completeExceptionally(failure);
            }
        }, 10_000L);
        return reply.get(10, TimeUnit.SECONDS);
    }

    private void pay(String payment, RocketMQLocalTransactionState atOnce, RocketMQLocalTransactionState whenChecked) {
        var message = MessageBuilder.withPayload(payment).setHeader("outcome", whenChecked.name()).build();
        template.sendMessageInTransaction(SHOP + "-payments:paid", message, atOnce);
    }
}
