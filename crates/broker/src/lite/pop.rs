//! Pops of light queues. As with any pop, the broker offers, the caller reads with no lock held, and
//! the broker leases what is still on offer.

use std::ops::{Bound, ControlFlow};

use apogee_protocol::lite::Name;
use apogee_store::{Millis, QueueKey, TopicId};

use super::listeners::{EVERYBODY, Walk};
use super::{Address, ChildLease, ChildOffer, LISTENERS};
use crate::pop::WITHHELD_FOR;
use crate::state::attempt_of;
use crate::state::lite::{Row, Step};
use crate::{Broker, Now, Pop, Refusal, Shape};

/// One plan looks at no more children than this, and at no more rows of a walk.
const LOOKS_MAX: usize = 256;
const ROWS_PER_PLAN: usize = 2048;

#[derive(Clone, Copy)]
pub struct ChildPop<'a> {
    pub pop: &'a Pop,
    /// The pop takes from the children that this client holds. With none, its topic names a queue.
    pub client: Option<&'a str>,
    /// The client is to be told if the broker lacks its subscriptions.
    pub can_resubscribe: bool,
}

pub struct ChildPlan {
    /// None of them is empty.
    pub offers: Vec<ChildOffer>,
    /// What to wait on,
    pub signal: QueueKey,
    /// and until when at most. It is now if there is more to look at.
    pub next_change: Option<Millis>,
}

/// The part of an offer that a pop wants.
pub struct ChildClaim {
    /// How many of the leases that have run out.
    pub again: usize,
    /// The offset and the home of each fresh message.
    pub taken: Vec<(u64, (QueueKey, u64))>,
    /// The first fresh offset that was not looked at.
    pub next: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Leased,
    /// Another pop was faster, or a message has just expired.
    Overtaken,
}

impl Broker {
    pub fn plan_child_pop(&mut self, request: &ChildPop, now: Now) -> Result<ChildPlan, Refusal> {
        let pop = request.pop;
        pop.check()?;
        let withheld = |signal| ChildPlan {
            offers: Vec::new(),
            signal,
            next_change: Some(now.time + WITHHELD_FOR),
        };
        let Some(client) = request.client else {
            let address = self.readable_address(&pop.group, &pop.topic)?;
            if self.withholds(&pop.group, address.family) {
                return Ok(withheld(address.signal()));
            }
            let offer = self.child_offer(pop, address, now);
            let (signal, next_change) = (offer.address.signal(), offer.next_change);
            let offers = Vec::from_iter(Some(offer).filter(|offer| !offer.is_empty()));
            return Ok(ChildPlan { offers, signal, next_change });
        };
        let names = (&*pop.topic, &*pop.group);
        let (id, settings) = self.lite_group(&pop.group, &pop.topic)?;
        let client = super::subscribe::listener_id(settings, client)?;
        self.readable_topic(&pop.group, &pop.topic)?;
        let number = self.hear(names, (client, request.can_resubscribe), now)?;
        let signal = QueueKey { topic: LISTENERS, queue: number };
        if self.withholds(&pop.group, id) {
            return Ok(withheld(signal));
        }
        let offer = |broker: &Self, child: &str| {
            broker.child_offer(
                pop,
                Address::new(id, Name::Child { parent: &pop.topic, child }),
                now,
            )
        };
        let listener = &self.listeners.all[number as usize];
        let tried = pop.attempt_id.iter().flat_map(|it| listener.taken_by(attempt_of(it)));
        let tried = tried.filter(|child| listener.holds(child)).map(|child| offer(self, &child));
        let mut offers: Vec<_> = tried.filter(|offer| offer.is_repeat).collect();
        if !offers.is_empty() {
            return Ok(ChildPlan { offers, signal, next_change: None });
        }
        self.walk_on(number, id, &pop.group);
        self.listeners.all[number as usize].ring(now.time, LOOKS_MAX);
        let mut room = pop.count;
        for _ in 0..self.listeners.all[number as usize].roused_count().min(LOOKS_MAX) {
            let Some(child) = self.listeners.all[number as usize].next_turn() else { break };
            let offer = offer(self, &child);
            if offer.is_empty() {
                self.listeners.all[number as usize].rest(&child, offer.next_change);
                continue;
            }
            let size = offer.again.len() as u64 + (offer.fresh.end - offer.fresh.start);
            room -= if pop.shape == Shape::OnePerKey { 1 } else { size.min(room as u64) as usize };
            offers.push(offer);
            if room == 0 || pop.shape == Shape::OneKey {
                break;
            }
        }
        let listener = &self.listeners.all[number as usize];
        let has_more = listener.roused_count() > 0 || listener.walk.is_some();
        Ok(ChildPlan {
            offers,
            signal,
            next_change: if has_more { Some(now.time) } else { listener.next_alarm() },
        })
    }

    pub fn lease_child(
        &mut self,
        request: &ChildPop,
        (offer, claim): (&ChildOffer, &ChildClaim),
        now: Now,
    ) -> Result<Outcome, Refusal> {
        let (pop, address) = (request.pop, &offer.address);
        let current = self.child_offer(pop, address.clone(), now);
        let (again, has_fresh) = (&offer.again[..claim.again], claim.next > offer.fresh.start);
        // A child that has expired and returned starts at a later position.
        let is_same = current.child.first == offer.child.first
            && current.fresh.start == offer.fresh.start
            && current.fresh.end >= claim.next;
        let listener = self.holder(request, address);
        if !current.again.starts_with(again)
            || has_fresh && !(is_same && claim.taken.iter().all(|(_, home)| self.keeps(*home)))
            || listener == Some(None)
            || self.withholds(&pop.group, address.family)
        {
            return Ok(Outcome::Overtaken);
        }
        self.check_room_for_place(self.child_offset(address, &pop.group))?;
        let (pop_time, deadline) = (now.time, now.time + pop.invisible_for);
        let fresh = claim.taken.iter().map(|&(offset, home)| ChildLease::waiting(offset, home));
        let hand_out = |lease| ChildLease {
            pop_time,
            deadline,
            is_out: true,
            was_extended: false,
            is_given_back: None,
            ..lease
        };
        let mut leases: Vec<_> = again.iter().copied().chain(fresh).map(hand_out).collect();
        let attempt = pop.attempt_id.as_deref().filter(|_| pop.ordered).map(attempt_of);
        if pop.ordered && claim.again > 0 {
            // The rest of the batch that came back has had its delivery too, and waits.
            let flight =
                self.family_of(address).and_then(|it| it.flight(address.name(), &pop.group));
            let rest =
                flight.iter().flat_map(|it| &it.leases[claim.again..]).filter(|it| it.is_out);
            leases.extend(rest.map(|lease| ChildLease {
                earlier_deliveries:
                    lease.earlier_deliveries.saturating_add((!current.is_repeat).into()),
                deadline: lease.deadline.min(now.time),
                is_out: false,
                ..*lease
            }));
        }
        let next = has_fresh.then_some(claim.next);
        self.log_step(address, Step { next, leases, attempt, ..address.step(&pop.group) });
        if let Some(number) = listener.flatten() {
            let listener = &mut self.listeners.all[number as usize];
            listener.last_consumption = now.time;
            attempt.into_iter().for_each(|attempt| listener.note_attempt(attempt, address.name()));
        }
        Ok(Outcome::Leased)
    }

    /// For a pop by a client, the number of its listener if that still holds the child.
    pub(super) fn holder(&self, request: &ChildPop, address: &Address) -> Option<Option<u32>> {
        let pop = request.pop;
        request.client.map(|client| {
            let find = |client| self.listeners.find((&pop.topic, &pop.group), client);
            let numbers = [find(client), find(EVERYBODY)].into_iter().flatten();
            { numbers }.find(|number| self.listeners.all[*number as usize].holds(address.name()))
        })
    }

    /// A wildcard's listener that is new, or that has overflowed, finds its children in the table.
    fn walk_on(&mut self, number: u32, id: TopicId, group: &str) {
        let listener = &mut self.listeners.all[number as usize];
        if listener.walk.is_none() && std::mem::take(&mut listener.has_overflowed) {
            listener.walk = Some(Walk::Flights(String::new()));
        }
        if listener.is_crowded() {
            return;
        }
        let Some((walk, family)) = listener.walk.take().zip(self.state.family(id)) else { return };
        listener.walk = match walk {
            Walk::Flights(after) => {
                let later =
                    family.flights.range::<_, String>((Bound::Excluded(after), Bound::Unbounded));
                let last = later.take(LOOKS_MAX).map(|(key, _)| key).inspect(|key| {
                    key.split_once('\0')
                        .filter(|it| it.1 == group)
                        .map(|it| listener.rouse(it.0, None));
                });
                Some(
                    last.last()
                        .map_or(Walk::Table(String::new()), |key| Walk::Flights(key.clone())),
                )
            }
            Walk::Table(first) => {
                let (owner, mut work) = (family.owner(group), 0);
                // The last child, unless the group has been handed all of it.
                let (mut unread, mut end) = (String::new(), 0);
                let stop = family.visit_from(&first, |row| {
                    work += 1;
                    match row {
                        Row::Child(name, child) => {
                            if !unread.is_empty() {
                                listener.rouse(&unread, None);
                                work += ROWS_PER_PLAN / Pop::COUNT_MAX;
                            }
                            unread.clear();
                            if work > ROWS_PER_PLAN {
                                return ControlFlow::Break(Walk::Table(name.into()));
                            }
                            unread.push_str(name);
                            end = child.end;
                        }
                        Row::Place { child, owner: own, next } => {
                            if Some(own) == owner && child == unread && next >= end {
                                unread.clear();
                            }
                        }
                    }
                    ControlFlow::Continue(())
                });
                if !unread.is_empty() {
                    listener.rouse(&unread, None);
                }
                stop
            }
        };
    }
}
