package apogee.interop.support;

import java.util.Set;
import org.apache.rocketmq.common.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.common.protocol.route.TopicRouteData;
import org.apache.rocketmq.common.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** What the shared cases need and the two client releases keep in different places. */
public final class Release {
    public static final boolean IS_5 = false;
    public static final MessageModel BROADCASTING = MessageModel.BROADCASTING;

    private Release() {}

    public static SubscriptionGroupConfig groupConfig() {
        return new SubscriptionGroupConfig();
    }

    public static void deleteRoute(DefaultMQAdminExt admin, String topic) throws Exception {
        admin.deleteTopicInNameServer(Set.of(admin.getNamesrvAddr()), topic, Broker.CLUSTER);
    }

    static TopicRouteData decodeRoute(byte[] body) {
        return RemotingSerializable.decode(body, TopicRouteData.class);
    }
}
