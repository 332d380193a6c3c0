package apogee.interop;

import static apogee.interop.support.Await.eventually;
import static apogee.interop.support.Messages.message;
import static org.junit.jupiter.api.Assertions.assertFalse;

import apogee.interop.support.DiffersFromApache;
import apogee.interop.support.GuardedCase;
import apogee.interop.support.Mqadmin;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.junit.jupiter.api.Test;

/** The user and ACL commands of mqadmin 5. */
class SecurityMqadminTest extends GuardedCase {
    @Test
    void commandsChangeWhatAUserMay() throws Exception {
        Mqadmin mqadmin = clients.mqadmin().signing(ADMIN);
        DefaultMQProducer producer = producer(signing("app", "first-secret"));
        String rule = "-c DefaultCluster -s User:app -r Topic:" + topic;

        mqadmin.expect("createUser -c DefaultCluster -u app -p first-secret -t Normal", "success");
        assertRefused(() -> producer.send(message(topic, "no rule")));
        mqadmin.expect("createAcl " + rule + ",Group:g* -a Pub,Sub -d Allow -i 127.0.0.0/8", "success");
        eventually(() -> producer.send(message(topic, "allowed")));

        mqadmin.expect("getUser -c DefaultCluster -u app", "^app .*Normal enable");
        mqadmin.expect("listUser -c DefaultCluster", "^app ", "^root .*Super");
        mqadmin.expect("getAcl -c DefaultCluster -s User:app", "User:app Custom Group:g\\* \\[Pub, Sub] \\[127.0.0.0/8] Allow");
        mqadmin.expect("listAcl -c DefaultCluster", "User:app Custom Topic:" + topic);

        for (String[] undoneBy : new String[][] {
            {"updateAcl " + rule + " -a Pub -d Deny", "updateAcl " + rule + " -a Pub -d Allow"},
            {"updateAcl " + rule + " -a Pub -d Allow -i 192.0.2.1", "updateAcl " + rule + " -a All -d Allow"},
            {"deleteAcl " + rule, "createAcl " + rule + " -a Pub -d Allow"},
            {"updateUser -c DefaultCluster -u app -s disable", "updateUser -c DefaultCluster -u app -s enable"},
            {"updateUser -c DefaultCluster -u app -p other", "updateUser -c DefaultCluster -u app -p first-secret"},
        }) {
            mqadmin.expect(undoneBy[0], "success");
            eventually(() -> assertRefused(() -> producer.send(message(topic, undoneBy[0]))));
            mqadmin.expect(undoneBy[1], "success");
            eventually(() -> producer.send(message(topic, undoneBy[1])));
        }
        mqadmin.expect("deleteUser -c DefaultCluster -u app", "success");
        eventually(() -> assertRefused(() -> producer.send(message(topic, "deleted"))));
    }

    @Test
    @DiffersFromApache("Apache hands out passwords, and lets a user with rights on the cluster manage users")
    void noCommandShowsASecretOrRaisesAUser() throws Exception {
        Mqadmin mqadmin = clients.mqadmin().signing(ADMIN);
        Mqadmin operator = clients.mqadmin().signing(user("All *"));

        for (String line : new String[] {"getUser -c DefaultCluster -u root", "listUser -c DefaultCluster", "getBrokerConfig -c DefaultCluster"}) {
            String output = mqadmin.expect(line, "root");
            assertFalse(output.contains("root-secret") || output.contains("12345678"), output);
        }
        operator.expect("clusterList", "broker-a");
        Mqadmin.assertPrinted(operator.run("createUser -c DefaultCluster -u mole -p secret"), "CODE: 16 ");
    }
}
