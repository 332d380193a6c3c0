//! Opens a store: the newest intact checkpoint, then the log after it.
//!
//! Where the log stops being intact, the question is whether those bytes had been synced:
//!
//! | Evidence | Verdict |
//! |---|---|
//! | a checkpoint reaches further | damage |
//! | a later batch carries a higher sync mark | damage |
//! | the index, which follows the sync, knows the segment | damage |
//! | on a replica: every sector of the batch was written | damage |
//! | none | a torn tail that nobody was promised; it is cut off |

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::append::{Head, Unsynced};
use crate::checkpoint::{CHECKPOINT_SUFFIX, Checkpoints};
use crate::disk::{Directory, Disk, Folder, NamedFile, SlowLock};
use crate::format::{FileHeader, Flaw, SEGMENT_MAGIC};
use crate::index::{Fresh, Part, Rows, Run};
use crate::mend::{Proof, torn};
use crate::replication::{finish_install, identity};
use crate::scan::{Remains, Scanned, log_of, read_header, scan};
use crate::segment::{SEGMENT_SUFFIX, Segment, Summary, segment_name};
use crate::store::View;
use crate::{Entry, LogId, Options, Position, Store, StoreError};

const HINT_COUNT: usize = 4096;

/// The state that a log builds. An error says what it does not understand.
pub trait Replay {
    fn restore(&mut self, checkpoint: &[u8]) -> Result<(), String>;
    fn replay(&mut self, position: Position, entry: &Entry) -> Result<(), String>;
}

/// For whoever wants the files recovered, and no state.
impl Replay for () {
    fn restore(&mut self, _: &[u8]) -> Result<(), String> {
        Ok(())
    }

    fn replay(&mut self, _: Position, _: &Entry) -> Result<(), String> {
        Ok(())
    }
}

impl Store {
    pub fn open(
        disk: Arc<dyn Disk>,
        options: Options,
        state: &mut impl Replay,
    ) -> Result<Self, StoreError> {
        finish_install(&*disk)?;
        let directory = Directory(&*disk, Folder::Log);
        let mut names = directory.tidy_list(SEGMENT_SUFFIX)?;
        if names.is_empty() {
            names.push(create_log(&*disk, options.new_log)?);
        }
        let log = match log_of(directory, SEGMENT_SUFFIX)? {
            Some(log) => log,
            None => {
                let first = directory.open(&names[0])?;
                read_header(&first)?.map_err(|flaw| flaw.into_error(&first, 0))?.log
            }
        };

        let checkpoint_directory = Directory(&*disk, Folder::Checkpoints);
        let (checkpoints, newest) = Checkpoints::load(checkpoint_directory, log)?;
        if let Some(newest) = &newest {
            let path = checkpoint_directory.path();
            state.restore(&newest.state).map_err(|what| StoreError::Unknown { path, what })?;
        }
        let runs = Run::load_all(Directory(&*disk, Folder::Index), log)?;
        let mut recovery = Recovery {
            directory,
            log,
            checkpoints: &checkpoints,
            runs,
            view: View::default(),
            next: FileHeader { log, index: 0, position: 0 },
            sparse_has_change: None,
            is_replica: identity::exists(&*disk)?,
            mended_headers: 0,
        };
        let head = recovery.run(&names, state)?;
        let Recovery { view, next: FileHeader { index, position, .. }, mended_headers, .. } =
            recovery;
        let proof = if view.is_as_written() { Proof::Complete } else { Proof::None };
        let marks = view.segments.iter().map(|segment| segment.summary.read().committed_index);
        Ok(Self {
            options,
            log,
            committed_index: marks.max().unwrap_or(0).into(),
            upkeep: SlowLock::default(),
            rewinding: SlowLock::default(),
            mapped_reads: RwLock::default(),
            needs_checkpoint: checkpoints.has_damage().into(),
            checkpoints: SlowLock::new(checkpoints),
            latest: Mutex::new(newest.map(|it| (it.position, it.anchor)).unwrap_or_default()),
            identity: SlowLock::default(),
            proof: Mutex::new((proof, 0)),
            reclaimed_at: 0.into(),
            writing_nanos: 0.into(),
            replaced_files: mended_headers.into(),
            syncing: SlowLock::default(),
            head: SlowLock::new(head),
            unsynced: Mutex::new(Unsynced {
                written: position,
                written_index: index,
                ..Unsynced::default()
            }),
            view: RwLock::new(Arc::new(view)),
            synced_index: index.into(),
            halted: false.into(),
            survey_from: 0.into(),
            unsurveyed: Default::default(),
            hints: (0..HINT_COUNT).map(|_| 0.into()).collect(),
            attic: Default::default(),
            tier: Default::default(),
            disk,
        })
    }
}

/// The first segment appears whole, so that the log's id can always be read from it.
fn create_log(disk: &dyn Disk, log: LogId) -> Result<String, StoreError> {
    let directory = Directory(disk, Folder::Log);
    if !Directory(disk, Folder::Checkpoints).tidy_list(CHECKPOINT_SUFFIX)?.is_empty() {
        return Err(StoreError::Incomplete {
            path: directory.path(),
            missing: "all of its segments",
        });
    }
    let header = FileHeader { log, index: 0, position: 0 }.encode(SEGMENT_MAGIC);
    directory.publish(&segment_name(0), |file| file.write_at(&header, 0))?;
    Ok(segment_name(0))
}

/// After a failed sync, Linux keeps the data readable but no longer dirty. A second sync would
/// report success without saving it, unless it is written again.
fn write_again(file: &NamedFile, from: u64) -> Result<(), StoreError> {
    const PIECE_BYTES: u64 = 1 << 20;
    let size = file.size()?;
    let mut pieces = (from..size).step_by(PIECE_BYTES as usize);
    pieces.try_for_each(|start| {
        file.write_at(&file.read(start..size.min(start + PIECE_BYTES))?, start)
    })
}

struct Recovery<'a> {
    directory: Directory<'a>,
    log: LogId,
    checkpoints: &'a Checkpoints,
    runs: Vec<Arc<Run>>,
    view: View,
    /// The header of the segment that would follow those accepted so far.
    next: FileHeader,
    /// Whether any sparse segment had a change. Compaction drops them, and a repair keeps them.
    sparse_has_change: Option<bool>,
    /// It may have confirmed what it would cut off.
    is_replica: bool,
    mended_headers: u64,
}

impl Recovery<'_> {
    fn run(&mut self, names: &[String], state: &mut impl Replay) -> Result<Head, StoreError> {
        let mut head = None;
        for (number, name) in names.iter().enumerate() {
            let file = self.directory.open(name)?;
            let header = match self.header_of(&file, name)? {
                Ok(header) if header.log != self.log || *name != segment_name(header.index) => {
                    return Err(file.damaged(0, "it belongs to another log, or was renamed"));
                }
                // A compaction has replaced it, and was cut short before it could remove it.
                Ok(header) if header.index < self.next.index => {
                    self.directory.sync()?;
                    self.directory.remove(name)?;
                    continue;
                }
                // Retention removes only what the checkpoints cover.
                Ok(header)
                    if header == self.next || header.position <= self.checkpoints.newest() =>
                {
                    header
                }
                Ok(_) => {
                    let missing = "a segment, or the checkpoint that made it unnecessary";
                    let error = StoreError::Incomplete { path: self.directory.path(), missing };
                    if number == 0 {
                        return Err(error);
                    }
                    self.cut(Remains::default(), &names[number..], error)?;
                    break;
                }
                Err(Flaw::Unknown(what)) => return Err(file.unknown(what)),
                Err(Flaw::Corrupt(reason)) => {
                    self.cut(Remains::default(), &names[number..], file.damaged(0, reason))?;
                    break;
                }
            };
            head = self.accept(file, &header, &names[number + 1..], state)?;
            if head.is_some() {
                break;
            }
        }
        // A segment is indexed only once the next one is there to stay.
        let lacks_successor = head.is_none()
            && self.is_replica
            && self.runs.last().is_some_and(|run| run.end() == self.next.position);
        if self.next.position < self.known_synced() || lacks_successor {
            return Err(StoreError::Incomplete {
                path: self.directory.path(),
                missing: "its newest segment",
            });
        }
        // A replica replays whole batches, which no sparse segment has.
        let mut replayed = self.view.segments.iter().map(|segment| segment.summary.read());
        if self.is_replica && replayed.any(|it| it.is_sparse && it.end > self.checkpoints.newest())
            || self.checkpoints.newest() == 0 && self.sparse_has_change == Some(false)
        {
            let missing = "the checkpoint that its compacted segments depend on";
            return Err(StoreError::Incomplete { path: self.directory.path(), missing });
        }
        let head = match head {
            Some(head) => head,
            None => self.push_new_head()?,
        };
        self.directory.sync()?;
        // A run whose segments are all gone stays until retention has seen that none was needed.
        let orphans = self.runs.iter().filter(|run| Arc::strong_count(run) == 1);
        self.view.parts.extend(orphans.cloned().map(Part::Run));
        self.view.parts.sort_by_key(Part::start);
        Ok(head)
    }

    /// A damaged header is written again if the index knows what it said.
    fn header_of(
        &mut self,
        file: &NamedFile,
        name: &str,
    ) -> Result<Result<FileHeader, Flaw>, StoreError> {
        let found = read_header(file)?;
        let Err(Flaw::Corrupt(_)) = found else { return Ok(found) };
        let mut summaries = self.runs.iter().flat_map(|run| run.summaries());
        let Some(summary) = summaries.find(|it| segment_name(it.first_index) == name) else {
            return Ok(found);
        };
        tracing::warn!(path = %file.path.display(), "writing a damaged file header again");
        let header =
            FileHeader { log: self.log, index: summary.first_index, position: summary.start };
        file.write_at(&header.encode(SEGMENT_MAGIC), 0)?;
        self.mended_headers += 1;
        file.sync().map(|()| Ok(header))
    }

    /// Adds a segment to the view. Returns it as the head if the log ends in it.
    fn accept(
        &mut self,
        file: NamedFile,
        header: &FileHeader,
        later: &[String],
        state: &mut impl Replay,
    ) -> Result<Option<Head>, StoreError> {
        let replay_from = self.checkpoints.newest();
        let indexed = self
            .runs
            .iter()
            .find_map(|run| Some((run.clone(), run.summary_of(header.index)?.clone())));
        let (mut rows, mut has_change) = (Rows::default(), false);
        let Scanned { summary, stopped_by, unproven_offset } = match &indexed {
            Some((_, summary)) if summary.end <= replay_from => {
                Scanned { summary: summary.clone(), stopped_by: None, unproven_offset: 0 }
            }
            _ => scan(&file, header, |entry_header, entry| {
                has_change |= matches!(entry, Entry::Change(_));
                if indexed.is_none() {
                    rows.add(entry_header, entry);
                }
                if entry_header.position < replay_from {
                    return Ok(());
                }
                state.replay(entry_header.position, entry).map_err(|what| file.unknown(what))
            })?,
        };
        if summary.is_sparse {
            *self.sparse_has_change.get_or_insert(false) |= has_change;
        }
        let Summary { end_index: index, end: position, end_offset, .. } = summary;
        self.next = FileHeader { log: self.log, index, position };

        if let Some(reason) = stopped_by {
            let error = file.damaged(end_offset, reason);
            if indexed.is_some()
                || self.is_replica && torn::was_written(&file, end_offset, self.log)?
            {
                return Err(error);
            }
            let mut remains = Remains::default();
            remains.add(&file, end_offset, self.log)?;
            self.cut(remains, later, error)?;
            file.truncate(end_offset)?;
        }
        let segment = Segment::new(file, summary);
        if let Some((run, _)) = indexed {
            self.view.segments.push(Arc::new(segment));
            if !matches!(self.view.parts.last(), Some(Part::Run(last)) if Arc::ptr_eq(last, &run)) {
                self.view.parts.push(Part::Run(run));
            }
            return Ok(None);
        }
        // A killed process leaves writes in the page cache, which are about to be served as safe.
        if position >= self.known_synced() {
            write_again(&segment.file, unproven_offset)?;
        }
        segment.file.sync()?;
        let index = Fresh::new(segment, rows);
        self.view.segments.push(index.segment.clone());
        // After the loss of the whole index, its rows would not fit in memory together.
        self.view.parts.push(match stopped_by {
            // The last two wait until the newest segment is known to stay.
            None if later.len() > 1 => {
                self.directory.sync()?;
                Part::Run(Run::seal(Directory(self.directory.0, Folder::Index), self.log, &index)?)
            }
            _ => Part::Fresh(index.clone()),
        });
        Ok(stopped_by.map(|_| Head { index, file_bytes: end_offset, is_closing: false }))
    }

    /// Removes the segments after the end of the log, unless they prove that it went on.
    fn cut(
        &self,
        mut remains: Remains,
        later: &[String],
        error: StoreError,
    ) -> Result<(), StoreError> {
        if self.next.position < self.known_synced() {
            return Err(error);
        }
        for name in later {
            remains.add(&self.directory.open(name)?, 0, self.log)?;
        }
        if remains.synced_index > self.next.index {
            return Err(error);
        }
        if remains.has_data {
            tracing::warn!(
                position = self.next.position,
                "dropping an unfinished write at the end of the log"
            );
        }
        later.iter().try_for_each(|name| self.directory.remove(name))?;
        self.directory.sync()
    }

    /// Checkpoints and runs are written only after the log that they cover is synced.
    fn known_synced(&self) -> Position {
        self.checkpoints.synced().max(self.runs.last().map_or(0, |run| run.end()))
    }

    fn push_new_head(&mut self) -> Result<Head, StoreError> {
        let head = Head::create(self.directory, self.next)?;
        head.index.segment.file.sync()?;
        self.view.push(&head.index);
        Ok(head)
    }
}
