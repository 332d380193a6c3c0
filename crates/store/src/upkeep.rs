//! Keeps the index small in memory and few in files.

use std::sync::Arc;

use crate::disk::Folder;
use crate::index::{Fresh, Part, Rows, Run};
use crate::{Position, Store, StoreError};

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
        let _upkeep = self.upkeep.lock();
        // After a compaction that failed half way, the view describes files that are gone.
        self.unless_halted(|| Ok(()))?;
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
            let is_dense =
                |run| view.segments_of(run).iter().all(|segment| !segment.summary.read().is_sparse);
            let is_even = runs.iter().all(|run| run.segment_count() == size && is_dense(run));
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
        for segment in self.view().segments_of(damaged) {
            let mut rows = Rows::default();
            segment.scan_closed(self.log, |entry_header, entry| {
                rows.add(entry_header, entry);
                Ok(())
            })?;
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

    pub(crate) fn replace_parts(&self, start: Position, count: usize, runs: Vec<Arc<Run>>) {
        self.change_view(|view| {
            let first = view.parts.partition_point(|part| part.start() < start);
            view.parts.splice(first..first + count, runs.into_iter().map(Part::Run));
        });
    }
}
