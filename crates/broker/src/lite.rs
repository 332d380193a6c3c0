//! Light queues: named queues that show messages which are stored once, in an ordinary topic.
//!
//! The children of a lite topic are light queues whose groups subscribe to them one by one, and pop
//! them in order. Any light queue can also be pulled or popped by its name.

mod adoption;
mod attributes;
mod crossing;
mod dispatch;
mod expiry;
mod import;
mod listeners;
mod offer;
mod orphans;
mod pop;
mod pulls;
mod reports;
mod settle;
mod stowing;
mod subscribe;

use std::ops::Range;

use apogee_protocol::lite::{self, Name};
use apogee_store::{Millis, QueueKey, TopicId};
pub(crate) use attributes::{check_expiration, check_group_attribute};
pub use crossing::Caution;
pub use dispatch::CHILDREN_MAX;
pub(crate) use dispatch::check_wishes;
pub use expiry::{Stale, Survey};
pub(crate) use listeners::Listeners;
pub use listeners::{Displaced, ListenerReport};
pub use offer::ChildOffer;
pub use orphans::{Kept, Orphan, Scion};
pub use pop::{ChildClaim, ChildPlan, ChildPop, Outcome};
pub(crate) use pulls::Pulls;
pub use reports::ChildLag;
pub use stowing::{Absent, RowKey};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::state::Change;
pub use crate::state::lite::{Child, ChildLease, Cut, Graft, Lineage, Merges};
use crate::state::lite::{Family, PLAIN, Step};
use crate::{Broker, Event, Now, Refusal};

/// Pairs of a light queue and a group that has a place in it.
const PLACES_MAX: u64 = 50_000_000;

/// Stands for a topic whose queues are listeners, so that they can be waited on as any queue is.
const LISTENERS: TopicId = TopicId(u32::MAX - 1);
/// Those who wait for a light queue by name share this many signals.
const SIGNALS: u64 = 1 << 16;

/// A light queue, whether or not it exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub(crate) family: TopicId,
    /// The whole name, as messages have it.
    pub queue: String,
    /// Where the name within the family begins.
    start: usize,
}

/// What a group finds in a light queue that it names.
pub struct Standing {
    pub address: Address,
    pub child: Child,
    /// The first offset that it has not finished.
    pub offset: Option<u64>,
}

impl Address {
    fn new(family: TopicId, name: Name) -> Self {
        let (queue, Name::Child { child: own, .. } | Name::Plain(own)) = (name.to_string(), name);
        Self { family, start: queue.len() - own.len(), queue }
    }

    /// Without the prefix and the parent.
    pub fn name(&self) -> &str {
        &self.queue[self.start..]
    }

    /// What to wait on for it to change.
    pub fn signal(&self) -> QueueKey {
        signal(self.family, self.name())
    }

    pub fn is_child(&self) -> bool {
        self.family != PLAIN
    }

    pub fn parent(&self) -> Option<&str> {
        self.is_child().then(|| &self.queue[lite::PREFIX.len() + 1..self.start - 1])
    }

    fn step(&self, group: &str) -> Step {
        Step {
            family: self.family,
            child: self.name().into(),
            group: group.into(),
            ..Step::default()
        }
    }
}

#[inline]
fn signal(family: TopicId, name: &str) -> QueueKey {
    let hash = xxh3_64_with_seed(name.as_bytes(), family.0.into());
    QueueKey { topic: PLAIN, queue: (hash % SIGNALS) as u32 }
}

/// A device's group exists without being made, and has the default settings.
fn is_device(group: &str) -> bool {
    group.starts_with(lite::PREFIX)
}

impl Broker {
    /// An ordinary topic that has such a name from before there were light queues keeps it.
    #[inline]
    pub fn is_light_name(&self, topic: &str) -> bool {
        topic.starts_with(lite::PREFIX) && self.state.topic(topic).is_none()
    }

    /// A child is there only if its parent is.
    pub fn address(&self, queue: &str) -> Result<Address, Refusal> {
        lite::check_light(queue)?;
        match Name::parse(queue) {
            Some(name @ Name::Child { parent, .. }) => {
                Ok(Address::new(self.topic_id(parent)?, name))
            }
            name => Ok(Address::new(PLAIN, name.unwrap_or(Name::Plain(queue)))),
        }
    }

    /// All of its numbers are zero if it does not exist.
    pub fn child(&self, address: &Address) -> Child {
        self.family_of(address).and_then(|it| it.child(address.name())).unwrap_or_default()
    }

    /// They tell where the messages of the [`child`](Self::child) of the same moment are.
    pub fn merges(&self, address: &Address) -> Merges {
        self.merges_of(address).cloned().unwrap_or_default()
    }

    pub fn is_merged(&self, address: &Address) -> bool {
        self.merges_of(address).is_some()
    }

    /// For a group that is to read the queue.
    pub fn standing(&mut self, group: &str, queue: &str) -> Result<Standing, Refusal> {
        let address = self.readable_address(group, queue)?;
        let offset = self.child_offset(&address, group);
        Ok(Standing { child: self.child(&address), address, offset })
    }

    /// A closed broker hands out nothing that its heir would hand out again.
    pub fn check_served(&self, group: &str, address: &Address) -> Result<(), Refusal> {
        if self.withholds(group, address.family) { Err(self.retiring()) } else { Ok(()) }
    }

    pub fn child_count(&self, topic: TopicId) -> u64 {
        self.state.family(topic).map_or(0, |family| family.tally.children)
    }

    /// The first offset that the group has not finished.
    pub fn child_offset(&self, address: &Address, group: &str) -> Option<u64> {
        self.family_of(address)?.unfinished(address.name(), group)
    }

    /// An offset past the end counts as the end, so that it skips nothing that is yet to come.
    pub fn commit_child(&mut self, group: &str, queue: &str, offset: u64) -> Result<(), Refusal> {
        let Standing { address, child, offset: old } = self.standing(group, queue)?;
        let ends_former = self.former_end(&address, group).is_some_and(|former| former != offset);
        let offset = self.meant_by_puller(&address, group, offset).min(child.end);
        let next = Some(offset);
        // Nothing would ever expire a place in a child that is gone.
        if (next != old || ends_former) && (child.end > 0 || !address.is_child()) {
            self.check_unsealed(address.family)?;
            self.check_room_for_place(old)?;
            let keeps_ahead = (next >= old && self.is_merged(&address)).then_some(true);
            self.log_step(
                &address,
                Step { next, is_seek: true, keeps_ahead, ..address.step(group) },
            );
        }
        self.confirm_pull(&address, group, offset);
        Ok(())
    }

    /// Lets a group go on past messages that are gone from the middle of a queue.
    pub fn skip_child(&mut self, address: &Address, group: &str, gap: Range<u64>, now: Now) {
        let unhanded = self.unhanded(address, group);
        let gap = gap.start..gap.end.min(unhanded.end);
        if unhanded.start == gap.start && !gap.is_empty() {
            let missed = Some((gap.end - gap.start, now.time));
            self.log_step(address, Step { next: Some(gap.end), missed, ..address.step(group) });
        }
    }

    /// Whether the message at this offset of an ordinary queue has yet to expire.
    pub fn keeps(&self, (queue, offset): (QueueKey, u64)) -> bool {
        self.state.queue(queue).is_some_and(|queue| offset >= queue.min)
    }

    /// Whether a message that is gone shows that all before it in the queue are.
    pub fn expires_in_order(&self, address: &Address, child: &Child) -> bool {
        self.state.holes.as_ref().is_none_or(|holes| holes.is_empty())
            && (address.family != PLAIN || child.topic.is_some())
            && !self.is_merged(address)
    }

    /// It grows with the work that light queues add to a replay.
    pub fn light_changes(&self) -> u64 {
        self.state.lite.changes
    }

    /// What deleted topics have left, which may take long to free.
    pub fn take_discarded(&mut self) -> Option<impl Send + use<>> {
        let discarded = &mut self.state.lite.discarded;
        (!discarded.is_empty()).then(|| std::mem::take(discarded))
    }

    fn family_of(&self, address: &Address) -> Option<&Family> {
        self.state.family(address.family)
    }

    fn merges_of(&self, address: &Address) -> Option<&Merges> {
        self.family_of(address)?.merges.get(address.name())
    }

    /// The first run of offsets that the group has not been handed.
    fn unhanded(&self, address: &Address, group: &str) -> Range<u64> {
        let (name, family) = (address.name(), self.family_of(address));
        family.map_or(0..0, |it| it.unhanded((name, it.child(name).unwrap_or_default()), group))
    }

    fn readable_address(&mut self, group: &str, queue: &str) -> Result<Address, Refusal> {
        self.require_level_2("a light queue")?;
        let address = self.address(queue)?;
        match address.parent() {
            Some(parent) if !is_device(group) => drop(self.readable_topic(group, parent)?),
            parent => {
                self.check_readable()?;
                parent.map(|parent| self.topic_open_to_readers(parent)).transpose()?;
                if is_device(group) {
                    lite::check_light(group)?;
                } else {
                    self.check_may_consume(group, queue)?;
                }
            }
        }
        Ok(address)
    }

    fn check_room_for_place(&self, old: Option<u64>) -> Result<(), Refusal> {
        let places = self.state.lite.places + u64::from(old.is_none());
        Refusal::check_limit(places as usize, PLACES_MAX as usize, "places in light queues")
    }

    /// Tells whoever waits for the queue, unless the step only takes messages or leaves some out.
    fn log_step(&mut self, address: &Address, step: Step) {
        let (group, is_taking) =
            (step.group.clone(), step.next.is_some() && !step.leases.is_empty());
        let is_settling = step.settled.is_some();
        self.log(Change::ChildStep(step.into()));
        let flight = self.family_of(address).and_then(|it| it.flight(address.name(), &group));
        let deadlines = flight.iter().flat_map(|it| &it.leases).map(|lease| lease.deadline);
        let free_at: Option<Millis> = deadlines.max().filter(|_| is_settling);
        if !is_taking {
            self.announce(Event::Released(address.signal()));
            if let Some(parent) = address.parent() {
                self.rouse((parent, Some(&group)), address.name(), free_at);
            }
        }
    }

    /// Has the child looked at again by those who hold it, in one group or in all. That is no use
    /// before `free_at`.
    fn rouse(&mut self, groups: (&str, Option<&str>), child: &str, free_at: Option<Millis>) {
        let (end, events) = (self.batch.end(), &mut self.events);
        self.listeners.rouse(groups, child, free_at, |number| {
            events.push_back((end, Event::Released(QueueKey { topic: LISTENERS, queue: number })));
        });
    }
}
