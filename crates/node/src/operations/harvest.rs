//! Reads what a pop is offered, with no lock held.

use std::net::SocketAddr;

use apogee_broker::{Claim, Fronts, Limit, Offer, Pop, Redelivery, Shape, Taken, key_of};
use apogee_filter::Filter;
use apogee_protocol::{Record, property};
use apogee_store::{Message, Patience, Position, QueueKey, ReadError, Slot, Store};

use super::scan::{Budget, Stretch, limits, scan};
use crate::reading::{OwnedMessage, record};

type Source<'a> = (&'a Store, Patience);

/// What a pop found among its offers, and has yet to lease.
#[derive(Default)]
pub struct Harvest {
    pub claims: Vec<Claim>,
    pub reply: Reply,
    pub hopeless: Option<Hopeless>,
}

#[derive(Default)]
pub struct Reply {
    pub records: Vec<u8>,
    pub offsets: Vec<(u32, u64)>,
}

/// A lease whose message has failed too often, is not for this consumer, or was lost to damage.
pub struct Hopeless {
    pub at: (QueueKey, u64),
    pub is_exhausted: bool,
    pub found: Option<(Position, OwnedMessage)>,
}

struct Harvester<'a> {
    source: Source<'a>,
    pop: &'a Pop,
    store_host: SocketAddr,
    budget: Budget,
    harvest: Harvest,
    /// Damage is reported only if it leaves the pop with nothing.
    damage: Option<ReadError>,
}

pub fn harvest(
    source: Source,
    (pop, bytes_max): (&Pop, usize),
    (offers, fronts): (&[Offer], Option<&Fronts>),
    store_host: SocketAddr,
) -> Result<Harvest, ReadError> {
    let budget = Budget::new(pop.count, bytes_max);
    let mut harvester =
        Harvester { source, pop, store_host, budget, harvest: Harvest::default(), damage: None };
    let limit_of = limits(source, fronts)?;
    for offer in offers {
        let claim = harvester.claim(offer, limit_of(offer.queue))?;
        let has_found = !claim.again.is_empty() || !claim.examined.is_empty();
        // Messages that are lined up have to be offered before the batch is made.
        let is_whole =
            pop.ordered && has_found && (pop.shape == Shape::OneKey || claim.again.is_empty());
        harvester.harvest.claims.extend((has_found || claim.is_stopped).then_some(claim));
        if is_whole || harvester.budget.is_spent() || harvester.harvest.hopeless.is_some() {
            break;
        }
    }
    let Harvester { harvest, damage, .. } = harvester;
    let is_empty = harvest.claims.is_empty() && harvest.hopeless.is_none();
    damage.filter(|_| is_empty).map_or(Ok(harvest), Err)
}

/// The message at an offset, with its position.
pub fn message_in(
    source: Source,
    (queue, offset): (QueueKey, u64),
    may_be_gone: bool,
) -> Result<Option<(Position, OwnedMessage)>, ReadError> {
    let (stretch, mut found) = (Stretch::new(queue, offset..offset + 1, may_be_gone), None);
    scan(source, stretch, &Filter::all().into(), &mut Budget::unanswered(1), |slot, message| {
        found.replace((slot.position, OwnedMessage::from(message))).is_none()
    })?;
    Ok(found)
}

impl Harvester<'_> {
    fn claim(&mut self, offer: &Offer, limit: Limit) -> Result<Claim, ReadError> {
        let Offer { queue, ref fresh, ref sieve, .. } = *offer;
        let mut claim = Claim {
            queue,
            again: Vec::new(),
            examined: fresh.start..fresh.start,
            taken: Vec::new(),
            sieve: sieve.clone(),
            is_stopped: false,
        };
        let mut rest = &offer.again[..];
        while let Some(run) = rest.chunk_by(|one, next| next.follows(one)).next() {
            let before = claim.again.len();
            let read = self.redeliver(offer, run, &mut claim.again);
            let is_damaged = self.unless_damaged(read)?.is_none();
            let done = claim.again.len() - before;
            if done == 0 && (self.pop.ordered || !is_damaged) || self.harvest.hopeless.is_some() {
                return Ok(claim);
            }
            rest = &rest[done.max(1)..];
        }
        let stretch = Stretch { limit, ..Stretch::new(queue, fresh.clone(), offer.has_holes) };
        let Self { source, pop, store_host, budget, harvest, .. } = self;
        let (mut line_up, mut keyless) = (Budget::unanswered(Pop::LINE_UP_MAX), 0);
        let budget = if pop.ordered { &mut line_up } else { budget };
        let scanned = scan(*source, stretch, sieve, budget, |slot, message| {
            let has_key = pop.ordered && offer.tells_messages_apart;
            let order_key = has_key.then(|| message.properties.get(property::ORDER_KEY)).flatten();
            let key = key_of(order_key);
            claim.taken.push(Taken { offset: slot.offset, position: slot.position, key });
            if !pop.ordered {
                let record = record(&pop.topic, *store_host, slot.position, message);
                deliver(
                    &mut harvest.reply,
                    record,
                    pop.count.min((fresh.end - slot.offset) as usize),
                );
            }
            // These keep the queue's order, so no more of them can go out than one batch.
            keyless += usize::from(order_key.is_none());
            keyless < pop.count
        });
        if let Some(scanned) = self.unless_damaged(scanned)? {
            (claim.examined.end, claim.is_stopped) = (scanned.next, scanned.is_stopped);
        }
        Ok(claim)
    }

    /// Puts the first of these neighbours into the reply and into `delivered`, as many as it can.
    fn redeliver(
        &mut self,
        offer: &Offer,
        run: &[Redelivery],
        delivered: &mut Vec<Redelivery>,
    ) -> Result<(), ReadError> {
        let first = run[0];
        let (queue, start) = first.stand_in.unwrap_or((offer.queue, first.offset));
        let offsets = start..start + run.len() as u64;
        let stretch = Stretch::new(queue, offsets, offer.has_holes || first.has_expired);
        let Self { source, pop, store_host, budget, harvest, .. } = self;
        let (mut count, mut found) = (0, None);
        let take = |slot: &Slot, message: &Message| {
            let Some(again) = run.get(count).filter(|_| slot.offset == start + count as u64) else {
                return false;
            };
            let is_wanted =
                !offer.tells_messages_apart || offer.sieve.wants_again(message.properties);
            if !is_wanted || again.is_exhausted {
                found = Some((slot.position, OwnedMessage::from(message)));
                return false;
            }
            let failures = if again.stand_in.is_some() { 0 } else { message.reconsume_times };
            let record = Record {
                queue_id: offer.queue.queue as i32,
                queue_offset: again.offset,
                reconsume_times: failures.saturating_add_unsigned(again.earlier_deliveries),
                ..record(&pop.topic, *store_host, slot.position, message)
            };
            deliver(&mut harvest.reply, record, run.len() - count);
            delivered.push(*again);
            count += 1;
            true
        };
        let scanned = scan(*source, stretch, &Filter::all().into(), budget, take)?;
        if let Some(again) = run.get(count).filter(|_| scanned.next > start + count as u64) {
            let at = (offer.queue, again.offset);
            harvest.hopeless = Some(Hopeless { at, is_exhausted: again.is_exhausted, found });
        }
        Ok(())
    }

    fn unless_damaged<T>(&mut self, read: Result<T, ReadError>) -> Result<Option<T>, ReadError> {
        match read {
            Err(error @ ReadError::Store(_)) => Ok(self.damage.replace(error).and(None)),
            read => read.map(Some),
        }
    }
}

/// `expected` counts this one and those that may follow, which tend to be alike.
fn deliver(reply: &mut Reply, record: Record, expected: usize) {
    if reply.records.is_empty() {
        let each = record.body.len() + record.properties.0.len() + record.topic.len() + 128;
        reply.records.reserve((each * expected).min(Budget::REPLY_BYTES));
    }
    record.encode(&mut reply.records);
    reply.offsets.push((record.queue_id as u32, record.queue_offset));
}
