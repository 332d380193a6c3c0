//! Clients that subscribe to children.

use apogee_broker::Hiding;
use apogee_broker::Refusal;
use apogee_node::Outcome;
use apogee_protocol::lite::attribute::*;
use tokio::time::Instant;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_client_gets_only_its_children_in_order_and_the_parent_has_each_message_once() {
    let (rig, _) = start(small_segments(), &[], &[]).await;
    for number in 0..120 {
        rig.say(["ann", "bob", "cy"][number % 3], &format!("m{number}")).await.unwrap();
    }
    pass(SECOND).await;
    let lines = rig.gateway("one").add(&["bob", "nobody"]).await.drain().await;
    let expected = (0..40).map(|offset| (queue_of("bob"), offset, format!("m{}", 3 * offset + 1)));
    assert!(lines.into_iter().map(|it| (it.queue, it.offset, it.body)).eq(expected));
    assert_eq!(rig.read(CHAT).await.unwrap().len(), 120);
    let totals = rig.children("", None, 0).await.totals;
    assert_eq!((totals.children, totals.messages, totals.groups[0].unread), (3, 120, 0));
    rig.say("bob", "one more").await.unwrap();
    assert_eq!(rig.insight().group_report(&rig.caller, GROUP).await.unwrap().child_lag, 1);
    let metrics = rig.insight().metrics_text().await;
    let value = |name| metrics.lines().find(|it| it.starts_with(name)).unwrap().rsplit(' ').next();
    assert_eq!(
        [value("apogee_lite_children"), value("rocketmq_consumer_lag_messages")],
        [Some("3"), Some("1")]
    );
    assert!(!metrics.contains("bob"));
}

#[tokio::test(start_paused = true)]
async fn a_waiting_client_is_woken_by_a_message_a_subscription_and_a_lease_that_ends() {
    let (rig, _) = start(Config::default(), &[], &[]).await;
    rig.say("bob", "early").await.unwrap();
    let (gateway, began) = (rig.gateway("one").add(&["ann"]).await, Instant::now());
    let (lines, _) = tokio::join!(gateway.receive(20 * SECOND), async {
        pass(SECOND).await;
        rig.say("ann", "first").await
    });
    assert_eq!((texts(&lines), began.elapsed().as_secs()), (vec!["first"], 1));
    let (early, _) = tokio::join!(gateway.receive(20 * SECOND), async {
        pass(SECOND).await;
        gateway.add(&["bob"]).await
    });
    assert_eq!((texts(&early), began.elapsed().as_secs()), (vec!["early"], 2));
    let again = gateway.receive(20 * SECOND).await;
    assert_eq!(
        (texts(&again), again[0].attempts, began.elapsed().as_secs()),
        (vec!["first"], 2, 11)
    );
}

#[tokio::test(start_paused = true)]
async fn a_failing_child_holds_up_no_other_and_its_dead_letter_can_be_redriven() {
    let (rig, _) = start(Config::default(), &[], &[]).await;
    let gateway = rig.gateway("one").add(&["bad", "good"]).await;
    for body in ["poison", "behind"] {
        rig.say("bad", body).await.unwrap();
    }
    for attempt in 1..=3 {
        let lines = gateway.receive(0).await;
        assert_eq!((texts(&lines), lines[0].attempts), (vec!["poison", "behind"], attempt));
        rig.say("good", "fine").await.unwrap();
        assert_eq!(texts(&gateway.drain().await), ["fine"]);
        pass(LEASE).await;
    }
    assert_eq!(texts(&gateway.drain().await), ["behind"]);
    let dead = rig.read("%DLQ%gateways").await.unwrap();
    assert_eq!(bodies(&dead), ["poison"]);
    assert_eq!(rig.children("bad", None, 9).await.children[0].max_offset, 2);

    rig.say("bad", "newer").await.unwrap();
    assert!(rig.node.redrive(&rig.caller, GROUP, dead[0].position).await.unwrap());
    let lines = gateway.drain().await;
    assert_eq!((texts(&lines), lines[0].attempts), (vec!["poison", "newer"], 1));
}

#[tokio::test(start_paused = true)]
async fn a_suspended_batch_returns_whole_and_uncounted() {
    let (rig, _) = start(Config::default(), &[], &[]).await;
    let gateway = rig.gateway("one").add(&["ann"]).await;
    for body in ["a", "b", "c"] {
        rig.say("ann", body).await.unwrap();
    }
    let (lines, began) = (gateway.receive(0).await, Instant::now());
    gateway.ack(&lines[0]).await.unwrap();
    let hide = async |line: &Line, time, is_unseen| {
        rig.node
            .change_invisible_time(
                gateway.settle(line),
                line.offset,
                time,
                if is_unseen { Hiding::Unseen } else { Hiding::Kept },
            )?
            .await
    };
    hide(&lines[1], 2 * SECOND, true).await.unwrap();
    assert!(hide(&lines[2], 60 * SECOND, false).await.is_err(), "a renewal would keep it hidden");
    let again = gateway.receive(20 * SECOND).await;
    assert_eq!((texts(&again), began.elapsed().as_secs()), (vec!["b", "c"], 2));
    assert!(again.iter().all(|line| line.attempts == 1));
    assert!(matches!(gateway.ack(&lines[1]).await, Err(Error::Refused(Refusal::StaleReceipt))));
}

#[tokio::test(start_paused = true)]
async fn offsets_leases_and_attempts_survive_a_power_cut() {
    let (rig, mut disk) = start(small_segments(), &[], &[]).await;
    for body in ["a", "b"] {
        rig.say("ann", body).await.unwrap();
    }
    let gateway = rig.gateway("one").add(&["ann"]).await;
    gateway.ack(&gateway.receive(0).await[0]).await.unwrap();
    let rig = rig.reboot(small_segments(), &mut disk).await;
    rig.say("ann", "c").await.unwrap();
    let gateway = rig.gateway("two").add(&["ann"]).await;
    assert_eq!(gateway.receive(0).await, []);
    pass(70 * SECOND).await;
    let rig = rig.reboot(small_segments(), &mut disk).await;
    let lines = rig.gateway("two").add(&["ann"]).await.drain().await;
    assert!(
        lines.iter().map(|it| (&*it.body, it.offset, it.attempts)).eq([("b", 1, 2), ("c", 2, 1)])
    );
}

#[tokio::test(start_paused = true)]
async fn a_pop_whose_reply_was_lost_can_be_repeated() {
    let (rig, _) = start(Config::default(), &[], &[]).await;
    let gateway = rig.gateway("one").add(&["ann", "bob"]).await;
    rig.say("ann", "a").await.unwrap();
    let pop = Pop { attempt_id: Some("7".into()), ..gateway.wish(32, Shape::Any) };
    gateway.take(&pop, 0).await.unwrap();
    rig.say("bob", "b").await.unwrap();
    let again = gateway.take(&pop, 0).await.unwrap();
    assert_eq!((texts(&again), again[0].attempts), (vec!["a"], 1));
}

#[tokio::test(start_paused = true)]
async fn an_exclusive_child_goes_to_the_last_who_added_it() {
    let group = [(MODEL, "Exclusive"), (REWIND_IF_DISPLACED, "true")];
    let (rig, _) = start(Config::default(), &[], &group).await;
    rig.say("ann", "a").await.unwrap();
    let old = rig.gateway("old").add(&["ann"]).await;
    assert_eq!(texts(&old.drain().await), ["a"]);
    let new = rig.gateway("new").add(&["ann"]).await;
    old.tell(Action::Replace, &["ann"], None).await.unwrap();
    assert_eq!(*rig.inbox.1.lock(), ["old ann", "old ann"]);
    rig.say("ann", "b").await.unwrap();
    assert_eq!(old.drain().await, []);
    assert_eq!(texts(&new.drain().await), ["a", "b"]);
    assert_eq!(old.add(&["ann"]).await.drain().await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_wildcard_group_shares_every_child_from_before_it_started_too() {
    let (rig, _) = start(Config::default(), &[], &[(WILDCARD, "")]).await;
    for number in 0..1500 {
        rig.say(&format!("user-{number}"), &number.to_string()).await.unwrap();
    }
    let (one, two) = (rig.gateway("one"), rig.gateway("two"));
    let refused = one.tell(Action::Add, &["user-1"], None).await;
    assert!(matches!(refused, Err(Error::Refused(Refusal::Subscription(_)))));
    let held = one.receive(0).await;
    rig.say("late", "1500").await.unwrap();
    let all = held.iter().cloned().chain(two.drain().await);
    let mut numbers = Vec::from_iter(all.map(|it| it.body.parse::<u32>().unwrap()));
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..=1500));
    // Both are forgotten, and the next walks the table again.
    pass(200 * SECOND).await;
    assert_eq!(two.drain().await.len(), held.len());
}

#[tokio::test(start_paused = true)]
async fn a_start_moves_the_group() {
    let (rig, _) = start(small_segments(), &[], &[]).await;
    let began = apogee_node::Clock::time(&*rig.clock);
    for number in 0..50 {
        rig.say("ann", &number.to_string()).await.unwrap();
        pass(SECOND).await;
    }
    let gateway = rig.gateway("one");
    let starts = [
        (Start::TailN(3), 47),
        (Start::KEEP, 50),
        (Start::FIRST, 0),
        (Start::Offset(20), 20),
        (Start::TailN(99), 0),
        (Start::Timestamp(began + 12_500), 13),
        (Start::Offset(99), 50),
    ];
    for (start, first) in starts {
        gateway.tell(Action::Add, &["ann"], Some(start)).await.unwrap();
        assert!(gateway.drain().await.iter().map(|it| it.offset).eq(first..50), "{start:?}");
    }
    rig.say("ann", "skipped").await.unwrap();
    gateway.tell(Action::Add, &["ann", "bob"], Some(Start::END)).await.unwrap();
    rig.say("bob", "new").await.unwrap();
    assert_eq!(texts(&gateway.drain().await), ["new"]);
}

#[tokio::test(start_paused = true)]
async fn a_timer_or_a_transaction_joins_its_child_when_it_is_published() {
    let (rig, _) = start(Config::default(), &[], &[]).await;
    let child = (property::LITE_TOPIC, "ann");
    rig.send(CHAT, 0, "timer", &[child, (property::DELAY_MILLIS, "5000")]).await.unwrap();
    let marks = [child, (property::TRANSACTION, "true"), (property::PRODUCER_GROUP, PRODUCERS)];
    let half = rig.send(CHAT, 0, "half", &marks).await.unwrap();
    rig.say("ann", "plain").await.unwrap();
    rig.end(half, Outcome::Commit).await.unwrap();
    pass(6 * SECOND).await;
    assert_eq!(
        texts(&rig.gateway("one").add(&["ann"]).await.drain().await),
        ["plain", "half", "timer"]
    );
}

#[tokio::test(start_paused = true)]
async fn what_is_not_allowed_is_refused_with_its_cause() {
    let (rig, _) = start(Config::default(), &[], &[(QUOTA, "2")]).await;
    let gateway = rig.gateway("one").add(&["a", "b"]).await;
    let dispatch =
        async |list| rig.send(CHAT, 0, "x", &[(property::MULTI_DISPATCH, list)]).await.map(drop);
    let refusals = [
        (gateway.tell(Action::Add, &["c"], None).await, "at most 2 children"),
        (gateway.tell(Action::Replace, &["a b"], None).await, "1 to 64 letters"),
        (
            Gateway { group: "nobody", ..gateway }.tell(Action::Add, &["a"], None).await,
            "does not exist",
        ),
        (rig.say(&"x".repeat(65), "x").await, "1 to 64 letters"),
        (dispatch("%LMQ%a,b").await, "must be %LMQ% and more"),
        (dispatch("%LMQ%a,%LMQ%a").await, "named twice"),
        (dispatch("%LMQ%$t$ann").await, "a child of another topic"),
        (rig.bind("other", 1, &[(MODEL, "Alone")]).await, "Shared or Exclusive"),
        (rig.put_topic(CHAT, 2, &[(EXPIRATION, "43201")]).await, "up to 43200"),
    ];
    for (outcome, cause) in refusals {
        assert!(outcome.unwrap_err().to_string().contains(cause), "{cause}");
    }
    assert_eq!(rig.read(CHAT).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn children_are_paged_and_searched() {
    let (rig, _) = start(Config::default(), &[], &[]).await;
    for child in ["a", "b-1", "b-2", "b-3", "c"] {
        rig.say(child, "x").await.unwrap();
    }
    rig.gateway("one").add(&["b-2"]).await.receive(0).await;
    let names = |page: &ChildPage| {
        (page.children.iter().map(|it| it.name.clone()).collect::<String>(), page.has_more)
    };
    assert_eq!(names(&rig.children("b", None, 2).await), ("b-1b-2".into(), true));
    assert_eq!(names(&rig.children("b", Some("b-2"), 2).await), ("b-3".into(), false));
    let reader = &rig.children("b-2", None, 1).await.children[0].readers[0];
    assert_eq!((&*reader.group, reader.offset, reader.unread, reader.in_flight), (GROUP, 0, 1, 1));
}
