//! A message as brokers hand it to clients.

use std::net::{IpAddr, SocketAddr};

use bytes::BufMut;

use crate::{DecodeError, Properties, Reader};

const MAGIC: u32 = 0xDAA3_20A7;
/// Has two bytes for the topic's length. Only 5.x clients read it, so only long topics get it.
const LONG_TOPIC_MAGIC: u32 = 0xDAA3_20AB;

/// Bits of a record's system flag.
pub mod system_flag {
    pub const COMPRESSED: i32 = 0x1;
    pub const MULTIPLE_TAGS: i32 = 0x2;
    pub const TRANSACTION_MASK: i32 = 0xC;
    pub const PREPARED: i32 = 0x4;
    pub const COMMIT: i32 = 0x8;
    pub const ROLLBACK: i32 = 0xC;
    pub const BORN_HOST_V6: i32 = 0x10;
    pub const STORE_HOST_V6: i32 = 0x20;
    /// With `COMPRESSED` and none of these bits, the codec is zlib.
    pub const CODEC_MASK: i32 = 0x700;
    pub const LZ4: i32 = 0x100;
    pub const ZSTD: i32 = 0x200;
    pub const ZLIB: i32 = 0x300;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub topic: &'a str,
    pub queue_id: i32,
    pub queue_offset: u64,
    pub physical_offset: u64,
    pub flag: i32,
    /// The two IPv6 bits follow from the hosts, and are always clear here.
    pub system_flag: i32,
    pub born_time: i64,
    pub born_host: SocketAddr,
    pub store_time: i64,
    pub store_host: SocketAddr,
    pub reconsume_times: i32,
    /// For a committed transactional message, the physical offset of its half message.
    pub prepared_offset: u64,
    pub body_crc: u32,
    pub body: &'a [u8],
    pub properties: Properties<'a>,
}

const HOST_BITS: i32 = system_flag::BORN_HOST_V6 | system_flag::STORE_HOST_V6;

impl<'a> Record<'a> {
    /// Takes one record off the front of `input`.
    #[inline]
    pub fn decode(input: &mut &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(input, "message record");
        let _total_bytes = reader.u32()?;
        let magic = reader.u32()?;
        if magic != MAGIC && magic != LONG_TOPIC_MAGIC {
            return Err(DecodeError::Malformed("message record"));
        }
        let (body_crc, queue_id, flag) = (reader.u32()?, reader.i32()?, reader.i32()?);
        let (queue_offset, physical_offset, bits) = (reader.u64()?, reader.u64()?, reader.i32()?);
        let record = Self {
            queue_id,
            queue_offset,
            physical_offset,
            flag,
            body_crc,
            system_flag: bits & !HOST_BITS,
            born_time: reader.i64()?,
            born_host: read_host(&mut reader, bits & system_flag::BORN_HOST_V6 != 0)?,
            store_time: reader.i64()?,
            store_host: read_host(&mut reader, bits & system_flag::STORE_HOST_V6 != 0)?,
            reconsume_times: reader.i32()?,
            prepared_offset: reader.u64()?,
            body: reader.u32().and_then(|length| reader.bytes(length as usize))?,
            topic: if magic == MAGIC { reader.u8().map(u16::from) } else { reader.u16() }
                .and_then(|length| reader.text(length.into()))?,
            properties: Properties(reader.u16().and_then(|length| reader.text(length.into()))?),
        };
        *input = reader.rest();
        Ok(record)
    }

    pub fn encode(&self, output: &mut Vec<u8>) {
        let start = output.len();
        let long_topic = self.topic.len() > i8::MAX as usize;
        let mut bits = self.system_flag & !HOST_BITS;
        if self.born_host.is_ipv6() {
            bits |= system_flag::BORN_HOST_V6;
        }
        if self.store_host.is_ipv6() {
            bits |= system_flag::STORE_HOST_V6;
        }
        output.put_u32(0);
        output.put_u32(if long_topic { LONG_TOPIC_MAGIC } else { MAGIC });
        output.put_u32(self.body_crc);
        output.put_i32(self.queue_id);
        output.put_i32(self.flag);
        output.put_u64(self.queue_offset);
        output.put_u64(self.physical_offset);
        output.put_i32(bits);
        output.put_i64(self.born_time);
        write_host(self.born_host, output);
        output.put_i64(self.store_time);
        write_host(self.store_host, output);
        output.put_i32(self.reconsume_times);
        output.put_u64(self.prepared_offset);
        output.put_u32(self.body.len() as u32);
        output.put_slice(self.body);
        if long_topic {
            output.put_u16(self.topic.len() as u16);
        } else {
            output.put_u8(self.topic.len() as u8);
        }
        output.put_slice(self.topic.as_bytes());
        output.put_u16(self.properties.0.len() as u16);
        output.put_slice(self.properties.0.as_bytes());
        let total_bytes = (output.len() - start) as u32;
        (&mut output[start..]).put_u32(total_bytes);
    }
}

/// Reads an address of 4 or 16 bytes and a 32-bit port.
#[inline]
pub fn read_host(reader: &mut Reader, is_ipv6: bool) -> Result<SocketAddr, DecodeError> {
    let ip = match is_ipv6 {
        true => IpAddr::from(reader.array::<16>()?),
        false => IpAddr::from(reader.array::<4>()?),
    };
    Ok(SocketAddr::new(ip, reader.u32()? as u16))
}

#[inline]
pub fn write_host(host: SocketAddr, output: &mut impl BufMut) {
    match host.ip() {
        IpAddr::V4(ip) => output.put_slice(&ip.octets()),
        IpAddr::V6(ip) => output.put_slice(&ip.octets()),
    }
    output.put_u32(host.port().into());
}
