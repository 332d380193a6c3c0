use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use apogee_broker::Actor;
use apogee_broker::members::SessionId;
use apogee_protocol::{Command, Language, Record};
use apogee_remoting::CallError;
use apogee_store::QueueKey;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::LastPull;
use crate::access::Identity;
use crate::tenants::Tenant;

/// Reads that wait for the disk take a thread each, and their results take memory.
const COLD_READS_MAX: usize = 4;

/// Whoever asks for an operation, whichever front door they came through.
pub struct Caller {
    pub session: SessionId,
    pub address: SocketAddr,
    /// This broker's address as this caller should know it. It goes into message ids.
    pub store_host: SocketAddr,
    pub language: Language,
    pub version: i32,
    pub way_back: Box<dyn WayBack>,
    /// It never changes: another user on the same connection is another caller.
    pub actor: Arc<Actor>,
    pub(crate) tenant: Option<Arc<Tenant>>,
    rights: Mutex<Identity>,
    pub(crate) cold_reads: Semaphore,
    pub(crate) line: crate::line::Line,
    pub(crate) habits: crate::habits::Habits,
}

impl Caller {
    pub fn new(
        address: SocketAddr,
        store_host: SocketAddr,
        (language, version): (Language, i32),
        way_back: Box<dyn WayBack>,
    ) -> Self {
        static NEXT_SESSION: AtomicU64 = AtomicU64::new(0);
        Self {
            session: NEXT_SESSION.fetch_add(1, Ordering::Relaxed),
            address,
            store_host,
            language,
            version,
            way_back,
            actor: Actor { address: address.ip().to_string(), ..Actor::default() }.into(),
            tenant: None,
            rights: Mutex::default(),
            cold_reads: Semaphore::new(COLD_READS_MAX),
            line: Default::default(),
            habits: Default::default(),
        }
    }

    #[inline]
    pub fn user(&self) -> Option<&str> {
        self.actor.user.as_deref()
    }

    /// As of its latest request.
    pub fn rights(&self) -> Identity {
        self.rights.lock().clone()
    }

    #[inline]
    pub fn follow(&self, latest: &Identity) {
        let mut rights = self.rights.lock();
        if !rights.is_same(latest) {
            *rights = latest.clone();
        }
    }

    pub fn last_pull(&self, group: &str, queue: QueueKey) -> Option<LastPull> {
        self.habits.last_pull(group, queue)
    }
}

/// What a broker can say to a client.
pub trait WayBack: Send + Sync {
    /// As Apache's metrics name it.
    fn protocol(&self) -> &'static str {
        "remoting"
    }

    /// Ends the client's connection.
    fn hang_up(&self) {}

    fn members_changed(&self, group: &str);

    /// Another client of the group has taken a child from this one.
    fn child_taken(&self, (_group, _client_id): (&str, &str), _child: &str) {}

    /// Asks a producer to decide a transaction. The record's queue offset is the half's sequence.
    fn check_transaction(&self, half: &Record);

    /// Hands a client the answer to its request message. Resolves to whether it took it.
    fn deliver_reply(
        &self,
        producer_group: &str,
        reply: &Record,
    ) -> BoxFuture<'static, Result<bool, CallError>>;

    /// Passes on a tool's question, and returns the client's answer untouched.
    fn relay(&self, request: Command) -> BoxFuture<'static, Result<Command, CallError>>;
}
