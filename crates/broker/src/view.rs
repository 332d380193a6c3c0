//! The broker at one moment, for work that grows with the state and so runs off the ordering path.
//!
//! Whatever walks all topics, groups or offsets is a method of [`View`], and not of [`Broker`].

use std::io::{self, BufWriter, Write};
use std::ops::Deref;

use minicbor::encode::write::Writer;

use crate::Broker;

const PIECE_BYTES: usize = 256 << 10;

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
    /// Writes the content of a checkpoint at [`appended`](Broker::appended), and never holds it whole.
    pub fn save(&self, output: &mut dyn Write) -> io::Result<()> {
        let mut pieces = BufWriter::with_capacity(PIECE_BYTES, output);
        minicbor::encode(&self.state, Writer::new(&mut pieces)).map_err(|error| {
            error.into_write().unwrap_or_else(|| io::Error::other("the state has no CBOR form"))
        })?;
        pieces.flush()
    }

    #[expect(clippy::expect_used, reason = "a vector takes any write, and the state has a form")]
    pub fn snapshot(&self) -> Vec<u8> {
        // Millions of children would otherwise be held three times while the buffer grows.
        let packed: usize = self.state.all_families().map(|(_, it)| it.table.bytes()).sum();
        let mut bytes = Vec::with_capacity(packed + packed / 16);
        self.save(&mut bytes).expect("the state is encoded");
        bytes
    }
}

impl Deref for View {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.0
    }
}
