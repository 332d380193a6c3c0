//! How far each group has consumed.

use std::collections::BTreeMap;

use apogee_store::{QueueKey, TopicId};

use crate::cohorts::Visit;
use crate::members::SessionId;
use crate::pages::SortedMap;
use crate::state::GroupChange;
use crate::{Broker, Event, Interests, Now, QueueRange, Refusal, View};

/// So many offsets are logged while the lock is held once.
const OFFSETS_PER_STEP: usize = 4096;

/// Whoever pulls a topic, or speaks of offsets in it.
#[derive(Clone, Copy)]
pub struct Consumer<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub session: SessionId,
    /// If it has sent a heartbeat for the group on this connection.
    pub interests: Option<&'a Interests>,
}

impl<'a> Consumer<'a> {
    #[inline]
    pub(crate) fn visit(&self) -> Visit<'a> {
        Visit::pulling((self.group, self.topic), self.session, self.interests)
    }
}

impl Broker {
    pub fn committed_offset(&self, group: &str, queue: QueueKey) -> Option<u64> {
        let unlogged = self.unlogged_offsets.get(group).and_then(|offsets| offsets.get(&queue));
        unlogged.copied().or_else(|| self.state.progress(group, queue)?.committed())
    }

    /// Where a consumer goes on, if its group has a place in the queue.
    pub fn offset_for(&mut self, who: &Consumer, queue: QueueKey, now: Now) -> Option<u64> {
        let visit = who.visit();
        self.start_if_implied((who.group, who.topic), queue);
        // A consumer that is refused an offset would choose its own.
        match self.attend(&visit, Some(queue.queue), now).ok().flatten() {
            Some(cohort) if self.divide_if_needed(&visit, queue, now) => {
                Some(self.cohort_offset(&visit, (cohort, queue), now))
            }
            _ => self.committed_offset(who.group, queue),
        }
    }

    /// Takes a consumer's word that it has finished all below an offset. `is_deliberate` is for one
    /// that waits for the answer.
    pub fn commit_offset(
        &mut self,
        who: &Consumer,
        (queue, offset): (QueueKey, u64),
        is_deliberate: bool,
        now: Now,
    ) -> Result<(), Refusal> {
        // A consumer that has gone over to popping still reports where it stopped pulling.
        let visit = Visit { is_new: false, ..who.visit() };
        let is_news = self.committed_offset(who.group, queue) != Some(offset);
        if self.is_sealed(queue.topic) {
            return if is_news { Err(self.retiring()) } else { Ok(()) };
        }
        self.make_room_in(who.group, [queue])?;
        let cohort = self.attend(&visit, Some(queue.queue), now)?;
        let refusal = |cause: &str| Err(Refusal::Forbidden(cause.into()));
        if !self.divide_if_needed(&visit, queue, now) {
            if !self.note_offset(who.group, queue, offset) {
                return refusal(
                    "the offset was reset, and no consumer has pulled from there since",
                );
            }
            cohort.inspect(|cohort| self.note_puller(&visit, *cohort, queue));
            // The group's pulls of other queues may be waiting for this one at a fence.
            if is_news && self.fronts(who.group, queue.topic, now).is_some() {
                self.log_offsets_of(who.group);
                self.announce(Event::Released(queue));
            }
            return Ok(());
        }
        if self.confirm(&visit, queue, offset, now)
            || cohort.is_some_and(|it| offset <= self.cohort_offset(&visit, (it, queue), now))
        {
            return Ok(());
        }
        // A tool speaks for the whole group, and so does a consumer that chooses its own queues. A
        // member whose heartbeat has yet to come, or that has just unsubscribed, does not.
        let is_apart =
            who.interests.map_or(is_deliberate, |it| it.subscriptions().next().is_none());
        if !is_apart || self.has_read_lately(&visit) {
            return refusal(
                "the group's members differ, and this one was not handed all below that",
            );
        }
        self.forget_readers(who.group, queue);
        self.log_for_group(who.group, GroupChange::Offsets { offsets: [(queue, offset)].into() });
        Ok(())
    }

    /// The same for a tool, which has read nothing of what it moves the group past.
    pub fn move_offset(
        &mut self,
        who: &Consumer,
        (queue, offset): (QueueKey, u64),
        now: Now,
    ) -> Result<(), Refusal> {
        self.log_offsets_of(who.group);
        if self.state.progress(who.group, queue).is_none() && !self.is_sealed(queue.topic) {
            self.make_room_in(who.group, [queue])?;
            self.log_move(who.group, [(queue, offset)].into(), false);
        }
        self.commit_offset(who, (queue, offset), true, now)?;
        if let Some(offsets) = self.unlogged_offsets.remove(who.group) {
            self.log_move(who.group, offsets.into_iter().collect(), false);
        }
        Ok(())
    }

    pub(crate) fn log_move(
        &mut self,
        group: &str,
        offsets: BTreeMap<QueueKey, u64>,
        is_start: bool,
    ) {
        let change = match self.state.has_level_2() {
            true => GroupChange::Moved { offsets, is_start },
            false => GroupChange::Offsets { offsets },
        };
        self.log_for_group(group, change);
    }

    /// The offset counts at once, and reaches the log with [`log_offsets`](Self::log_offsets).
    /// Returns false if it is ignored.
    pub(crate) fn note_offset(&mut self, group: &str, queue: QueueKey, offset: u64) -> bool {
        if self.role != crate::Role::Leader || self.is_sealed(queue.topic) {
            return false;
        }
        let Some(progress) = self.state.progress(group, queue) else {
            let has_room = self.make_room_for_places(1).is_ok();
            if has_room {
                self.log_for_group(
                    group,
                    GroupChange::Offsets { offsets: [(queue, offset)].into() },
                );
            }
            return has_room;
        };
        // The consumer has not heard of the reset yet, and would undo it.
        let is_reset = progress.reset_pending;
        if is_reset || self.committed_offset(group, queue) == Some(offset) {
            return !is_reset;
        }
        match self.unlogged_offsets.get_mut(group) {
            Some(offsets) => _ = offsets.insert(queue, offset),
            None => _ = self.unlogged_offsets.insert(group.into(), SortedMap::unit(queue, offset)),
        }
        true
    }

    pub fn log_offsets(&mut self) {
        while self.log_some_offsets() {}
    }

    /// Returns whether it stopped at the bound of one step.
    pub fn log_some_offsets(&mut self) -> bool {
        let mut room = OFFSETS_PER_STEP;
        while room > 0
            && let Some((group, mut rest)) = self.unlogged_offsets.get_min().cloned()
        {
            let offsets: BTreeMap<_, _> =
                rest.iter().take(room).map(|(at, it)| (*at, *it)).collect();
            room -= offsets.len().max(1);
            if offsets.len() == rest.len() {
                self.unlogged_offsets.remove(&group);
            } else {
                offsets.keys().for_each(|queue| _ = rest.remove(queue));
                self.unlogged_offsets.insert(group.clone(), rest);
            }
            self.log_for_group(&group, GroupChange::Offsets { offsets });
        }
        self.log_places(room) == 0
    }

    pub fn log_offsets_of(&mut self, group: &str) {
        if !self.unlogged_offsets.is_empty()
            && let Some(offsets) = self.unlogged_offsets.remove(group)
        {
            let offsets = offsets.into_iter().collect();
            self.log_for_group(group, GroupChange::Offsets { offsets });
        }
    }

    /// Moves a group's offsets, whether or not its consumers are running.
    pub fn reset_offsets(
        &mut self,
        group: &str,
        offsets: BTreeMap<QueueKey, u64>,
    ) -> Result<(), Refusal> {
        let parent = self.group(group)?.1.parent().and_then(|parent| self.topic_id(parent).ok());
        if offsets.keys().any(|queue| Some(queue.topic) == parent) {
            return Err(Refusal::Invalid(format!(
                "group {group} reads children, and has no offsets in their topic's queues; a member \
                 moves it in a child by subscribing with a start"
            )));
        }
        offsets.keys().try_for_each(|queue| self.check_unsealed(queue.topic))?;
        self.make_room_in(group, offsets.keys().copied())?;
        self.log_offsets_of(group);
        self.log_for_group(group, GroupChange::Reset { offsets: offsets.clone() });
        for queue in offsets.into_keys() {
            self.forget_readers(group, queue);
            self.revoke_clearance(group, queue.topic);
            self.announce(Event::Released(queue));
        }
        Ok(())
    }

    /// The group's offset in each queue of the topic in which it has one.
    pub fn offsets_in(&self, group: &str, topic: &str) -> Result<BTreeMap<QueueKey, u64>, Refusal> {
        let queues = self.queue_ranges(topic)?.into_iter().map(|range| range.queue);
        Ok(queues.filter_map(|queue| Some((queue, self.committed_offset(group, queue)?))).collect())
    }

    /// What the group has not been handed yet of one queue, or of each.
    pub fn unseen(
        &mut self,
        (group, topic): (&str, &str),
        queue: Option<i32>,
    ) -> Result<Vec<QueueRange>, Refusal> {
        self.readable_topic(group, topic)?;
        let wanted = queue.map(|queue| self.queue_range(topic, queue)).transpose()?;
        let places =
            self.places(group, topic).filter(|it| wanted.is_none_or(|one| one == it.range));
        Ok(places.map(|place| QueueRange { min: place.handed_out, ..place.range }).collect())
    }

    pub(crate) fn has_offsets(&self, group: &str, topic: TopicId) -> bool {
        let unlogged = self.unlogged_offsets.get(group);
        let logged = self.state.groups.get(group).into_iter();
        logged.flat_map(|it| it.progress.range(queues_of(topic))).any(|(_, it)| it.next.is_some())
            || unlogged.is_some_and(|offsets| offsets.range(queues_of(topic)).next().is_some())
    }

    /// The topics in which the group has offsets.
    pub fn topics_of(&self, group: &str) -> Vec<String> {
        let topics = self.state.groups.get(group).into_iter().flat_map(|it| it.placed_topics());
        topics.filter_map(|id| Some(self.topic_by_id(id)?.0.to_owned())).collect()
    }

    pub fn is_reader(&self, group: &str, topic: &str) -> bool {
        self.state.groups.get(group).is_some_and(|it| {
            it.subscriptions.contains_key(topic)
                || self.state.topic(topic).is_some_and(|(id, _)| it.has_place_in(id))
        })
    }

    /// The groups that have a place in the topic, or subscribe to it.
    pub(crate) fn readers<'a>(
        &'a self,
        id: TopicId,
        topic: &'a str,
    ) -> impl Iterator<Item = &'a String> {
        self.state.readers_of(topic).filter(move |name| {
            let group = self.state.groups.get(*name);
            group.is_some_and(|it| it.subscriptions.contains_key(topic) || it.has_place_in(id))
        })
    }

    /// For a place in each of these queues.
    pub(crate) fn make_room_in(
        &mut self,
        group: &str,
        queues: impl IntoIterator<Item = QueueKey>,
    ) -> Result<(), Refusal> {
        let new = queues.into_iter().filter(|queue| self.state.progress(group, *queue).is_none());
        self.make_room_for_places(new.count())
    }
}

impl View {
    /// The groups that have a place in the topic, or subscribe to it.
    pub fn groups_of(&self, topic: &str) -> Result<Vec<String>, Refusal> {
        let groups = self.readers(self.topic_id(topic)?, topic).chain(self.state.bound_to(topic));
        Ok(Vec::from_iter(std::collections::BTreeSet::from_iter(groups).into_iter().cloned()))
    }
}

pub(crate) fn queues_of(topic: TopicId) -> std::ops::RangeInclusive<QueueKey> {
    QueueKey { topic, queue: 0 }..=QueueKey { topic, queue: u32::MAX }
}
