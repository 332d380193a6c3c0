//! Slow work beside the write path. One thread at a time does it.

use std::sync::Arc;

use crate::disk::Folder;
use crate::format::FileHeader;
use crate::index::{Fresh, Part, Rows, Run};
use crate::scan::scan;
use crate::segment::{Segment, segment_name};
use crate::{Millis, Position, Store, StoreError, Summary};

/// This many runs of one size become one,
const MERGE_WIDTH: usize = 8;
/// up to this many segments, so that expired rows do not linger for long.
const RUN_SEGMENTS_MAX: usize = 64;

impl Store {
    /// Whether a closed segment's rows are still in memory, or an index file needs rebuilding.
    pub fn needs_indexing(&self) -> bool {
        let view = self.view();
        view.parts.iter().rev().skip(1).any(|part| match part {
            Part::Fresh(_) => true,
            Part::Run(run) => run.is_damaged(),
        })
    }

    /// Moves the rows of closed segments to disk, rebuilds damaged runs, and merges small ones.
    pub fn tidy_index(&self) -> Result<(), StoreError> {
        let directory = self.directory(Folder::Index);
        let view = self.view();
        for part in &view.parts[..view.parts.len() - 1] {
            match part {
                Part::Fresh(fresh) => {
                    // Recovery takes a run as proof that its segments were synced.
                    self.sync()?;
                    self.replace_parts(
                        part.start(),
                        1,
                        vec![Run::seal(directory, self.log, fresh)?],
                    );
                }
                Part::Run(run) if run.is_damaged() => self.rebuild(run)?,
                Part::Run(_) => {}
            }
        }
        drop(view);
        while self.merge_once()? {}
        Ok(())
    }

    fn merge_once(&self) -> Result<bool, StoreError> {
        let view = self.view();
        let mergeable = view.parts.windows(MERGE_WIDTH).find_map(|parts| {
            let runs = parts.iter().map(|part| match part {
                Part::Run(run) => Some(run),
                Part::Fresh(_) => None,
            });
            let runs: Vec<_> = runs.collect::<Option<_>>()?;
            let size = runs[0].segment_count();
            let is_even = runs.iter().all(|run| run.segment_count() == size);
            (is_even && size * MERGE_WIDTH <= RUN_SEGMENTS_MAX).then_some(runs)
        });
        let Some(runs) = mergeable else { return Ok(false) };
        let directory = self.directory(Folder::Index);
        self.replace_parts(
            runs[0].start(),
            runs.len(),
            vec![Run::merge(directory, self.log, &runs)?],
        );
        runs.iter().try_for_each(|run| directory.remove(&run.name))?;
        Ok(true)
    }

    fn rebuild(&self, damaged: &Run) -> Result<(), StoreError> {
        tracing::warn!(file = damaged.name, "rebuilding a damaged index file");
        let directory = self.directory(Folder::Index);
        let mut runs = Vec::new();
        for segment in self.view().segments.iter().filter(|segment| covers(damaged, segment)) {
            let header =
                FileHeader { log: self.log, index: segment.first_index, position: segment.start };
            let mut rows = Rows::default();
            let scanned = scan(&segment.file, &header, |entry_header, entry| {
                rows.add(entry_header, entry);
                Ok(())
            })?;
            if let Some(reason) = scanned.stopped_by {
                return Err(segment.file.damaged(scanned.summary.end_offset, reason));
            }
            runs.push(Run::seal(
                directory,
                self.log,
                &Fresh { segment: segment.clone(), rows: rows.into() },
            )?);
        }
        if runs.iter().all(|run| run.name != damaged.name) {
            directory.remove(&damaged.name)?;
        }
        self.replace_parts(damaged.start(), 1, runs);
        Ok(())
    }

    fn replace_parts(&self, start: Position, count: usize, runs: Vec<Arc<Run>>) {
        self.change_view(|view| {
            let first = view.parts.partition_point(|part| part.start() < start);
            view.parts.splice(first..first + count, runs.into_iter().map(Part::Run));
        });
    }

    /// Where the closed segments end whose messages were all stored before `time`.
    pub fn end_of_older_than(&self, time: Millis) -> Position {
        let view = self.view();
        let closed = &view.segments[..view.segments.len() - 1];
        let summaries = closed.iter().map(|segment| segment.summary.read());
        let old =
            summaries.take_while(|summary| summary.times.is_none_or(|(_, newest)| newest < time));
        old.map(|summary| summary.end).last().unwrap_or(0)
    }

    /// Deletes the closed segments that are dead and that neither checkpoint would replay. What
    /// makes a segment dead must be committed. Returns how many were deleted.
    pub fn reclaim(&self, is_dead: impl Fn(&Summary) -> bool) -> Result<usize, StoreError> {
        let replayed_from = self.checkpoints.lock().fallback();
        let view = self.view();
        let is_sealed = |segment: &Segment| {
            view.parts.iter().any(|part| matches!(part, Part::Run(run) if covers(run, segment)))
        };
        let dead: Vec<_> = (view.segments.iter())
            .filter(|segment| {
                let summary = segment.summary.read().clone();
                summary.end <= replayed_from && is_dead(&summary) && is_sealed(segment)
            })
            .collect();
        if dead.is_empty() {
            return Ok(0);
        }
        self.sync()?;
        for segment in &dead {
            self.directory(Folder::Log).remove(&segment_name(segment.first_index))?;
            self.change_view(|view| view.segments.retain(|kept| !Arc::ptr_eq(kept, segment)));
        }
        self.directory(Folder::Log).sync()?;

        let view = self.view();
        for part in &view.parts {
            if let Part::Run(run) = part
                && !view.segments.iter().any(|segment| covers(run, segment))
            {
                self.replace_parts(run.start(), 1, Vec::new());
                self.directory(Folder::Index).remove(&run.name)?;
            }
        }
        Ok(dead.len())
    }
}

fn covers(run: &Run, segment: &Segment) -> bool {
    (run.start()..run.end()).contains(&segment.start)
}
