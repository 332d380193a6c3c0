//! Reads from the page cache with no system call per record, and never waits for the disk.
#![expect(unsafe_code, reason = "memory maps and `mincore` have no safe interface")]

use std::ops::Range;
use std::{fs, io};

use memmap2::{MmapOptions, MmapRaw};

/// Address space for a file that is still growing. What lies beyond is read the slow way.
const MAPPED_BYTES_MIN: u64 = 512 << 20;
const PAGES_PER_CALL: usize = 1024;

pub struct Mapping(MmapRaw);

impl Mapping {
    pub fn new(file: &fs::File) -> io::Result<Self> {
        let length = file.metadata()?.len().max(MAPPED_BYTES_MIN);
        MmapOptions::new().len(length as usize).map_raw_read_only(file).map(Self)
    }

    /// The bytes, if all their pages are in memory. A page that is not would stall the thread, and
    /// kill the process if the disk then failed to read it.
    pub fn resident(&self, range: Range<u64>) -> Option<&[u8]> {
        let (start, end) = (range.start as usize, range.end as usize);
        if start > end || end > self.0.len() {
            return None;
        }
        let page = rustix::param::page_size();
        let mut states = [0u8; PAGES_PER_CALL];
        for from in (start - start % page..end).step_by(PAGES_PER_CALL * page) {
            let length = (end - from).min(PAGES_PER_CALL * page);
            let address = self.0.as_mut_ptr().wrapping_add(from);
            // SAFETY: the range is page-aligned and inside the mapping, and `states` has a byte for
            // each of its pages.
            let failed =
                unsafe { libc::mincore(address.cast(), length, states.as_mut_ptr().cast()) } != 0;
            if failed || states[..length.div_ceil(page)].iter().any(|state| state & 1 == 0) {
                return None;
            }
        }
        // SAFETY: the range is inside the mapping, which lives as long as the slice, and resident
        // pages are inside the file. Callers ask only for bytes that are final, and the directory's
        // lock keeps other nodes from changing them.
        Some(unsafe { std::slice::from_raw_parts(self.0.as_ptr().add(start), end - start) })
    }
}
