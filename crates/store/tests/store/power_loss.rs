use apogee_store::disk::{Fault, MemoryDisk};

use super::*;

const SEGMENT_BYTES: u64 = 3000;

/// What the store has promised, across reboots.
#[derive(Default)]
struct Promises {
    synced: u64,
    expired: u64,
    /// Half messages, which pin their segments until those are compacted.
    undecided: Vec<Position>,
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
    assert!(promises.undecided.iter().all(|half| fixture.has(*half)), "lost a half message");
    // What a recovered store serves is promised too.
    promises.synced = fixture.count;
    loop {
        match random.u8(..12) {
            0..7 => drop(fixture.append(random.u64(1..6))?),
            7 | 8 => {
                let half = random.bool().then(|| fixture.append_half()).transpose()?;
                fixture.store.sync()?;
                promises.undecided.extend(half);
                promises.synced = fixture.count;
            }
            9 => fixture.store.tidy_index()?,
            10 => fixture.checkpoint()?,
            _ => {
                promises.expired = promises.synced.saturating_sub(60);
                promises.undecided.retain(|_| random.u8(..20) > 0);
                fixture.reclaim(promises.expired, &promises.undecided)?;
            }
        }
    }
}

#[test]
fn what_was_synced_survives_power_loss_at_any_step() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut disk, mut promises) = (Arc::new(MemoryDisk::default()), Promises::default());
        for _ in 0..10 {
            let changes = if random.bool() { random.u32(..12) } else { random.u32(..300) };
            let fault = if random.bool() {
                Fault::PowerCut
            } else {
                Fault::Once(std::io::ErrorKind::Other)
            };
            disk.plan(Some((changes, fault)));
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
    disk.plan(Some((0, Fault::Once(std::io::ErrorKind::Other))));
    assert!(matches!(fixture.store.sync(), Err(StoreError::Io { .. })));
    assert!(matches!(fixture.store.sync(), Err(StoreError::Halted)));
    assert!(matches!(fixture.append(1), Err(StoreError::Halted)));
}
