use std::net::SocketAddr;

use apogee_protocol::record::{read_host, write_host};
use apogee_protocol::{Properties, Reader};
use bytes::BufMut;
use minicbor::{Decode, Encode};

use super::Flaw;
use crate::{Millis, Position};

/// Never reused, so a topic that is deleted and created again inherits nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct TopicId(#[n(0)] pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct QueueKey {
    #[n(0)]
    pub topic: TopicId,
    #[n(1)]
    pub queue: u32,
}

/// The timers of one lane fire in the order of their keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct TimerKey {
    #[n(0)]
    pub lane: u32,
    #[n(1)]
    pub due: Millis,
    /// Of the scheduled message.
    #[n(2)]
    pub position: Position,
}

/// Where a stored message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// In its queue, for consumers to read.
    Queued { offset: u64 },
    /// Waiting for its time.
    Scheduled { lane: u32, due: Millis },
    /// Waiting for its transaction's decision.
    Half { sequence: u64 },
}

/// What a message retires by being stored. One entry does both, so it happens once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Nothing: it comes from a producer.
    Producer,
    Timer(TimerKey),
    Half(Position),
    /// Nothing: it is a copy of this message, for a retry or a dead letter queue.
    Copy(Position),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    pub queue: QueueKey,
    pub placement: Placement,
    pub origin: Origin,
    pub store_time: Millis,
    pub born_time: Millis,
    pub born_host: SocketAddr,
    pub flag: i32,
    pub system_flag: i32,
    pub reconsume_times: i32,
    pub body_crc: u32,
    pub properties: Properties<'a>,
    pub body: &'a [u8],
}

impl TimerKey {
    pub(super) fn encode(&self, output: &mut Vec<u8>) {
        output.put_u32(self.lane);
        output.put_i64(self.due);
        output.put_u64(self.position);
    }

    pub(super) fn decode(reader: &mut Reader) -> Result<Self, Flaw> {
        Ok(Self { lane: reader.u32()?, due: reader.i64()?, position: reader.u64()? })
    }
}

impl<'a> Message<'a> {
    #[inline]
    pub(super) fn encode(&self, output: &mut Vec<u8>) {
        output.put_u32(self.queue.topic.0);
        output.put_u32(self.queue.queue);
        match self.placement {
            Placement::Queued { offset } => put_tagged(output, 0, offset),
            Placement::Scheduled { lane, due } => {
                put_tagged(output, 1, due as u64);
                output.put_u32(lane);
            }
            Placement::Half { sequence } => put_tagged(output, 2, sequence),
        }
        match self.origin {
            Origin::Producer => output.put_u8(0),
            Origin::Timer(timer) => {
                output.put_u8(1);
                timer.encode(output);
            }
            Origin::Half(position) => put_tagged(output, 2, position),
            Origin::Copy(position) => put_tagged(output, 3, position),
        }
        output.put_i64(self.store_time);
        output.put_i64(self.born_time);
        output.put_u8(self.born_host.is_ipv6().into());
        write_host(self.born_host, output);
        output.put_i32(self.flag);
        output.put_i32(self.system_flag);
        output.put_i32(self.reconsume_times);
        output.put_u32(self.body_crc);
        output.put_u16(self.properties.0.len() as u16);
        output.extend_from_slice(self.properties.0.as_bytes());
        output.extend_from_slice(self.body);
    }

    #[inline]
    pub(super) fn decode(reader: &mut Reader<'a>) -> Result<Self, Flaw> {
        Ok(Self {
            queue: QueueKey { topic: TopicId(reader.u32()?), queue: reader.u32()? },
            placement: match reader.u8()? {
                0 => Placement::Queued { offset: reader.u64()? },
                1 => Placement::Scheduled { due: reader.i64()?, lane: reader.u32()? },
                2 => Placement::Half { sequence: reader.u64()? },
                _ => return Err(Flaw::Unknown("a kind of message")),
            },
            origin: match reader.u8()? {
                0 => Origin::Producer,
                1 => Origin::Timer(TimerKey::decode(reader)?),
                2 => Origin::Half(reader.u64()?),
                3 => Origin::Copy(reader.u64()?),
                _ => return Err(Flaw::Unknown("a kind of message")),
            },
            store_time: reader.i64()?,
            born_time: reader.i64()?,
            born_host: reader.u8().and_then(|is_ipv6| read_host(reader, is_ipv6 == 1))?,
            flag: reader.i32()?,
            system_flag: reader.i32()?,
            reconsume_times: reader.i32()?,
            body_crc: reader.u32()?,
            properties: Properties(reader.u16().and_then(|length| reader.text(length.into()))?),
            body: reader.rest(),
        })
    }
}

#[inline]
fn put_tagged(output: &mut Vec<u8>, tag: u8, value: u64) {
    output.put_u8(tag);
    output.put_u64(value);
}
