use apogee_store::disk::{Folder, MemoryDisk};

use super::*;

const FILE_HEADER_BYTES: u64 = 48;

/// A store whose every batch was synced before the next was written.
fn written(segment_bytes: u64) -> (Arc<MemoryDisk>, Fixture, Vec<Position>) {
    let disk = Arc::new(MemoryDisk::default());
    let mut fixture = Fixture::open(disk.clone(), segment_bytes).unwrap();
    let mut positions = Vec::new();
    for _ in 0..100 {
        positions.extend(fixture.append(10).unwrap());
        fixture.store.sync().unwrap();
    }
    (disk, fixture, positions)
}

fn flip(disk: &MemoryDisk, folder: Folder, file_number: usize, offset: u64) {
    let file = disk.open(folder, &disk.list(folder).unwrap()[file_number]).unwrap();
    let mut byte = [0];
    file.read_at(&mut byte, offset).unwrap();
    file.write_at(&[byte[0] ^ 4], offset).unwrap();
}

#[test]
fn a_flipped_bit_in_synced_data_is_named_and_nothing_is_cut() {
    let (disk, _, positions) = written(1 << 20);
    for offset in (0..200).chain((0..positions[980]).step_by(1709)) {
        flip(&disk, Folder::Log, 0, offset);
        let error = Fixture::open(disk.clone(), 1 << 20).err().unwrap();
        assert!(error.to_string().contains("00000.segment is damaged"), "{offset}: {error}");
        flip(&disk, Folder::Log, 0, offset);
    }
    assert_eq!(Fixture::open(disk, 1 << 20).unwrap().count, 1000);
}

#[test]
fn a_clean_stop_vouches_for_the_last_batch() {
    let (disk, fixture, positions) = written(1 << 20);
    fixture.checkpoint().unwrap();
    flip(&disk, Folder::Log, 0, positions[999] + 99);
    assert!(matches!(Fixture::open(disk, 1 << 20), Err(StoreError::Damaged { .. })));
}

#[test]
fn a_damaged_message_is_never_served() {
    let (disk, fixture, positions) = written(1 << 20);
    flip(&disk, Folder::Log, 0, positions[500] + 150);
    let error = fixture.verify(0, Patience::Blocking).unwrap_err();
    assert!(matches!(error, ReadError::Store(StoreError::Damaged { .. })));
}

#[test]
fn a_missing_segment_is_noticed() {
    for lost in [0, 3] {
        let (disk, ..) = written(20_000);
        disk.remove(Folder::Log, &disk.list(Folder::Log).unwrap()[lost]).unwrap();
        assert!(matches!(Fixture::open(disk, 20_000), Err(StoreError::Incomplete { .. })));
    }
}

#[test]
fn a_lost_or_damaged_index_is_rebuilt() {
    let (disk, fixture, _) = written(20_000);
    fixture.store.tidy_index().unwrap();
    fixture.checkpoint().unwrap();
    flip(&disk, Folder::Index, 0, 10);
    let error = fixture.verify(0, Patience::Blocking).unwrap_err();
    assert!(matches!(error, ReadError::Store(StoreError::IndexDamaged(_))));
    assert!(fixture.store.needs_indexing());
    fixture.store.tidy_index().unwrap();
    fixture.verify(0, Patience::Blocking).unwrap();

    disk.list(Folder::Index)
        .unwrap()
        .iter()
        .for_each(|name| disk.remove(Folder::Index, name).unwrap());
    Fixture::open(disk, 20_000).unwrap().verify(0, Patience::Blocking).unwrap();
}

#[test]
fn the_blocks_of_one_index_file_do_not_pass_under_the_footer_of_another() {
    let (disk, fixture, _) = written(50_000);
    fixture.store.tidy_index().unwrap();
    fixture.checkpoint().unwrap();
    let names = disk.list(Folder::Index).unwrap();
    let [first, second] = [0, 1].map(|number| disk.open(Folder::Index, &names[number]).unwrap());
    let blocks_end = first.size().unwrap() / 4096 * 4096;
    let mut footer = vec![0; (second.size().unwrap() % 4096) as usize];
    second.read_at(&mut footer, second.size().unwrap() / 4096 * 4096).unwrap();
    first.truncate(blocks_end).unwrap();
    first.write_at(&footer, blocks_end).unwrap();
    disk.remove(Folder::Index, &names[1]).unwrap();
    Fixture::open(disk, 50_000).unwrap().verify(0, Patience::Blocking).unwrap();
}

#[test]
fn an_intact_entry_in_the_place_of_another_is_damage() {
    let (disk, _, positions) = written(1 << 20);
    let file = disk.open(Folder::Log, &disk.list(Folder::Log).unwrap()[0]).unwrap();
    // These two have the same length.
    let mut entry = vec![0; (positions[101] - positions[100]) as usize];
    file.read_at(&mut entry, FILE_HEADER_BYTES + positions[100]).unwrap();
    file.write_at(&entry, FILE_HEADER_BYTES + positions[140]).unwrap();
    let error = Fixture::open(disk, 1 << 20).err().unwrap();
    assert!(error.to_string().contains("an entry is out of sequence"), "{error}");
}

#[test]
fn the_content_of_one_checkpoint_does_not_pass_under_the_header_of_another() {
    let (disk, mut fixture, _) = written(1 << 20);
    fixture.checkpoint().unwrap();
    fixture.append(5).unwrap();
    fixture.checkpoint().unwrap();
    let names = disk.list(Folder::Checkpoints).unwrap();
    let [old, new] = [0, 1].map(|number| disk.open(Folder::Checkpoints, &names[number]).unwrap());
    let mut content = vec![0; (old.size().unwrap() - FILE_HEADER_BYTES) as usize];
    old.read_at(&mut content, FILE_HEADER_BYTES).unwrap();
    new.write_at(&content, FILE_HEADER_BYTES).unwrap();
    assert_eq!(Fixture::open(disk, 1 << 20).unwrap().count, 1005);
}

#[test]
fn the_older_checkpoint_stands_in_for_a_damaged_one() {
    let (disk, mut fixture, _) = written(20_000);
    fixture.store.tidy_index().unwrap();
    fixture.checkpoint().unwrap();
    fixture.append(5).unwrap();
    fixture.checkpoint().unwrap();
    assert!(fixture.reclaim(1005, &[]).unwrap() > 0);
    flip(&disk, Folder::Checkpoints, 1, 55);
    assert_eq!(Fixture::open(disk.clone(), 20_000).unwrap().count, 1005);
    flip(&disk, Folder::Checkpoints, 0, 55);
    assert!(matches!(Fixture::open(disk, 20_000), Err(StoreError::Incomplete { .. })));
}
