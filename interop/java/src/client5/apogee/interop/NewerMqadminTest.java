package apogee.interop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import apogee.interop.support.InteropCase;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The commands that 4.9 lacks. */
class NewerMqadminTest extends InteropCase {
    @Test
    void topicsAndGroupsAreCreatedFromFiles(@TempDir Path directory) throws Exception {
        Path topics = Files.writeString(directory.resolve("topics.json"), """
                [{"topicName": "%1$s-a", "readQueueNums": 1, "writeQueueNums": 1, "perm": 6},
                 {"topicName": "%1$s-b", "readQueueNums": 3, "writeQueueNums": 3, "perm": 6}]""".formatted(topic));
        Path groups = Files.writeString(directory.resolve("groups.json"), """
                [{"groupName": "%1$s-a"}, {"groupName": "%1$s-b", "retryMaxTimes": 3}]""".formatted(group));

        clients.mqadmin().expect("updateTopicList -c DefaultCluster -f " + topics, "success");
        clients.mqadmin().expect("updateSubGroupList -c DefaultCluster -f " + groups, "success");

        clients.mqadmin().expect("topicRoute -l -t " + topic + "-b", "^DefaultCluster broker-a .* 3 3 6");
        clients.mqadmin().expect("getConsumerConfig -g " + group + "-b", "retryMaxTimes ?= 3");
    }

    @Test
    @SuppressWarnings("deprecation") // nothing public asks for an assignment
    void consumeModeIsSet() throws Exception {
        broker.createTopic(topic, 1);
        var subscriber = clients.subscriber(group, topic).start();

        clients.mqadmin().expect("setConsumeMode -c DefaultCluster -m POP -q 0 -t " + topic + " -g " + group, "success");

        var assignments = subscriber.consumer().getDefaultMQPushConsumerImpl().getmQClientFactory()
                .queryAssignment(topic, group, "AVG", MessageModel.CLUSTERING, 30_000);
        assertEquals(MessageRequestMode.POP, assignments.iterator().next().getMode());
    }
}
