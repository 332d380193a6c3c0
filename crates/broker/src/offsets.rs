//! How far each group has consumed.

use std::collections::{BTreeMap, BTreeSet};

use apogee_store::{Millis, QueueKey};

use crate::state::GroupChange;
use crate::{Broker, Event, Now, QueueRange, Refusal};

/// A queue is young for this long after its first message.
const YOUTH: Millis = 3_600_000;

/// A group's place in one queue, for operators.
pub struct QueueProgress {
    pub range: QueueRange,
    pub committed: u64,
    /// Beyond `committed` while consumers work on what they pulled or popped.
    pub handed_out: u64,
}

impl Broker {
    pub fn committed_offset(&self, group: &str, queue: QueueKey) -> Option<u64> {
        let unlogged = self.unlogged_offsets.get(group).and_then(|offsets| offsets.get(&queue));
        unlogged.copied().or_else(|| self.state.progress(group, queue)?.committed())
    }

    /// Whether a new group starts at offset zero whatever it asked for, so that it gets what was
    /// sent just before it first looked.
    pub fn is_young(&self, key: QueueKey, now: Now) -> bool {
        let queue = self
            .state
            .topics
            .get(&key.topic)
            .and_then(|topic| topic.queues.get(key.queue as usize));
        queue.is_some_and(|queue| {
            queue.min == 0 && (queue.end == 0 || now.time - queue.first_time < YOUTH)
        })
    }

    /// The offset counts at once, and reaches the log with [`log_offsets`](Self::log_offsets).
    /// Returns false if it is ignored.
    pub fn note_offset(&mut self, group: &str, queue: QueueKey, offset: u64) -> bool {
        if self.role != crate::Role::Leader {
            return false;
        }
        // The consumer has not heard of the reset yet, and would undo it.
        let is_reset =
            self.state.progress(group, queue).is_some_and(|progress| progress.reset_pending);
        if is_reset || self.committed_offset(group, queue) == Some(offset) {
            return !is_reset;
        }
        match self.unlogged_offsets.get_mut(group) {
            Some(offsets) => _ = offsets.insert(queue, offset),
            None => drop(self.unlogged_offsets.insert(group.into(), [(queue, offset)].into())),
        }
        true
    }

    pub fn log_offsets(&mut self) {
        for (group, offsets) in std::mem::take(&mut self.unlogged_offsets) {
            self.log_for_group(&group, GroupChange::Offsets { offsets });
        }
    }

    pub fn log_offsets_of(&mut self, group: &str) {
        if let Some(offsets) = self.unlogged_offsets.remove(group) {
            self.log_for_group(group, GroupChange::Offsets { offsets });
        }
    }

    /// Moves a group's offsets, whether or not its consumers are running.
    pub fn reset_offsets(
        &mut self,
        group: &str,
        offsets: BTreeMap<QueueKey, u64>,
    ) -> Result<(), Refusal> {
        self.group(group)?;
        self.log_offsets_of(group);
        self.log_for_group(group, GroupChange::Reset { offsets: offsets.clone() });
        offsets.into_keys().for_each(|queue| self.announce(Event::Released(queue)));
        Ok(())
    }

    /// The groups that have a place in the topic, or subscribe to it.
    pub fn groups_of(&self, topic: &str) -> Result<Vec<String>, Refusal> {
        let id = self.topic_id(topic)?;
        let queues = QueueKey { topic: id, queue: 0 }..=QueueKey { topic: id, queue: u32::MAX };
        let groups = self.state.groups.iter().filter(|(_, group)| {
            group.subscriptions.contains_key(topic)
                || group.progress.range(queues.clone()).next().is_some()
        });
        Ok(groups.map(|(name, _)| name.clone()).collect())
    }

    /// The topics in which the group has offsets.
    pub fn topics_of(&self, group: &str) -> Vec<String> {
        let logged = self.state.groups.get(group).into_iter().flat_map(|it| it.progress.keys());
        let unlogged = self.unlogged_offsets.get(group).into_iter().flat_map(BTreeMap::keys);
        let topics: BTreeSet<_> = logged.chain(unlogged).map(|queue| queue.topic).collect();
        topics.into_iter().filter_map(|id| Some(self.topic_by_id(id)?.0.to_owned())).collect()
    }

    /// The group's place in every queue of the topic.
    pub fn progress(&mut self, group: &str, topic: &str) -> Result<Vec<QueueProgress>, Refusal> {
        self.log_offsets_of(group);
        let queues = self.queue_ranges(topic)?.into_iter().map(|range| QueueProgress {
            range,
            committed: self.committed_offset(group, range.queue).unwrap_or(0),
            handed_out: self.handed_out(group, range.queue).unwrap_or(0),
        });
        Ok(queues.collect())
    }
}
