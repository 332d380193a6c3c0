//! An heir takes a retiring broker's children, in the order of their names.
//!
//! Their messages are copied first, and are in the index under their old offsets. So a child needs
//! only its row. If the heir has a child of that name, those offsets are taken. Each group then gets
//! what it has yet to finish of both as leases that wait, in the order of their store times.

use std::borrow::Cow;

use apogee_protocol::Properties;
use apogee_protocol::lite::{self, Name};
use apogee_store::{QueueKey, TopicId};

use super::{Address, ChildLease, Orphan, Remnant, Share, Waiting};
use crate::retirement::Source;
use crate::state::lite::{Inherited, MERGED, Step};
use crate::state::{Change, Cursor, Legacy};
use crate::{Broker, Now, Refusal};

fn whole(child: &str) -> Cursor {
    (child.into(), true, String::new(), 0)
}

impl Legacy {
    fn awaits(&self, cursor: &Cursor) -> bool {
        !self.is_open && self.cursor.as_ref() < Some(cursor)
    }

    fn rehome(&self, topic: TopicId, lease: ChildLease) -> ChildLease {
        let queue = QueueKey { topic, queue: self.base.saturating_add(lease.home.0.queue) };
        ChildLease { home: (queue, lease.home.1), ..lease }
    }
}

impl Broker {
    /// The properties of an inherited message, if it is in a child that has no namesake here.
    pub(crate) fn inherited_dispatch<'a>(
        &self,
        id: TopicId,
        properties: &'a str,
    ) -> Option<Cow<'a, str>> {
        let is_free = |(queue, _): &(&str, u64)| match Name::parse(queue) {
            Some(Name::Child { child, .. }) => !self.has_child(id, child),
            _ => false,
        };
        let (free, taken): (Vec<_>, Vec<_>) =
            lite::dispatched(Properties(properties)).partition(is_free);
        if free.is_empty() || taken.is_empty() {
            return (!free.is_empty()).then_some(properties.into());
        }
        let queues = Vec::from_iter(free.iter().map(|(queue, _)| *queue)).join(",");
        let offsets = Vec::from_iter(free.iter().map(|(_, offset)| offset.to_string())).join(",");
        Some(lite::with_dispatch(Properties(properties), &queues, &offsets).into())
    }

    /// While that is so no child may go, since copies of its namesake's messages are in no index.
    pub(super) fn is_adopting(&self, id: TopicId) -> bool {
        self.state.topics.get(&id).and_then(|it| it.legacy.as_ref()).is_some_and(|it| !it.is_open)
    }

    /// The indexes of those that have to be merged.
    pub fn namesakes(&self, source: Source, children: &[String]) -> Result<Vec<u64>, Refusal> {
        let (id, legacy) = self.legacy(source)?;
        let is_taken = |child: &str| legacy.awaits(&whole(child)) && self.has_child(id, child);
        Ok((0..).zip(children).filter(|(_, child)| is_taken(child)).map(|it| it.0).collect())
    }

    pub fn adopt_child(&mut self, source: Source, orphan: Orphan) -> Result<(), Refusal> {
        let (Orphan { name, min, end, time, shares }, (id, legacy)) =
            (orphan, self.legacy(source)?);
        let (address, cursor) = (self.orphan_address(id, source, &name)?, whole(&name));
        if !legacy.awaits(&cursor) {
            return Ok(());
        }
        if self.has_child(id, &name) || min > end || end >= MERGED {
            return Err(Refusal::Invalid(format!("child {name} has to be merged here")));
        }
        let span = (legacy.position, self.appended().saturating_sub(1).max(legacy.position));
        // A row with no message has no time, and would take its leases along as idle.
        let is_leased = shares.values().any(|share| !share.leases.is_empty());
        let min = if is_leased { min.min(end.saturating_sub(1)) } else { min };
        let row = Some(Inherited { min, end, span, time });
        self.log(Change::ChildInherited { family: id, cursor, row, merged: None });
        for (group, Share { next, leases }) in shares {
            let leases = leases.into_iter().map(|lease| legacy.rehome(id, lease)).collect();
            self.log(Change::ChildStep(Step { next, leases, ..address.step(&group) }.into()));
        }
        self.offer_anew(&address);
        Ok(())
    }

    /// `own` is what the group has not been handed here, as it was found from `next` on, and perhaps
    /// cut short. Returns whether all of the remnant is merged.
    pub fn merge_remnant(
        &mut self,
        source: Source,
        Remnant { child, group, messages }: &Remnant,
        (next, own, is_cut): (Option<u64>, &[Waiting], bool),
        now: Now,
    ) -> Result<bool, Refusal> {
        let (id, legacy) = self.legacy(source)?;
        let address = self.orphan_address(id, source, child)?;
        if self.share(&address, group, 0).next != next {
            return Ok(false);
        }
        let cursor_at = |it: &Waiting| (child.clone(), false, group.clone(), it.rank);
        let mut given = messages.iter().skip_while(|it| !legacy.awaits(&cursor_at(it))).peekable();
        let (mut rest, mut leases, mut last) = (own, Vec::new(), None);
        while let Some(theirs) = given.peek() {
            match rest.split_first() {
                Some((ours, later)) if ours.store_time <= theirs.store_time => {
                    leases.push(ours.lease);
                    rest = later;
                }
                None if is_cut => break,
                _ => {
                    leases.push(legacy.rehome(id, theirs.lease));
                    last = given.next();
                }
            }
        }
        if let Some((cursor, merged)) = last.map(|it| (cursor_at(it), Some(it.store_time))) {
            self.log(Change::ChildInherited { family: id, cursor, row: None, merged });
        }
        let taken = &own[..own.len() - rest.len()];
        let start = next.unwrap_or(0).max(self.child(&address).min);
        // Reports find a group by its place, so it gets one in any case.
        let next = Some(taken.last().map_or(start, |it| it.lease.offset + 1));
        let expired = next.map_or(0, |next| next.saturating_sub(start + taken.len() as u64));
        let free = self
            .all_leases_in(&address, group)
            .next_back()
            .map_or(0, |it| it.offset.saturating_add(1));
        leases.iter_mut().zip(free.max(MERGED)..).for_each(|(lease, at)| lease.offset = at);
        if !leases.is_empty() {
            let missed = Some((expired, now.time));
            self.log(Change::ChildStep(
                Step { next, leases, missed, ..address.step(group) }.into(),
            ));
            self.offer_anew(&address);
        }
        Ok(given.peek().is_none())
    }

    fn orphan_address(
        &self,
        id: TopicId,
        (_, parent, _): Source,
        child: &str,
    ) -> Result<Address, Refusal> {
        lite::check_child(child)?;
        Ok(Address::new(id, Name::Child { parent, child }))
    }

    fn has_child(&self, id: TopicId, child: &str) -> bool {
        self.state.family(id).is_some_and(|family| family.child(child).is_some())
    }

    fn offer_anew(&mut self, address: &Address) {
        self.announce(crate::Event::Released(address.signal()));
        self.rouse((address.parent().unwrap_or_default(), None), address.name(), None);
    }
}
