//! Pop: the broker lends each message to one consumer for a time.
//!
//! A message whose lease runs out is handed out again from its own queue, so nothing is copied
//! until it becomes a dead letter. A pop has three steps: [`Broker::plan_pop`] offers messages, the
//! caller reads and filters them with no lock held, and [`Broker::lease`] takes those still on offer.
//!
//! An ordered pop goes through these steps twice. It first *lines up* fresh messages, as leases that
//! wait behind their order key, and then takes the front of a line of which nothing is out.

mod offer;
mod settle;

use std::cmp::Reverse;

use apogee_filter::Filter;
use apogee_protocol::OffsetId;
use apogee_protocol::insight::Cause;
use apogee_store::{Message, Millis, Position, QueueKey, TopicId};
use offer::Occasion;
pub use offer::{Offer, Redelivery};
pub use settle::{Hiding, Settle};

use crate::cohorts::{Manner, Visit};
use crate::members::SessionId;
use crate::pull::range_in;
use crate::state::{GroupChange, Leased};
use crate::{Broker, Event, Fronts, Key, Now, Refusal, Sieve};

/// The group attribute that says how many of a hundred pops go by priority.
pub(crate) const PRIORITY_FACTOR: &str = "priority.factor";
/// With this many leases out on a queue, a group gets only their redeliveries.
const LEASES_MAX: usize = 100_000;
/// How soon a pop looks again if a closed broker gives it nothing.
pub(crate) const WITHHELD_FOR: Millis = 1000;
const INVISIBLE_MAX: Millis = 7 * 86_400_000;

#[derive(Clone, Debug)]
pub struct Pop {
    pub group: String,
    pub topic: String,
    /// `None` means every queue.
    pub queue: Option<i32>,
    pub count: usize,
    pub invisible_for: Millis,
    /// Hands out nothing of an order key while any of its messages is invisible.
    pub ordered: bool,
    pub shape: Shape,
    /// An ordered pop with the id of an earlier one gets what that one has not settled.
    pub attempt_id: Option<String>,
    /// Where a new group starts, if the topic is not young.
    pub from_oldest: bool,
}

/// What an ordered batch may hold, which depends on how its consumer works through one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Shape {
    #[default]
    Any,
    /// It stops at a failure, which must hold up no other key.
    OneKey,
    /// It goes on after a failure, which nothing of the same key may pass.
    OnePerKey,
}

/// A pop, and who makes it.
#[derive(Clone, Copy)]
pub struct Popper<'a> {
    pub pop: &'a Pop,
    pub session: SessionId,
    /// A consumer that only waits may leave it out.
    pub filter: Option<&'a Filter>,
    /// This is the request's first look.
    pub is_new: bool,
}

pub struct PopPlan {
    pub topic: TopicId,
    /// The group has no place in some queue, and has to be [started](Broker::start) first.
    pub is_unstarted: bool,
    /// Its consumer has gone over to pulling, so it would not take what other pops are woken for.
    pub is_sidelined: bool,
    pub offers: Vec<Offer>,
    pub fronts: Option<Fronts>,
    /// When more may be on offer, though nothing happens.
    pub next_deadline: Option<Millis>,
    /// How many messages have not been handed out yet.
    pub backlog: u64,
}

/// The part of an offer that a pop wants.
#[derive(Debug)]
pub struct Claim {
    pub queue: QueueKey,
    pub again: Vec<Redelivery>,
    /// The fresh offsets that were looked at,
    pub examined: std::ops::Range<u64>,
    /// those among them that were taken,
    pub taken: Vec<Taken>,
    /// and by what.
    pub sieve: Sieve,
    /// The next message has to wait for other consumers, or other queues.
    pub is_stopped: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Taken {
    pub offset: u64,
    pub position: Position,
    /// Only an ordered pop works it out.
    pub key: Key,
}

/// Why a pop did not deliver a leased message that it was offered.
pub enum Setback<'a> {
    Exhausted(OffsetId, Message<'a>),
    Unwanted(OffsetId, Message<'a>),
    /// The log no longer has it.
    Lost,
}

impl Pop {
    pub const COUNT_MAX: usize = 32;
    /// How many fresh messages an ordered pop lines up at once.
    pub const LINE_UP_MAX: usize = 256;

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        if !(1..=Self::COUNT_MAX).contains(&self.count) {
            return Err(Refusal::Invalid(format!("a pop takes 1 to {} messages", Self::COUNT_MAX)));
        }
        check_invisible_time(self.invisible_for)?;
        if self.attempt_id.as_ref().is_some_and(|id| id.len() > 255) {
            return Err(Refusal::Invalid("an attempt id has at most 255 bytes".into()));
        }
        Ok(())
    }
}

impl Shape {
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Any => None,
            Self::OneKey => Some("ONE_KEY"),
            Self::OnePerKey => Some("ONE_PER_KEY"),
        }
    }

    pub fn from_name(name: Option<&str>) -> Result<Self, Refusal> {
        let found =
            [Self::Any, Self::OneKey, Self::OnePerKey].into_iter().find(|it| it.name() == name);
        found.ok_or_else(|| Refusal::Invalid("the shape of the batch is not known".into()))
    }
}

impl<'a> Popper<'a> {
    fn visit(&self) -> Visit<'a> {
        let Self { pop, session, filter, is_new } = *self;
        let manner = filter.map_or(Manner::Apart, Manner::Popping);
        Visit { group: &pop.group, topic: &pop.topic, session, manner, is_new }
    }
}

impl Broker {
    pub fn plan_pop(&mut self, popper: &Popper, now: Now) -> Result<PopPlan, Refusal> {
        let pop = popper.pop;
        pop.check()?;
        let (id, topic) = self.readable_topic(&pop.group, &pop.topic)?;
        let count = topic.settings.read_queues as usize;
        let numbers = pop.queue.map_or(0..=count as i32 - 1, |queue| queue..=queue);
        let mut ranges = numbers
            .map(|number| range_in(id, topic, number, count))
            .collect::<Result<Vec<_>, _>>()?;
        self.log_offsets_of(&pop.group);
        self.rotation = self.rotation.wrapping_add(1);
        let start = self.scatter() % ranges.len().max(1);
        ranges.rotate_left(start);

        let (offers, next_deadline) = (Vec::new(), None);
        let mut plan = PopPlan {
            topic: id,
            is_unstarted: false,
            is_sidelined: false,
            offers,
            fronts: None,
            next_deadline,
            backlog: 0,
        };
        let Some(occasion) = self.occasion(popper, id, now)? else {
            return Ok(PopPlan { is_sidelined: true, ..plan });
        };
        if self.withholds(&pop.group, id) {
            // Nothing announces that it is served again.
            return Ok(PopPlan { next_deadline: Some(now.time + WITHHELD_FOR), ..plan });
        }
        let is_whole = self.is_started_whole(&pop.group, &pop.topic);
        for range in ranges {
            if is_whole
                && self.state.progress(&pop.group, range.queue).is_none_or(|it| it.next.is_none())
            {
                if range.min == range.end {
                    continue;
                }
                self.make_room_in(&pop.group, [range.queue])?;
                self.start_if_implied((&pop.group, &pop.topic), range.queue);
            }
            let progress = self.state.progress(&pop.group, range.queue);
            let Some(next) = progress.and_then(|progress| progress.next) else {
                plan.is_unstarted = true;
                continue;
            };
            plan.backlog += range.end.saturating_sub(next.max(range.min));
            // Each queue may have to ask all others for its keys.
            if occasion.fronts.is_none() || plan.offers.len() < Pop::COUNT_MAX {
                let offer = self.offer(&occasion, range.queue);
                plan.offers.extend(offer.filter(|it| !it.again.is_empty() || !it.fresh.is_empty()));
            }
            let deadline = self.next_change(&occasion, range.queue);
            plan.next_deadline = plan.next_deadline.into_iter().chain(deadline).min();
        }
        if plan.offers.iter().any(|offer| offer.is_repeat) {
            plan.offers.retain(|offer| offer.is_repeat);
        }
        plan.fronts = occasion.fronts;
        self.put_priorities_first(&pop.group, &mut plan);
        Ok(plan)
    }

    /// A priority message is in the queue of that number. Queues where one waits come first, from
    /// the highest down. A group may leave a share of its pops fair, so that nothing starves.
    fn put_priorities_first(&self, group: &str, plan: &mut PopPlan) {
        let Some(topic) = self.state.topics.get(&plan.topic) else { return };
        let rank = |offer: &Offer| {
            let first = offer.again.first().map_or(offer.fresh.start, |again| again.offset);
            let last = topic.queues.get(offer.queue.queue as usize)?.last_prioritised?;
            (first <= last).then_some(offer.queue.queue)
        };
        let percent = || self.group(group).ok()?.1.attributes.get(PRIORITY_FACTOR)?.parse().ok();
        if plan.offers.iter().any(|offer| rank(offer).is_some())
            && percent().is_none_or(|percent| self.scatter() % 100 < percent)
        {
            plan.offers.sort_by_key(|offer| Reverse(rank(offer)));
        }
    }

    /// A multiplier scatters the turns, so that groups that pop in turn each meet every number.
    fn scatter(&self) -> usize {
        (self.rotation.wrapping_mul(0x9E37_79B9) >> 16) as usize
    }

    /// Takes all of the claims, or none if another pop was faster.
    pub fn lease(&mut self, popper: &Popper, claims: &[Claim], now: Now) -> Result<bool, Refusal> {
        let Some(first) = claims.first() else { return Ok(true) };
        let Some(occasion) = self.occasion(popper, first.queue.topic, now)? else {
            return Ok(false);
        };
        if self.withholds(&popper.pop.group, first.queue.topic) {
            return Ok(false);
        }
        let pop = popper.pop;
        for claim in claims {
            let is_on_offer = self.offer(&occasion, claim.queue).is_some_and(|offer| {
                let fresh_is_free = claim.examined.is_empty()
                    || offer.fresh.start == claim.examined.start
                        && offer.fresh.end >= claim.examined.end
                        && offer.sieve.is_like(&claim.sieve);
                fresh_is_free
                    && match pop.ordered {
                        true => offer.again.starts_with(&claim.again),
                        false => claim.again.iter().all(|again| offer.again.contains(again)),
                    }
            });
            if !is_on_offer {
                return Ok(false);
            }
        }
        claims.iter().for_each(|claim| self.log_claim(&occasion, claim));
        let has_advanced = claims.iter().any(|claim| !claim.examined.is_empty());
        if has_advanced && occasion.fronts.is_some() && self.end_stalls(&pop.group, &pop.topic) {
            self.announce(Event::Released(first.queue));
        }
        for claim in
            claims.iter().filter(|it| it.is_stopped && it.examined.is_empty() != has_advanced)
        {
            occasion
                .cohort
                .into_iter()
                .for_each(|it| self.stall(&occasion.visit, it, claim.queue, now));
        }
        Ok(true)
    }

    /// Leaves a message to another cohort if one wants it, and otherwise ends its lease, with a dead
    /// letter if it is still there. Does nothing if the lease was settled meanwhile.
    pub fn give_up(
        &mut self,
        popper: &Popper,
        (queue, offset): (QueueKey, u64),
        setback: Setback,
        now: Now,
    ) -> Result<(), Refusal> {
        let Some(occasion) = self.occasion(popper, queue.topic, now)? else { return Ok(()) };
        let mut on_offer = self.offer(&occasion, queue).into_iter().flat_map(|offer| offer.again);
        let Some(again) = on_offer.find(|again| again.offset == offset) else { return Ok(()) };
        let group = &popper.pop.group;
        if let (Setback::Unwanted(_, message), Some(cohort)) = (&setback, occasion.cohort)
            && self.decline(&occasion.visit, (cohort, queue), offset, message.properties)
        {
            return Ok(());
        }
        let cause = match setback {
            Setback::Unwanted(..) => Cause::Unwanted,
            _ if again.was_extended || !self.state.has_level_2() => Cause::RetriesUsedUp,
            _ => Cause::LeaseRanOut,
        };
        if let Setback::Exhausted(id, failed) | Setback::Unwanted(id, failed) = setback {
            let reconsume_times = failed
                .reconsume_times
                .saturating_add_unsigned(again.earlier_deliveries.saturating_sub(1));
            self.dead_letter(
                (group, Some(cause)),
                id,
                &Message { reconsume_times, ..failed },
                now,
            )?;
        }
        self.settle((group, &popper.pop.topic), queue, vec![offset], popper.pop.ordered);
        Ok(())
    }

    /// `None` for a held pop whose consumer has gone over to pulling.
    fn occasion<'a>(
        &mut self,
        popper: &Popper<'a>,
        topic: TopicId,
        now: Now,
    ) -> Result<Option<Occasion<'a>>, Refusal> {
        let (pop, visit) = (popper.pop, popper.visit());
        let cohort = self.attend(&visit, pop.queue.map(|queue| queue as u32), now)?;
        if cohort.is_none() && popper.filter.is_some() && self.has_cohorts() {
            return Ok(None);
        }
        let fronts = pop.ordered.then(|| self.fronts(&pop.group, topic, now)).flatten();
        let filter = popper.filter.cloned().unwrap_or_else(Filter::all);
        let may_be_divided = self.may_be_divided(&visit);
        Ok(Some(Occasion { pop, visit, cohort, filter, may_be_divided, fronts, now }))
    }

    fn log_claim(&mut self, occasion: &Occasion, claim: &Claim) {
        let (Occasion { pop, now, .. }, queue) = (occasion, claim.queue);
        let progress = self.state.progress(&pop.group, queue);
        let Some((next, is_divided)) =
            progress.and_then(|it| Some((it.next?, it.ledger.is_some())))
        else {
            return;
        };
        let next = if is_divided || claim.examined.is_empty() { next } else { claim.examined.end };
        let again = claim.again.iter().map(Redelivery::counts);
        let messages: Vec<_> =
            again.chain(claim.taken.iter().map(|it| (it.offset, 0, 0))).collect();
        if !messages.is_empty() || !is_divided && !claim.examined.is_empty() {
            let mut leased = Leased::waiting(queue, next, messages);
            if pop.ordered && claim.again.is_empty() {
                let ranks = claim.taken.iter().map(|taken| (taken.key, taken.position));
                leased.ranks = self.state.has_level_2().then(|| ranks.collect());
            } else {
                (leased.pop_time, leased.deadline) = (now.time, now.time + pop.invisible_for);
                leased.attempt_id = pop.attempt_id.clone().filter(|_| pop.ordered);
            }
            self.log_for_group(&pop.group, GroupChange::Leased(leased));
        }
        if !claim.examined.is_empty() {
            self.record_pop(&occasion.visit, queue, &claim.sieve, claim.examined.end);
        }
    }
}

fn check_invisible_time(invisible_for: Millis) -> Result<(), Refusal> {
    match invisible_for {
        0..=INVISIBLE_MAX => Ok(()),
        _ => Err(Refusal::Invalid(format!(
            "the invisible time must be from 0 to {INVISIBLE_MAX} ms"
        ))),
    }
}
