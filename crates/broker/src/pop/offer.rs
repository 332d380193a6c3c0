//! What one queue has for a pop.

use std::ops::Range;

use apogee_filter::Filter;
use apogee_store::{Millis, Position, QueueKey};

use super::{LEASES_MAX, Pop, Shape};
use crate::cohorts::{CohortKey, Visit};
use crate::offsets::queues_of;
use crate::state::{Group, Key, Lease, Leases, attempt_of};
use crate::{Broker, Fronts, Now, Sieve};

/// An ordered group looks this far past busy keys for a free one. Only for a key that is stuck does
/// it look further, or a backlog of few keys would all become leases.
const LOOKAHEAD: usize = 4096;
const STUCK_AFTER: Millis = 5000;

/// What holds for all queues of one look.
pub(super) struct Occasion<'a> {
    pub pop: &'a Pop,
    pub visit: Visit<'a>,
    pub cohort: Option<CohortKey>,
    pub filter: Filter,
    pub may_be_divided: bool,
    pub fronts: Option<Fronts>,
    pub now: Now,
}

#[derive(Clone, Debug)]
pub struct Offer {
    pub queue: QueueKey,
    /// These come first.
    pub again: Vec<Redelivery>,
    /// Offsets that were never handed out. An ordered pop is offered these only if there are no
    /// others, and lines them up.
    pub fresh: Range<u64>,
    pub has_holes: bool,
    pub sieve: Sieve,
    /// At format level 1, a lease has no key, and goes to whoever pops next.
    pub tells_messages_apart: bool,
    /// It holds what an earlier try of this pop was given.
    pub(super) is_repeat: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Redelivery {
    pub offset: u64,
    /// The queue and offset of the dead letter that goes out in its place.
    pub stand_in: Option<(QueueKey, u64)>,
    /// Only its lease has kept it.
    pub has_expired: bool,
    pub earlier_deliveries: u32,
    failures: u32,
    pub(super) was_extended: bool,
    /// It has failed too often: call [`Broker::give_up`] instead of delivering it.
    pub is_exhausted: bool,
}

impl Redelivery {
    /// Whether one walk through the queue finds both.
    pub fn follows(&self, previous: &Self) -> bool {
        let is_plain = |it: &Self| it.stand_in.is_none() && !it.has_expired;
        is_plain(self) && is_plain(previous) && self.offset == previous.offset + 1
    }

    pub(super) fn counts(&self) -> (u64, u32, u32) {
        (self.offset, self.earlier_deliveries, self.failures)
    }
}

/// A lease on offer, and what the time since it went out counts as.
type Due<'a> = (u64, &'a Lease, Lapse);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lapse {
    /// Its reply was lost.
    Nothing,
    /// It only waited behind a message that failed.
    Delivery,
    Failure,
}

impl Broker {
    pub(super) fn offer(&mut self, occasion: &Occasion, queue: QueueKey) -> Option<Offer> {
        let Occasion { pop, ref visit, cohort, now, .. } = *occasion;
        let has_ledger = || self.ledger(&pop.group, queue).is_some();
        let division = cohort
            .filter(|_| occasion.may_be_divided || has_ledger())
            .and_then(|cohort| self.pop_division(visit, (cohort, queue), pop.ordered, now));
        let (group, settings) = self.group(&pop.group).ok()?;
        let (progress, range) = (group.progress.get(&queue)?, self.range_of(queue)?);
        let leases = &progress.leases;
        let is_declined =
            self.declined(visit, cohort.filter(|_| !leases.by_offset().is_empty()), queue);
        let attempt = pop.attempt_id.as_deref().filter(|_| pop.ordered).map(attempt_of);
        let repeated = attempt.into_iter().flat_map(|attempt| leases.of_attempt(attempt));
        let mut due: Vec<Due> = repeated.map(|(offset, it)| (offset, it, Lapse::Nothing)).collect();
        let is_repeat = !due.is_empty();
        let mut is_open = leases.by_offset().len() < LEASES_MAX;
        if !pop.ordered {
            let expired = leases.ended_by(now.time).filter(|(offset, _)| !is_declined(*offset));
            due.extend(expired.take(pop.count).map(|(offset, it)| (offset, it, Lapse::Failure)));
        } else if !is_repeat {
            due = in_order(occasion, (group, queue), leases, &is_declined);
        }
        if pop.ordered {
            let may_look_on = leases.by_offset().len() < LOOKAHEAD
                || stuck_from(leases).is_none_or(|time| time <= now.time);
            is_open &= due.is_empty() && leases.first_barrier().is_none() && may_look_on;
        }
        due.sort_by_key(|(offset, ..)| *offset);
        let again = due.into_iter().take(pop.count).map(|(offset, lease, lapse)| {
            let lapse = if lease.was_out() { lapse } else { Lapse::Nothing };
            let failures = lease.failures.saturating_add((lapse == Lapse::Failure).into());
            let deliveries =
                lease.earlier_deliveries.saturating_add((lapse != Lapse::Nothing).into());
            Redelivery {
                offset,
                stand_in: lease.stand_in,
                has_expired: offset < range.min,
                earlier_deliveries: deliveries,
                failures,
                was_extended: lease.was_extended.is_some(),
                is_exhausted: lapse == Lapse::Failure && failures > settings.retries_max,
            }
        });
        let (start, sieve) = match division {
            Some(division) => division,
            None => (progress.next?, occasion.filter.clone().into()),
        };
        let start = start.clamp(range.min, range.end);
        is_open &= self.stall_of(occasion, queue).is_none();
        Some(Offer {
            queue,
            again: again.collect(),
            fresh: start..if is_open { range.end } else { start },
            has_holes: self.has_holes(queue),
            sieve,
            tells_messages_apart: self.state.has_level_2(),
            is_repeat,
        })
    }

    /// When time alone may put more of the queue on offer.
    pub(super) fn next_change(&self, occasion: &Occasion, queue: QueueKey) -> Option<Millis> {
        let (leases, time) =
            (&self.state.progress(&occasion.pop.group, queue)?.leases, occasion.now.time);
        let lease_ends = leases.ending_after(time).next().map(|(_, lease)| lease.deadline);
        let is_crowded = occasion.pop.ordered && leases.by_offset().len() >= LOOKAHEAD;
        let looks_on = stuck_from(leases).filter(|stuck| is_crowded && *stuck > time);
        let stall_ends = self.stall_of(occasion, queue).map(|left| time + left);
        [lease_ends, looks_on, stall_ends].into_iter().flatten().min()
    }

    fn stall_of(&self, occasion: &Occasion, queue: QueueKey) -> Option<Millis> {
        let may_stall = occasion.fronts.is_some() || occasion.may_be_divided;
        let cohort = occasion.cohort.filter(|_| may_stall)?;
        self.stalled_for(&occasion.visit, (cohort, queue), occasion.now)
    }
}

/// When the oldest lease counts as stuck. `None` if it waits for somebody else than a handler.
fn stuck_from(leases: &Leases) -> Option<Millis> {
    Some(leases.by_offset().first()?.1.first_pop_time? + STUCK_AFTER)
}

/// The fronts of the lines of which nothing is out, as many as suit the batch.
fn in_order<'a>(
    Occasion { pop, fronts, now, .. }: &Occasion,
    (group, queue): (&Group, QueueKey),
    leases: &'a Leases,
    is_declined: &impl Fn(u64) -> bool,
) -> Vec<Due<'a>> {
    let per_key = if pop.shape == Shape::OnePerKey { 1 } else { pop.count };
    let mut due = Vec::new();
    let mut take = |line: &mut dyn Iterator<Item = (u64, &'a Lease)>| {
        let mut line = line.take_while(|(offset, _)| !is_declined(*offset)).peekable();
        // After a failure nothing new joins the batch, or it could pass the failed message.
        let has_failed = line.peek().is_some_and(|(_, first)| first.was_out());
        let line = line.take_while(|(_, lease)| !has_failed || lease.was_out());
        let lapses = [Lapse::Failure].into_iter().chain(std::iter::repeat(Lapse::Delivery));
        let room = per_key.min(pop.count - due.len());
        due.extend(line.take(room).zip(lapses).map(|((offset, it), lapse)| (offset, it, lapse)));
        due.len() == pop.count || pop.shape == Shape::OneKey && !due.is_empty()
    };
    if !leases.all_have_keys() {
        if leases.ending_after(now.time).next().is_none() {
            take(&mut leases.by_offset().iter());
        }
        return due;
    }
    let others = group.progress.range(queues_of(queue.topic)).filter(|(other, _)| **other != queue);
    let others = fronts.iter().flat_map(|_| others.clone().map(|(_, progress)| &progress.leases));
    let others: Vec<_> = others.filter(|leases| !leases.by_offset().is_empty()).collect();
    for key in leases.free_keys(now.time) {
        let limit = first_elsewhere(&others, key);
        let is_before = |(_, lease): &(u64, &Lease)| lease.rank.is_some_and(|it| it.1 <= limit);
        if take(&mut leases.chain(key).take_while(is_before)) {
            break;
        }
    }
    due
}

/// After a change in the number of queues, a key may have a line in several.
fn first_elsewhere(others: &[&Leases], key: Key) -> Position {
    let others = others.iter().filter(|_| key != crate::state::NO_KEY);
    let firsts = others.filter_map(|leases| leases.chain(key).next()?.1.rank);
    firsts.map(|(_, position)| position).min().unwrap_or(Position::MAX)
}
