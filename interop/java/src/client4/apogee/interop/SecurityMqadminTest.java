package apogee.interop;

import static apogee.interop.support.Messages.message;

import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.GuardedCase;
import apogee.interop.support.Mqadmin;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.junit.jupiter.api.Test;

/** The account commands of mqadmin 4.9. */
class SecurityMqadminTest extends GuardedCase {
    @Test
    @DiffersFromApache("Apache 5.5 has dropped the account commands of 4.9")
    void commandsChangeWhatAnAccountMay() throws Exception {
        Mqadmin mqadmin = clients.mqadmin().signing(ADMIN);
        DefaultMQProducer producer = producer(signing("billing", "first-secret"));
        String update = "updateAclConfig -c DefaultCluster -a billing -s first-secret ";

        mqadmin.expect(update + "-i DENY -t other=SUB," + topic + "=PUB|SUB", "success");
        producer.send(message(topic, "by its entry"));
        mqadmin.expect(update + "-i PUB -t " + topic + "=SUB", "success");
        assertRefused(() -> producer.send(message(topic, "the entry overrides the default")));
        mqadmin.expect(update + "-t other=SUB", "success");
        producer.send(message(topic, "by the default"));

        mqadmin.expect("deleteAccessConfig -c DefaultCluster -a billing", "success");
        assertRefused(() -> producer.send(message(topic, "deleted")));
    }
}
