use std::net::SocketAddr;

use apogee_protocol::Properties;
use apogee_store::{Message, Millis, Origin, Placement, Position, QueueKey};
use minicbor::{Decode, Encode};

use crate::{Broker, Event, View};

/// A message between two brokers.
#[derive(Clone, Encode, Decode)]
#[rustfmt::skip]
pub struct Parcel {
    /// The number of its queue on the broker that it comes from.
    #[n(0)] pub(super) queue: u32,
    #[n(1)] store_time: Millis,
    #[n(2)] born_time: Millis,
    #[n(3)] born_host: SocketAddr,
    #[n(4)] flag: i32,
    #[n(5)] system_flag: i32,
    #[n(6)] reconsume_times: i32,
    #[n(7)] body_crc: u32,
    #[n(8)] properties: String,
    #[cbor(n(9), with = "minicbor::bytes")] body: Vec<u8>,
}

impl Parcel {
    pub fn of(message: &Message) -> Self {
        Self {
            queue: message.queue.queue,
            store_time: message.store_time,
            born_time: message.born_time,
            born_host: message.born_host,
            flag: message.flag,
            system_flag: message.system_flag,
            reconsume_times: message.reconsume_times,
            body_crc: message.body_crc,
            properties: message.properties.0.into(),
            body: message.body.into(),
        }
    }
}

impl View {
    /// Of a queued message.
    pub fn parcel(&self, position: Position, message: &Message) -> Parcel {
        let mut parcel = Parcel::of(message);
        if message.light_queues().is_some() {
            match self.bequeathed_dispatch((message.queue.topic, position), message.properties.0) {
                Some(properties) => parcel.properties = properties.into(),
                None => parcel.system_flag &= !Message::LIGHT,
            }
        }
        parcel
    }
}

impl Broker {
    /// It is no new message, so the figures do not count it. Its origin stays behind, since that is
    /// a position in another log.
    pub(super) fn log_parcel(
        &mut self,
        parcel: &Parcel,
        queue: QueueKey,
        placement: Placement,
    ) -> u64 {
        let is_dispatched = parcel.system_flag & Message::LIGHT != 0
            && matches!(placement, Placement::Queued { .. });
        let dispatch =
            is_dispatched.then(|| self.inherited_dispatch(queue.topic, &parcel.properties));
        let message = Message {
            queue,
            placement,
            origin: Origin::Producer,
            store_time: parcel.store_time,
            born_time: parcel.born_time,
            born_host: parcel.born_host,
            flag: parcel.flag,
            system_flag: match dispatch {
                Some(None) => parcel.system_flag & !Message::LIGHT,
                _ => parcel.system_flag,
            },
            reconsume_times: parcel.reconsume_times,
            body_crc: parcel.body_crc,
            properties: Properties(
                dispatch.iter().flatten().next().map_or(&parcel.properties, |it| it),
            ),
            body: &parcel.body,
        };
        let position = self.batch.push(&apogee_store::Entry::Message(message));
        self.state.apply_message(position, &message);
        match placement {
            Placement::Queued { offset } => self.announce(Event::Arrived(queue, offset + 1)),
            Placement::Scheduled { due, .. } => self.announce(Event::Scheduled(due)),
            Placement::Half { .. } => self.schedule_first_check(position),
        }
        position
    }
}
