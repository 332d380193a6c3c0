//! Where a consumer keeps its place in each queue.
//!
//! By default a group's offsets are on the broker, and a broadcasting consumer's are in a
//! [`FileStore`]. [`ConsumerBuilder::offset_store`](crate::ConsumerBuilder::offset_store) takes any
//! other store.

pub(crate) mod erased;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Queue;

/// Keeps one consumer's offsets. An offset is that of the next message to consume.
///
/// A call that fails, or outlasts the client's request timeout, is made again later.
///
/// A broadcasting consumer also saves when it began each topic, in milliseconds since 1970, under a
/// queue with an empty broker name. It reads a queue that is added while it is stopped from that time.
pub trait OffsetStore: Send + Sync + 'static {
    /// Returns the saved offset, or `None` for a queue that has not been consumed yet.
    fn load(&self, queue: &Queue) -> impl Future<Output = io::Result<Option<u64>>> + Send;

    /// Saves an offset, which may be lower than the one before.
    fn save(&self, queue: &Queue, offset: u64) -> impl Future<Output = io::Result<()>> + Send;
}

/// Offsets that last as long as the process. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<BTreeMap<Queue, u64>>>);

impl OffsetStore for MemoryStore {
    async fn load(&self, queue: &Queue) -> io::Result<Option<u64>> {
        Ok(self.0.lock().get(queue).copied())
    }

    async fn save(&self, queue: &Queue, offset: u64) -> io::Result<()> {
        self.0.lock().insert(queue.clone(), offset);
        Ok(())
    }
}

/// Offsets in a JSON file, which is replaced atomically and synced.
#[derive(Debug)]
pub struct FileStore(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    path: PathBuf,
    offsets: Mutex<BTreeMap<String, u64>>,
    /// What the file holds. Locked during a write, so that the saves which wait share the next one.
    written: Mutex<BTreeMap<String, u64>>,
    _lock: File,
}

impl FileStore {
    /// Reads the file if it exists, and creates its directory if not. Fails if the file is damaged
    /// or another store has it open.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        Self::read(&path)
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
    }

    fn read(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let lock = File::create(path.with_added_extension("lock"))?;
        lock.try_lock().map_err(|error| match error {
            fs::TryLockError::Error(error) => error,
            fs::TryLockError::WouldBlock => {
                io::Error::new(io::ErrorKind::ResourceBusy, "another consumer is using this file")
            }
        })?;
        let offsets: BTreeMap<_, _> = match fs::read(path) {
            Ok(json) => serde_json::from_slice(&json)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => BTreeMap::new(),
            Err(error) => return Err(error),
        };
        let (written, offsets) = (Mutex::new(offsets.clone()), Mutex::new(offsets));
        Ok(Self(Arc::new(Shared { path: path.to_owned(), offsets, written, _lock: lock })))
    }
}

impl Shared {
    fn write(&self) -> io::Result<()> {
        let mut written = self.written.lock();
        let offsets = self.offsets.lock().clone();
        if offsets != *written {
            let draft = self.path.with_added_extension("new");
            let mut file = File::create(&draft)?;
            file.write_all(&serde_json::to_vec_pretty(&offsets)?)?;
            file.sync_all()?;
            fs::rename(draft, &self.path)?;
            #[cfg(unix)]
            File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()?;
            *written = offsets;
        }
        Ok(())
    }
}

impl OffsetStore for FileStore {
    async fn load(&self, queue: &Queue) -> io::Result<Option<u64>> {
        Ok(self.0.offsets.lock().get(&queue.to_string()).copied())
    }

    async fn save(&self, queue: &Queue, offset: u64) -> io::Result<()> {
        self.0.offsets.lock().insert(queue.to_string(), offset);
        let shared = self.0.clone();
        tokio::task::spawn_blocking(move || shared.write()).await?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_file_has_one_user_and_survives_it() {
        let directory = tempfile::tempdir().unwrap();
        let (path, queue) = (directory.path().join("new/offsets.json"), Queue::new("t", "b", 1));
        let store = FileStore::open(&path).unwrap();
        assert_eq!(store.load(&queue).await.unwrap(), None);
        store.save(&queue, 7).await.unwrap();
        assert_eq!(FileStore::open(&path).unwrap_err().kind(), io::ErrorKind::ResourceBusy);
        drop(store);
        assert_eq!(FileStore::open(&path).unwrap().load(&queue).await.unwrap(), Some(7));
        fs::write(&path, "{ torn").unwrap();
        assert!(FileStore::open(&path).unwrap_err().to_string().contains("offsets.json"));
    }
}
