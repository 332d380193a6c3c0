//! Pops of the children that a client holds, or of one light queue by its name.

use std::time::Duration;

use apogee_broker::figures::Tally;
use apogee_broker::lite::{ChildClaim, ChildOffer, ChildPop, Outcome};
use apogee_broker::{Broker, Pop, Quota, Shape};
use apogee_filter::Filter;
use apogee_protocol::{OffsetId, Properties, Record, property};
use apogee_store::{Millis, Patience, ReadError, Store};
use tokio::time::Instant;

use super::reading::{Found, Reader, names_place, placed_at};
use crate::clock::wait_of;
use crate::operations::allowance::Allowance;
use crate::operations::pace::ReadTurn;
use crate::operations::pop::{EFFORT_MIN, kind_of};
use crate::operations::{Budget, LOOK_INTERVAL, message_in};
use crate::reading::record;
use crate::waiters::Standing;
use crate::{Caller, Error, Node};

#[derive(Default)]
pub struct ChildrenPopped {
    pub pop_time: Millis,
    pub records: bytes::Bytes,
    /// For each record, its offset in its light queue, and how often it was delivered before.
    pub deliveries: Vec<(u64, u32)>,
}

/// What was read of one offer.
pub(super) struct Picking {
    pub offer: ChildOffer,
    /// The messages of its first leases.
    pub again: Vec<Found>,
    pub fresh: Vec<Found>,
}

/// A picking as it would be sent.
struct Parcel {
    claim: ChildClaim,
    records: Vec<u8>,
    deliveries: Vec<(u64, u32)>,
}

impl Node {
    /// Leases messages to the caller, waiting up to `hold` for some.
    pub async fn pop_children(
        &self,
        caller: &Caller,
        request: &ChildPop<'_>,
        filter: &Filter,
        hold: Duration,
    ) -> Result<ChildrenPopped, Error> {
        let (pop, deadline) = (request.pop, Instant::now() + hold.min(self.settings().hold_max));
        let mut last_attempt = deadline.max(Instant::now() + EFFORT_MIN);
        let (mut standing, mut allowance, mut turn) =
            (None, Allowance::default(), ReadTurn::default());
        loop {
            let held = (&mut standing, &mut allowance, &mut turn);
            let offers = self.await_children((request, filter), deadline, held).await?;
            if offers.is_empty() || Instant::now() > last_attempt {
                return Ok(ChildrenPopped { pop_time: self.clock.time(), ..Default::default() });
            }
            let (rate, offers) = self.inspect(|broker| {
                let flagged = offers.into_iter().map(|it| {
                    let may_be_lost = it.again.iter().any(|lease| broker.may_have_lost(lease.home));
                    (it, may_be_lost)
                });
                (broker.quota(caller.user(), Quota::ReadRate), Vec::from_iter(flagged))
            });
            // Others in the line can take other children meanwhile.
            if rate.is_some() || request.client.is_some() {
                standing = None;
            }
            if turn.take((self, caller), rate, deadline).await? {
                last_attempt = last_attempt.max(Instant::now() + EFFORT_MIN);
                continue;
            }
            let (own, bytes) =
                (pop.clone(), turn.bound(allowance.bytes_max).min(Budget::REPLY_BYTES));
            let read =
                move |store: &Store, patience| pick((store, patience), (&own, bytes), &offers);
            let mut pickings = Vec::new();
            for picking in self.read(Some(caller), read).await? {
                if self.clear_the_way(caller, pop, &picking).await? {
                    pickings.push(picking);
                }
            }
            self.keep_order(caller, request, &mut pickings).await?;
            let wrapped = pickings
                .into_iter()
                .map(|it| (self.wrap(caller, (request, filter), &it), it.offer));
            let mut parcels = Vec::from_iter(wrapped);
            let mut records =
                Vec::from_iter(parcels.iter().flat_map(|it| it.0.records.iter().copied()));
            if !allowance.covers(&mut records, &self.memory).await {
                continue;
            }
            let (count, mut pop_time) = (parcels.len(), 0);
            let leased = self.decide(|broker, now| {
                pop_time = now.time;
                let mut refusal = None;
                parcels.retain(|(parcel, offer)| {
                    let outcome = broker.lease_child(request, (offer, &parcel.claim), now);
                    outcome.map_err(|error| refusal = Some(error)) == Ok(Outcome::Leased)
                });
                refusal.filter(|_| parcels.is_empty()).map_or(Ok(()), Err)
            })?;
            if parcels.len() < count {
                records =
                    Vec::from_iter(parcels.iter().flat_map(|it| it.0.records.iter().copied()));
            }
            let deliveries = Vec::from_iter(parcels.into_iter().flat_map(|it| it.0.deliveries));
            if !deliveries.is_empty() {
                drop(standing);
                turn.end((self, caller), deliveries.len() as u64, &records);
                leased.await?;
                match request.client {
                    Some(_) => {
                        self.count_delivery(&pop.group, &pop.topic, deliveries.len(), records.len())
                    }
                    None => self.metrics.note_read(Tally {
                        messages: deliveries.len() as u64,
                        bytes: records.len() as u64,
                    }),
                }
                return Ok(ChildrenPopped {
                    pop_time,
                    records: allowance.attach(records),
                    deliveries,
                });
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Whether such a pop would find something, waiting up to `hold` for that. It takes nothing.
    pub async fn await_child_message(
        &self,
        request: &ChildPop<'_>,
        hold: Duration,
    ) -> Result<bool, Error> {
        let deadline = Instant::now() + hold.min(self.settings().hold_max);
        let held = (&mut None, &mut Allowance::default(), &mut ReadTurn::default());
        Ok(!self.await_children((request, &Filter::all()), deadline, held).await?.is_empty())
    }

    /// Offers that can be read, or none once the deadline has passed.
    async fn await_children(
        &self,
        (request, filter): (&ChildPop<'_>, &Filter),
        deadline: Instant,
        (standing, allowance, turn): (&mut Option<Standing>, &mut Allowance, &mut ReadTurn),
    ) -> Result<Vec<ChildOffer>, Error> {
        let last_look = deadline.max(Instant::now() + EFFORT_MIN);
        loop {
            self.await_rows(|broker| broker.absent_for_pop(request)).await;
            let (offers, has_more, wait) = self.with_core(|core, now| {
                let plan = core.broker.plan_child_pop(request, now)?;
                let has_more = plan.next_change.is_some_and(|time| time <= now.time);
                let change = plan.next_change.map(|time| Instant::now() + wait_of(time - now.time));
                let must_wait = plan.offers.is_empty() && !has_more && Instant::now() < deadline;
                let wait = must_wait.then(|| {
                    let line = (
                        (plan.signal.topic, Some(plan.signal.queue)),
                        kind_of(request.pop, Some(filter)),
                    );
                    core.waiters.wait_in_line(line, change, standing).map(|wait| (wait, change))
                });
                let children = Vec::from_iter(plan.offers.iter().map(|offer| offer.child));
                Ok((self.once_readable(plan.offers, children), has_more, wait.transpose()?))
            })?;
            let offers = offers.await?;
            match wait {
                Some((wait, change)) => {
                    (*allowance, *turn) = Default::default();
                    wait.until(deadline.min(Instant::now() + LOOK_INTERVAL), change).await;
                }
                None if offers.is_empty() && has_more && Instant::now() < last_look => {
                    tokio::task::yield_now().await
                }
                None => return Ok(offers),
            }
        }
    }

    /// Deals with a message at the front that cannot be delivered. Returns whether there was none.
    async fn clear_the_way(
        &self,
        caller: &Caller,
        pop: &Pop,
        picking: &Picking,
    ) -> Result<bool, Error> {
        let Picking { offer, again, fresh } = picking;
        let has_topic =
            |it: &Found| self.inspect(|broker| broker.topic_by_id(it.home().0.topic).is_some());
        if offer.is_exhausted || !offer.again.is_empty() && !again.first().is_some_and(has_topic) {
            let id = |physical_offset| OffsetId { store_host: caller.store_host, physical_offset };
            let found = again.first().map(|found| (id(found.position), found.message.get()));
            self.decide(|broker, now| broker.give_up_child((pop, offer), found, now))?.detach();
            return Ok(false);
        }
        let is_kept = |found: &Found| self.inspect(|broker| broker.keeps(found.home()));
        if again.is_empty() && !fresh.first().is_some_and(is_kept) {
            let (address, from) = (&offer.address, offer.fresh.start);
            let gap = from..self.pass_expired(caller, (address, offer.child), from).await?;
            let skip = self.decide(|broker, now| {
                broker.skip_child(address, &pop.group, gap, now);
                Ok(())
            });
            skip?.detach();
            return Ok(false);
        }
        Ok(true)
    }

    /// It ends before any message that has expired.
    fn wrap(
        &self,
        caller: &Caller,
        (request, filter): (&ChildPop, &Filter),
        picking: &Picking,
    ) -> Parcel {
        let Picking { offer, again, fresh } = picking;
        let topics = self.inspect(|broker| topics_of(broker, picking));
        let claim = ChildClaim {
            again: again.len().min(topics.len()),
            taken: Vec::new(),
            next: offer.fresh.start,
        };
        let mut parcel = Parcel { claim, records: Vec::new(), deliveries: Vec::new() };
        for (index, (found, topic)) in again.iter().chain(fresh).zip(&topics).enumerate() {
            let message = found.message.get();
            let earlier =
                offer.again[..again.len()].get(index).map(|lease| lease.earlier_deliveries);
            if earlier.is_none() {
                parcel.claim.next = found.offset + 1;
                if !filter.matches(message.properties) {
                    continue;
                }
                parcel.claim.taken.push((found.offset, found.home()));
            }
            let earlier = earlier.unwrap_or(0);
            let mut record = Record {
                reconsume_times: earlier.cast_signed(),
                ..record(topic, caller.store_host, found.position, &message)
            };
            let properties;
            // A proxy takes the child and its offset from these, and expects one of each.
            if request.client.is_some() || !names_place(&message, &offer.address, found.offset) {
                properties = placed_at(&message, &offer.address, found.offset);
                record.properties = Properties(&properties);
            }
            if request.client.is_none() && earlier > 0 {
                // Java's client builds the receipt of a redelivery from these.
                (record.topic, record.queue_id, record.queue_offset) =
                    (&offer.address.queue, 0, found.offset);
            }
            record.encode(&mut parcel.records);
            parcel.deliveries.push((found.offset, earlier));
        }
        parcel
    }
}

/// The topic of each message as its consumer knows it, for as long as they can be delivered.
fn topics_of(broker: &Broker, Picking { again, fresh, .. }: &Picking) -> Vec<String> {
    let fresh = fresh.iter().take_while(|found| broker.keeps(found.home()));
    let topics = again.iter().chain(fresh).map_while(|found| {
        let (message, own) = (found.message.get(), broker.topic_by_id(found.home().0.topic)?.0);
        // A dead letter stands in for its original.
        let first =
            message.light_queues().is_none().then(|| message.properties.get(property::RETRY_TOPIC));
        Some(first.flatten().unwrap_or(own).to_owned())
    });
    topics.collect()
}

/// Each offer comes with whether its leases' messages may be gone for good. One that cannot be read
/// is an error only if no other can.
fn pick(
    (store, patience): (&Store, Patience),
    (pop, mut bytes): (&Pop, usize),
    offers: &[(ChildOffer, bool)],
) -> Result<Vec<Picking>, ReadError> {
    let (mut pickings, mut room, mut failure) = (Vec::new(), pop.count, None);
    for (offer, may_be_lost) in offers {
        let share = if pop.ordered && pop.shape == Shape::OnePerKey { 1 } else { room };
        match pick_one((store, patience), (offer, *may_be_lost), share, &mut bytes) {
            Ok(picking) => {
                room -= picking.again.len() + picking.fresh.len();
                pickings.push(picking);
            }
            Err(error @ ReadError::Store(_)) => failure = Some(error),
            Err(error) => return Err(error),
        }
        if room == 0 || bytes == 0 {
            break;
        }
    }
    failure.filter(|_| pickings.is_empty()).map_or(Ok(pickings), Err)
}

fn pick_one(
    source @ (store, patience): (&Store, Patience),
    (offer, may_be_lost): (&ChildOffer, bool),
    count: usize,
    bytes: &mut usize,
) -> Result<Picking, ReadError> {
    let mut picking = Picking { offer: offer.clone(), again: Vec::new(), fresh: Vec::new() };
    for lease in offer.again.iter().take(count) {
        let Some((position, message)) = message_in(source, lease.home, may_be_lost)? else { break };
        *bytes = bytes.saturating_sub(message.get().body.len());
        picking.again.push(Found { offset: lease.offset, position, message });
        if *bytes == 0 {
            return Ok(picking);
        }
    }
    if picking.again.len() == offer.again.len() {
        let room = (count - picking.again.len()) as u64;
        let offsets = offer.fresh.start..offer.fresh.end.min(offer.fresh.start + room);
        let (child, merges) = (offer.child, offer.merges.clone());
        let reader = Reader { store, patience, address: &offer.address, child, merges };
        picking.fresh = reader.read(offsets, bytes)?;
    }
    Ok(picking)
}
