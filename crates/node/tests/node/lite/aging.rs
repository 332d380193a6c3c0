//! Children and their messages expire, and what was unread is counted.

use apogee_protocol::lite::attribute::*;

use super::*;

const MINUTE: i64 = 60 * SECOND;

async fn missed(rig: &Rig) -> u64 {
    rig.node.study(|view, _| view.expired_unconsumed(GROUP)).await.unwrap()
}

async fn state_bytes(rig: &Rig) -> usize {
    rig.node.study(|view, _| view.snapshot().len()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_idle_child_goes_only_if_its_topic_says_so_and_then_begins_anew() {
    let (rig, _) = start(Config::default(), &[], &[]).await;
    let gateway = rig.gateway("one");
    for (child, body) in [("ann", "read"), ("bob", "nobody's")] {
        rig.say(child, body).await.unwrap();
    }
    gateway.add(&["ann"]).await.drain().await;
    rig.say("ann", "unread").await.unwrap();
    rig.clock.jump(DAY);
    pass(2 * MINUTE).await;
    rig.say("cy", "young").await.unwrap();
    assert_eq!(rig.children("", None, 0).await.totals.children, 3);

    rig.put_topic(CHAT, 2, &[(EXPIRATION, "30")]).await.unwrap();
    pass(2 * MINUTE).await;
    let totals = rig.children("", None, 0).await.totals;
    assert_eq!((totals.children, totals.expired_children, totals.expired_unread), (1, 2, 2));
    assert_eq!((missed(&rig).await, totals.groups[0].unread), (1, 0));
    let findings = rig.node.examine().await.unwrap();
    assert!(
        findings.iter().map(|it| &*it.kind).eq(["expired_unread", "unread_children"]),
        "{findings:?}"
    );
    rig.say("ann", "anew").await.unwrap();
    rig.say("ann", "second").await.unwrap();
    rig.say("ann", "third").await.unwrap();
    let lines = gateway.add(&["ann"]).await.drain().await;
    assert_eq!((texts(&lines), lines[0].offset), (vec!["anew", "second", "third"], 0));
}

#[tokio::test(start_paused = true)]
async fn a_child_outlives_its_oldest_messages_and_a_lease_keeps_one() {
    let (rig, _) = start(small_segments(), &[("retention", "1m")], &[]).await;
    let gateway = rig.gateway("one");
    for number in 0..60 {
        rig.say("ann", &format!("old-{number}")).await.unwrap();
    }
    gateway.add(&["ann"]).await.take(&gateway.wish(1, Shape::Any), 0).await.unwrap();
    pass(3 * MINUTE).await;
    rig.say("ann", "young").await.unwrap();
    let lines = gateway.add(&["ann"]).await.drain().await;
    assert!(lines.iter().map(|it| (&*it.body, it.offset)).eq([("old-0", 0), ("young", 60)]));
    assert_eq!(missed(&rig).await, 59);

    // A group that starts later has missed nothing.
    rig.bind("late", 1, &[]).await.unwrap();
    let late = Gateway { group: "late", ..gateway };
    assert_eq!(texts(&late.add(&["ann"]).await.drain().await), ["young"]);
    assert_eq!(rig.node.study(|view, _| view.expired_unconsumed("late")).await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn messages_that_were_read_and_have_expired_are_no_longer_counted() {
    let (rig, _) = start(small_segments(), &[("retention", "1m")], &[]).await;
    for _ in 0..60 {
        rig.say("ann", "line").await.unwrap();
        assert_eq!(rig.gateway("one").add(&["ann"]).await.drain().await.len(), 1);
        pass(10 * SECOND).await;
    }
    let counted = rig.children("", None, 0).await.totals.messages;
    assert!((6..=12).contains(&counted), "{counted} of 60 are counted");
    rig.bind("all", 1, &[(WILDCARD, "true")]).await.unwrap();
    let lag = rig.node.study(|view, _| view.child_backlog("all").unwrap().1.ready).await.unwrap();
    assert!(lag <= counted, "a lag of {lag} in {counted} messages");
}

#[tokio::test(start_paused = true)]
async fn a_wildcard_group_misses_what_expires_in_its_life_and_nothing_from_before() {
    let (rig, _) = start(small_segments(), &[("retention", "1m")], &[]).await;
    let chat = async |lines| {
        for _ in 0..lines {
            rig.say("ann", "line").await.unwrap();
            assert_eq!(rig.gateway("one").add(&["ann"]).await.drain().await.len(), 1);
            pass(10 * SECOND).await;
        }
    };
    let look = async || {
        let look = rig.node.study(|view, _| {
            (view.expired_unconsumed("all"), view.child_backlog("all").unwrap().1.ready)
        });
        look.await.unwrap()
    };
    chat(60).await;
    rig.bind("all", 1, &[(WILDCARD, "true")]).await.unwrap();
    chat(2).await;
    let (missed, unread) = look().await;
    assert!(missed <= 2 && unread <= 10, "{missed} missed, {unread} unread");
    chat(30).await;
    let later = look().await;
    assert_eq!(later.0 + later.1, missed + unread + 30);
    assert!(later.1 <= 10, "{later:?}");
}

#[tokio::test(start_paused = true)]
async fn children_that_come_and_go_leave_nothing() {
    let (rig, _) = start(small_segments(), &[("retention", "8s")], &[(WILDCARD, "")]).await;
    let mut sizes = Vec::new();
    for round in 0..4 {
        for number in 0..200 {
            rig.say(&format!("{round}-{number}"), "x").await.unwrap();
        }
        assert_eq!(rig.gateway("one").drain().await.len(), 200);
        pass(12 * SECOND).await;
        sizes.push(state_bytes(&rig).await);
    }
    let totals = rig.children("", None, 0).await.totals;
    assert_eq!((totals.children, totals.expired_children, totals.expired_unread), (0, 800, 0));
    assert!(sizes[3] < sizes[0] + 32, "{sizes:?}");
}

#[tokio::test(start_paused = true)]
async fn deleting_a_topic_or_a_group_forgets_its_children_or_its_places() {
    let (rig, _) = start(Config::default(), &[], &[]).await;
    let gateway = rig.gateway("one");
    for (keeps_offsets, expected) in [(true, vec!["b"]), (false, vec!["a", "b", "a", "b"])] {
        rig.say("ann", "a").await.unwrap();
        gateway.add(&["ann"]).await.drain().await;
        rig.say("ann", "b").await.unwrap();
        gateway.receive(0).await;
        rig.node.delete_group(GROUP, keeps_offsets).unwrap().await.unwrap();
        rig.bind(GROUP, 1, &[]).await.unwrap();
        assert_eq!(texts(&gateway.drain().await), expected);
    }
    rig.node.delete_topic(CHAT).unwrap().await.unwrap();
    rig.put_topic(CHAT, 2, &[]).await.unwrap();
    rig.say("ann", "c").await.unwrap();
    assert!(gateway.drain().await.iter().map(|it| (&*it.body, it.offset)).eq([("c", 0)]));
}
