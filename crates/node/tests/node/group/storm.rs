//! Seeded faults under load: power cuts at any disk operation, partitions, wiped disks and changes
//! of the roster, with retention under way. `SEEDS=0..1000` runs more of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use apogee_node::Outcome;
use apogee_replica::{NodeId, Order};
use apogee_store::disk::Fault;
use fastrand::Rng;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::fleet::{Fleet, id_of};
use crate::rig::*;

const SIZE: NodeId = 3;
const FAULTS: usize = 12;
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
struct History {
    /// The body at each queue and offset, as any sender or reader was told.
    seen: BTreeMap<(i32, u64), String>,
    /// Timers and commits that were acknowledged.
    promised: BTreeSet<String>,
}

impl History {
    fn see(&mut self, place: (i32, u64), body: &str) {
        let known = self.seen.entry(place).or_insert_with(|| body.into());
        assert_eq!(known, body, "two messages at {place:?}");
    }
}

/// Talks to anybody who thinks that it leads, deposed or not.
async fn work(fleet: Fleet, history: Arc<Mutex<History>>, worker: u32, mut random: Rng) {
    for number in 0.. {
        pass(random.i64(20..250)).await;
        let (rigs, body) = (fleet.rigs(), format!("{worker}-{number}"));
        let (Some(reader), leaders) =
            (random.choice(&rigs), rigs.iter().filter(|rig| rig.node.is_leader()))
        else {
            continue;
        };
        let from =
            history.lock().seen.range(..(worker as i32 + 1, 0)).next_back().map_or(0, |it| it.0.1);
        if let Ok(pulled) =
            reader.pull("t", worker as i32, from.saturating_sub(3) as i64, "*", 0).await
        {
            decode(&pulled.records)
                .iter()
                .for_each(|it| history.lock().see((it.queue, it.offset), &it.body));
        }
        let Some(rig) = random.choice(Vec::from_iter(leaders)) else { continue };
        let step = async {
            match random.u32(..10) {
                0 => {
                    rig.schedule("t", &body, random.i64(1..5 * SECOND)).await.ok()?;
                    history.lock().promised.insert(body);
                }
                1 => {
                    rig.end(rig.prepare("t", &body, 0).await.ok()?, Outcome::Commit).await.ok()?;
                    history.lock().promised.insert(body);
                }
                2 => rig
                    .end(rig.prepare("t", "rolled-back", 0).await.ok()?, Outcome::Rollback)
                    .await
                    .ok()?,
                3..6 => drop(rig.send("brief", 0, &"b ".repeat(1500), &[]).await),
                _ => {
                    let stored = rig.send("t", worker, &body, &[]).await.ok()?;
                    history.lock().see((worker as i32, stored.offset), &body);
                }
            }
            Some(())
        };
        let _ = timeout(PATIENCE, step).await;
    }
}

/// Restarts what has stopped by itself, as a service manager would.
fn revive(fleet: &Fleet, random: &mut Rng) {
    for node in 1..=SIZE {
        let has_failed = match fleet.outcome(node) {
            Some(Ok(rig)) => rig.node.halted().now_or_never().is_some(),
            outcome => outcome.is_some(),
        };
        if has_failed {
            fleet.cut_power(node, random);
        }
        if !fleet.is_on(node) {
            fleet.start(node, SIZE);
        }
    }
}

async fn strike(fleet: &Fleet, random: &mut Rng) {
    let leader = fleet.rigs().into_iter().find(|rig| rig.node.is_leader());
    let any = random.u16(1..=SIZE);
    let victim = leader.as_deref().filter(|_| random.bool()).map_or(any, id_of);
    let order = async |order| {
        if let Some(leader) = &leader {
            let _ = leader.node.order(order).await;
        }
    };
    match random.u32(..10) {
        0 => fleet.cut_power(victim, random),
        1 => (1..=SIZE).for_each(|node| fleet.cut_power(node, random)),
        2 => drop(fleet.stop(victim).await),
        3 | 4 => fleet.isolate(victim),
        5 => (1..=SIZE).for_each(|other| {
            if any == 1 { fleet.block(other, victim) } else { fleet.block(victim, other) }
        }),
        6 => order(Order::HandOver(Some(any))).await,
        7 => {
            order(Order::Remove(any)).await;
            pass(random.i64(0..2 * SECOND)).await;
            order(Order::Add { node: any, address: any.to_string(), is_to_vote: true }).await;
        }
        // The last roster must be committed everywhere, or one wipe could be the second.
        _ if fleet.is_whole(SIZE, 20_000) => {
            pass(SECOND).await;
            fleet.cut_power(victim, random);
            fleet.set_disk(victim, Arc::default());
        }
        _ => {}
    }
    pass(random.i64(0..6 * SECOND)).await;
    fleet.heal();
    revive(fleet, random);
    // What follows a fault, such as a truncation or a copy, is the best moment for another.
    if random.bool() {
        fleet.disk(victim).plan(Some((random.u32(..120), Fault::PowerCut)));
    }
    pass(random.i64(0..4 * SECOND)).await;
    revive(fleet, random);
    pass(random.i64(0..2 * SECOND)).await;
}

async fn storm(seed: u64) {
    fastrand::seed(seed);
    let (fleet, mut random) = (Fleet::of(SIZE).await, Rng::with_seed(seed));
    let leader = fleet.leader().await;
    leader.put_topic("brief", 1, &[("retention", "1s")]).await.unwrap();
    drop(leader);
    let history = Arc::<Mutex<History>>::default();
    let workers = [1, 2, 3]
        .map(|worker| tokio::spawn(work(fleet.clone(), history.clone(), worker, random.fork())));
    for _ in 0..FAULTS {
        strike(&fleet, &mut random).await;
    }
    for worker in workers {
        worker.abort();
        assert!(worker.await.unwrap_err().is_cancelled());
    }
    (1..=SIZE).for_each(|node| fleet.cut_power(node, &mut random));
    revive(&fleet, &mut random);
    for node in 1..=SIZE {
        let add = Order::Add { node, address: node.to_string(), is_to_vote: true };
        fleet.leader().await.node.order(add).await.unwrap();
    }
    pass(10 * SECOND).await;
    fleet.leader().await.send("t", 0, "progress", &[]).await.unwrap();
    fleet.settle(SIZE).await;

    let all = fleet.leader().await.read("t").await.unwrap();
    for rig in fleet.rigs() {
        assert!(rig.read("t").await.unwrap() == all, "node {} differs", id_of(&rig));
    }
    let stored: BTreeMap<_, _> = all.iter().map(|it| ((it.queue, it.offset), &it.body)).collect();
    let (distinct, history) = (BTreeSet::from_iter(bodies(&all)), history.lock());
    assert!(history.seen.iter().all(|(place, body)| stored.get(place) == Some(&body)), "lost");
    assert!(
        history.promised.iter().all(|body| distinct.contains(&**body)),
        "a timer or commit is lost"
    );
    assert_eq!(distinct.len(), all.len(), "doubled");
    assert!(!distinct.contains("rolled-back"));
    assert!(history.seen.len() > 20, "the load hardly ran");
    // A node that found damage after a mere power cut would have hidden it by catching up.
    for node in 1..=SIZE {
        use apogee_store::disk::{Disk, Folder};
        let sizes = fleet
            .disk(node)
            .list(Folder::Log)
            .unwrap()
            .into_iter()
            .filter(|it| it.ends_with(".damaged"));
        let sizes =
            sizes.map(|name| fleet.disk(node).open(Folder::Log, &name).unwrap().size().unwrap());
        assert!(
            sizes.max().is_none_or(|size| size < 100),
            "node {node} took a power cut for damage"
        );
    }
}

#[test]
fn a_group_keeps_its_promises() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..3".into());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(storm(seed));
    }
}
