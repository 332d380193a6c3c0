//! Where the messages of a merged child are. Offsets in the log never change, so a merge numbers the
//! child's messages anew, and lists where those of its namesake go between them.

use apogee_store::QueueKey;
use minicbor::{Decode, Encode};

use crate::pages::SortedMap;

/// A message that has come from the namesake.
#[derive(Clone, Copy, Debug, Encode, Decode)]
#[rustfmt::skip]
pub struct Graft {
    /// The offset of the child's first own message that follows it.
    #[n(0)] pub(crate) before: u64,
    /// Its offset in the namesake.
    #[n(1)] pub(crate) from: u64,
    #[n(2)] pub home: (QueueKey, u64),
}

/// In their order, by their index.
pub(crate) type Grafts = SortedMap<u64, Graft>;

#[derive(Clone, Debug, Encode, Decode)]
#[rustfmt::skip]
pub(crate) struct Merge {
    /// The offset of the first message of both.
    #[n(0)] pub base: u64,
    /// The child's offsets before the merge.
    #[n(1)] pub own_min: u64,
    #[n(2)] pub own_end: u64,
    #[cbor(n(3), with = "crate::pages::map")] pub grafts: Grafts,
}

/// Those of one child, the oldest first.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[cbor(transparent)]
pub struct Merges(#[n(0)] pub(crate) Vec<Merge>);

#[derive(Clone, Copy)]
pub enum Lineage {
    /// It had this offset in the child.
    Own(u64),
    Grafted(Graft),
}

impl Merge {
    pub fn end(&self) -> u64 {
        self.base + (self.own_end - self.own_min) + self.grafts.len() as u64
    }

    /// Whether this offset can only be from before the merge.
    pub fn has_replaced(&self, offset: u64) -> bool {
        offset <= self.own_end && self.own_end < self.base
    }

    /// The new offset of the child's first own message from this one on.
    pub fn of_own(&self, offset: u64) -> u64 {
        let offset = offset.clamp(self.own_min, self.own_end);
        self.base + (offset - self.own_min) + self.count(|_, graft| graft.before <= offset)
    }

    /// The same for the namesake's.
    pub fn of_grafted(&self, offset: u64) -> u64 {
        self.graft_from(offset).map_or(self.end(), |(at, _)| at)
    }

    /// The first from this offset of the namesake on, with its new offset.
    pub fn graft_from(&self, offset: u64) -> Option<(u64, Graft)> {
        let index = self.count_before(offset);
        self.grafts.get(&index).map(|graft| (self.offset_at(index, graft), *graft))
    }

    /// How many grafts were before this offset of the namesake.
    pub fn count_before(&self, offset: u64) -> u64 {
        self.count(|_, graft| graft.from < offset)
    }

    /// The new offsets of the namesake's messages, from this one on.
    pub fn grafted_from(&self, from: u64) -> impl Iterator<Item = u64> {
        let passed = self.count(|index, graft| self.offset_at(index, graft) < from);
        self.grafts.range(passed..).map(|(index, graft)| self.offset_at(*index, graft))
    }

    /// Of each offset from this one to the end of the merge.
    pub fn lineages(&self, from: u64) -> impl Iterator<Item = (u64, Lineage)> {
        let mut passed = self.count(|index, graft| self.offset_at(index, graft) < from);
        let mut grafts = self.grafts.range(passed..).peekable();
        (from.max(self.base)..self.end()).map(move |at| {
            match grafts.next_if(|(index, graft)| self.offset_at(**index, graft) == at) {
                Some((_, graft)) => {
                    passed += 1;
                    (at, Lineage::Grafted(*graft))
                }
                None => (at, Lineage::Own(self.own_min + (at - self.base - passed))),
            }
        })
    }

    fn offset_at(&self, index: u64, graft: &Graft) -> u64 {
        self.base + (graft.before.clamp(self.own_min, self.own_end) - self.own_min) + index
    }

    /// How many grafts at the front are such.
    fn count(&self, is_such: impl Fn(u64, &Graft) -> bool) -> u64 {
        let (mut low, mut high) = (0, self.grafts.len() as u64);
        while low < high {
            let middle = low.midpoint(high);
            match self.grafts.get(&middle).is_some_and(|graft| is_such(middle, graft)) {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        low
    }
}

impl Merges {
    /// An own message is in the index under the offset that this gives.
    pub fn trace(&self, mut offset: u64) -> Lineage {
        for merge in self.0.iter().rev() {
            match merge.lineages(offset).next().filter(|(at, _)| *at == offset) {
                Some((_, Lineage::Own(former))) => offset = former,
                Some((_, grafted)) => return grafted,
                None => {}
            }
        }
        Lineage::Own(offset)
    }

    /// Whether a merge began the child's offsets anew at this one.
    pub fn begin_at(&self, offset: u64) -> bool {
        self.0.last().is_some_and(|merge| merge.base == offset && merge.own_end < merge.base)
    }

    /// A lease keeps its offset through a merge, since a receipt may name it.
    pub(crate) fn of_lease(&self, offset: u64) -> u64 {
        self.0.iter().fold(offset, |offset, merge| match merge.has_replaced(offset) {
            true => merge.of_own(offset),
            false => offset.max(merge.base),
        })
    }

    /// The present offset of the message at `home`, which was stored with this one, and whether it is
    /// grafted. It walks the grafts.
    pub(crate) fn find(&self, home: (QueueKey, u64), stored: u64) -> (u64, bool) {
        self.0.iter().fold((stored, false), |(offset, is_grafted), merge| {
            match merge.grafts.iter().find(|(_, graft)| graft.home == home) {
                Some((index, graft)) => (merge.offset_at(*index, graft), true),
                None if (merge.own_min..merge.own_end).contains(&offset) => {
                    (merge.of_own(offset), is_grafted)
                }
                None => (offset, is_grafted),
            }
        })
    }
}
