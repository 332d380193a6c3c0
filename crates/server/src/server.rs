use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use apogee_classic::{
    ReplicaRoutes, ReplicaSession, Reticent, broker_session, inner_session, name_server_session,
};
use apogee_insight::Doctor;
use apogee_node::{Arrival, Host, NameServer, Node, SystemClock, stop_step};
use apogee_store::disk::{Disk, LocalDisk, OverlayDisk};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::builder::split_advertised;
use crate::listen::{Connections, Ends, Opener, Port};
use crate::replication::PeerPort;
use crate::tls::Tls;
use crate::{Builder, Error, Role};

/// A running node. Dropping it stops the node in the background; [`stop`](Self::stop) also waits.
pub struct Server {
    namesrv_address: Option<SocketAddr>,
    broker_address: Option<SocketAddr>,
    grpc_address: Option<SocketAddr>,
    http_address: SocketAddr,
    leader: Option<tokio::sync::watch::Receiver<Option<apogee_replica::Leader>>>,
    node: Weak<Node>,
    /// The clients that take this replica for their master.
    users: TaskTracker,
    stop_on_drop: DropGuard,
    outcome: Shared<BoxFuture<'static, Result<(), Error>>>,
}

impl Server {
    /// Settings for a node that keeps its data in this directory, which is created if need be.
    pub fn builder(data_directory: impl Into<PathBuf>) -> Builder {
        Builder::new(data_directory.into())
    }

    /// Where clients on this machine reach the name server. The port is zero if the node has none.
    pub fn namesrv_address(&self) -> SocketAddr {
        reachable(self.namesrv_address)
    }

    /// Where clients on this machine reach the broker. The port is zero if the node has none.
    pub fn broker_address(&self) -> SocketAddr {
        reachable(self.broker_address)
    }

    /// Where gRPC SDKs on this machine reach the broker. The port is zero if the node has none.
    pub fn grpc_address(&self) -> SocketAddr {
        reachable(self.grpc_address)
    }

    /// Where a browser on this machine reaches the console.
    pub fn http_address(&self) -> SocketAddr {
        reachable(Some(self.http_address))
    }

    /// Resolves once a first send would work. Only a replica has to wait for that: it serves reads
    /// at once, and writes when its group has a leader.
    pub async fn ready(&self) {
        if let Some(mut leader) = self.leader.clone()
            && leader.wait_for(Option::is_some).await.is_err()
        {
            std::future::pending().await
        }
    }

    /// Resolves if the node stops by itself, which it does when it can no longer write its log.
    pub async fn failed(&self) -> Error {
        match self.outcome.clone().await {
            Err(error) => error,
            Ok(()) => std::future::pending().await,
        }
    }

    /// Prepares a replica for a [`stop`](Self::stop) that fails no send. It hands over leadership,
    /// leaves the routes, and passes requests on until its clients have moved or 35 s are up. Drop
    /// the future to cut that short. Without replicas, or behind a shared address, it does not wait.
    pub async fn leave(&self) {
        self.users.close();
        if let Some(node) = self.node.upgrade() {
            node.depart(self.users.wait()).await;
        }
    }

    /// Answers what is in flight, saves everything, and frees the ports and the data directory.
    pub async fn stop(self) -> Result<(), Error> {
        drop(self.stop_on_drop);
        self.outcome.await
    }

    pub(crate) async fn start(mut settings: Builder, tls: Tls) -> Result<Self, Error> {
        // The ports come first: a taken one is found at once, and clients queue up during recovery.
        let has = |role| [role, Role::All].contains(&settings.role);
        let namesrv_port = has(Role::NameServer)
            .then(|| Port::open("name server port", settings.bind, settings.namesrv_port));
        let namesrv_port = namesrv_port.transpose()?;
        let broker_ports = has(Role::Broker)
            .then(|| Port::open_for_broker(settings.bind, settings.broker_port))
            .transpose()?;
        let grpc_port = has(Role::Broker)
            .then(|| Port::open("gRPC port", settings.bind, settings.grpc_port))
            .transpose()?;
        let http_port = Port::open("HTTP port", settings.bind, settings.http_port)?;
        let grpc_address = grpc_port.as_ref().map(|port| port.address);
        let http_address = http_port.address;
        let namesrv_address = namesrv_port.as_ref().map(|port| port.address);
        let broker_address = broker_ports.as_ref().map(|[main, _]| main.address);

        let open = match settings.node.broker.is_read_only {
            true => NameServer::open_read_only,
            false => NameServer::open,
        };
        let name_server = namesrv_address.map(|_| open(&settings.data.join("namesrv")));
        let name_server = name_server.transpose().map_err(|error| Error::store(&error))?;
        settings.node.registration.local = name_server.clone();
        let gaps = settings.node.gaps.clone();
        let opener = Opener::new(tls, grpc_address.map(|address| address.port()), gaps.clone());
        let connections = Connections::new(opener, std::mem::take(&mut settings.loops));
        let own_name_server = namesrv_address.map(|address| reachable(Some(address)).to_string());
        let name_servers =
            own_name_server.into_iter().chain(settings.node.registration.remote.clone()).collect();
        let advertised = Advertised::resolve(
            settings.advertise.as_deref(),
            broker_address.unwrap_or(http_address),
        )
        .await?;
        settings.node.registration.address = advertised.text;
        let arrival = move |Ends { local, peer, is_encrypted }| {
            let store_host = SocketAddr::new(advertised.ip.unwrap_or(local.ip()), advertised.port);
            Arrival { local, peer, store_host, is_encrypted }
        };
        let (access, effective) =
            (settings.node.access.clone(), settings.node.broker.effective.clone());
        let access_settings = settings.access.clone();
        // A start that fails, or is given up, must not leave ports open behind it.
        let close_on_failure = connections.closing().drop_guard();
        let users = TaskTracker::new();
        let node = match broker_ports {
            Some(ports) => {
                Some(start_broker(settings, ports, (&connections, &users), arrival).await?)
            }
            None => None,
        };
        let host = Host {
            node: node.clone(),
            name_server: name_server.clone(),
            name_servers,
            access,
            gaps,
            settings: effective,
            closing: connections.closing(),
        };
        access_settings.watch(host.access.clone(), host.closing.clone());
        if let Some((port, node)) = grpc_port.zip(node.clone()) {
            let door = apogee_grpc::Door::new(node, inner_session, host.closing.clone());
            connections
                .serve_streams(port, move |stream, ends| door.clone().serve(stream, arrival(ends)));
        }
        let door = apogee_web::Door::new(host.clone());
        connections.aside().serve_streams(http_port, move |stream, ends| {
            door.clone().serve(stream, arrival(ends))
        });
        if let Some((port, name_server)) = namesrv_port.zip(name_server) {
            connections.serve(port, move |ends, connection| ReplicaRoutes {
                node: host.node.clone(),
                connection,
                session: name_server_session(host.clone(), name_server.clone(), arrival(ends)),
            });
        }

        // Only now, since the node's own name server may be among those that it was told of.
        if let Some(node) = &node {
            node.registered().await;
        }

        close_on_failure.disarm();
        let leader =
            node.as_ref().and_then(|node| node.replica_group()).map(|group| group.leader());
        let stop = CancellationToken::new();
        let supervisor = tokio::spawn(supervise(node.clone(), connections, stop.clone()));
        let outcome = supervisor
            .map(|joined| joined.unwrap_or(Err(Error::node(apogee_node::Error::Stopping))));
        Ok(Self {
            namesrv_address,
            broker_address,
            grpc_address,
            http_address,
            leader,
            node: node.as_ref().map(Arc::downgrade).unwrap_or_default(),
            users,
            stop_on_drop: stop.drop_guard(),
            outcome: outcome.boxed().shared(),
        })
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Server")
            .field("namesrv_address", &self.namesrv_address)
            .field("broker_address", &self.broker_address)
            .finish_non_exhaustive()
    }
}

async fn start_broker(
    mut settings: Builder,
    ports: [Port; 2],
    (connections, users): (&Connections, &TaskTracker),
    arrival: impl Fn(Ends) -> Arrival + Copy + Send + Sync + 'static,
) -> Result<Arc<Node>, Error> {
    let disk: Arc<dyn Disk> = match settings.node.broker.is_read_only {
        true => Arc::new(OverlayDisk::open(&settings.data).map_err(Error::storage)?),
        false => Arc::new(LocalDisk::open(&settings.data).map_err(|error| Error::store(&error))?),
    };
    let peer_port = PeerPort::open(&mut settings, connections)?;
    // Behind a shared address, no client can tell a follower from its master.
    let users = settings.node.registration.shared_address.is_none().then_some(users);
    let node = Node::start(settings.node, disk, Arc::new(SystemClock), Box::<Doctor>::default());
    let node = node.await.map_err(Error::node)?;
    for port in ports {
        let node = node.clone();
        if let Some(peer_port) = &peer_port {
            let _ = peer_port.node.set(Arc::downgrade(&node));
            let users = users.cloned();
            connections.serve(port, move |ends, connection| {
                Reticent(ReplicaSession::new(
                    node.clone(),
                    connection,
                    arrival(ends),
                    users.clone(),
                ))
            });
            continue;
        }
        connections.serve(port, move |ends, connection| {
            Reticent(broker_session(node.clone(), connection, arrival(ends)))
        });
    }
    Ok(node)
}

async fn supervise(
    node: Option<Arc<Node>>,
    connections: Connections,
    stop: CancellationToken,
) -> Result<(), Error> {
    let Some(node) = node else {
        stop.cancelled().await;
        connections.close().await;
        return Ok(());
    };
    stop.run_until_cancelled(node.halted()).await;
    node.withdraw().await;
    stop_step("connections", connections.close()).await;
    node.stop().await.map_err(Error::node)
}

/// The broker's address for others.
struct Advertised {
    /// For routes, where it may be a DNS name.
    text: String,
    /// For message ids, which have room only for an IP. `None` means each socket's own.
    ip: Option<IpAddr>,
    port: u16,
}

impl Advertised {
    async fn resolve(setting: Option<&str>, bound: SocketAddr) -> Result<Self, Error> {
        let Some(setting) = setting else {
            return Ok(Self { text: bound.to_string(), ip: None, port: bound.port() });
        };
        let (host, port) = split_advertised(setting)?;
        let port = port.unwrap_or(bound.port());
        let text =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        // A name may well resolve only outside, or only once this node is ready.
        let found =
            tokio::net::lookup_host(&text).await.into_iter().flatten().map(|address| address.ip());
        let ip = found
            .filter(|ip| !ip.is_unspecified())
            .min_by_key(|ip| ip.is_ipv4() != bound.is_ipv4());
        Ok(Self { text, ip, port })
    }
}

fn reachable(bound: Option<SocketAddr>) -> SocketAddr {
    let mut address = bound.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
