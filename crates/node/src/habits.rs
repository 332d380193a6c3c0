//! What each connection pulls. A group's state has no owners, so only this tells who reads a queue.

use std::hash::BuildHasher;
use std::sync::Arc;

use apogee_broker::Now;
use apogee_store::{Millis, QueueKey};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// Past this many, the record of a connection's pulls starts afresh.
const PULLED_QUEUES_MAX: usize = 100_000;

#[derive(Default)]
pub struct Habits {
    /// By the hash of the group's name, so that a pull allocates nothing.
    pulls: Mutex<FxHashMap<(u64, QueueKey), LastPull>>,
    /// What is noted elsewhere counts for as long as this lives.
    pub presence: Arc<()>,
}

#[derive(Clone, Copy)]
pub struct LastPull {
    pub uptime: Millis,
    pub offset: u64,
    /// The uptime at which it first asked for this offset.
    pub since: Millis,
    /// The offset that the connection began with.
    pub first: u64,
}

impl Habits {
    #[inline]
    pub fn note_pull(&self, group: &str, queue: QueueKey, offset: u64, now: Now) -> LastPull {
        let mut pulls = self.pulls.lock();
        if pulls.len() >= PULLED_QUEUES_MAX {
            pulls.clear();
        }
        let new = LastPull { uptime: now.uptime, offset, since: now.uptime, first: offset };
        let last = pulls.entry((FxBuildHasher.hash_one(group), queue)).or_insert(new);
        let since = if last.offset == offset { last.since } else { now.uptime };
        *last = LastPull { since, first: last.first, ..new };
        *last
    }

    pub fn last_pull(&self, group: &str, queue: QueueKey) -> Option<LastPull> {
        self.pulls.lock().get(&(FxBuildHasher.hash_one(group), queue)).copied()
    }
}
