//! New queues and retirements double nothing, and lose nothing, of what clients have in hand.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use apogee_client::admin::{RetirementStage, Topic};
use apogee_client::offsets::{FileStore, MemoryStore};
use apogee_client::{Decision, Filter, Message, Position, PushConsumer, Queue, Received};
use tokio::sync::Semaphore;

use super::*;
use crate::support::Seen;

impl Site {
    async fn with_topic(topic: Topic) -> Self {
        let site = Self::start(&["a", "b"]).await;
        site.admin().create_topic(topic.queues(1).broker("b")).await.unwrap();
        site
    }

    /// It hears of new routes only this often.
    pub async fn member(&self, name: &str, refresh: Duration) -> Client {
        let builder = support::builder(&self.address).instance_name(name);
        let builder = builder.credentials(Credentials::new(ADMIN.0, ADMIN.1));
        builder.route_refresh_interval(refresh).connect().await.unwrap()
    }

    async fn send_numbers(&self, broker: &str, numbers: std::ops::Range<u32>) {
        let producer = client_as(&self.address, ADMIN).await.producer().start().await.unwrap();
        for number in numbers {
            let message = Message::new("t", number.to_string());
            producer.send(message.queue(Queue::new("t", broker, 0))).await.unwrap();
        }
    }

    pub async fn await_hindrance(&self, what: &str) -> RetirementStage {
        let left = async || self.admin().retirement("b").await.ok();
        let names_it = |text: &String| text.contains(what);
        until(what, async || left().await.filter(|it| it.waiting_for.iter().any(names_it)))
            .await
            .stage
    }
}

#[tokio::test]
async fn each_broadcasting_member_goes_on_where_it_was() {
    let (mut site, offsets) =
        (Site::with_topic(Topic::new("t")).await, tempfile::tempdir().unwrap());
    let listen = async |site: &Site, name: &str, from, seen: &Seen| -> PushConsumer {
        let builder = site.member(name, 20 * MOMENT).await.push_consumer("g").broadcast();
        let builder = builder.offset_store(FileStore::open(offsets.path().join(name)).unwrap());
        builder.subscribe("t", Filter::all()).start_from(from).start(seen.handler()).await.unwrap()
    };
    let [latest, earliest, away] = [(); 3].map(|()| Seen::default());
    let running = [
        listen(&site, "latest", Position::Latest, &latest).await,
        listen(&site, "earliest", Position::Earliest, &earliest).await,
    ];
    let leaving = listen(&site, "away", Position::Latest, &away).await;
    until("all to have begun", async || {
        site.send_numbers("b", 0..1).await;
        [&latest, &earliest, &away].iter().all(|seen| !seen.all().is_empty()).then_some(())
    })
    .await;
    site.send_numbers("b", 1..5).await;
    away.wait_for(0..5).await;
    leaving.drain().await.unwrap();
    site.send_numbers("b", 5..10).await;
    site.retire("b").await;
    site.send_numbers("a", 10..15).await;

    let back = Seen::default();
    let _returned = listen(&site, "away", Position::Latest, &back).await;
    back.wait_for(5..15).await;
    assert_eq!(back.all().len(), 10);
    for seen in [latest, earliest] {
        seen.wait_for(0..15).await;
        assert_eq!(seen.numbers().iter().filter(|number| **number > 0).count(), 14);
    }
    drop(running);
}

#[tokio::test]
async fn stopped_broadcasting_members_are_known_after_a_restart_and_through_two_moves() {
    let mut site = Site::start(&["a", "b", "c"]).await;
    site.admin().create_topic(Topic::new("t").queues(1).broker("b")).await.unwrap();
    let listen = async |site: &Site, name: &str, from, offsets: &MemoryStore| {
        let (member, seen) = (site.member(name, 4 * MOMENT).await, Seen::default());
        let builder = member.push_consumer("g").broadcast().offset_store(offsets.clone());
        let builder = builder.subscribe("t", Filter::all()).start_from(from);
        (builder.start(seen.handler()).await.unwrap(), seen)
    };
    site.send_numbers("b", 0..5).await;
    let [offsets, kept, lost] = [(); 3].map(|()| MemoryStore::default());
    for (name, offsets) in [("telling", &offsets), ("renamed", &kept), ("silent", &lost)] {
        let (member, seen) = listen(&site, name, Position::Offset(2), offsets).await;
        seen.wait_for(2..5).await;
        member.drain().await.unwrap();
    }
    // A new leader would wait 35 s for the members of a group that it has.
    site.admin().delete_group("g").await.unwrap();
    site.stop("b").await;
    site.run("b").await;
    site.send_numbers("b", 5..8).await;
    site.retire("b").await;
    site.reconnect().await;
    let heir = site.holders("t").await.remove(0);
    site.send_numbers(&heir, 8..9).await;
    site.retire(&heir).await;

    let (_member, seen) = listen(&site, "telling", Position::Latest, &offsets).await;
    seen.wait_for(5..9).await;
    assert_eq!(seen.all().len(), 4);
    // Without an instance name, each run has another id.
    for (name, numbers) in [("second", 5..9), ("third", 9..10)] {
        let (member, seen) = listen(&site, name, Position::Latest, &kept).await;
        seen.wait_for(numbers.clone()).await;
        member.drain().await.unwrap();
        assert_eq!(seen.all().len(), numbers.len());
        site.send_numbers(&site.holders("t").await[0], numbers.end..numbers.end + 1).await;
    }
    // One that cannot say goes on where it last was known to be, which skips nothing.
    let (_member, seen) = listen(&site, "silent", Position::Latest, &MemoryStore::default()).await;
    let unread = async || BTreeSet::from_iter(seen.numbers().into_iter().filter(|it| *it >= 5));
    support::until(BTreeSet::from_iter(5..11), unread).await;
    assert!(seen.numbers().iter().all(|number| *number >= 2));
}

#[tokio::test]
async fn a_message_that_is_kept_is_waited_for_and_one_that_is_given_back_moves() {
    let mut site = Site::with_topic(Topic::new("t")).await;
    site.send_numbers("b", 0..1).await;
    let hour = Duration::from_hours(1);
    let (failed, _failing) = site.pop_first("failing", "t").await;
    failed.retry_after(hour).await.unwrap();
    let (mut kept, _keeping) = site.retire_past_the_close("b", "t").await;
    kept.extend(hour).await.unwrap();

    // The other groups do not wait for that hour.
    site.send_numbers("b", 1..2).await;
    let (first, other) = site.pop_first("other", "t").await;
    first.ack().await.unwrap();
    let second = until("a message", async || other.receive().wait(MOMENT).await.ok()?.pop()).await;
    second.ack().await.unwrap();
    assert_eq!(site.await_hindrance("group holding").await, RetirementStage::Closing);
    kept.ack().await.unwrap();
    site.await_retirement("b").await;
    site.reconnect().await;
    for (group, lag) in [("holding", 1), ("failing", 2), ("other", 0)] {
        assert_eq!(site.admin().describe_group(group).await.unwrap().lag, lag, "{group}");
    }
}

#[tokio::test]
async fn a_handler_that_needs_a_send_to_its_own_topic_can_finish_after_the_close() {
    let mut site = Site::with_topic(Topic::new("t")).await;
    site.send_numbers("b", 0..1).await;
    let (held, _holding) = site.retire_past_the_close("b", "t").await;
    let client = site.member("handler", 4 * MOMENT).await;
    let producer = client.producer().max_retries(0).start().await.unwrap();
    let billing = client.transactional_producer("billing", |_| async { Decision::Commit });
    let billing = billing.start().await.unwrap();
    producer.send(Message::new("t", "1")).await.unwrap();
    producer.send(Message::new("t", "2").deliver_after(MOMENT)).await.unwrap();
    billing.prepare(Message::new("t", "3")).await.unwrap().commit().await.unwrap();
    held.ack().await.unwrap();
    site.await_retirement("b").await;

    let seen = Seen::default();
    let member = site.member("later", 4 * MOMENT).await.push_consumer("holding");
    let _member = member.subscribe("t", Filter::all()).start(seen.handler()).await.unwrap();
    seen.wait_for(1..4).await;
    assert_eq!(seen.all().len(), 3);
}

#[tokio::test]
async fn a_broadcasting_member_gets_all_of_the_queues_that_are_added() {
    let (site, offsets) = (Site::with_topic(Topic::new("t")).await, tempfile::tempdir().unwrap());
    let (admin, seen) = (site.admin(), Seen::default());
    let listen = async || {
        let builder = site.member("one", 4 * MOMENT).await.push_consumer("g").broadcast();
        let builder = builder.offset_store(FileStore::open(offsets.path().join("one")).unwrap());
        let builder = builder.subscribe("t", Filter::all()).start_from(Position::Latest);
        builder.start(seen.handler()).await.unwrap()
    };
    let member = listen().await;
    until("it to have begun", async || {
        site.send_numbers("b", 0..1).await;
        seen.all().pop()
    })
    .await;
    member.drain().await.unwrap();
    admin.update_topic(Topic::new("t").queues(2)).await.unwrap();
    let plan = admin.plan_spread("a").await.unwrap().only(&["t".into()]).unwrap();
    admin.spread(&plan).await.unwrap();
    site.send_numbers("a", 1..2).await;
    site.producer.send(Message::new("t", "2").queue(Queue::new("t", "b", 1))).await.unwrap();
    let _member = listen().await;
    seen.wait_for(0..3).await;
}

/// Without an instance name, each run has another id.
#[tokio::test]
async fn a_broadcasting_member_with_a_new_id_gets_all_of_the_queues_that_were_added() {
    let mut site = Site::with_topic(Topic::new("t")).await;
    let listen = async |site: &Site, name: &str, offsets: &MemoryStore| {
        let (member, seen) = (site.member(name, 4 * MOMENT).await, Seen::default());
        let builder = member.push_consumer("g").broadcast().offset_store(offsets.clone());
        (builder.subscribe("t", Filter::all()).start(seen.handler()).await.unwrap(), seen)
    };
    let offsets = MemoryStore::default();
    site.send_numbers("b", 0..1).await;
    let (member, seen) = listen(&site, "first", &offsets).await;
    site.send_numbers("b", 1..2).await;
    seen.wait_for(1..2).await;
    member.drain().await.unwrap();
    // None of the queues that it knows is left.
    site.retire("b").await;
    site.admin().update_topic(Topic::new("t").queues(2)).await.unwrap();
    site.reconnect().await;
    let send = async |number: u32, queue| {
        let message = Message::new("t", number.to_string()).queue(Queue::new("t", "a", queue));
        site.producer.send(message).await.unwrap();
    };
    send(2, 0).await;
    send(3, 1).await;

    let (_returned, seen) = listen(&site, "second", &offsets).await;
    seen.wait_for(2..4).await;
    let (_new, fresh) = listen(&site, "new", &MemoryStore::default()).await;
    send(4, 1).await;
    fresh.wait_for(4..5).await;
    seen.wait_for(2..5).await;
    assert_eq!((seen.all().len(), fresh.all().len()), (3, 1));
}

#[tokio::test]
async fn an_orderly_consumer_can_give_up_a_message_after_the_close() {
    let mut site = Site::with_topic(Topic::new("t")).await;
    let (seen, leave) = (Seen::default(), Arc::new(Semaphore::new(0)));
    let (noted, turns) = (seen.clone(), leave.clone());
    site.send_numbers("b", 0..2).await;
    let failing = move |message: Received| {
        noted.note(&message);
        let turns = turns.clone();
        async move {
            turns.acquire().await.unwrap().forget();
            Err("it fails".into())
        }
    };
    let member = site.member("failing", 4 * MOMENT).await.push_consumer("g").orderly();
    let member = member.subscribe("t", Filter::all()).start_from(Position::Earliest);
    let _member = member.max_retries(0).commit_interval(MOMENT).start(failing).await.unwrap();
    seen.wait_for(0..1).await;
    site.admin().retire("b").await.unwrap();
    site.await_hindrance("group g").await;
    leave.add_permits(1);
    let stage = async || site.admin().retirement("b").await.ok().map(|left| left.stage);
    until("the close", async || stage().await.filter(|it| *it != RetirementStage::Copying)).await;
    leave.add_permits(1);
    site.await_retirement("b").await;
    let letters = site.admin().dead_letters("g", None, 9).await.unwrap().items;
    assert_eq!((seen.numbers(), letters.len()), (vec![0, 1], 2));
}

#[tokio::test]
async fn a_broker_serves_on_until_its_slow_consumers_have_confirmed() {
    let mut site = Site::with_topic(Topic::new("t")).await;
    site.send_numbers("b", 0..1).await;
    let (seen, leave) = (Seen::default(), Arc::new(Semaphore::new(0)));
    let (note, turns) = (Arc::new(seen.handler()), leave.clone());
    let slow = move |message: Received| {
        let (noted, turns) = (note(message), turns.clone());
        async move {
            noted.await?;
            drop(turns.acquire().await);
            Ok(())
        }
    };
    let puller = site.member("slow", 4 * MOMENT).await.push_consumer("pullers");
    let puller = puller.subscribe("t", Filter::all()).start_from(Position::Earliest);
    let _puller = puller.commit_interval(MOMENT).start(slow).await.unwrap();
    seen.wait_for(0..1).await;
    let popper = site.client.pop_consumer("poppers").subscribe("t", Filter::all());
    let popper = popper.invisible_for(Duration::from_hours(1)).start().await.unwrap();
    let held = until("a message", async || popper.receive().wait(MOMENT).await.ok()?.pop()).await;

    site.admin().retire("b").await.unwrap();
    assert_eq!(site.await_hindrance("group poppers").await, RetirementStage::Copying);
    held.ack().await.unwrap();
    assert_eq!(site.await_hindrance("group pullers").await, RetirementStage::Copying);
    site.send_numbers("b", 1..2).await;
    leave.add_permits(1);
    site.await_retirement("b").await;
    site.send_numbers("a", 2..3).await;
    seen.wait_for(0..3).await;
    assert_eq!(seen.all().len(), 3);
}

#[tokio::test]
async fn a_repeat_of_a_delayed_or_transactional_send_is_known_all_through_the_move() {
    let site = Site::with_topic(Topic::new("t").attribute("dedup.window", "1h")).await;
    let client = site.member("repeating", MOMENT).await;
    let producer = client.producer().start().await.unwrap();
    let billing = client.transactional_producer("billing", |_| async { Decision::Unknown });
    let billing = billing.start().await.unwrap();
    let message = |id: &str| Message::new("t", "x").id(id);
    let timer = |id: &str| message(id).deliver_after(Duration::from_hours(2));
    billing.prepare(message("committed")).await.unwrap().commit().await.unwrap();
    // These are shipped first, which takes a while.
    for number in 0..1500 {
        let filler = Message::new("t", number.to_string()).deliver_after(Duration::from_hours(1));
        drop(producer.enqueue(filler).await.unwrap());
    }
    producer.flush().await;
    producer.send(timer("last")).await.unwrap();

    site.admin().retire("b").await.unwrap();
    let heir = Queue::new("t", "a", 0);
    let hasty = client.producer().max_retries(0).start().await.unwrap();
    while hasty.send(timer("last").queue(heir.clone())).await.is_err() {}
    drop(billing.prepare(message("committed").queue(heir)).await.unwrap());
    let stage = async || site.admin().retirement("b").await.ok().map(|left| left.stage);
    until("the end", async || stage().await.filter(|it| *it == RetirementStage::Retired)).await;
    let left = site.admin().retirement("a").await.unwrap();
    assert_eq!((left.timers, left.transactions), (1501, 0));
}
