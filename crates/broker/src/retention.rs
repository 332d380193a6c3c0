//! Expiry is a logged outcome. Freeing the space is each node's own business.

use std::collections::{BTreeMap, BTreeSet};

use apogee_store::{Live, Millis, QueueKey};

use crate::state::{Change, Queue};
use crate::{Broker, Now, QueueRange, Refusal, View};

/// One entry expires queues until it has met this many pairs of a queue and a group.
const PLACES_PER_EXPIRY: usize = 4096;

impl Broker {
    /// Among the topics that have a retention of their own.
    pub fn shortest_topic_retention(&self) -> Option<Millis> {
        self.state.retentions.get_min().map(|(retention, _)| *retention)
    }

    /// It changes when a topic that had messages is deleted. `None` if no topic ever was.
    pub fn deletions(&self) -> Option<u64> {
        (self.state.topics.len() < self.state.next_topic_id.0 as usize)
            .then_some(self.state.deletions)
    }

    pub fn holds_expiry(&self) -> bool {
        self.state.holds_expiry.is_some()
    }

    pub fn hold_expiry(&mut self, holds: bool) -> Result<(), Refusal> {
        if holds != self.holds_expiry() {
            self.require_level_2("holding expiry")?;
            self.log(Change::ExpiryHeld { holds });
        }
        Ok(())
    }

    /// It changes when messages expire.
    pub fn expiries(&self) -> u64 {
        self.state.expiries
    }

    /// Takes some of these offsets, and drops the messages below them. Returns how many of those each
    /// group had not consumed.
    pub fn expire_some(
        &mut self,
        wanted: &mut BTreeMap<QueueKey, u64>,
        now: Now,
    ) -> Vec<(String, u64)> {
        let (mut min_offsets, mut groups, mut places) = (BTreeMap::new(), BTreeSet::new(), 0);
        while places < PLACES_PER_EXPIRY
            && let Some((queue, min)) = wanted.pop_first()
        {
            places += 1;
            // Another leader may have expired more meanwhile.
            if self.state.queue(queue).is_some_and(|queue| queue.min < min) {
                min_offsets.insert(queue, min);
                let topic = self.topic_by_id(queue.topic).map_or("", |(topic, _)| topic);
                groups.extend(self.state.readers_of(topic).inspect(|_| places += 1).cloned());
            }
        }
        groups.iter().for_each(|group| self.log_offsets_of(group));
        let before: Vec<_> = groups.iter().map(|group| self.expired_unconsumed(group)).collect();
        let time = self.state.has_level_2().then_some(now.time);
        self.log(Change::Expired { min_offsets, time });
        let missed = groups.into_iter().zip(before).filter_map(|(group, before)| {
            let count = self.group(&group).ok()?.0.expired_unconsumed - before;
            (count > 0).then_some((group, count))
        });
        missed.collect()
    }

    /// How many messages have ever expired before the group consumed them.
    pub fn expired_unconsumed(&self, group: &str) -> u64 {
        self.state.groups.get(group).map_or(0, |group| group.expired_unconsumed)
    }

    /// When a message last expired that the group wanted and had not consumed, and its topic.
    pub fn last_missed(&self, group: &str) -> Option<(Millis, &str)> {
        let (time, topic) = self.state.groups.get(group)?.missed.as_ref()?;
        Some((*time, topic))
    }
}

impl View {
    /// Each queue that has messages, with how long they are kept. That is at least the deduplication
    /// window, since repeats are looked up in the log.
    pub fn occupied_queues(&self, default: Millis) -> Vec<(QueueRange, Millis)> {
        let ranges = self.state.topics.iter().flat_map(|(id, topic)| {
            let window = topic.settings.deduplication.map_or(0, |window| window.duration);
            let retention = topic.settings.retention.unwrap_or(default).max(window);
            let is_hidden = |queue| topic.legacy.as_ref().is_some_and(|it| it.hides(queue));
            let queues = (0..).zip(&topic.queues).filter(move |(number, _)| !is_hidden(*number));
            queues.map(move |(number, queue)| (QueueRange::of(*id, number, queue), retention))
        });
        ranges.filter(|(range, _)| range.min < range.end).collect()
    }

    /// What the store has to keep. Pending timers, undecided transactions and leased messages
    /// outlive retention. What is left to the archive is not among it.
    pub fn live(&self) -> Live {
        let local_mins = |topic, queues: &[Queue]| {
            let queues = (0..).zip(queues);
            queues.map(|(queue, it)| it.min.max(self.floor(QueueKey { topic, queue }))).collect()
        };
        let topics = self.state.topics.iter();
        Live {
            position: self.appended(),
            min_offsets: topics.map(|(id, topic)| (*id, local_mins(*id, &topic.queues))).collect(),
            timer_cursors: self.state.lanes.iter().map(|lane| lane.cursor).collect(),
            deferred: self.deferred_timers().iter().copied().collect(),
            undecided: self.state.halves.keys().copied().collect(),
            leased: self.leased_past_expiry(),
        }
    }

    /// A stand-in is listed before it expires, since only its lease knows of it.
    fn leased_past_expiry(&self) -> BTreeSet<(QueueKey, u64)> {
        let places = self.state.groups.values().flat_map(|group| &group.progress);
        let leased = places.filter(|(_, it)| !it.leases.by_offset().is_empty());
        let expired = leased.flat_map(|(queue, progress)| {
            let min = self.state.queue(*queue).map_or(0, |queue| queue.min);
            let leases = progress.leases.by_offset().range(..min);
            leases.map(|(offset, lease)| lease.stand_in.unwrap_or((*queue, offset)))
        });
        let is_past = |(key, offset): &_| self.state.queue(*key).is_some_and(|it| *offset < it.min);
        let expired = expired.chain(self.leased_from_children().filter(is_past));
        expired.filter(|(queue, offset)| *offset >= self.floor(*queue)).collect()
    }
}
