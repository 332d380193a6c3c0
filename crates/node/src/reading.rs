//! Reads run on the event loop if their data is in memory, and on a blocking thread if not.

use std::net::SocketAddr;

use apogee_broker::Refusal;
use apogee_protocol::{Properties, Record};
use apogee_store::{Message, Origin, Patience, Placement, Position, ReadError, Store};

use crate::{Caller, Error, Node};

/// Runs work that may wait for the disk.
pub async fn off_the_loop<T: Send + 'static>(
    blocks: bool,
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    if blocks {
        tokio::task::spawn_blocking(work).await.map_err(|_| Error::Stopping)?
    } else {
        work()
    }
}

impl Node {
    /// `work` may run twice, so it must change nothing.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        caller: Option<&Caller>,
        work: impl Fn(&Store, Patience) -> Result<T, ReadError> + Send + 'static,
    ) -> Result<T, Error> {
        match work(&self.store, Patience::CachedOnly) {
            Ok(value) => Ok(value),
            Err(ReadError::Store(error)) => Err(report(error)),
            Err(ReadError::Cold) => {
                self.read_slowly(caller, move |store| work(store, Patience::Blocking)).await
            }
        }
    }

    pub(crate) async fn read_slowly<T: Send + 'static>(
        &self,
        caller: Option<&Caller>,
        work: impl FnOnce(&Store) -> Result<T, ReadError> + Send + 'static,
    ) -> Result<T, Error> {
        let _turn = match caller {
            Some(caller) => caller.cold_reads.acquire().await.ok(),
            None => None,
        };
        let store = self.store.clone();
        off_the_loop(store.blocks(), move || {
            work(&store).map_err(|error| report(error.into_store_error()))
        })
        .await
    }

    /// The committed message at a position that a client named.
    pub(crate) async fn message_at(
        &self,
        caller: Option<&Caller>,
        position: Position,
    ) -> Result<OwnedMessage, Error> {
        let found = match position < self.watermark.committed() {
            true => {
                self.read(caller, move |store, patience| {
                    store.message_at(position, patience, OwnedMessage::from)
                })
                .await?
            }
            false => None,
        };
        Ok(found.ok_or(Refusal::NoMessage(position))?)
    }
}

/// The operator must hear of a fault in the store, and not only the client that ran into it.
fn report(error: apogee_store::StoreError) -> Error {
    tracing::error!(%error, "a read failed");
    error.into()
}

/// A message that outlives the read that found it.
pub struct OwnedMessage {
    /// With no properties and no body.
    head: Message<'static>,
    properties: String,
    body: Vec<u8>,
}

impl OwnedMessage {
    pub fn from(message: &Message) -> Self {
        let &Message { queue, placement, origin, store_time, born_time, born_host, .. } = message;
        let &Message { flag, system_flag, reconsume_times, body_crc, properties, body, .. } =
            message;
        let head = Message {
            queue,
            placement,
            origin,
            store_time,
            born_time,
            born_host,
            flag,
            system_flag,
            reconsume_times,
            body_crc,
            properties: Properties(""),
            body: &[],
        };
        Self { head, properties: properties.0.into(), body: body.into() }
    }

    pub fn get(&self) -> Message<'_> {
        Message { properties: Properties(&self.properties), body: &self.body, ..self.head }
    }
}

/// A stored message as clients see it.
#[inline]
pub fn record<'a>(
    topic: &'a str,
    store_host: SocketAddr,
    position: Position,
    message: &Message<'a>,
) -> Record<'a> {
    Record {
        topic,
        queue_id: message.queue.queue as i32,
        queue_offset: match message.placement {
            Placement::Queued { offset } | Placement::Half { sequence: offset } => offset,
            Placement::Scheduled { .. } => 0,
        },
        physical_offset: position,
        flag: message.flag,
        system_flag: message.system_flag,
        born_time: message.born_time,
        born_host: message.born_host,
        store_time: message.store_time,
        store_host,
        reconsume_times: message.reconsume_times,
        prepared_offset: if let Origin::Half(half) = message.origin { half } else { 0 },
        body_crc: message.body_crc,
        body: message.body,
        properties: message.properties,
    }
}
