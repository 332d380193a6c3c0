use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use apogee_protocol::body::MessageQueue;

use crate::namespace::Namespace;

/// One queue of a topic, on one broker. Cheap to clone. Sorts by topic, broker and id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Queue(Arc<Inner>);

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Inner {
    topic: String,
    broker: String,
    id: u32,
}

impl Queue {
    /// Travels as -1, with which a pop asks for all of a broker's queues.
    pub(crate) const EVERY: u32 = u32::MAX;

    /// Names a queue. [`Client::queues`](crate::Client::queues) lists those that exist.
    pub fn new(topic: impl Into<String>, broker: impl Into<String>, id: u32) -> Self {
        Self(Arc::new(Inner { topic: topic.into(), broker: broker.into(), id }))
    }

    /// The topic, without the client's namespace.
    pub fn topic(&self) -> &str {
        &self.0.topic
    }

    /// The name of the broker.
    pub fn broker(&self) -> &str {
        &self.0.broker
    }

    /// The queue's number on its broker, from zero.
    pub fn id(&self) -> u32 {
        self.0.id
    }

    pub(crate) fn wire_id(&self) -> i32 {
        self.0.id.cast_signed()
    }

    pub(crate) fn with_wire_id(&self, id: i32) -> Self {
        if id == self.wire_id() {
            return self.clone();
        }
        Self::new(self.topic(), self.broker(), id.cast_unsigned())
    }

    pub(crate) fn to_wire(&self, namespace: &Namespace) -> MessageQueue {
        MessageQueue {
            topic: namespace.wrap(self.topic()).into_owned(),
            broker_name: self.broker().to_owned(),
            queue_id: self.wire_id(),
        }
    }

    pub(crate) fn from_wire(queue: &MessageQueue, namespace: &Namespace) -> Self {
        Self::new(namespace.strip(&queue.topic), &queue.broker_name, queue.queue_id.cast_unsigned())
    }
}

/// Writes `topic/broker/id`.
impl fmt::Display for Queue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}/{}", self.topic(), self.broker(), self.wire_id())
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// A place in a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest message that the broker still has.
    Earliest,
    /// The end of the queue: only messages yet to come.
    #[default]
    Latest,
    /// The first message stored at or after this time, by the broker's clock.
    Time(SystemTime),
    /// The message with this offset, or the nearer end of the queue if there is none.
    Offset(u64),
}
