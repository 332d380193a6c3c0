//! Lists that come a part at a time.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use apogee_protocol::insight::Cursor;
use serde::{Serialize, Serializer};

use crate::{Error, Received, clock};

/// A part of a list.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Page<T> {
    /// These may be fewer than were asked for, or none, even if there is a next page.
    pub items: Vec<T>,
    /// Where the next page starts, unless this is the last.
    pub next: Option<Bookmark>,
}

/// A place in a list that is ordered by time. It can be kept as text, in a link or a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bookmark(pub(super) Cursor);

impl Bookmark {
    /// The place just after everything of this time.
    pub fn at(time: SystemTime) -> Self {
        Self(Cursor { time: clock::millis(clock::since_epoch(time)), position: u64::MAX })
    }

    pub(super) fn of(message: &Received) -> Self {
        let time = clock::millis(clock::since_epoch(message.stored_at()));
        Self(Cursor { time, position: message.physical_offset() })
    }
}

impl fmt::Display for Bookmark {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.0.time, self.0.position)
    }
}

impl FromStr for Bookmark {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let cursor = text.split_once('.').and_then(|(time, position)| {
            Some(Cursor { time: time.parse().ok()?, position: position.parse().ok()? })
        });
        cursor.map(Self).ok_or_else(|| Error::invalid(format!("{text:?} is no bookmark")))
    }
}

impl Serialize for Bookmark {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}
