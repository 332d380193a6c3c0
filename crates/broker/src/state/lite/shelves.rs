//! Finds a page among a few hundred thousand by two searches of plain arrays. A tree's many nodes
//! would cost a send more than its page does.

use std::sync::Arc;

use apogee_store::prefetch;
use smallvec::SmallVec;

/// A shelf is split when it has more pages.
const PAGES_MAX: usize = 128;
const BLOCK_PAGES: usize = 8;

/// No key of its page is less.
pub type Separator = SmallVec<[u8; 24]>;

/// Sorted, and copied when a clone is written to.
type Shelf<T> = Arc<Vec<(Separator, T)>>;

/// No shelf is empty, and each has the separator of its first page.
#[derive(Clone, Default)]
pub struct Shelves(Shelf<Shelf<Arc<Vec<u8>>>>);

/// The number of a shelf, and of a page on it.
pub type Place = (usize, usize);

impl Shelves {
    pub fn len(&self) -> usize {
        self.0.iter().map(|(_, shelf)| shelf.len()).sum()
    }

    /// Of the page that has the key, if any has.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<Place> {
        let shelf = self.0.partition_point(|(first, _)| first[..] <= *key).checked_sub(1)?;
        // A plain binary search would wait for memory at each step. This waits twice.
        let (pages, is_before) = (&self.0[shelf].1, |(it, _): &(Separator, _)| it[..] <= *key);
        let blocks = pages.as_chunks::<BLOCK_PAGES>().0;
        blocks.iter().for_each(|block| prefetch(&block[BLOCK_PAGES - 1..]));
        let start = BLOCK_PAGES * blocks.partition_point(|it| is_before(&it[BLOCK_PAGES - 1]));
        let block = &pages[start..pages.len().min(start + BLOCK_PAGES)];
        prefetch(block);
        Some((shelf, (start + block.partition_point(is_before)).checked_sub(1)?))
    }

    #[inline]
    pub fn page(&self, (shelf, page): Place) -> &[u8] {
        &self.0[shelf].1[page].1
    }

    #[inline]
    pub fn page_mut(&mut self, (shelf, page): Place) -> &mut Vec<u8> {
        Arc::make_mut(&mut self.shelf_mut(shelf)[page].1)
    }

    pub fn from(&self, (shelf, page): Place) -> impl Iterator<Item = (&Separator, &[u8])> {
        let mut skipped = page;
        let pages =
            self.0[shelf..].iter().flat_map(move |it| &it.1[std::mem::take(&mut skipped)..]);
        pages.map(|(separator, page)| (separator, &page[..]))
    }

    /// No page may have this separator yet.
    pub fn insert(&mut self, separator: Separator, page: Vec<u8>) {
        let (number, at) = self.find(&separator).map_or((0, 0), |(shelf, page)| (shelf, page + 1));
        if self.0.is_empty() {
            Arc::make_mut(&mut self.0).push(Default::default());
        }
        let shelf = self.shelf_mut(number);
        shelf.insert(at, (separator, page.into()));
        if shelf.len() > PAGES_MAX {
            let upper = shelf.split_off(PAGES_MAX / 2);
            shelf.shrink_to(PAGES_MAX);
            Arc::make_mut(&mut self.0).insert(number + 1, (upper[0].0.clone(), upper.into()));
        }
        self.label(number);
    }

    pub fn remove(&mut self, (shelf, page): Place) {
        self.shelf_mut(shelf).remove(page);
        self.label(shelf);
    }

    #[inline]
    fn shelf_mut(&mut self, number: usize) -> &mut Vec<(Separator, Arc<Vec<u8>>)> {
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
