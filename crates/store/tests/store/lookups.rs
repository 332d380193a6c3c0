use apogee_store::disk::{Folder, LocalDisk, MemoryDisk};

use super::*;

/// Enough segments for a merged run of three levels, single runs, and rows in memory.
pub fn filled(disk: Arc<dyn Disk>) -> (Fixture, Vec<Position>) {
    let mut fixture = Fixture::open(disk, 300_000).unwrap();
    let mut positions = Vec::new();
    for _ in 0..150 {
        positions.extend(fixture.append(100).unwrap());
        fixture.store.tidy_index().unwrap();
    }
    (fixture, positions)
}

#[test]
fn finds_messages_by_offset_time_key_and_position() {
    let directory = tempfile::tempdir().unwrap();
    let disk = Arc::new(LocalDisk::open(directory.path()).unwrap());
    let (fixture, positions) = filled(disk.clone());
    assert!(disk.list(Folder::Index).unwrap().len() < disk.list(Folder::Log).unwrap().len() - 5);
    fixture.checkpoint().unwrap();
    for fixture in [fixture, Fixture::open(disk, 300_000).unwrap()] {
        let store = &fixture.store;
        fixture.verify(0, Patience::Blocking).unwrap();
        for number in (0..fixture.count).step_by(997) {
            let (position, time) = (positions[number as usize], 1000 + number as i64);
            for threshold in [Threshold::StoreTime(time - 1), Threshold::Position(position - 1)] {
                assert_eq!(
                    store.first_slot(queue(number), 0, threshold).unwrap().unwrap().position,
                    position
                );
            }
            let found =
                store.find_key(KeySpace::Queued, TOPIC, &format!("u{number}"), 0..=i64::MAX, 9);
            assert_eq!(found.unwrap(), [position]);
            let read = |position| {
                store.message_at(position, Patience::Blocking, |found| found.body.to_vec())
            };
            assert_eq!(read(position).unwrap(), Some(body(number)));
            assert_eq!(read(position + 1).unwrap(), None);
        }
        let newest = store.find_key(KeySpace::Queued, TOPIC, "k3", 1010..=1043, 3).unwrap();
        assert_eq!(newest, [positions[43], positions[33], positions[23]]);
        assert!(
            store
                .find_key(KeySpace::Queued, TopicId(8), "all", 0..=i64::MAX, 9)
                .unwrap()
                .is_empty()
        );
        assert_eq!(store.first_slot(queue(0), 0, Threshold::StoreTime(i64::MAX)).unwrap(), None);
        assert_eq!(store.message_at(u64::MAX, Patience::Blocking, |_| ()).unwrap(), None);
    }
}

#[test]
fn what_was_just_written_is_read_without_waiting() {
    let directory = tempfile::tempdir().unwrap();
    let mut fixture =
        Fixture::open(Arc::new(LocalDisk::open(directory.path()).unwrap()), 9000).unwrap();
    (0..20).for_each(|_| drop(fixture.append(20).unwrap()));
    fixture.store.tidy_index().unwrap();
    fixture.verify(0, Patience::CachedOnly).unwrap();
}

#[test]
fn a_data_directory_has_one_user() {
    let directory = tempfile::tempdir().unwrap();
    let _first = LocalDisk::open(directory.path()).unwrap();
    assert!(matches!(LocalDisk::open(directory.path()), Err(StoreError::Locked(_))));
}

#[test]
fn positions_may_skip() {
    let disk = Arc::new(MemoryDisk::default());
    let mut fixture = Fixture::open(disk.clone(), 1 << 20).unwrap();
    fixture.append(1).unwrap();
    let mut batch = Batch::starting_at(1 << 40);
    let far = batch.push(&Entry::Message(message(1, "", &body(1))));
    fixture.store.append(Term::default(), &mut batch).unwrap();
    let reopened = Fixture::open(disk, 1 << 20).unwrap();
    assert_eq!(reopened.count, 2);
    reopened.verify(0, Patience::Blocking).unwrap();
    assert!(reopened.store.message_at(far, Patience::Blocking, |_| ()).unwrap().is_some());
    assert!(reopened.store.message_at(1 << 30, Patience::Blocking, |_| ()).unwrap().is_none());
}

#[test]
fn timers_come_in_due_order_with_their_cancellations() {
    let Fixture { store, .. } = Fixture::open(Arc::new(MemoryDisk::default()), 2000).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut expected = Vec::<(TimerKey, bool)>::new();
    for _ in 0..400 {
        let (lane, due) = (random.u32(..2), random.i64(1..60));
        let mut batch = Batch::starting_at(store.end());
        let scheduled =
            Message { placement: Placement::Scheduled { lane, due }, ..message(0, "", b"x") };
        expected
            .push((TimerKey { lane, due, position: batch.push(&Entry::Message(scheduled)) }, true));
        if random.u8(..4) == 0 {
            let victim = random.usize(..expected.len());
            batch.push(&Entry::Cancellation(expected[victim].0));
            expected[victim].1 = false;
        }
        store.append(Term::default(), &mut batch).unwrap();
        store.tidy_index().unwrap();
    }
    expected.sort();
    expected.retain(|(key, _)| key.lane == 1);
    let mut seen = Vec::<(TimerKey, bool)>::new();
    let mut time = 0;
    loop {
        let after = seen.last().map_or(TimerKey { lane: 1, due: 0, position: 0 }, |last| last.0);
        let timers = store.timers(after, time, random.usize(1..9), Patience::Blocking).unwrap();
        let Some(last) = timers.last() else { break };
        let due = timers.iter().filter(|timer| timer.key.due <= time);
        seen.extend(due.map(|timer| (timer.key, timer.location.is_some())));
        time = last.key.due;
    }
    assert_eq!(seen, expected);
}
