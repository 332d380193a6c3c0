package apogee.interop.support;

import java.util.Map;
import java.util.TreeMap;

/** Route lookups at one name server, with no cache in between. */
public final class NameServer {
    private final Wire wire;
    private final String address;

    NameServer(Wire wire, String address) {
        this.wire = wire;
        this.address = address;
    }

    public Reply call(Request request) throws Exception {
        return wire.call(address, request);
    }

    public Reply route(String topic) throws Exception {
        return call(new Request(Code.ROUTE).with("topic", topic));
    }

    /** The address of each broker that has the topic, by broker name. */
    public Map<String, String> brokers(String topic) throws Exception {
        Map<String, String> brokers = new TreeMap<>();
        for (var entry : Release.decodeRoute(route(topic).expect(Code.SUCCESS).command().getBody()).getBrokerDatas()) {
            brokers.put(entry.getBrokerName(), entry.getBrokerAddrs().get(0L));
        }
        return brokers;
    }
}
