package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static apogee.interop.support.Mqadmin.assertPrinted;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;

import apogee.interop.support.Code;
import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Mqadmin;
import apogee.interop.support.Node;
import apogee.interop.support.Request;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The stock tool's commands that look at a whole cluster, or change it. */
class MqadminClusterTest extends InteropCase {
    private static final String CLUSTER = " -c DefaultCluster";

    @Test
    void figuresAndExportsCoverTheCluster(@TempDir Path exports) throws Exception {
        useOwnNode();
        Mqadmin mqadmin = clients.mqadmin();
        broker.createTopic(topic, 1);
        var subscriber = clients.subscriber(group, topic).start();
        broker.append(topic, 0, numbered("m", 5));
        subscriber.awaitDeliveries(5);

        mqadmin.expect("clusterList", "^DefaultCluster broker-a 0 " + broker.address() + " V5_\\d_\\d \\d+\\.\\d\\d\\(0,0ms\\) \\d+\\.\\d\\d\\(");
        mqadmin.expect("clusterList -m", "^DefaultCluster broker-a ([05] [05] )?\\d+ \\d+");
        mqadmin.expect("brokerStatus -b " + broker.address(), "msgPutTotalTodayNow ?: 5$", "msgGetTotalTodayNow ?: 5$", "commitLogDiskRatio ?: 0\\.\\d");
        mqadmin.expect("topicList -c", "^DefaultCluster " + topic + " " + group);
        mqadmin.expect("statsAll -t " + topic, "^" + topic + " " + group + " 0 \\d+\\.\\d\\d \\d+\\.\\d\\d 5 5");
        mqadmin.expect("consumerProgress", "^" + group + " 1 V[45]_\\S+ PUSH CLUSTERING \\d+ 0");
        mqadmin.expect("brokerConsumeStats -b " + broker.address(), "^" + topic + " " + group + " broker-a 0 5 5 0", "Diff Total: 0");
        mqadmin.expect("getBrokerConfig" + CLUSTER, "^flushDiskType = SYNC_FLUSH", "^transactionCheckMax = 200", "^messageDelayLevel = 1s 3s 1s 2s");

        String target = CLUSTER + " -f " + exports;
        mqadmin.expect("exportMetadata" + target, "success");
        String metadata = Files.readString(exports.resolve("metadata.json"));
        assertPrinted(metadata, "\"topicName\": ?\"" + topic, "\"groupName\": ?\"" + group);
        assertFalse(metadata.contains("TBW102") || metadata.contains("REPLY_TOPIC"), metadata);
        mqadmin.expect("exportConfigs" + target, "success");
        assertPrinted(Files.readString(exports.resolve("configs.json")), "\"maxMessageSize\": ?\"4194304\"");
        // The class of 4.9 logs a stack trace for each figure that a broker lacks.
        eventually(() -> assertPrinted(mqadmin.run("exportMetrics" + target), "success"));
        assertPrinted(Files.readString(exports.resolve("metrics.json")), "\"topicSize\": ?1\\b", "JAVA%V[45]_");
    }

    @Test
    void brokerIsDrainedThroughItsRoutes() throws Exception {
        useOwnNode();
        Mqadmin mqadmin = clients.mqadmin();
        broker.createTopic(topic, 1);
        String route = "topicRoute -t " + topic;

        mqadmin.expect("wipeWritePerm -b broker-a", "OK, [1-9]");
        mqadmin.expect("addWritePerm -b broker-a", "OK, [1-9]");
        mqadmin.expect("updateBrokerConfig -k brokerPermission -v 4" + CLUSTER, "success");
        mqadmin.expect(route, "\"perm\": ?4");
        mqadmin.expect("getBrokerConfig" + CLUSTER, "^brokerPermission = 4");
        assertEquals(6, clients.admin().getAllTopicConfig(broker.address(), 30_000).getTopicConfigTable().get(topic).getPerm());

        mqadmin.expect("updateBrokerConfig -k brokerPermission -v 2" + CLUSTER, "success");
        broker.call(Request.pull(group, topic, 0, 0)).expect(Code.NO_PERMISSION);
        mqadmin.expect("updateBrokerConfig -k brokerPermission -v 6" + CLUSTER, "success");
        mqadmin.expect(route, "\"perm\": ?6");
        clients.producer().send(message(topic, "open again"));
    }

    @Test
    void orderedTopicKeepsItsQueuesInTheRouteOnceThatIsTurnedOn() throws Exception {
        useOwnNode();
        Mqadmin mqadmin = clients.mqadmin();
        mqadmin.expect("updateTopic -o true -r 3 -w 3 -t " + topic + CLUSTER, "orderConf=\\[broker-a:3\\]");
        mqadmin.expect("updateOrderConf -m get -t " + topic, "orderConf=\\[broker-a:3\\]");
        mqadmin.expect("topicRoute -t " + topic, "\"writeQueueNums\": ?3");
        assertNull(clients.admin().examineTopicRouteInfo(topic).getOrderTopicConf());

        mqadmin.expect("updateNamesrvConfig -k orderMessageEnable -v true", "success");
        mqadmin.expect("getNamesrvConfig", "^orderMessageEnable = true");
        mqadmin.expect("topicRoute -t " + topic, "\"orderTopicConf\": ?\"broker-a:3\"");
    }

    @Test
    @DiffersFromApache("Apache takes any setting, and goes on taking sends without write permission")
    void settingsThatCannotChangeAreRefusedByName() throws Exception {
        Node node = useOwnNode("--auto-create-groups", "false");
        Mqadmin mqadmin = clients.mqadmin();
        broker.createTopic(topic, 1);
        broker.append(topic, 0, numbered("m", 1));
        String update = "updateBrokerConfig" + CLUSTER;

        eventually(() -> assertPrinted(mqadmin.run(update + " -k flushDiskType -v ASYNC_FLUSH"), "\"flushDiskType\" cannot be changed"));
        eventually(() -> assertPrinted(mqadmin.run(update + " -k storePathRootDir -v /"), "\"storePathRootDir\" is not a setting"));
        eventually(() -> assertPrinted(mqadmin.run("updateNamesrvConfig -k kvConfigPath -v /"), "\"kvConfigPath\" is not a setting"));
        mqadmin.expect(update + " -k flushDiskType -v SYNC_FLUSH", "success");

        mqadmin.expect(update + " -k brokerPermission -v 4", "success");
        node.restartAfter(Node.Stop.SIGKILL);
        mqadmin.expect("topicRoute -t " + topic, "\"perm\": ?4");
        eventually(() -> broker.call(Request.send(message(topic, "refused"), 0)).expect(Code.NO_PERMISSION));
        mqadmin.expect("printMsg -t " + topic, "BODY: m-0000");
    }
}
