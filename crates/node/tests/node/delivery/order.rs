//! Order keys, changes in the number of queues, and locks.

use apogee_broker::{Hiding, Pop, Shape};
use apogee_node::Config;
use apogee_protocol::property::ORDER_KEY;
use tokio::join;

use super::consumer::*;
use crate::rig::*;

/// A body's first letter is its key.
async fn send(rig: &Rig, queue: u32, bodies: &str) {
    for body in bodies.split(' ') {
        rig.send("t", queue, body, &[(ORDER_KEY, &body[..1])]).await.unwrap();
    }
}

fn ordered(shape: Shape) -> Pop {
    Pop { ordered: true, shape, ..pop_for("t") }
}

async fn with_popper() -> (Rig, Consumer) {
    let (rig, _) = Rig::with_topic(Config::default(), &[]).await;
    let popper = Consumer::new(&rig.node, "a", &[]);
    (rig, popper)
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_out_holds_up_itself_alone_however_long_its_line() {
    let (rig, popper) = with_popper().await;
    let pop = Pop { invisible_for: DAY, ..ordered(Shape::OneKey) };
    send(&rig, 0, "a0").await;
    let (pop_time, stuck) = popper.pop(&pop, 0).await.unwrap();
    for number in 1..5000 {
        send(&rig, 0, &format!("a{number}")).await;
    }
    send(&rig, 0, "b0 c0 b1").await;
    let first = popper.pop(&pop, 20 * SECOND).await.unwrap().1;
    let second = popper.pop(&pop, 0).await.unwrap().1;
    assert_eq!((bodies(&first), bodies(&second)), (vec!["b0", "b1"], vec!["c0"]));
    popper.ack(&pop, pop_time, &stuck[0]).await.unwrap();
    let rest: Vec<_> = (1..5000).map(|number| format!("a{number}")).collect();
    assert_eq!(popper.pop_all(&pop).await, rest);
}

#[tokio::test(start_paused = true)]
async fn nothing_joins_an_unfinished_message_of_its_key_or_its_keyless_queue() {
    for key in ["", "k"] {
        let (rig, mut disk) = Rig::with_topic(Config::default(), &[]).await;
        for body in ["0", "1", "2", "3", "4"] {
            rig.send("t", 0, body, &[(ORDER_KEY, key)][..key.len()]).await.unwrap();
        }
        let (popper, pop) =
            (Consumer::new(&rig.node, "a", &[]), Pop { count: 3, ..ordered(Shape::Any) });
        let (pop_time, batch) = popper.pop(&pop, 0).await.unwrap();
        for message in &batch[1..] {
            popper.ack(&pop, pop_time, message).await.unwrap();
        }
        let rig = rig.reboot(Config::default(), &mut disk).await;
        let popper = popper.reconnected(&rig.node);
        let (pop_time, again) = popper.pop(&pop, 20 * SECOND).await.unwrap();
        assert_eq!(bodies(&again), ["0"]);
        assert!(popper.pop(&pop, 0).await.unwrap().1.is_empty());
        popper.ack(&pop, pop_time, &again[0]).await.unwrap();
        assert_eq!(popper.pop_all(&pop).await, ["3", "4"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_goes_on_after_a_failure_gets_one_message_of_each_key() {
    let (rig, popper) = with_popper().await;
    send(&rig, 0, "a0 a1 b0 c0 b1").await;
    let pop = ordered(Shape::OnePerKey);
    let (pop_time, batch) = popper.pop(&pop, 0).await.unwrap();
    assert_eq!(bodies(&batch), ["a0", "b0", "c0"]);
    popper.ack(&pop, pop_time, &batch[1]).await.unwrap();
    assert_eq!(popper.pop_all(&pop).await, ["b1"]);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_attempt_gets_its_own_batch_and_one_given_back_has_not_failed() {
    let (rig, popper) = with_popper().await;
    send(&rig, 0, "a0 b0 c0").await;
    let attempt = |id: &str| Pop { attempt_id: Some(id.into()), ..ordered(Shape::OneKey) };
    let mut last = Default::default();
    for (id, body) in [("x", "a0"), ("y", "b0"), ("x", "a0")] {
        last = popper.pop(&attempt(id), 0).await.unwrap();
        assert_eq!((bodies(&last.1), last.1[0].reconsume_times), (vec![body], 0));
    }
    let pop = attempt("z");
    rig.node
        .change_invisible_time(settle(&pop, last.0, &last.1[0]), 0, 0, Hiding::Unseen)
        .unwrap()
        .await
        .unwrap();
    popper.pop(&attempt("w"), 0).await.unwrap();
    let again = popper.pop(&pop, 0).await.unwrap().1;
    assert_eq!((bodies(&again), again[0].reconsume_times), (vec!["a0"], 0));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_moves_to_a_new_queue_waits_for_its_old_one_and_no_other_does() {
    let (rig, popper) = with_popper().await;
    let pop = ordered(Shape::OneKey);
    send(&rig, 0, "a0").await;
    let (pop_time, stuck) = popper.pop(&pop, 0).await.unwrap();
    send(&rig, 0, "b0").await;
    rig.put_topic("t", 2, &[]).await.unwrap();
    send(&rig, 1, "a1 b1").await;
    assert_eq!(popper.pop_all(&pop).await, ["b0", "b1"]);
    popper.ack(&pop, pop_time, &stuck[0]).await.unwrap();
    assert_eq!(popper.pop_all(&pop).await, ["a1"]);
}

#[tokio::test(start_paused = true)]
async fn an_orderly_consumer_finishes_the_old_queues_first() {
    let (rig, mut disk) = Rig::with_topic(Config::default(), &[]).await;
    send(&rig, 0, "a0").await;
    rig.put_topic("t", 2, &[]).await.unwrap();
    pass(29 * SECOND).await;
    send(&rig, 0, "a1").await;
    send(&rig, 1, "a2").await;
    pass(20 * SECOND).await;
    send(&rig, 0, "b0").await;
    let rig = rig.reboot(Config::default(), &mut disk).await;
    let member = Consumer::join(&rig, "a", &[("t", "*")]).await;
    for queue in 0..2 {
        assert!(member.lock("t", queue).await.unwrap());
    }
    assert!(member.drain("t", 1).await.is_empty());
    let old = async {
        assert_eq!(member.pull(("t", 0), (0, None), 0).await.unwrap().2.len(), 3);
        pass(SECOND).await;
        // It need not finish what came after the producers had learnt.
        member.pull(("t", 0), (3, Some(2)), 0).await.unwrap();
        rig.node.now().time
    };
    let (new, finished) = join!(member.pull(("t", 1), (0, None), 15 * SECOND), old);
    assert_eq!((bodies(&new.unwrap().2), rig.node.now().time), (vec!["a2"], finished));
}

#[tokio::test(start_paused = true)]
async fn a_dead_owners_successor_is_told_when_the_lock_is_free() {
    let (rig, _) = Rig::with_topic(Config::default(), &[]).await;
    let owner = Consumer::join(&rig, "a", &[("t", "*")]).await;
    assert!(owner.lock("t", 0).await.unwrap());
    owner.hang_up();
    let (began, heir) = (rig.node.now().time, Consumer::join(&rig, "b", &[("t", "*")]).await);
    while !heir.lock("t", 0).await.unwrap() {
        heir.bell.notified().await;
    }
    assert!((31 * SECOND..33 * SECOND).contains(&(rig.node.now().time - began)));
}

#[tokio::test(start_paused = true)]
async fn twins_are_two_members_and_never_share_a_lock() {
    let (rig, mut disk) = Rig::with_topic(Config::default(), &[]).await;
    let first = Consumer::join(&rig, "twin", &[("t", "*")]).await;
    assert!(first.lock("t", 0).await.unwrap());
    let second = Consumer::join(&rig, "twin", &[("t", "*")]).await;
    assert!(!second.lock("t", 0).await.unwrap());
    let late = async {
        pass(SECOND).await;
        first.seat().await
    };
    assert_eq!(join!(second.seat(), late), (Some((1, 2)), Some((0, 2))));
    assert!(first.lock("t", 0).await.unwrap());

    // Its twin is not its reconnection, not even for a broker that has forgotten both.
    first.hang_up();
    assert!(!second.lock("t", 0).await.unwrap());
    let rig = rig.reboot(Config::default(), &mut disk).await;
    assert!(!second.reconnected(&rig.node).beating().await.lock("t", 0).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_client_that_reconnects_is_not_its_own_twin() {
    let (rig, _) = Rig::with_topic(Config::default(), &[]).await;
    let old = Consumer::join(&rig, "a", &[("t", "*")]).await;
    assert!(old.lock("t", 0).await.unwrap());
    let (began, new) = (rig.node.now().time, old.reconnected(&rig.node).beating().await);
    assert_eq!((new.seat().await, rig.node.now().time), (Some((0, 1)), began));
    assert!(new.lock("t", 0).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_client_that_comes_through_two_replicas_keeps_all_queues() {
    let (rig, _) = Rig::with_topic(Config::default(), &[]).await;
    let first = Consumer::join(&rig, "a", &[("t", "*")]).await;
    let (address, replica) = (first.caller.address, "127.0.0.1:2".parse().unwrap());
    let client = (first.caller.language, 0);
    let caller = apogee_node::Caller::new(address, replica, client, Box::new(Inbox::default()));
    let second = Consumer { caller: caller.into(), ..first.clone() }.beating().await;
    for connection in [&first, &second, &first] {
        assert_eq!(connection.seat().await, Some((0, 1)));
        assert!(connection.lock("t", 0).await.unwrap());
    }
}
