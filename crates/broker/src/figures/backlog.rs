//! How much each group has yet to consume.

use std::ops::{AddAssign, Bound};

use apogee_protocol::name;
use apogee_store::{QueueKey, TopicId};

use crate::state::Group;
use crate::{Broker, QueueRange};

/// A walk lets go of the lock after the group with which it passes this many queues.
const QUEUES_PER_STEP: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    /// Not handed to any consumer yet.
    pub ready: u64,
    /// Handed out, and not yet reported as consumed.
    pub in_flight: u64,
}

impl Backlog {
    pub fn lag(&self) -> u64 {
        self.ready + self.in_flight
    }
}

impl AddAssign for Backlog {
    fn add_assign(&mut self, other: Self) {
        self.ready += other.ready;
        self.in_flight += other.in_flight;
    }
}

#[derive(Clone, Copy, Debug)]
pub struct QueueBacklog {
    pub range: QueueRange,
    pub backlog: Backlog,
    /// The offset of the oldest message that is not consumed.
    pub first_waiting: u64,
    pub first_ready: u64,
}

impl Broker {
    /// Shows `visit` the backlogs of some groups that follow `after`, by topic. Returns where to go
    /// on. Broadcasting groups keep their offsets to themselves, and are left out.
    pub fn walk_backlogs(
        &self,
        after: &str,
        mut visit: impl FnMut(&str, &str, Backlog),
    ) -> Option<String> {
        let mut queue_count = 0;
        let groups = self.state.groups.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        for (name, group) in groups.filter(|(_, it)| it.settings.is_some() && !it.broadcast) {
            for (topic, _) in self.topics_read_by(group).filter_map(|id| self.topic_by_id(id)) {
                let (mut sum, mut is_used) = (Backlog::default(), false);
                for QueueBacklog { range, backlog, .. } in self.queue_backlogs(name, topic) {
                    sum += backlog;
                    is_used |= range.end > 0;
                    queue_count += 1;
                }
                // Every push consumer has a retry topic, and most never use it.
                if is_used || !topic.starts_with(name::RETRY_PREFIX) {
                    visit(name, topic, sum);
                }
            }
            queue_count += 1;
            if queue_count >= QUEUES_PER_STEP {
                return Some(name.clone());
            }
        }
        None
    }

    pub fn queue_backlogs(&self, group: &str, topic: &str) -> impl Iterator<Item = QueueBacklog> {
        self.state.topic(topic).into_iter().flat_map(move |(id, topic)| {
            let queues = (0..topic.settings.read_queues).zip(&topic.queues);
            queues.map(move |(number, queue)| {
                self.backlog_in(group, QueueRange::of(id, number, queue))
            })
        })
    }

    /// The offset below which the group has been handed everything, by pulls or by pops.
    pub(crate) fn handed_out(&self, group: &str, queue: QueueKey) -> Option<u64> {
        let progress = self.state.progress(group, queue);
        let is_reset = progress.is_some_and(|progress| progress.reset_pending);
        let pulled = self.figures.pulled(group, queue).filter(|_| !is_reset);
        let leased = progress.filter(|it| !it.leases.by_offset().is_empty()).and_then(|it| it.next);
        leased.or(pulled).max(self.committed_offset(group, queue))
    }

    fn backlog_in(&self, group: &str, range: QueueRange) -> QueueBacklog {
        let within = |offset: u64| offset.clamp(range.min, range.end);
        let first_ready = within(self.handed_out(group, range.queue).unwrap_or(0));
        let first_waiting = within(self.committed_offset(group, range.queue).unwrap_or(0));
        let progress = self.state.progress(group, range.queue);
        let in_flight = match progress.map_or(0, |progress| progress.leases.by_offset().len()) {
            0 => first_ready - first_waiting,
            leases => leases as u64,
        };
        let backlog = Backlog { ready: range.end - first_ready, in_flight };
        QueueBacklog { range, backlog, first_waiting, first_ready }
    }

    /// A topic that the group has dropped from its subscriptions is no backlog, though its offsets
    /// stay. Consumers that assign their own queues have only offsets.
    fn topics_read_by(&self, group: &Group) -> impl Iterator<Item = TopicId> {
        let subscribed = group.subscriptions.keys().filter_map(|topic| self.state.topic(topic));
        let mut topics: Vec<_> = subscribed.map(|(id, _)| id).collect();
        if topics.is_empty() {
            topics.extend(group.progress.keys().map(|queue| queue.topic));
            topics.dedup();
        }
        topics.into_iter()
    }
}
