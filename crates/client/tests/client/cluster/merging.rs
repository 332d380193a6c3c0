//! A child that is on the heir too becomes one, for every group. And those who pull children by name.

use std::time::{Duration, SystemTime};

use apogee_client::admin::{Group, RetirementStage, Topic};
use apogee_client::{Message, Position, Queue, raw};
use apogee_protocol::header::{
    PullRequest, QueryConsumerOffsetRequest, UpdateConsumerOffsetRequest,
};
use apogee_protocol::lite::dispatched;

use super::children::{finish, names};
use super::*;
use crate::lite::hear;
use crate::support::number;

const ANN: &str = "%LMQ%$chat$ann";

/// A group and a light queue.
type Reader<'a> = (&'a str, &'a str);

impl Site {
    /// As a classic producer does, which chooses the broker itself.
    async fn say_on(&self, lines: &[(&str, u32)]) {
        for (broker, number) in lines {
            let line = Message::new("chat", number.to_string()).child("ann");
            let sent = self.producer.send(line.queue(Queue::new("chat", *broker, 0)));
            sent.await.unwrap();
            // Store times order the two parts.
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    pub async fn commit_by_name(&self, broker: &str, reader: Reader<'_>, offset: i64) {
        assert!(self.takes_commit(broker, reader, offset).await);
    }

    async fn takes_commit(&self, broker: &str, (group, topic): Reader<'_>, offset: i64) -> bool {
        let header = UpdateConsumerOffsetRequest { group, topic, queue_id: 0, offset };
        let commit = Command::new(request::UPDATE_CONSUMER_OFFSET).with_header(&header);
        raw::master(&self.client, broker).await.unwrap().call(commit).await.is_ok()
    }

    async fn place_by_name(&self, broker: &str, (group, topic): Reader<'_>) -> u64 {
        let header =
            QueryConsumerOffsetRequest { group, topic, queue_id: 0, zero_if_not_found: None };
        let query = Command::new(request::QUERY_CONSUMER_OFFSET).with_header(&header);
        raw::master(&self.client, broker).await.unwrap().offset(query).await.unwrap()
    }
}

/// All from this offset on. Each record has to name the offset at which it was found.
async fn pull(link: &Link, (group, topic): Reader<'_>, mut offset: u64) -> Vec<u32> {
    let mut numbers = Vec::new();
    loop {
        let queue_offset = offset.cast_signed();
        let header =
            PullRequest { group, topic, queue_offset, max_count: 32, ..Default::default() };
        let pulled = link.pull(&header).await.unwrap();
        for (at, record) in (offset..).zip(pulled.records().map(Result::unwrap)) {
            assert_eq!(Vec::from_iter(dispatched(record.properties)), [(topic, at)]);
            numbers.push(str::from_utf8(record.body).unwrap().parse().unwrap());
        }
        if std::mem::replace(&mut offset, pulled.offsets.next_offset) == offset {
            return numbers;
        }
    }
}

/// Its older part moves to the newer, and the other way round. One is more than a step takes.
#[tokio::test]
async fn a_child_that_is_on_the_heir_too_is_merged_in_order() {
    let merge = async |retiring, heir| {
        let mut site = Site::with_chat(&["a", "b"], &["a"]).await;
        let child = &names(&[("b", &["a", "b"])]).next().unwrap();
        site.say(child, 0..1100).await;
        let gateway = site.gateway("gateways", child).await;
        finish(&gateway, 0..2).await;
        gateway.drain().await.unwrap();
        site.spread_chat("b").await;
        site.say(child, 1100..1103).await;
        site.admin().retire(retiring).await.unwrap();
        // The heir stops around the merge, and may then be sent parts of it again.
        let admin = site.admin();
        until("the merge", async || {
            let children = admin.children("chat", "", None, 9).await.ok()?.items;
            children.iter().any(|it| it.end - it.first == 1103).then_some(())
        })
        .await;
        site.servers.remove(heir).unwrap().stop().await.unwrap();
        site.run(heir).await;
        site.await_retirement(retiring).await;
        site.reconnect().await;
        site.say(child, 1103..1105).await;
        site.assert_hears("gateways", child, 2..1105).await;
        site.admin().create_group(Group::new("later").bind_to("chat")).await.unwrap();
        site.assert_hears("later", child, 0..1105).await;
    };
    tokio::join!(merge("a", "b"), merge("b", "a"));
}

#[tokio::test]
async fn a_seek_finds_all_of_a_merged_child_which_is_as_young_as_its_last_message() {
    let mut site = Site::with_chat(&["a", "b"], &["a", "b"]).await;
    site.say_on(&[("b", 0), ("a", 1)]).await;
    let listed =
        async |site: &Site| site.admin().children("chat", "", None, 9).await.unwrap().items;
    let first = listed(&site).await.iter().map(|it| it.last_stored_at).max().unwrap();
    until("the next second", async || (first.elapsed().ok()?.as_secs() > 0).then_some(())).await;
    let between = SystemTime::now();
    site.say_on(&[("b", 2), ("b", 3)]).await;
    site.retire("b").await;
    site.reconnect().await;
    let merged = listed(&site).await.remove(0);
    assert!(merged.last_stored_at > first);

    site.assert_hears("gateways", "ann", 0..4).await;
    let seeks = [
        (Position::Earliest, 0..4),
        (Position::Time(between), 2..4),
        (Position::Offset(merged.first + 1), 1..4),
    ];
    for (position, numbers) in seeks {
        let gateway = site.client.lite_consumer("gateways", "chat").start().await.unwrap();
        gateway.subscribe_from("ann", position).await.unwrap();
        let heard = hear(&gateway, numbers.len()).await.into_iter().map(|(.., number)| number);
        assert_eq!(Vec::from_iter(heard), Vec::from_iter(numbers));
        gateway.drain().await.unwrap();
    }
    site.admin().delete_group("gateways").await.unwrap();
    site.admin().create_group(Group::new("gateways").bind_to("chat")).await.unwrap();
    site.assert_hears("gateways", "ann", 0..4).await;
}

#[tokio::test]
async fn a_message_that_is_out_on_the_heir_is_acknowledged_after_the_merge() {
    let mut site = Site::with_chat(&["a", "b"], &["a", "b"]).await;
    site.say_on(&[("b", 0)]).await;
    let gateway = site.gateway("gateways", "ann").await;
    finish(&gateway, 0..1).await;
    site.say_on(&[("a", 1)]).await;
    let held = until("a line", async || gateway.receive().wait(MOMENT).await.ok()?.pop()).await;
    assert_eq!(number(&held), 1);
    site.say_on(&[("b", 2), ("a", 3)]).await;
    site.retire("b").await;
    held.ack().await.unwrap();
    gateway.drain().await.unwrap();
    site.assert_hears("gateways", "ann", 2..4).await;
}

#[tokio::test]
async fn a_pull_by_name_gets_what_its_group_had_not_finished_of_any_part_through_two_moves() {
    let all = &["a", "b", "c"];
    let mut site = Site::with_chat(all, all).await;
    site.say_on(&[("b", 0), ("a", 1), ("c", 2), ("b", 3), ("a", 4), ("c", 5)]).await;
    let (lopsided, later) = (("lopsided", ANN), ("later", ANN));
    for (broker, offset) in [("a", 2), ("c", 1)] {
        site.commit_by_name(broker, lopsided, offset).await;
    }
    for broker in ["b", "a"] {
        site.retire(broker).await;
        site.reconnect().await;
    }
    let link = raw::master(&site.client, "c").await.unwrap();
    assert_eq!(pull(&link, later, 0).await, [0, 1, 2, 3, 4, 5]);
    let place = site.place_by_name("c", lopsided).await;
    assert_eq!(pull(&link, lopsided, place).await, [0, 3, 5]);
    // A client that was reading here all along still has an offset from before.
    assert_eq!(pull(&link, lopsided, 1).await, [0, 3, 5]);
    site.commit_by_name("c", lopsided, 1).await;
    assert_eq!(site.place_by_name("c", lopsided).await, place);
    site.commit_by_name("c", lopsided, place.cast_signed() + 1).await;
    assert_eq!(pull(&link, lopsided, place + 1).await, [3, 5]);
}

/// The heir has no such child, has only older messages, and has some between the other's.
#[tokio::test]
async fn a_running_puller_gets_nothing_again_and_a_replay_or_a_new_group_gets_all() {
    let check = async |lines: &[(&str, u32)]| {
        let mut site = Site::with_chat(&["a", "b"], &["a", "b"]).await;
        site.say_on(lines).await;
        let (running, count_on) =
            (("running", ANN), |broker| lines.iter().filter(|it| it.0 == broker).count() as i64);
        for broker in ["a", "b"] {
            site.commit_by_name(broker, running, count_on(broker)).await;
        }
        site.retire("b").await;
        site.reconnect().await;
        site.say_on(&[("a", 4)]).await;
        let link = raw::master(&site.client, "a").await.unwrap();
        let place = site.place_by_name("a", running).await;
        let is_renumbered = place > 4;
        assert_eq!(site.takes_commit("a", running, count_on("a")).await, is_renumbered);
        assert_eq!(site.place_by_name("a", running).await, place, "{lines:?}");
        assert_eq!(pull(&link, running, count_on("a") as u64).await, [4], "{lines:?}");

        site.commit_by_name("a", running, place.cast_signed()).await;
        assert_eq!(pull(&link, running, 0).await, [0, 1, 2, 3, 4], "{lines:?}");
        site.commit_by_name("a", running, 0).await;
        for reader in [running, ("late", ANN)] {
            let start = site.place_by_name("a", reader).await;
            assert_eq!(pull(&link, reader, start).await, [0, 1, 2, 3, 4], "{lines:?}");
        }
    };
    tokio::join!(
        check(&[("b", 0), ("b", 1), ("b", 2), ("b", 3)]),
        check(&[("a", 0), ("a", 1), ("b", 2), ("b", 3)]),
        check(&[("b", 0), ("a", 1), ("b", 2), ("a", 3)]),
    );
}

#[tokio::test]
async fn a_session_resumes_at_an_offset_from_before_the_merge() {
    let mut site = Site::with_chat(&["a", "b"], &["a", "b"]).await;
    site.say_on(&[("b", 0), ("a", 1), ("b", 2), ("a", 3)]).await;
    for broker in ["a", "b"] {
        site.commit_by_name(broker, ("gateways", ANN), 2).await;
    }
    site.retire("b").await;
    site.reconnect().await;
    site.say_on(&[("a", 4)]).await;
    for (offset, numbers) in [(2, 4..5), (1, 3..5), (0, 0..5)] {
        let gateway = site.client.lite_consumer("gateways", "chat").start().await.unwrap();
        gateway.subscribe_from("ann", Position::Offset(offset)).await.unwrap();
        finish(&gateway, numbers).await;
        gateway.drain().await.unwrap();
    }
}

#[tokio::test]
async fn the_messages_of_a_deleted_namesake_stay_deleted_through_two_moves() {
    let all = &["a", "b", "c"];
    let mut site = Site::with_chat(all, all).await;
    site.say_on(&[("c", 0), ("c", 1), ("b", 8), ("b", 9)]).await;
    let header = apogee_protocol::header::TopicRequest { topic: ANN };
    let delete = Command::new(request::DELETE_TOPIC).with_header(&header);
    raw::master(&site.client, "b").await.unwrap().call(delete).await.unwrap();
    for (retiring, heir) in [("c", "b"), ("b", "a")] {
        site.retire(retiring).await;
        site.reconnect().await;
        let link = raw::master(&site.client, heir).await.unwrap();
        let group = format!("after-{retiring}");
        assert_eq!(pull(&link, (&group, ANN), 0).await, [0, 1]);
        site.commit_by_name(heir, (&group, ANN), 2).await;
    }
}

#[tokio::test]
async fn a_merged_child_moves_on_to_an_heir_that_has_no_namesake() {
    let mut site = Site::with_chat(&["a", "b", "c"], &["a", "b"]).await;
    site.say_on(&[("b", 0), ("a", 1), ("b", 2)]).await;
    site.retire("b").await;
    site.reconnect().await;
    let gateway = site.gateway("gateways", "ann").await;
    finish(&gateway, 0..2).await;
    gateway.drain().await.unwrap();
    site.retire("a").await;
    site.say("ann", 3..4).await;
    site.assert_hears("gateways", "ann", 2..4).await;
    site.assert_hears("others", "ann", 0..4).await;
}

#[tokio::test]
async fn a_merged_child_expires_as_any_other_and_begins_anew() {
    let mut site = Site::with_chat(&["a", "b"], &["a", "b"]).await;
    site.say_on(&[("b", 0), ("a", 1), ("b", 2)]).await;
    site.retire("b").await;
    site.reconnect().await;
    let keep_for = async |seconds| {
        let topic = Topic::new("chat").retention(Duration::from_secs(seconds));
        site.admin().update_topic(topic).await.unwrap();
    };
    keep_for(1).await;
    let count = async || site.admin().children("chat", "", None, 1).await.unwrap().count;
    support::until(0, count).await;
    keep_for(3600).await;
    site.say("ann", 3..5).await;
    let link = raw::master(&site.client, "a").await.unwrap();
    assert_eq!(pull(&link, ("later", ANN), 0).await, [3, 4]);
}

#[tokio::test]
async fn a_retirement_waits_for_what_was_pulled_by_name_while_its_client_is_there() {
    let mut site = Site::with_chat(&["a", "b"], &["b"]).await;
    site.say("ann", 0..2).await;
    let leaving = client_as(&site.address, ADMIN).await;
    for (client, group) in [(&site.client, "confirming"), (&leaving, "leaving")] {
        let link = raw::master(client, "b").await.unwrap();
        assert_eq!(pull(&link, (group, ANN), 0).await, [0, 1]);
    }
    site.admin().retire("b").await.unwrap();
    let hindrance = "group confirming to confirm up to 2 messages in child ann";
    assert_eq!(site.await_hindrance(hindrance).await, RetirementStage::Copying);
    site.commit_by_name("b", ("confirming", ANN), 2).await;
    site.await_hindrance("group leaving").await;
    leaving.close().await.unwrap();
    site.await_retirement("b").await;
    assert_eq!(site.place_by_name("a", ("confirming", ANN)).await, 2);
}

#[tokio::test]
async fn a_broker_with_light_queues_says_how_to_empty_them_and_then_retires() {
    let mut site = Site::start(&["a", "b"]).await;
    site.admin().create_topic(Topic::new("t").queues(1).broker("b")).await.unwrap();
    let message = Message::new("t", "0").property("INNER_MULTI_DISPATCH", "%LMQ%lamp");
    site.producer.send(message).await.unwrap();
    let obstacles = site.admin().retirement("b").await.unwrap().obstacles;
    assert!(obstacles[0].contains("mqadmin deleteTopic"), "{obstacles:?}");

    site.set_permission("b", 4).await;
    let header = apogee_protocol::header::TopicRequest { topic: "%LMQ%lamp" };
    let delete = Command::new(request::DELETE_TOPIC).with_header(&header);
    raw::master(&site.client, "b").await.unwrap().call(delete).await.unwrap();
    site.retire("b").await;
    site.reconnect().await;
    site.producer.send(Message::new("t", "1")).await.unwrap();
}
