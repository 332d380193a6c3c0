//! Finds a page among a few hundred thousand by two searches of plain arrays. A tree's many nodes
//! would cost a send more than its page does.

use std::hint::select_unpredictable;
use std::sync::Arc;

use apogee_store::prefetch;

use super::page::Page;

/// A shelf is split when it has more pages.
const PAGES_MAX: usize = 128;
const HEAD_BYTES: usize = 16;

/// A key in a form that mostly compares as two numbers.
#[derive(Clone, Default)]
pub struct Key<Tail> {
    /// Its first bytes, padded with zeros.
    head: [u64; 2],
    head_bytes: u8,
    tail: Tail,
}

/// No key of its page is less.
pub type Separator = Key<Box<[u8]>>;

impl<'a, Tail: From<&'a [u8]>> From<&'a [u8]> for Key<Tail> {
    #[inline]
    fn from(key: &'a [u8]) -> Self {
        let ((first, tail), mut head) = (key.split_at(key.len().min(HEAD_BYTES)), [0; HEAD_BYTES]);
        head[..first.len()].copy_from_slice(first);
        let head = u128::from_be_bytes(head);
        let head = [(head >> 64) as u64, head as u64];
        Self { head, head_bytes: first.len() as u8, tail: tail.into() }
    }
}

impl<Tail: AsRef<[u8]>> Key<Tail> {
    pub fn to_vec(&self) -> Vec<u8> {
        let head = self.head().to_be_bytes();
        [&head[..self.head_bytes.into()], self.tail.as_ref()].concat()
    }

    #[inline]
    fn head(&self) -> u128 {
        u128::from(self.head[0]) << 64 | u128::from(self.head[1])
    }

    #[inline]
    fn is_at_most(&self, other: &Key<&[u8]>) -> bool {
        match self.head() == other.head() {
            true => (self.head_bytes, self.tail.as_ref()) <= (other.head_bytes, other.tail),
            false => self.head() < other.head(),
        }
    }
}

/// Sorted, and copied when a clone is written to.
type Shelf<T> = Arc<Vec<(Separator, T)>>;

/// No shelf is empty, and each has the separator of its first page.
#[derive(Clone, Default)]
pub struct Shelves(Shelf<Shelf<Arc<Page>>>);

/// The number of a shelf, and of a page on it.
pub type Place = (usize, usize);

/// The search of a shelf. Each step waits for memory, so those of a burst take turns.
pub struct Search<'a> {
    shelves: &'a Shelves,
    key: Key<&'a [u8]>,
    place: Place,
    /// From that place on. The key belongs in one of them.
    pages: &'a [(Separator, Arc<Page>)],
}

impl<'a> Search<'a> {
    /// Halves what is left. Returns false once the page is found.
    #[inline]
    pub fn narrow(&mut self) -> bool {
        let half = self.pages.len() / 2;
        if half == 0 {
            return false;
        }
        let skipped = select_unpredictable(self.pages[half].0.is_at_most(&self.key), half, 0);
        self.pages = &self.pages[skipped..][..self.pages.len() - half];
        self.place.1 += skipped;
        prefetch(&self.pages[self.pages.len() / 2].0.head);
        true
    }

    /// From the one that it has found.
    #[inline]
    pub fn pages(&self) -> impl Iterator<Item = &'a Arc<Page>> + Clone + use<'a> {
        self.shelves.onward(self.place).map(|(_, page)| page)
    }
}

impl Shelves {
    pub fn len(&self) -> usize {
        self.0.iter().map(|(_, shelf)| shelf.len()).sum()
    }

    /// `None` if the key lies before all pages.
    #[inline]
    pub fn search<'a>(&'a self, key: &'a [u8]) -> Option<Search<'a>> {
        let key = Key::from(key);
        let shelf = self.0.partition_point(|(first, _)| first.is_at_most(&key)).checked_sub(1)?;
        Some(Search { shelves: self, key, place: (shelf, 0), pages: &self.0[shelf].1 })
    }

    /// Of the page that has the key, if any has.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<Place> {
        let mut search = self.search(key)?;
        while search.narrow() {}
        Some(search.place)
    }

    #[inline]
    pub fn page(&self, (shelf, page): Place) -> &Arc<Page> {
        &self.0[shelf].1[page].1
    }

    #[inline]
    pub fn page_mut(&mut self, (shelf, page): Place) -> &mut Arc<Page> {
        &mut self.shelf_mut(shelf)[page].1
    }

    /// From the page where the key is or belongs.
    pub fn from(&self, key: &[u8]) -> impl Iterator<Item = &(Separator, Arc<Page>)> + use<'_> {
        self.onward(self.find(key).unwrap_or_default())
    }

    #[inline]
    fn onward(
        &self,
        (shelf, mut skipped): Place,
    ) -> impl Iterator<Item = &(Separator, Arc<Page>)> + Clone {
        self.0[shelf..].iter().flat_map(move |it| &it.1[std::mem::take(&mut skipped)..])
    }

    /// No page may have this separator yet.
    pub fn insert(&mut self, separator: &[u8], page: Page) {
        let (number, at) = self.find(separator).map_or((0, 0), |(shelf, page)| (shelf, page + 1));
        if self.0.is_empty() {
            Arc::make_mut(&mut self.0).push(Default::default());
        }
        let shelf = self.shelf_mut(number);
        shelf.insert(at, (separator.into(), page.into()));
        if shelf.len() > PAGES_MAX {
            let upper = shelf.split_off(PAGES_MAX / 2);
            shelf.shrink_to_fit();
            Arc::make_mut(&mut self.0).insert(number + 1, (upper[0].0.clone(), upper.into()));
        }
        self.label(number);
    }

    pub fn remove(&mut self, (shelf, page): Place) {
        self.shelf_mut(shelf).remove(page);
        self.label(shelf);
    }

    #[inline]
    fn shelf_mut(&mut self, number: usize) -> &mut Vec<(Separator, Arc<Page>)> {
        Arc::make_mut(&mut Arc::make_mut(&mut self.0)[number].1)
    }

    fn label(&mut self, number: usize) {
        let shelves = Arc::make_mut(&mut self.0);
        match shelves[number].1.first() {
            Some((first, _)) => shelves[number].0 = first.clone(),
            None => _ = shelves.remove(number),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_compare_as_their_bytes_do() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut key = || Vec::from_iter((0..random.usize(..20)).map(|_| random.u8(..16) / 15));
        for _ in 0..20_000 {
            let (one, other) = (key(), key());
            let separator = Separator::from(&one[..]);
            assert_eq!(separator.is_at_most(&other[..].into()), one <= other);
            assert_eq!(separator.to_vec(), one);
        }
    }
}
