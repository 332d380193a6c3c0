//! A follower whose disk fills up goes on by itself once there is room.

use super::fleet::{Fleet, id_of};
use super::{assert_all_have, outlive_retention, random};
use crate::rig::*;

/// A group, and its follower whose files cannot grow.
async fn with_full_follower() -> (Fleet, u16) {
    let fleet = Fleet::of(3).await;
    let follower = id_of(&*fleet.leader().await) % 3 + 1;
    fleet.disk(follower).set_free_bytes(0);
    (fleet, follower)
}

async fn assert_resumes(fleet: &Fleet, follower: u16, bodies: &[String]) {
    pass(90 * SECOND).await;
    fleet.disk(follower).set_free_bytes(u64::MAX);
    fleet.settle(3).await;
    assert_all_have(fleet, &Vec::from_iter(bodies.iter().map(String::as_str))).await;
    assert_eq!(fleet.rig(follower).unwrap().node.hindrance(), None);
}

#[tokio::test(start_paused = true)]
async fn it_catches_up_from_the_log() {
    let (fleet, follower) = with_full_follower().await;
    let leader = fleet.leader().await;
    let bodies: Vec<_> = (0..40).map(|number| format!("{number} {}", "x".repeat(5000))).collect();
    for body in &bodies {
        leader.send("t", 0, body, &[]).await.unwrap();
    }
    pass(SECOND).await;
    assert!(!fleet.is_whole(3, 0));
    assert_resumes(&fleet, follower, &bodies).await;
}

#[tokio::test(start_paused = true)]
async fn it_gets_a_copy_if_retention_has_overtaken_it() {
    let (fleet, follower) = with_full_follower().await;
    let kept = outlive_retention(&*fleet.leader().await, 30).await;
    assert!(!fleet.is_whole(3, 0));
    assert_resumes(&fleet, follower, &kept).await;
}

#[tokio::test(start_paused = true)]
async fn it_outlasts_an_election_in_which_it_could_not_save_its_vote() {
    let (fleet, follower) = with_full_follower().await;
    let old = id_of(&*fleet.leader().await);
    fleet.cut_power(old, &mut random());
    pass(10 * SECOND).await;
    fleet.start(old, 3);
    fleet.leader().await.send("t", 0, "elected", &[]).await.unwrap();
    assert_resumes(&fleet, follower, &["elected".into()]).await;
}
