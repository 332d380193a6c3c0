import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.message.MessageRequestMode;

/** Adds what only the 5.x client has: a group that pops. */
public final class PoppingLoad extends Load {
    public static void main(String[] arguments) throws Exception {
        new PoppingLoad().obey(arguments[0]);
    }

    @Override
    void start(String broker) throws Exception {
        super.start(broker);
        instance().updateTopicRouteInfoFromNameServer("jobs");
        String address = instance().findBrokerAddressInPublish(broker);
        instance().getMQClientAPIImpl().setMessageRequestMode(address, "jobs", "workers", MessageRequestMode.POP, 0, 30_000);
        DefaultMQPushConsumer workers = consumer("workers", "jobs", this::passGate);
        workers.setClientRebalance(false);
        start(workers);
        repeat(number -> send(message("jobs", "job " + number)));
    }

    @Override
    void hold(String unreadTopic) throws Exception {
        super.hold(unreadTopic);
        send(message("jobs", "held job " + unreadTopic));
    }
}
