use std::net::SocketAddr;
use std::time::Duration;

use apogee_broker::{Claim, Offer, Pop, PopPlan, Settle};
use apogee_filter::Filter;
use apogee_protocol::{OffsetId, Record};
use apogee_store::{Millis, Patience, Position, QueueKey, ReadError, Store};
use tokio::time::Instant;

use super::scan::{Budget, Stretch, scan};
use crate::clock::wait_of;
use crate::reading::{OwnedMessage, record};
use crate::{Caller, Durable, Error, Node};

/// Even a pop that will not wait may spend this long passing over what its filter rejects.
const EFFORT_MIN: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Popped {
    pub pop_time: Millis,
    /// Grouped by queue. Their reconsume times include their earlier deliveries.
    pub records: Vec<u8>,
    /// The queue and offset of each record, in order.
    pub offsets: Vec<(u32, u64)>,
    /// How many messages the group has not been handed yet.
    pub backlog: u64,
}

/// What a pop found among its offers, and has yet to lease.
#[derive(Default)]
struct Harvest {
    claims: Vec<Claim>,
    popped: Popped,
    hopeless: Option<Hopeless>,
}

/// A leased offset whose message has failed too often, or was lost to damage.
struct Hopeless {
    queue: QueueKey,
    offset: u64,
    found: Option<(Position, OwnedMessage)>,
}

impl Node {
    /// Leases messages to the caller, waiting up to `hold` for some.
    pub async fn pop(
        &self,
        caller: &Caller,
        pop: &Pop,
        filter: &Filter,
        hold: Duration,
    ) -> Result<Popped, Error> {
        let deadline = Instant::now() + hold.min(self.settings().hold_max);
        let last_attempt = deadline.max(Instant::now() + EFFORT_MIN);
        loop {
            let PopPlan { offers, backlog, .. } = self.await_offers(pop, deadline).await?;
            if offers.is_empty() || Instant::now() > last_attempt {
                return Ok(Popped { pop_time: self.clock.time(), backlog, ..Popped::default() });
            }
            let (request, filter, store_host) = (pop.clone(), filter.clone(), caller.store_host);
            let gather = move |store: &Store, patience| {
                harvest((store, patience), &request, &offers, &filter, store_host)
            };
            let Harvest { claims, popped, hopeless } = self.read(Some(caller), gather).await?;
            if let Some(Hopeless { queue, offset, found }) = hopeless {
                let failed = found.as_ref().map(|(position, message)| {
                    (OffsetId { store_host, physical_offset: *position }, message.get())
                });
                self.decide(|broker, now| broker.give_up(pop, queue, offset, failed, now))?
                    .detach();
            } else {
                let leased = self.decide(|broker, now| {
                    Ok(broker.lease(pop, &claims, now).then_some(now.time))
                })?;
                if let Some(pop_time) = leased.await?.filter(|_| !popped.offsets.is_empty()) {
                    self.count_delivery(
                        &pop.group,
                        &pop.topic,
                        popped.offsets.len(),
                        popped.records.len(),
                    );
                    let examined: u64 =
                        claims.iter().map(|claim| claim.examined.end - claim.examined.start).sum();
                    return Ok(Popped {
                        pop_time,
                        backlog: backlog.saturating_sub(examined),
                        ..popped
                    });
                }
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Whether a pop would find something, waiting up to `hold` for that. It takes nothing.
    pub async fn await_message(&self, pop: &Pop, hold: Duration) -> Result<bool, Error> {
        Ok(!self
            .await_offers(pop, Instant::now() + hold.min(self.settings().hold_max))
            .await?
            .offers
            .is_empty())
    }

    /// Ends the leases in turn, up to the first that is refused.
    pub fn acknowledge<'a>(
        &self,
        leases: impl IntoIterator<Item = (Settle<'a>, Vec<u64>)>,
    ) -> Result<Durable<()>, Error> {
        self.decide(|broker, _| {
            leases.into_iter().try_for_each(|(settle, offsets)| broker.acknowledge(settle, offsets))
        })
    }

    /// Resolves to the pop time and the invisible time of the new receipt.
    pub fn change_invisible_time(
        &self,
        settle: Settle,
        offset: u64,
        invisible_for: Millis,
    ) -> Result<Durable<(Millis, Millis)>, Error> {
        self.decide(|broker, now| broker.change_invisible_time(settle, offset, invisible_for, now))
    }

    /// A plan that has offers, or the last one before the deadline.
    async fn await_offers(&self, pop: &Pop, deadline: Instant) -> Result<PopPlan, Error> {
        loop {
            let (plan, wait) = self.with_core(|core, now| {
                let plan = core.broker.plan_pop(pop, now)?;
                if !plan.offers.is_empty() || Instant::now() >= deadline {
                    return Ok((plan, None));
                }
                let lease_ends =
                    plan.next_deadline.map(|time| Instant::now() + wait_of(time - now.time));
                let wait = core.waiters.wait(plan.topic, pop.queue.map(|queue| queue as u32))?;
                Ok((plan, Some((wait, lease_ends.map_or(deadline, |end| end.min(deadline))))))
            })?;
            match wait {
                Some((wait, until)) => wait.until(until).await,
                None => return Ok(plan),
            }
        }
    }
}

fn harvest(
    source: (&Store, Patience),
    pop: &Pop,
    offers: &[Offer],
    filter: &Filter,
    store_host: SocketAddr,
) -> Result<Harvest, ReadError> {
    let mut harvest = Harvest::default();
    let mut budget = Budget::new(pop.count, Budget::REPLY_BYTES);
    let Popped { records, offsets, .. } = &mut harvest.popped;
    for Offer { queue, again, fresh, has_holes } in offers {
        let stretch = |offsets| Stretch { queue: *queue, offsets, has_holes: *has_holes };
        let mut deliver = |offset, record: Record| {
            record.encode(records);
            offsets.push((queue.queue, offset));
        };
        let mut claim =
            Claim { queue: *queue, again: Vec::new(), examined: fresh.clone(), taken: Vec::new() };
        for again in again {
            let stretch = stretch(again.offset..again.offset + 1);
            let mut found = None;
            let next = scan(source, stretch, &Filter::all(), &mut budget, |slot, message| {
                if again.is_exhausted {
                    found = Some((slot.position, OwnedMessage::from(message)));
                    return;
                }
                let reconsume_times =
                    message.reconsume_times.saturating_add_unsigned(again.earlier_deliveries);
                deliver(
                    slot.offset,
                    Record {
                        reconsume_times,
                        ..record(&pop.topic, store_host, slot.position, message)
                    },
                );
                claim.again.push(*again);
            })?;
            if next > again.offset && claim.again.last() != Some(again) {
                harvest.hopeless = Some(Hopeless { queue: *queue, offset: again.offset, found });
                return Ok(harvest);
            }
        }
        claim.examined.end =
            scan(source, stretch(fresh.clone()), filter, &mut budget, |slot, message| {
                deliver(slot.offset, record(&pop.topic, store_host, slot.position, message));
                claim.taken.push(slot.offset);
            })?;
        if !claim.again.is_empty() || !claim.examined.is_empty() {
            harvest.claims.push(claim);
        }
        if budget.is_spent() {
            break;
        }
    }
    Ok(harvest)
}
