//! Containers for offsets of one queue, which mostly come in runs. A row holds up to 64 neighbours,
//! so the tree stays shallow, and most changes leave its shape alone.

use std::collections::VecDeque;
use std::ops::{Bound, RangeBounds, RangeInclusive};

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

use super::{Page, SortedMap};

const ROW: u64 = u64::BITS as u64;

/// An offset's row, and its bit there.
#[inline]
fn place_of(offset: u64) -> (u64, u64) {
    (offset / ROW, 1 << (offset % ROW))
}

/// A sorted map from offsets, and stored as any other.
#[derive(Clone)]
pub(crate) struct OffsetMap<V> {
    rows: SortedMap<u64, Page<Row<V>>>,
    len: usize,
}

#[derive(Clone)]
struct Row<V> {
    present: u64,
    /// One for each bit.
    entries: VecDeque<(u64, V)>,
}

impl<V> Row<V> {
    /// Where its entry is, or would be.
    #[inline]
    fn find(&self, bit: u64) -> Result<usize, usize> {
        let index = (self.present & (bit - 1)).count_ones() as usize;
        if self.present & bit != 0 { Ok(index) } else { Err(index) }
    }
}

impl<V> Default for OffsetMap<V> {
    fn default() -> Self {
        Self { rows: SortedMap::new(), len: 0 }
    }
}

impl<V: Clone> OffsetMap<V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get(&self, offset: u64) -> Option<&V> {
        let (number, bit) = place_of(offset);
        let row = &**self.rows.get(&number)?;
        Some(&row.entries[row.find(bit).ok()?].1)
    }

    pub fn contains(&self, offset: u64) -> bool {
        self.get(offset).is_some()
    }

    pub fn first(&self) -> Option<(u64, &V)> {
        self.rows.get_min()?.1.entries.front().map(|(offset, value)| (*offset, value))
    }

    pub fn range(
        &self,
        offsets: impl RangeBounds<u64> + Clone,
    ) -> impl DoubleEndedIterator<Item = (u64, &V)> + Clone {
        let row_of = |bound: Bound<&u64>, otherwise| match bound {
            Bound::Included(offset) | Bound::Excluded(offset) => offset / ROW,
            Bound::Unbounded => otherwise,
        };
        let rows = row_of(offsets.start_bound(), 0)..=row_of(offsets.end_bound(), u64::MAX);
        let entries = self.rows.range(rows).flat_map(|(_, row)| &row.entries);
        entries.filter(move |it| offsets.contains(&it.0)).map(|(offset, value)| (*offset, value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &V)> {
        self.range(..)
    }

    pub fn offsets(&self) -> impl Iterator<Item = u64> {
        self.iter().map(|(offset, _)| offset)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    pub fn insert(&mut self, offset: u64, value: V) -> Option<V> {
        let (number, bit) = place_of(offset);
        let Some(row) = self.rows.get_mut(&number).map(|row| &mut **row) else {
            self.rows
                .insert(number, Row { present: bit, entries: [(offset, value)].into() }.into());
            self.len += 1;
            return None;
        };
        match row.find(bit) {
            Ok(index) => Some(std::mem::replace(&mut row.entries[index].1, value)),
            Err(index) => {
                row.entries.insert(index, (offset, value));
                row.present |= bit;
                self.len += 1;
                None
            }
        }
    }

    pub fn remove(&mut self, offset: u64) -> Option<V> {
        let (number, bit) = place_of(offset);
        let row = &mut **self.rows.get_mut(&number)?;
        let (_, value) = row.entries.remove(row.find(bit).ok()?)?;
        row.present &= !bit;
        self.len -= 1;
        if row.present == 0 {
            self.rows.remove(&number);
        } else if row.entries.len() * 8 <= row.entries.capacity() {
            // A straggler must not keep the room of all its neighbours.
            row.entries.shrink_to_fit();
        }
        Some(value)
    }
}

impl<C, V: Clone + Encode<C>> Encode<C> for OffsetMap<V> {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        encoder.map(self.len as u64)?;
        self.iter().try_for_each(|(offset, value)| value.encode(encoder.u64(offset)?, context))
    }
}

impl<'b, C, V: Clone + Decode<'b, C>> Decode<'b, C> for OffsetMap<V> {
    fn decode(decoder: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        let mut map = Self::default();
        for pair in decoder.map_iter_with(context)? {
            let (offset, value) = pair?;
            map.insert(offset, value);
        }
        Ok(map)
    }
}

/// A sorted set of pairs of a label and an offset.
#[derive(Clone, Default)]
pub(crate) struct Labelled<L: Ord + Copy>(SortedMap<(L, u64), u64>);

impl<L: Ord + Copy> Labelled<L> {
    pub fn range(&self, labels: RangeInclusive<L>) -> impl Iterator<Item = (L, u64)> + use<'_, L> {
        let rows = self.0.range((*labels.start(), 0)..=(*labels.end(), u64::MAX));
        rows.flat_map(|(&(label, number), &bits)| {
            let without_first = |bits: &u64| Some(bits & (bits - 1)).filter(|rest| *rest != 0);
            let rests = std::iter::successors(Some(bits), without_first);
            rests.map(move |rest| (label, number * ROW + u64::from(rest.trailing_zeros())))
        })
    }

    /// Moves an offset between labels. `None` is outside the set.
    pub fn relabel(&mut self, offset: u64, old: Option<L>, new: Option<L>) {
        if old == new {
            return;
        }
        let (number, bit) = place_of(offset);
        if let Some(row) = old.map(|label| (label, number))
            && let Some(bits) = self.0.get_mut(&row)
        {
            *bits &= !bit;
            if *bits == 0 {
                self.0.remove(&row);
            }
        }
        if let Some(row) = new.map(|label| (label, number)) {
            match self.0.get_mut(&row) {
                Some(bits) => *bits |= bit,
                None => _ = self.0.insert(row, bit),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use apogee_store::encode_cbor;

    use super::*;

    #[test]
    fn both_answer_as_plain_trees_do_and_a_copy_stays_as_it_was() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let base = [0, 1 << 40, u64::MAX - 299][seed as usize % 3];
            let (mut map, mut labelled) = (OffsetMap::default(), Labelled::default());
            let (mut model, mut copy) = (BTreeMap::new(), (OffsetMap::default(), BTreeMap::new()));
            for step in 0..1500 {
                // Rows fill up, and then run empty.
                let label = (random.u32(..1000) > step).then(|| random.u8(..4));
                let offset = base + random.u64(..300);
                let (old, expected) = match label {
                    Some(label) => (map.insert(offset, label), model.insert(offset, label)),
                    None => (map.remove(offset), model.remove(&offset)),
                };
                assert_eq!(old, expected, "seed {seed}");
                labelled.relabel(offset, old, label);
                let [from, to] = [(); 2].map(|()| base + random.u64(..300));
                assert_eq!((map.get(from), map.len()), (model.get(&from), model.len()));
                if step % 50 != 0 {
                    continue;
                }
                let pairs = || model.iter().map(|(offset, label)| (*offset, label));
                assert_eq!(map.first(), pairs().next());
                assert!(map.range(from..to).eq(pairs().filter(|it| (from..to).contains(&it.0))));
                let sorted: BTreeSet<_> = pairs().map(|(offset, label)| (*label, offset)).collect();
                assert!(labelled.range(1..=2).eq(sorted.range((1, 0)..(3, 0)).copied()));
                let (earlier, stored) = (&copy.0, encode_cbor(&copy.1));
                assert_eq!(encode_cbor(earlier), stored, "seed {seed}");
                assert!(
                    minicbor::decode::<OffsetMap<u8>>(&stored).unwrap().iter().eq(earlier.iter())
                );
                copy = (map.clone(), model.clone());
            }
        }
    }

    #[test]
    fn a_straggler_keeps_little_room() {
        let mut map = OffsetMap::default();
        (0..ROW).for_each(|offset| _ = map.insert(offset, 0u8));
        (1..ROW).for_each(|offset| _ = map.remove(offset));
        assert!(map.rows[&0].entries.capacity() < 8);
    }
}
