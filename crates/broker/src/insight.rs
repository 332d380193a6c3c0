//! What the state can tell an operator about groups and about messages that wait.

mod fate;
mod redrive;

use apogee_filter::Filter;
use apogee_protocol::Properties;
use apogee_protocol::insight::{Cursor, Pending};
use apogee_store::{Millis, QueueKey, TopicId};

pub use fate::{Fate, Skip};

use crate::access::Kind;
use crate::state::Ledger;
use crate::{Broker, GroupSettings, Now, Refusal, View};

/// How far one message of a queue has come in a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The group has no offset in the queue.
    Unstarted,
    Waiting {
        ahead: u64,
    },
    Leased {
        deliveries: u32,
        is_invisible: bool,
    },
    Passed,
}

/// How far a group has come in a queue.
pub struct Frontier {
    /// Sorted.
    pub leased: Vec<u64>,
    /// All below is done, leased, or wanted by nobody.
    pub next: Option<u64>,
    /// Nothing from here on is done.
    pub reach: Option<u64>,
    /// Every offset has a message, and `next` and `leased` say all.
    pub is_plain: bool,
}

impl Broker {
    /// Creates nothing, unlike [`ensure_group`](Self::ensure_group).
    pub fn group_settings(&self, group: &str) -> Result<&GroupSettings, Refusal> {
        self.group(group).map(|(_, settings)| settings)
    }

    pub fn is_broadcasting(&self, group: &str) -> bool {
        self.state.groups.get(group).is_some_and(|group| group.broadcast)
    }

    /// The filter that heartbeats last registered.
    pub fn filter_of(&self, group: &str, topic: &str) -> Option<(Filter, &str)> {
        let subscription = self.state.groups.get(group)?.subscriptions.get(topic)?;
        Some((subscription.filter().ok()?, &subscription.expression))
    }

    /// The topic's own, if it has one.
    pub fn retention_of(&self, topic: &str) -> Option<Millis> {
        self.state.topic(topic)?.1.settings.retention
    }

    pub fn stage(
        &self,
        group: &str,
        (queue, offset): (QueueKey, u64),
        properties: Properties,
        now: Now,
    ) -> Stage {
        let Some(committed) = self.committed_offset(group, queue) else { return Stage::Unstarted };
        let popped = self.state.progress(group, queue).filter(|progress| progress.is_popped);
        let next = popped.and_then(|progress| progress.next).unwrap_or(0).max(committed);
        let is_done = |(_, ledger): (u64, &Ledger)| {
            let reading = self.topic_by_id(queue.topic).and_then(|it| self.reading(group, it.0));
            ledger.is_done(offset, reading.map_or(0, |reading| reading.wishes(properties)))
        };
        match popped.and_then(|progress| progress.leases.by_offset().get(offset)) {
            Some(lease) if lease.pop_time == 0 => Stage::Waiting { ahead: 0 },
            Some(lease) => Stage::Leased {
                deliveries: lease.earlier_deliveries.saturating_add(1),
                is_invisible: lease.deadline > now.time,
            },
            None if self.ledger(group, queue).is_some_and(is_done) => Stage::Passed,
            None if offset >= next => Stage::Waiting { ahead: offset - next },
            None => Stage::Passed,
        }
    }

    /// The offsets that are out on leases, and the first that was never handed out.
    pub fn frontier(&self, group: &str, queue: QueueKey) -> Frontier {
        let progress = self.state.progress(group, queue);
        let popped = progress.filter(|progress| progress.is_popped);
        let committed = self.committed_offset(group, queue);
        let next = committed.max(popped.and_then(|progress| progress.next));
        Frontier {
            leased: popped.into_iter().flat_map(|it| it.leases.by_offset().offsets()).collect(),
            next,
            reach: next.max(progress.and_then(|progress| progress.examined())),
            is_plain: !self.has_holes(queue) && self.ledger(group, queue).is_none(),
        }
    }

    /// Whether the group takes every message of the topic.
    pub fn takes_all(&self, group: &str, topic: &str) -> bool {
        let mut wants =
            self.reading(group, topic).into_iter().flat_map(|it| it.awaited()).peekable();
        match wants.peek() {
            Some(_) => wants.any(|(_, want)| want.takes_all()),
            None => self.filter_of(group, topic).is_none_or(|(filter, _)| filter.matches_all()),
        }
    }

    /// By the group's present filters.
    pub fn takes(&self, group: &str, topic: &str, properties: Properties) -> bool {
        self.is_wanted(group, topic, properties).unwrap_or_else(|| {
            self.filter_of(group, topic).is_none_or(|(filter, _)| filter.matches(properties))
        })
    }

    /// How many a user has created that still exist: topics, and groups.
    pub fn holdings(&self, user: &str) -> [u64; 2] {
        [Kind::Topic, Kind::Group].map(|kind| self.state.holdings.count(user, kind))
    }

    pub fn refuses_for_disk(&self) -> bool {
        self.is_disk_full
    }
}

impl View {
    /// What the state knows of each undecided transaction after the cursor, oldest first.
    pub fn undecided(
        &self,
        is_wanted: impl Fn(TopicId) -> bool,
        after: Cursor,
    ) -> impl Iterator<Item = Pending> {
        self.state.halves.iter().filter_map(move |(position, half)| {
            let cursor = Cursor { time: half.store_time, position: *position };
            (cursor > after && is_wanted(half.topic)).then(|| Pending {
                cursor,
                producer_group: Some(half.group.clone()),
                checks: half.checks,
                is_parked: half.parked,
                ..Pending::default()
            })
        })
    }

    /// How many messages each topic holds, also in queues that were cut off.
    pub fn topic_sizes(&self) -> impl Iterator<Item = (&str, u64)> {
        self.topics().map(|(topic, _)| (topic, self.size_of(topic)))
    }

    pub fn size_of(&self, topic: &str) -> u64 {
        let queues = self.state.topic(topic).into_iter().flat_map(|(_, topic)| &topic.queues);
        queues.map(|queue| queue.end - queue.min).sum()
    }

    pub fn deduplicated_topics(&self) -> impl Iterator<Item = &str> {
        let topics = self.topics().filter(|(_, settings)| settings.deduplication.is_some());
        topics.map(|(topic, _)| topic)
    }
}
