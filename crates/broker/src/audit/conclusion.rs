//! What lost entries have cost, and the changes that let the broker go on without them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use apogee_store::tools::{Conclusion, Loss};
use apogee_store::{Position, QueueKey, TopicId, encode_cbor};

use super::Auditor;
use crate::state::{Change, GroupChange, Holes, Repaired, Topic};

/// No message entry is smaller, so lost bytes bound the offsets that were given out in them.
const MESSAGE_BYTES_MIN: u64 = 78;
/// The same for the creation of a topic.
const TOPIC_BYTES_MIN: u64 = 30;
/// More topics than a broker creates between checkpoints, and it leaves ids for many repairs.
const TOPIC_SKIP_MAX: u64 = 1 << 22;

struct Drawing<'a> {
    auditor: &'a Auditor,
    unreplayed: &'a [Range<Position>],
    losses: Vec<Loss>,
    changes: Vec<Change>,
}

pub(super) fn draw(auditor: &Auditor, unreplayed: &[Range<Position>]) -> Conclusion {
    let mut drawing = Drawing { auditor, unreplayed, losses: Vec::new(), changes: Vec::new() };
    drawing.amend_topics();
    drawing.amend_groups();
    drawing.drop_halves();
    let (queue_ends, holes) = drawing.account_for_offsets();
    drawing.drop_leases();
    let topics = drawing.room_for(TOPIC_BYTES_MIN, 0).min(TOPIC_SKIP_MAX) as u32;
    let repaired = Repaired {
        next_topic_id: TopicId(auditor.state.next_topic_id.0.saturating_add(topics)),
        next_half_sequence: auditor.state.next_half_sequence
            + drawing.room_for(MESSAGE_BYTES_MIN, 0),
        queue_ends,
        pending_timers: drawing.count_timers(),
        holes,
    };
    drawing.changes.push(Change::Repaired(repaired));
    Conclusion {
        losses: drawing.losses,
        corrections: drawing.changes.iter().map(encode_cbor).collect(),
    }
}

impl Drawing<'_> {
    /// How many entries of this size the lost bytes after `position` had room for.
    fn room_for(&self, entry_bytes: u64, position: Position) -> u64 {
        let later = self.unreplayed.iter().filter(|lost| lost.end > position);
        later.map(|lost| (lost.end - lost.start) / entry_bytes).sum()
    }

    fn amend_topics(&mut self) {
        let put = |id: TopicId, topic: &Topic, read_queues: u32| Change::TopicPut {
            id,
            name: topic.name.clone(),
            settings: crate::TopicSettings { read_queues, ..topic.settings.clone() },
        };
        let mut ids = HashMap::new();
        for (&id, topic) in self.auditor.topics_by_id() {
            if self.auditor.amended_topics.contains(&id) {
                self.losses.push(Loss::TopicSettings { topic: topic.name.clone() });
                self.changes.push(put(id, topic, topic.queues.len() as u32));
            }
            // The name was free for a new topic, so the old one's deletion is lost.
            if let Some(old) = ids.insert(&topic.name, id) {
                self.changes.push(Change::TopicDeleted { id: old });
                self.changes.push(put(id, topic, topic.settings.read_queues));
            }
        }
    }

    fn amend_groups(&mut self) {
        for name in &self.auditor.amended_groups {
            let Some(group) = self.auditor.state.groups.get(name) else { continue };
            let offsets = group.progress.iter();
            let offsets =
                offsets.filter_map(|(queue, it)| Some((*queue, it.committed()?))).collect();
            self.losses.push(Loss::GroupSettings { group: name.clone() });
            let settings = group.settings.clone().unwrap_or_default();
            self.changes.push(Change::GroupPut { name: name.clone(), settings });
            let change = GroupChange::Offsets { offsets };
            self.changes.push(Change::Group { name: name.clone(), change });
        }
    }

    fn drop_halves(&mut self) {
        let state = &self.auditor.state;
        for &position in &self.auditor.unseen_halves {
            let Some(half) = state.halves.get(&position) else { continue };
            let topic = state.topics.get(&half.topic).map(|it| it.name.clone()).unwrap_or_default();
            self.losses.push(Loss::Transaction { topic, group: half.group.clone(), position });
            self.changes.push(Change::RolledBack { half: position });
        }
    }

    /// Returns the new end of each queue, and all of its holes.
    fn account_for_offsets(&mut self) -> (BTreeMap<QueueKey, u64>, Holes) {
        let Auditor { state, queues, .. } = self.auditor;
        let (mut ends, mut all_holes, nothing) =
            (BTreeMap::new(), Holes::new(), Default::default());
        for (id, topic) in self.auditor.topics_by_id() {
            for (number, queue) in (0..).zip(&topic.queues) {
                let key = QueueKey { topic: *id, queue: number };
                let seen = queues.get(&key).unwrap_or(&nothing);
                let known = state.holes.as_ref().and_then(|holes| holes.get(&key));
                // What is left to the archive is not looked at, so its holes stay as they are known.
                let floor = self.auditor.floor(key);
                let below = known.into_iter().flatten().filter(|hole| hole.0 < floor);
                let mut holes = Vec::from_iter(below.map(|hole| (hole.0, hole.1.min(floor))));
                for hole in seen.holes.iter().cloned().chain(std::iter::once(seen.end..queue.end)) {
                    let hole = hole.start.max(queue.min).max(floor)..hole.end;
                    holes.extend((!hole.is_empty()).then_some((hole.start, hole.end)));
                    for offsets in without(hole, known.map_or(&[], Vec::as_slice)) {
                        let topic = topic.name.clone();
                        self.losses.push(Loss::Messages { topic, queue: number, offsets });
                    }
                }
                let end = queue.end + self.room_for(MESSAGE_BYTES_MIN, seen.last_position);
                if end > queue.end {
                    let (topic, offsets) = (topic.name.clone(), queue.end..end);
                    self.losses.push(Loss::Skipped { topic, queue: number, offsets });
                    holes.push((queue.end, end));
                }
                ends.extend((end > 0).then_some((key, end)));
                all_holes.extend((!holes.is_empty()).then_some((key, holes)));
            }
        }
        (ends, all_holes)
    }

    /// A lease on a lost message could be neither delivered nor acknowledged.
    fn drop_leases(&mut self) {
        let Auditor { state, queues, .. } = self.auditor;
        let mut expired = BTreeSet::new();
        for (name, group) in &state.groups {
            for (&queue, progress) in &group.progress {
                let mut offsets = Vec::new();
                for (offset, lease) in progress.leases.by_offset().iter() {
                    let (key, at) = lease.stand_in.unwrap_or((queue, offset));
                    let Some(range) = state.queue(key) else { continue };
                    if at >= self.auditor.floor(key)
                        && !queues.get(&key).is_some_and(|it| it.has(at))
                    {
                        offsets.push(offset);
                        expired.extend((at < range.min).then_some((key, at)));
                    }
                }
                if !offsets.is_empty() {
                    let change = GroupChange::Settled { queue, offsets };
                    self.changes.push(Change::Group { name: name.clone(), change });
                }
            }
        }
        // Only their leases kept these, so no queue has missed them.
        for (QueueKey { topic, queue }, offset) in expired {
            let topic = state.topics[&topic].name.clone();
            self.losses.push(Loss::Messages { topic, queue, offsets: offset..offset + 1 });
        }
    }

    /// A lane that counts too few would stop firing early.
    fn count_timers(&mut self) -> Vec<u64> {
        let lanes = &self.auditor.state.lanes;
        let mut counts = vec![0; lanes.len()];
        for timer in self.auditor.timers.iter().filter(|timer| self.auditor.is_unfired(timer)) {
            counts.resize(counts.len().max(timer.lane as usize + 1), 0);
            counts[timer.lane as usize] += 1;
        }
        let pairs = lanes.iter().zip(&counts);
        let mut count = pairs.map(|(lane, found)| lane.pending.saturating_sub(*found)).sum();
        let deferred = self.auditor.state.deferred.iter().flatten();
        for &timer in deferred.filter(|timer| !self.auditor.timers.contains(timer)) {
            self.changes.push(Change::TimerSkipped { timer });
            count += 1;
        }
        self.losses.extend((count > 0).then_some(Loss::Timers { count }));
        counts
    }
}

/// The parts of `range` outside the sorted ranges in `known`.
fn without(mut range: Range<u64>, known: &[(u64, u64)]) -> Vec<Range<u64>> {
    let mut parts = Vec::new();
    for &(start, end) in known {
        parts.push(range.start..start.min(range.end));
        range.start = range.start.max(end);
    }
    parts.push(range);
    parts.retain(|part| !part.is_empty());
    parts
}
