use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use bytes::BufMut;
use const_hex::Buffer;

use crate::record::{read_host, write_host};
use crate::{DecodeError, Reader};

/// The id that a broker gives a message: where to ask for it, in upper-case hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetId {
    pub store_host: SocketAddr,
    pub physical_offset: u64,
}

const IPV4_BYTES: usize = 16;
const IPV6_BYTES: usize = 28;

impl OffsetId {
    #[inline]
    pub fn append_to(&self, text: &mut String) {
        let mut bytes = [0; IPV6_BYTES];
        let mut rest = &mut bytes[..];
        write_host(self.store_host, &mut rest);
        rest.put_u64(self.physical_offset);
        match bytes.first_chunk::<IPV4_BYTES>().filter(|_| self.store_host.is_ipv4()) {
            Some(short) => text.push_str(Buffer::<IPV4_BYTES>::new().format_upper(short)),
            None => text.push_str(Buffer::<IPV6_BYTES>::new().format_upper(&bytes)),
        }
    }
}

impl fmt::Display for OffsetId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.append_to(&mut text);
        formatter.write_str(&text)
    }
}

impl FromStr for OffsetId {
    type Err = DecodeError;

    fn from_str(text: &str) -> Result<Self, DecodeError> {
        let bytes = const_hex::decode(text)
            .ok()
            .filter(|bytes| matches!(bytes.len(), IPV4_BYTES | IPV6_BYTES))
            .ok_or(DecodeError::Malformed("offset message id"))?;
        let mut reader = Reader::new(&bytes, "offset message id");
        let store_host = read_host(&mut reader, bytes.len() == IPV6_BYTES)?;
        Ok(Self { store_host, physical_offset: reader.u64()? })
    }
}
