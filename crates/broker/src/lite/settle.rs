//! How the lease of a light queue's message ends or changes.

use apogee_protocol::insight::Cause;
use apogee_protocol::lite::{self, Name};
use apogee_protocol::{OffsetId, name, property};
use apogee_store::{Message, Millis, QueueKey};

use super::{Address, ChildLease, ChildOffer, is_device};
use crate::state::lite::Step;
use crate::{Broker, Hiding, Now, Pop, Refusal, Settle};

impl Broker {
    pub(crate) fn acknowledge_child(&mut self, settle: Settle, offset: u64) -> Result<(), Refusal> {
        let address = self.address(settle.topic)?;
        self.check_unsealed(address.family)?;
        match self.leases_in(&address, settle.group).iter().find(|lease| lease.offset == offset) {
            // Unless order is at stake, it is enough that somebody did the work.
            Some(lease) if lease.pop_time != settle.pop_time && settle.ordered => {
                return Err(Refusal::StaleReceipt);
            }
            Some(_) => self.settle_child(&address, settle.group, offset),
            None => {
                let next =
                    self.family_of(&address).and_then(|it| it.next(address.name(), settle.group));
                next.filter(|next| offset < *next).ok_or(Refusal::NoLease(offset))?;
            }
        }
        Ok(())
    }

    /// Returns the pop time of the new receipt. If the message is unseen, those behind it in an
    /// ordered batch are too, and wait with it.
    pub(crate) fn hide_child(
        &mut self,
        settle: Settle,
        offset: u64,
        (deadline, hiding): (Millis, Hiding),
        now: Now,
    ) -> Result<Millis, Refusal> {
        let (address, own) = self.current_child_lease(settle, offset)?;
        let is_unseen = hiding == Hiding::Unseen;
        // A renewal must not keep a suspended message hidden.
        if !own.is_out && !is_unseen {
            return Err(Refusal::StaleReceipt);
        }
        let pop_time = if settle.ordered { own.pop_time } else { now.time };
        let is_with_it = |lease: &&ChildLease| {
            lease.offset == offset
                || is_unseen && settle.ordered && lease.offset > offset && lease.is_out
        };
        let leases = self.leases_in(&address, settle.group).iter().filter(is_with_it);
        let leases = leases.map(|it| ChildLease {
            pop_time,
            deadline,
            is_out: !is_unseen,
            was_extended: true,
            is_given_back: (hiding == Hiding::GivenBack).then_some(true),
            ..*it
        });
        self.log_step(&address, Step { leases: leases.collect(), ..address.step(settle.group) });
        Ok(pop_time)
    }

    pub(crate) fn current_child_lease(
        &self,
        settle: Settle,
        offset: u64,
    ) -> Result<(Address, ChildLease), Refusal> {
        let address = self.address(settle.topic)?;
        self.check_unsealed(address.family)?;
        let lease = self.leases_in(&address, settle.group).iter().find(|it| it.offset == offset);
        match *lease.ok_or(Refusal::NoLease(offset))? {
            lease if lease.pop_time == settle.pop_time => Ok((address, lease)),
            _ => Err(Refusal::StaleReceipt),
        }
    }

    pub(crate) fn abandon_child(
        &mut self,
        settle: Settle,
        offset: u64,
        (id, failed): (OffsetId, &Message),
        now: Now,
    ) -> Result<(), Refusal> {
        let (address, lease) = self.current_child_lease(settle, offset)?;
        if is_device(settle.group) {
            return Err(Refusal::Unsupported("a dead letter of a device's group"));
        }
        // Clients that count attempts themselves do this after the last.
        let is_last = lease.failures >= self.group(settle.group)?.1.retries_max.max(1);
        let cause = if is_last { Cause::RetriesUsedUp } else { Cause::Rejected };
        let failed = Message { reconsume_times: lease.earlier_deliveries.cast_signed(), ..*failed };
        self.dead_letter((settle.group, Some(cause)), id, &failed, now)?;
        self.settle_child(&address, settle.group, offset);
        Ok(())
    }

    /// Ends the first lease of an offer, with a dead letter if the log still has its message. Does
    /// nothing if the lease has changed meanwhile.
    pub fn give_up_child(
        &mut self,
        (pop, offer): (&Pop, &ChildOffer),
        found: Option<(OffsetId, Message)>,
        now: Now,
    ) -> Result<(), Refusal> {
        let current = self.child_offer(pop, offer.address.clone(), now);
        let Some(lease) = offer.again.first().filter(|it| current.again.first() == Some(it)) else {
            return Ok(());
        };
        let mut step = Step { settled: Some(lease.offset), ..offer.address.step(&pop.group) };
        match found.filter(|(_, failed)| self.state.topics.contains_key(&failed.queue.topic)) {
            Some((id, failed)) => {
                let reconsume_times = lease.earlier_deliveries.saturating_sub(1).cast_signed();
                let cause =
                    if lease.was_extended { Cause::RetriesUsedUp } else { Cause::LeaseRanOut };
                self.dead_letter(
                    (&pop.group, Some(cause)),
                    id,
                    &Message { reconsume_times, ..failed },
                    now,
                )?;
            }
            None => step.missed = Some((1, now.time)),
        }
        self.log_step(&offer.address, step);
        Ok(())
    }

    /// Whether a leased message may be gone for good: its topic is deleted, or was repaired.
    pub fn may_have_lost(&self, (queue, _): (QueueKey, u64)) -> bool {
        self.state.queue(queue).is_none() || self.has_holes(queue)
    }

    /// Puts a lite group's dead letter on offer in its child, before all that is newer. Returns false
    /// if this is no such letter.
    pub(crate) fn redrive_to_child(&mut self, group: &str, dead: &Message, at: u64) -> bool {
        let parent = self.group(group).ok().and_then(|(_, settings)| settings.parent());
        let named = dead.properties.get(property::MULTI_DISPATCH).unwrap_or_default().split(',');
        let offsets = dead.properties.get(property::MULTI_OFFSET).unwrap_or_default().split(',');
        let is_own = |queue: &str| {
            matches!(Name::parse(queue), Some(Name::Child { parent: own, .. }) if Some(own) == parent)
                || queue.starts_with(lite::PREFIX) && self.is_popping(group, queue)
        };
        let found = named.zip(offsets).find(|(queue, _)| is_own(queue));
        let found =
            found.and_then(|(queue, it)| Some((self.address(queue).ok()?, it.parse().ok()?)));
        let Some((address, mut offset)) = found else { return false };
        // The child may have begun anew, and given that offset to another message.
        for lease in self.leases_in(&address, group) {
            offset += u64::from(lease.offset == offset);
        }
        let lease = ChildLease::waiting(offset, (dead.queue, at));
        self.log_step(&address, Step { leases: vec![lease], ..address.step(group) });
        true
    }

    /// A group that pulls it gets its letters back through its retry topic.
    fn is_popping(&self, group: &str, queue: &str) -> bool {
        let has_place = self.address(queue).is_ok_and(|it| self.child_offset(&it, group).is_some());
        let reads_retries = self.stored_filter(group, &name::retry_topic(group)).is_some();
        has_place && (!reads_retries || self.pop_mode(group, queue).is_some())
    }

    fn settle_child(&mut self, address: &Address, group: &str, offset: u64) {
        self.log_step(address, Step { settled: Some(offset), ..address.step(group) });
    }

    pub(super) fn leases_in(&self, address: &Address, group: &str) -> &[ChildLease] {
        let flight = self.family_of(address).and_then(|it| it.flight(address.name(), group));
        flight.map_or(&[], |flight| &flight.leases)
    }
}
