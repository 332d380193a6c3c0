//! The children of a topic that a retiring broker hands over.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use apogee_protocol::lite::{Name, PREFIX};
use apogee_store::{Millis, QueueKey, TopicId};
use minicbor::{Decode, Encode};

use super::{Address, ChildLease};
use crate::state::lite::{Family, PLAIN, Row};
use crate::{Broker, View};

/// A page ends once it has this many children, places and leases.
const PAGE_ROWS: usize = 2048;
/// What is unread of a child that the heir has too takes a lease there.
const SPLIT_UNREAD_MAX: u64 = 1_000_000;
/// Messages that were never handed out rank behind all that have a lease.
const FRESH: u64 = 1 << 62;

#[derive(Clone, Encode, Decode)]
#[rustfmt::skip]
pub struct Orphan {
    #[n(0)] pub name: String,
    #[n(1)] pub(super) min: u64,
    #[n(2)] pub(super) end: u64,
    #[n(3)] pub(super) time: Millis,
    /// By group.
    #[n(4)] pub(super) shares: BTreeMap<String, Share>,
}

/// Where a group stands in a child.
#[derive(Clone, Default, Encode, Decode)]
#[rustfmt::skip]
pub struct Share {
    /// The first offset that it has not been handed.
    #[n(0)] pub next: Option<u64>,
    #[n(1)] pub leases: Vec<ChildLease>,
}

/// Some of what a group has yet to finish of a child that the heir has too.
#[derive(Clone, Encode, Decode)]
#[rustfmt::skip]
pub struct Remnant {
    #[n(0)] pub child: String,
    #[n(1)] pub group: String,
    #[n(2)] pub messages: Vec<Waiting>,
}

/// A message that a group has yet to finish.
#[derive(Clone, Copy, Encode, Decode)]
#[rustfmt::skip]
pub struct Waiting {
    /// It grows in the order in which the group would get them.
    #[n(0)] pub(super) rank: u64,
    #[n(1)] pub store_time: Millis,
    #[n(2)] pub(super) lease: ChildLease,
}

impl Waiting {
    pub fn fresh(offset: u64, home: (QueueKey, u64), store_time: Millis) -> Self {
        Self { rank: FRESH + offset, store_time, lease: ChildLease::waiting(offset, home) }
    }

    pub fn leased(lease: ChildLease, store_time: Millis) -> Self {
        Self { rank: lease.offset, store_time, lease }
    }
}

impl Broker {
    /// `None` if the topic is gone.
    pub fn address_of_child(&self, id: TopicId, child: &str) -> Option<Address> {
        Some(Address::new(id, Name::Child { parent: self.topic_by_id(id)?.0, child }))
    }

    /// With no more than so many of its leases.
    pub fn share(&self, address: &Address, group: &str, leases: usize) -> Share {
        let next = self.family_of(address).and_then(|it| it.next(address.name(), group));
        Share { next, leases: self.all_leases_in(address, group).take(leases).copied().collect() }
    }

    /// The queues and offsets of the topic's messages that only leases in its children keep.
    pub(crate) fn expired_under_child_leases(&self, id: TopicId) -> BTreeSet<(u32, u64)> {
        let has_expired =
            self.state.topics.get(&id).is_some_and(|it| it.queues.iter().any(|it| it.min > 0));
        let flights = self
            .state
            .family(id)
            .filter(|_| has_expired)
            .into_iter()
            .flat_map(|it| it.flights.values());
        let homes = flights.flat_map(|flight| flight.all()).map(|lease| lease.home);
        let expired = homes.filter(|home| home.0.topic == id && !self.keeps(*home));
        expired.map(|(queue, offset)| (queue.queue, offset)).collect()
    }
}

impl View {
    /// A page of the children from this name on, and the name at which to go on.
    pub fn orphans(&self, id: TopicId, from: &str) -> (Vec<Orphan>, Option<String>) {
        let (mut page, mut rows) = (Vec::<Orphan>::new(), 0);
        let Some(family) = self.state.family(id) else { return (page, None) };
        let resume = family.visit_from(from, |row| {
            match row {
                Row::Child(name, _) if rows >= PAGE_ROWS => return ControlFlow::Break(name.into()),
                Row::Child(name, child) => {
                    let shares = family.flights_of(name).map(|(group, flight)| {
                        rows += flight.len();
                        (
                            group.to_owned(),
                            Share { next: None, leases: flight.all().copied().collect() },
                        )
                    });
                    let (min, end, time) = (child.min, child.end, child.time);
                    page.push(Orphan {
                        name: name.into(),
                        min,
                        end,
                        time,
                        shares: shares.collect(),
                    });
                }
                Row::Place { child, owner, next } => {
                    let orphan = page.last_mut().filter(|orphan| orphan.name == child);
                    if let Some((orphan, group)) = orphan.zip(family.group_of(owner)) {
                        orphan.shares.entry(group).or_default().next = Some(next);
                    }
                }
            }
            rows += 1;
            ControlFlow::Continue(())
        });
        (page, resume)
    }

    /// Those of all groups that have begun the child, or may.
    pub fn shares_in(&self, address: &Address, mut orphan: Orphan) -> BTreeMap<String, Share> {
        for group in self.state.bound_to(address.parent().unwrap_or_default()) {
            orphan.shares.entry(group.clone()).or_default();
        }
        orphan.shares
    }

    pub(crate) fn obstacles_in_light_queues(&self) -> Vec<String> {
        let families = self.state.all_families().filter(|(_, family)| family.tally.children > 0);
        families.filter_map(|(id, family)| self.obstacle_in(id, family)).collect()
    }

    fn obstacle_in(&self, id: TopicId, family: &Family) -> Option<String> {
        if id == PLAIN {
            return Some(format!(
                "light queues with no parent cannot move; `apogee topic children {PREFIX}` lists them"
            ));
        }
        let topic = self.state.topics.get(&id)?;
        let mut leases = family.flights.values().flat_map(|flight| &flight.leases);
        if leases.any(|lease| lease.home.0.topic != id) {
            return Some(format!("redriven dead letters wait in children of topic {}", topic.name));
        }
        let unread = self.state.bound_to(&topic.name).map(|group| {
            let reader = family.reader(group).cloned().unwrap_or_default();
            family.tally.messages.saturating_sub(reader.passed) + reader.leases
        });
        (topic.shifts.is_some() && unread.sum::<u64>() > SPLIT_UNREAD_MAX).then(|| {
            format!(
                "children of topic {} may be on two brokers, and its groups have over \
                 {SPLIT_UNREAD_MAX} messages to read here",
                topic.name
            )
        })
    }
}
