use std::collections::BTreeMap;

use apogee_protocol::body::permission;
use apogee_protocol::property::{self, Kind};
use apogee_store::{Message, Millis, Placement, Position};
use minicbor::{Decode, Encode};

use super::recent::{Recent, Window};
use super::{Bequest, Bookmark, Fence, Legacy, Listener, Shifts};
use crate::pages::Page;
use crate::siblings::Siblings;

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct TopicSettings {
    #[n(0)]
    pub read_queues: u32,
    #[n(1)]
    pub write_queues: u32,
    #[n(2)]
    pub permission: u32,
    /// Tools set and read this flag and the next; the broker only keeps them.
    #[n(3)]
    pub system_flag: i32,
    #[n(4)]
    pub ordered: bool,
    #[n(5)]
    pub attributes: BTreeMap<String, String>,
    /// This and the next are what the attributes ask for. Whoever decides a change works them out.
    #[n(6)]
    pub(crate) deduplication: Option<Window>,
    #[n(7)]
    pub(crate) retention: Option<Millis>,
    /// The number of read queues that was asked for. Those beyond it are still being drained.
    #[n(8)]
    pub(crate) cut_to: Option<u32>,
    /// Of a static topic.
    #[n(10)]
    pub(crate) hosting: Option<Box<crate::Hosting>>,
    /// What the attributes ask for. Absent if there are none.
    #[n(11)]
    pub(crate) limits: Option<Box<Limits>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Limits {
    /// Of the messages in its queues.
    #[n(0)]
    pub bytes: Option<u64>,
    /// At that size it refuses sends, and expires nothing early.
    #[n(1)]
    pub refuses: bool,
    /// Bytes a second.
    #[n(2)]
    pub send_rate: Option<u64>,
}

impl TopicSettings {
    pub fn new(read_queues: u32, write_queues: u32, permission: u32) -> Self {
        Self { read_queues, write_queues, permission, ..Self::default() }
    }

    pub(crate) fn with_queues(count: u32) -> Self {
        Self::new(count, count, permission::READ | permission::WRITE)
    }

    pub(crate) fn takes_priorities(&self) -> bool {
        self.hosting.is_none()
            && matches!(Kind::declared(&self.attributes), None | Some(Kind::Priority))
    }

    pub fn queue_count(&self) -> u32 {
        self.read_queues.max(self.write_queues)
    }

    /// As a request to set the number of queues, if any, and to make these changes to attributes.
    pub fn changed(&self, queues: Option<u32>, attributes: BTreeMap<String, String>) -> Self {
        let (read_queues, write_queues) =
            queues.map_or((self.lasting_queues(), self.write_queues), |count| (count, count));
        Self { read_queues, write_queues, attributes, cut_to: None, ..self.clone() }
    }

    /// The read queues that are not being drained.
    #[inline]
    pub(crate) fn lasting_queues(&self) -> u32 {
        self.cut_to.unwrap_or(self.read_queues)
    }
}

#[derive(Clone, Default, Encode, Decode)]
pub(crate) struct Topic {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub settings: TopicSettings,
    /// Never shrinks, so that a queue that comes back goes on with its offsets.
    #[n(2)]
    pub queues: Vec<Queue>,
    #[n(3)]
    pub recent: Recent,
    /// Oldest first. Only the last may be open.
    #[n(4)]
    #[cbor(default)]
    pub fences: Vec<Fence>,
    #[n(5)]
    pub siblings: Option<Siblings>,
    #[n(6)]
    pub creator: Option<String>,
    #[n(7)]
    pub bequest: Option<Box<Bequest>>,
    #[n(8)]
    pub legacy: Option<Box<Legacy>>,
    /// When a client last added to it. Only a broker in a cluster keeps this.
    #[n(9)]
    pub last_fed: Option<Millis>,
    #[n(10)]
    pub shifts: Option<Box<Shifts>>,
    /// Those that have yet to pull from their places in new or inherited queues.
    #[n(11)]
    pub listeners: Option<Page<BTreeMap<Listener, Bookmark>>>,
}

#[derive(Clone, Copy, Default, Encode, Decode)]
pub(crate) struct Queue {
    #[n(0)]
    pub min: u64,
    /// The next offset to give out.
    #[n(1)]
    pub end: u64,
    /// When offset zero was stored.
    #[n(2)]
    pub first_time: Millis,
    /// The offset of the newest message that has a priority.
    #[n(3)]
    pub last_prioritised: Option<u64>,
    /// The end as far as it is committed, which is all that consumers see.
    #[cbor(skip)]
    pub visible_end: u64,
}

impl Topic {
    pub fn configure(&mut self, settings: TopicSettings) {
        let count = self.queues.len().max(settings.queue_count() as usize);
        self.queues.resize(count, Queue::default());
        if settings.deduplication.is_none() {
            self.recent = Recent::default();
        }
        self.settings = settings;
    }

    pub fn follow_format(&mut self, level: u32) {
        self.recent.save_filters(level >= 2 && self.settings.deduplication.is_some());
    }

    /// Fences and bookmarks go with their messages.
    pub fn drop_expired(&mut self) {
        if let Some(all) = &mut self.listeners {
            all.retain(|it, Bookmark { end, .. }| {
                self.queues.get(it.queue as usize).is_some_and(|it| it.min <= *end)
            });
            self.listeners.take_if(|all| all.is_empty());
        }
        let is_kept = |(queue, end): (&Queue, &u64)| queue.min < *end;
        self.fences.retain(|fence| {
            fence.end.as_ref().is_none_or(|end| self.queues.iter().zip(&end.offsets).any(is_kept))
        });
    }

    #[inline]
    pub fn apply_message(&mut self, position: Position, message: &Message) {
        if let Placement::Queued { offset } = message.placement
            && let Some(queue) = self.queues.get_mut(message.queue.queue as usize)
        {
            queue.end = offset + 1;
            if offset == 0 {
                queue.first_time = message.store_time;
            }
            if property::has_priority(message.properties) && self.settings.takes_priorities() {
                queue.last_prioritised = Some(offset);
            }
        }
        if let Some(window) = self.settings.deduplication {
            self.recent.remember(window, position, message);
        }
    }
}
