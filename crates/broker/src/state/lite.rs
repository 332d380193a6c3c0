//! Light queues. Their messages are found by the index, so all that is kept here is a row of some
//! twenty bytes for each queue, and a shorter one for each place that a group has in it.

mod family;
mod flight;
mod merge;
mod merging;
mod packed;
mod page;
mod shelves;

use apogee_protocol::lite::{Name, attribute};
use apogee_store::{Message, Millis, Position, TopicId};
pub use family::Child;
pub(crate) use family::{Family, Row};
pub use flight::ChildLease;
pub use merge::{Graft, Lineage, Merges};
pub(crate) use merging::{Namesake, Share};
use minicbor::{Decode, Encode};
pub(crate) use page::Page as Rows;

use super::{GroupSettings, State};
use crate::pages::{Page, SortedMap, SortedSet};

/// Stands for the topic of the light queues that have no parent.
pub(crate) const PLAIN: TopicId = TopicId(u32::MAX);

#[derive(Clone, Default, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct Families(
    #[cbor(n(0), with = "crate::pages::map")] pub SortedMap<TopicId, Page<Family>>,
);

/// What follows from the families and the groups, and is in no checkpoint.
#[derive(Clone, Default)]
pub(crate) struct Derived {
    /// The name of a topic, and of a group that is bound to it.
    pub bindings: SortedSet<(String, String)>,
    pub children: u64,
    pub places: u64,
    pub leases: u64,
    /// Counts the changes to families, each of which a start would have to replay.
    pub changes: u64,
    /// Whether any rows have left the heap.
    pub has_stowed: bool,
    /// The families of deleted topics, which another thread frees.
    pub discarded: SortedMap<TopicId, Page<Family>>,
}

/// What a group did in one child.
#[derive(Default, Encode, Decode)]
#[rustfmt::skip]
pub(crate) struct Step {
    #[n(0)] pub family: TopicId,
    #[n(1)] pub child: String,
    #[n(2)] pub group: String,
    /// The first offset that it has not been handed, if that has changed.
    #[n(3)] pub next: Option<u64>,
    /// Each replaces any lease of its offset.
    #[n(4)] pub leases: Vec<ChildLease>,
    #[n(5)] pub settled: Option<u64>,
    #[n(6)] pub attempt: Option<u64>,
    /// It gives up its leases, and its place too if there is no next offset.
    #[n(7)] pub is_seek: bool,
    /// It passed over this many messages that were gone, at this time.
    #[n(8)] pub missed: Option<(u64, Millis)>,
    /// The seek only confirms, so what was handed ahead of the place stays so.
    #[n(9)] pub keeps_ahead: Option<bool>,
    /// See [`Family::former`].
    #[n(10)] pub former: Option<u64>,
}

/// A child that comes from a retiring broker.
#[derive(Encode, Decode)]
#[rustfmt::skip]
pub(crate) struct Inherited {
    #[n(0)] pub min: u64,
    #[n(1)] pub end: u64,
    /// The copies of its messages lie between these.
    #[n(2)] pub span: (Position, Position),
    #[n(3)] pub time: Millis,
}

/// A child, and the offset and position from which it is kept. With none, the child goes.
pub type Cut = (String, Option<(u64, Position)>);

impl GroupSettings {
    /// The topic whose children it reads, if it is a lite group.
    pub fn parent(&self) -> Option<&str> {
        self.attributes.get(attribute::PARENT).map(String::as_str)
    }

    pub fn is_wildcard(&self) -> bool {
        self.attributes.contains_key(attribute::WILDCARD)
    }
}

impl Derived {
    #[inline]
    fn count(&mut self, tally: family::Tally, sign: i64) {
        let add = |total: u64, count: u64| total.wrapping_add_signed(sign * count as i64);
        self.children = add(self.children, tally.children);
        self.places = add(self.places, tally.places);
        self.leases = add(self.leases, tally.leases);
    }
}

impl State {
    #[inline]
    pub(crate) fn family(&self, id: TopicId) -> Option<&Family> {
        self.families.as_ref()?.0.get(&id).map(|family| &**family)
    }

    pub(crate) fn all_families(&self) -> impl Iterator<Item = (TopicId, &Family)> {
        self.families.iter().flat_map(|all| &all.0).map(|(id, family)| (*id, &**family))
    }

    pub(crate) fn bound_to<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a String> {
        let rest = self.lite.bindings.range((topic.to_owned(), String::new())..);
        rest.take_while(move |(parent, _)| parent == topic).map(|(_, group)| group)
    }

    pub(crate) fn wildcards_of<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a String> {
        let settings = |group: &String| self.groups.get(group)?.settings.as_ref();
        self.bound_to(topic).filter(move |it| settings(it).is_some_and(GroupSettings::is_wildcard))
    }

    pub(super) fn apply_dispatch<'a>(
        &mut self,
        (position, message): (Position, &Message),
        queues: impl Iterator<Item = (&'a str, u64)>,
    ) {
        let (time, topic) = (message.store_time, message.queue.topic);
        for (queue, offset) in queues {
            let (family, name, topic) = match Name::parse(queue) {
                Some(Name::Child { child, .. }) => (topic, child, None),
                Some(Name::Plain(name)) => (PLAIN, name, Some(topic)),
                None => continue,
            };
            let last = Child { first: position, last: position, time, topic, ..Child::default() };
            self.change_family(family, |family| family.append(name, offset, last));
        }
    }

    pub(super) fn adopt(&mut self, id: TopicId, name: String, row: Inherited) {
        let Inherited { min, end, span: (first, last), time } = row;
        let child = Child { first, last, time, ..Child::default() };
        self.change_family(id, |family| match min < end {
            true => [min, end - 1].into_iter().for_each(|at| family.append(&name, at, child)),
            false => family.pad(&name, end),
        });
        self.note_adopted(id, name);
    }

    pub(super) fn apply_grafts(&mut self, id: TopicId, child: String, grafts: Vec<Graft>) {
        self.change_family(id, |family| family.graft(child, grafts));
    }

    pub(super) fn apply_merge(
        &mut self,
        id: TopicId,
        child: String,
        other: Namesake,
        time: Millis,
    ) {
        let missed = self.change_family(id, |family| family.merge(&child, other));
        for (group, count) in missed.unwrap_or_default() {
            self.note_missed(id, (&group, count), time);
        }
        self.note_adopted(id, child);
    }

    /// They were for a copy that is given up, or starts again.
    pub(super) fn drop_pending_grafts(&mut self, id: TopicId) {
        if self.family(id).is_some_and(|family| family.pending.is_some()) {
            self.change_family(id, |family| family.pending = None);
        }
    }

    fn note_adopted(&mut self, id: TopicId, child: String) {
        if let Some(legacy) = self.topics.get_mut(&id).and_then(|topic| topic.legacy.as_mut()) {
            legacy.last_child = Some(child);
        }
    }

    /// Only an import does this, and so no entry of the log.
    pub(crate) fn pad_plain_queue(&mut self, name: &str, end: u64) {
        self.change_family(PLAIN, |family| family.pad(name, end));
    }

    pub(super) fn apply_step(&mut self, step: Step) {
        let Step { child, group, next, leases, settled, attempt, is_seek, .. } = &step;
        self.change_family(step.family, |family| {
            if next.is_some() || *is_seek {
                family.place(child, group, *next);
            }
            step.former.into_iter().for_each(|former| family.note_former(child, group, former));
            family.change_flight(child, group, |flight| {
                if *is_seek {
                    flight.leases.clear();
                }
                match *is_seek && step.keeps_ahead.is_none() {
                    true => flight.ahead = Default::default(),
                    false => flight.ahead.drop_below(next.unwrap_or(0)),
                }
                flight.leases.retain(|lease| Some(lease.offset) != *settled);
                leases.iter().for_each(|lease| flight.put(*lease));
                flight.attempt = attempt.or(flight.attempt.filter(|_| leases.is_empty()));
            });
        });
        if let Some((count, time)) = step.missed {
            self.note_missed(step.family, (group, count), time);
        }
    }

    /// The `spared` wildcard groups miss nothing in a child that they have not begun.
    pub(super) fn apply_cuts(
        &mut self,
        id: TopicId,
        cuts: Vec<Cut>,
        spared: &[String],
        time: Millis,
    ) {
        let parent = self.topics.get(&id).map_or("", |topic| &topic.name);
        let wildcards: Vec<_> =
            self.wildcards_of(parent).filter(|it| !spared.contains(it)).cloned().collect();
        for (child, kept) in cuts {
            let trimmed = self.change_family(id, |family| family.trim(&child, kept, time));
            let (missed, dropped) = trimmed.unwrap_or_default();
            let unplaced = wildcards.iter().filter(|it| missed.iter().all(|(own, _)| own != *it));
            let placed = missed.iter().map(|(group, count)| (group, *count));
            for (group, count) in placed.chain(unplaced.map(|group| (group, dropped))) {
                self.note_missed(id, (group, count), time);
            }
        }
    }

    /// For a group whose settings are about to be replaced by these.
    pub(super) fn rebind(&mut self, group: &str, settings: Option<&GroupSettings>) {
        let pair = |settings: &GroupSettings| Some((settings.parent()?.to_owned(), group.into()));
        let old = self.groups.get(group).and_then(|it| it.settings.as_ref()).and_then(pair);
        old.map(|old| self.lite.bindings.remove(&old));
        self.lite.bindings.extend(settings.and_then(pair));
    }

    pub(super) fn dismiss_from_families(&mut self, group: &str, keep_offsets: bool) {
        let read = self.all_families().filter(|(_, family)| family.reader(group).is_some());
        for id in read.map(|(id, _)| id).collect::<Vec<_>>() {
            self.change_family(id, |family| family.dismiss(group, keep_offsets));
        }
    }

    pub(super) fn discard_family(&mut self, id: TopicId) {
        if let Some(family) = self.families.as_mut().and_then(|all| all.0.remove(&id)) {
            self.lite.count(family.tally, -1);
            self.lite.discarded.insert(id, family);
        }
    }

    pub(super) fn index_families(&mut self) {
        let families = self.families.iter().flat_map(|all| all.0.values());
        families.for_each(|family| self.lite.count(family.tally, 1));
        let bound = self.groups.iter().filter_map(|(name, group)| {
            Some((group.settings.as_ref()?.parent()?.to_owned(), name.clone()))
        });
        self.lite.bindings = bound.collect();
    }

    /// `None` if the topic is gone.
    #[inline]
    fn change_family<T>(
        &mut self,
        id: TopicId,
        change: impl FnOnce(&mut Family) -> T,
    ) -> Option<T> {
        if id != PLAIN && !self.topics.contains_key(&id) {
            return None;
        }
        let family = &mut **self.families.get_or_insert_default().0.entry(id).or_default();
        self.lite.count(family.tally, -1);
        let outcome = change(family);
        self.lite.count(family.tally, 1);
        self.lite.changes += 1;
        Some(outcome)
    }

    fn note_missed(&mut self, family: TopicId, (group, count): (&str, u64), time: Millis) {
        if count > 0
            && let Some(group) = self.groups.get_mut(group).filter(|it| it.settings.is_some())
        {
            let topic =
                self.topics.get(&family).map_or(apogee_protocol::lite::PREFIX, |it| &it.name);
            group.expired_unconsumed += count;
            group.missed = Some((time, topic.into()));
        }
    }
}
