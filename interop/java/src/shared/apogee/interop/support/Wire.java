package apogee.interop.support;

import java.io.IOException;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyRemotingClient;

/** The stock client's transport without the client: one connection for each address. */
final class Wire implements AutoCloseable {
    private final NettyRemotingClient transport;

    Wire() {
        NettyClientConfig config = new NettyClientConfig();
        config.setConnectTimeoutMillis(Clients.CALL_TIMEOUT_MILLIS);
        transport = new NettyRemotingClient(config);
        transport.start();
    }

    Reply call(String address, Request request) throws Exception {
        return new Reply(transport.invokeSync(address, request.toCommand(), Clients.CALL_TIMEOUT_MILLIS));
    }

    /** Returns once the request is queued on the connection, so a later call is behind it. */
    CompletableFuture<Reply> begin(String address, Request request) throws Exception {
        CompletableFuture<Reply> reply = new CompletableFuture<>();
        transport.invokeAsync(address, request.toCommand(), 2L * Await.DEADLINE_MILLIS, future -> {
            if (future.getResponseCommand() == null) {
                reply.completeExceptionally(new IOException("no reply", future.getCause()));
            } else {
                reply.complete(new Reply(future.getResponseCommand()));
            }
        });
        return reply;
    }

    @Override
    public void close() {
        transport.shutdown();
    }
}
