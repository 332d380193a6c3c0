//! What disks, file systems and operators do to files.

use super::original::{File, ORIGINAL};

const EDIT_BYTES: usize = 8;
/// More would only make every store a ruin, and slowly.
const EDITS_MAX: usize = 16;
const PAGE_BYTES: usize = 4096;

#[derive(Clone, Copy)]
enum Kind {
    Flip,
    Zero,
    Truncate,
    Insert,
    Remove,
    /// Bytes of a file land in another place, with their checksums.
    Splice,
    /// The same for a whole aligned page: a misdirected write.
    MisplacePage,
    Replace,
}

const KINDS: [Kind; 8] = {
    use Kind::*;
    [Flip, Zero, Truncate, Insert, Remove, Splice, MisplacePage, Replace]
};

/// Numbers wrap around what exists, so any bytes are a valid edit.
pub struct Edit {
    kind: Kind,
    file: usize,
    offset: usize,
    amount: u8,
    source_file: usize,
    source_offset: usize,
}

impl Edit {
    pub fn decode_all(input: &[u8]) -> impl Iterator<Item = Self> {
        input.as_chunks::<EDIT_BYTES>().0.iter().take(EDITS_MAX).map(|bytes| Self {
            kind: KINDS[usize::from(bytes[0]) % KINDS.len()],
            file: bytes[1].into(),
            offset: u16::from_be_bytes([bytes[2], bytes[3]]).into(),
            amount: bytes[4],
            source_file: bytes[5].into(),
            source_offset: u16::from_be_bytes([bytes[6], bytes[7]]).into(),
        })
    }

    pub fn apply(&self, files: &mut Vec<File>) {
        let Some(number) = self.file.checked_rem(files.len()) else { return };
        let bytes = &mut files[number].bytes;
        let offset = self.offset % bytes.len().max(1);
        let length = usize::from(self.amount) * 4;
        let source = &ORIGINAL.files[self.source_file % ORIGINAL.files.len()].bytes;
        let source_offset = self.source_offset % source.len();
        match self.kind {
            Kind::Flip => bytes[offset..].iter_mut().take(1).for_each(|byte| *byte ^= self.amount),
            Kind::Zero => overwrite(&mut bytes[offset..], &[0; PAGE_BYTES], length),
            Kind::Truncate => bytes.truncate(offset),
            Kind::Insert => drop(bytes.splice(offset..offset, vec![self.amount; length])),
            Kind::Remove => drop(files.remove(number)),
            Kind::Splice => overwrite(&mut bytes[offset..], &source[source_offset..], length),
            Kind::MisplacePage => {
                let [to, from] = [offset, source_offset].map(|at| at - at % PAGE_BYTES);
                overwrite(&mut bytes[to..], &source[from..], PAGE_BYTES);
            }
            Kind::Replace => bytes.clone_from(source),
        }
    }
}

fn overwrite(target: &mut [u8], source: &[u8], length: usize) {
    let length = length.min(target.len()).min(source.len());
    target[..length].copy_from_slice(&source[..length]);
}

/// No edit at all, and each kind of edit to each file.
pub fn seeds() -> Vec<Vec<u8>> {
    let files = 0..ORIGINAL.files.len() as u8;
    let edits = files.flat_map(|file| {
        (0..KINDS.len() as u8).map(move |kind| vec![kind, file, 0, 200, 16, file + 1, 0, 48])
    });
    edits.chain([Vec::new()]).collect()
}
