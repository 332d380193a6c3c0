use std::fmt;
use std::str::FromStr;

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::{Error, Queue};

/// A broker's confirmation that it has stored a message.
#[derive(Clone, PartialEq, Eq)]
pub struct Receipt {
    /// The id and then the offset id, in one allocation.
    pub(super) ids: String,
    pub(super) id_bytes: usize,
    pub(super) queue: Queue,
    pub(super) offset: u64,
    pub(super) recall_handle: Option<Box<RecallHandle>>,
}

impl Receipt {
    /// The message's id, which consumers see as [`Received::id`](crate::Received::id).
    pub fn id(&self) -> &str {
        &self.ids[..self.id_bytes]
    }

    /// The id that the broker gave the message: its address and the place in its log.
    pub fn offset_id(&self) -> &str {
        &self.ids[self.id_bytes..]
    }

    /// The queue that the message is, or will be, in.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The message's place in its queue. A delayed or transactional message has none yet, and this
    /// is then a number of the broker's own.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// For [`Producer::recall`](crate::Producer::recall), if the message waits for a time.
    pub fn recall_handle(&self) -> Option<&RecallHandle> {
        self.recall_handle.as_deref()
    }
}

/// In the form that Apogee's command line and HTTP API print.
impl Serialize for Receipt {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut map = to.serialize_map(None)?;
        map.serialize_entry("id", self.id())?;
        map.serialize_entry("offset_id", self.offset_id())?;
        map.serialize_entry("topic", self.queue.topic())?;
        map.serialize_entry("broker", self.queue.broker())?;
        map.serialize_entry("queue", &self.queue.id())?;
        map.serialize_entry("offset", &self.offset)?;
        map.serialize_entry("recall_handle", &self.recall_handle().map(ToString::to_string))?;
        map.end()
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Receipt")
            .field("id", &self.id())
            .field("queue", &self.queue)
            .field("offset", &self.offset)
            .finish_non_exhaustive()
    }
}

/// Names a delayed message. Its text can be stored and parsed again, and is the Java client's too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecallHandle(pub(super) apogee_protocol::RecallHandle);

impl RecallHandle {
    /// The id of the message.
    pub fn message_id(&self) -> &str {
        &self.0.unique_key
    }
}

impl fmt::Display for RecallHandle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for RecallHandle {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.parse().map(Self).map_err(|error| Error::invalid(error.to_string()))
    }
}
