//! Pulls, offsets, locks, retries and pops.

use apogee_broker::{GroupSettings, Hiding, Pop, PullStatus, Refusal, SendBack};
use apogee_node::{Clock, Config, Error, ResetTo};
use apogee_protocol::OffsetId;
use apogee_protocol::body::MessageQueue;
use tokio::join;

use crate::rig::*;

async fn with_messages(count: usize) -> Rig {
    let (rig, _) = Rig::with_topic(small_segments(), &[]).await;
    for number in 0..count {
        rig.send("t", 0, &number.to_string(), &[]).await.unwrap();
    }
    rig
}

#[tokio::test(start_paused = true)]
async fn a_held_pull_sleeps_through_what_its_filter_rejects() {
    let rig = with_messages(0).await;
    let started = rig.clock.time();
    let (pulled, ()) = join!(rig.pull("t", 0, 0, "Aa", 15 * SECOND), async {
        // These two tags have one hash.
        for tag in ["BB", "Aa"] {
            pass(SECOND).await;
            rig.send("t", 0, tag, &[("TAGS", tag)]).await.unwrap();
        }
    });
    assert_eq!(
        (bodies(&decode(&pulled.unwrap().records)), rig.clock.time() - started),
        (vec!["Aa"], 2 * SECOND)
    );

    let (pulled, _) = join!(rig.pull("t", 0, 2, "Aa", SECOND), rig.send("t", 0, "untagged", &[]));
    let plan = pulled.unwrap().plan;
    assert_eq!((plan.status, plan.next), (PullStatus::NoMatch, 3));
}

#[tokio::test(start_paused = true)]
async fn a_reset_reaches_a_held_pull_once() {
    let rig = with_messages(3).await;
    rig.commit("readers", "t", 3).await.unwrap();
    let reset = rig.node.reset_offsets(&rig.caller, "readers", ("t", None), ResetTo::Offset(1));
    let plan = join!(rig.pull("t", 0, 3, "*", 15 * SECOND), reset).0.unwrap().plan;
    assert_eq!((plan.status, plan.next), (PullStatus::Reset, 1));
    assert_eq!(bodies(&decode(&rig.pull("t", 0, 1, "*", 0).await.unwrap().records)), ["1", "2"]);
}

#[tokio::test(start_paused = true)]
async fn a_lock_outlives_a_restart_and_a_clock_jump_but_not_its_term() {
    let (rig, mut disk) = Rig::with_topic(Config::default(), &[]).await;
    let queues =
        vec![MessageQueue { topic: "t".into(), broker_name: "broker-a".into(), queue_id: 0 }];
    let gets =
        async |rig: &Rig, client| rig.lock("g", client, queues.clone()).await.unwrap() == queues;
    assert!(gets(&rig, "first").await);
    let rig = rig.reboot(Config::default(), &mut disk).await;
    rig.clock.jump(DAY);
    pass(31 * SECOND).await;
    assert!(!gets(&rig, "second").await);
    pass(SECOND).await;
    assert!(gets(&rig, "second").await);

    // An offset that nobody waited for is as safe as the unlock after it.
    drop(rig.node.commit_offset(&rig.caller, ("g", "t"), (0, 7), false).unwrap());
    rig.node.unlock(&rig.caller, ("g", "second"), &queues).unwrap().await.unwrap();
    let rig = rig.reboot(Config::default(), &mut disk).await;
    assert_eq!(rig.offset("g", "t").await, Some(7));
    assert!(gets(&rig, "first").await);
}

#[tokio::test(start_paused = true)]
async fn a_failed_message_comes_again_at_rising_levels_and_then_dies() {
    let rig = with_messages(1).await;
    let send_back = async |physical_offset| {
        let id = OffsetId { store_host: rig.caller.store_host, physical_offset };
        rig.node
            .send_back(
                &rig.caller,
                &SendBack { group: "g", id, delay_level: 0, reconsume_times_max: Some(2) },
            )
            .await
    };
    let mut failed = rig.read("t").await.unwrap().remove(0);
    for (retry, delay) in [(1, 10 * SECOND), (2, 30 * SECOND)] {
        let sent_back = rig.clock.time();
        send_back(failed.position).await.unwrap();
        pass(delay + 1).await;
        failed = rig.read("%RETRY%g").await.unwrap().pop().unwrap();
        assert_eq!((failed.reconsume_times, failed.store_time), (retry, sent_back + delay));
    }
    send_back(failed.position).await.unwrap();
    assert_eq!(bodies(&rig.read("%DLQ%g").await.unwrap()), ["0"]);

    let half = rig.prepare("t", "half", 0).await.unwrap();
    for made_up in [failed.position + 1, half.position, u64::MAX] {
        assert!(matches!(send_back(made_up).await, Err(Error::Refused(Refusal::NoMessage(_)))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_pop_gets_a_message_when_its_lease_ends_until_it_is_a_dead_letter() {
    let rig = with_messages(1).await;
    rig.node
        .put_group("workers", GroupSettings { retries_max: 2, ..GroupSettings::default() })
        .unwrap()
        .await
        .unwrap();
    let (pop, started) = (pop_of("t", 8, 5 * SECOND), rig.clock.time());
    for delivery in 0..3 {
        let (pop_time, messages) = rig.pop(&pop, 20 * SECOND).await.unwrap();
        assert_eq!(
            (pop_time - started, messages[0].reconsume_times),
            (i64::from(delivery) * 5 * SECOND, delivery)
        );
    }
    assert!(rig.pop(&pop, 20 * SECOND).await.unwrap().1.is_empty());
    assert_eq!(rig.read("%DLQ%workers").await.unwrap()[0].reconsume_times, 3);
    assert_eq!(rig.offset("workers", "t").await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_changed_invisible_time_needs_the_current_receipt() {
    let rig = with_messages(1).await;
    let pop = pop_of("t", 1, SECOND);
    let (pop_time, messages) = rig.pop(&pop, 0).await.unwrap();
    pass(10).await;
    let change = |pop_time| {
        rig.node.change_invisible_time(
            settle(&pop, pop_time, &messages[0]),
            0,
            9 * SECOND,
            Hiding::Kept,
        )
    };
    assert_eq!(change(pop_time).unwrap().await.unwrap(), (pop_time + 10, 9 * SECOND));
    assert!(matches!(change(pop_time), Err(Error::Refused(Refusal::StaleReceipt))));
    assert_eq!(rig.pop(&pop, 20 * SECOND).await.unwrap().0, pop_time + 10 + 9 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn an_ordered_pop_holds_its_queue_and_blames_only_the_first_message() {
    let rig = with_messages(4).await;
    rig.node
        .put_group("workers", GroupSettings { retries_max: 1, ..GroupSettings::default() })
        .unwrap()
        .await
        .unwrap();
    let pop = |attempt: &str| Pop {
        ordered: true,
        attempt_id: Some(attempt.into()),
        ..pop_of("t", 3, SECOND)
    };
    let (first_time, first) = rig.pop(&pop("a"), 0).await.unwrap();
    assert!(rig.pop(&pop("b"), 0).await.unwrap().1.is_empty());
    assert_eq!(rig.pop(&pop("a"), 0).await.unwrap().1, first);
    assert_eq!(bodies(&rig.pop(&pop("c"), 2 * SECOND).await.unwrap().1), ["0", "1", "2"]);
    assert!(matches!(
        rig.ack(&pop("a"), first_time, &first[0]).await,
        Err(Error::Refused(Refusal::StaleReceipt))
    ));

    let (pop_time, after_giving_up) = rig.pop(&pop("d"), 2 * SECOND).await.unwrap();
    assert_eq!(bodies(&after_giving_up), ["1", "2"]);
    assert_eq!(bodies(&rig.read("%DLQ%workers").await.unwrap()), ["0"]);
    rig.send("t", 0, "4", &[]).await.unwrap();
    let waiting = pop("e");
    let (next, ()) = join!(rig.pop(&waiting, 500), async {
        for message in &after_giving_up {
            rig.ack(&pop("d"), pop_time, message).await.unwrap();
        }
    });
    assert_eq!(bodies(&next.unwrap().1), ["3", "4"]);
}
