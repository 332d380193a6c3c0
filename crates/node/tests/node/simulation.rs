//! Runs a real node through seeded lives that each end in a fault, and holds it to its promises.
//!
//! `SEEDS=0..100000` picks the seeds, and `SEEDS=17..18` replays one.

mod model;
mod workload;

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use apogee_node::Error;
use apogee_store::StoreError;
use apogee_store::disk::{Fault, Folder, MemoryDisk, SkippedSync};
use fastrand::Rng;
use futures_util::future::join_all;
use model::Model;

use crate::rig::{Rig, TestClock, pass, small_segments};

const LIVES: usize = 4;
const BURSTS_PER_LIFE: usize = 14;

async fn start(disk: &Arc<MemoryDisk>, clock: &Arc<TestClock>) -> Result<Rig, Error> {
    // Other topics say how long they are kept. The default is short, so that files come and go.
    let config = apogee_node::Config { retention: Duration::from_secs(8), ..small_segments() };
    Rig::start(config, disk.clone(), clock.clone()).await
}

/// The only failures that a node may report are those of its disk.
fn is_excused(error: &Error) -> bool {
    match error {
        Error::Store(error) => {
            matches!(**error, StoreError::Io { .. } | StoreError::Full(_) | StoreError::Halted)
        }
        other => matches!(other, Error::Stopping),
    }
}

async fn live(rig: &Rig, model: &Model, random: &mut Rng) -> Result<(), Error> {
    workload::create_topics(rig, model).await?;
    model.audit(rig).await?;
    for _ in 0..BURSTS_PER_LIFE {
        // Operations of one burst share a batch, and so race with each other.
        let burst = (0..random.usize(1..7)).map(|_| workload::step(rig, model, random.fork()));
        join_all(burst).await.into_iter().collect::<Result<(), _>>()?;
        pass(random.i64(0..400)).await;
    }
    Ok(())
}

async fn simulate(seed: u64, skipped_sync: Option<SkippedSync>) {
    fastrand::seed(seed);
    let mut random = Rng::with_seed(seed);
    let (mut disk, clock, model) =
        (Arc::new(MemoryDisk::default()), TestClock::new(), Model::default());
    for _ in 0..LIVES {
        skipped_sync.into_iter().for_each(|sync| disk.skip(sync));
        let faults = [
            Fault::PowerCut,
            Fault::PowerCut,
            Fault::Once(ErrorKind::Other),
            Fault::Once(ErrorKind::StorageFull),
        ];
        // One fault in five comes during recovery.
        let changes = if random.u8(..5) == 0 { random.u32(..12) } else { random.u32(..260) };
        disk.plan(Some((changes, faults[random.usize(..faults.len())])));
        let outcome = match start(&disk, &clock).await {
            Ok(rig) => {
                let outcome = live(&rig, &model, &mut random).await;
                if random.u8(..4) > 0 {
                    disk.plan(Some((0, Fault::PowerCut)));
                }
                outcome.and(rig.node.stop().await)
            }
            Err(error) => Err(error),
        };
        assert!(outcome.as_ref().err().is_none_or(is_excused), "{outcome:?}");
        // Otherwise only the process has died, and the page cache lives on.
        if random.u8(..4) > 0 {
            disk = Arc::new(disk.reboot(&mut random));
        }
    }
    let rig = start(&Arc::new(disk.reboot(&mut random)), &clock).await.unwrap();
    workload::create_topics(&rig, &model).await.unwrap();
    model.audit(&rig).await.unwrap();
    workload::finish(&rig, &model).await.unwrap();
    rig.node.stop().await.unwrap();
}

fn passes(seed: u64, skipped_sync: Option<SkippedSync>) -> bool {
    std::panic::catch_unwind(|| {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(simulate(seed, skipped_sync));
    })
    .is_ok()
}

fn seeds() -> Range<u64> {
    let seeds = std::env::var("SEEDS").unwrap_or("0..300".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn promises_hold_through_faults() {
    let threads = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| {
        for thread in 0..threads {
            scope.spawn(move || {
                for seed in seeds().skip(thread).step_by(threads) {
                    assert!(passes(seed, None), "replay this with SEEDS={seed}..{}", seed + 1);
                }
            });
        }
    });
}

#[test]
fn a_missing_sync_is_caught() {
    use {Folder::*, SkippedSync::*};
    for sync in [Files(Log), Names(Log), Files(Checkpoints), Names(Checkpoints)] {
        assert!((0..300).any(|seed| !passes(seed, Some(sync))), "nothing missed {sync:?}");
    }
}
