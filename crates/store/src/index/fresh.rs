use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

use super::chains::Chains;
use super::row::{KeyRow, Slot, TimerRow, key_row, timer_row};
use crate::format::EntryHeader;
use crate::segment::Segment;
use crate::{Entry, Message, Placement, QueueKey, TimerKey};

/// The index of one segment, while it is in memory.
pub struct Fresh {
    pub segment: Arc<Segment>,
    pub rows: RwLock<Rows>,
}

impl Fresh {
    pub fn new(segment: Segment, rows: Rows) -> Arc<Self> {
        Arc::new(Self { segment: Arc::new(segment), rows: RwLock::new(rows) })
    }
}

#[derive(Default)]
pub struct Rows {
    pub(super) queues: FxHashMap<QueueKey, Vec<Slot>>,
    slot_count: usize,
    /// Unsorted, since every send adds to them.
    pub(super) keys: Vec<KeyRow>,
    pub(super) chains: Mutex<Chains>,
    pub(super) timers: BTreeSet<TimerRow>,
}

impl Rows {
    /// A timer counts double, for the room that it takes in a tree.
    pub fn count(&self) -> usize {
        self.slot_count + self.keys.len() + 2 * self.timers.len()
    }

    /// Hashes are spread evenly, so their top bits put each row within a few places of its own. It
    /// takes two rounds, each with few enough buckets for the cache.
    pub(super) fn sorted_keys(&self) -> Vec<KeyRow> {
        let (mut keys, mut copy) = (vec![KeyRow::default(); self.keys.len()], Vec::new());
        distribute::<64>(&self.keys, &mut keys, 58, |bucket| {
            bucket.clone_into(&mut copy);
            distribute::<4096>(&copy, bucket, 46, <[_]>::sort_unstable);
        });
        keys
    }

    #[inline]
    pub fn add(&mut self, header: &EntryHeader, entry: &Entry) {
        match entry {
            Entry::Message(message) => self.add_message(header, message),
            Entry::Cancellation(timer) => _ = self.timers.insert(timer_row(*timer, 0)),
            Entry::Change(_) | Entry::Roster(_) => {}
        }
    }

    fn add_message(
        &mut self,
        &EntryHeader { position, length, .. }: &EntryHeader,
        message: &Message,
    ) {
        let (labels, store_time) = (message.labels(), message.store_time);
        match message.placement {
            Placement::Queued { offset } => {
                let slots = self.queues.entry(message.queue).or_default();
                let store_time = store_time.max(slots.last().map_or(0, |last| last.store_time));
                slots.push(Slot {
                    offset,
                    store_time,
                    position,
                    length,
                    tag_hash: labels.tag_hash(),
                });
                self.slot_count += 1;
            }
            Placement::Scheduled { lane, due } => {
                self.timers.insert(timer_row(TimerKey { lane, due, position }, length));
            }
            Placement::Half { .. } => {}
        }
        labels.key_hashes().for_each(|hash| self.keys.push(key_row(hash, store_time, position)));
    }
}

/// Copies rows into buckets by the bits of their hash from `shift` up, and shows `finish` each
/// bucket that has several.
fn distribute<const BUCKETS: usize>(
    rows: &[KeyRow],
    into: &mut [KeyRow],
    shift: u32,
    mut finish: impl FnMut(&mut [KeyRow]),
) {
    let (bucket_of, mut next) =
        (|row: &KeyRow| (row[0] >> shift) as usize % BUCKETS, [0u32; BUCKETS]);
    rows.iter().for_each(|row| next[bucket_of(row)] += 1);
    next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    for row in rows {
        let place = &mut next[bucket_of(row)];
        into[*place as usize] = *row;
        *place += 1;
    }
    let mut start = 0;
    for end in next {
        if end - start > 1 {
            finish(&mut into[start as usize..end as usize]);
        }
        start = end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_sorted_however_many_there_are_and_however_they_repeat() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [0, 1, 2, 3, 100, 5000] {
            let mut rows = Rows::default();
            for position in 0..count {
                let hash = [random.u64(..), random.u64(..3), u64::MAX][random.usize(..3)];
                rows.keys.push(key_row(hash, random.i64(0..9), position));
            }
            let mut expected = rows.keys.clone();
            expected.sort_unstable();
            assert_eq!(rows.sorted_keys(), expected);
        }
    }
}
