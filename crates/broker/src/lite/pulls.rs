//! Groups that pull a light queue by its name: where they go on, and what they have yet to confirm.

use std::ops::Range;
use std::sync::{Arc, Weak};

use apogee_store::{QueueKey, TopicId};

use super::{Address, Lineage};
use crate::pages::SortedMap;
use crate::retirement::Holding;
use crate::{Broker, View};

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
        let offset = self.renumbered(address, group, offset);
        let family = self.family_of(address);
        family.map_or(offset..u64::MAX, |family| family.unread_from(address.name(), group, offset))
    }

    /// A client that was reading a child when it was merged goes on at the first message that it lacks.
    pub(super) fn renumbered(&self, address: &Address, group: &str, offset: u64) -> u64 {
        let (name, Some(family)) = (address.name(), self.family_of(address)) else { return offset };
        let merge = family.merges.get(name).and_then(|merges| merges.0.last());
        let Some(merge) = merge.filter(|merge| merge.has_replaced(offset)) else { return offset };
        let place = family.unfinished(name, group).unwrap_or(0).max(self.child(address).min);
        let flight = family.flight(name, group);
        let lacking = merge.lineages(place).find(|(at, lineage)| {
            !matches!(lineage, Lineage::Own(former) if *former < offset)
                && flight.is_none_or(|flight| !flight.ahead.contains(*at))
        });
        lacking.map_or(merge.end().max(place), |(at, _)| at)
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
