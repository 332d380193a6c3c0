//! What one light queue has for a pop.

use std::ops::Range;

use apogee_store::Millis;

use super::{Address, Child, ChildLease, Merges, is_device};
use crate::state::attempt_of;
use crate::{Broker, Now, Pop, Shape};

/// With this many out in one queue, a group gets only their redeliveries.
const LEASES_PER_QUEUE_MAX: usize = 1024;
/// The same for all light queues of the broker.
const LEASES_MAX: u64 = 2_000_000;

#[derive(Clone, Debug)]
pub struct ChildOffer {
    pub address: Address,
    pub child: Child,
    pub merges: Merges,
    /// Leases that have run out, with their counts as they will be. These come first.
    pub again: Vec<ChildLease>,
    /// The first of those has failed too often, and is to become a dead letter.
    pub is_exhausted: bool,
    /// Offsets that were never handed out.
    pub fresh: Range<u64>,
    /// It holds what an earlier try of this pop was given.
    pub(super) is_repeat: bool,
    /// When time alone may put more on offer.
    pub(super) next_change: Option<Millis>,
}

impl ChildOffer {
    pub fn is_empty(&self) -> bool {
        self.again.is_empty() && self.fresh.is_empty()
    }
}

impl Broker {
    /// An ordered pop gets nothing of a queue while any of its messages is invisible, and nothing new
    /// until all are settled.
    pub(super) fn child_offer(&self, pop: &Pop, address: Address, now: Now) -> ChildOffer {
        let (family, child) = (self.family_of(&address), self.child(&address));
        let flight = family.and_then(|family| family.flight(address.name(), &pop.group));
        let leases = flight.map_or(&[][..], |flight| &flight.leases);
        let hidden_until = leases.iter().map(|it| it.deadline).filter(|it| *it > now.time);
        let next_change = if pop.ordered { hidden_until.max() } else { hidden_until.min() };
        let attempt = pop.attempt_id.as_deref().filter(|_| pop.ordered).map(attempt_of);
        let is_repeat = attempt.is_some()
            && flight.is_some_and(|flight| flight.attempt == attempt)
            && leases.first().is_some_and(|first| first.is_out && first.deadline > now.time);
        let is_due = |lease: &&ChildLease| match pop.ordered {
            true => is_repeat || next_change.is_none(),
            false => lease.deadline <= now.time,
        };
        let count = if pop.ordered && pop.shape == Shape::OnePerKey { 1 } else { pop.count };
        let again = leases.iter().filter(is_due).take(count).enumerate().map(|(index, lease)| {
            let has_lapsed = lease.is_out && !is_repeat;
            // Those behind the first of an ordered batch only waited for it, and keep their retries.
            let has_failed = has_lapsed && (index == 0 || !pop.ordered);
            ChildLease {
                earlier_deliveries: lease.earlier_deliveries.saturating_add(has_lapsed.into()),
                failures: lease.failures.saturating_add(has_failed.into()),
                ..*lease
            }
        });
        let mut again: Vec<_> = again.collect();
        // A device has no dead letter queue, so its messages come again for as long as they fail.
        let settings = self.group(&pop.group).ok().filter(|_| !is_device(&pop.group));
        let is_spent =
            |lease: &ChildLease| settings.is_some_and(|it| lease.failures > it.1.retries_max);
        let is_exhausted = again.first().is_some_and(is_spent);
        let cut = again.iter().position(is_spent).map(|index| index.max(1));
        again.truncate(cut.unwrap_or(count));
        let Range { start, end } =
            family.map_or(0..0, |it| it.unhanded((address.name(), child), &pop.group));
        let is_crowded = self.state.lite.leases >= LEASES_MAX && start < child.end;
        let is_open = !is_crowded
            && !is_exhausted
            && leases.len() < if pop.ordered { 1 } else { LEASES_PER_QUEUE_MAX };
        let fresh = start..if is_open { end } else { start };
        // Nothing rouses a queue when others settle their messages.
        let next_change = next_change.or(is_crowded.then_some(now.time + 1000));
        let merges = self.merges(&address);
        ChildOffer { address, child, merges, again, is_exhausted, fresh, is_repeat, next_change }
    }
}
