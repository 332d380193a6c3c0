//! The one file beside the log: who a replica is, and how it voted.

use crate::StoreError;
use crate::disk::{Directory, Disk, Folder, io_error};

const NAME: &str = "identity";

/// `None` on a node that has never been part of a group.
pub fn read(disk: &dyn Disk) -> Result<Option<Vec<u8>>, StoreError> {
    if !exists(disk)? {
        return Ok(None);
    }
    let file = Directory(disk, Folder::Replica).open(NAME)?;
    match file.read(0..file.size()?)?.split_first_chunk() {
        Some((checksum, content)) if *checksum == crc32fast::hash(content).to_be_bytes() => {
            Ok(Some(content.into()))
        }
        _ => Err(file.damaged(0, "it fails its checksum")),
    }
}

pub fn exists(disk: &dyn Disk) -> Result<bool, StoreError> {
    let names = disk.list(Folder::Replica).map_err(io_error(disk.root()))?;
    Ok(names.iter().any(|name| name == NAME))
}

/// Returns once it is safe from power loss.
pub fn write(disk: &dyn Disk, content: &[u8]) -> Result<(), StoreError> {
    let bytes = [&crc32fast::hash(content).to_be_bytes(), content].concat();
    Directory(disk, Folder::Replica).publish(NAME, |file| file.write_at(&bytes, 0)).map(drop)
}
