//! Pop: the broker lends each message to one consumer for a time.
//!
//! A message whose lease runs out is handed out again from its own queue, so nothing is copied
//! until it becomes a dead letter. A pop has three steps: [`Broker::plan_pop`] offers messages, the
//! caller reads and filters them with no lock held, and [`Broker::lease`] takes those still on offer.

use std::cmp::Reverse;

use apogee_protocol::OffsetId;
use apogee_store::{Message, Millis, QueueKey, TopicId};

use crate::pull::range_in;
use crate::state::{GroupChange, Lease, Leased, Progress};
use crate::{Broker, Event, Now, QueueRange, Refusal};

/// The group attribute that says how many of a hundred pops go by priority.
const PRIORITY_FACTOR: &str = "priority.factor";
/// With this many leases out on a queue, a group gets only their redeliveries.
const LEASES_MAX: usize = 100_000;
const INVISIBLE_MAX: Millis = 7 * 86_400_000;

#[derive(Clone, Debug)]
pub struct Pop {
    pub group: String,
    pub topic: String,
    /// `None` means every queue.
    pub queue: Option<i32>,
    pub count: usize,
    pub invisible_for: Millis,
    /// Hands out nothing from a queue while any of its messages is invisible.
    pub ordered: bool,
    /// An ordered pop with the id of the last one gets the same messages again.
    pub attempt_id: Option<String>,
    /// Where a new group starts, if the queue is not young.
    pub from_oldest: bool,
}

pub struct PopPlan {
    pub topic: TopicId,
    pub offers: Vec<Offer>,
    /// When a lease runs out that may put more on offer.
    pub next_deadline: Option<Millis>,
    /// How many messages have not been handed out yet.
    pub backlog: u64,
}

/// What one queue has for a pop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub queue: QueueKey,
    /// These come first.
    pub again: Vec<Redelivery>,
    /// Offsets that were never handed out.
    pub fresh: std::ops::Range<u64>,
    pub has_holes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Redelivery {
    pub offset: u64,
    pub earlier_deliveries: u32,
    failures: u32,
    /// It has failed too often: call [`Broker::give_up`] instead of delivering it.
    pub is_exhausted: bool,
}

/// The part of an offer that a pop wants.
#[derive(Debug)]
pub struct Claim {
    pub queue: QueueKey,
    pub again: Vec<Redelivery>,
    /// The fresh offsets that were looked at,
    pub examined: std::ops::Range<u64>,
    /// and those among them that the filter took.
    pub taken: Vec<u64>,
}

/// Names the leases that a consumer wants to end or change.
#[derive(Clone, Copy)]
pub struct Settle<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue: i32,
    pub pop_time: Millis,
    pub ordered: bool,
}

impl Pop {
    pub const COUNT_MAX: usize = 32;
}

impl Broker {
    pub fn plan_pop(&mut self, pop: &Pop, now: Now) -> Result<PopPlan, Refusal> {
        if !(1..=Pop::COUNT_MAX).contains(&pop.count) {
            return Err(Refusal::Invalid(format!("a pop takes 1 to {} messages", Pop::COUNT_MAX)));
        }
        check_invisible_time(pop.invisible_for)?;
        if pop.attempt_id.as_ref().is_some_and(|id| id.len() > 255) {
            return Err(Refusal::Invalid("an attempt id has at most 255 bytes".into()));
        }
        let (id, topic) = self.readable_topic(&pop.group, &pop.topic)?;
        let count = topic.settings.read_queues as usize;
        let numbers = pop.queue.map_or(0..=count as i32 - 1, |queue| queue..=queue);
        let mut ranges = numbers
            .map(|number| range_in(id, topic, number, count))
            .collect::<Result<Vec<_>, _>>()?;
        self.start_group(pop, &ranges, now);
        self.rotation = self.rotation.wrapping_add(1);
        let start = self.scatter() % ranges.len().max(1);
        ranges.rotate_left(start);

        let mut plan = PopPlan { topic: id, offers: Vec::new(), next_deadline: None, backlog: 0 };
        for range in ranges {
            let Some(progress) = self.state.progress(&pop.group, range.queue) else { continue };
            plan.backlog += range.end.saturating_sub(progress.next.unwrap_or(0).max(range.min));
            let deadline = progress
                .leases
                .by_deadline()
                .range((now.time + 1, 0)..)
                .next()
                .map(|lease| lease.0);
            plan.next_deadline = plan.next_deadline.into_iter().chain(deadline).min();
            let offer = self.offer(pop, range.queue, now);
            plan.offers
                .extend(offer.filter(|offer| !offer.again.is_empty() || !offer.fresh.is_empty()));
        }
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
    pub fn lease(&mut self, pop: &Pop, claims: &[Claim], now: Now) -> bool {
        let is_on_offer = |claim: &Claim| {
            self.offer(pop, claim.queue, now).is_some_and(|offer| {
                let fresh_is_free = offer.fresh.start == claim.examined.start
                    && offer.fresh.end >= claim.examined.end;
                let skips_none =
                    !pop.ordered || claim.taken.is_empty() || claim.again == offer.again;
                fresh_is_free
                    && skips_none
                    && claim.again.iter().all(|again| offer.again.contains(again))
            })
        };
        if !claims.iter().all(is_on_offer) {
            return false;
        }
        for claim in claims {
            let again = claim
                .again
                .iter()
                .map(|again| (again.offset, again.earlier_deliveries, again.failures));
            let leased = Leased {
                queue: claim.queue,
                next: claim.examined.end,
                pop_time: now.time,
                deadline: now.time + pop.invisible_for,
                messages: again.chain(claim.taken.iter().map(|offset| (*offset, 0, 0))).collect(),
                attempt_id: pop.attempt_id.clone().filter(|_| pop.ordered),
            };
            self.log_for_group(&pop.group, GroupChange::Leased(leased));
        }
        true
    }

    /// Ends the lease of an exhausted message with a dead letter, or that of a message which the
    /// log no longer has. Does nothing if the lease was settled meanwhile.
    pub fn give_up(
        &mut self,
        pop: &Pop,
        queue: QueueKey,
        offset: u64,
        failed: Option<(OffsetId, Message)>,
        now: Now,
    ) -> Result<(), Refusal> {
        let mut on_offer = self.offer(pop, queue, now).into_iter().flat_map(|offer| offer.again);
        let Some(again) = on_offer.find(|again| again.offset == offset) else { return Ok(()) };
        if let Some((id, failed)) = failed {
            let reconsume_times = failed
                .reconsume_times
                .saturating_add_unsigned(again.earlier_deliveries.saturating_sub(1));
            self.dead_letter(&pop.group, id, &Message { reconsume_times, ..failed }, now)?;
        }
        self.log_for_group(&pop.group, GroupChange::Settled { queue, offsets: vec![offset] });
        Ok(())
    }

    /// Ends leases for good. Acknowledging twice is no error.
    ///
    /// A receipt from an earlier delivery counts, since somebody did the work. In an ordered queue
    /// it does not, or the next messages would go out while this one is being worked on again.
    pub fn acknowledge(&mut self, settle: Settle, mut offsets: Vec<u64>) -> Result<(), Refusal> {
        let Some(&first) = offsets.first() else { return Ok(()) };
        let (queue, progress) = self.leasing(settle, first)?;
        let leases = progress.leases.by_offset();
        for offset in &offsets {
            match leases.get(offset) {
                None if Some(*offset) >= progress.next => return Err(Refusal::NoLease(*offset)),
                // One from before the first delivery is for a topic that has since been deleted.
                Some(lease)
                    if lease.pop_time != settle.pop_time
                        && (settle.ordered || Some(settle.pop_time) < lease.first_pop_time) =>
                {
                    return Err(Refusal::StaleReceipt);
                }
                _ => {}
            }
        }
        offsets.retain(|offset| leases.contains_key(offset));
        if !offsets.is_empty() {
            let unblocks = settle.ordered || leases.len() >= LEASES_MAX;
            self.log_for_group(settle.group, GroupChange::Settled { queue, offsets });
            if unblocks {
                self.announce(Event::Released(queue));
            }
        }
        Ok(())
    }

    /// Hides a message for a new time from now. Returns the pop time and the invisible time of its
    /// new receipt.
    pub fn change_invisible_time(
        &mut self,
        settle: Settle,
        offset: u64,
        invisible_for: Millis,
        now: Now,
    ) -> Result<(Millis, Millis), Refusal> {
        check_invisible_time(invisible_for)?;
        let (queue, progress) = self.leasing(settle, offset)?;
        let lease = progress.leases.by_offset().get(&offset).ok_or(Refusal::NoLease(offset))?;
        if lease.pop_time != settle.pop_time {
            return Err(Refusal::StaleReceipt);
        }
        // Clients keep the pop time of an ordered batch.
        let pop_time = if settle.ordered { lease.pop_time } else { now.time };
        let deadline = now.time + invisible_for;
        self.log_for_group(
            settle.group,
            GroupChange::Extended { queue, offset, pop_time, deadline },
        );
        self.announce(Event::Released(queue));
        Ok((pop_time, deadline - pop_time))
    }

    fn leasing(&self, settle: Settle, offset: u64) -> Result<(QueueKey, &Progress), Refusal> {
        let queue = self.queue_range(settle.topic, settle.queue)?.queue;
        Ok((queue, self.state.progress(settle.group, queue).ok_or(Refusal::NoLease(offset))?))
    }

    /// Gives the group a place in each queue where it has none.
    fn start_group(&mut self, pop: &Pop, ranges: &[QueueRange], now: Now) {
        for range in ranges {
            if self.committed_offset(&pop.group, range.queue).is_none() {
                let from_oldest = pop.from_oldest || self.is_young(range.queue, now);
                let start = if from_oldest {
                    range.min
                } else {
                    range.end.saturating_sub(1).max(range.min)
                };
                self.note_offset(&pop.group, range.queue, start);
            }
        }
        self.log_offsets_of(&pop.group);
    }

    /// `None` while the queue is closed to this pop.
    fn offer(&self, pop: &Pop, queue: QueueKey, now: Now) -> Option<Offer> {
        let (group, settings) = self.group(&pop.group).ok()?;
        let (progress, range) = (group.progress.get(&queue)?, self.range_of(queue)?);
        let (by_offset, by_deadline) = (progress.leases.by_offset(), progress.leases.by_deadline());
        let redelivery = |offset: u64, lease: &Lease, is_delivery: bool, has_failed: bool| {
            let was_out = lease.pop_time > 0;
            let (is_delivery, has_failed) = (is_delivery && was_out, has_failed && was_out);
            let failures = lease.failures.saturating_add(has_failed.into());
            let earlier_deliveries = lease.earlier_deliveries.saturating_add(is_delivery.into());
            Redelivery {
                offset,
                earlier_deliveries,
                failures,
                is_exhausted: has_failed && failures > settings.retries_max,
            }
        };
        let mut is_open_to_fresh = by_offset.len() < LEASES_MAX;
        let mut again: Vec<_> = if pop.ordered {
            let is_blocked = by_deadline.last().is_some_and(|(deadline, _)| *deadline > now.time);
            if is_blocked && (pop.attempt_id.is_none() || pop.attempt_id != progress.attempt_id) {
                return None;
            }
            is_open_to_fresh &= !is_blocked;
            // Only the first message failed. The others waited behind it.
            let leases = by_offset.iter().take(pop.count).enumerate();
            leases
                .map(|(rank, (offset, lease))| {
                    redelivery(*offset, lease, !is_blocked, !is_blocked && rank == 0)
                })
                .collect()
        } else {
            let expired = by_deadline.range(..(now.time + 1, 0)).take(pop.count);
            expired
                .filter_map(|(_, offset)| {
                    Some(redelivery(*offset, by_offset.get(offset)?, true, true))
                })
                .collect()
        };
        again.sort_by_key(|again| again.offset);
        let start = progress.next?.clamp(range.min, range.end);
        Some(Offer {
            queue,
            again,
            has_holes: self.has_holes(queue),
            fresh: start..if is_open_to_fresh { range.end } else { start },
        })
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
