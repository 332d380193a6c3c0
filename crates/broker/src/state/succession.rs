//! A topic's queues on their way from a retiring broker to its heir. They keep their offsets, and
//! get the numbers after the heir's own.

use std::collections::BTreeMap;
use std::ops::Range;

use apogee_store::{Position, QueueKey, TopicId};
use minicbor::{Decode, Encode};

use super::{Queue, State};

/// On the retiring broker.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Bequest {
    #[n(0)]
    pub heir: String,
    /// A copy that has to start further back gets a higher one.
    #[n(1)]
    pub attempt: u64,
    /// For each queue, the first offset that is copied.
    #[n(2)]
    pub starts: Vec<u64>,
    #[n(3)]
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
#[rustfmt::skip]
pub enum Stage {
    #[n(0)] Copying,
    /// Nothing of the topic changes here any more.
    #[n(1)] Sealed,
    /// The heir serves it.
    #[n(2)] Handed,
}

/// On the heir.
#[derive(Clone, Debug, Encode, Decode)]
pub(crate) struct Legacy {
    #[n(0)]
    pub from: String,
    #[n(1)]
    pub attempt: u64,
    /// The number that the first queue has here.
    #[n(2)]
    pub base: u32,
    #[n(3)]
    pub starts: Vec<u64>,
    /// Its messages lie behind this.
    #[n(4)]
    pub position: Position,
    /// Until then its queues are in no route, and nothing in them expires.
    #[n(5)]
    pub is_open: bool,
    /// The topic's timers and transactions have come too.
    #[cbor(n(6), default)]
    pub is_whole: bool,
    /// The last that has come.
    #[n(7)]
    pub last_child: Option<String>,
}

/// A member of a broadcasting group, in one queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[rustfmt::skip]
pub struct Listener {
    #[n(0)] pub group: String,
    #[n(1)] pub queue: u32,
    #[n(2)] pub client: String,
}

/// Where a listener goes on.
#[derive(Clone, Debug, Encode, Decode)]
#[rustfmt::skip]
pub struct Bookmark {
    #[n(0)] pub(crate) place: u64,
    /// Of its queue, when this was noted.
    #[n(1)] pub(crate) end: u64,
    /// The broker and queue under which the listener has saved its own offset, until it is asked.
    #[n(2)] pub(crate) origin: Option<(String, u32)>,
}

impl Legacy {
    pub fn queues(&self) -> Range<u32> {
        self.base..self.base + self.starts.len() as u32
    }

    pub fn hides(&self, queue: u32) -> bool {
        !self.is_open && self.queues().contains(&queue)
    }
}

impl State {
    /// Whether the queue is being copied from a broker that still serves it.
    #[inline]
    pub(crate) fn is_hidden(&self, QueueKey { topic, queue }: QueueKey) -> bool {
        let legacy = || self.topics.get(&topic)?.legacy.as_ref();
        self.cluster.is_some() && legacy().is_some_and(|legacy| legacy.hides(queue))
    }

    pub(super) fn set_legacy(&mut self, id: TopicId, legacy: Option<Legacy>) {
        self.drop_pending_grafts(id);
        let Some(topic) = self.topics.get_mut(&id) else { return };
        let goes_on = |old: &Legacy| legacy.as_ref().is_some_and(|new| new.base == old.base);
        if let Some(abandoned) = topic.legacy.take().filter(|old| !old.is_open && !goes_on(old)) {
            let queues = topic.queues.iter_mut().skip(abandoned.base as usize);
            queues.take(abandoned.starts.len()).for_each(|queue| queue.min = queue.end);
        }
        if let Some(new) = legacy.as_ref().filter(|new| new.base as usize == topic.queues.len()) {
            let empty = |&at| Queue { min: at, end: at, visible_end: at, ..Queue::default() };
            topic.queues.extend(new.starts.iter().map(empty));
            self.queue_count += new.starts.len();
        }
        topic.legacy = legacy.map(Box::new);
    }

    pub(super) fn set_bookmarks(
        &mut self,
        id: TopicId,
        places: BTreeMap<Listener, Option<Bookmark>>,
    ) {
        let Some(topic) = self.topics.get_mut(&id) else { return };
        let all = topic.listeners.get_or_insert_default();
        for (listener, place) in places {
            _ = match place {
                Some(place) => all.insert(listener, place),
                None => all.remove(&listener),
            };
        }
        topic.listeners.take_if(|all| all.is_empty());
    }

    pub(super) fn skip_offsets(&mut self, key: QueueKey, to: u64) {
        let Some(queue) = self.queue_mut(key).filter(|queue| queue.end < to) else { return };
        let hole = (std::mem::replace(&mut queue.end, to), to);
        self.holes.get_or_insert_default().entry(key).or_default().push(hole);
    }
}
