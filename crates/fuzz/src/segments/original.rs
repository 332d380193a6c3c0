//! The valid store that every input starts from, and the record of what was written to it.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};

use apogee_protocol::Properties;
use apogee_store::disk::{Disk, Folder, MemoryDisk};
use apogee_store::*;

pub const TOPIC: TopicId = TopicId(7);
pub const QUEUES: u32 = 3;
/// How many are in queues: enough for a merged index with more than one level.
pub const MESSAGES: u64 = 144;
const MESSAGES_PER_BATCH: u64 = 4;
/// The entry that a check appends after the edits.
pub const AFTERWORD: Entry = Entry::Change(b"afterword");

pub static ORIGINAL: LazyLock<Original> =
    LazyLock::new(|| Original::write().expect("an empty disk takes a store"));

#[derive(Clone, PartialEq)]
pub struct File {
    pub folder: Folder,
    pub name: String,
    pub bytes: Vec<u8>,
}

/// Merged, single and unwritten index parts, two checkpoints, and a log that goes on after them.
#[derive(Default)]
pub struct Original {
    pub files: Vec<File>,
    pub entries: Vec<(Position, Entry<'static>)>,
}

impl Original {
    fn write() -> Result<Self, StoreError> {
        let disk = Arc::new(MemoryDisk::default());
        let (store, _) = open(&disk)?;
        let mut original = Self::default();
        for first in (0..MESSAGES).step_by(MESSAGES_PER_BATCH as usize) {
            original.append_batch(&store, first)?;
            if [96, 120].contains(&first) {
                store.tidy_index()?;
                store.checkpoint(store.end(), &[], &original.entries.len().to_be_bytes())?;
            }
        }
        original.files = copy_files(&disk).expect("a memory disk can be read");
        Ok(original)
    }

    fn append_batch(&mut self, store: &Store, first: u64) -> Result<(), StoreError> {
        let mut batch = Batch::starting_at(store.end());
        let mut push = |entry| {
            let position = batch.push(&entry);
            self.entries.push((position, entry));
            position
        };
        for number in first..first + MESSAGES_PER_BATCH {
            push(Entry::Message(message(number)));
        }
        let (lane, due) = (0, 1000 - first as Millis);
        let placed = |placement| Entry::Message(Message { placement, ..message(first) });
        match first / MESSAGES_PER_BATCH % 4 {
            0 => push(Entry::Change(b"change")),
            1 => push(placed(Placement::Half { sequence: first })),
            2 => push(placed(Placement::Scheduled { lane, due })),
            _ => {
                let position = push(placed(Placement::Scheduled { lane, due }));
                push(Entry::Cancellation(TimerKey { lane, due, position }))
            }
        };
        store.append(apogee_store::Term::default(), &mut batch)?;
        store.sync().map(drop)
    }

    pub fn number_at(&self, position: Position) -> Option<usize> {
        self.entries.binary_search_by_key(&position, |entry| entry.0).ok()
    }

    /// Returns the entry's number.
    pub fn assert_written(&self, position: Position, entry: &Entry) -> usize {
        let number = self.number_at(position).expect("an entry was written at this position");
        assert_eq!(*entry, self.entries[number].1);
        number
    }
}

/// Its text is leaked, once in a process, to outlive every check.
fn message(number: u64) -> Message<'static> {
    let properties = format!("UNIQ_KEY\u{1}u{number}\u{2}KEYS\u{1}k{}", number % 10);
    Message {
        queue: QueueKey { topic: TOPIC, queue: number as u32 % QUEUES },
        placement: Placement::Queued { offset: number / u64::from(QUEUES) },
        origin: Origin::Producer,
        store_time: number as Millis,
        born_time: 5,
        born_host: SocketAddr::from((Ipv4Addr::LOCALHOST, 7)),
        flag: 1,
        system_flag: 2,
        reconsume_times: 3,
        body_crc: 4,
        properties: Properties(properties.leak()),
        body: format!("<{number}>").leak().as_bytes(),
    }
}

/// A state that checks each step of its recovery against the original.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    pub entries: usize,
    pub has_afterword: bool,
}

impl Replay for Progress {
    fn restore(&mut self, checkpoint: &[u8]) -> Result<(), String> {
        self.entries = usize::from_be_bytes(checkpoint.try_into().expect("a whole checkpoint"));
        assert!(self.entries < ORIGINAL.entries.len(), "no such checkpoint was written");
        Ok(())
    }

    fn replay(&mut self, position: Position, entry: &Entry) -> Result<(), String> {
        if *entry == AFTERWORD {
            self.has_afterword = true;
        } else {
            let number = ORIGINAL.assert_written(position, entry);
            assert_eq!(number, self.entries, "replay skipped or repeated an entry");
            self.entries += 1;
        }
        Ok(())
    }
}

pub fn open(disk: &Arc<MemoryDisk>) -> Result<(Store, Progress), StoreError> {
    let options = Options { segment_bytes: 3000, ..Options::new(LogId(99)) };
    let mut progress = Progress::default();
    Ok((Store::open(disk.clone(), options, &mut progress)?, progress))
}

pub fn install(files: &[File]) -> Arc<MemoryDisk> {
    let disk = Arc::new(MemoryDisk::default());
    for File { folder, name, bytes } in files {
        let written = disk.create(*folder, name).and_then(|file| file.write_at(bytes, 0));
        written.expect("a memory disk can be written");
    }
    disk
}

fn copy_files(disk: &MemoryDisk) -> std::io::Result<Vec<File>> {
    let mut files = Vec::new();
    for folder in Folder::ALL {
        for name in disk.list(folder)? {
            let file = disk.open(folder, &name)?;
            let mut bytes = vec![0; file.size()? as usize];
            file.read_at(&mut bytes, 0)?;
            files.push(File { folder, name, bytes });
        }
    }
    Ok(files)
}
