package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import apogee.interop.support.Broker;
import apogee.interop.support.Code;
import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Reply;
import apogee.interop.support.Request;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.Test;

/** What rocketmq-dashboard and rocketmq-exporter ask for, beyond the commands of mqadmin. */
class MonitoringTest extends InteropCase {
    @Test
    @DiffersFromApache("Apache 5.5 leaves out brokerVersion and 4.9's spelling of a rate, and a young broker has empty rates")
    void runtimeFiguresParseAsTheExporterParsesThem() throws Exception {
        Map<String, String> table = clients.admin().fetchBrokerRuntimeStats(broker.address()).getTable();

        for (String pool : List.of("send", "pull", "query")) {
            for (String figure : List.of("Size", "Capacity", "HeadWaitTimeMills")) {
                assertMatches(table, "\\d+", pool + "ThreadPoolQueue" + figure);
            }
        }
        for (String time : List.of("TodayNow", "TodayMorning", "YesterdayMorning")) {
            assertMatches(table, "\\d+", "msgPutTotal" + time + " msgGetTotal" + time);
        }
        assertMatches(table, "\\d+", "bootTimestamp brokerVersion commitLogMinOffset commitLogMaxOffset dispatchMaxBuffer"
                + " dispatchBehindBytes pageCacheLockTimeMills getMessageEntireTimeMax putMessageEntireTimeMax"
                + " putMessageTimesTotal putMessageSizeTotal startAcceptSendRequestTimeStamp earliestMessageTimeStamp"
                + " remainTransientStoreBufferNumbs");
        assertMatches(table, "[\\d.]+", "commitLogDiskRatio consumeQueueDiskRatio putMessageAverageSize putLatency99 putLatency999");
        assertMatches(table, "[\\d.]+ [\\d.]+ [\\d.]+", "putTps getMissTps getFoundTps getTotalTps getTransferredTps getTransferedTps");
        assertMatches(table, "Total : [\\d.]+ GiB, Free : [\\d.]+ GiB\\.", "commitLogDirCapacity");
        assertMatches(table, "\\d+ B", "remainHowManyDataToFlush");
        assertMatches(table, "(\\[[^ :]+\\]:\\d+ ?){13}", "putMessageDistributeTime");
    }

    @Test
    void statisticsCountWhatWasSentReadAndSentBack() throws Exception {
        DefaultMQAdminExt admin = clients.admin();
        broker.createTopic(topic, 1);
        assertThrows(MQClientException.class, () -> admin.viewBrokerStatsData(broker.address(), "TOPIC_PUT_NUMS", topic));
        broker.append(topic, 0, numbered("m", 3));
        Reply pulled = broker.call(Request.pull(group, topic, 0, 0)).expect(Code.SUCCESS);
        broker.call(new Request(Code.SEND_BACK).with("group", group).with("delayLevel", 18).with("maxReconsumeTimes", 5)
                .with("offset", pulled.messages().get(0).getCommitLogOffset())).expect(Code.SUCCESS);

        String pair = topic + "@" + group;
        long bytes = pulled.command().getBody().length;
        Map<List<String>, Long> sums = Map.of(
                List.of("TOPIC_PUT_NUMS", topic), 3L, List.of("TOPIC_PUT_SIZE", topic), bytes,
                List.of("GROUP_GET_NUMS", pair), 3L, List.of("GROUP_GET_SIZE", pair), bytes,
                List.of("SNDBCK_PUT_NUMS", pair), 1L);
        for (var sum : sums.entrySet()) {
            eventually(() -> {
                var data = admin.viewBrokerStatsData(broker.address(), sum.getKey().get(0), sum.getKey().get(1));
                // Apache fills its hour only every ten minutes.
                assertEquals(sum.getValue(), Math.max(data.getStatsMinute().getSum(), data.getStatsHour().getSum()), sum.toString());
            });
        }
        for (String name : List.of("BROKER_PUT_NUMS", "BROKER_GET_NUMS")) {
            eventually(() -> assertTrue(admin.viewBrokerStatsData(broker.address(), name, Broker.CLUSTER).getStatsMinute().getTps() > 0));
        }
    }

    @Test
    void systemTopicsAreNamed() throws Exception {
        Reply first = clients.nameServer().call(new Request(Code.SYSTEM_TOPICS)).expect(Code.SUCCESS);
        assertEquals(List.of(Broker.CLUSTER, Broker.NAME), first.list("topicList").stream().map(Object::toString).sorted().toList());
        assertTrue(new String(first.command().getBody()).contains(broker.address()));

        List<?> more = broker.call(new Request(Code.BROKER_SYSTEM_TOPICS)).expect(Code.SUCCESS).list("topicList");
        assertTrue(more.containsAll(List.of("TBW102", "RMQ_SYS_TRACE_TOPIC", "DefaultCluster_REPLY_TOPIC")), more.toString());
    }

    @Test
    void groupNamesItsTopicsAndDatesItsPlace() throws Exception {
        broker.createTopic(topic, 1);
        broker.append(topic, 0, numbered("m", 3));
        broker.createGroup(group, Map.of());
        broker.storeOffset(group, topic, 0, 2);
        var stored = broker.read(topic, 0).stream().map(message -> message.getStoreTimestamp()).toList();

        assertEquals(List.of(topic), broker.call(new Request(Code.TOPICS_OF_GROUP).with("group", group)).expect(Code.SUCCESS).list("topicList"));
        var span = clients.admin().queryConsumeTimeSpan(topic, group).get(0);
        assertEquals(stored, List.of(span.getMinTimeStamp(), span.getConsumeTimeStamp(), span.getMaxTimeStamp()));
    }

    private static void assertMatches(Map<String, String> table, String pattern, String keys) {
        for (String key : keys.split(" ")) {
            assertTrue(table.getOrDefault(key, "").matches(pattern), key + " is " + table.get(key));
        }
    }
}
