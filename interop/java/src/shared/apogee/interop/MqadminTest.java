package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.message;
import static apogee.interop.support.Messages.numbered;
import static apogee.interop.support.Mqadmin.assertPrinted;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import apogee.interop.support.Code;
import apogee.interop.support.InteropCase;
import apogee.interop.support.Mqadmin;
import apogee.interop.support.Release;
import apogee.interop.support.Subscriber;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** The stock tool's commands for one topic, group or message. */
class MqadminTest extends InteropCase {
    private Mqadmin mqadmin;

    @BeforeEach
    void findTool() {
        mqadmin = clients.mqadmin();
    }

    @Test
    void topicIsCreatedShownChangedAndDeleted() throws Exception {
        String t = " -t " + topic;
        mqadmin.expect("updateTopic -c DefaultCluster -r 2 -w 2" + t, "create topic to " + broker.address() + " success");
        mqadmin.expect("topicRoute" + t, "\"writeQueueNums\": ?2", broker.address());
        mqadmin.expect("topicList", "^" + topic + "$");
        mqadmin.expect("topicClusterList" + t, "^DefaultCluster$");
        mqadmin.expect("allocateMQ -i 127.0.0.1,127.0.0.2" + t, "queueId\":0", "queueId\":1");
        broker.append(topic, 1, numbered("m", 3));
        mqadmin.expect("topicStatus" + t, "^broker-a 0 0 0", "^broker-a 1 0 3 20\\d\\d-");
        mqadmin.expect("queryCq -q 1 -i 1 -c 5 -b " + broker.address() + t, "max: 3, min: 0", "idx: 2", "physicSize=[1-9]");
        mqadmin.run("updateTopicPerm -c DefaultCluster -p 4" + t);
        mqadmin.expect("topicRoute" + t, "\"perm\": ?4");
        eventually(() -> {
            mqadmin.expect("deleteTopic -c DefaultCluster" + t, "from NameServer success");
            clients.nameServer().route(topic).expect(Code.TOPIC_NOT_FOUND);
        });
    }

    @Test
    void groupIsCreatedShownAndDeleted() throws Exception {
        broker.createTopic(topic, 1);
        mqadmin.expect("updateSubGroup -c DefaultCluster -r 7 -d false -g " + group, "success");
        mqadmin.expect("getConsumerConfig -g " + group, "retryMaxTimes ?= 7", "consumeBroadcastEnable ?= false");
        broker.storeOffset(group, topic, 0, 0);
        mqadmin.expect("deleteSubGroup -c DefaultCluster -r true -g " + group, "delete subscription group .* success");
        assertFalse(clients.admin().getAllSubscriptionGroup(broker.address(), 30_000).getSubscriptionGroupTable().containsKey(group));
    }

    @Test
    void messagesAreSentPrintedAndFound() throws Exception {
        String t = " -t " + topic;
        broker.createTopic(topic, 1);
        SendResult first = clients.producer().send(new Message(topic, "paid", "order-1", "first".getBytes()));
        mqadmin.expect("sendMessage -p second -k order-2 -c sent" + t, "^broker-a 0 SEND_OK");
        mqadmin.expect("printMsg" + t, "BODY: first", "BODY: second");
        assertFalse(mqadmin.expect("printMsg -s sent" + t, "BODY: second").contains("BODY: first"));
        mqadmin.expect("printMsgByQueue -a broker-a -i 0 -p true -d true" + t, "BODY: first");
        mqadmin.expect("consumeMessage -b broker-a -i 0 -o 1" + t, "BODY: second");
        mqadmin.expect("queryMsgByOffset -b broker-a -i 0 -o 0" + t, "Tags: \\[paid\\]", "Keys: \\[order-1\\]");
        mqadmin.expect("queryMsgByKey -k order-1" + t, "^" + first.getMsgId() + " 0 0");
        mqadmin.expect("queryMsgByUniqueKey -i " + first.getMsgId() + t, "Keys: \\[order-1\\]");

        Subscriber subscriber = clients.subscriber(group, topic).start();
        eventually(() -> assertEquals(1, subscriber.received().stream().filter("first"::equals).count()));
        String byId = "queryMsgById -i " + first.getOffsetMsgId() + (Release.IS_5 ? t : "");
        mqadmin.expect(byId, "Store Host: " + broker.address(), "consumerGroup=" + group + ", trackType=CONSUMED,");
        mqadmin.expect(byId + " -g " + group + " -d " + subscriber.clientId(), "CR_SUCCESS");
    }

    @Test
    void traceIsFoundByMessageId() throws Exception {
        broker.createTopic(topic, 1);
        DefaultMQProducer traced = clients.start(new DefaultMQProducer(group, true, null));
        String id = traced.send(message(topic, "traced")).getMsgId();
        mqadmin.expect("queryMsgTraceById -i " + id, "^Pub " + group + " .* success");
    }

    @Test
    void clientsAndTheirProgressAreShown() throws Exception {
        String g = " -g " + group;
        broker.createTopic(topic, 1);
        DefaultMQProducer producer = clients.startKnown(new DefaultMQProducer(unique("producer")), topic);
        Subscriber subscriber = clients.subscriber(group, topic).start();
        broker.append(topic, 0, numbered("m", 3));
        subscriber.awaitDeliveries(3);

        mqadmin.expect("producerConnection -t " + topic + " -g " + producer.getProducerGroup(), producer.buildMQClientId() + " .* JAVA V[45]_");
        mqadmin.expect("producer -b " + broker.address(), "producer group \\(" + producer.getProducerGroup() + "\\).*language=JAVA");
        mqadmin.expect("consumerConnection" + g, subscriber.clientId() + " .* JAVA V[45]_", topic + " \\*", "CONSUME_PASSIVELY");
        mqadmin.expect("consumerStatus -i " + subscriber.clientId() + g, "#Consumer MQ Detail#", topic + " broker-a 0 3");
        mqadmin.expect("consumerProgress -s true" + g, "^" + topic + " broker-a 0 3 3 \\S+ 0 ", "Diff Total: 0");
        assertEquals(List.of(3L), List.copyOf(clients.admin().getConsumeStatus(topic, group, "").get(subscriber.clientId()).values()));
    }

    @Test
    void offsetsOfAnOfflineGroupAreMovedAndCloned() throws Exception {
        String both = " -t " + topic + " -g " + group;
        String copy = unique("group");
        broker.createTopic(topic, 1);
        for (String name : List.of(group, copy)) {
            broker.createGroup(name, Map.of());
            broker.createTopic("%RETRY%" + name, 1);
        }
        broker.append(topic, 0, numbered("m", 5));
        broker.storeOffset(group, topic, 0, 2);
        mqadmin.expect("consumerProgress -g " + group, "^" + topic + " broker-a 0 5 2 3 ", "Diff Total: 3");

        mqadmin.expect("cloneGroupOffset -s " + group + " -d " + copy + " -t " + topic, "success");
        broker.awaitOffset(copy, topic, 0, 2);
        mqadmin.expect("skipAccumulatedMessage" + both, "^broker-a 0 5");
        broker.awaitOffset(group, topic, 0, 5);
        mqadmin.expect("resetOffsetByTime -s 1000" + both, "broker-a 0 0");
        broker.awaitOffset(group, topic, 0, 0);
    }

    @Test
    void sendTimesAreMeasured() throws Exception {
        broker.createTopic(topic, 1);
        mqadmin.expect("checkMsgSendRT -a 3 -s 16 -t " + topic, "^broker-a 0 true", "Avg RT");
        mqadmin.expect("sendMsgStatus -b broker-a -c 2", "sendStatus=SEND_OK");
    }

    @Test
    void keyValuesAndCleanUpsAreAccepted() throws Exception {
        String key = " -k colour -s " + topic;
        mqadmin.expect("updateKvConfig -v red" + key, "success");
        assertEquals("red", clients.admin().getKVConfig(topic, "colour"));
        mqadmin.expect("deleteKvConfig" + key, "success");
        for (String command : List.of("cleanExpiredCQ", "cleanUnusedTopic", "deleteExpiredCommitLog")) {
            mqadmin.expect(command + " -b " + broker.address(), "^success");
        }
        assertPrinted(mqadmin.run("consumerConnection -b " + broker.address() + " -g " + group), "CODE: 206");
    }
}
