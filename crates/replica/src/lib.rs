//! Keeps one log on a group of machines. Consensus is openraft's; the store's log is its log.
//!
//! The node's [`Machine`] is in one of two states. As a *follower* it applies batches once they are
//! committed. During a *tenure* as leader it applies what it decides at once, and only hears how far
//! that is committed. A tenure begins when all earlier batches are applied, and lies within one term.
//!
//! This crate is internal to Apogee, and its API may change in any release.

mod applier;
mod calls;
mod copy;
mod door;
mod entry;
mod error;
mod flusher;
mod founding;
mod group;
mod handshake;
mod history;
mod identity;
mod level;
mod link;
mod lookout;
mod mend;
mod network;
mod pipeline;
mod proposer;
mod recent;
mod roster;
mod steward;
mod storage;
mod succession;
mod survey;
mod survivor;
mod wire;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use apogee_store::replication::Batches;
use apogee_store::{Checkpoint, Live, Observer, Position, StoreError};
pub use door::Door;
pub use error::GroupError;
pub use founding::{Opened, refuse_member};
use futures_util::future::BoxFuture;
pub use group::{Group, Leader};
pub use mend::{Health, Mended, Patient, Suppliers, mend};
pub use proposer::{Office, Proposer};
pub use roster::MEMBERS_MAX;
pub use steward::Order;
pub use survivor::Survivor;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;
pub use wire::Relayed;

/// What an operator calls a replica, from 1.
pub type NodeId = u16;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;
pub type Dial = Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<Stream>> + Send + Sync>;

#[derive(Clone)]
pub struct Config {
    pub node_id: NodeId,
    /// Replication addresses. They count for more than those in the log, so a machine can move.
    pub peers: BTreeMap<NodeId, String>,
    /// What peers prove to each other.
    pub secret: Vec<u8>,
    /// A peer that dials may prove this one instead, while the secret is changed.
    pub second_secret: Option<Vec<u8>>,
    /// This replica's address for clients.
    pub broker_address: String,
    /// Whether a batch counts only once it is on the disk.
    pub waits_for_disk: bool,
    /// The highest format level that this replica reads.
    pub format_level: u32,
    pub dial: Dial,
}

/// The state that the log builds, and the leader's work. Calls never overlap.
pub trait Machine: Observer {
    /// Resolves once following these will not wait for the disk.
    fn prepare<'a>(&'a self, batches: &'a Batches) -> BoxFuture<'a, ()>;

    /// Applies committed batches, outside a tenure.
    fn follow(&self, batches: &Batches) -> Result<(), StoreError>;

    /// Begins a tenure, whose first batch may start at `end`.
    fn lead(self: Arc<Self>, log: Proposer, end: Position);

    /// Proposes what is decided, leaves so many positions free, and proposes no more until the
    /// result is dropped. `None` if the tenure ended first.
    fn make_room(&self, positions: u64) -> BoxFuture<'static, Option<oneshot::Sender<()>>>;

    /// Decides nothing more, and resolves once all that was decided is committed.
    fn retire(self: Arc<Self>) -> BoxFuture<'static, ()>;

    /// Ends the tenure. Resolves to whether the state is free of what was not committed.
    fn step_down(self: Arc<Self>) -> BoxFuture<'static, bool>;

    /// Begins a second state from a checkpoint, or from nothing. The batches that follow go to that one.
    fn restore(&self, checkpoint: Option<&Checkpoint>) -> Result<(), StoreError>;

    /// The second state has all that is committed, and takes the place of the first.
    fn recovered(&self);

    /// Whether no leader has ever decided anything.
    fn is_pristine(&self) -> bool;

    /// What has not expired, as of a state that is committed. `None` outside a tenure.
    fn live(&self) -> BoxFuture<'static, Option<Live>>;

    /// The level that a member must read to hold the log.
    fn format_level(&self) -> u32;

    /// Whether the log is to stay at its level.
    fn holds_format(&self) -> bool;

    /// Every member reads this level. It does nothing outside a tenure.
    fn raise_format(&self, level: u32);

    fn synced(&self, end: Position, duration: Duration);
}
