use std::sync::Arc;

use apogee_broker::Hiding;
use apogee_protocol::{Record, lite, property};
use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::Client;
use crate::broker::Wish;
use crate::message;
use crate::ticket::Handle;
use crate::wire::{Message, MessageType};

/// The messages of one pop. They are unpacked one by one as the connection has room, and those
/// that never leave are given back.
pub struct Delivery {
    client: Arc<Client>,
    wish: Arc<Wish>,
    broker: String,
    pop_time: i64,
    /// By this node's clock, which is the one that it will be compared with.
    expiry: Option<i64>,
    received: Instant,
    records: Bytes,
    read_bytes: usize,
}

impl Delivery {
    pub fn new(
        client: Arc<Client>,
        wish: Arc<Wish>,
        broker: String,
        pop_time: i64,
        records: Bytes,
    ) -> Self {
        let expiry = (!wish.auto_renew).then(|| client.node().now().time + wish.pop.invisible_for);
        Self {
            client,
            wish,
            broker,
            pop_time,
            expiry,
            received: Instant::now(),
            records,
            read_bytes: 0,
        }
    }

    /// With the message's offset there, if that is what was popped.
    fn child_of<'a>(&self, record: &Record<'a>) -> Option<(&'a str, u64)> {
        self.wish.lite_client.as_ref()?;
        let (_, offset) = lite::dispatched(record.properties).next()?;
        Some((record.properties.get(property::LITE_TOPIC)?, offset))
    }

    fn handle(&self, record: &Record) -> String {
        let child = self.child_of(record);
        let handle = Handle {
            position: record.physical_offset,
            queue: if child.is_some() { 0 } else { record.queue_id },
            offset: child.map_or(record.queue_offset, |(_, offset)| offset),
            child: child.map(|(name, _)| name),
            pop_time: self.pop_time,
            expiry: self.expiry,
            ordered: self.wish.pop.ordered,
            broker: &self.broker,
        };
        handle.to_string()
    }
}

impl Iterator for Delivery {
    type Item = Message;

    fn next(&mut self) -> Option<Message> {
        let mut rest = &self.records[self.read_bytes..];
        let record = Record::decode(&mut rest).ok()?;
        self.read_bytes = self.records.len() - rest.len();
        let handle = self.handle(&record);
        if self.wish.auto_renew {
            self.client.start_renewing(handle.clone(), self.wish.clone(), self.received);
        }
        let mut message = message::delivered(&record, self.records.slice_ref(record.body));
        message.topic.namespace.clone_from(&self.wish.topic.namespace);
        if let Some((_, offset)) = self.child_of(&record) {
            message.system.queue_offset = Some(offset);
            message.system.set_message_type(MessageType::Lite);
        }
        message.system.receipt_handle = Some(handle);
        Some(message)
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let mut rest = &self.records[self.read_bytes..];
        let unsent = std::iter::from_fn(|| Record::decode(&mut rest).ok());
        let handles: Vec<_> = unsent.map(|record| self.handle(&record)).collect();
        if !handles.is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let (client, wish) = (self.client.clone(), self.wish.clone());
            runtime.spawn(async move {
                join_all(
                    handles
                        .iter()
                        .map(|handle| client.reschedule(handle, &wish, 0, Hiding::Unseen)),
                )
                .await;
            });
        }
    }
}
