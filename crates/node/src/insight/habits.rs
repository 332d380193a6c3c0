//! What each connection subscribes to and pulls. The group's state has one subscription and no
//! owners, so only this tells its members apart. It lives and ends with the connection.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use apogee_broker::Now;
use apogee_protocol::body::Subscription;
use apogee_protocol::insight::Interest;
use apogee_store::{Millis, QueueKey};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{Pull, Selection};

/// Past this many, the record of a connection's pulls starts afresh.
const PULLED_QUEUES_MAX: usize = 100_000;

#[derive(Default)]
pub struct Habits {
    groups: Mutex<BTreeMap<String, Membership>>,
    /// By the hash of the group's name, so that a pull allocates nothing.
    pulls: Mutex<FxHashMap<(u64, QueueKey), LastPull>>,
}

#[derive(Clone, Default)]
pub struct Membership {
    /// An uptime.
    pub since: Millis,
    /// Sorted.
    pub interests: Arc<[Interest]>,
}

#[derive(Clone, Copy)]
pub struct LastPull {
    pub uptime: Millis,
    pub offset: u64,
    /// It brought its own filter, so the group's did not apply.
    pub is_inline: bool,
}

impl Habits {
    #[inline]
    pub fn note_pull(&self, pull: &Pull, queue: QueueKey, now: Now) {
        let mut pulls = self.pulls.lock();
        if pulls.len() >= PULLED_QUEUES_MAX {
            pulls.clear();
        }
        let last = LastPull {
            uptime: now.uptime,
            offset: pull.offset.max(0).unsigned_abs(),
            is_inline: matches!(pull.selection, Selection::Inline(_)),
        };
        pulls.insert((FxBuildHasher.hash_one(pull.group), queue), last);
    }

    pub fn last_pull(&self, group: &str, queue: QueueKey) -> Option<LastPull> {
        self.pulls.lock().get(&(FxBuildHasher.hash_one(group), queue)).copied()
    }

    /// Returns whether they differ from the last ones.
    pub fn note_subscriptions(&self, group: &str, offered: &[Subscription], now: Now) -> bool {
        let mut interests: Vec<_> = offered.iter().map(Interest::of).collect();
        interests.sort();
        let mut groups = self.groups.lock();
        let new = || Membership { since: now.uptime, ..Membership::default() };
        let known = groups.entry(group.into()).or_insert_with(new);
        let has_changed = *known.interests != interests;
        known.interests = interests.into();
        has_changed
    }

    pub fn membership(&self, group: &str) -> Membership {
        self.groups.lock().get(group).cloned().unwrap_or_default()
    }
}
