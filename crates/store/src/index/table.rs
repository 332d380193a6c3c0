//! Sorted rows in checksummed blocks, under a tree of blocks that hold each child's first row.
//! A lookup reads one block per level, and nothing is kept on the heap.

use std::ops::ControlFlow;

use itertools::Itertools;
use minicbor::{Decode, Encode};

use super::Run;
use crate::disk::{NamedFile, SYNC_BYTES};
use crate::read::Fetched;
use crate::{Patience, ReadError, StoreError};

pub(super) const BLOCK_BYTES: usize = 4096;
/// A block ends in a checksum.
pub(super) const ROW_AREA_BYTES: usize = BLOCK_BYTES - 4;
const BLOCKS_PER_TRANSFER: usize = 64;

const fn rows_per_block(words: usize) -> usize {
    ROW_AREA_BYTES / (8 * words)
}

/// The blocks of one level are neighbours in the file.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct Level {
    #[n(0)]
    offset: u64,
    #[n(1)]
    rows: usize,
}

impl Level {
    /// The offset after its last block, if a row has this many words.
    pub fn end(&self, words: usize) -> u64 {
        self.offset + (self.rows.div_ceil(rows_per_block(words)) * BLOCK_BYTES) as u64
    }
}

/// Appends tables to a file.
pub struct TableWriter<'a> {
    file: &'a NamedFile,
    seed: u32,
    written: u64,
    buffer: Vec<u8>,
}

impl<'a> TableWriter<'a> {
    pub fn new(file: &'a NamedFile, seed: u32) -> Self {
        Self { file, seed, written: 0, buffer: Vec::new() }
    }

    /// Returns the table's levels, leaves first.
    pub fn table<const WORDS: usize>(
        &mut self,
        rows: impl Iterator<Item = Result<[u64; WORDS], StoreError>>,
    ) -> Result<Vec<Level>, StoreError> {
        let (leaves, mut firsts) = self.level(rows)?;
        let mut levels = vec![leaves];
        while firsts.len() > 1 {
            let level;
            (level, firsts) = self.level(firsts.into_iter().map(Ok))?;
            levels.push(level);
        }
        Ok(levels)
    }

    pub fn finish(mut self, footer: &[u8]) -> Result<(), StoreError> {
        self.buffer.extend_from_slice(footer);
        self.flush()
    }

    fn level<const WORDS: usize>(
        &mut self,
        rows: impl Iterator<Item = Result<[u64; WORDS], StoreError>>,
    ) -> Result<(Level, Vec<[u64; WORDS]>), StoreError> {
        let mut level = Level { offset: self.written + self.buffer.len() as u64, rows: 0 };
        let mut firsts = Vec::new();
        for row in rows {
            let row = row?;
            if level.rows.is_multiple_of(rows_per_block(WORDS)) {
                self.close_block()?;
                firsts.push(row);
            }
            self.buffer.extend_from_slice(row.map(u64::to_le_bytes).as_flattened());
            level.rows += 1;
        }
        self.close_block()?;
        Ok((level, firsts))
    }

    fn close_block(&mut self) -> Result<(), StoreError> {
        let start = self.buffer.len() / BLOCK_BYTES * BLOCK_BYTES;
        if start < self.buffer.len() {
            self.buffer.resize(start + ROW_AREA_BYTES, 0);
            let checksum = checksum(&self.buffer[start..], self.seed, self.written + start as u64);
            self.buffer.extend(checksum);
        }
        if self.buffer.len() >= BLOCKS_PER_TRANSFER * BLOCK_BYTES {
            self.flush()?;
            if self.written.is_multiple_of(SYNC_BYTES as u64) {
                self.file.sync()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), StoreError> {
        self.file.write_at(&self.buffer, self.written)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }
}

/// Starts from the block's file and place, so that neither a moved block nor one of zeros passes.
pub(super) fn checksum(row_area: &[u8], seed: u32, offset: u64) -> [u8; 4] {
    let mut hasher =
        crc32fast::Hasher::new_with_initial(seed ^ (offset / BLOCK_BYTES as u64) as u32);
    hasher.update(row_area);
    hasher.finalize().to_le_bytes()
}

#[derive(Clone, Copy)]
pub struct Table<'a, const WORDS: usize> {
    pub run: &'a Run,
    pub levels: &'a [Level],
}

impl<'a, const WORDS: usize> Table<'a, WORDS> {
    const ROWS_PER_BLOCK: usize = rows_per_block(WORDS);

    /// Visits rows in order, from the first for which `before` is false.
    pub fn visit_from(
        self,
        before: impl Fn(&[u64; WORDS]) -> bool,
        patience: Patience,
        mut visit: impl FnMut(&[u64; WORDS]) -> ControlFlow<()>,
    ) -> Result<(), ReadError> {
        let Some((leaves, upper)) = self.levels.split_first() else { return Ok(()) };
        let mut number = 0;
        for level in upper.iter().rev() {
            let block = self.block(level, number, patience)?;
            let children_before = Self::count_before(&block, level, number, &before);
            number = number * Self::ROWS_PER_BLOCK + children_before.saturating_sub(1);
        }
        for number in number..leaves.rows.div_ceil(Self::ROWS_PER_BLOCK) {
            let block = self.block(leaves, number, patience)?;
            let rows =
                Self::count_before(&block, leaves, number, &before)..Self::rows_in(leaves, number);
            if rows.into_iter().try_for_each(|index| visit(&Self::row(&block, index))).is_break() {
                break;
            }
        }
        Ok(())
    }

    pub fn stream(self) -> impl Iterator<Item = Result<[u64; WORDS], StoreError>> + 'a {
        self.leaves().flatten_ok()
    }

    /// The rows of each block. They are read in bulk past the memory map, which they would only bloat.
    pub fn leaves(self) -> impl Iterator<Item = Result<Vec<[u64; WORDS]>, StoreError>> + 'a {
        let leaves = self.levels.first().copied().unwrap_or(Level { offset: 0, rows: 0 });
        let block_count = leaves.rows.div_ceil(Self::ROWS_PER_BLOCK);
        let mut blocks = Vec::new();
        (0..block_count).map(move |number| {
            let start = number % BLOCKS_PER_TRANSFER * BLOCK_BYTES;
            let offset = leaves.offset + (number * BLOCK_BYTES) as u64;
            if start == 0 {
                blocks.resize((block_count - number).min(BLOCKS_PER_TRANSFER) * BLOCK_BYTES, 0);
                self.run.file.read_at(&mut blocks, offset).map_err(|_| self.run.condemn())?;
            }
            let block = &blocks[start..start + BLOCK_BYTES];
            self.verify(block, offset)?;
            Ok(Self::rows(block)[..Self::rows_in(&leaves, number)]
                .iter()
                .map(Self::decode)
                .collect())
        })
    }

    fn block(self, level: &Level, number: usize, patience: Patience) -> Result<Fetched, ReadError> {
        let offset = level.offset + (number * BLOCK_BYTES) as u64;
        let block = match patience.read(&self.run.file, offset..offset + BLOCK_BYTES as u64) {
            Err(ReadError::Store(_)) => Err(self.run.condemn().into()),
            read => read,
        }?;
        self.verify(&block, offset)?;
        Ok(block)
    }

    pub fn verify(self, block: &[u8], offset: u64) -> Result<(), StoreError> {
        let (row_area, stored) = block.split_at(ROW_AREA_BYTES);
        let expected = checksum(row_area, self.run.seed, offset);
        if stored == expected { Ok(()) } else { Err(self.run.condemn()) }
    }

    fn rows_in(level: &Level, number: usize) -> usize {
        (level.rows - number * Self::ROWS_PER_BLOCK).min(Self::ROWS_PER_BLOCK)
    }

    #[inline]
    fn row(block: &[u8], index: usize) -> [u64; WORDS] {
        Self::decode(&Self::rows(block)[index])
    }

    #[inline]
    fn rows(block: &[u8]) -> &[[[u8; 8]; WORDS]] {
        block.as_chunks::<8>().0.as_chunks::<WORDS>().0
    }

    #[inline]
    fn decode(row: &[[u8; 8]; WORDS]) -> [u64; WORDS] {
        row.map(u64::from_le_bytes)
    }

    fn count_before(
        block: &[u8],
        level: &Level,
        number: usize,
        before: impl Fn(&[u64; WORDS]) -> bool,
    ) -> usize {
        Self::rows(block)[..Self::rows_in(level, number)]
            .partition_point(|row| before(&Self::decode(row)))
    }
}
