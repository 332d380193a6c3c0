//! Reads a data directory, and judges it by the same evidence as a start does.

mod log;

use std::ops::Range;
use std::path::Path;

use super::snapshot::{Held, Snapshot, total_bytes};
use super::{Audit, Conclusion, FileSummary, Finding, Progress, Report, Severity, ToolError};
use crate::disk::{Directory, Disk, Folder};
use crate::format::{FORMAT_VERSION, FileHeader, Flaw};
use crate::index::Outline;
use crate::segment::Summary;
use crate::{Position, checkpoint};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Trusts the index for the segments below the checkpoint.
    Start,
    Everything,
}

/// A stretch of the log that has, or should have, one file.
pub struct Stretch {
    /// Among the snapshot's segments. `None` if the file is missing.
    pub file: Option<usize>,
    pub start: FileHeader,
    /// The header of the segment that would follow.
    pub end: FileHeader,
    pub is_damaged: bool,
}

pub struct Survey {
    pub snapshot: Snapshot,
    pub report: Report,
    pub stretches: Vec<Stretch>,
    /// The segments from this one on are an unfinished write.
    pub torn_from: usize,
    pub corrections: Vec<Vec<u8>>,
    pub damaged_checkpoints: Vec<usize>,
    pub damaged_runs: Vec<usize>,
    /// The log was synced at least this far.
    pub known_synced: Position,
    /// Why the state cannot be rebuilt, if it cannot.
    pub obstacle: Option<&'static str>,
    /// The newest intact checkpoint.
    replay_from: Option<Position>,
    indexed: Vec<Summary>,
    lost: Vec<Range<Position>>,
}

impl Survey {
    pub fn take(
        disk: &dyn Disk,
        depth: Depth,
        mut audit: impl Audit,
        progress: &dyn Progress,
    ) -> Result<Self, ToolError> {
        let snapshot = Snapshot::take(disk)?;
        let Snapshot { log, checkpoints, runs, segments } = &snapshot;
        progress.begin("reading", total_bytes(checkpoints.iter().chain(runs).chain(segments))?);
        let log_id = format!("{:032x}", log.0);
        let mut survey = Self {
            report: Report { format_version: FORMAT_VERSION, log_id, ..Report::default() },
            stretches: Vec::new(),
            torn_from: segments.len(),
            corrections: Vec::new(),
            damaged_checkpoints: Vec::new(),
            damaged_runs: Vec::new(),
            known_synced: 0,
            obstacle: None,
            replay_from: None,
            indexed: Vec::new(),
            lost: Vec::new(),
            snapshot,
        };
        survey.read_checkpoints(&mut audit, progress)?;
        survey.read_runs(depth, progress)?;
        let folder = Directory(disk, Folder::Log).path();
        survey.read_log(&folder, depth, &mut audit, progress)?;
        survey.report.topics = audit.topics();
        if let Some(reason) = survey.obstacle {
            survey.report.add(Severity::Damage, &folder, None, reason);
        } else if depth == Depth::Everything {
            survey.conclude(&folder, audit);
        }
        Ok(survey)
    }

    fn read_checkpoints(
        &mut self,
        audit: &mut impl Audit,
        progress: &dyn Progress,
    ) -> Result<(), ToolError> {
        let mut newest = None;
        for (number, held) in self.snapshot.checkpoints.iter().enumerate() {
            let summary = summarize(held, 0..held.number)?;
            let header = FileHeader { log: self.snapshot.log, index: 0, position: held.number };
            match checkpoint::decode(held.read()?, header) {
                Ok(checkpoint) => newest = Some((held, checkpoint.state)),
                Err(Flaw::Unknown(what)) => return Err(held.file.unknown(what).into()),
                Err(Flaw::Corrupt(reason)) => {
                    let bytes = Some(0..summary.bytes);
                    self.report.add(Severity::Derived, &held.file.path, bytes, reason);
                    self.damaged_checkpoints.push(number);
                }
            }
            self.known_synced = self.known_synced.max(held.number);
            progress.advance(summary.bytes);
            self.report.checkpoints.push(summary);
        }
        if let Some((held, state)) = newest {
            audit.restore(&state).map_err(|what| held.file.unknown(what))?;
            self.replay_from = Some(held.number);
        }
        Ok(())
    }

    fn read_runs(&mut self, depth: Depth, progress: &dyn Progress) -> Result<(), ToolError> {
        for (number, held) in self.snapshot.runs.iter().enumerate() {
            let outline = Outline::read(&held.file, self.snapshot.log);
            let flaw = match &outline {
                None => Some((0, "its footer fails its checksum")),
                Some(_) if depth == Depth::Start => None,
                Some(outline) => outline
                    .first_bad_block(&held.file)?
                    .map(|offset| (offset, "a block fails its checksum")),
            };
            let segments = outline.map(|outline| outline.segments).unwrap_or_default();
            let ends = segments.first().zip(segments.last());
            let summary =
                summarize(held, ends.map_or(0..0, |(first, last)| first.start..last.end))?;
            if let Some((offset, reason)) = flaw {
                let bytes = Some(offset..summary.bytes);
                self.report.add(Severity::Derived, &held.file.path, bytes, reason);
                self.damaged_runs.push(number);
            }
            self.known_synced = self.known_synced.max(summary.positions.end);
            self.indexed.extend(segments);
            progress.advance(summary.bytes);
            self.report.index_files.push(summary);
        }
        Ok(())
    }

    fn conclude(&mut self, folder: &Path, audit: impl Audit) {
        let from = self.replay_from.unwrap_or(0);
        let unreplayed = self.lost.iter().map(|lost| lost.start.max(from)..lost.end);
        let unreplayed: Vec<_> = unreplayed.filter(|lost| !lost.is_empty()).collect();
        let Conclusion { losses, corrections } = audit.conclude(&unreplayed);
        let is_explained = self.stretches.iter().any(|stretch| stretch.is_damaged);
        // Retention deletes segments too. Only the state tells that one of them was still needed.
        if !is_explained && !losses.is_empty() {
            let reason = "a segment is missing that held messages which have not expired";
            self.report.add(Severity::Damage, folder, None, reason);
        }
        if is_explained || !losses.is_empty() {
            (self.report.losses, self.corrections) = (losses, corrections);
        }
    }
}

impl Report {
    fn add(&mut self, severity: Severity, path: &Path, bytes: Option<Range<u64>>, reason: &str) {
        self.findings.push(Finding { severity, path: path.into(), bytes, reason: reason.into() });
    }
}

fn summarize(held: &Held, positions: Range<Position>) -> Result<FileSummary, ToolError> {
    Ok(FileSummary { name: held.name.clone(), bytes: held.file.size()?, positions })
}
