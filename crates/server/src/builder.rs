mod check;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use apogee_node::Config;
use apogee_store::Millis;
pub(crate) use check::split_advertised;

use crate::access::AccessSettings;
use crate::tls::{Tls, TlsSettings};
use crate::{Error, Server};

/// What a node runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// A name server, and a broker that is registered with it.
    #[default]
    All,
    /// Only a name server.
    NameServer,
    /// Only a broker. It needs [`Builder::name_servers`].
    Broker,
}

/// What a success reply promises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flush {
    /// The change is on disk.
    #[default]
    Sync,
    /// The operating system has the change, and it is on disk about half a second later. It
    /// survives the death of the process, but not a power cut in between.
    Async,
}

/// The settings of a node that is yet to start. They are checked by [`start`](Self::start).
#[derive(Clone)]
#[must_use]
pub struct Builder {
    pub(crate) data: PathBuf,
    pub(crate) role: Role,
    pub(crate) access: AccessSettings,
    pub(crate) tls: TlsSettings,
    pub(crate) bind: IpAddr,
    pub(crate) advertise: Option<String>,
    pub(crate) insecure: bool,
    pub(crate) namesrv_port: u16,
    pub(crate) broker_port: u16,
    pub(crate) grpc_port: u16,
    pub(crate) http_port: u16,
    pub(crate) replication: crate::replication::Settings,
    pub(crate) node: Config,
    pub(crate) loops: Vec<tokio::runtime::Handle>,
}

fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

impl Builder {
    pub(crate) fn new(data: PathBuf) -> Self {
        Self {
            data,
            role: Role::All,
            loops: Vec::new(),
            access: AccessSettings::default(),
            tls: TlsSettings::default(),
            bind: Ipv4Addr::LOCALHOST.into(),
            advertise: None,
            insecure: false,
            namesrv_port: 9876,
            broker_port: 10911,
            grpc_port: 8081,
            http_port: 8082,
            replication: Default::default(),
            node: Config::default(),
        }
    }

    /// What to run. The default is [`Role::All`].
    pub fn role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// The address to listen on. The default is 127.0.0.1, and any address off loopback needs
    /// credentials, such as an [`admin`](Self::admin), or else [`insecure`](Self::insecure).
    pub fn bind(self, bind: IpAddr) -> Self {
        Self { bind, ..self }
    }

    /// The broker's address as clients should dial it: `HOST` or `HOST:PORT`. By default each is
    /// told the address through which it reached the name server.
    pub fn advertise(self, address: impl Into<String>) -> Self {
        Self { advertise: Some(address.into()), ..self }
    }

    /// Allows listening off loopback although anybody who can connect can do anything.
    pub fn insecure(self, insecure: bool) -> Self {
        Self { insecure, ..self }
    }

    /// The name server's port. The default is 9876, and zero picks a free one.
    pub fn namesrv_port(self, namesrv_port: u16) -> Self {
        Self { namesrv_port, ..self }
    }

    /// The broker's port. The default is 10911, and zero picks a free one. The port two below it
    /// is opened too, for clients that use the VIP channel.
    pub fn broker_port(self, broker_port: u16) -> Self {
        Self { broker_port, ..self }
    }

    /// The port for the gRPC SDKs. The default is 8081, and zero picks a free one.
    pub fn grpc_port(self, grpc_port: u16) -> Self {
        Self { grpc_port, ..self }
    }

    /// The port for the console and metrics. The default is 8082, and zero picks a free one.
    pub fn http_port(self, http_port: u16) -> Self {
        Self { http_port, ..self }
    }

    /// Picks a free port for everything, as a test wants.
    pub fn free_ports(self) -> Self {
        self.namesrv_port(0).broker_port(0).grpc_port(0).http_port(0)
    }

    /// Other name servers for the broker to register with, as `host:port;host:port`.
    pub fn name_servers(mut self, addresses: impl AsRef<str>) -> Self {
        let addresses =
            addresses.as_ref().split(';').map(str::trim).filter(|address| !address.is_empty());
        self.node.registration.remote = addresses.map(Into::into).collect();
        self
    }

    /// The cluster that the broker belongs to. The default is `DefaultCluster`.
    pub fn cluster(mut self, name: impl Into<String>) -> Self {
        self.node.broker.cluster = name.into();
        self
    }

    /// The broker's name, unique among those that share a name server. The default is `broker-a`.
    pub fn broker_name(mut self, name: impl Into<String>) -> Self {
        self.node.broker.broker_name = name.into();
        self
    }

    /// What a success reply promises. The default is [`Flush::Sync`].
    pub fn flush(mut self, flush: Flush) -> Self {
        self.node.flush = match flush {
            Flush::Sync => apogee_node::Flush::Sync,
            Flush::Async => apogee_node::Flush::Async,
        };
        self
    }

    /// How long a message is kept, consumed or not, unless its topic has a retention of its own.
    /// The default is 72 hours.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.node.retention = retention;
        self
    }

    /// Keeps the log near this many bytes: the largest topics lose their oldest messages early,
    /// consumed or not. By default there is no such limit, and a full disk refuses sends instead.
    pub fn retention_size(mut self, bytes: u64) -> Self {
        self.node.retention_bytes = Some(bytes);
        self
    }

    /// All of the data directory is read and checked within this time, in the background. The
    /// default is 24 hours.
    pub fn scrub_interval(mut self, interval: Duration) -> Self {
        self.node.scrub_interval = interval;
        self
    }

    /// The largest body, or batch of messages, in bytes. The default is 4 MiB and the most 8 MiB.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.node.broker.body_bytes_max = bytes;
        self
    }

    /// Whether a first send creates its topic. The default is true.
    pub fn auto_create_topics(mut self, enabled: bool) -> Self {
        self.node.broker.auto_create_topics = enabled;
        self
    }

    /// The most queues that such a topic gets; a producer may ask for fewer. The default is 8.
    /// It counts at the first start, when it goes into the template topic `TBW102`.
    pub fn auto_create_queues(mut self, queues: u32) -> Self {
        self.node.broker.auto_create_queues = queues;
        self
    }

    /// Whether a first consumer creates its group. The default is true.
    pub fn auto_create_groups(mut self, enabled: bool) -> Self {
        self.node.broker.auto_create_groups = enabled;
        self
    }

    /// The delay of level 1, 2, and so on. The default is RocketMQ's 18, from 1 s to 2 h.
    pub fn delay_levels(mut self, levels: impl IntoIterator<Item = Duration>) -> Self {
        self.node.broker.delay_levels = levels.into_iter().map(millis).collect();
        self
    }

    /// How far ahead a message's delivery time may be. The default, and the most, is 400 days.
    pub fn max_delay(mut self, delay: Duration) -> Self {
        self.node.broker.delay_max = millis(delay);
        self
    }

    /// The longest that a pull or a pop waits for a message. The default, and the most, is 100 s.
    pub fn max_poll_time(mut self, time: Duration) -> Self {
        self.node.broker.hold_max = time;
        self
    }

    /// How long messages wait for members that have left, while the rest of their group goes on.
    /// They are then passed over. The default is an hour, and the least 35 s.
    pub fn cohort_wait(mut self, wait: Duration) -> Self {
        self.node.broker.cohort_wait = millis(wait);
        self
    }

    /// How long a transaction may stay undecided before its first check. The default is 6 s.
    pub fn transaction_timeout(mut self, timeout: Duration) -> Self {
        self.node.broker.transaction_timeout = millis(timeout);
        self
    }

    /// The time between the checks of a transaction. The default is 30 s.
    pub fn transaction_check_interval(mut self, interval: Duration) -> Self {
        self.node.broker.transaction_check_interval = millis(interval);
        self
    }

    /// After how many answers of "unknown" a transaction is left to an operator. The default is 15.
    pub fn transaction_check_limit(mut self, checks: u32) -> Self {
        self.node.broker.transaction_check_limit = checks;
        self
    }

    /// Starts the node on the current tokio runtime, and returns once a first send would work.
    pub async fn start(mut self) -> Result<Server, Error> {
        let tls = self.load()?;
        Server::start(self, tls).await
    }

    /// Checks the settings and the files that they name, and opens no port and no data.
    pub fn check(&self) -> Result<(), Error> {
        self.clone().load().map(drop)
    }

    /// Loops for the connections that the current runtime, of one thread, cannot keep up with.
    #[doc(hidden)]
    pub fn loops(self, loops: Vec<tokio::runtime::Handle>) -> Self {
        Self { loops, ..self }
    }

    /// What tools are shown as this node's settings.
    #[doc(hidden)]
    pub fn effective_settings(mut self, settings: Vec<(String, String)>) -> Self {
        self.node.broker.effective = settings.into();
        self
    }

    fn load(&mut self) -> Result<Tls, Error> {
        self.check_values()?;
        self.check_replication()?;
        self.load_archive()?;
        let tls = self.tls.load()?;
        self.node.access = self.access.load(&self.node.broker.cluster, &tls)?;
        self.node.broker.vault = self.access.vault()?;
        Ok(tls)
    }
}

/// Leaves out the secrets.
impl fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Builder")
            .field("data", &self.data)
            .field("role", &self.role)
            .finish_non_exhaustive()
    }
}
