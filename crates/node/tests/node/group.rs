//! Replica groups on fake disks, a fake network and a fake clock.

mod apart;
mod blind_spots;
mod entropy;
pub mod fleet;
mod full_disk;
mod healing;
pub mod rot;
mod storm;

use std::sync::Arc;

use apogee_broker::PullStatus;
use apogee_node::{Config, Error, Outcome};
use apogee_protocol::body::MessageQueue;
use apogee_replica::Order;
use apogee_store::disk::{Disk, Folder, MemoryDisk};
use fleet::{Fleet, id_of};
use tokio::time::Instant;

use crate::rig::*;

fn random() -> fastrand::Rng {
    fastrand::Rng::with_seed(1)
}

async fn assert_all_have(fleet: &Fleet, expected: &[&str]) {
    let leaders = fleet.leader().await.read("t").await.unwrap();
    assert_eq!(bodies(&leaders), expected);
    for rig in fleet.rigs() {
        assert_eq!(rig.read("t").await.unwrap(), leaders, "on node {}", id_of(&rig));
    }
}

/// Mixes kept messages with ones that expire, until the start of the log is compacted.
async fn outlive_retention(leader: &Rig, kept: usize) -> Vec<String> {
    leader.put_topic("brief", 1, &[("retention", "1s")]).await.unwrap();
    let kept: Vec<_> =
        (0..kept).map(|number| format!("kept-{number} {}", "k".repeat(500))).collect();
    for body in &kept {
        leader.send("t", 0, body, &[]).await.unwrap();
        leader.send("brief", 0, &"b ".repeat(3000), &[]).await.unwrap();
        pass(200).await;
    }
    pass(5 * SECOND).await;
    kept
}

#[tokio::test(start_paused = true)]
async fn everything_moves_with_the_leader() {
    let fleet = Fleet::of(3).await;
    let old = fleet.leader().await;
    let queue =
        || vec![MessageQueue { topic: "t".into(), broker_name: "broker-a".into(), queue_id: 0 }];
    old.put_topic("once", 1, &[("dedup.window", "1h")]).await.unwrap();
    // Older than a lock's term, so that only a renewal at the takeover keeps it.
    pass(120 * SECOND).await;
    let first = old.send("t", 0, "first", &[]).await.unwrap();
    let unique = old.send("once", 0, "unique", &[]).await.unwrap();
    old.schedule("t", "timer", 10 * SECOND).await.unwrap();
    let half = old.prepare("t", "half", 0).await.unwrap();
    let pop = pop_of("t", 1, 600 * SECOND);
    let (pop_time, popped) = old.pop(&pop, 0).await.unwrap();
    assert_eq!(old.lock("g", "owner", queue()).await.unwrap(), queue());

    let killed = Instant::now();
    fleet.cut_power(id_of(&old), &mut random());
    let new = fleet.leader().await;
    assert!(killed.elapsed().as_millis() < 1500, "{:?}", killed.elapsed());
    assert!(new.lock("g", "other", queue()).await.unwrap().is_empty());
    assert_eq!(new.send("once", 0, "unique", &[]).await.unwrap().position, unique.position);
    assert!(new.pop(&pop, 0).await.unwrap().1.is_empty(), "the lease holds");
    new.ack(&pop, pop_time, &popped[0]).await.unwrap();
    new.end(half, Outcome::Commit).await.unwrap();
    fleet.start(id_of_missing(&fleet), 3);
    pass(15 * SECOND).await;
    assert_all_have(&fleet, &["first", "half", "timer"]).await;
    for rig in fleet.rigs() {
        assert!(rig.node.view_message(&rig.caller, first.position).await.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_restarted_member_is_ready_only_once_it_has_caught_up() {
    let fleet = Fleet::of(3).await;
    let leader = fleet.leader().await;
    let node = id_of(&leader) % 3 + 1;
    fleet.stop(node).await.unwrap();
    let body = "m ".repeat(100_000);
    for _ in 0..20 {
        leader.send("t", 0, &body, &[]).await.unwrap();
    }
    let before = fleet.bytes_to(node);
    fleet.start(node, 3);
    let hindrance = || fleet.rig(node).map(|rig| rig.node.hindrance());
    let is_behind = || hindrance()?.filter(|cause| cause.contains("catch up"));
    fleet.until("it to know a leader", is_behind).await;
    fleet.until("it to be ready", || hindrance()?.is_none().then_some(())).await;
    assert!(fleet.bytes_to(node) - before >= 20 * body.len());
    assert_eq!(leader.node.hindrance(), None);

    // On a new disk it must also have its vote back, or the group could not spare the next member.
    fleet.stop(node).await.unwrap();
    fleet.set_disk(node, Arc::default());
    fleet.start(node, 3);
    while hindrance() != Some(None) {
        pass(1).await;
    }
    assert!(fleet.is_whole(3, u64::MAX));
}

fn id_of_missing(fleet: &Fleet) -> u16 {
    (1..).find(|node| !fleet.is_on(*node)).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_acknowledges_nothing_and_forgets_what_it_decided() {
    let fleet = Fleet::of(3).await;
    let old = fleet.leader().await;
    old.send("t", 0, "before", &[]).await.unwrap();
    fleet.isolate(id_of(&old));
    let padded = format!("lost {}", "x".repeat(5000));
    let (sent, created, pulled) = tokio::join!(
        old.send("t", 0, &padded, &[]),
        old.put_topic("ghost", 1, &[]),
        old.pull("t", 0, 2, "*", 0)
    );
    assert!(matches!((sent, created), (Err(Error::Deposed), Err(Error::Deposed))));
    assert_eq!(pulled.unwrap().plan.status, PullStatus::NothingNew);
    assert_eq!(fleet.leader().await.send("t", 0, "after", &[]).await.unwrap().offset, 1);

    assert!(matches!(old.send("t", 0, "refused", &[]).await, Err(Error::NotLeader)));
    assert_eq!(bodies(&old.read("t").await.unwrap()), ["before"]);
    let ahead = old.pull("t", 0, 2, "*", 0).await.unwrap().plan;
    assert_eq!((ahead.status, ahead.next), (PullStatus::NothingNew, 2));
    fleet.heal();
    fleet.settle(3).await;
    assert_all_have(&fleet, &["before", "after"]).await;
    assert!(old.node.topic("ghost").is_err());
}

#[tokio::test(start_paused = true)]
async fn a_follower_with_a_bad_link_does_not_depose_a_sound_leader() {
    let fleet = Fleet::of(3).await;
    let leader = fleet.leader().await;
    let before = leader.node.replicas().unwrap();
    fleet.block(before.node_id, before.node_id % 3 + 1);
    pass(30 * SECOND).await;
    fleet.heal();
    fleet.settle(3).await;
    assert_eq!(leader.node.replicas().unwrap(), before);
}

#[tokio::test(start_paused = true)]
async fn a_follower_serves_what_is_committed_while_there_is_no_leader() {
    let fleet = Fleet::of(3).await;
    for body in ["one", "two"] {
        fleet.leader().await.send("t", 0, body, &[]).await.unwrap();
    }
    // A batch records the commits that its replica has applied by then.
    pass(SECOND).await;
    fleet.leader().await.send("t", 1, "marks the commit", &[]).await.unwrap();
    fleet.settle(3).await;
    (1..=3).for_each(|node| fleet.cut_power(node, &mut random()));
    fleet.start(2, 3);
    pass(10 * SECOND).await;
    let alone = fleet.rig(2).unwrap();
    assert_eq!(alone.node.replicas().unwrap().leader, None);
    assert_eq!(bodies(&alone.read("t").await.unwrap())[..2], ["one", "two"]);
}

#[tokio::test(start_paused = true)]
async fn a_wiped_node_cannot_vote_away_what_it_acknowledged() {
    let fleet = Fleet::of(3).await;
    fleet.isolate(3);
    fleet.leader().await.send("t", 0, "on 1 and 2", &[]).await.unwrap();
    (1..=2).for_each(|node| fleet.cut_power(node, &mut random()));
    fleet.set_disk(2, Arc::default());
    fleet.heal();
    fleet.start(2, 3);
    pass(30 * SECOND).await;
    assert!(fleet.rigs().len() == 2 && fleet.rigs().iter().all(|rig| !rig.node.is_leader()));
    fleet.start(1, 3);
    fleet.settle(3).await;
    assert_all_have(&fleet, &["on 1 and 2"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_blank_replica_gets_old_segments_and_goes_on_where_a_copy_broke_off() {
    let fleet = Fleet::of(3).await;
    let leader = fleet.leader().await;
    leader.schedule("t", "timer", 300 * SECOND).await.unwrap();
    let mut kept = outlive_retention(&leader, 200).await;
    fleet.cut_power(3, &mut random());
    fleet.set_disk(3, Arc::default());
    fleet.start(3, 3);
    let incoming = || {
        fleet
            .disk(3)
            .list(Folder::Log)
            .unwrap()
            .iter()
            .filter(|it| it.ends_with(".incoming"))
            .count()
    };
    fleet.until("a copy", || (incoming() >= 5).then_some(())).await;
    fleet.cut_power(3, &mut random());
    let (arrived, before) = (incoming(), fleet.bytes_to(3));
    fleet.start(3, 3);
    fleet.settle(3).await;
    assert!(arrived > 0 && fleet.bytes_to(3) > before);

    leader.node.order(Order::HandOver(Some(3))).await.unwrap();
    assert_eq!(id_of(&*fleet.leader().await), 3);
    pass(300 * SECOND).await;
    kept.push("timer".into());
    assert_all_have(&fleet, &Vec::from_iter(kept.iter().map(String::as_str))).await;
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_has_lost_its_say_starts_over_only_if_its_group_is_there() {
    let losses: [fn(&MemoryDisk); 3] = [
        |disk| {
            rot::names(disk, Folder::Replica, "")
                .iter()
                .for_each(|it| disk.lose(Folder::Replica, it))
        },
        |disk| {
            rot::names(disk, Folder::Replica, "")
                .iter()
                .for_each(|it| rot::flip(disk, Folder::Replica, it, 5))
        },
        |disk| disk.decay(Folder::Log, &rot::find(disk, "kept").0, |bytes| bytes.truncate(60)),
    ];
    for lose in losses {
        let fleet = Fleet::of(3).await;
        fleet.leader().await.send("t", 0, "kept", &[]).await.unwrap();
        fleet.settle(3).await;
        fleet.stop(2).await.unwrap();
        lose(&fleet.disk(2));
        let files = fleet.disk(2).list(Folder::Log).unwrap();
        fleet.isolate(2);
        fleet.start(2, 3);
        pass(30 * SECOND).await;
        assert!(fleet.outcome(2).is_none());
        assert_eq!(fleet.disk(2).list(Folder::Log).unwrap(), files);
        fleet.heal();
        fleet.settle(3).await;
        assert_all_have(&fleet, &["kept"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_single_node_with_data_grows_into_a_group() {
    let (single, disk) = Rig::with_topic(small_segments(), &[]).await;
    let mut kept = outlive_retention(&single, 20).await;
    single.read("t").await.unwrap();
    single.node.stop().await.unwrap();
    let fleet = Fleet::new();
    fleet.set_disk(2, disk);
    (1..=3).for_each(|node| fleet.start(node, 3));
    fleet.settle(3).await;
    fleet.stop(2).await.unwrap();
    fleet.leader().await.send("t", 0, "grown", &[]).await.unwrap();
    pass(SECOND).await;
    kept.push("grown".into());
    assert_all_have(&fleet, &Vec::from_iter(kept.iter().map(String::as_str))).await;

    let alone = Rig::start(Config::default(), fleet.disk(2), fleet.clock.clone()).await;
    assert!(alone.err().unwrap().to_string().contains("belongs to replica 2"));
}

#[tokio::test(start_paused = true)]
async fn a_node_with_another_log_is_refused() {
    let (fleet, other) = (Fleet::of(3).await, Fleet::of(3).await);
    let (single, disk) = Rig::with_topic(small_segments(), &[]).await;
    single.node.stop().await.unwrap();
    fleet.stop(3).await.unwrap();
    fleet.set_disk(3, disk);
    fleet.start(3, 3);
    let refusal = fleet.until("a refusal", || fleet.outcome(3)?.err()).await;
    assert!(refusal.to_string().contains("does not know"), "{refusal}");

    other.leader().await.send("t", 0, "foreign", &[]).await.unwrap();
    other.settle(3).await;
    other.stop(3).await.unwrap();
    fleet.stop(3).await.unwrap();
    fleet.set_disk(3, other.disk(3));
    fleet.start(3, 3);
    let leader = fleet.leader().await;
    leader.send("t", 0, "own", &[]).await.unwrap();
    pass(20 * SECOND).await;
    assert!(!leader.node.replicas().unwrap().members[2].is_reachable);
    assert_eq!(bodies(&leader.read("t").await.unwrap()), ["own"]);
    assert_eq!(bodies(&fleet.rig(3).unwrap().read("t").await.unwrap()), ["foreign"]);
}

#[tokio::test(start_paused = true)]
async fn two_voters_write_twice_and_a_learner_holds_nothing_up() {
    let fleet = Fleet::of(2).await;
    let leader = fleet.leader().await;
    fleet.start(3, 3);
    let add =
        |is_to_vote| leader.node.order(Order::Add { node: 3, address: "3".into(), is_to_vote });
    add(false).await.unwrap();
    leader.send("t", 0, "one", &[]).await.unwrap();
    pass(5 * SECOND).await;
    assert_all_have(&fleet, &["one"]).await;
    fleet.isolate(3);
    leader.send("t", 0, "two", &[]).await.unwrap();
    fleet.heal();
    fleet.isolate(2);
    assert!(leader.send("t", 1, "in doubt", &[]).await.is_err());
    fleet.heal();
    fleet.settle(2).await;

    let declined = leader.node.order(Order::HandOver(Some(3))).await.unwrap_err();
    assert!(declined.to_string().contains("not a voter"), "{declined}");
    add(true).await.unwrap();
    fleet.settle(3).await;
    leader.node.order(Order::Remove(2)).await.unwrap();
    fleet.cut_power(2, &mut random());
    leader.send("t", 0, "three", &[]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_stop_hands_over_first_in_a_group_of_any_size() {
    for size in [2, 3, 5] {
        let fleet = Fleet::of(size).await;
        let old = fleet.leader().await;
        let (sent, ()) = tokio::join!(old.send("t", 0, "in flight", &[]), old.node.withdraw());
        sent.unwrap();
        let successors = fleet.rigs().into_iter().filter(|rig| rig.node.is_leader());
        assert_eq!(successors.filter(|rig| id_of(rig) != id_of(&old)).count(), 1, "of {size}");
        old.node.stop().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_follower_gets_a_copy_if_retention_overtakes_a_line_that_never_broke() {
    let fleet = Fleet::of(3).await;
    let leader = fleet.leader().await;
    leader.put_topic("brief", 1, &[("retention", "1s")]).await.unwrap();
    // For less time than an append may take.
    fleet.isolate(id_of(&leader) % 3 + 1);
    for _ in 0..40 {
        leader.send("brief", 0, &"b ".repeat(3000), &[]).await.unwrap();
        pass(100).await;
    }
    fleet.heal();
    leader.send("t", 0, "later", &[]).await.unwrap();
    fleet.settle(3).await;
    assert_all_have(&fleet, &["later"]).await;
}
