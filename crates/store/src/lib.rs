//! One log that holds every change, the indexes derived from it, and checkpoints of the state that
//! it builds. `docs/format.md` describes the bytes.
//!
//! A position in the log passes through these stages, in order:
//!
//! | Stage | Meaning |
//! |---|---|
//! | appended | in a [`Batch`], and applied to the leader's state |
//! | written | in a segment file and in the indexes |
//! | synced | safe from power loss |
//!
//! *Committed*, which lets replies and readers see it, is the [`Log`]'s word: for a single node it
//! means synced, or with asynchronous flush written, and for a replica group the same on a majority.
//!
//! This crate is internal to Apogee, and its API may change in any release.

mod append;
mod attic;
mod checkpoint;
mod compaction;
pub mod disk;
mod error;
mod format;
mod index;
mod light;
pub mod mend;
mod prefetch;
mod read;
mod reclaim;
mod recovery;
pub mod replication;
mod restored;
mod scan;
mod segment;
mod sparse;
mod store;
pub mod tier;
pub mod tools;
mod upkeep;

pub use attic::{Attic, Stowed};
pub use checkpoint::Checkpoint;
pub use error::{ReadError, StoreError};
pub use format::{
    Batch, Entry, LogId, Message, Origin, Placement, QueueKey, Term, TimerKey, TopicId,
};
pub use index::{KeySpace, Slot, TimerSlot};
pub use prefetch::prefetch;
pub use read::{Location, Patience, Threshold};
pub use reclaim::{Live, Stale};
pub use recovery::Replay;
pub use store::{Options, Store};

/// Identifies an entry for ever. Clients know it as the physical offset. Positions only grow, may
/// skip, and are not offsets into a file.
pub type Position = u64;

/// Milliseconds since the Unix epoch.
pub type Millis = i64;

/// Where a leader's batches go: straight to its store, or through consensus first.
pub trait Log: Send {
    /// Takes the next batch. What becomes of it is reported to the log's [`Observer`]. An error
    /// says why the log cannot take it yet, and the same batch has to be proposed again.
    fn propose(&mut self, batch: &mut Batch)
    -> impl Future<Output = Result<(), StoreError>> + Send;
}

/// Hears from a [`Log`], on any thread.
pub trait Observer: Send + Sync {
    /// Everything before `position` is as safe as the log promises.
    fn committed(&self, position: Position);

    /// Nothing more will be committed.
    fn failed(&self, error: StoreError);
}

/// Encodes a change or an index footer.
#[expect(
    clippy::expect_used,
    reason = "a vector takes any write, and derived encoders do not fail"
)]
pub fn encode_cbor(value: &impl minicbor::Encode<()>) -> Vec<u8> {
    minicbor::to_vec(value).expect("the value has a CBOR form")
}
