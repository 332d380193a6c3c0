//! Walks a stretch of a queue through a filter.

use std::ops::{ControlFlow, Range};

use apogee_filter::Filter;
use apogee_store::{Message, Patience, QueueKey, ReadError, Slot, Store};

const SLOTS_PER_LOOKUP: usize = 512;
/// Evaluating a condition costs about as much as reading this many times its length.
const READ_BYTES_PER_CONDITION_BYTE: usize = 16;

/// What is left for one reply. It keeps a selective filter from holding the event loop.
#[derive(Clone, Copy)]
pub struct Budget {
    messages: usize,
    reply_bytes: usize,
    read_bytes: usize,
    slots: usize,
    is_untouched: bool,
}

impl Budget {
    pub const REPLY_BYTES: usize = 256 << 10;

    pub fn new(messages: usize, reply_bytes: usize) -> Self {
        Self {
            messages,
            reply_bytes: reply_bytes.min(Self::REPLY_BYTES),
            read_bytes: 4 << 20,
            slots: 16_384,
            is_untouched: true,
        }
    }

    pub fn is_spent(&self) -> bool {
        self.messages == 0 || self.read_bytes == 0 || self.slots == 0
    }

    /// The first message always fits.
    fn take(&mut self, slot: &Slot) -> bool {
        let fits = self.is_untouched || slot.length as usize <= self.reply_bytes;
        self.messages = if fits { self.messages - 1 } else { 0 };
        self.reply_bytes = self.reply_bytes.saturating_sub(slot.length as usize);
        self.is_untouched = false;
        fits
    }
}

pub struct Stretch {
    pub queue: QueueKey,
    pub offsets: Range<u64>,
    /// Unless a repair made holes, an offset with no message means that a file is lost.
    pub has_holes: bool,
}

/// Shows `take` the matching messages among `offsets`, and returns the first offset not examined.
pub fn scan(
    (store, patience): (&Store, Patience),
    Stretch { queue, offsets, has_holes }: Stretch,
    filter: &Filter,
    budget: &mut Budget,
    mut take: impl FnMut(&Slot, &Message),
) -> Result<u64, ReadError> {
    let filter_cost = filter.condition_bytes() * READ_BYTES_PER_CONDITION_BYTE;
    let mut next = offsets.start;
    while next < offsets.end && !budget.is_spent() {
        let wanted = if filter.matches_all() {
            budget.messages.min(SLOTS_PER_LOOKUP)
        } else {
            SLOTS_PER_LOOKUP
        };
        let mut slots =
            store.slots(queue, next, wanted.min((offsets.end - next) as usize), patience)?;
        slots.retain(|slot| slot.offset < offsets.end);
        let end = slots.last().map_or(offsets.end, |last| last.offset + 1);
        if end - next != slots.len() as u64 && !has_holes {
            return Err(store.missing_segment().into());
        }
        next = end;
        budget.slots = budget.slots.saturating_sub(slots.len());
        slots.retain(|slot| filter.may_match(slot.tag_hash));

        let locations: Vec<_> = slots.iter().map(Slot::location).collect();
        let mut remaining = slots.iter();
        store.read(&locations, patience, |position, message| {
            let Some(slot) = remaining.find(|slot| slot.position == position) else {
                return ControlFlow::Continue(());
            };
            budget.read_bytes =
                budget.read_bytes.saturating_sub(slot.length as usize + filter_cost);
            if filter.matches(message.properties) {
                if !budget.take(slot) {
                    next = slot.offset;
                    return ControlFlow::Break(());
                }
                take(slot, message);
            }
            if budget.messages > 0 && budget.read_bytes > 0 {
                return ControlFlow::Continue(());
            }
            next = slot.offset + 1;
            ControlFlow::Break(())
        })?;
    }
    Ok(next)
}
