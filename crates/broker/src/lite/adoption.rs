//! An heir takes a retiring broker's children, in the order of their names.
//!
//! Their messages are copied first, and are in the index under their old offsets. So a child needs
//! only its row. If the heir has a child of that name, those offsets are taken. The messages are then
//! grafted between the heir's own by their store times, and one entry merges the two.

use std::borrow::Cow;

use apogee_protocol::Properties;
use apogee_protocol::lite::{self, Name};
use apogee_store::{Position, QueueKey, TopicId};

use super::{Address, Orphan, Scion};
use crate::retirement::Source;
use crate::state::lite::{Graft, Inherited, Namesake, Share, Step};
use crate::state::{Change, Legacy};
use crate::{Broker, Refusal};

type Received = (Address, Orphan, (Position, Position));

impl Legacy {
    fn awaits(&self, child: &str) -> bool {
        !self.is_open && self.last_child.as_deref() < Some(child)
    }

    fn rehome(&self, topic: TopicId, (queue, offset): (QueueKey, u64)) -> (QueueKey, u64) {
        (QueueKey { topic, queue: self.base.saturating_add(queue.queue) }, offset)
    }
}

/// The properties of a message that is to be in just these of its children, unless that leaves none.
fn dispatch_among(properties: &str, is_wanted: impl Fn(&str) -> bool) -> Option<Cow<'_, str>> {
    let stays = |(queue, _): &(&str, u64)| matches!(Name::parse(queue), Some(Name::Child { child, .. }) if is_wanted(child));
    let (kept, dropped): (Vec<_>, Vec<_>) =
        lite::dispatched(Properties(properties)).partition(stays);
    if kept.is_empty() || dropped.is_empty() {
        return (!kept.is_empty()).then_some(properties.into());
    }
    let queues = Vec::from_iter(kept.iter().map(|(queue, _)| *queue)).join(",");
    let offsets = Vec::from_iter(kept.iter().map(|(_, offset)| offset.to_string())).join(",");
    Some(lite::with_dispatch(Properties(properties), &queues, &offsets).into())
}

impl Broker {
    /// The properties of a message for an heir, if a child still has it. A child that has begun anew
    /// uses its offsets again, and the heir could not tell its lives apart.
    pub(crate) fn bequeathed_dispatch<'a>(
        &self,
        (id, position): (TopicId, Position),
        properties: &'a str,
    ) -> Option<Cow<'a, str>> {
        let family = self.state.family(id)?;
        dispatch_among(properties, |name| {
            family.child(name).is_some_and(|child| (child.first..=child.last).contains(&position))
        })
    }

    /// The properties of an inherited message, if it is in a child that has no namesake here.
    pub(crate) fn inherited_dispatch<'a>(
        &self,
        id: TopicId,
        properties: &'a str,
    ) -> Option<Cow<'a, str>> {
        dispatch_among(properties, |child| !self.has_child(id, child))
    }

    /// While that is so no child may go, since copies of its namesake's messages are in no index.
    pub(super) fn is_adopting(&self, id: TopicId) -> bool {
        self.state.topics.get(&id).and_then(|it| it.legacy.as_ref()).is_some_and(|it| !it.is_open)
    }

    /// The indexes of those that have to be merged.
    pub fn namesakes(&self, source: Source, children: &[String]) -> Result<Vec<u64>, Refusal> {
        let (id, legacy) = self.legacy(source)?;
        let is_taken = |child: &str| legacy.awaits(child) && self.has_child(id, child);
        Ok((0..).zip(children).filter(|(_, child)| is_taken(child)).map(|it| it.0).collect())
    }

    pub fn adopt_child(&mut self, source: Source, orphan: Orphan) -> Result<(), Refusal> {
        let Some((address, orphan, span)) = self.receive(source, orphan)? else { return Ok(()) };
        let (Orphan { name, min, end, time, shares }, family) = (orphan, address.family);
        if self.has_child(family, &name) {
            return Err(Refusal::Invalid(format!("child {name} has to be merged here")));
        }
        // A row with no message has no time, and would take its leases along as idle.
        let is_leased = shares.values().any(|share| !share.leases.is_empty());
        let min = if is_leased { min.min(end.saturating_sub(1)) } else { min };
        let row = Inherited { min, end, span, time };
        self.log(Change::ChildInherited { family, child: name, row });
        for (group, Share { next, leases, .. }) in shares {
            let step = Step { next, leases, former: Some(0), ..address.step(&group) };
            self.log(Change::ChildStep(step.into()));
        }
        self.offer_anew(&address);
        Ok(())
    }

    /// No further graft goes before this offset of the child.
    pub fn grafted_up_to(&self, address: &Address) -> u64 {
        self.last_graft(address).map_or(0, |last| last.before)
    }

    /// `befores` has, for each message, the offset of the child's first own message that is newer.
    pub fn graft(&mut self, source: Source, scion: &Scion, befores: &[u64]) -> Result<(), Refusal> {
        let (family, legacy) = self.legacy(source)?;
        let last = self.last_graft(&self.orphan_address(family, source, &scion.child)?);
        let messages = scion.messages.iter().zip(befores);
        let new = messages.filter(|(it, _)| last.is_none_or(|last| last.from < it.offset));
        let grafts = Vec::from_iter(new.map(|(message, &before)| Graft {
            before: last.map_or(before, |last| last.before.max(before)),
            from: message.offset,
            home: legacy.rehome(family, message.home),
        }));
        if legacy.awaits(&scion.child) && !grafts.is_empty() {
            self.log(Change::ChildGrafted { family, child: scion.child.clone(), grafts });
        }
        Ok(())
    }

    /// For a child whose messages are all grafted.
    pub fn merge_child(&mut self, source: Source, orphan: Orphan) -> Result<(), Refusal> {
        let Some((address, orphan, (_, last))) = self.receive(source, orphan)? else {
            return Ok(());
        };
        let Orphan { name: child, min, end, time, shares } = orphan;
        let namesake = Namesake { min, end, time, last, shares }.into();
        self.log(Change::ChildMerged { family: address.family, child, namesake, time: self.time });
        self.offer_anew(&address);
        Ok(())
    }

    /// With its leases at home here, and the span of its copies. `None` if it has come before.
    fn receive(&self, source: Source, mut orphan: Orphan) -> Result<Option<Received>, Refusal> {
        let (id, legacy) = self.legacy(source)?;
        let address = self.orphan_address(id, source, &orphan.name)?;
        if orphan.min > orphan.end {
            return Err(Refusal::Invalid(format!("child {} ends before it begins", orphan.name)));
        }
        let leases = orphan.shares.values_mut().flat_map(|share| &mut share.leases);
        leases.for_each(|lease| lease.home = legacy.rehome(id, lease.home));
        let span = (legacy.position, self.appended().saturating_sub(1).max(legacy.position));
        Ok(legacy.awaits(&orphan.name).then_some((address, orphan, span)))
    }

    fn last_graft(&self, address: &Address) -> Option<Graft> {
        self.family_of(address)?.last_graft(address.name())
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
