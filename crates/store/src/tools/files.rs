//! Durable copies outside the store's own folders.

use std::fs;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use crate::StoreError;
use crate::disk::io_error;

pub fn write_synced(path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
    let mut file = fs::File::create(path).map_err(io_error(path))?;
    file.write_all(bytes).and_then(|()| file.sync_all()).map_err(io_error(path))
}

pub fn sync_folder(path: &Path) -> Result<(), StoreError> {
    fs::File::open(path).and_then(|folder| folder.sync_all()).map_err(io_error(path))
}

/// Also creates and syncs the folders that lead to it. They are private, since a log holds secrets.
pub fn create_folder(path: &Path) -> Result<(), StoreError> {
    let path = std::path::absolute(path).map_err(io_error(path))?;
    let created = path.ancestors().take_while(|folder| !folder.exists()).count();
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(io_error(&path))?;
    path.ancestors().skip(1).take(created).try_for_each(sync_folder)
}
