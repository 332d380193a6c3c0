//! A disk for tests, which keeps only what was synced for certain when its power is cut.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use parking_lot::Mutex;

use super::{Disk, File, Folder};

/// The unit that reaches the medium whole or not at all.
const SECTOR_BYTES: usize = 512;

#[derive(Clone, Default)]
struct Versions<T> {
    current: T,
    synced: T,
}

type Content = Arc<Mutex<Versions<Vec<u8>>>>;
type Names = BTreeMap<(Folder, String), Content>;

pub struct MemoryDisk {
    names: Mutex<Versions<Names>>,
    power: Power,
    free_bytes: AtomicU64,
}

/// How many more changes succeed.
#[derive(Clone)]
struct Power(Arc<AtomicI64>);

impl Power {
    fn spend(&self) -> io::Result<()> {
        match self.0.fetch_sub(1, Ordering::Relaxed) {
            1.. => Ok(()),
            _ => Err(io::Error::other("the power is off")),
        }
    }
}

impl Default for MemoryDisk {
    fn default() -> Self {
        Self {
            names: Mutex::default(),
            power: Power(Arc::new(i64::MAX.into())),
            free_bytes: u64::MAX.into(),
        }
    }
}

impl MemoryDisk {
    /// Lets this many more writes, syncs, renames and removals succeed, and fails all after them.
    pub fn fail_after(&self, changes: u32) {
        self.power.0.store(changes.into(), Ordering::Relaxed);
    }

    pub fn set_free_bytes(&self, bytes: u64) {
        self.free_bytes.store(bytes, Ordering::Relaxed);
    }

    /// Cuts the power, and returns the disk as the next boot finds it: each name, size and sector
    /// that was not synced is either old or new.
    pub fn reboot(&self, random: &mut fastrand::Rng) -> Self {
        self.fail_after(0);
        let names = self.names.lock();
        let mut survivors = Names::new();
        let mut all: Vec<_> = names.current.keys().chain(names.synced.keys()).collect();
        all.sort();
        all.dedup();
        for name in all {
            let version = if random.bool() { &names.current } else { &names.synced };
            if let Some(content) = version.get(name) {
                let bytes = tear(&content.lock(), random);
                let content = Versions { current: bytes.clone(), synced: bytes };
                survivors.insert(name.clone(), Arc::new(Mutex::new(content)));
            }
        }
        let names = Mutex::new(Versions { current: survivors.clone(), synced: survivors });
        Self { names, ..Self::default() }
    }

    fn file(&self, content: Content) -> Box<dyn File> {
        Box::new(MemoryFile { content, power: self.power.clone() })
    }

    fn take(&self, folder: Folder, name: &str) -> io::Result<Content> {
        self.power.spend()?;
        self.names
            .lock()
            .current
            .remove(&(folder, name.into()))
            .ok_or(io::ErrorKind::NotFound.into())
    }
}

fn tear(content: &Versions<Vec<u8>>, random: &mut fastrand::Rng) -> Vec<u8> {
    let Versions { current, synced } = content;
    let mut bytes = synced.clone();
    if random.bool() {
        bytes.resize(current.len(), 0);
    }
    let survival_percent = [0, 50, 95, 100][random.usize(..4)];
    for (old, new) in bytes.chunks_mut(SECTOR_BYTES).zip(current.chunks(SECTOR_BYTES)) {
        let length = old.len().min(new.len());
        if old[..length] != new[..length] && random.u8(..100) < survival_percent {
            old[..length].copy_from_slice(&new[..length]);
        }
    }
    bytes
}

impl Disk for MemoryDisk {
    fn root(&self) -> &Path {
        Path::new("memory")
    }

    fn create(&self, folder: Folder, name: &str) -> io::Result<Box<dyn File>> {
        self.power.spend()?;
        let content = Content::default();
        self.names.lock().current.insert((folder, name.into()), content.clone());
        Ok(self.file(content))
    }

    fn open(&self, folder: Folder, name: &str) -> io::Result<Box<dyn File>> {
        let content = self.names.lock().current.get(&(folder, name.into())).cloned();
        Ok(self.file(content.ok_or(io::ErrorKind::NotFound)?))
    }

    fn list(&self, folder: Folder) -> io::Result<Vec<String>> {
        let names = self.names.lock();
        Ok(names.current.keys().filter(|key| key.0 == folder).map(|key| key.1.clone()).collect())
    }

    fn rename(&self, folder: Folder, from: &str, to: &str) -> io::Result<()> {
        let content = self.take(folder, from)?;
        self.names.lock().current.insert((folder, to.into()), content);
        Ok(())
    }

    fn remove(&self, folder: Folder, name: &str) -> io::Result<()> {
        self.take(folder, name).map(drop)
    }

    fn sync_folder(&self, folder: Folder) -> io::Result<()> {
        self.power.spend()?;
        let Versions { current, synced } = &mut *self.names.lock();
        synced.retain(|key, _| key.0 != folder);
        synced.extend(current.clone().into_iter().filter(|(key, _)| key.0 == folder));
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.free_bytes.load(Ordering::Relaxed))
    }

    fn blocks(&self) -> bool {
        false
    }
}

struct MemoryFile {
    content: Content,
    power: Power,
}

impl File for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.content.lock().current.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let content = self.content.lock();
        let bytes = content.current.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.power.spend()?;
        let current = &mut self.content.lock().current;
        let range = offset as usize..offset as usize + bytes.len();
        if let Some(growth) = range.end.checked_sub(current.len()) {
            current.append(&mut vec![0; growth]);
        }
        current[range].copy_from_slice(bytes);
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.power.spend()?;
        self.content.lock().current.truncate(size as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.power.spend()?;
        let Versions { current, synced } = &mut *self.content.lock();
        synced.clone_from(current);
        Ok(())
    }

    fn cached(&self, _: Range<u64>) -> Option<&[u8]> {
        None
    }
}
