//! Reads a light queue, and finds where its messages begin or reach a time.

use std::ops::Range;

use apogee_broker::View;
use apogee_broker::lite::{Address, Child, Kept, Lineage, Merges};
use apogee_protocol::{Properties, lite, property};
use apogee_store::{Message, Millis, Patience, Placement, Position, QueueKey, ReadError, Store};

use crate::OwnedMessage;
use crate::operations::message_in;

/// A queue whose messages may expire in any order is searched this far at a time.
const STEPS_MAX: u64 = 4096;

pub struct Found {
    pub offset: u64,
    pub position: Position,
    pub message: OwnedMessage,
}

impl Found {
    pub fn home(&self) -> (QueueKey, u64) {
        home_of(&self.message.get())
    }
}

fn home_of(message: &Message) -> (QueueKey, u64) {
    let offset = if let Placement::Queued { offset } = message.placement { offset } else { 0 };
    (message.queue, offset)
}

/// A copy of the properties that names just this place, as clients take a light offset from them.
pub fn placed_at(message: &Message, address: &Address, offset: u64) -> String {
    let mut properties = message.properties.without(&[property::LITE_TOPIC]);
    if address.is_child() {
        property::push(&mut properties, property::LITE_TOPIC, address.name());
    }
    lite::with_dispatch(Properties(&properties), &address.queue, &offset.to_string())
}

pub fn names_place(message: &Message, address: &Address, offset: u64) -> bool {
    message.light_queues().is_some_and(|mut all| all.any(|it| it == (&*address.queue, offset)))
}

/// One light queue, as it was at some moment.
pub struct Reader<'a> {
    pub store: &'a Store,
    pub patience: Patience,
    pub address: &'a Address,
    pub child: Child,
    pub merges: Merges,
}

impl<'a> Reader<'a> {
    /// It may block.
    pub fn in_view(store: &'a Store, view: &View, address: &'a Address) -> Self {
        let (child, merges) = (view.child(address), view.merges(address));
        Self { store, patience: Patience::Blocking, address, child, merges }
    }

    pub fn look<T>(
        &self,
        offset: u64,
        keep: impl Fn(&Message) -> T,
    ) -> Result<Option<(Position, T)>, ReadError> {
        let stored = match self.merges.trace(offset) {
            Lineage::Own(stored) => stored,
            Lineage::Grafted(graft) => {
                let found = message_in((self.store, self.patience), graft.home, true)?;
                return Ok(found.map(|(position, message)| (position, keep(&message.get()))));
            }
        };
        let Child { min, end, first, last, .. } = self.child;
        let guess = (offset + 1 == end).then_some(last).or((offset == min).then_some(first));
        let wanted = (&*self.address.queue, stored);
        self.store.light_message(wanted, (first..=last, guess), self.patience, keep)
    }

    /// Reads up to the first that is gone, or until `bytes` are used up. A message that cannot be read
    /// is an error only if it is the first.
    pub fn read(&self, offsets: Range<u64>, bytes: &mut usize) -> Result<Vec<Found>, ReadError> {
        let mut found = Vec::new();
        for offset in offsets {
            let (position, message) = match self.look(offset, OwnedMessage::from) {
                Ok(Some(read)) => read,
                Ok(None) => break,
                Err(ReadError::Store(_)) if !found.is_empty() => break,
                Err(error) => return Err(error),
            };
            let size = message.get().body.len() + message.get().properties.0.len();
            if size > *bytes && !found.is_empty() {
                break;
            }
            *bytes = bytes.saturating_sub(size);
            found.push(Found { offset, position, message });
        }
        Ok(found)
    }

    /// Some of the messages that are kept from `from` on, and the offset at which to go on.
    pub fn kept(
        &self,
        view: &View,
        from: u64,
        limit: usize,
    ) -> Result<(Vec<Kept>, u64), ReadError> {
        let (mut found, mut offset) = (Vec::new(), from.max(self.child.min));
        while offset < self.child.end && found.len() < limit {
            match self.look(offset, |it| (home_of(it), it.store_time))? {
                Some((_, (home, store_time))) if view.keeps(home) => {
                    found.push(Kept { offset, home, store_time });
                    offset += 1;
                }
                _ => offset = self.first_kept(view, offset + 1, Millis::MIN)?.0,
            }
        }
        Ok((found, offset))
    }

    /// The first offset from `from` on that was stored at or after the time, or else the end.
    pub fn offset_at(&self, view: &View, from: u64, time: Millis) -> Result<u64, ReadError> {
        let mut found = (from.max(self.child.min), None);
        while found.1.is_none() && found.0 < self.child.end {
            found = self.first_kept(view, found.0, time)?;
        }
        Ok(found.0)
    }

    /// The first offset from `from` on whose message has not expired and was stored at or after `time`,
    /// and that message's position. With no position, the search has come this far.
    pub fn first_kept(
        &self,
        view: &View,
        from: u64,
        time: Millis,
    ) -> Result<(u64, Option<Position>), ReadError> {
        let probe = |offset| {
            let is_kept = |it: &Message| view.keeps(home_of(it)) && it.store_time >= time;
            Ok::<_, ReadError>(self.look(offset, is_kept)?.filter(|it| it.1).map(|it| it.0))
        };
        let end = self.child.end;
        if !view.expires_in_order(self.address, &self.child) {
            let stop = end.min(from.saturating_add(STEPS_MAX));
            for offset in from..stop {
                if let Some(position) = probe(offset)? {
                    return Ok((offset, Some(position)));
                }
            }
            return Ok((stop, None));
        }
        // It is usually near, so the steps grow before they shrink.
        let (mut low, mut high, mut step) = (from, (end, None), 1);
        while low < high.0 {
            let offset = low + (step - 1).min((high.0 - low) / 2);
            match probe(offset)? {
                Some(position) => high = (offset, Some(position)),
                None => (low, step) = (offset + 1, step.saturating_mul(2)),
            }
        }
        Ok(high)
    }
}
