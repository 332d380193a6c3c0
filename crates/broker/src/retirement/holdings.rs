//! What consumers have been handed and have not confirmed. An heir would hand it out again.

use std::collections::BTreeMap;

use apogee_store::{Millis, QueueKey, TopicId};

use crate::state::Lease;
use crate::{Broker, Now, View};

/// Other groups are not kept waiting for a lease that has longer than this to run.
const BRIEF_MAX: Millis = 60_000;

/// Of one group in one queue.
#[derive(Clone, Debug)]
pub struct Holding {
    pub group: String,
    pub queue: QueueKey,
    /// If it was pulled from a child by its name, which is then its queue.
    pub child: Option<String>,
    pub count: u64,
    /// The oldest offset, and how often it went out before. It changes when the consumer moves on.
    pub front: (u64, u32),
    /// One of them may be confirmed only much later.
    pub is_long: bool,
}

/// Any other moves with its deadline, since no acknowledgement will look for it here.
fn may_be_acknowledged(lease: &Lease) -> bool {
    lease.was_out() && lease.is_given_back.is_none()
}

impl Broker {
    /// Unless the broker `is_informed`, a leader before this one may have handed out any message.
    /// `is_pulled` says whether a member that has pulled a queue is still there.
    pub fn unconfirmed(
        &self,
        id: TopicId,
        is_informed: bool,
        is_pulled: impl Fn(&str, QueueKey) -> bool,
        now: Now,
    ) -> Vec<Holding> {
        let Some(topic) = self.state.topics.get(&id) else { return Vec::new() };
        let mut holdings = Vec::new();
        for (group, state) in
            self.offset_keepers(id, &topic.name).filter(|it| it.1.settings.is_some())
        {
            for place in self.places(group, &topic.name) {
                let (queue, progress) = (place.range.queue, state.progress(place.range.queue));
                let mut hold = |count, front, is_long| {
                    let (group, child) = (group.clone(), None);
                    holdings.push(Holding { group, queue, child, count, front, is_long });
                };
                if let Some(leases) = progress.map(|progress| &progress.leases) {
                    let out = leases.ending_after(now.time);
                    let held = Vec::from_iter(out.filter(|(_, lease)| may_be_acknowledged(lease)));
                    let is_long =
                        held.last().is_some_and(|it| it.1.deadline - now.time > BRIEF_MAX);
                    let front = held.iter().map(|(at, it)| (*at, it.earlier_deliveries)).min();
                    front.inspect(|front| hold(held.len() as u64, *front, is_long));
                }
                let pulled = match progress.is_some_and(|it| it.ledger.is_some()) {
                    _ if !is_informed && !place.is_popped => place.committed..place.range.end,
                    true => self.pulled_by_cohorts((group, &topic.name), queue),
                    false if place.is_popped => 0..0,
                    false => place.committed..place.handed_out,
                };
                if !pulled.is_empty() && (!is_informed || is_pulled(group, queue)) {
                    hold(pulled.end - pulled.start, (pulled.start, 0), false);
                }
            }
        }
        holdings
    }
}

impl View {
    /// What is held of the topic's children. Leases count by the queues that store their messages.
    pub fn unconfirmed_in_children(&self, id: TopicId, now: Now) -> Vec<Holding> {
        let mut holdings = BTreeMap::new();
        for (key, flight) in self.state.family(id).iter().flat_map(|family| &family.flights) {
            let group = key.split_once('\0').map_or("", |(_, group)| group);
            let out = flight.leases.iter().filter(|it| it.is_out && it.deadline > now.time);
            for lease in out.filter(|lease| lease.is_given_back.is_none()) {
                let (queue, front) = (lease.home.0, (lease.home.1, lease.earlier_deliveries));
                let new = || Holding {
                    group: group.into(),
                    queue,
                    child: None,
                    count: 0,
                    front,
                    is_long: false,
                };
                let holding = holdings.entry((group, queue)).or_insert_with(new);
                holding.count += 1;
                holding.front = holding.front.min(front);
                holding.is_long |= lease.deadline - now.time > BRIEF_MAX;
            }
        }
        holdings.into_values().chain(self.pulled_from_children(id)).collect()
    }
}
