//! The survey's pass over the segments.

use std::path::Path;

use super::{Depth, Stretch, Survey, summarize};
use crate::format::{FileHeader, SEGMENT_MAGIC};
use crate::scan::Remains;
use crate::segment::segment_name;
use crate::tools::walk::{Mark, Walk};
use crate::tools::{Audit, Progress, Report, Severity, ToolError};
use crate::{Entry, Millis, Position};

/// How far a log whose end is gone may have reached past its last trace. A checkpoint follows each
/// segment, and this is four segments.
const LOST_END_BYTES: u64 = 1 << 30;

/// What one segment leaves for the next to continue.
struct Pass {
    next: FileHeader,
    /// The last segment has lost its closing batch, so the next one has to tell where it ended.
    is_end_unknown: bool,
    /// How far the last segment reached, if its file still has all of its length.
    reach: Option<Position>,
    has_sparse_segment: bool,
    /// Compaction drops changes, and a repair keeps them.
    has_sparse_change: bool,
}

impl Survey {
    pub(super) fn read_log(
        &mut self,
        folder: &Path,
        depth: Depth,
        audit: &mut impl Audit,
        progress: &dyn Progress,
    ) -> Result<(), ToolError> {
        let mut pass = Pass {
            next: FileHeader { log: self.snapshot.log, index: 0, position: 0 },
            is_end_unknown: false,
            reach: None,
            has_sparse_segment: false,
            has_sparse_change: false,
        };
        let mut number = 0;
        while number < self.torn_from {
            self.read_segment(number, folder, depth, &mut pass, audit)?;
            progress.advance(self.snapshot.segments[number].file.size()?);
            number += 1;
        }
        for held in &self.snapshot.segments[self.torn_from..] {
            let bytes = Some(0..held.file.size()?);
            self.report.add(Severity::TornTail, &held.file.path, bytes, "it was never synced");
        }
        self.close_log(folder, &pass);
        let is_whole = self.stretches.first().is_some_and(|first| first.file.is_some())
            && (pass.has_sparse_change || !pass.has_sparse_segment);
        if self.replay_from.is_none() && !is_whole {
            self.obstacle = Some("no checkpoint is intact, and the start of the log is gone");
        }
        Ok(())
    }

    fn read_segment(
        &mut self,
        number: usize,
        folder: &Path,
        depth: Depth,
        pass: &mut Pass,
        audit: &mut impl Audit,
    ) -> Result<(), ToolError> {
        let held = &self.snapshot.segments[number];
        let header = held.header(SEGMENT_MAGIC)?;
        if header.is_some_and(|it| it.log != pass.next.log || it.index != held.number) {
            return Err(ToolError::Foreign(held.file.path.clone()));
        }
        // A compaction has replaced it.
        if held.number < pass.next.index && !pass.is_end_unknown {
            return Ok(());
        }
        let replay_from = self.replay_from.unwrap_or(0);
        let fits = header.is_some_and(|it| it == pass.next || it.position <= replay_from);
        if !fits && number > 0 && !self.was_synced(&pass.next, 0, number)? {
            self.torn_from = number;
            return Ok(());
        }
        let mut start = header.unwrap_or(FileHeader { index: held.number, ..pass.next });
        let indexed = self.indexed.iter().find(|summary| summary.first_index == held.number);
        if let Some(summary) = indexed.filter(|it| depth == Depth::Start && it.end <= replay_from) {
            let end = FileHeader { index: summary.end_index, position: summary.end, ..start };
            self.report.cover(summary.times);
            self.begin_stretch(&start, folder, pass);
            return self
                .add_stretch(Stretch { file: Some(number), start, end, is_damaged: false }, pass);
        }

        let (bytes, walk) = held.walk(&start)?;
        if header.is_none() && (pass.is_end_unknown || held.number != pass.next.index) {
            start.position = walk.first_position.unwrap_or(0).max(start.position);
        }
        let at = |mark: Mark| FileHeader { index: mark.index, position: mark.position, ..start };
        let is_whole = walk.is_closed && walk.gaps.is_empty();
        let is_damaged = header.is_none()
            || !is_whole
                && (indexed.is_some()
                    || self.was_synced(&at(walk.whole), walk.synced_index, number + 1)?);
        let end = at(if is_damaged { walk.end } else { walk.whole });
        let limit = match self.snapshot.segments.get(number + 1) {
            Some(next) if !walk.is_closed => next.header(SEGMENT_MAGIC)?.map(|it| it.position),
            _ => None,
        };
        let end = FileHeader { position: end.position.min(limit.unwrap_or(u64::MAX)), ..end };
        for (position, entry) in walk.entries(&bytes, start.position..end.position) {
            match entry {
                Entry::Message(it) => self.report.cover(Some((it.store_time, it.store_time))),
                Entry::Change(_) => pass.has_sparse_change |= walk.is_sparse,
                Entry::Cancellation(_) | Entry::Roster(_) => {}
            }
            audit.note(position, &entry);
            if position >= replay_from {
                audit.replay(position, &entry).map_err(|what| held.file.unknown(what))?;
            }
        }

        let path = held.file.path.clone();
        self.begin_stretch(&start, folder, pass);
        if is_damaged {
            self.note_damage(&path, &walk);
        } else if !is_whole {
            self.torn_from = number + 1;
            if let Some(gap) = walk.gaps.first() {
                let bytes = Some(walk.whole.offset..walk.data_end.max(gap.bytes.end));
                self.report.add(Severity::TornTail, &path, bytes, gap.reason);
            }
        }
        pass.has_sparse_segment |= walk.is_sparse;
        pass.is_end_unknown = is_damaged && !walk.is_closed;
        pass.reach = reach(&walk, bytes.len() as u64);
        self.add_stretch(Stretch { file: Some(number), start, end, is_damaged }, pass)
    }

    /// Whether anything proves that the log went on after `end`, and was synced.
    fn was_synced(&self, end: &FileHeader, mark: u64, later: usize) -> Result<bool, ToolError> {
        if end.position < self.known_synced || mark > end.index {
            return Ok(true);
        }
        let mut remains = Remains::default();
        for held in &self.snapshot.segments[later..] {
            remains.add(&held.file, 0, end.log)?;
            if remains.synced_index > end.index {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn note_damage(&mut self, path: &Path, walk: &Walk) {
        let mut add = |bytes, reason| self.report.add(Severity::Damage, path, Some(bytes), reason);
        if walk.gaps.is_empty() {
            add(walk.end.offset..walk.end.offset, "the data ends early");
        }
        for gap in &walk.gaps {
            add(gap.bytes.clone(), gap.reason);
            self.lost.push(gap.positions.clone());
        }
    }

    /// Accounts for what lies between the last stretch and one that begins at `start`.
    fn begin_stretch(&mut self, start: &FileHeader, folder: &Path, pass: &mut Pass) {
        if std::mem::take(&mut pass.is_end_unknown) {
            self.extend_last(*start);
        } else if *start != pass.next && start.position > self.replay_from.unwrap_or(0) {
            self.add_missing(folder, pass.next, *start);
        }
    }

    fn add_stretch(&mut self, stretch: Stretch, pass: &mut Pass) -> Result<(), ToolError> {
        if let Some(number) = stretch.file {
            let positions = stretch.start.position..stretch.end.position;
            self.report.segments.push(summarize(&self.snapshot.segments[number], positions)?);
        }
        pass.next = stretch.end;
        self.stretches.push(stretch);
        Ok(())
    }

    fn add_missing(&mut self, folder: &Path, start: FileHeader, end: FileHeader) {
        let path = folder.join(segment_name(start.index));
        self.report.add(Severity::Damage, &path, None, "the segment is missing");
        self.lost.push(start.position..end.position);
        self.stretches.push(Stretch { file: None, start, end, is_damaged: true });
    }

    fn extend_last(&mut self, end: FileHeader) {
        if let Some(last) = self.stretches.last_mut() {
            self.lost.push(last.end.position..end.position);
            last.end = end;
        }
    }

    /// If the end of the log is lost, moves it past every position that may have been given out.
    fn close_log(&mut self, folder: &Path, pass: &Pass) {
        let last_trace = pass.next.position.max(self.known_synced);
        let far = FileHeader { position: last_trace + LOST_END_BYTES, ..pass.next };
        if pass.is_end_unknown {
            let reach = pass.reach.filter(|reach| *reach >= last_trace);
            self.extend_last(FileHeader { position: reach.unwrap_or(far.position), ..far });
        } else if pass.next.position < self.known_synced {
            self.add_missing(folder, pass.next, far);
        }
    }
}

/// The last position that an unclosed segment has room for. `None` if the file was cut short.
fn reach(walk: &Walk, file_bytes: u64) -> Option<Position> {
    let ends_with_its_batch = walk.data_end.max(walk.end.offset) == walk.batch_end;
    let end = if ends_with_its_batch { walk.batch_end } else { file_bytes };
    let is_cut = walk.batch_end > file_bytes || walk.is_sparse;
    (!is_cut).then(|| walk.end.position + end.saturating_sub(walk.end.offset))
}

impl Report {
    fn cover(&mut self, times: Option<(Millis, Millis)>) {
        let both = self.times.into_iter().chain(times);
        self.times = both.reduce(|old, new| (old.0.min(new.0), old.1.max(new.1)));
    }
}
