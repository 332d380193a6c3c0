//! The index of neighbouring closed segments, as one immutable file: three tables, then a footer.

use std::cell::Cell;
use std::convert::identity;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use itertools::Itertools;
use minicbor::{Decode, Encode};

use super::row::{QueueRow, queue_of};
use super::table::{BLOCK_BYTES, Level, Table, TableWriter};
use super::{Fresh, Rows, Slot, TimerSlot};
use crate::QueueKey;
use crate::disk::{Directory, NamedFile};
use crate::segment::Summary;
use crate::{Live, Location, LogId, Millis, Position, StoreError};

/// Carries the layout's version. A file of another layout is not listed, and so is rebuilt.
pub const SUFFIX: &str = ".run1";
/// The footer's length and checksum.
pub(super) const TRAILER_BYTES: u64 = 8;

#[derive(Encode, Decode)]
pub(super) struct Footer {
    #[n(0)]
    pub segments: Vec<Summary>,
    #[n(1)]
    tables: [Vec<Level>; 3],
}

impl Footer {
    fn file_name(&self) -> String {
        let first_index = self.segments.first().map_or(0, |first| first.first_index);
        format!("{first_index:020}-{}{SUFFIX}", self.segments.len())
    }

    /// Starts the checksums of the blocks, so that they pass under this footer only. The name would
    /// not do: a compaction gives it to other rows.
    pub fn seed(&self, log: LogId) -> u32 {
        log.checksum(&crate::encode_cbor(&self.segments))
    }
}

pub struct Run {
    pub file: NamedFile,
    pub name: String,
    pub(super) seed: u32,
    footer: Footer,
    damaged: AtomicBool,
}

/// A run whose file is whole, but does not have its name yet.
pub struct UnfinishedRun(Run);

impl UnfinishedRun {
    pub fn finish(self, directory: Directory) -> Result<Arc<Run>, StoreError> {
        let Self(run) = self;
        Ok(Arc::new(Run { file: directory.finish(run.file, &run.name)?, ..run }))
    }
}

impl Run {
    /// The usable runs, oldest first. Removes unreadable ones and those that a merge replaced.
    pub fn load_all(directory: Directory, log: LogId) -> Result<Vec<Arc<Self>>, StoreError> {
        let mut found = Vec::new();
        for name in directory.tidy_list(SUFFIX)? {
            let file = directory.open(&name)?;
            match read_footer(&file, log) {
                Some(footer) => {
                    let seed = footer.seed(log);
                    found.push(Self { file, name, seed, footer, damaged: false.into() })
                }
                None => {
                    tracing::warn!(path = %file.path.display(), "rebuilding a damaged index file");
                    directory.remove(&name)?;
                }
            }
        }
        found.sort_by_key(|run| (run.start(), std::cmp::Reverse(run.end())));
        let mut runs = Vec::<Arc<Self>>::new();
        for run in found {
            if runs.last().is_some_and(|last| last.end() > run.start()) {
                directory.remove(&run.name)?;
            } else {
                runs.push(Arc::new(run));
            }
        }
        Ok(runs)
    }

    /// Writes the rows of a segment that is closed and synced.
    pub fn seal(directory: Directory, log: LogId, fresh: &Fresh) -> Result<Arc<Self>, StoreError> {
        let summary = fresh.segment.summary.read().clone();
        Self::prepare(directory, log, summary, &fresh.rows.read())?.finish(directory)
    }

    pub fn prepare(
        directory: Directory,
        log: LogId,
        summary: Summary,
        rows: &Rows,
    ) -> Result<UnfinishedRun, StoreError> {
        Self::write(directory, log, vec![summary], |writer| {
            let queues = rows
                .queues
                .iter()
                .map(|(queue, slots)| (*queue, &slots[..]))
                .sorted_unstable_by_key(|(queue, _)| *queue);
            let slots =
                queues.flat_map(|(queue, slots)| slots.iter().map(move |slot| slot.row(queue)));
            Ok([
                writer.table(slots.map(Ok))?,
                writer.table(rows.sorted_keys().into_iter().map(Ok))?,
                writer.table(rows.timers.iter().copied().map(Ok))?,
            ])
        })
    }

    pub fn merge(
        directory: Directory,
        log: LogId,
        runs: &[&Arc<Self>],
    ) -> Result<Arc<Self>, StoreError> {
        let segments = runs.iter().flat_map(|run| run.footer.segments.clone()).collect();
        Self::write(directory, log, segments, |writer| {
            Ok([
                merge(writer, runs.iter().map(|run| run.queues()), keep_times_rising())?,
                merge(writer, runs.iter().map(|run| run.keys()), identity)?,
                merge(writer, runs.iter().map(|run| run.timers()), identity)?,
            ])
        })?
        .finish(directory)
    }

    /// The index of some of its segments alone.
    pub fn slice(
        &self,
        directory: Directory,
        log: LogId,
        segments: &[Summary],
    ) -> Result<Arc<Self>, StoreError> {
        let start = segments.first().map_or(0, |first| first.start);
        let span = start..segments.last().map_or(0, |last| last.end);
        // A cancellation's row does not say where it is, so each slice that may have it gets it.
        let has_timer = |row: &super::row::TimerRow| match TimerSlot::from(row) {
            TimerSlot { location: Some(location), .. } => span.contains(&location.position),
            TimerSlot { key, .. } => (segments.iter().flat_map(|it| &it.cancellations))
                .any(|(last, _)| last.lane == key.lane && key <= *last),
        };
        Self::write(directory, log, segments.into(), |writer| {
            Ok([
                writer.table(self.queues().stream().filter_ok(|row| span.contains(&row[2])))?,
                writer.table(self.keys().stream().filter_ok(|row| span.contains(&row[2])))?,
                writer.table(self.timers().stream().filter_ok(has_timer))?,
            ])
        })?
        .finish(directory)
    }

    fn write(
        directory: Directory,
        log: LogId,
        segments: Vec<Summary>,
        write_tables: impl FnOnce(&mut TableWriter) -> Result<[Vec<Level>; 3], StoreError>,
    ) -> Result<UnfinishedRun, StoreError> {
        let mut footer = Footer { segments, tables: Default::default() };
        let (name, seed) = (footer.file_name(), footer.seed(log));
        let file = directory.prepare(&name, |file| {
            let mut writer = TableWriter::new(file, seed);
            footer.tables = write_tables(&mut writer)?;
            let mut bytes = crate::encode_cbor(&footer);
            let trailer = [bytes.len() as u32, log.checksum(&bytes)];
            bytes.extend(trailer.map(u32::to_le_bytes).as_flattened());
            writer.finish(&bytes)
        })?;
        Ok(UnfinishedRun(Self { file, name, seed, footer, damaged: false.into() }))
    }

    pub(super) fn queues(&self) -> Table<'_, 5> {
        Table { run: self, levels: &self.footer.tables[0] }
    }

    pub(super) fn keys(&self) -> Table<'_, 3> {
        Table { run: self, levels: &self.footer.tables[1] }
    }

    pub(super) fn timers(&self) -> Table<'_, 4> {
        Table { run: self, levels: &self.footer.tables[2] }
    }

    pub fn all_slots(&self) -> impl Iterator<Item = Result<(QueueKey, Slot), StoreError>> {
        self.queues().stream().map_ok(|row| (queue_of(row[0]), Slot::from(&row)))
    }

    pub fn all_timers(&self) -> impl Iterator<Item = Result<TimerSlot, StoreError>> {
        self.timers().stream().map_ok(|row| TimerSlot::from(&row))
    }

    /// Shows `visit` where its queued and scheduled messages are that are alive.
    pub fn visit_alive(
        &self,
        live: &Live,
        mut visit: impl FnMut(Location),
    ) -> Result<(), StoreError> {
        for row in self.all_slots() {
            let (queue, slot) = row?;
            if live.has_queued(queue, slot.offset) {
                visit(slot.location());
            }
        }
        for timer in self.all_timers() {
            let timer = timer?;
            timer.location.filter(|_| live.has_timer(timer.key)).map(&mut visit);
        }
        Ok(())
    }

    pub fn summaries(&self) -> &[Summary] {
        &self.footer.segments
    }

    pub fn block_bytes(&self) -> u64 {
        let [queues, keys, timers] = &self.footer.tables;
        let ends = [(queues, 5), (keys, 3), (timers, 4)]
            .map(|(levels, words)| levels.last().map_or(0, |level| level.end(words)));
        ends.into_iter().max().unwrap_or(0)
    }

    /// Checks blocks from this offset on, and after the last the footer. Returns the bytes of those
    /// blocks, which are fewer than `bytes_max` only at the end.
    pub fn verify(&self, log: LogId, offset: u64, bytes_max: u64) -> u64 {
        let end = self.block_bytes().min(offset + bytes_max.next_multiple_of(BLOCK_BYTES as u64));
        let blocks = offset.min(end)..end;
        let is_sound = self.file.read_once(blocks.clone(), || {
            self.file.read(blocks.clone()).is_ok_and(|bytes| {
                let mut blocks = (offset..).step_by(BLOCK_BYTES).zip(bytes.chunks(BLOCK_BYTES));
                blocks.all(|(offset, block)| self.queues().verify(block, offset).is_ok())
            })
        });
        if !is_sound || end == self.block_bytes() && read_footer(&self.file, log).is_none() {
            self.condemn();
        }
        blocks.end - blocks.start
    }

    /// The greatest store time, as key rows have it.
    pub(super) fn latest_time(&self) -> Option<Millis> {
        self.footer.segments.iter().filter_map(|it| Some(it.times?.1.max(0))).max()
    }

    /// Counts the segments that are gone, too.
    pub fn segment_count(&self) -> usize {
        self.footer.segments.len()
    }

    pub fn summary_of(&self, first_index: u64) -> Option<&Summary> {
        self.footer.segments.iter().find(|summary| summary.first_index == first_index)
    }

    pub fn start(&self) -> Position {
        self.footer.segments.first().map_or(0, |first| first.start)
    }

    pub fn end(&self) -> Position {
        self.footer.segments.last().map_or(0, |last| last.end)
    }

    pub fn latest_due(&self) -> Option<Millis> {
        self.footer.segments.iter().filter_map(|summary| summary.latest_due).max()
    }

    /// Marks the run for upkeep to rebuild, and returns the error for the read that found it out.
    pub fn condemn(&self) -> StoreError {
        self.damaged.store(true, Ordering::Relaxed);
        StoreError::IndexDamaged(self.file.path.clone())
    }

    pub fn is_damaged(&self) -> bool {
        self.damaged.load(Ordering::Relaxed)
    }
}

/// The heap swaps a row and its source at each step, so errors stay out of it and sources are boxed.
fn merge<'a, const WORDS: usize>(
    writer: &mut TableWriter,
    tables: impl Iterator<Item = Table<'a, WORDS>>,
    adjust: impl FnMut([u64; WORDS]) -> [u64; WORDS],
) -> Result<Vec<Level>, StoreError> {
    let failure = Cell::new(None);
    let unless_failed = |rows: Result<_, _>| rows.map_err(|error| failure.set(Some(error))).ok();
    let sources = tables.map(|table| Box::new(table.leaves().map_while(unless_failed).flatten()));
    let levels = writer.table(sources.kmerge().map(adjust).map(Ok))?;
    failure.take().map_or(Ok(levels), Err)
}

/// See [`Slot::store_time`].
fn keep_times_rising() -> impl FnMut(QueueRow) -> QueueRow {
    let mut previous = QueueRow::default();
    move |mut row| {
        if row[0] == previous[0] {
            row[3] = row[3].max(previous[3]);
        }
        previous = row;
        row
    }
}

pub(super) fn read_footer(file: &NamedFile, log: LogId) -> Option<Footer> {
    let end = file.size().ok()?.checked_sub(TRAILER_BYTES)?;
    let trailer = file.read(end..end + TRAILER_BYTES).ok()?;
    let (&[length, checksum], _) = trailer.as_chunks() else { return None };
    let bytes = file.read(end.checked_sub(u32::from_le_bytes(length).into())?..end).ok()?;
    let is_intact = log.checksum(&bytes).to_le_bytes() == checksum;
    let footer: Footer = is_intact.then(|| minicbor::decode(&bytes).ok())??;
    file.path.ends_with(footer.file_name()).then_some(footer)
}
