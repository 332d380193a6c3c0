//! Retiring a broker. Each of its topics has one *heir*, which gets its queues whole, from the oldest
//! offset that a group still needs. So every group goes on exactly where it was.
//!
//! The broker copies while it serves. It then *closes*, and hands out nothing new. Once a topic's
//! consumers have confirmed what they hold, the topic is *sealed* and takes no sends. Its heir gets
//! the rest and opens the queues. Timers and transactions follow in numbered shipments.

mod bequests;
mod heritage;
mod holdings;
mod legacies;
mod lull;
mod parcel;
mod shipments;

use std::collections::BTreeSet;

use apogee_protocol::decree::Retirement;
use apogee_protocol::name;
use apogee_protocol::roll::Part;
use apogee_store::TopicId;
pub use bequests::{Handover, Remainder, Unfinished};
pub use heritage::Heritage;
pub use holdings::Holding;
pub use legacies::{Opening, Source, Testament};
pub(crate) use lull::Lull;
pub use parcel::Parcel;
pub use shipments::Shipped;

use crate::state::{Change, Stage, Topic};
use crate::{Broker, Event, Refusal, View};

impl Broker {
    /// Whether it is closing or retired.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.state.is_closed
    }

    pub fn is_retiring(&self) -> bool {
        self.charter().is_some_and(|charter| charter.part() != Part::Member)
    }

    #[cold]
    pub(crate) fn retiring(&self) -> Refusal {
        Refusal::Retiring(self.settings.broker_name.clone())
    }

    #[inline]
    pub(crate) fn is_sealed(&self, topic: TopicId) -> bool {
        self.state.is_closed && self.bequest_stage(topic) >= Some(Stage::Sealed)
    }

    #[inline]
    pub(crate) fn check_unsealed(&self, topic: TopicId) -> Result<(), Refusal> {
        if self.is_sealed(topic) { Err(self.retiring()) } else { Ok(()) }
    }

    pub fn has_sealed(&self, topic: &str) -> bool {
        self.state.is_closed && self.topic_id(topic).is_ok_and(|id| self.is_sealed(id))
    }

    /// The retiring broker whose queues of this topic are open here.
    pub fn testator_of(&self, topic: &str) -> Option<&str> {
        let legacy = self.state.topic(topic)?.1.legacy.as_ref();
        legacy.filter(|legacy| legacy.is_open).map(|legacy| &*legacy.from)
    }

    pub fn has_handed_over(&self, topic: &str) -> bool {
        self.state.is_closed
            && self.topic_id(topic).is_ok_and(|id| self.bequest_stage(id) == Some(Stage::Handed))
    }

    fn bequest_stage(&self, topic: TopicId) -> Option<Stage> {
        self.state.topics.get(&topic)?.bequest.as_ref().map(|bequest| bequest.stage)
    }

    /// Queues on their way are known by their numbers.
    pub(crate) fn check_resizable(&self, topic: &Topic) -> Result<(), Refusal> {
        let from = match (&topic.bequest, &topic.legacy) {
            (Some(_), _) => &self.settings.broker_name,
            (_, Some(legacy)) if !legacy.is_open => &legacy.from,
            _ => return Ok(()),
        };
        Err(Refusal::Forbidden(format!(
            "topic {} keeps its number of queues until broker {from} has retired",
            topic.name
        )))
    }

    /// It has finished, was called off, or was given up.
    pub(crate) fn end_retirement_of(&mut self, broker: &str) {
        let is_own = broker == self.settings.broker_name;
        let is_called_off = is_own && !self.state.is_closed;
        for (id, topic) in self.state.topics.clone() {
            if is_called_off && topic.bequest.is_some() {
                self.log(Change::Bequeathed { topic: id, bequest: None });
            } else if let Some(legacy) = topic.legacy.as_ref().filter(|it| it.from == broker) {
                self.log(Change::Inherited { topic: id, legacy: None });
                if !legacy.is_open && topic.settings.queue_count() == 0 {
                    // It was made only for this, and exists.
                    let _ = self.delete_topic(&topic.name);
                }
            } else {
                continue;
            }
            if topic.legacy.as_ref().is_some_and(|legacy| legacy.is_open) {
                self.announce(Event::TopicChanged(id));
            }
        }
    }
}

impl View {
    pub fn retirement(&self) -> Retirement {
        let shipped = self.state.cluster.as_ref().map_or(0, |cluster| cluster.shipped_timers);
        let mut report = Retirement {
            timers: self.timer_count().saturating_sub(shipped),
            transactions: self.state.halves.len() as u64,
            obstacles: self.obstacles(),
            ..Retirement::default()
        };
        for (id, topic) in self.state.topics.iter() {
            if self.bequest_stage(*id) == Some(Stage::Handed) || Some(*id) == self.state.trail {
                continue;
            }
            let starts = self.needed_starts(*id);
            let ranges = topic.queues.iter().zip(starts);
            let count: u64 = ranges.map(|(queue, start)| queue.end.saturating_sub(start)).sum();
            match topic.name.starts_with(name::DEAD_LETTER_PREFIX) {
                true => report.dead_letters += count,
                false => report.messages += count,
            }
            report.topics += u64::from(count > 0 || self.takes_producers(&topic.name));
        }
        report
    }

    /// What keeps the broker from closing.
    pub fn obstacles(&self) -> Vec<String> {
        let fixed = self.topics().filter(|(_, settings)| settings.hosting.is_some());
        let fixed = fixed.map(|(topic, _)| format!("topic {topic} is static, and cannot move"));
        let redriving = self.state.groups.iter().filter(|(_, group)| {
            let leases = group.progress.values().flat_map(|it| it.leases.by_offset().values());
            { leases }.any(|lease| lease.stand_in.is_some())
        });
        let redriving = redriving
            .map(|(group, _)| format!("group {group} has yet to pop redriven dead letters"));
        let lite = self.obstacles_in_light_queues();
        Vec::from_iter(BTreeSet::from_iter(fixed.chain(redriving).chain(lite)))
    }
}
