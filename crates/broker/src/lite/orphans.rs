//! The children of a topic that a retiring broker hands over.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use apogee_protocol::lite::{Name, PREFIX};
use apogee_store::{Millis, QueueKey, TopicId};
use minicbor::{Decode, Encode};

use super::{Address, ChildLease};
use crate::state::lite::{Family, PLAIN, Row, Share};
use crate::{Broker, View};

/// A page ends once it has this many children, places and leases.
const PAGE_ROWS: usize = 2048;
/// Each message of a child that the heir has too takes over 40 bytes of its heap, until it expires.
const SPLIT_MESSAGES_MAX: u64 = 20_000_000;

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

/// Some messages of a child that is to be merged, in its order.
#[derive(Clone, Encode, Decode)]
#[rustfmt::skip]
pub struct Scion {
    #[n(0)] pub child: String,
    #[n(1)] pub messages: Vec<Kept>,
}

/// A message of a light queue that has not expired.
#[derive(Clone, Copy, Encode, Decode)]
#[rustfmt::skip]
pub struct Kept {
    #[n(0)] pub offset: u64,
    #[n(1)] pub home: (QueueKey, u64),
    #[n(2)] pub store_time: Millis,
}

impl Broker {
    /// `None` if the topic is gone.
    pub fn address_of_child(&self, id: TopicId, child: &str) -> Option<Address> {
        Some(Address::new(id, Name::Child { parent: self.topic_by_id(id)?.0, child }))
    }

    /// The group's first lease, and the first offset that it has not been handed.
    pub fn front_in(&self, address: &Address, group: &str) -> (Option<ChildLease>, u64) {
        (self.leases_in(address, group).first().copied(), self.unhanded(address, group).start)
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
        let homes = flights.flat_map(|flight| &flight.leases).map(|lease| lease.home);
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
                        rows += flight.leases.len();
                        let (leases, ahead) = (flight.leases.clone(), flight.ahead.clone());
                        (group.to_owned(), Share { next: None, leases, ahead })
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

    pub(crate) fn obstacles_in_light_queues(&self) -> Vec<String> {
        let families = self.state.all_families().filter(|(_, family)| family.tally.children > 0);
        families.filter_map(|(id, family)| self.obstacle_in(id, family)).collect()
    }

    fn obstacle_in(&self, id: TopicId, family: &Family) -> Option<String> {
        if id == PLAIN {
            return Some(format!(
                "its light queues with no parent cannot move, since their readers keep offsets by \
                 broker; stop its sends with `mqadmin updateBrokerConfig -k brokerPermission -v 4`, \
                 wait until `apogee topic children {PREFIX}` shows nothing unread there, and delete \
                 them there with `mqadmin deleteTopic`"
            ));
        }
        let topic = self.state.topics.get(&id)?;
        let mut leases = family.flights.values().flat_map(|flight| &flight.leases);
        if leases.any(|lease| lease.home.0.topic != id) {
            return Some(format!("redriven dead letters wait in children of topic {}", topic.name));
        }
        let may_merge = topic.shifts.is_some() || !family.merges.is_empty();
        // Children count messages that have expired until somebody looks for them.
        let kept: u64 = topic.queues.iter().map(|queue| queue.end - queue.min).sum();
        (may_merge && family.tally.messages.min(kept) > SPLIT_MESSAGES_MAX).then(|| {
            format!(
                "children of topic {} may be on two brokers, and have over {SPLIT_MESSAGES_MAX} \
                 messages here; wait until fewer are kept, or shorten its retention",
                topic.name
            )
        })
    }
}
