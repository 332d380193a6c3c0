//! Groups that pull a light queue by its name: where they go on, and what they have yet to confirm.

use std::ops::Range;
use std::sync::{Arc, Weak};

use apogee_store::{QueueKey, TopicId};

use super::Address;
use crate::pages::SortedMap;
use crate::retirement::Holding;
use crate::{Broker, Refusal, View};

/// Past this many, the record starts afresh. Each next pull says again how far its client is.
const PULLS_MAX: usize = 100_000;

/// By topic, child and group. Only a leader knows them.
pub(crate) type Pulls = SortedMap<(TopicId, String, String), Pulled>;

#[derive(Clone)]
pub(crate) struct Pulled {
    offsets: Range<u64>,
    connection: Weak<()>,
}

fn key(address: &Address, group: &str) -> (TopicId, String, String) {
    (address.family, address.name().into(), group.into())
}

impl Broker {
    /// The offsets that a pull from this one may get. They lack what the group had finished of a child
    /// before it was merged.
    pub fn pullable(&self, address: &Address, group: &str, offset: u64) -> Range<u64> {
        let offset = self.meant_by_puller(address, group, offset);
        let family = self.family_of(address);
        family.map_or(offset..u64::MAX, |family| family.unread_from(address.name(), group, offset))
    }

    /// A client that was at the end of a child goes on behind what its group has had on the other broker.
    pub(super) fn meant_by_puller(&self, address: &Address, group: &str, offset: u64) -> u64 {
        match self.former_end(address, group) == Some(offset) {
            true => self.child_offset(address, group).unwrap_or(offset),
            false => self.renumbered(address, group, offset),
        }
    }

    /// A request that does nothing but commit such an offset may mean to go back, and must not succeed.
    pub fn check_commit(&self, group: &str, queue: &str, offset: u64) -> Result<(), Refusal> {
        let address = self.address(queue)?;
        let is_former = self.former_end(&address, group) == Some(offset);
        self.child_offset(&address, group).filter(|_| is_former).map_or(Ok(()), |place| {
            Err(Refusal::Invalid(format!(
                "{queue} ended at {offset} here before a retirement added to it; to go back there, \
                 first commit the group's place, {place}"
            )))
        })
    }

    pub(super) fn former_end(&self, address: &Address, group: &str) -> Option<u64> {
        self.family_of(address)?.former(address.name(), group)
    }

    /// What an offset from before a merge means now. If the group has finished its message, it goes
    /// back there. Otherwise it goes on at the first message that the client lacks.
    pub(super) fn renumbered(&self, address: &Address, group: &str, offset: u64) -> u64 {
        let (name, Some(family)) = (address.name(), self.family_of(address)) else { return offset };
        let Some(merges) = family.merges.get(name) else { return offset };
        let Some(merge) = merges.0.last().filter(|it| it.has_replaced(offset)) else {
            return offset;
        };
        let min = self.child(address).min;
        let place = family.unfinished(name, group).unwrap_or(0).max(min);
        let unread_from = |offset| family.unread_from(name, group, offset).start;
        let named = merges.of_lease(offset).max(min);
        if named < place || unread_from(named) > named {
            return if offset <= merges.0[0].own_min { min } else { named.min(place) };
        }
        let own = unread_from(merge.of_own(offset).max(place));
        let mut grafted = merge.grafted_from(place).take_while(|at| *at < own);
        grafted.find(|at| unread_from(*at) == *at).unwrap_or(own)
    }

    /// The client has all that lies before the end of these. That counts while its connection lasts.
    pub fn note_child_pull(
        &mut self,
        (address, group): (&Address, &str),
        offsets: Range<u64>,
        connection: &Arc<()>,
    ) {
        if !address.is_child()
            || self.child_offset(address, group).unwrap_or(offsets.start) >= offsets.end
        {
            return;
        }
        if self.pulls.len() >= PULLS_MAX {
            self.pulls.clear();
        }
        let key = key(address, group);
        let known = self.pulls.get(&key).filter(|it| it.connection.strong_count() > 0);
        let offsets = known.map_or(offsets.clone(), |it| {
            it.offsets.start.min(offsets.start)..it.offsets.end.max(offsets.end)
        });
        self.pulls.insert(key, Pulled { offsets, connection: Arc::downgrade(connection) });
    }

    pub(super) fn confirm_pull(&mut self, address: &Address, group: &str, offset: u64) {
        let key = key(address, group);
        if self.pulls.get(&key).is_some_and(|pulled| pulled.offsets.end <= offset) {
            self.pulls.remove(&key);
        }
    }
}

impl View {
    pub(crate) fn pulled_from_children(&self, id: TopicId) -> impl Iterator<Item = Holding> {
        let pulls = self.pulls.range((id, String::new(), String::new())..);
        let pulls = pulls.take_while(move |(key, _)| key.0 == id);
        pulls.filter_map(move |((_, name, group), Pulled { offsets, connection })| {
            let family = self.state.family(id).filter(|_| connection.strong_count() > 0)?;
            let child = family.child(name).filter(|child| offsets.end <= child.end)?;
            let first = family.unfinished(name, group).unwrap_or(offsets.start).max(child.min);
            (first < offsets.end).then(|| Holding {
                group: group.clone(),
                queue: QueueKey { topic: id, queue: 0 },
                child: Some(name.clone()),
                count: offsets.end - first,
                front: (first, 0),
                is_long: false,
            })
        })
    }
}
