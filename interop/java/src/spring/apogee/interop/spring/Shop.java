package apogee.interop.spring;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.messaging.Message;
import org.springframework.stereotype.Component;

/** An application as users of rocketmq-spring-boot-starter write one. */
@SpringBootApplication
class Shop {
    @Component
    @RocketMQMessageListener(topic = "${shop}-orders", consumerGroup = "${shop}-orders", consumeMode = ConsumeMode.ORDERLY)
    static class Orders implements RocketMQListener<String> {
        final List<String> steps = new CopyOnWriteArrayList<>();

        @Override
        public void onMessage(String step) {
            steps.add(step);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "${shop}-reminders", consumerGroup = "${shop}-reminders")
    static class Reminders implements RocketMQListener<String> {
        final Map<String, Long> arrivals = new ConcurrentHashMap<>();

        @Override
        public void onMessage(String reminder) {
            arrivals.put(reminder, System.currentTimeMillis());
        }
    }

    @Component
    @RocketMQMessageListener(topic = "${shop}-payments", consumerGroup = "${shop}-payments", selectorExpression = "paid")
    static class Payments implements RocketMQListener<String> {
        final List<String> booked = new CopyOnWriteArrayList<>();

        @Override
        public void onMessage(String payment) {
            booked.add(payment);
        }
    }

    @RocketMQTransactionListener
    static class Ledger implements RocketMQLocalTransactionListener {
        @Override
        @SuppressWarnings("rawtypes") // the starter's signature
        public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object outcome) {
            return (RocketMQLocalTransactionState) outcome;
        }

        @Override
        @SuppressWarnings("rawtypes") // the starter's signature
        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            return RocketMQLocalTransactionState.valueOf((String) message.getHeaders().get("outcome"));
        }
    }

    @Component
    @RocketMQMessageListener(topic = "${shop}-quotes", consumerGroup = "${shop}-quotes")
    static class Quotes implements RocketMQReplyListener<String, String> {
        @Override
        public String onMessage(String item) {
            return item + " costs 3";
        }
    }
}
