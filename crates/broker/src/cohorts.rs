//! A group whose members want different messages.
//!
//! Members that subscribe alike are a *cohort*, and each cohort reads all of a topic's queues. While
//! a topic has one want and a queue one cohort, an offset is all that the queue needs. Otherwise the
//! queue is *divided*: each message falls to one cohort, and a ledger says what is done.
//!
//! Only wants and ledgers are logged, and they never cease to be true. Who is present and whose turn
//! it is may be lost at any time, which only sends readers back to what the ledger says.

mod audience;
mod interests;
mod popping;
mod pulling;
mod sieve;
mod sweep;

use std::collections::{BTreeMap, BTreeSet};

use apogee_filter::Filter;
use apogee_protocol::name;
use apogee_store::QueueKey;
pub(crate) use audience::CohortKey;
use audience::{Audience, Turn};
pub use interests::Interests;
use pulling::Reader;
pub(crate) use pulling::Step;
pub use pulling::Ticket;
use sieve::{Division, Errand};
pub use sieve::{Sieve, Verdict};
pub use sweep::{PassedOver, Sweep, Unclaimed};

use crate::groups::SUBSCRIPTIONS_MAX;
use crate::members::SessionId;
use crate::start::FROM_OLDEST;
use crate::state::{
    GroupChange, Ledger, Logged, Progress, Reading, Selection, Slot, WANTS_MAX, Want, accepts,
};
use crate::{Broker, Event, Now, Refusal, Role};

/// The group attribute that names the property which marks canary messages.
pub(crate) const CANARY_PROPERTY: &str = "canary.property";

#[derive(Default)]
pub(crate) struct Audiences {
    /// By group, and then by topic.
    all: BTreeMap<String, BTreeMap<String, Audience>>,
    /// The groups and topics that have several wants, or a divided queue.
    pub divided: BTreeSet<(String, String)>,
}

impl Audiences {
    pub fn forget_group(&mut self, group: &str) {
        self.all.remove(group);
    }

    pub fn forget(&mut self, group: &str, topic: &str) {
        self.all.get_mut(group).map(|topics| topics.remove(topic));
    }

    #[inline]
    fn get(&self, group: &str, topic: &str) -> Option<&Audience> {
        self.all.get(group)?.get(topic)
    }

    #[inline]
    fn get_mut(&mut self, group: &str, topic: &str) -> Option<&mut Audience> {
        self.all.get_mut(group)?.get_mut(topic)
    }

    fn ensure(&mut self, group: &str, topic: &str) -> &mut Audience {
        self.all.entry(group.into()).or_default().entry(topic.into()).or_default()
    }
}

/// A consumer's request about a topic.
#[derive(Clone, Copy)]
pub(crate) struct Visit<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub session: SessionId,
    pub manner: Manner<'a>,
    /// It is not a request that was held, and now looks again.
    pub is_new: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Manner<'a> {
    Pulling(&'a Interests),
    Popping(&'a Filter),
    /// It is in no cohort: it chooses its own queues, broadcasts, or has sent no heartbeat yet.
    Apart,
}

impl<'a> Visit<'a> {
    #[inline]
    pub fn pulling(
        (group, topic): (&'a str, &'a str),
        session: SessionId,
        interests: Option<&'a Interests>,
    ) -> Self {
        let manner = interests.filter(|it| it.shares(topic)).map_or(Manner::Apart, Manner::Pulling);
        Self { group, topic, session, manner, is_new: true }
    }
}

impl Broker {
    /// Whether members that differ are kept apart. At format level 1 they cannot be.
    pub fn has_cohorts(&self) -> bool {
        self.state.has_level_2()
    }

    /// From a member's heartbeat on, nobody passes over what it wants.
    pub fn note_interests(
        &mut self,
        group: &str,
        interests: &Interests,
        now: Now,
    ) -> Result<(), Refusal> {
        let topics = interests.subscriptions().map(|subscription| &*subscription.topic);
        let has_cohorts = self.has_cohorts();
        for topic in topics.filter(|topic| has_cohorts && interests.shares(topic)) {
            if self.state.topic(topic).is_none() && !topic.starts_with(name::RETRY_PREFIX) {
                self.note_start((group, topic), FROM_OLDEST, true);
            }
            if let Some(selection) = interests.selection(group, topic) {
                self.ensure_want((group, topic), selection, now)?;
            }
        }
        Ok(())
    }

    /// What the member was handed and has not finished goes to others.
    pub fn leave(&mut self, group: &str, session: SessionId, now: Now) {
        let Some(topics) = self.audiences.all.get_mut(group) else { return };
        topics.values_mut().for_each(|audience| audience.leave(session, now));
        let divided = &self.audiences.divided;
        let from_group = divided.range((group.to_owned(), String::new())..);
        let divided: Vec<_> = from_group.take_while(|it| it.0 == group).map(|it| &it.1).collect();
        topics.retain(|topic, audience| !audience.cohorts.is_empty() || divided.contains(&topic));
        if topics.is_empty() {
            self.audiences.forget_group(group);
        }
    }

    /// Notes that the visitor reads a queue, or all of them, and returns its cohort.
    #[inline]
    pub(crate) fn attend(
        &mut self,
        visit: &Visit,
        queue: Option<u32>,
        now: Now,
    ) -> Result<Option<CohortKey>, Refusal> {
        let Visit { group, topic, session, manner, is_new } = *visit;
        if !self.has_cohorts() || self.role != Role::Leader || matches!(manner, Manner::Apart) {
            return Ok(None);
        }
        let (state, settings) = self.group(group)?;
        let canary = settings.attributes.get(CANARY_PROPERTY);
        let is_own = |key: &CohortKey| match manner {
            Manner::Pulling(interests) => key.members == Some(interests.fingerprint),
            Manner::Popping(filter) if key.members.is_none() => {
                let want = state.readings.get(topic).and_then(|it| it.wants.get(&key.slot));
                want.is_some_and(
                    |it| matches!(&it.selection, Selection::Matching(it) if it.0 == *filter),
                )
            }
            _ => false,
        };
        let mut cohorts = self.audiences.get(group, topic).into_iter().flat_map(|it| &it.cohorts);
        if let Some((&key, _)) =
            cohorts.find(|(key, it)| is_own(key) && it.canary.as_ref() == canary)
            && let Some(audience) = self.audiences.get_mut(group, topic)
        {
            return Ok(audience.enter((key, session), queue, is_new, now).then_some(key));
        }
        let (members, selection) = match manner {
            Manner::Pulling(it) => (Some(it.fingerprint), it.selection(group, topic)),
            Manner::Popping(filter) => (None, Some(Selection::Matching(Logged(filter.clone())))),
            Manner::Apart => (None, None),
        };
        let Some(selection) = selection else { return Ok(None) };
        let key = CohortKey { members, slot: self.ensure_want((group, topic), selection, now)? };
        let canary = self.canary(group).map(String::from);
        let audience = self.audiences.ensure(group, topic);
        let has_entered = audience.enter((key, session), queue, is_new, now);
        audience.cohorts.entry(key).and_modify(|cohort| cohort.canary = canary);
        Ok(has_entered.then_some(key))
    }

    /// False if only a queue that has a ledger is divided.
    #[inline]
    pub(crate) fn may_be_divided(&self, Visit { group, topic, .. }: &Visit) -> bool {
        self.reading(group, topic).is_some_and(Reading::is_divided)
            || self.audiences.get(group, topic).is_some_and(|audience| audience.cohorts.len() > 1)
    }

    /// Returns whether the queue is divided. One in which the group has no place yet is not.
    #[inline]
    pub(crate) fn divide_if_needed(&mut self, visit: &Visit, queue: QueueKey, now: Now) -> bool {
        let Visit { group, topic, .. } = *visit;
        let Some(state) = self.state.groups.get(group) else { return false };
        let progress = state.progress(queue);
        if progress.is_some_and(|progress| progress.ledger.is_some()) {
            return true;
        }
        // One offset would repeat all that was acknowledged after the oldest lease. Only order is
        // worth that.
        let oldest = progress.and_then(|progress| progress.leases.by_offset().first());
        let inherits_leases = oldest.is_some_and(|(_, lease)| lease.rank.is_none())
            && self.has_cohorts()
            && matches!(visit.manner, Manner::Pulling(it) if it.has(&name::retry_topic(group)));
        let is_needed = inherits_leases
            || state.reading(topic).is_some_and(Reading::is_divided)
            || self.audiences.get(group, topic).is_some_and(|it| it.is_contested(queue.queue, now));
        is_needed && self.divide((group, topic), queue, now)
    }

    /// The offset below which no message waits for a member that is there.
    pub(crate) fn taken_by_present_cohorts(
        &self,
        group: &str,
        topic: &str,
        queue: QueueKey,
        now: Now,
    ) -> u64 {
        let Some((next, ledger)) = self.ledger(group, queue) else { return 0 };
        let both = self.audiences.get(group, topic).zip(self.reading(group, topic));
        let present = both.into_iter().flat_map(|(audience, it)| audience.present(it, now));
        present.map(|slot| ledger.floor(accepts(slot))).min().unwrap_or(0).max(next)
    }

    pub(crate) fn find_divided_topics(&mut self) {
        for (name, group) in &self.state.groups {
            let by_wants = group.readings.iter().filter(|(_, it)| it.is_divided()).map(|it| it.0);
            let ledgers = group.progress.iter().filter(|(_, progress)| progress.ledger.is_some());
            let by_ledger =
                ledgers.filter_map(|(it, _)| Some(&self.state.topics.get(&it.topic)?.name));
            let topics = by_wants.chain(by_ledger);
            self.audiences.divided.extend(topics.map(|topic| (name.clone(), topic.clone())));
        }
    }

    fn canary(&self, group: &str) -> Option<&str> {
        self.group(group).ok()?.1.attributes.get(CANARY_PROPERTY).map(String::as_str)
    }

    #[inline]
    pub(crate) fn reading(&self, group: &str, topic: &str) -> Option<&Reading> {
        self.state.groups.get(group)?.reading(topic)
    }

    /// With the offset below which everything is done.
    pub(crate) fn ledger(&self, group: &str, queue: QueueKey) -> Option<(u64, &Ledger)> {
        let Progress { next, ledger, .. } = self.state.progress(group, queue)?;
        next.zip(ledger.as_ref())
    }

    fn ensure_want(
        &mut self,
        (group, topic): (&str, &str),
        selection: Selection,
        now: Now,
    ) -> Result<Slot, Refusal> {
        let want = Want::new(selection, self.canary(group));
        let readings = &self.group(group)?.0.readings;
        let wants = || readings.get(topic).into_iter().flat_map(|reading| &reading.wants);
        let known =
            wants().find(|(_, it)| it.selection == want.selection && it.canary == want.canary);
        let (slot, is_logged) = match known {
            Some((slot, known)) => (*slot, !known.is_retired),
            None => {
                let count = readings.len() + usize::from(!readings.contains_key(topic));
                Refusal::check_limit(count, SUBSCRIPTIONS_MAX, "topics per group")?;
                let free = (0..WANTS_MAX).find(|slot| wants().all(|(used, _)| used != slot));
                let what = "different subscriptions of one group to a topic";
                (free.ok_or(Refusal::Limit { what, limit: WANTS_MAX.into() })?, false)
            }
        };
        if !is_logged {
            self.make_room_for_filters(want.bytes())?;
            self.log_want((group, topic), slot, Some(want));
        }
        if self.reading(group, topic).is_some_and(Reading::is_divided) {
            self.audiences.ensure(group, topic).seen.insert(slot, now.uptime);
            self.audiences.divided.insert((group.into(), topic.into()));
        }
        Ok(slot)
    }

    fn log_want(&mut self, (group, topic): (&str, &str), slot: Slot, want: Option<Want>) {
        // They were reached with the wants as they were.
        self.log_offsets_of(group);
        self.log_for_group(group, GroupChange::Wanted { topic: topic.into(), slot, want });
        self.audiences.get_mut(group, topic).map(Audience::forget_declined);
    }

    fn divide(&mut self, (group, topic): (&str, &str), queue: QueueKey, now: Now) -> bool {
        self.log_offsets_of(group);
        let progress = self.state.progress(group, queue).filter(|it| it.next.is_some());
        let Some((progress, range)) = progress.zip(self.range_of(queue)) else { return false };
        let (next, is_reset) = (progress.next.unwrap_or(0), progress.reset_pending);
        let desk = self.audiences.ensure(group, topic).desks.entry(queue.queue).or_default();
        let puller = desk.puller.take().filter(|_| !is_reset);
        desk.readers =
            Vec::from_iter(puller.map(|it| Reader::taken_over(it, next..range.end, now)));
        desk.contested = Some(now.uptime);
        self.audiences.divided.insert((group.into(), topic.into()));
        let ledger = Some(Ledger::default());
        self.log_for_group(group, GroupChange::Divided { queue, next, ledger });
        self.announce(Event::Released(queue));
        true
    }

    /// Changes a divided queue's ledger, and moves its offset to the first message that is awaited.
    /// In a retry topic only a sweep does that, since no message there may be dropped uncounted.
    fn amend_ledger(
        &mut self,
        (group, topic): (&str, &str),
        queue: QueueKey,
        amend: impl FnOnce(&mut u64, &mut Ledger),
    ) {
        let Some((before, known)) = self.ledger(group, queue) else { return };
        let (mut next, mut ledger) = (before, known.clone());
        amend(&mut next, &mut ledger);
        if !topic.starts_with(name::RETRY_PREFIX) {
            next = next.max(self.least_floor((group, topic), &ledger));
        }
        ledger.trim(next);
        if (next, &ledger) != (before, known) {
            self.log_for_group(group, GroupChange::Divided { queue, next, ledger: Some(ledger) });
            self.announce(Event::Released(queue));
            self.end_stalls(group, topic);
        }
    }

    fn least_floor(&self, (group, topic): (&str, &str), ledger: &Ledger) -> u64 {
        let awaited = self.reading(group, topic).into_iter().flat_map(Reading::awaited);
        awaited.map(|(slot, _)| ledger.floor(accepts(slot))).min().unwrap_or(0)
    }

    fn record(&mut self, visit: &Visit, queue: QueueKey, turn: Turn, through: u64) {
        self.amend_ledger((visit.group, visit.topic), queue, |_, ledger| {
            turn.shares().for_each(|share| ledger.record(share, through));
        });
    }

    /// Where a cohort goes on in a divided queue.
    fn resumption(&self, group: &str, queue: QueueKey, turn: Turn) -> u64 {
        let Some((next, ledger)) = self.ledger(group, queue) else { return 0 };
        turn.shares().map(|share| ledger.through(share)).min().unwrap_or(0).max(next)
    }

    fn turn(&self, visit: &Visit, cohort: CohortKey, queue: QueueKey, now: Now) -> Turn {
        let both = self.audiences.get(visit.group, visit.topic);
        let both = both.zip(self.reading(visit.group, visit.topic));
        both.map_or(Turn::alone(cohort.slot), |(it, reading)| {
            it.turn(cohort, queue.queue, reading, now)
        })
    }

    fn sieve(&self, (group, topic): (&str, &str), queue: QueueKey, errand: Errand) -> Sieve {
        let wants = self.reading(group, topic).into_iter().flat_map(|reading| &reading.wants);
        let wants = wants.map(|(slot, want)| (*slot, want.clone())).collect();
        let ledger = self.ledger(group, queue).map(|(_, it)| it.clone()).unwrap_or_default();
        Division { wants, ledger, errand }.into()
    }

    fn consumer_sieve(
        &self,
        visit: &Visit,
        (cohort, queue): (CohortKey, QueueKey),
        (is_ordered, replay_until): (bool, u64),
        now: Now,
    ) -> Sieve {
        let Visit { group, topic, .. } = *visit;
        let audience = self.audiences.get(group, topic);
        let desk = audience.and_then(|audience| audience.desks.get(&queue.queue));
        let readers = desk.into_iter().flat_map(|desk| &desk.readers);
        let in_flight = readers.filter(|it| it.cohort != cohort).filter_map(Reader::in_flight);
        let both = audience.zip(self.reading(group, topic)).filter(|_| is_ordered);
        let present = both.into_iter().flat_map(|(audience, it)| audience.present(it, now));
        let errand = Errand::Consume {
            turn: self.turn(visit, cohort, queue, now),
            replay_until,
            in_flight: in_flight.collect(),
            awaited: present.fold(0, |all, slot| all | accepts(slot)),
            handouts: desk.map_or(0, |desk| desk.handouts),
        };
        self.sieve((group, topic), queue, errand)
    }
}
