//! What a group has been handed of a child, and has not finished.

use std::ops::Range;

use apogee_store::{Millis, QueueKey};
use minicbor::{Decode, Encode};

use crate::pages::SortedMap;

#[derive(Clone, Default, Encode, Decode)]
#[rustfmt::skip]
pub(crate) struct Flight {
    /// By offset.
    #[n(0)] pub leases: Vec<ChildLease>,
    /// The hash of the last pop's attempt id.
    #[n(1)] pub attempt: Option<u64>,
    #[cbor(n(2), default)] pub ahead: Ahead,
}

/// What a group was handed beyond its place, because it was further in one part of a merged child than
/// in the other. By first offset, each stretch has its end and the length of all later ones.
#[derive(Clone, Default, Encode, Decode)]
#[cbor(transparent)]
pub(crate) struct Ahead(#[cbor(n(0), with = "crate::pages::map")] SortedMap<u64, (u64, u64)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub struct ChildLease {
    #[n(0)] pub offset: u64,
    /// The queue and offset of the message, or of the dead letter that goes out in its place.
    #[n(1)] pub home: (QueueKey, u64),
    #[n(2)] pub pop_time: Millis,
    #[n(3)] pub deadline: Millis,
    #[n(4)] pub earlier_deliveries: u32,
    #[n(5)] pub failures: u32,
    /// A consumer has it, so it counts as delivered when its time ends.
    #[n(6)] pub is_out: bool,
    /// Its consumer has set another deadline since this delivery, as one does that has failed.
    #[n(7)] pub was_extended: bool,
    /// And it has said that it will not acknowledge this delivery.
    #[n(8)] pub is_given_back: Option<bool>,
}

impl ChildLease {
    pub(crate) fn waiting(offset: u64, home: (QueueKey, u64)) -> Self {
        let (pop_time, deadline, earlier_deliveries, failures, is_out, was_extended) =
            Default::default();
        Self {
            offset,
            home,
            pop_time,
            deadline,
            earlier_deliveries,
            failures,
            is_out,
            was_extended,
            is_given_back: None,
        }
    }
}

impl Flight {
    /// Replaces any lease of its offset.
    pub(super) fn put(&mut self, lease: ChildLease) {
        match self.leases.binary_search_by_key(&lease.offset, |it| it.offset) {
            Ok(index) => self.leases[index] = lease,
            Err(index) => self.leases.insert(index, lease),
        }
    }
}

impl Ahead {
    pub fn count(&self) -> u64 {
        self.0.get_min().map_or(0, |(first, (end, later))| end - first + later)
    }

    pub fn end(&self) -> u64 {
        self.0.get_max().map_or(0, |(_, (end, _))| *end)
    }

    pub fn contains(&self, offset: u64) -> bool {
        self.0.get_prev(&offset).is_some_and(|(_, (end, _))| offset < *end)
    }

    /// The first run of offsets from this one on that are in no stretch.
    pub fn gap_from(&self, offset: u64) -> Range<u64> {
        let start = self.0.get_prev(&offset).map_or(offset, |(_, (end, _))| offset.max(*end));
        start..self.0.get_next(&start).map_or(u64::MAX, |(first, _)| *first)
    }

    pub(super) fn drop_below(&mut self, offset: u64) {
        while let Some((first, stretch)) = self.0.get_min().copied().filter(|it| it.0 < offset) {
            self.0.remove(&first);
            self.0.extend((offset < stretch.0).then_some((offset, stretch)));
        }
    }
}

/// Of offsets that ascend.
impl FromIterator<u64> for Ahead {
    fn from_iter<Offsets: IntoIterator<Item = u64>>(offsets: Offsets) -> Self {
        let mut stretches = Vec::<Range<u64>>::new();
        for offset in offsets {
            match stretches.last_mut().filter(|last| last.end == offset) {
                Some(last) => last.end += 1,
                None => stretches.push(offset..offset + 1),
            }
        }
        let counted = stretches.into_iter().rev().scan(0, |later, Range { start, end }| {
            Some((start, (end, std::mem::replace(later, *later + end - start))))
        });
        Self(counted.collect())
    }
}
