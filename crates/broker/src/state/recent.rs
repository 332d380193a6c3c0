//! The sends that a deduplicating topic remembers.

use std::collections::{HashMap, VecDeque};

use apogee_protocol::property;
use apogee_store::{Message, Millis, Origin, Placement, Position};
use minicbor::{Decode, Encode};
use xxhash_rust::xxh3::Xxh3;

/// A send is forgotten when either limit is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Window {
    #[n(0)]
    pub duration: Millis,
    #[n(1)]
    pub entries: u32,
}

/// What a producer is told about its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Stored {
    #[n(0)]
    pub position: Position,
    #[n(1)]
    pub queue: u32,
    /// In the queue; for a half message its sequence number, and for a scheduled one zero.
    #[n(2)]
    pub offset: u64,
    #[n(3)]
    pub due: Option<Millis>,
}

impl Stored {
    #[inline]
    pub(crate) fn of(position: Position, message: &Message) -> Self {
        let (offset, due) = match message.placement {
            Placement::Queued { offset } | Placement::Half { sequence: offset } => (offset, None),
            Placement::Scheduled { due, .. } => (0, Some(due)),
        };
        Self { position, queue: message.queue.queue, offset, due }
    }
}

type Fingerprint = [u64; 2];

/// Identifies a producer's message across its retries. Consumers' retries and redrives have none:
/// they repeat a message on purpose.
pub(crate) fn fingerprint(message: &Message) -> Option<Fingerprint> {
    let has = |name| message.properties.get(name).is_some();
    let is_repeat = message.reconsume_times > 0
        || has(property::RETRY_TOPIC)
        || has(property::ORIGIN_MESSAGE_ID);
    if message.origin != Origin::Producer || is_repeat {
        return None;
    }
    let key = message.properties.get(property::UNIQUE_KEY)?;
    let mut hasher = Xxh3::new();
    // A half message may yet be rolled back, so it cannot stand for an ordinary one.
    let is_half = matches!(message.placement, Placement::Half { .. });
    for part in
        [&[is_half.into()][..], &(key.len() as u64).to_be_bytes(), key.as_bytes(), message.body]
    {
        hasher.update(part);
    }
    let hash = hasher.digest128();
    Some([(hash >> 64) as u64, hash as u64])
}

#[derive(Encode, Decode)]
struct Seen {
    #[n(0)]
    fingerprint: Fingerprint,
    #[n(1)]
    time: Millis,
    #[n(2)]
    stored: Stored,
}

#[derive(Default, Encode, Decode)]
pub(crate) struct Recent {
    /// In the order of the log.
    #[n(0)]
    seen: VecDeque<Seen>,
    #[cbor(skip)]
    positions: HashMap<Fingerprint, Position>,
}

impl Recent {
    pub fn find(&self, window: Window, fingerprint: Fingerprint, now: Millis) -> Option<Stored> {
        let position = self.positions.get(&fingerprint)?;
        let seen = &self.seen
            [self.seen.binary_search_by_key(position, |seen| seen.stored.position).ok()?];
        (now - seen.time < window.duration).then_some(seen.stored)
    }

    pub fn remember(&mut self, window: Window, position: Position, message: &Message) {
        let Some(fingerprint) = fingerprint(message) else { return };
        let time = message.store_time;
        while let Some(oldest) = self.seen.front()
            && (self.seen.len() >= window.entries as usize || time - oldest.time >= window.duration)
        {
            if self.positions.get(&oldest.fingerprint) == Some(&oldest.stored.position) {
                self.positions.remove(&oldest.fingerprint);
            }
            self.seen.pop_front();
        }
        self.seen.push_back(Seen { fingerprint, time, stored: Stored::of(position, message) });
        self.positions.insert(fingerprint, position);
    }

    /// For a message that will never be delivered, so that sending it again stores it.
    pub fn forget(&mut self, position: Position) {
        if let Ok(index) = self.seen.binary_search_by_key(&position, |seen| seen.stored.position)
            && let Some(seen) = self.seen.remove(index)
            && self.positions.get(&seen.fingerprint) == Some(&position)
        {
            self.positions.remove(&seen.fingerprint);
        }
    }

    pub fn rebuild_index(&mut self) {
        self.positions =
            self.seen.iter().map(|seen| (seen.fingerprint, seen.stored.position)).collect();
    }
}
