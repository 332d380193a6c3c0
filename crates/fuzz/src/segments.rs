//! The input is a list of edits to the files of a valid store. The store must then refuse, or
//! serve only what was written.

mod edit;
mod original;

use std::ops::ControlFlow;
use std::sync::Arc;

use apogee_store::disk::{Folder, MemoryDisk};
use apogee_store::*;

use crate::Target;
use edit::Edit;
use original::{MESSAGES, ORIGINAL, Progress, QUEUES, TOPIC};

pub const TARGET: Target = Target { name: "segments", check, seeds: edit::seeds };

fn check(input: &[u8]) {
    let mut files = ORIGINAL.files.clone();
    Edit::decode_all(input).for_each(|edit| edit.apply(&mut files));
    let is_intact = |folder| {
        let in_folder = |file: &&original::File| file.folder == folder;
        files.iter().filter(in_folder).eq(ORIGINAL.files.iter().filter(in_folder))
    };
    let disk = original::install(&files);

    let opened = original::open(&disk);
    if is_intact(Folder::Log) {
        // Indexes and checkpoints only repeat what this log says, since none of it has expired.
        match &opened {
            Ok((store, progress)) => check_complete(store, progress),
            Err(error) => assert!(!is_intact(Folder::Checkpoints), "refused a whole log: {error}"),
        }
    }
    let Ok((store, progress)) = opened else { return };
    for queue in 0..QUEUES {
        // An error is a refusal.
        read_queue(&store, queue).ok();
    }
    check_lookups(&store);
    check_writable(&disk, store, &progress);
}

fn check_complete(store: &Store, progress: &Progress) {
    assert_eq!(progress.entries, ORIGINAL.entries.len(), "entries were lost");
    let read_all = || (0..QUEUES).map(|queue| read_queue(store, queue)).sum::<Result<u64, _>>();
    // Each attempt may find one more damaged index file.
    let served = ORIGINAL.files.iter().find_map(|_| {
        store.tidy_index().ok();
        read_all().ok()
    });
    assert_eq!(served, Some(MESSAGES), "the index was not rebuilt");
}

/// Returns how many messages were served.
fn read_queue(store: &Store, queue: u32) -> Result<u64, ReadError> {
    let queue = QueueKey { topic: TOPIC, queue };
    let (mut next, mut served) = (0, 0);
    loop {
        let slots = store.slots(queue, next, 32, Patience::Blocking)?;
        if slots.is_empty() {
            return Ok(served);
        }
        for slot in slots {
            assert!(slot.offset >= next, "the queue went backwards");
            next = slot.offset + 1;
            store.read(&[slot.location()], Patience::Blocking, |position, message| {
                ORIGINAL.assert_written(position, &Entry::Message(*message));
                assert_eq!(message.queue, queue);
                assert_eq!(message.placement, Placement::Queued { offset: slot.offset });
                served += 1;
                ControlFlow::Continue(())
            })?;
        }
    }
}

fn check_lookups(store: &Store) {
    let by_key = store.find_key(KeySpace::Queued, TOPIC, "k3", 0..=Millis::MAX, 8);
    let timers = store.timers(TimerKey::default(), Millis::MAX, 8, Patience::Blocking);
    let timers = timers.into_iter().flatten().map(|timer| timer.key.position);
    let queue = QueueKey { topic: TOPIC, queue: 0 };
    let by_time = store.first_slot(queue, 0, Threshold::StoreTime(MESSAGES as Millis / 2));
    let by_time = by_time.into_iter().flatten().map(|slot| slot.position);
    for position in by_key.into_iter().flatten().chain(timers).chain(by_time) {
        assert!(ORIGINAL.number_at(position).is_some(), "the index made up {position}");
        let verify =
            |message: &Message| ORIGINAL.assert_written(position, &Entry::Message(*message));
        store.message_at(position, Patience::Blocking, verify).ok();
    }
}

/// A store that opens takes writes, and what it acknowledges is there at the next start.
fn check_writable(disk: &Arc<MemoryDisk>, store: Store, progress: &Progress) {
    let mut batch = Batch::starting_at(store.end());
    batch.push(&original::AFTERWORD);
    store.append(apogee_store::Term::default(), &mut batch).expect("an open store takes a write");
    store.sync().expect("an open store syncs");
    drop(store);
    // A refusal is still possible: a read may have found damage and dropped the index that hid it.
    if let Ok((_, reopened)) = original::open(disk) {
        assert_eq!(reopened, Progress { has_afterword: true, ..*progress });
    }
}
