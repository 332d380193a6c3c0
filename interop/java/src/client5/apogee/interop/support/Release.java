package apogee.interop.support;

import java.util.Set;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.remoting.protocol.route.TopicRouteData;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** What the shared cases need and the two client releases keep in different places. */
public final class Release {
    public static final boolean IS_5 = true;
    public static final MessageModel BROADCASTING = MessageModel.BROADCASTING;

    private Release() {}

    public static SubscriptionGroupConfig groupConfig() {
        return new SubscriptionGroupConfig();
    }

    public static void deleteRoute(DefaultMQAdminExt admin, String topic) throws Exception {
        admin.deleteTopicInNameServer(Set.of(admin.getNamesrvAddr()), topic);
    }

    static TopicRouteData decodeRoute(byte[] body) {
        return RemotingSerializable.decode(body, TopicRouteData.class);
    }
}
