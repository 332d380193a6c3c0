use apogee_store::disk::MemoryDisk;

use super::*;

const SEGMENT_BYTES: u64 = 3000;

/// What the store has promised, across reboots.
#[derive(Default)]
struct Promises {
    synced: u64,
    expired: u64,
}

/// Works until the power fails, which may be during recovery.
fn live(
    disk: Arc<MemoryDisk>,
    promises: &mut Promises,
    random: &mut fastrand::Rng,
) -> Result<(), StoreError> {
    let mut fixture = Fixture::open(disk, SEGMENT_BYTES)?;
    assert!(fixture.count >= promises.synced, "lost synced messages");
    fixture.verify(promises.expired, Patience::Blocking).unwrap();
    // What a recovered store serves is promised too.
    promises.synced = fixture.count;
    loop {
        match random.u8(..12) {
            0..7 => drop(fixture.append(random.u64(1..6))?),
            7 | 8 => {
                fixture.store.sync()?;
                promises.synced = fixture.count;
            }
            9 => fixture.store.tidy_index()?,
            10 => fixture.checkpoint()?,
            _ => {
                promises.expired = promises.synced.saturating_sub(150);
                let end = fixture.store.end_of_older_than(1000 + promises.expired as i64);
                fixture.store.reclaim(|segment| segment.end <= end)?;
            }
        }
    }
}

#[test]
fn what_was_synced_survives_power_loss_at_any_step() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut disk, mut promises) = (Arc::new(MemoryDisk::default()), Promises::default());
        for _ in 0..10 {
            disk.fail_after(if random.bool() { random.u32(..12) } else { random.u32(..300) });
            let error = live(disk.clone(), &mut promises, &mut random).unwrap_err();
            assert!(matches!(error, StoreError::Io { .. }), "seed {seed}: {error}");
            // Sometimes only the process dies, and the page cache lives on.
            if random.u8(..4) > 0 {
                disk = Arc::new(disk.reboot(&mut random));
            }
        }
    }
}

#[test]
fn nothing_is_written_after_a_failed_sync() {
    let disk = Arc::new(MemoryDisk::default());
    let mut fixture = Fixture::open(disk.clone(), SEGMENT_BYTES).unwrap();
    fixture.append(1).unwrap();
    disk.fail_after(0);
    assert!(matches!(fixture.store.sync(), Err(StoreError::Io { .. })));
    disk.fail_after(u32::MAX);
    assert!(matches!(fixture.store.sync(), Err(StoreError::Halted)));
    assert!(matches!(fixture.append(1), Err(StoreError::Halted)));
}
