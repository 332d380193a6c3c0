//! Copy-on-write containers. Cloning one copies a pointer, and a later write copies only the pages
//! on its way. So a [view](crate::View) of any state costs the ordering path almost nothing.

mod offsets;

use std::cell::Cell;
use std::ops::{Deref, DerefMut, RangeBounds};
use std::sync::Arc;

use imbl::shared_ptr::DefaultSharedPtr;
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use rustc_hash::FxBuildHasher;

pub(crate) use imbl::{OrdMap as SortedMap, OrdSet as SortedSet};
pub(crate) use offsets::{Labelled, OffsetMap};

/// For keys that no client chooses.
pub(crate) type Table<K, V> = imbl::GenericHashMap<K, V, FxBuildHasher, DefaultSharedPtr>;

/// A value that is too large to be copied along with its neighbours.
#[derive(Default)]
pub(crate) struct Page<T>(Arc<T>);

thread_local! {
    static TOUCHED: Cell<u64> = const { Cell::new(0) };
}

/// How many pages this thread has read or written, so that tests can count work. Only debug builds
/// count.
pub fn pages_touched() -> u64 {
    TOUCHED.get()
}

#[inline]
fn touch() {
    if cfg!(debug_assertions) {
        TOUCHED.set(TOUCHED.get() + 1);
    }
}

impl<T> Page<T> {
    pub fn shared(&self) -> &Arc<T> {
        &self.0
    }
}

impl<T> From<T> for Page<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Clone for Page<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Page<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        touch();
        &self.0
    }
}

impl<T: Clone> DerefMut for Page<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        touch();
        Arc::make_mut(&mut self.0)
    }
}

impl<C, T: Encode<C>> Encode<C> for Page<T> {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        T::encode(self, encoder, context)
    }

    fn is_nil(&self) -> bool {
        self.0.is_nil()
    }
}

impl<'b, C, T: Decode<'b, C>> Decode<'b, C> for Page<T> {
    fn decode(decoder: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        T::decode(decoder, context).map(Self::from)
    }

    fn nil() -> Option<Self> {
        T::nil().map(Self::from)
    }
}

/// Returns how many there were.
pub(crate) fn remove_range<K: Ord + Clone, V: Clone>(
    map: &mut SortedMap<K, V>,
    range: impl RangeBounds<K>,
) -> usize {
    let keys: Vec<_> = map.range(range).map(|(key, _)| key.clone()).collect();
    keys.iter().filter_map(|key| map.remove(key)).count()
}

/// Gives these maps the encoding of any other, for `#[cbor(with)]`.
pub(crate) mod map {
    use super::*;

    pub fn encode<'a, C, W: encode::Write, M, K: Encode<C> + 'a, V: Encode<C> + 'a>(
        map: &'a M,
        encoder: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), encode::Error<W::Error>>
    where
        &'a M: IntoIterator<Item = (&'a K, &'a V), IntoIter: ExactSizeIterator>,
    {
        let mut pairs = map.into_iter();
        encoder.map(pairs.len() as u64)?;
        pairs.try_for_each(|(key, value)| {
            key.encode(encoder, context)?;
            value.encode(encoder, context)
        })
    }

    pub fn decode<'b, C, M, K: Decode<'b, C>, V: Decode<'b, C>>(
        decoder: &mut Decoder<'b>,
        context: &mut C,
    ) -> Result<M, decode::Error>
    where
        M: IntoIterator<Item = (K, V)> + FromIterator<(K, V)>,
    {
        decoder.map_iter_with(context)?.collect()
    }
}
