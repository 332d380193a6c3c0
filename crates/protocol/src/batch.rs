//! The body of a batch send.

use bytes::BufMut;

use crate::{DecodeError, Properties, Reader};

/// One message of a batch. It does not inherit the properties in the request's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchItem<'a> {
    pub flag: i32,
    pub body: &'a [u8],
    pub properties: Properties<'a>,
}

impl<'a> BatchItem<'a> {
    pub fn decode_all(batch: &'a [u8]) -> Result<Vec<Self>, DecodeError> {
        let mut reader = Reader::new(batch, "message batch");
        let mut items = Vec::new();
        while !reader.rest().is_empty() {
            // The size repeats what follows, and clients leave the magic and the CRC at zero.
            reader.bytes(12)?;
            items.push(Self {
                flag: reader.i32()?,
                body: reader.u32().and_then(|length| reader.bytes(length as usize))?,
                properties: Properties(reader.u16().and_then(|length| reader.text(length.into()))?),
            });
        }
        Ok(items)
    }

    pub fn encode(&self, output: &mut Vec<u8>) {
        output.put_u32((22 + self.body.len() + self.properties.0.len()) as u32);
        output.put_u64(0);
        output.put_i32(self.flag);
        output.put_u32(self.body.len() as u32);
        output.put_slice(self.body);
        output.put_u16(self.properties.0.len() as u16);
        output.put_slice(self.properties.0.as_bytes());
    }
}
