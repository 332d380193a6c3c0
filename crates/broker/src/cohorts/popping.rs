//! Pops from a divided queue. All cohorts share its leases, and a leased message counts as done.

use apogee_protocol::insight::Cause;
use apogee_protocol::{OffsetId, Properties, name};
use apogee_store::{Message, Millis, QueueKey};

use super::{CohortKey, Sieve, Visit};
use crate::offsets::queues_of;
use crate::state::{GroupChange, accepts};
use crate::{Broker, Now, Refusal, SendBack};

/// A pop that has to wait for others looks again after this long, if nothing wakes it.
const STALL: Millis = 500;
/// Past this many, a cohort looks at the leases of others afresh.
const DECLINED_MAX: usize = 1_000_000;
/// So many leases go from members that popped to those that pull, each second.
const ORPHANS_MAX: usize = 1024;

impl Broker {
    /// Where the cohort's fresh messages begin and how to tell them, if the queue is divided.
    pub(crate) fn pop_division(
        &mut self,
        visit: &Visit,
        (cohort, queue): (CohortKey, QueueKey),
        is_ordered: bool,
        now: Now,
    ) -> Option<(u64, Sieve)> {
        self.divide_if_needed(visit, queue, now).then(|| {
            self.dismiss_readers(visit, queue, now);
            let sieve = self.consumer_sieve(visit, (cohort, queue), (is_ordered, 0), now);
            let is_barred = self.has_unseen_owner(visit, cohort, queue, now);
            if is_barred {
                self.stall(visit, cohort, queue, now);
            }
            (self.cohort_offset(visit, (cohort, queue), now), sieve)
        })
    }

    /// Notes that the cohort has leased all of its share below `through`.
    pub(crate) fn record_pop(
        &mut self,
        visit: &Visit,
        queue: QueueKey,
        sieve: &Sieve,
        through: u64,
    ) {
        if let Some((turn, _)) = sieve.turn() {
            self.desk(visit, queue).handouts += 1;
            self.record(visit, queue, turn, through);
        }
    }

    /// Leaves a lease to the others. Returns false if none of them wants its message.
    pub(crate) fn decline(
        &mut self,
        visit: &Visit,
        (cohort, queue): (CohortKey, QueueKey),
        offset: u64,
        properties: Properties,
    ) -> bool {
        let is_wanted = self.is_wanted(visit.group, visit.topic, properties) == Some(true);
        let audience = self.audiences.get_mut(visit.group, visit.topic).filter(|_| is_wanted);
        if let Some(cohort) = audience.and_then(|audience| audience.cohorts.get_mut(&cohort)) {
            if cohort.declined.len() >= DECLINED_MAX {
                cohort.declined.clear();
            }
            cohort.declined.insert((queue.queue, offset));
        }
        is_wanted
    }

    /// Which leases of a queue the cohort has left to others.
    pub(crate) fn declined(
        &self,
        visit: &Visit,
        cohort: Option<CohortKey>,
        queue: QueueKey,
    ) -> impl Fn(u64) -> bool {
        let cohort =
            cohort.and_then(|it| self.audiences.get(visit.group, visit.topic)?.cohorts.get(&it));
        move |offset| cohort.is_some_and(|cohort| cohort.declined.contains(&(queue.queue, offset)))
    }

    /// Some leases that have run out, and that no member which pops will take. Each comes with where
    /// its message is.
    pub fn orphaned_leases(
        &self,
        (group, topic): (&str, &str),
        now: Now,
    ) -> Vec<[(QueueKey, u64); 2]> {
        let cohorts =
            |topic| self.audiences.get(group, topic).into_iter().flat_map(|it| &it.cohorts);
        let retries = name::retry_topic(group);
        let has_pullers = cohorts(&retries).any(|(key, _)| key.members.is_some());
        let poppers: Vec<_> = cohorts(topic).filter(|(key, _)| key.members.is_none()).collect();
        let is_orphaned = |queue: QueueKey, offset| {
            poppers.iter().all(|(_, cohort)| cohort.declined.contains(&(queue.queue, offset)))
        };
        let both =
            self.state.groups.get(group).zip(self.state.topic(topic)).filter(|_| has_pullers);
        let places =
            both.into_iter().flat_map(|(group, (id, _))| group.progress.range(queues_of(id)));
        let expired = places.filter(|(_, it)| it.ledger.is_some()).flat_map(|(queue, progress)| {
            let expired = progress.leases.ended_by(now.time);
            let orphans = expired.take(ORPHANS_MAX).filter(|it| is_orphaned(*queue, it.0));
            orphans.map(|(offset, it)| [(*queue, offset), it.stand_in.unwrap_or((*queue, offset))])
        });
        expired.take(ORPHANS_MAX).collect()
    }

    /// Makes a retry of such a message if a member that pulls wants it, and a dead letter if nobody
    /// does.
    pub fn adopt(
        &mut self,
        (group, topic): (&str, &str),
        (queue, offset): (QueueKey, u64),
        (id, message): (OffsetId, &Message),
        now: Now,
    ) -> Result<(), Refusal> {
        let lease =
            self.state.progress(group, queue).and_then(|it| it.leases.by_offset().get(offset));
        let both = self.audiences.get(group, topic).zip(self.reading(group, topic));
        let Some((audience, reading)) =
            both.filter(|_| lease.is_some_and(|it| it.deadline <= now.time))
        else {
            return Ok(());
        };
        let wishes = reading.wishes(message.properties);
        let is_pulled = audience
            .cohorts
            .keys()
            .any(|it| it.members.is_some() && accepts(it.slot) & wishes != 0);
        if is_pulled || self.is_wanted(group, topic, message.properties) == Some(false) {
            let retry = SendBack { group, id, delay_level: 1, reconsume_times_max: None };
            match is_pulled {
                true => self.send_back(&retry, message, now)?,
                false => self.dead_letter((group, Some(Cause::Unwanted)), id, message, now)?,
            }
            self.log_for_group(group, GroupChange::Settled { queue, offsets: vec![offset] });
        }
        Ok(())
    }

    /// `None` if the group's wants are not known.
    pub fn is_wanted(&self, group: &str, topic: &str, properties: Properties) -> Option<bool> {
        let mut awaited = self.reading(group, topic)?.awaited().peekable();
        awaited.peek()?;
        Some(awaited.any(|(slot, want)| want.wishes(slot, properties) != 0))
    }

    pub(crate) fn stall(&mut self, visit: &Visit, cohort: CohortKey, queue: QueueKey, now: Now) {
        let audience = self.audiences.get_mut(visit.group, visit.topic);
        if let Some(cohort) = audience.and_then(|audience| audience.cohorts.get_mut(&cohort)) {
            cohort.stalls.insert(queue.queue, now.uptime + STALL);
        }
    }

    /// For how long the cohort gets nothing fresh from the queue.
    pub(crate) fn stalled_for(
        &self,
        visit: &Visit,
        (cohort, queue): (CohortKey, QueueKey),
        now: Now,
    ) -> Option<Millis> {
        let cohort = self.audiences.get(visit.group, visit.topic)?.cohorts.get(&cohort)?;
        Some(cohort.stalls.get(&queue.queue)? - now.uptime).filter(|left| *left > 0)
    }

    /// Returns whether any pop was waiting for others.
    pub(crate) fn end_stalls(&mut self, group: &str, topic: &str) -> bool {
        let cohorts =
            self.audiences.get_mut(group, topic).into_iter().flat_map(|it| &mut it.cohorts);
        cohorts.fold(false, |any, (_, it)| !std::mem::take(&mut it.stalls).is_empty() || any)
    }
}
