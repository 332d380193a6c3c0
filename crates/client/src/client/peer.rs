//! One server, and the connections to it, which are opened again whenever they are found closed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use apogee_protocol::Command;
use apogee_protocol::code::request;
use apogee_protocol::header::UnregisterClientRequest;
use apogee_remoting::tls::Connector;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Shared;
use super::registry::Registry;
use super::service::BrokerRequests;
use crate::Error;
use crate::raw::{Failure, Interceptor, Link};

/// One late answer is only a busy broker.
const SILENT_HEARTBEATS_MAX: u32 = 3;

/// What all connections of a client have in common.
pub(super) struct Dialer {
    pub timeout: Duration,
    pub vip_port: bool,
    pub tls: Option<Connector>,
    pub interceptor: Option<Arc<dyn Interceptor>>,
    pub registry: Arc<Registry>,
}

pub(crate) struct Peer {
    /// Empty for a name server.
    pub broker: String,
    pub address: String,
    vip_address: Option<String>,
    dialer: Arc<Dialer>,
    link: Mutex<Option<Link>>,
    vip_link: Mutex<Option<Link>>,
    /// Held during a heartbeat, so that a stale one cannot undo a later change of membership.
    introduction: tokio::sync::Mutex<Option<Introduction>>,
    silent_heartbeats: AtomicU32,
}

/// The last heartbeat that a broker confirmed. Membership lasts as long as its connection.
struct Introduction {
    link: Link,
    revision: u64,
    time: Instant,
}

fn vip_address(address: &str) -> Option<String> {
    let (host, port) = address.rsplit_once(':')?;
    Some(format!("{host}:{}", port.parse::<u16>().ok()?.checked_sub(2)?))
}

impl Peer {
    pub(super) fn new(broker: &str, address: &str, dialer: &Arc<Dialer>) -> Arc<Self> {
        Arc::new(Self {
            broker: broker.to_owned(),
            address: address.to_owned(),
            vip_address: vip_address(address).filter(|_| dialer.vip_port),
            dialer: dialer.clone(),
            link: Mutex::default(),
            vip_link: Mutex::default(),
            introduction: tokio::sync::Mutex::default(),
            silent_heartbeats: AtomicU32::new(0),
        })
    }

    pub fn link(self: &Arc<Self>) -> Link {
        self.open(&self.link, &self.address)
    }

    pub fn link_for_sends(self: &Arc<Self>) -> Link {
        match &self.vip_address {
            Some(address) => self.open(&self.vip_link, address),
            None => self.link(),
        }
    }

    fn open(self: &Arc<Self>, slot: &Mutex<Option<Link>>, address: &str) -> Link {
        let mut slot = slot.lock();
        if let Some(link) = slot.as_ref().filter(|link| link.connection().is_open()) {
            return link.clone();
        }
        let service = BrokerRequests::new(self.dialer.registry.clone(), Arc::downgrade(self));
        let link = Link::open(address, self.dialer.timeout, self.dialer.tls.clone(), service);
        if let Some(interceptor) = &self.dialer.interceptor {
            link.intercept(interceptor.clone());
        }
        slot.insert(link).clone()
    }

    pub(super) fn is_being_introduced(&self) -> bool {
        self.introduction.try_lock().is_err()
    }

    /// Sends a heartbeat, unless the broker has a recent one with the same content.
    pub async fn introduce(self: &Arc<Self>, client: &Shared) -> Result<(), Error> {
        let mut last = self.introduction.lock().await;
        let known = last.as_ref().filter(|last| last.link.connection().is_open());
        if known.is_some_and(|last| {
            last.revision == client.registry.revision()
                && last.time.elapsed() < client.heartbeat_interval
        }) {
            return Ok(());
        }
        let is_reunion = known.is_none();
        let (link, time) = (self.link(), Instant::now());
        let (revision, heartbeat) = client.registry.heartbeat(&client.id);
        let call = link.call(Command::new(request::HEARTBEAT).with_json(&heartbeat));
        let result = call.within(self.dialer.timeout).await;
        self.note_silence(result.as_ref().is_err_and(Failure::is_timeout));
        result.map_err(Error::of_read).inspect_err(|error| {
            tracing::debug!(broker = self.broker, %error, "a heartbeat failed");
        })?;
        *last = Some(Introduction { link, revision, time });
        if is_reunion {
            client.registry.rebalance_all();
        }
        Ok(())
    }

    /// A host that vanished never closes its connections, and TCP takes many minutes to notice.
    fn note_silence(&self, is_silent: bool) {
        let count = if is_silent { self.silent_heartbeats.load(Ordering::Relaxed) + 1 } else { 0 };
        self.silent_heartbeats.store(count % SILENT_HEARTBEATS_MAX, Ordering::Relaxed);
        if count == SILENT_HEARTBEATS_MAX {
            self.drop_connections();
        }
    }

    pub(super) fn drop_connections(&self) {
        for link in [&self.link, &self.vip_link].into_iter().filter_map(|slot| slot.lock().take()) {
            link.connection().close();
        }
    }

    /// Leaves a group. If this fails, the connection is closed, which has the same effect.
    pub async fn leave(&self, header: &UnregisterClientRequest<'_>) {
        let _no_heartbeat = self.introduction.lock().await;
        let Some(link) = self.link.lock().clone() else { return };
        let call = link.call(Command::new(request::UNREGISTER_CLIENT).with_header(header));
        if call.within(self.dialer.timeout).await.is_err() {
            link.connection().close();
        }
    }

    /// Writes what is queued, and closes.
    pub(super) async fn disconnect(&self) {
        for slot in [&self.link, &self.vip_link] {
            let Some(link) = slot.lock().take() else { continue };
            link.connection().drain();
            let _ = tokio::time::timeout(self.dialer.timeout, link.connection().closed()).await;
            link.connection().close();
        }
    }
}
