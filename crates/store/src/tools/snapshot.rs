//! The files of one moment, held open so that a running node cannot take them away.

use std::io::ErrorKind;

use super::ToolError;
use super::walk::Walk;
use crate::checkpoint::CHECKPOINT_SUFFIX;
use crate::disk::{Directory, Disk, Folder, NamedFile, io_error};
use crate::format::{
    BatchHeader, CHECKPOINT_MAGIC, FILE_HEADER_BYTES, FileHeader, Flaw, SEGMENT_MAGIC,
};
use crate::index::RUN_SUFFIX;
use crate::segment::SEGMENT_SUFFIX;
use crate::{LogId, StoreError};

const ATTEMPTS_MAX: usize = 200;
const LOG_ID_OFFSET: usize = 12;

pub struct Held {
    pub name: String,
    /// What the name starts with: a segment's first index, or a checkpoint's position.
    pub number: u64,
    pub file: NamedFile,
}

impl Held {
    /// A segment loses the zeros at its end when it is closed, which may happen during the read.
    pub fn read(&self) -> Result<Vec<u8>, StoreError> {
        self.file.read(0..self.file.size()?).or_else(|_| self.file.read(0..self.file.size()?))
    }

    fn first_bytes(&self, count: u64) -> Result<Vec<u8>, StoreError> {
        self.file.read(0..self.file.size()?.min(count))
    }

    /// `None` if it is damaged.
    pub fn header(&self, magic: [u8; 8]) -> Result<Option<FileHeader>, StoreError> {
        match FileHeader::decode(&self.first_bytes(FILE_HEADER_BYTES as u64)?, magic) {
            Ok(header) => Ok(Some(header)),
            Err(Flaw::Corrupt(_)) => Ok(None),
            Err(Flaw::Unknown(what)) => Err(self.file.unknown(what)),
        }
    }

    /// Reads and walks a segment. A node may write the newest one meanwhile, so that a late part of
    /// the read vouches for a batch that an early part missed. Such a read ends before that batch.
    pub fn walk(&self, start: &FileHeader) -> Result<(Vec<u8>, Walk), StoreError> {
        let mut bytes = self.read()?;
        let walk = |bytes: &[u8]| Walk::of(bytes, start).map_err(|what| self.file.unknown(what));
        let walked = walk(&bytes)?;
        if let Some(gap) = walked.gaps.first().filter(|gap| !gap.bytes.is_empty()) {
            let seen = &bytes[gap.bytes.start as usize..gap.bytes.end as usize];
            if self.file.read(gap.bytes.clone())? != seen {
                bytes.truncate(walked.whole.offset as usize);
                return walk(&bytes).map(|walked| (bytes, walked));
            }
        }
        Ok((bytes, walked))
    }
}

pub struct Snapshot {
    pub log: LogId,
    pub checkpoints: Vec<Held>,
    pub runs: Vec<Held>,
    pub segments: Vec<Held>,
}

impl Snapshot {
    pub fn take(disk: &dyn Disk) -> Result<Self, ToolError> {
        for _ in 0..ATTEMPTS_MAX {
            match hold_all(disk) {
                Ok(Some([checkpoints, runs, segments])) => {
                    if segments.is_empty() && checkpoints.is_empty() {
                        return Err(ToolError::NoLog(disk.root().into()));
                    }
                    let log = find_log_id(&segments, &checkpoints)?;
                    let reason = "no file tells the id of the log";
                    let log =
                        log.ok_or(ToolError::BeyondRepair { path: disk.root().into(), reason })?;
                    return Ok(Self { log, checkpoints, runs, segments });
                }
                Ok(None) => {}
                Err(StoreError::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(ToolError::Restless(disk.root().into()))
    }
}

pub fn total_bytes<'a>(files: impl IntoIterator<Item = &'a Held>) -> Result<u64, StoreError> {
    files.into_iter().map(|held| held.file.size()).sum()
}

/// Checkpoints and runs come first, so that the log reaches at least as far as they do. `None` if
/// a file went away meanwhile, since the others may then not fit together.
fn hold_all(disk: &dyn Disk) -> Result<Option<[Vec<Held>; 3]>, StoreError> {
    let folders = [
        (Folder::Checkpoints, CHECKPOINT_SUFFIX),
        (Folder::Index, RUN_SUFFIX),
        (Folder::Log, SEGMENT_SUFFIX),
    ];
    let mut held = [Vec::new(), Vec::new(), Vec::new()];
    for (files, (folder, suffix)) in held.iter_mut().zip(folders) {
        let directory = Directory(disk, folder);
        loop {
            let names = list(directory, suffix)?;
            if !begins_with(&names, files) {
                return Ok(None);
            }
            if names.len() == files.len() {
                break;
            }
            for (name, number) in names.into_iter().skip(files.len()) {
                files.push(Held { file: directory.open(&name)?, name, number });
            }
        }
    }
    // While a checkpoint exists, so does all of the log after it.
    let checkpoints = list(Directory(disk, Folder::Checkpoints), CHECKPOINT_SUFFIX)?;
    Ok(begins_with(&checkpoints, &held[0]).then_some(held))
}

fn begins_with(names: &[(String, u64)], files: &[Held]) -> bool {
    names.iter().map(|(name, _)| name).take(files.len()).eq(files.iter().map(|held| &held.name))
}

fn list(directory: Directory, suffix: &str) -> Result<Vec<(String, u64)>, StoreError> {
    let mut names = directory.0.list(directory.1).map_err(io_error(&directory.path()))?;
    names.sort();
    let numbered = names.into_iter().filter_map(|name| {
        let number = name.strip_suffix(suffix)?.split('-').next()?.parse().ok()?;
        Some((name, number))
    });
    Ok(numbered.collect())
}

fn find_log_id(segments: &[Held], checkpoints: &[Held]) -> Result<Option<LogId>, StoreError> {
    for (files, magic) in [(segments, SEGMENT_MAGIC), (checkpoints, CHECKPOINT_MAGIC)] {
        for held in files {
            if let Some(header) = held.header(magic)? {
                return Ok(Some(header.log));
            }
        }
    }
    // The id in a damaged header is good if the first batch's checksum agrees with it.
    let Some(segment) = segments.first() else { return Ok(None) };
    let bytes = segment.first_bytes(1024)?;
    let id = bytes.get(LOG_ID_OFFSET..).and_then(<[u8]>::first_chunk);
    let batch = bytes.get(FILE_HEADER_BYTES..).unwrap_or_default();
    let log = id.map(|id| LogId(u128::from_be_bytes(*id)));
    Ok(log.filter(|log| BatchHeader::decode(batch, *log).is_ok()))
}
