//! Some rows of a table. They leave the heap while nobody changes them.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use apogee_store::{Attic, StoreError, Stowed, prefetch};

pub enum Page {
    Held { rows: Vec<u8>, has_changed: AtomicBool },
    Stowed(Stowed),
}

impl Page {
    pub fn new(rows: Vec<u8>, has_changed: bool) -> Self {
        Self::Held { rows, has_changed: has_changed.into() }
    }

    #[inline]
    #[expect(
        clippy::panic,
        reason = "applying cannot refuse, and a restart rebuilds the rows from the log"
    )]
    pub fn rows(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Held { rows, .. } => rows.into(),
            Self::Stowed(stowed) => match stowed.read() {
                Ok(rows) => rows.into(),
                Err(error) => panic!("the disk has lost idle children, so the node stops: {error}"),
            },
        }
    }

    #[inline]
    pub fn rows_mut(&mut self) -> &mut Vec<u8> {
        match self {
            Self::Held { rows, has_changed } => {
                *has_changed.get_mut() = true;
                rows
            }
            Self::Stowed(_) => {
                *self = self.clone();
                self.rows_mut()
            }
        }
    }

    /// Starts loading its rows into the processor's cache. Returns false if only the disk has them.
    #[inline]
    pub fn summon(&self) -> bool {
        match self {
            Self::Held { rows, .. } => {
                prefetch(rows);
                true
            }
            Self::Stowed(stowed) => stowed.is_cached(),
        }
    }

    /// A copy in the attic, if it is on the heap and has not changed since the last call.
    pub fn stow_if_idle(&self, attic: &Arc<Attic>) -> Result<Option<Self>, StoreError> {
        match self {
            Self::Held { rows, has_changed } if !has_changed.swap(false, Ordering::Relaxed) => {
                Ok(attic.stow(rows)?.map(Self::Stowed))
            }
            _ => Ok(None),
        }
    }
}

/// A page is copied only to be changed.
impl Clone for Page {
    fn clone(&self) -> Self {
        Self::new(self.rows().into_owned(), true)
    }
}
