//! What a pull may read. The reading itself needs no lock, and is the caller's.

use apogee_filter::Filter;
use apogee_protocol::body::permission;
use apogee_store::{QueueKey, TopicId};

use crate::groups::version_in_millis;
use crate::state::{GroupChange, Queue, Topic};
use crate::{Broker, Refusal, Role};

/// The offsets of a queue that consumers can see: from `min` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueRange {
    pub queue: QueueKey,
    pub min: u64,
    pub end: u64,
}

impl QueueRange {
    pub(crate) fn of(topic: TopicId, number: u32, queue: &Queue) -> Self {
        // An expiry counts before it is committed, and may pass the visible end for that moment.
        Self {
            queue: QueueKey { topic, queue: number },
            min: queue.min.min(queue.visible_end),
            end: queue.visible_end,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullStatus {
    Found,
    /// There were messages, but the filter took none.
    NoMatch,
    /// The consumer is at the end.
    NothingNew,
    /// The consumer's offset has expired.
    TooSmall,
    /// The consumer's offset is past the end.
    TooLarge,
    /// An operator has moved the group's offset.
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PullPlan {
    pub range: QueueRange,
    /// `Found` means that there is something to read.
    pub status: PullStatus,
    /// Where to read, or where the consumer should go on.
    pub next: u64,
    pub has_holes: bool,
}

impl Broker {
    pub fn plan_pull(
        &mut self,
        group: &str,
        topic: &str,
        queue: i32,
        offset: i64,
    ) -> Result<PullPlan, Refusal> {
        let (id, readable) = self.readable_topic(group, topic)?;
        let range = range_in(id, readable, queue, readable.settings.read_queues as usize)?;
        let reset =
            self.state.progress(group, range.queue).filter(|progress| progress.reset_pending);
        let (status, next) = match (reset.and_then(|progress| progress.next), u64::try_from(offset))
        {
            (Some(_), _) if self.role != Role::Leader => {
                return Err(Refusal::Invalid(
                    "the offset was reset, which only the leader can tell".into(),
                ));
            }
            // A follower may lag, and "offset moved" would send its consumer back.
            (_, Ok(offset)) if offset > range.end && self.role != Role::Leader => {
                (PullStatus::NothingNew, offset)
            }
            (Some(target), _) => {
                self.log_for_group(group, GroupChange::ResetAnnounced { queue: range.queue });
                (PullStatus::Reset, target)
            }
            (_, Ok(offset)) if offset > range.end => (PullStatus::TooLarge, range.end),
            (_, Ok(offset)) if offset == range.end => (PullStatus::NothingNew, offset),
            (_, Ok(offset)) if offset >= range.min => (PullStatus::Found, offset),
            _ => (PullStatus::TooSmall, range.min),
        };
        Ok(PullPlan { range, status, next, has_holes: self.has_holes(range.queue) })
    }

    /// The filter that heartbeats registered, if it is at least as new as the consumer's `version`.
    pub fn registered_filter(
        &self,
        group: &str,
        topic: &str,
        version: i64,
    ) -> Result<Filter, Refusal> {
        let subscription =
            self.group(group)?.0.subscriptions.get(topic).ok_or(Refusal::NoSubscription)?;
        if subscription.version < version_in_millis(version) {
            return Err(Refusal::StaleSubscription);
        }
        Ok(subscription.filter()?)
    }

    pub fn queue_range(&self, topic: &str, queue: i32) -> Result<QueueRange, Refusal> {
        let (id, topic) = self.topic(topic)?;
        range_in(id, topic, queue, topic.queues.len())
    }

    pub fn queue_ranges(&self, topic: &str) -> Result<Vec<QueueRange>, Refusal> {
        let (id, topic) = self.topic(topic)?;
        let queues = (0..topic.settings.queue_count()).zip(&topic.queues);
        Ok(queues.map(|(number, queue)| QueueRange::of(id, number, queue)).collect())
    }

    pub fn range_of(&self, key: QueueKey) -> Option<QueueRange> {
        let queue = self.state.topics.get(&key.topic)?.queues.get(key.queue as usize)?;
        Some(QueueRange::of(key.topic, key.queue, queue))
    }

    /// Whether a repair has left offsets of this queue without a message.
    pub(crate) fn has_holes(&self, queue: QueueKey) -> bool {
        self.state.holes.as_ref().is_some_and(|holes| holes.contains_key(&queue))
    }

    /// A topic that this group may read.
    pub(crate) fn readable_topic(
        &mut self,
        group: &str,
        topic: &str,
    ) -> Result<(TopicId, &Topic), Refusal> {
        self.check_readable()?;
        self.ensure_group(group)?;
        let (state, settings) = self.group(group)?;
        if !settings.may_consume || state.broadcast && !settings.may_broadcast {
            return Err(Refusal::Forbidden(format!("group {group} may not consume in this way")));
        }
        let (id, found) = self.topic(topic)?;
        if found.settings.permission & permission::READ == 0 {
            return Err(Refusal::Forbidden(format!("topic {topic} is not readable")));
        }
        Ok((id, found))
    }
}

/// One of the topic's first `count` queues.
pub(crate) fn range_in(
    id: TopicId,
    topic: &Topic,
    number: i32,
    count: usize,
) -> Result<QueueRange, Refusal> {
    let queue = usize::try_from(number).ok().and_then(|number| topic.queues[..count].get(number));
    let missing = || Refusal::NoQueue { topic: topic.name.clone(), queue: number.into(), count };
    Ok(QueueRange::of(id, number as u32, queue.ok_or_else(missing)?))
}
