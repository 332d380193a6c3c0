//! The broker at one moment, for work that grows with the state and so runs off the ordering path.
//!
//! Whatever walks all topics, groups or offsets is a method of [`View`], and not of [`Broker`].

use std::ops::Deref;

use apogee_store::append_cbor;

use crate::Broker;

/// It has the state, the offsets that are not logged yet, and the figures. It knows no members.
pub struct View(Broker);

impl Broker {
    /// This costs the same however large the state is.
    pub fn view(&self) -> View {
        View(Self {
            role: self.role,
            is_disk_full: self.is_disk_full,
            space: self.space.clone(),
            unlogged_offsets: self.unlogged_offsets.clone(),
            pulls: self.pulls.clone(),
            figures: self.figures.clone(),
            ..Self::with_state(self.settings.clone(), self.state.clone(), self.appended())
        })
    }
}

impl View {
    /// The content of a checkpoint at [`appended`](Broker::appended).
    pub fn snapshot(&self) -> Vec<u8> {
        // Millions of children would otherwise be held three times while the buffer grows.
        let packed: usize = self.state.all_families().map(|(_, it)| it.table.bytes()).sum();
        let mut bytes = Vec::with_capacity(packed + packed / 16);
        append_cbor(&self.state, &mut bytes);
        bytes
    }
}

impl Deref for View {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.0
    }
}
