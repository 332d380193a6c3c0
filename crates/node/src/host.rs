//! What a front door is given.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::access::Access;
use crate::{NameServer, Node};

/// The parts that this process runs.
#[derive(Clone)]
pub struct Host {
    pub node: Option<Arc<Node>>,
    pub name_server: Option<Arc<NameServer>>,
    /// Every name server that the process knows, its own first, as `host:port`.
    pub name_servers: Vec<String>,
    pub access: Arc<Access>,
    /// Every setting as the operator wrote it, without secrets.
    pub settings: Arc<[(String, String)]>,
    /// Cancelled when connections are to finish what is in flight, and close.
    pub closing: CancellationToken,
}

/// How a connection came in.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// The broker's classic address as this peer should know it. It goes into message ids.
    pub store_host: SocketAddr,
    pub is_encrypted: bool,
}
