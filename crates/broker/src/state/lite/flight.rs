//! What a group has been handed of a child, and has not finished.

use apogee_store::{Millis, QueueKey};
use minicbor::{Decode, Encode};

use crate::pages::SortedMap;

/// The leases that a merge of two children makes count from here, so that no message of the child has
/// the offset of one.
pub(crate) const MERGED: u64 = 1 << 40;
/// Room for any batch.
const MERGED_AT_HAND: usize = 128;

#[derive(Clone, Default, Encode, Decode)]
#[rustfmt::skip]
pub(crate) struct Flight {
    /// By offset.
    #[n(0)] pub leases: Vec<ChildLease>,
    /// The hash of the last pop's attempt id.
    #[n(1)] pub attempt: Option<u64>,
    /// The merged leases behind those. No pop or acknowledgement looks here, since there may be a million.
    #[cbor(n(2), with = "crate::pages::map", default)] pub behind: SortedMap<u64, ChildLease>,
}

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
    pub fn len(&self) -> usize {
        self.leases.len() + self.behind.len()
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = &ChildLease> {
        self.leases.iter().chain(self.behind.values())
    }

    /// Replaces any lease of its offset.
    pub(super) fn put(&mut self, lease: ChildLease) {
        if self.behind.get_min().is_some_and(|(first, _)| *first <= lease.offset) {
            self.behind.insert(lease.offset, lease);
            return;
        }
        match self.leases.binary_search_by_key(&lease.offset, |it| it.offset) {
            Ok(index) => self.leases[index] = lease,
            Err(index) => self.leases.insert(index, lease),
        }
    }

    pub(super) fn drop_below(&mut self, offset: u64) {
        self.leases.retain(|lease| lease.offset >= offset);
        match offset {
            u64::MAX => self.behind.clear(),
            _ => _ = crate::pages::remove_range(&mut self.behind, ..offset),
        }
    }

    /// To be called after each change.
    pub(super) fn move_up(&mut self) {
        let room = self.leases.partition_point(|lease| lease.offset < MERGED) + MERGED_AT_HAND;
        let surplus = self.leases.drain(room.min(self.leases.len())..);
        self.behind.extend(surplus.map(|lease| (lease.offset, lease)));
        while self.leases.len() < room
            && let Some((offset, lease)) = self.behind.get_min().copied()
        {
            self.behind.remove(&offset);
            self.leases.push(lease);
        }
    }
}
