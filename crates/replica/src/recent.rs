//! The newest batches of the log. They are sent and applied from here, and not read back and checked.

use std::collections::VecDeque;
use std::ops::Range;

use apogee_store::replication::{Batches, Written};

/// Whoever lags further reads the files.
const BYTES_MAX: usize = 16 << 20;
/// Of what is committed, a leader keeps this much for a member that is a moment behind the others.
pub const GRACE_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct Recent {
    /// They follow each other.
    batches: VecDeque<Written>,
    bytes: usize,
}

impl Recent {
    pub fn push(&mut self, batch: Written) {
        if self.batches.back().is_some_and(|last| last.index() + 1 != batch.index()) {
            *self = Self::default();
        }
        self.bytes += batch.as_bytes().len();
        self.batches.push_back(batch);
        self.forget(u64::MAX, BYTES_MAX);
    }

    /// Drops batches below this index, while more than so many bytes are here.
    pub fn forget(&mut self, end_index: u64, kept_bytes: usize) {
        while self.bytes > kept_bytes
            && let Some(first) = self.batches.pop_front_if(|first| first.index() < end_index)
        {
            self.bytes -= first.as_bytes().len();
        }
    }

    /// The first of these, and as many more as fit in about `bytes_max`.
    pub fn get(&self, indexes: Range<u64>, bytes_max: usize) -> Option<Batches> {
        let first = indexes.start.checked_sub(self.batches.front()?.index())? as usize;
        let mut bytes = 0;
        let wanted =
            self.batches.get(first).map(|_| self.batches.range(first..))?.take_while(|it| {
                let has_room = bytes < bytes_max;
                bytes += it.as_bytes().len();
                has_room && it.index() < indexes.end
            });
        Some(Batches(wanted.cloned().collect()))
    }
}
