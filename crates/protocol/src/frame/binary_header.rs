use bytes::BufMut;

use crate::header::Sink;
use crate::{Command, DecodeError, Encoding, Fields, Language, Reader};

pub fn decode(header: &[u8]) -> Result<Command, DecodeError> {
    let mut reader = Reader::new(header, "binary header");
    let mut command = Command::new(reader.i16()?.into());
    command.encoding = Encoding::Binary;
    command.language = Language(reader.u8()?);
    command.version = reader.i16()?.into();
    command.opaque = reader.i32()?;
    command.flag = reader.i32()?;
    let remark_bytes = reader.u32()? as usize;
    command.remark = reader.text(remark_bytes)?.to_owned();

    let fields_bytes = reader.u32()? as usize;
    command.fields = decode_fields(reader.bytes(fields_bytes)?)?;
    Ok(command)
}

/// Makes one copy of the whole block. With the lengths blanked, that is text if all its parts are.
fn decode_fields(block: &[u8]) -> Result<Fields, DecodeError> {
    let (mut text, mut spans) = (block.to_vec(), Vec::with_capacity(16));
    let mut reader = Reader::new(block, "binary header");
    while !reader.rest().is_empty() {
        let name_start = block.len() - reader.rest().len() + 2;
        let name_end =
            name_start + reader.u16().and_then(|length| reader.bytes(length.into()))?.len();
        let start = name_end + 4;
        let end = start + reader.u32().and_then(|length| reader.bytes(length as usize))?.len();
        text[name_start - 2..name_start].fill(0);
        text[name_end..start].fill(0);
        spans.push([name_start as u32, name_end as u32, start as u32, end as u32]);
    }
    let text = String::from_utf8(text).map_err(|_| DecodeError::NotText("binary header"))?;
    Ok(Fields::pointing_into(text, spans))
}

pub fn encode(command: &Command, output: &mut Vec<u8>) {
    encode_with(command, output, |fields| {
        command.fields.iter().for_each(|(name, value)| fields.plain(name, value))
    });
}

pub struct Output<'a>(&'a mut Vec<u8>);

impl Sink for Output<'_> {
    #[inline(always)]
    fn plain(&mut self, name: &str, value: &str) {
        self.0.extend_from_slice(&(name.len() as u16).to_be_bytes());
        match name.as_bytes() {
            // As in every field of a send, where calling `memcpy` would cost more than the copy.
            [letter] => self.0.push(*letter),
            name => self.0.extend_from_slice(name),
        }
        self.0.extend_from_slice(&(value.len() as u32).to_be_bytes());
        self.0.extend_from_slice(value.as_bytes());
    }

    #[inline(always)]
    fn text(&mut self, name: &str, value: &str) {
        self.plain(name, value);
    }
}

#[inline(always)]
pub fn encode_with(command: &Command, output: &mut Vec<u8>, fields: impl FnOnce(&mut Output)) {
    output.put_i16(command.code as i16);
    output.put_u8(command.language.0);
    output.put_i16(command.version as i16);
    output.put_i32(command.opaque);
    output.put_i32(command.flag);
    output.put_u32(command.remark.len() as u32);
    output.put_slice(command.remark.as_bytes());
    let start = output.len();
    output.put_u32(0);
    fields(&mut Output(output));
    let fields_bytes = (output.len() - start - 4) as u32;
    (&mut output[start..]).put_u32(fields_bytes);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_is_never_taken_for_part_of_the_text() {
        let long = [&b"\0\x01a\0\0\0\xC3"[..], &[b'x'; 0xC3]].concat();
        assert_eq!(decode_fields(&long).unwrap().get("a").map(str::len), Some(0xC3));
        // Together, this name and value would be an "é".
        assert!(decode_fields(b"\0\x01\xC3\0\0\0\x01\xA9").is_err());
    }
}
