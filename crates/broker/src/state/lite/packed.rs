//! A sorted map for millions of short keys. Entries lie back to back in copy-on-write pages, and each
//! holds only what its key adds to the one before. A checkpoint takes the pages as they are.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use apogee_store::{Attic, prefetch};
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use smallvec::SmallVec;

use super::page::Page;
use super::shelves::{Search, Separator, Shelves};

/// A page is split when it has more.
const PAGE_BYTES: usize = Attic::PIECE_BYTES_MAX;
/// A page grows in steps of this many bytes, and not by doubling.
const GROWTH_BYTES: usize = 96;
const HEADER_BYTES: usize = 4;

/// Keys have under 4,096 bytes, and values under 256.
#[derive(Clone, Default)]
pub(crate) struct Packed {
    pages: Shelves,
    bytes: usize,
}

#[derive(Clone)]
struct Entry<'a> {
    /// How many bytes its key shares with the one before.
    shared: usize,
    suffix: &'a [u8],
    value: &'a [u8],
    span: Range<usize>,
}

/// Where a key is or belongs.
struct Spot<'a> {
    /// What it shares with the key before.
    shared: usize,
    /// The first entry that is not less, and what it shares with that.
    next: Option<(Entry<'a>, usize)>,
    is_found: bool,
}

#[inline]
fn entry_at(page: &[u8], start: usize) -> Option<Entry<'_>> {
    let (header, rest) = page.get(start..)?.split_first_chunk()?;
    let header = u32::from_be_bytes(*header) as usize;
    let (suffix, rest) = rest.split_at_checked(header >> 8 & 0xFFF)?;
    let value = rest.get(..header & 0xFF)?;
    let span = start..start + HEADER_BYTES + suffix.len() + value.len();
    Some(Entry { shared: header >> 20, suffix, value, span })
}

#[inline]
fn push(output: &mut Patch, shared: usize, suffix: [&[u8]; 2], value: &[u8]) {
    let header = shared << 20 | (suffix[0].len() + suffix[1].len()) << 8 | value.len();
    for part in [&(header as u32).to_be_bytes(), suffix[0], suffix[1], value] {
        output.extend_from_slice(part);
    }
}

/// Copies in bulk, which `Vec::splice` does not.
#[inline]
fn splice(page: &mut Vec<u8>, replaced: Range<usize>, patch: &[u8]) {
    let (old, length) = (page.len(), page.len() + patch.len() - replaced.len());
    if length > page.capacity() {
        page.reserve_exact(length.next_multiple_of(GROWTH_BYTES) - old);
    }
    if length != old {
        page.resize(length.max(old), 0);
        page.copy_within(replaced.end..old, replaced.start + patch.len());
        page.truncate(length);
    }
    page[replaced.start..][..patch.len()].copy_from_slice(patch);
}

#[inline]
fn common(one: &[u8], other: &[u8]) -> usize {
    one.iter().zip(other).take_while(|(left, right)| left == right).count()
}

/// Compares no byte twice, and puts no key together.
#[inline]
fn find<'a>(page: &'a [u8], key: &[u8]) -> Spot<'a> {
    prefetch(page);
    let (mut shared, mut start) = (0, 0);
    while let Some(entry) = entry_at(page, start) {
        start = entry.span.end;
        if entry.shared < shared {
            return Spot { shared, next: Some((entry.clone(), entry.shared)), is_found: false };
        } else if entry.shared == shared {
            let more = common(entry.suffix, &key[shared..]);
            let order = entry.suffix.get(more).cmp(&key.get(shared + more));
            if order.is_ge() {
                let next = Some((entry, shared + more));
                return Spot { shared, next, is_found: order.is_eq() };
            }
            shared += more;
        }
    }
    Spot { shared, next: None, is_found: false }
}

/// Shows `visit` each entry with its whole key.
fn walk<T>(page: &[u8], mut visit: impl FnMut(&[u8], &Entry) -> ControlFlow<T>) -> ControlFlow<T> {
    let (mut key, mut start) = (SmallVec::<[u8; 128]>::new(), 0);
    while let Some(entry) = entry_at(page, start) {
        key.truncate(entry.shared);
        key.extend_from_slice(entry.suffix);
        visit(&key, &entry)?;
        start = entry.span.end;
    }
    ControlFlow::Continue(())
}

type Patch = SmallVec<[u8; 128]>;

impl Packed {
    /// About what a checkpoint takes for it.
    pub fn bytes(&self) -> usize {
        self.bytes + self.pages.len() * size_of::<Separator>()
    }

    #[inline]
    pub fn get<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let page = self.pages.page(self.pages.find(key)?).rows();
        let spot = find(&page, key);
        read(spot.next.filter(|_| spot.is_found)?.0.value)
    }

    #[inline]
    pub fn search<'a>(&'a self, key: &'a [u8]) -> Option<Search<'a>> {
        self.pages.search(key)
    }

    /// From the one where the key is or belongs, each with a key that leads to it.
    #[inline]
    pub fn pages_from(
        &self,
        key: &[u8],
    ) -> impl Iterator<Item = &(Separator, Arc<Page>)> + use<'_> {
        self.pages.from(key)
    }

    /// `new` must have the rows of `old`. It does nothing if that page has changed or gone.
    pub fn replace(&mut self, key: &[u8], old: &Arc<Page>, new: &Arc<Page>) {
        let place = self.pages.find(key).filter(|at| Arc::ptr_eq(self.pages.page(*at), old));
        place.into_iter().for_each(|place| *self.pages.page_mut(place) = new.clone());
    }

    /// Sets the key to what `change` makes of its value.
    #[inline]
    pub fn update<V: AsRef<[u8]>>(&mut self, key: &[u8], change: impl FnOnce(Option<&[u8]>) -> V) {
        let Some(place) = self.pages.find(key) else {
            self.pages.insert(&[], Page::new(Vec::new(), true));
            return self.update(key, change);
        };
        let page = Arc::make_mut(self.pages.page_mut(place)).rows_mut();
        let (Spot { shared, next, is_found }, mut patch) = (find(page, key), Patch::new());
        let value = change(next.as_ref().filter(|_| is_found).map(|(entry, _)| entry.value));
        push(&mut patch, shared, [&key[shared..], &[]], value.as_ref());
        if let Some((entry, common)) = next.as_ref().filter(|_| !is_found) {
            push(&mut patch, *common, [&entry.suffix[common - entry.shared..], &[]], entry.value);
        }
        let replaced = next.map_or(page.len()..page.len(), |(entry, _)| entry.span);
        self.bytes = self.bytes + patch.len() - replaced.len();
        splice(page, replaced, &patch);
        if let Some((separator, upper, growth)) =
            (page.len() > PAGE_BYTES).then(|| split(page)).flatten()
        {
            self.bytes += growth;
            self.pages.insert(&separator, Page::new(upper, true));
        }
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, key: &[u8]) -> bool {
        let Some(place) = self.pages.find(key) else { return false };
        let page = Arc::make_mut(self.pages.page_mut(place)).rows_mut();
        let Spot { next: Some((gone, _)), is_found: true, .. } = find(page, key) else {
            return false;
        };
        let (mut replaced, mut patch) = (gone.span.clone(), Patch::new());
        if let Some(next) = entry_at(page, replaced.end).filter(|next| next.shared > gone.shared) {
            let inherited = &key[gone.shared..next.shared];
            push(&mut patch, gone.shared, [inherited, next.suffix], next.value);
            replaced.end = next.span.end;
        }
        self.bytes = self.bytes + patch.len() - replaced.len();
        splice(page, replaced, &patch);
        if page.is_empty() {
            self.pages.remove(place);
        } else if page.len() + 2 * GROWTH_BYTES < page.capacity() {
            page.shrink_to_fit();
        }
        true
    }

    /// Shows `visit` the entries from `first` on, in order.
    pub fn visit_from<T>(
        &self,
        first: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> ControlFlow<T>,
    ) -> Option<T> {
        let mut has_begun = false;
        let outcome = self.pages.from(first).try_for_each(|(_, page)| {
            walk(&page.rows(), |key, entry| {
                has_begun = has_begun || key >= first;
                if has_begun { visit(key, entry.value) } else { ControlFlow::Continue(()) }
            })
        });
        outcome.break_value()
    }
}

/// Takes off the upper half. Returns its separator, its bytes, and how many of those are new.
fn split(page: &mut Vec<u8>) -> Option<(Vec<u8>, Vec<u8>, usize)> {
    let found = walk(page, |key, entry| {
        if entry.span.start < page.len() / 2 {
            return ControlFlow::Continue(());
        }
        let mut first = Patch::new();
        push(&mut first, 0, [key, &[]], entry.value);
        let upper = [&first, &page[entry.span.end..]].concat();
        ControlFlow::Break((key[..=entry.shared].to_vec(), upper, entry.span.start))
    });
    let (separator, upper, start) = found.break_value()?;
    let growth = start + upper.len() - page.len();
    // An allocator may keep all of a block that is merely shrunk.
    *page = page[..start].to_vec();
    Some((separator, upper, growth))
}

impl<C> Encode<C> for Packed {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        encoder.map(self.pages.len() as u64)?;
        self.pages
            .from(&[])
            .try_for_each(|(first, page)| encoder.bytes(&first.to_vec())?.bytes(&page.rows())?.ok())
    }
}

impl<C> Decode<'_, C> for Packed {
    fn decode(decoder: &mut Decoder<'_>, _: &mut C) -> Result<Self, decode::Error> {
        let mut packed = Self::default();
        for _ in 0..decoder.map()?.unwrap_or(0) {
            let (separator, page) = (decoder.bytes()?, decoder.bytes()?);
            packed.bytes += page.len();
            packed.pages.insert(separator, Page::new(page.to_vec(), false));
        }
        Ok(packed)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn get(packed: &Packed, key: &[u8]) -> Option<Vec<u8>> {
        packed.get(key, |value| Some(value.into()))
    }

    fn listed(packed: &Packed, first: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut all = Vec::new();
        packed.visit_from(first, |key, value| {
            all.push((key.into(), value.into()));
            ControlFlow::<()>::Continue(())
        });
        all
    }

    #[test]
    fn keys_are_found_on_many_shelves_as_those_come_and_go() {
        let key = |number: u32| format!("{:05}", number * 7919 % 20_000).into_bytes();
        let mut packed = Packed::default();
        for round in 0..2 {
            (0..20_000).for_each(|number| packed.update(&key(number), |_| [number as u8; 40]));
            assert!(packed.pages.len() > 1000);
            assert!(listed(&packed, b"1").iter().map(|it| &it.0).is_sorted());
            assert_eq!(listed(&packed, b"1").len(), 10_000);
            for number in 0..20_000 - round {
                assert_eq!(get(&packed, &key(number)), Some(vec![number as u8; 40]));
                assert!(packed.remove(&key(number)));
            }
            assert_eq!(listed(&packed, &[]).len(), round as usize);
        }
    }

    #[test]
    fn it_is_a_sorted_map_and_a_clone_stays_as_it_was() {
        for seed in 0..12 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut packed, mut model) = (Packed::default(), BTreeMap::<Vec<u8>, Vec<u8>>::new());
            for round in 0..6 {
                let (clone, before) = (packed.clone(), model.clone());
                for _ in 0..500 {
                    let length = if random.u8(..50) == 0 { 1500 } else { random.usize(1..7) };
                    let key: Vec<_> = (0..length).map(|_| random.u8(..3)).collect();
                    assert_eq!(get(&packed, &key).as_ref(), model.get(&key));
                    if random.u8(..4) < [1, 3][round % 2] {
                        assert_eq!(packed.remove(&key), model.remove(&key).is_some());
                    } else {
                        let value = vec![random.u8(..); random.usize(..30)];
                        let old = model.insert(key.clone(), value.clone());
                        packed.update(&key, |found| {
                            assert_eq!(found, old.as_deref());
                            value
                        });
                    }
                }
                assert_eq!(listed(&clone, &[]), Vec::from_iter(before));
                let restored: Packed =
                    minicbor::decode(&apogee_store::encode_cbor(&packed)).unwrap();
                assert_eq!(restored.bytes(), packed.bytes());
                let first = vec![random.u8(..3), random.u8(..3)];
                let rest = model.range(first.clone()..).map(|(key, it)| (key.clone(), it.clone()));
                assert_eq!(listed(&restored, &first), Vec::from_iter(rest));
            }
            model.keys().for_each(|key| assert!(packed.remove(key)));
            assert_eq!(packed.bytes(), 0);
        }
    }
}
