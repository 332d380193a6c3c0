//! Rewrites damaged segments as sparse ones that hold all that is intact.
//!
//! Rewriting a segment removes the evidence of what it lost. So the corrections to the state go
//! first, in one rename with the end of the log, and a repair that is cut short can be run again.

use std::fs;
use std::path::Path;

use super::files::{create_folder, sync_folder, write_synced};
use super::snapshot::{Held, total_bytes};
use super::survey::{Depth, Stretch, Survey};
use super::{Audit, Progress, Report, ToolError};
use crate::disk::{Directory, Disk, Folder, io_error};
use crate::format::ENTRY_HEADER_BYTES;
use crate::segment::segment_name;
use crate::sparse::SparseWriter;
use crate::{Entry, StoreError, checkpoint};

/// A repair that is worked out, and has changed nothing yet.
pub struct Repair<'a> {
    disk: &'a dyn Disk,
    survey: Survey,
}

impl<'a> Repair<'a> {
    pub fn plan(
        disk: &'a dyn Disk,
        audit: impl Audit,
        progress: &dyn Progress,
    ) -> Result<Self, ToolError> {
        if crate::replication::identity::exists(disk)? {
            return Err(ToolError::Replica(disk.root().into()));
        }
        let survey = Survey::take(disk, Depth::Everything, audit, progress)?;
        match survey.obstacle {
            Some(reason) => Err(ToolError::BeyondRepair { path: disk.root().into(), reason }),
            None => Ok(Self { disk, survey }),
        }
    }

    pub fn report(&self) -> &Report {
        &self.survey.report
    }

    /// Copies each damaged file into the folder `originals` before it is replaced.
    pub fn apply(&self, originals: &Path, progress: &dyn Progress) -> Result<(), ToolError> {
        let Survey { snapshot, stretches, corrections, .. } = &self.survey;
        let last = stretches.len().saturating_sub(1);
        let rewritten: Vec<_> = (stretches.iter().enumerate().rev())
            .filter(|(number, it)| it.is_damaged || *number == last && !corrections.is_empty())
            .map(|(_, stretch)| stretch)
            .collect();
        let source = |stretch: &Stretch| stretch.file.map(|number| &snapshot.segments[number]);
        progress.begin("repairing", total_bytes(rewritten.iter().filter_map(|it| source(it)))?);

        let segments = rewritten.iter().filter(|it| it.is_damaged).filter_map(|it| source(it));
        let checkpoints =
            self.survey.damaged_checkpoints.iter().map(|it| &snapshot.checkpoints[*it]);
        segments.chain(checkpoints.clone()).try_for_each(|held| keep(held, originals))?;

        let witness = self.remove_runs(&rewritten)?;
        if !rewritten.is_empty() {
            self.settle_log()?;
        }
        for (turn, stretch) in rewritten.iter().enumerate() {
            self.rewrite(stretch, source(stretch), (turn == 0).then_some(corrections))?;
            progress.advance(total_bytes(source(stretch))?);
        }
        let directory = Directory(self.disk, Folder::Checkpoints);
        let mut names = checkpoints.map(|held| &held.name).chain(&witness);
        names.try_for_each(|name| directory.remove(name))?;
        Ok(directory.sync()?)
    }

    /// Runs know where in the old files things were, so they go first. They also prove how far the
    /// log was synced. An empty checkpoint takes that over, and its name is returned.
    fn remove_runs(&self, rewritten: &[&Stretch]) -> Result<Option<String>, StoreError> {
        let Survey { snapshot, report, damaged_runs, known_synced, .. } = &self.survey;
        let needs_witness = !rewritten.is_empty()
            && *known_synced > snapshot.checkpoints.last().map_or(0, |newest| newest.number);
        let witness = needs_witness.then(|| checkpoint::name(*known_synced));
        if let Some(name) = &witness {
            Directory(self.disk, Folder::Checkpoints).publish(name, |_| Ok(()))?;
        }
        let directory = Directory(self.disk, Folder::Index);
        for (number, run) in report.index_files.iter().enumerate() {
            let is_stale = rewritten.iter().any(|it| {
                run.positions.start <= it.end.position && it.start.position < run.positions.end
            });
            // Its rows may point into a segment that is missing.
            let inside = report.segments.iter().map(|it| &it.positions);
            let inside = inside.filter(|span| run.positions.contains(&span.start));
            let held: u64 = inside.map(|span| span.end.saturating_sub(span.start)).sum();
            let lacks_segment =
                !rewritten.is_empty() && run.positions.start + held < run.positions.end;
            if is_stale || lacks_segment || damaged_runs.contains(&number) {
                directory.remove(&run.name)?;
            }
        }
        directory.sync()?;
        Ok(witness)
    }

    /// The new end of the log will vouch for all before it, and nothing may come after it.
    fn settle_log(&self) -> Result<(), StoreError> {
        let directory = Directory(self.disk, Folder::Log);
        let (kept, torn) = self.survey.snapshot.segments.split_at(self.survey.torn_from);
        kept.iter().try_for_each(|held| held.file.sync())?;
        torn.iter().try_for_each(|held| directory.remove(&held.name))?;
        directory.sync()
    }

    /// The last stretch gets the corrections.
    fn rewrite(
        &self,
        Stretch { start, end, .. }: &Stretch,
        source: Option<&Held>,
        corrections: Option<&Vec<Vec<u8>>>,
    ) -> Result<(), StoreError> {
        let directory = Directory(self.disk, Folder::Log);
        let name = segment_name(start.index);
        let mut writer = SparseWriter::new(directory.create_unfinished(&name)?, start);
        if let Some(source) = source {
            let (bytes, walk) = source.walk(start)?;
            walk.entries(&bytes, start.position..end.position)
                .try_for_each(|(position, entry)| writer.push(position, &entry).map(drop))?;
        }
        let mut position = end.position;
        for change in corrections.into_iter().flatten() {
            writer.push(position, &Entry::Change(change))?;
            position += (ENTRY_HEADER_BYTES + change.len()) as u64;
        }
        // The corrections count as a batch, so that the next segment gets a name of its own.
        let (file, _) = writer.finish(end.index + u64::from(corrections.is_some()), position)?;
        file.sync()?;
        directory.finish(file, &name).map(drop)
    }
}

/// The copy is named for its content, so that a later repair of the same file does not replace it.
fn keep(held: &Held, originals: &Path) -> Result<(), StoreError> {
    let bytes = held.read()?;
    create_folder(originals)?;
    let unfinished = originals.join("unfinished");
    write_synced(&unfinished, &bytes)?;
    let path = originals.join(format!("{}.{:08x}", held.name, crc32fast::hash(&bytes)));
    fs::rename(unfinished, &path).map_err(io_error(&path))?;
    sync_folder(originals)
}
