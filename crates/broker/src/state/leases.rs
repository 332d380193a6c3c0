//! The messages of one queue that a group has taken by popping, and not finished.

use std::collections::VecDeque;

use apogee_store::{Millis, Position, QueueKey};
use minicbor::{Decode, Encode};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use crate::pages::{Labelled, OffsetMap, Page, SortedMap};

/// The hash of an order key.
pub type Key = u64;

/// Messages with no order key keep the order of their queue.
pub(crate) const NO_KEY: Key = 0;

pub fn key_of(order_key: Option<&str>) -> Key {
    order_key.filter(|key| !key.is_empty()).map_or(NO_KEY, |key| xxh3_64(key.as_bytes()).max(1))
}

#[derive(Clone, Copy, Encode, Decode)]
pub(crate) struct Lease {
    /// Tells this delivery's receipt from an earlier one's. Zero for a message that is on offer
    /// without having failed: it waits behind its key, was redriven, or was given back unseen.
    #[n(0)]
    pub pop_time: Millis,
    #[n(1)]
    pub deadline: Millis,
    #[n(2)]
    pub earlier_deliveries: u32,
    /// Fewer than the earlier deliveries if the message only waited behind one that failed.
    #[n(3)]
    pub failures: u32,
    /// The least pop time of any of its receipts.
    #[n(4)]
    pub first_pop_time: Option<Millis>,
    /// Its key and position, if it was taken in order.
    #[n(5)]
    pub rank: Option<(Key, Position)>,
    /// The queue and offset of the dead letter that stands in for an expired message.
    #[n(6)]
    pub stand_in: Option<(QueueKey, u64)>,
    /// Its consumer has set another deadline since this delivery, as one does that has failed.
    #[n(7)]
    pub was_extended: Option<bool>,
    /// And it has said that it will not acknowledge this delivery.
    #[n(8)]
    pub is_given_back: Option<bool>,
    /// The hash of the attempt that it went out in. A checkpoint has only a queue's last.
    #[cbor(skip)]
    pub attempt: Option<u64>,
}

impl Lease {
    pub fn was_out(&self) -> bool {
        self.pop_time > 0
    }
}

#[derive(Clone, Default, Encode, Decode)]
pub(crate) struct Leases {
    #[n(0)]
    by_offset: OffsetMap<Lease>,
    #[cbor(skip)]
    by_deadline: Labelled<Millis>,
    /// Only ordered pops pay for it.
    #[cbor(skip)]
    chains: Option<Box<Chains>>,
}

/// The leases of one key are a chain, of which only the front can go out.
#[derive(Clone, Default)]
struct Chains {
    by_key: SortedMap<Key, Page<Chain>>,
    members: usize,
    /// Each chain's first offset, under its latest deadline.
    fronts: Labelled<Millis>,
    attempts: Labelled<u64>,
}

/// Both lists are sorted, and change near their ends.
#[derive(Clone, Default)]
struct Chain {
    offsets: VecDeque<u64>,
    /// Of those that have one, which is about one batch.
    deadlines: SmallVec<[Millis; 2]>,
}

impl Chain {
    fn front(&self) -> Option<(Millis, u64)> {
        Some((self.deadlines.last().copied().unwrap_or(0), *self.offsets.front()?))
    }

    /// With the lease's old and new deadline. `None` is no lease.
    fn change(&mut self, offset: u64, old: Option<Millis>, new: Option<Millis>) {
        match (self.offsets.binary_search(&offset), new) {
            (Ok(at), None) => _ = self.offsets.remove(at),
            (Err(at), Some(_)) => self.offsets.insert(at, offset),
            _ => {}
        }
        if let Some(Ok(at)) = old.map(|old| self.deadlines.binary_search(&old)) {
            self.deadlines.remove(at);
        }
        if let Some(new) = new.filter(|new| *new != 0) {
            self.deadlines.insert(self.deadlines.partition_point(|it| *it <= new), new);
        }
    }
}

impl Chains {
    fn replace(&mut self, offset: u64, old: Option<&Lease>, new: Option<&Lease>) {
        self.attempts.relabel(offset, old.and_then(|it| it.attempt), new.and_then(|it| it.attempt));
        let [old, new] = [old, new].map(|it| it.and_then(|it| Some((it.rank?.0, it.deadline))));
        self.members = self.members + usize::from(new.is_some()) - usize::from(old.is_some());
        match (old, new) {
            (Some((key, old)), Some((same, new))) if key == same => {
                self.change(key, offset, Some(old), Some(new))
            }
            _ => {
                old.inspect(|(key, old)| self.change(*key, offset, Some(*old), None));
                new.inspect(|(key, new)| self.change(*key, offset, None, Some(*new)));
            }
        }
    }

    fn change(&mut self, key: Key, offset: u64, old: Option<Millis>, new: Option<Millis>) {
        let chain = &mut **self.by_key.entry(key).or_default();
        let before = chain.front();
        chain.change(offset, old, new);
        let after = chain.front();
        if after.is_none() {
            self.by_key.remove(&key);
        }
        if before != after {
            before.inspect(|(deadline, first)| self.fronts.relabel(*first, Some(*deadline), None));
            after.inspect(|(deadline, first)| self.fronts.relabel(*first, None, Some(*deadline)));
        }
    }
}

impl Leases {
    pub fn by_offset(&self) -> &OffsetMap<Lease> {
        &self.by_offset
    }

    /// Those that are on offer by this time, the earliest first.
    pub fn ended_by(&self, time: Millis) -> impl Iterator<Item = (u64, &Lease)> {
        self.leases_of(self.by_deadline.range(Millis::MIN..=time).map(|(_, offset)| offset))
    }

    /// The others, in the order in which they end.
    pub fn ending_after(&self, time: Millis) -> impl Iterator<Item = (u64, &Lease)> {
        self.leases_of(self.by_deadline.range(time + 1..=Millis::MAX).map(|(_, offset)| offset))
    }

    /// If not, all of them have to be taken for one chain.
    pub fn all_have_keys(&self) -> bool {
        self.chains.as_ref().map_or(0, |chains| chains.members) == self.by_offset.len()
    }

    /// The keys of which nothing is invisible, those that never failed first.
    pub fn free_keys(&self, time: Millis) -> impl Iterator<Item = Key> {
        let fronts = self.chains.iter().flat_map(move |it| it.fronts.range(Millis::MIN..=time));
        self.leases_of(fronts.map(|(_, offset)| offset)).filter_map(|(_, it)| Some(it.rank?.0))
    }

    pub fn chain(&self, key: Key) -> impl Iterator<Item = (u64, &Lease)> {
        let chain = self.chains.as_ref().and_then(|chains| chains.by_key.get(&key));
        self.leases_of(chain.into_iter().flat_map(|chain| &chain.offsets).copied())
    }

    pub fn of_attempt(&self, attempt: u64) -> impl Iterator<Item = (u64, &Lease)> {
        let rows = self.chains.iter().flat_map(move |it| it.attempts.range(attempt..=attempt));
        self.leases_of(rows.map(|(_, offset)| offset))
    }

    /// The first offset before which no later message of the queue may go out, whatever its key.
    pub fn first_barrier(&self) -> Option<u64> {
        match self.all_have_keys() {
            true => self.chain(NO_KEY).next().map(|(offset, _)| offset),
            false => self.by_offset.first().map(|(offset, _)| offset),
        }
    }

    pub(super) fn insert(&mut self, offset: u64, lease: Lease) {
        let old = self.by_offset.insert(offset, lease);
        self.by_deadline.relabel(offset, old.map(|old| old.deadline), Some(lease.deadline));
        if self.chains.is_some() || lease.rank.is_some() || lease.attempt.is_some() {
            self.chains.get_or_insert_default().replace(offset, old.as_ref(), Some(&lease));
        }
    }

    pub(super) fn remove(&mut self, offset: u64) -> Option<Lease> {
        let lease = self.by_offset.remove(offset)?;
        self.by_deadline.relabel(offset, Some(lease.deadline), None);
        if let Some(chains) = &mut self.chains {
            chains.replace(offset, Some(&lease), None);
        }
        Some(lease)
    }

    /// Returns how many there were.
    pub(super) fn remove_below(&mut self, offset: u64) -> u64 {
        let below: Vec<_> = self.by_offset.range(..offset).map(|(offset, _)| offset).collect();
        below.into_iter().filter_map(|offset| self.remove(offset)).count() as u64
    }

    pub(super) fn rebuild_index(&mut self, last_attempt: Option<u64>) {
        let leases = std::mem::take(&mut self.by_offset);
        let last_pop = leases.values().map(|lease| lease.pop_time).max().filter(|time| *time > 0);
        for (offset, lease) in leases.iter() {
            let attempt = last_attempt.filter(|_| Some(lease.pop_time) == last_pop);
            self.insert(offset, Lease { attempt, ..*lease });
        }
    }

    fn leases_of(&self, offsets: impl Iterator<Item = u64>) -> impl Iterator<Item = (u64, &Lease)> {
        offsets.filter_map(|offset| Some((offset, self.by_offset.get(offset)?)))
    }
}

pub(crate) fn attempt_of(id: &str) -> u64 {
    xxh3_64(id.as_bytes())
}
