//! What a client does in the background: heartbeats, reconnecting, and refreshing routes.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Shared;

/// A broker that has restarted has forgotten this client, and is told again within this time.
const RECONNECT_INTERVAL: Duration = Duration::from_millis(500);
/// Longer than any rebalance interval, so that subscribed topics are always in use.
const UNUSED_ROUTE_LIFETIME: Duration = Duration::from_mins(10);

pub(super) async fn run(client: &Arc<Shared>, route_interval: Duration) {
    let refresh = async {
        loop {
            sleep(route_interval).await;
            if let Err(error) = client.routes.name_servers.look_up().await {
                tracing::warn!(%error, "the list of name servers was not refreshed");
            }
            client.routes.refresh_all().await;
        }
    };
    let forget = async {
        loop {
            sleep(UNUSED_ROUTE_LIFETIME).await;
            client.routes.forget_unused();
        }
    };
    tokio::select! {
        () = client.closed.cancelled() => {}
        () = refresh => {}
        () = forget => {}
        () = keep_introduced(client) => {}
    }
}

/// Each broker on its own, so that one that hangs delays no other's heartbeat.
async fn keep_introduced(client: &Arc<Shared>) {
    let mut heartbeats = JoinSet::new();
    loop {
        sleep(RECONNECT_INTERVAL).await;
        while heartbeats.try_join_next().is_some() {}
        for peer in client.routes.peers().into_iter().filter(|peer| !peer.is_being_introduced()) {
            let client = client.clone();
            heartbeats.spawn(async move { peer.introduce(&client).await });
        }
    }
}

pub(super) async fn disconnect(client: &Shared) {
    // After the last handle is dropped, pipelined sends may still be on their way.
    client.sends.close();
    client.sends.wait().await;
    let peers = [client.routes.peers(), client.routes.name_servers.peers()].concat();
    join_all(peers.iter().map(|peer| peer.disconnect())).await;
}
