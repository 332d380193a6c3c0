//! Makes a log from entries that already have their positions.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crate::disk::{Directory, Disk, Folder};
use crate::format::FileHeader;
use crate::index::{Fresh, Rows, Run};
use crate::segment::{Segment, segment_name};
use crate::sparse::SparseWriter;
use crate::{Entry, Options, Position, StoreError, checkpoint};

/// Writes sparse segments with their index files. The disk holds no log until it has finished.
pub struct Loader {
    disk: Arc<dyn Disk>,
    options: Options,
    /// Each segment counts as one batch.
    index: u64,
    writer: SparseWriter,
    rows: Rows,
    closing: Closing,
}

/// A full segment is synced and indexed while the next one fills.
#[derive(Default)]
struct Closing(Option<JoinHandle<Result<(), StoreError>>>);

impl Loader {
    pub fn new(disk: Arc<dyn Disk>, options: Options) -> Result<Self, StoreError> {
        let writer = create(&*disk, FileHeader { log: options.new_log, index: 0, position: 0 })?;
        Ok(Self { disk, options, index: 0, writer, rows: Rows::default(), closing: Closing(None) })
    }

    /// Each position must leave room for the entry before.
    pub fn push(&mut self, position: Position, entry: &Entry) -> Result<(), StoreError> {
        let Options { new_log: log, segment_bytes, segment_rows, .. } = self.options;
        if self.writer.bytes() >= segment_bytes || self.rows.count() >= segment_rows {
            self.index += 1;
            let next = FileHeader { log, index: self.index, position };
            let full = std::mem::replace(&mut self.writer, create(&*self.disk, next)?);
            let (disk, rows) = (self.disk.clone(), std::mem::take(&mut self.rows));
            self.closing.wait()?;
            self.closing.0 = Some(thread::spawn(move || close(&*disk, full, rows, next)));
        }
        self.rows.add(&self.writer.push(position, entry)?, entry);
        Ok(())
    }

    /// Ends the log at `end`, which is above zero, with a checkpoint of the state that it stands for.
    pub fn finish(mut self, end: Position, state: &[u8]) -> Result<(), StoreError> {
        let next = FileHeader { log: self.options.new_log, index: self.index + 1, position: end };
        close(&*self.disk, self.writer, self.rows, next)?;
        self.closing.wait()?;
        Directory(&*self.disk, Folder::Log).sync()?;
        checkpoint::write(Directory(&*self.disk, Folder::Checkpoints), next.log, end, &[], |body| {
            body.write_all(state)
        })
        .map(drop)
    }
}

impl Closing {
    fn wait(&mut self) -> Result<(), StoreError> {
        self.0.take().map_or(Ok(()), |thread| thread.join().unwrap_or(Err(StoreError::Halted)))
    }
}

/// Whoever gives up may remove the files next, so nothing must still be writing them.
impl Drop for Closing {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}

fn create(disk: &dyn Disk, header: FileHeader) -> Result<SparseWriter, StoreError> {
    let file = Directory(disk, Folder::Log).create(&segment_name(header.index))?;
    Ok(SparseWriter::new(file, &header))
}

fn close(
    disk: &dyn Disk,
    writer: SparseWriter,
    rows: Rows,
    next: FileHeader,
) -> Result<(), StoreError> {
    let (file, summary) = writer.finish(next.index, next.position)?;
    file.sync()?;
    let fresh = Fresh::new(Segment::new(file, summary), rows);
    Run::seal(Directory(disk, Folder::Index), next.log, &fresh).map(drop)
}
