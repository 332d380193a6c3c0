//! How far an ordered group has come through a topic's shifts.

use std::collections::{BTreeMap, BTreeSet};

use apogee_store::{Millis, Position, QueueKey, TopicId};

use crate::fronts::{Clearance, Crossing};
use crate::state::{GroupChange, Shift, Topic};
use crate::{Broker, Now};

/// One round of asking the other brokers where a group stands.
pub struct Round {
    pub topic: TopicId,
    pub brokers: BTreeSet<String>,
    /// The seek may have yet to reach the others.
    pub follows_seek: bool,
    began: Position,
    /// Those that the group has yet to pass.
    ahead: Vec<Shift>,
    closed_until: Option<Millis>,
}

impl Round {
    /// Whether the group has passed a shift on the other brokers, given its oldest message there.
    pub fn may_clear(&self, elsewhere: Millis) -> bool {
        self.passed(elsewhere).is_some()
    }

    /// Whether it has passed all of them there.
    pub fn is_through(&self, elsewhere: Millis) -> bool {
        self.passed(elsewhere) == self.ahead.last().map(Shift::end)
    }

    /// Nothing more can go out here until that message is newer than this.
    pub fn awaited(&self, elsewhere: Millis) -> Millis {
        self.ahead.first().map_or(elsewhere, |it| elsewhere.max(it.since.saturating_sub(1)))
    }

    fn passed(&self, oldest: Millis) -> Option<Millis> {
        self.ahead.iter().filter_map(|shift| shift.until).filter(|end| *end <= oldest).max()
    }
}

impl Broker {
    #[inline]
    pub(crate) fn may_have_shifts(&self, topic: &Topic) -> bool {
        topic.shifts.is_some() || self.resizes.shifting.is_unsure && topic.siblings.is_some()
    }

    /// The store times from the topic's first shift to the end of its last.
    pub(crate) fn shifted_span(&self, topic: &Topic) -> Option<(Millis, Millis)> {
        if self.resizes.shifting.is_unsure && self.may_have_shifts(topic) {
            return Some((Millis::MIN, Millis::MAX));
        }
        let all = &topic.shifts.as_ref()?.all;
        Some((all.first()?.since, all.last()?.end()))
    }

    /// `None` if no shift is in the group's way.
    #[inline]
    pub(crate) fn crossing(&self, group: &str, id: TopicId) -> Option<Crossing> {
        let topic = self.state.topics.get(&id).filter(|topic| self.may_have_shifts(topic))?;
        if self.resizes.shifting.is_unsure {
            let all = vec![Shift { since: Millis::MIN, until: None }];
            return Some(Crossing { shifts: all, clearance: None });
        }
        let cleared = self.reading(group, &topic.name).and_then(|reading| reading.cleared);
        let ahead = self.shifts(id)?.all.iter().filter(|shift| Some(shift.end()) > cleared);
        let shifts = Some(Vec::from_iter(ahead.copied())).filter(|ahead| !ahead.is_empty())?;
        let clearance = self.resizes.shifting.clearances.get(&id).and_then(|it| it.get(group));
        Some(Crossing { shifts, clearance: clearance.copied().flatten() })
    }

    /// `None` if the group has passed the topic's shifts.
    pub fn begin_round(&mut self, group: &str, topic: &str) -> Option<Round> {
        let id = self.topic_id(topic).ok()?;
        let (ahead, follows_seek) = (self.crossing(group, id)?.shifts, self.has_sought(group, id));
        if follows_seek {
            self.forget_clearance(group, id);
        }
        let (brokers, closed_until) = (self.fellow_holders(topic), self.shifts(id)?.closed_until());
        Some(Round {
            topic: id,
            brokers,
            follows_seek,
            began: self.appended(),
            ahead,
            closed_until,
        })
    }

    /// Takes the store time of the group's oldest unfinished message elsewhere, and that here.
    pub fn end_round(&mut self, group: &str, round: &Round, elsewhere: Millis, here: Millis) {
        let Round { topic: id, began, closed_until, .. } = *round;
        let topic = self.topic_by_id(id).filter(|_| !self.has_sought(group, id));
        let Some(topic) = topic.map(|(topic, _)| topic.to_owned()) else { return };
        self.set_clearance(group, id, Some(Clearance { oldest: elsewhere, began, closed_until }));
        self.end_stalls(group, &topic);
        // A notice may have opened one again meanwhile.
        let is_kept = |end: &Millis| {
            self.shifts(id).is_some_and(|it| it.all.iter().any(|it| it.end() == *end))
        };
        let time = round.passed(elsewhere.min(here)).filter(is_kept);
        if self.reading(group, &topic).is_some_and(|reading| reading.cleared < time) {
            self.log_for_group(group, GroupChange::Cleared { topic, time });
        }
    }

    /// Nobody keeps it up to date any more.
    pub fn forget_clearance(&mut self, group: &str, id: TopicId) {
        let clearances = &mut self.resizes.shifting.clearances;
        clearances.get_mut(&id).map(|groups| groups.remove(group));
        if clearances.get(&id).is_some_and(BTreeMap::is_empty) {
            clearances.remove(&id);
        }
    }

    /// For a group that seeks, and may so come before a shift again.
    pub(crate) fn revoke_clearance(&mut self, group: &str, id: TopicId) {
        if self.shifts(id).is_some() {
            self.set_clearance(group, id, None);
        }
        if let Some((topic, _)) = self.topic_by_id(id)
            && self.reading(group, topic).is_some_and(|reading| reading.cleared.is_some())
        {
            self.log_for_group(group, GroupChange::Cleared { topic: topic.into(), time: None });
        }
    }

    /// A group's first unfinished offset in each queue that has one, or with no group the oldest.
    pub fn unfinished(&self, group: Option<&str>, id: TopicId, now: Now) -> Vec<(QueueKey, u64)> {
        let Some(topic) = self.state.topics.get(&id) else { return Vec::new() };
        let queues = (0..topic.settings.read_queues).zip(&topic.queues);
        let fronts = queues.filter_map(|(number, queue)| {
            let key = QueueKey { topic: id, queue: number };
            let front = group.map_or(0, |group| {
                let leases = self.state.progress(group, key).map(|it| it.leases.by_offset());
                let leased = leases.and_then(|it| it.offsets().next()).unwrap_or(u64::MAX);
                self.front(group, (key, &topic.name), now).min(leased)
            });
            Some((key, front.max(queue.min))).filter(|(_, front)| *front < queue.end)
        });
        fronts.collect()
    }

    /// How many messages the topic has ever had here.
    pub fn arrivals(&self, id: TopicId) -> u64 {
        self.state.topics.get(&id).map_or(0, |it| it.queues.iter().map(|queue| queue.end).sum())
    }

    fn set_clearance(&mut self, group: &str, id: TopicId, clearance: Option<Clearance>) {
        self.resizes.shifting.clearances.entry(id).or_default().insert(group.into(), clearance);
    }

    fn has_sought(&self, group: &str, id: TopicId) -> bool {
        let groups = self.resizes.shifting.clearances.get(&id);
        groups.and_then(|groups| groups.get(group)).is_some_and(Option::is_none)
    }
}
