//! Reads an index file without using it, or removing it.

use super::run::{TRAILER_BYTES, read_footer};
use super::table::{BLOCK_BYTES, ROW_AREA_BYTES, checksum};
use crate::disk::NamedFile;
use crate::segment::Summary;
use crate::{LogId, StoreError, encode_cbor};

pub struct Outline {
    pub segments: Vec<Summary>,
    /// Blocks fill the file up to here.
    footer_offset: u64,
    seed: u32,
}

impl Outline {
    /// `None` if the footer is damaged.
    pub fn read(file: &NamedFile, log: LogId) -> Option<Self> {
        let footer = read_footer(file, log)?;
        let footer_bytes = encode_cbor(&footer).len() as u64 + TRAILER_BYTES;
        let footer_offset = file.size().ok()?.checked_sub(footer_bytes)?;
        let seed = footer.seed(log);
        Some(Self { segments: footer.segments, footer_offset, seed })
    }

    /// The offset of the first block that fails its checksum.
    pub fn first_bad_block(&self, file: &NamedFile) -> Result<Option<u64>, StoreError> {
        let mut block = [0; BLOCK_BYTES];
        for offset in (0..self.footer_offset).step_by(BLOCK_BYTES) {
            if self.footer_offset - offset < BLOCK_BYTES as u64 {
                return Ok(Some(offset));
            }
            file.read_at(&mut block, offset)?;
            let (row_area, stored) = block.split_at(ROW_AREA_BYTES);
            if stored != checksum(row_area, self.seed, offset) {
                return Ok(Some(offset));
            }
        }
        Ok(None)
    }
}
