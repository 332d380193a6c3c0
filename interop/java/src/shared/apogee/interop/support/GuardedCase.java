package apogee.interop.support;

import static apogee.interop.support.Await.eventually;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyRemotingClient;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.function.Executable;

/** Base of the cases whose node checks credentials. Both brokers get the same broker.conf. */
public abstract class GuardedCase extends InteropCase {
    protected static final String SECRET = "sécret-12345678";
    protected static final RPCHook ADMIN = signing("root", "root-secret");

    private static final String BROKER_CONF = """
            authenticationEnabled=true
            authorizationEnabled=true
            authenticationMetadataProvider=org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider
            authorizationMetadataProvider=org.apache.rocketmq.auth.authorization.provider.LocalAuthorizationMetadataProvider
            initAuthenticationUser={"username":"root","password":"root-secret"}
            innerClientAuthenticationCredentials={"accessKey":"root","secretKey":"root-secret"}
            """;

    private final NettyRemotingClient wire = new NettyRemotingClient(new NettyClientConfig());

    protected Node node;

    @BeforeEach
    void useGuardedNode() throws Exception {
        Path file = Files.createTempFile(Path.of(System.getenv("INTEROP_SCRATCH")), "broker", ".conf");
        Files.writeString(file, BROKER_CONF);
        node = Node.APACHE ? useOwnNode("--set", BROKER_CONF) : useOwnNode("--config", file.toString());
        wire.start();
        closeLater(wire::shutdown);
        createTopic(topic);
    }

    protected static RPCHook signing(String user, String secret) {
        return new AclClientRPCHook(new SessionCredentials(user, secret));
    }

    protected void createTopic(String name) throws Exception {
        administer(17, Map.of("topic", name, "defaultTopic", "TBW102", "readQueueNums", "1", "writeQueueNums", "1",
                "perm", "6", "topicFilterType", "SINGLE_TAG", "order", "false"), "");
        eventually(() -> assertTrue(clients.nameServer().brokers(name).containsKey(Broker.NAME)));
    }

    /** Creates a user with rights such as {@code Pub Topic:orders}. */
    protected RPCHook user(String... rights) throws Exception {
        String name = unique("user");
        administer(3001, Map.of("username", name), "{\"password\":\"%s\",\"userType\":\"Normal\"}".formatted(SECRET));
        for (String right : rights) {
            administer(3006, Map.of("subject", "User:" + name), """
                    {"subject":"User:%s","policies":[{"policyType":"Custom","entries":
                    [{"actions":["%s"],"resource":"%s","decision":"Allow"}]}]}"""
                    .formatted(name, right.split(" ")[0], right.split(" ")[1]));
        }
        return signing(name, SECRET);
    }

    protected DefaultMQProducer producer(RPCHook credentials) throws Exception {
        return clients.start(new DefaultMQProducer(unique("producer"), credentials));
    }

    /** Clients wrap the broker's answer in several ways. */
    protected static void assertRefused(Executable request) {
        StringBuilder texts = new StringBuilder();
        for (Throwable cause = assertThrows(Exception.class, request); cause != null; cause = cause.getCause()) {
            texts.append(cause.getMessage());
        }
        assertTrue(texts.toString().contains("CODE: 16 "), texts.toString());
    }

    /** One signed request to the broker. */
    protected RemotingCommand call(RPCHook credentials, int code, Map<String, String> fields, String body) throws Exception {
        RemotingCommand request = RemotingCommand.createRequestCommand(code, null);
        fields.forEach(request::addExtField);
        request.setBody(body.getBytes(UTF_8));
        credentials.doBeforeRequest(node.brokerAddress(), request);
        return wire.invokeSync(node.brokerAddress(), request, Clients.CALL_TIMEOUT_MILLIS);
    }

    private void administer(int code, Map<String, String> fields, String body) throws Exception {
        RemotingCommand response = call(ADMIN, code, fields, body);
        assertEquals(0, response.getCode(), response.getRemark());
    }
}
