use apogee_store::disk::{Folder, MemoryDisk};

use super::*;

/// The most zeros that lay ahead of the log in the second half of its 3 MB.
fn most_zeros_ahead(batches_per_sync: usize) -> u64 {
    let disk = Arc::new(MemoryDisk::default());
    let mut fixture = Fixture::open(disk.clone(), 256 << 20).unwrap();
    let file = disk.open(Folder::Log, &disk.list(Folder::Log).unwrap()[0]).unwrap();
    let header_bytes = file.size().unwrap() - fixture.store.end();
    let mut most = 0;
    while fixture.store.end() < 3_000_000 {
        for _ in 0..batches_per_sync {
            fixture.append(40).unwrap();
            if fixture.store.end() > 1_500_000 {
                most = most.max(file.size().unwrap() - header_bytes - fixture.store.end());
            }
        }
        fixture.store.sync().unwrap();
    }
    most
}

#[test]
fn zeros_go_ahead_of_small_syncs_but_not_of_large_ones_made_of_small_batches() {
    assert_eq!(most_zeros_ahead(1), 1 << 20);
    assert_eq!(most_zeros_ahead(50), 0);
}
