use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const FILE_BYTES_MAX: u64 = 16 << 20;

type Build<T> = Box<dyn Fn() -> io::Result<T> + Send + Sync>;

/// A value made from files, and made again when they change.
///
/// Contents are compared, not times, since secrets are often replaced by swapping a link.
pub struct Watched<T> {
    paths: Vec<PathBuf>,
    build: Build<T>,
    value: Mutex<Arc<T>>,
    /// When the files were last read, and what each held.
    seen: Mutex<(Instant, Vec<Option<Vec<u8>>>)>,
}

impl<T> Watched<T> {
    pub fn new(
        paths: Vec<PathBuf>,
        build: impl Fn() -> io::Result<T> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let seen = Mutex::new((Instant::now(), contents(&paths)));
        Ok(Self { value: Mutex::new(Arc::new(build()?)), build: Box::new(build), paths, seen })
    }

    pub fn get(&self) -> Arc<T> {
        self.value.lock().clone()
    }

    /// Reads the files, at most once a second. Files that make no sense leave the value as it is.
    pub fn refresh(&self) {
        let Some(mut seen) = self.seen.try_lock() else { return };
        if seen.0.elapsed() < LOOK_INTERVAL {
            return;
        }
        let (_, before) = std::mem::replace(&mut *seen, (Instant::now(), contents(&self.paths)));
        if before == seen.1 {
            return;
        }
        match (self.build)() {
            Ok(value) => {
                *self.value.lock() = Arc::new(value);
                tracing::info!(files = ?self.paths, "reloaded");
            }
            Err(error) => {
                tracing::error!(%error, "cannot reload; the earlier version stays in use")
            }
        }
    }
}

fn contents(paths: &[PathBuf]) -> Vec<Option<Vec<u8>>> {
    paths.iter().map(|path| read_small_file(path).ok()).collect()
}

/// Reads a file of settings or keys. An error names the file.
pub fn read_small_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 <= FILE_BYTES_MAX => Ok(bytes),
        Ok(_) => Err(file_error(path, "it is over the limit of 16 MiB")),
        Err(cause) => Err(file_error(path, cause)),
    }
}

pub fn file_error(path: &Path, cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{}: {cause}", path.display()))
}
