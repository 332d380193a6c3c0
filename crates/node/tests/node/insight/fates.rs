//! A journey tells consumed, filtered and skipped apart, and each message from its namesakes.

use apogee_broker::Hiding;
use apogee_broker::Pop;

use super::*;

impl Rig {
    /// In the first group: the state, the sentence, and the time.
    async fn fate(&self, key: &str) -> (String, String, Option<i64>) {
        let standing = self.journey(key).await.unwrap().groups.remove(0);
        (standing.state, standing.detail, standing.time)
    }

    async fn assert_fate(&self, key: &str, state: &str, words: &str) {
        let fate = self.fate(key).await;
        assert!(fate.0 == state && fate.1.contains(words), "{key}: {fate:?}");
    }

    async fn journey_at(&self, key: &str, position: u64) -> Journey {
        let request = JourneyRequest { unique_key: key.into(), position: Some(position) };
        self.insight().journey(&self.caller, "t", &request).await.unwrap().unwrap()
    }

    /// With this body and its own offset, but the id `twin`.
    async fn twin(&self, body: &str, delay: i64) -> u64 {
        let delay = delay.to_string();
        let mut properties = vec![(property::UNIQUE_KEY, "twin")];
        properties.extend((delay != "0").then_some((property::DELAY_MILLIS, &*delay)));
        self.send("t", 0, body, &properties).await.unwrap().position
    }
}

#[tokio::test(start_paused = true)]
async fn a_start_and_a_seek_skip_and_only_a_consumer_consumes() {
    let (rig, mut disk) = Rig::with_topic(Config::default(), &[]).await;
    for body in ["before", "read", "sought", "told"] {
        rig.tagged(body, "a").await;
    }
    let member = rig.join("member", &[("t", "*")]).await;
    member.pull(1).await;
    pass(10 * SECOND).await;
    let read_at = rig.node.now().time;
    member.finish("t", 1..2).await;
    pass(10 * SECOND).await;
    let sought_at = rig.node.now().time;
    rig.seek("g", 3).await;
    member.pull(3).await;
    rig.commit("g", "t", 4).await.unwrap();

    let rig = rig.reboot(Config::default(), &mut disk).await;
    rig.assert_fate("before", "skipped", "started after it").await;
    rig.assert_fate("sought", "skipped", "a seek").await;
    rig.assert_fate("told", "skipped", "a seek").await;
    let ((state, _, time), sought) = (rig.fate("read").await, rig.fate("sought").await.2);
    assert!(state == "consumed" && (read_at..read_at + SECOND).contains(&time.unwrap()));
    assert_eq!(sought, Some(sought_at));

    // What was consumed once stays so, and what was skipped can still be consumed.
    rig.seek("g", 0).await;
    rig.assert_fate("read", "waiting", "behind 1").await;
    rig.join("member", &[("t", "*")]).await.finish("t", 0..1).await;
    rig.seek("g", 4).await;
    for (key, state) in [("before", "consumed"), ("read", "consumed"), ("sought", "skipped")] {
        rig.assert_fate(key, state, "").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_is_judged_by_the_filter_that_the_group_had_then() {
    let (rig, _) = Rig::with_topic(Config::default(), &[]).await;
    let old = rig.join("old", &[("t", "a")]).await;
    rig.tagged("a1", "a").await;
    rig.tagged("b1", "b").await;
    old.finish("t", 0..2).await;
    rig.node.disconnect(&old.caller);
    let new = rig.join("new", &[("t", "b")]).await;
    rig.tagged("a2", "a").await;
    rig.tagged("b2", "b").await;
    new.finish("t", 2..4).await;
    rig.assert_fate("a2", "waiting", "").await;
    rig.assert_fate("b2", "consumed", "").await;
    for _ in 0..200 {
        pass(20 * SECOND).await;
        new.beat().await;
        new.pull(4).await;
    }
    rig.assert_fate("a1", "consumed", "").await;
    rig.assert_fate("b1", "filtered", "had then, \"a\"").await;
    rig.assert_fate("a2", "skipped", "stayed away").await;
    rig.assert_fate("b2", "consumed", "").await;
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_a_seek_drops_was_not_consumed() {
    let (rig, _) = Rig::with_topic(Config::default(), &[]).await;
    rig.tagged("held", "a").await;
    rig.tagged("done", "a").await;
    let pop = pop_of("t", 2, MINUTE);
    let (pop_time, messages) = rig.pop(&pop, 0).await.unwrap();
    rig.ack(&pop, pop_time, &messages[1]).await.unwrap();
    rig.seek("workers", 2).await;
    rig.assert_fate("held", "skipped", "before it was acknowledged").await;
    rig.assert_fate("done", "consumed", "").await;
}

#[tokio::test(start_paused = true)]
async fn a_log_of_the_first_level_does_not_claim_to_know() {
    let (rig, _) = Rig::with_topic(Config { holds_format: true, ..Config::default() }, &[]).await;
    rig.tagged("m", "a").await;
    rig.commit("g", "t", 1).await.unwrap();
    rig.assert_fate("m", "passed", "No record").await;
}

#[tokio::test(start_paused = true)]
async fn each_of_several_messages_with_one_id_has_its_own_state() {
    let (rig, _) = Rig::with_topic(Config::default(), &[]).await;
    let member = rig.join("member", &[("t", "*"), ("%RETRY%g", "*")]).await;
    let (failed, fine) = (rig.twin("1", 0).await, rig.twin("2", 0).await);
    let (cancelled, fired) = (rig.twin("3", 10 * SECOND).await, rig.twin("4", 10 * SECOND).await);
    rig.fail(failed, -1).await;
    member.finish("t", 0..2).await;
    let actor = Arc::new(apogee_broker::Actor::broker());
    apogee_node::acting(actor, rig.node.cancel_timer(&rig.caller, "t", cancelled)).await.unwrap();
    assert!(rig.node.cancel_timer(&rig.caller, "t", fine).await.is_err());
    pass(11 * SECOND).await;
    assert_eq!(bodies(&rig.read("t").await.unwrap()), ["1", "2", "4"]);

    for (position, state, in_group) in [
        (failed, "stored", Some("dead")),
        (fine, "stored", Some("consumed")),
        (cancelled, "cancelled", None),
        (fired, "stored", Some("waiting")),
    ] {
        let journey = rig.journey_at("twin", position).await;
        assert_eq!(
            (&*journey.state, journey.groups.first().map(|it| &*it.state)),
            (state, in_group)
        );
        let cancellations = journey.steps.iter().filter(|it| it.text.starts_with("Cancelled"));
        assert_eq!(
            (cancellations.count(), journey.namesakes.len()),
            ((position == cancelled).into(), 3)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_timer_that_its_producer_recalls_has_a_step_for_that() {
    let (rig, _) = Rig::with_topic(Config::default(), &[]).await;
    rig.schedule("t", "m", MINUTE).await.unwrap();
    rig.node.recall(&rig.caller, "t", "m").await.unwrap();
    assert_eq!(rig.journey("m").await.unwrap().steps.pop().unwrap().text, "Cancelled later");
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_says_why_and_how_often_it_failed() {
    let (rig, _) = Rig::with_topic(Config::default(), &[]).await;
    let stored = rig.tagged("m", "a").await;
    for group in ["g", "silent", "failing", "rejecting", "counting"] {
        let retries_max = if group == "rejecting" { 5 } else { 1 };
        let settings = GroupSettings { retries_max, ..GroupSettings::default() };
        rig.node.put_group(group, settings).unwrap().await.unwrap();
    }
    rig.commit("g", "t", 0).await.unwrap();
    rig.fail(stored.position, 1).await;
    for round in 0..3 {
        for group in ["silent", "failing", "rejecting", "counting"] {
            let pop = Pop { group: group.into(), ..pop_of("t", 1, SECOND) };
            let (pop_time, messages) = rig.pop(&pop, 0).await.unwrap();
            let Some(message) = messages.first() else { continue };
            let settle = settle(&pop, pop_time, message);
            match (group, round) {
                ("failing", _) => {
                    rig.node
                        .change_invisible_time(settle, 0, 500, Hiding::Kept)
                        .unwrap()
                        .await
                        .unwrap();
                }
                ("rejecting" | "counting", 1) => {
                    rig.node.abandon(&rig.caller, settle, 0).await.unwrap()
                }
                _ => {}
            }
        }
        pass(2 * SECOND).await;
    }
    rig.fail(rig.read("%RETRY%g").await.unwrap()[0].position, 0).await;
    let steps = rig.journey("m").await.unwrap().steps;
    for (group, why) in [
        ("g", "its retries were used up"),
        ("silent", "its last lease ran out"),
        ("failing", "its retries were used up"),
        ("rejecting", "a consumer rejected it"),
        ("counting", "its retries were used up"),
    ] {
        let last = steps.iter().rfind(|step| step.group.as_deref() == Some(group)).unwrap();
        assert_eq!(
            last.text,
            format!("Given up after 2 failures, and kept as a dead letter: {why}")
        );
    }
}
