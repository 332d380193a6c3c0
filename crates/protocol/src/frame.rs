//! A frame is `length: u32 | encoding: u8 | header length: u24 | header | body`.

mod binary_header;
mod compact_json;
mod json_header;

use bytes::{Buf, BufMut, BytesMut};

use crate::{Command, DecodeError, Encoding, Header};

/// The largest frame that the Java client reads or writes.
pub const FRAME_BYTES_MAX: usize = 16 << 20;
/// Room for the ids of the largest batch.
pub const HEADER_BYTES_MAX: usize = 4 << 20;
/// A body this large fits a frame with any header.
pub const BODY_BYTES_MAX: usize = FRAME_BYTES_MAX - HEADER_BYTES_MAX;
const PREFIX_BYTES: usize = 8;

/// Takes one frame off the front of `input`, or returns `None` until all of it has arrived.
///
/// A bad prefix is refused at once, and nothing is reserved for bytes that are only announced.
pub fn decode(input: &mut BytesMut) -> Result<Option<Command>, DecodeError> {
    let Some(length) = input.first_chunk().map(|bytes| u32::from_be_bytes(*bytes) as usize) else {
        return Ok(None);
    };
    if length > FRAME_BYTES_MAX {
        return Err(DecodeError::FrameTooLarge(length));
    }
    let content_bytes = length.checked_sub(4).ok_or(DecodeError::Malformed("frame length"))?;
    let Some(&[encoding, high, middle, low]) = input.get(4..PREFIX_BYTES) else {
        return Ok(None);
    };
    let decode_header = match encoding {
        0 => json_header::decode,
        1 => binary_header::decode,
        other => return Err(DecodeError::UnknownEncoding(other)),
    };
    let header_bytes = u32::from_be_bytes([0, high, middle, low]) as usize;
    if header_bytes > HEADER_BYTES_MAX {
        return Err(DecodeError::HeaderTooLarge(header_bytes));
    }
    let body_bytes =
        content_bytes.checked_sub(header_bytes).ok_or(DecodeError::Malformed("header length"))?;
    if input.len() < PREFIX_BYTES + content_bytes {
        return Ok(None);
    }
    let mut command = decode_header(&input[PREFIX_BYTES..PREFIX_BYTES + header_bytes])?;
    input.advance(PREFIX_BYTES + header_bytes);
    if body_bytes > 0 {
        command.body = input.split_to(body_bytes).freeze();
    }
    Ok(Some(command))
}

/// Writes all of a frame but its body, which the caller may then copy or send by reference.
pub fn encode_head(command: &Command, output: &mut Vec<u8>) {
    // The binary header has 16 bits for the code, which the pop requests do not fit.
    let binary = command.encoding == Encoding::Binary && i16::try_from(command.code).is_ok();
    let encode = if binary { binary_header::encode } else { json_header::encode };
    framed((binary, command.body.len()), output, |output| encode(command, output));
}

/// Writes a success with this header in answer to a request, with no command in between.
#[inline]
pub fn encode_success<'a>(request: &Command, header: &impl Header<'a>, output: &mut Vec<u8>) {
    let mut success = Command { opaque: request.opaque, ..Command::success() };
    success.mark_response();
    let binary = request.encoding == Encoding::Binary;
    framed((binary, 0), output, |output| match binary {
        true => binary_header::encode_with(&success, output, |fields| header.write(fields)),
        false => json_header::encode_with(&success, output, |fields| header.write(fields)),
    });
}

#[inline(always)]
fn framed(
    (binary, body_bytes): (bool, usize),
    output: &mut Vec<u8>,
    write_header: impl FnOnce(&mut Vec<u8>),
) {
    let start = output.len();
    output.put_u64(0);
    write_header(output);
    let header_bytes = output.len() - start - PREFIX_BYTES;
    let mut prefix = &mut output[start..];
    prefix.put_u32((4 + header_bytes + body_bytes) as u32);
    prefix.put_u32(u32::from(binary) << 24 | header_bytes as u32);
}

pub fn encode(command: &Command, output: &mut Vec<u8>) {
    encode_head(command, output);
    output.extend_from_slice(&command.body);
}
