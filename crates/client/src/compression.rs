use std::io::{self, Read, Write};

use apogee_protocol::record::system_flag;

/// No body grows past this when it is unpacked, whatever its sender claims.
const UNPACKED_BYTES_MAX: usize = 64 << 20;

/// How a producer packs large bodies. Consumers unpack all of these by themselves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Bodies are sent as they are.
    None,
    /// The only codec that every RocketMQ client reads.
    #[default]
    Zlib,
    /// The LZ4 frame format. The Go client cannot read it.
    Lz4,
    /// Zstandard. The Go client cannot read it.
    Zstd,
}

impl Compression {
    /// Returns the packed body and its system flag, unless packing gains nothing.
    pub(crate) fn pack(self, body: &[u8]) -> Option<(Vec<u8>, i32)> {
        let (packed, codec) = match self {
            Self::None => return None,
            Self::Zlib => (zlib(body), system_flag::ZLIB),
            Self::Lz4 => (lz4(body), system_flag::LZ4),
            Self::Zstd => (zstd::bulk::compress(body, 0), system_flag::ZSTD),
        };
        let packed = packed.ok().filter(|packed| packed.len() < body.len())?;
        Some((packed, system_flag::COMPRESSED | codec))
    }
}

fn zlib(body: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(5));
    encoder.write_all(body)?;
    encoder.finish()
}

fn lz4(body: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
    encoder.write_all(body)?;
    Ok(encoder.finish()?)
}

/// Restores the body of a record that has this system flag.
pub fn unpack(body: &[u8], flag: i32) -> io::Result<Vec<u8>> {
    let decoder: Box<dyn Read> = match flag & system_flag::CODEC_MASK {
        0 | system_flag::ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(body)),
        system_flag::LZ4 => Box::new(lz4_flex::frame::FrameDecoder::new(body)),
        system_flag::ZSTD => Box::new(zstd::Decoder::with_buffer(body)?),
        _ => return Err(io::Error::other("the codec is unknown")),
    };
    let mut unpacked = Vec::new();
    decoder.take(UNPACKED_BYTES_MAX as u64 + 1).read_to_end(&mut unpacked)?;
    if unpacked.len() > UNPACKED_BYTES_MAX {
        return Err(io::Error::other(format!("it unpacks to over {UNPACKED_BYTES_MAX} bytes")));
    }
    Ok(unpacked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_codec_restores_a_body_and_rejects_noise() {
        let body = b"order ".repeat(2000);
        for codec in [Compression::Zlib, Compression::Lz4, Compression::Zstd] {
            let (packed, flag) = codec.pack(&body).unwrap();
            assert_eq!(unpack(&packed, flag).unwrap(), body);
            assert!(unpack(b"not packed at all", flag).is_err());
            assert_eq!(codec.pack(b"short"), None);
        }
    }

    #[test]
    fn unpacking_stops_at_the_limit() {
        let (packed, flag) = Compression::Zstd.pack(&vec![0; UNPACKED_BYTES_MAX + 1]).unwrap();
        assert!(unpack(&packed, flag).unwrap_err().to_string().contains("unpacks to over"));
    }
}
