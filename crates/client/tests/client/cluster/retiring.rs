use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use apogee_client::admin::{Group, Redrive, RetirementStage, Topic};
use apogee_client::{
    Decision, Filter, Leased, Message, PopConsumer, Position, PushConsumer, Queue, Received,
};
use parking_lot::Mutex;

use super::*;
use crate::support::SECOND;

type Bodies = Arc<Mutex<Vec<String>>>;

fn body_of(message: &Received) -> String {
    String::from_utf8(message.body().to_vec()).unwrap()
}

impl Site {
    pub async fn retire(&mut self, broker: &str) {
        self.admin().retire(broker).await.unwrap();
        self.await_retirement(broker).await;
    }

    pub async fn await_retirement(&mut self, broker: &str) {
        let stage = async || self.admin().retirement(broker).await.ok().map(|left| left.stage);
        until("the retirement", async || {
            (stage().await? == RetirementStage::Retired).then_some(())
        })
        .await;
        self.stop(broker).await;
    }

    pub async fn pop_first(&self, group: &str, topic: &str) -> (Leased, PopConsumer) {
        let popper = self.client.pop_consumer(group).subscribe(topic, Filter::all());
        let popper = popper.start_from(Position::Earliest).start().await.unwrap();
        let first = async || popper.receive().max(1).wait(MOMENT).await.ok()?.pop();
        (until("a message", first).await, popper)
    }

    /// The group `holding` gets the topic's first message once the broker is ready to close, so the
    /// retirement waits for it after the close.
    pub async fn retire_past_the_close(&self, broker: &str, topic: &str) -> (Leased, PopConsumer) {
        let (early, _popper) = self.pop_first("early", topic).await;
        self.admin().retire(broker).await.unwrap();
        let left = async || self.admin().retirement(broker).await.ok();
        let is_it = |what: &String| what.contains("group early");
        until("the reason", async || left().await?.waiting_for.filter(is_it)).await;
        let late = self.pop_first("holding", topic).await;
        early.ack().await.unwrap();
        let is_closed = async || left().await.filter(|it| it.stage != RetirementStage::Copying);
        until("the close", is_closed).await;
        late
    }

    /// With a client of its own, which knows the routes as they are now.
    async fn consume(&self, group: &str, topic: &str, is_orderly: bool) -> (PushConsumer, Bodies) {
        let client = support::builder(&self.address).route_refresh_interval(4 * MOMENT);
        let client =
            client.credentials(Credentials::new(ADMIN.0, ADMIN.1)).connect().await.unwrap();
        let builder = client.push_consumer(group).subscribe(topic, Filter::all());
        let builder = builder.start_from(Position::Earliest).commit_interval(MOMENT);
        let (builder, bodies) =
            (if is_orderly { builder.orderly() } else { builder }, Bodies::default());
        let noted = bodies.clone();
        let handler = move |message: Received| {
            noted.lock().push(body_of(&message));
            async { Ok(()) }
        };
        (builder.start(handler).await.unwrap(), bodies)
    }

    /// All that a group gets until it has no lag, sorted.
    async fn drain(&self, group: &str, topic: &str) -> Vec<String> {
        let (consumer, bodies) = self.consume(group, topic, false).await;
        until("no lag", async || {
            (self.admin().describe_group(group).await.ok()?.lag == 0).then_some(())
        })
        .await;
        consumer.drain().await.unwrap();
        let mut bodies = bodies.lock().clone();
        bodies.sort();
        bodies
    }

    async fn send_to(&self, topic: &str, broker: &str, bodies: &[&str]) {
        for body in bodies {
            let message = Message::new(topic, body.to_string()).id(body);
            self.producer.send(message.queue(Queue::new(topic, broker, 0))).await.unwrap();
        }
    }

    async fn place(&self, group: &str, topic: &str, offset: u64) {
        self.admin().create_group(Group::new(group)).await.unwrap();
        let plan = self.admin().plan_seek(group, topic, Position::Offset(offset)).await.unwrap();
        self.admin().seek(&plan).await.unwrap();
    }
}

#[tokio::test]
async fn each_group_goes_on_where_it_was_and_what_is_pending_moves() {
    let mut site = Site::start(&["a", "b"]).await;
    let admin = site.admin();
    admin.create_topic(Topic::new("t").queues(1)).await.unwrap();
    admin.create_topic(Topic::new("own").queues(1).broker("a")).await.unwrap();
    site.send_to("t", "a", &["a0", "a1", "a2", "a3"]).await;
    site.send_to("t", "b", &["b0", "b1", "b2", "b3"]).await;
    site.place("slow", "t", 1).await;
    site.place("fast", "t", 3).await;

    // One is done, one is dead, one is dead and redriven, one waits for its retry, and one is unseen.
    site.send_to("own", "a", &["done", "dead", "redriven", "failed", "unseen"]).await;
    let popper = site.client.pop_consumer("poppers").subscribe("own", Filter::all());
    let popper = popper.start_from(Position::Earliest).start().await.unwrap();
    let pop = async || until("a message", async || popper.receive().max(1).await.ok()?.pop()).await;
    pop().await.ack().await.unwrap();
    pop().await.dead_letter().await.unwrap();
    pop().await.dead_letter().await.unwrap();
    pop().await.retry_after(2 * SECOND).await.unwrap();
    assert_eq!(admin.redrive("poppers", &Redrive::new().id("redriven"), |_| {}).await.unwrap(), 1);

    let due = SystemTime::now() + Duration::from_hours(30 * 24);
    let timer = |body: &'static str| Message::new("own", body).id(body).deliver_at(due);
    site.producer.send(timer("later")).await.unwrap();
    let to_recall = site.producer.send(timer("to-recall")).await.unwrap();
    let recalled = site.producer.send(timer("recalled")).await.unwrap();
    site.producer.recall(recalled.recall_handle().unwrap()).await.unwrap();
    let undecided = site.client.transactional_producer("billing", |_| async { Decision::Unknown });
    let undecided = undecided.start().await.unwrap();
    drop(undecided.prepare(Message::new("own", "half").id("half")).await.unwrap());

    assert_eq!(site.roll().await.keeper, "a");
    site.retire("a").await;
    assert_eq!(site.states().await, [("b".into(), BrokerState::Up)]);
    assert_eq!(site.drain("slow", "t").await, ["a1", "a2", "a3", "b1", "b2", "b3"]);
    assert_eq!(site.drain("fast", "t").await, ["a3", "b3"]);

    let (admin, client) = (site.admin(), client_as(&site.address, ADMIN).await);
    assert_eq!(admin.message("a2", Some("t")).await.unwrap().queue().broker(), "b");
    let letters = admin.dead_letters("poppers", None, 9).await.unwrap().items;
    let letters = BTreeSet::from_iter(letters.iter().map(|it| (it.message.id(), it.redriven)));
    assert_eq!(letters, [("dead", false), ("redriven", true)].into());
    let producer = client.producer().start().await.unwrap();
    producer.recall(to_recall.recall_handle().unwrap()).await.unwrap();
    let timers = admin.timers(None, None, 9).await.unwrap().items;
    assert_eq!(Vec::from_iter(timers.iter().map(|timer| &*timer.id)), ["later"]);
    assert!(due.duration_since(timers[0].due_at).unwrap_or_default() < Duration::from_millis(2));
    assert_eq!(admin.transactions(None, None, 9).await.unwrap().items.len(), 1);
    admin.commit_transaction(&admin.message("half", Some("own")).await.unwrap()).await.unwrap();
    assert_eq!(admin.redrive("poppers", &Redrive::new(), |_| {}).await.unwrap(), 1);

    let popper =
        client.pop_consumer("poppers").subscribe("own", Filter::all()).start().await.unwrap();
    let mut popped = Vec::new();
    until("no lag", async || {
        for message in popper.receive().wait(MOMENT).await.unwrap() {
            popped.push(body_of(&message));
            message.ack().await.unwrap();
        }
        (admin.describe_group("poppers").await.unwrap().lag == 0).then_some(())
    })
    .await;
    popped.sort();
    assert_eq!(popped, ["dead", "failed", "half", "redriven", "unseen"]);
    // The one that is left keeps the cluster's log.
    admin.create_topic(Topic::new("after")).await.unwrap();
}

/// The first broker's keys move among its heir's queues. The middle one has two neighbours.
#[tokio::test]
async fn keys_keep_their_order_and_nothing_doubles_under_load() {
    tokio::join!(retire_under_load("a"), retire_under_load("b"));
}

async fn retire_under_load(broker: &str) {
    let mut site = Site::start(&["a", "b", "c"]).await;
    site.admin().create_topic(Topic::new("t").queues(2)).await.unwrap();
    site.place("stopped", "t", 0).await;
    let (consumer, live) = site.consume("live", "t", true).await;
    let (producer, is_over) = (site.producer.clone(), Arc::new(AtomicBool::new(false)));
    let (sent, stop) = (Bodies::default(), is_over.clone());
    let noted = sent.clone();
    let sending = tokio::spawn(async move {
        for number in (0..).take_while(|_| !stop.load(Ordering::Relaxed)) {
            let (key, body) = (format!("{}", number % 12), format!("{} {number:06}", number % 12));
            if producer.send(Message::new("t", body.clone()).order_key(key)).await.is_ok() {
                noted.lock().push(body);
            }
            tokio::time::sleep(MOMENT / 10).await;
        }
    });
    let await_more = async || {
        let count = sent.lock().len() + 48;
        until("more sends", async || (sent.lock().len() > count).then_some(())).await;
    };
    await_more().await;
    site.retire(broker).await;
    await_more().await;
    is_over.store(true, Ordering::Relaxed);
    sending.await.unwrap();

    let (late, backlog) = site.consume("stopped", "t", true).await;
    let by_key = |bodies: &Bodies| {
        let mut bodies = bodies.lock().clone();
        bodies.sort_by_key(|body| body.split(' ').next().map(String::from));
        bodies
    };
    for bodies in [live, backlog] {
        until("every message", async || (bodies.lock().len() >= sent.lock().len()).then_some(()))
            .await;
        assert_eq!(by_key(&bodies), by_key(&sent));
    }
    tokio::try_join!(consumer.drain(), late.drain()).unwrap();
}

#[tokio::test]
async fn it_waits_for_its_heir_and_can_be_called_off_or_restarted() {
    let mut site = Site::start(&["a", "b", "c"]).await;
    let admin = site.admin();
    admin.create_topic(Topic::new("t").queues(1).broker("a").broker("b")).await.unwrap();
    site.send_to("t", "b", &["0", "1", "2"]).await;
    for number in 0..600 {
        let timer = Message::new("t", "x").deliver_after(Duration::from_hours(1 + number));
        drop(site.producer.enqueue(timer.queue(Queue::new("t", "b", 0))).await.unwrap());
    }
    site.producer.flush().await;
    site.stop("c").await;
    admin.retire("b").await.unwrap();
    let waits = async || admin.retirement("b").await.unwrap().waiting_for;
    until("the reason", async || waits().await.filter(|what| what.contains("broker c"))).await;
    assert!(admin.retire("a").await.unwrap_err().to_string().contains("one broker can at a time"));
    admin.cancel_retirement("b").await.unwrap();
    site.send_to("t", "b", &["3"]).await;

    site.run("c").await;
    admin.retire("b").await.unwrap();
    // Wherever these stops fall, the next start goes on from the logs.
    for broker in ["b", "a"].into_iter().cycle().take(6) {
        tokio::time::sleep(4 * MOMENT).await;
        site.servers.remove(broker).unwrap().stop().await.unwrap();
        site.run(broker).await;
    }
    site.await_retirement("b").await;
    site.place("g", "t", 0).await;
    assert_eq!(site.drain("g", "t").await, ["0", "1", "2", "3"]);
    let (mut count, mut after) = (0, None);
    loop {
        let page = admin.timers(None, after, 200).await.unwrap();
        (count, after) = (count + page.items.len(), page.next);
        if after.is_none() {
            break;
        }
    }
    assert_eq!(count, 600);
}

#[tokio::test]
async fn a_timer_can_be_recalled_while_its_heir_retires_in_turn() {
    let mut site = Site::start(&["a", "c"]).await;
    site.run_with("b", |builder| builder.retention(Duration::from_hours(9999))).await;
    site.await_members(&["a", "b", "c"]).await;
    let admin = site.admin();
    admin.create_topic(Topic::new("t").queues(1)).await.unwrap();
    let timer = Message::new("t", "x").deliver_after(Duration::from_hours(1));
    let sent = site.producer.send(timer.queue(Queue::new("t", "c", 0))).await.unwrap();
    site.retire("c").await;
    admin.retire("b").await.unwrap();
    let waits = async || admin.retirement("b").await.ok()?.waiting_for;
    until("the reason", async || waits().await.filter(|what| what.contains("less long"))).await;

    site.reconnect().await;
    site.producer.recall(sent.recall_handle().unwrap()).await.unwrap();
    assert!(site.admin().timers(None, None, 9).await.unwrap().items.is_empty());
}

#[tokio::test]
async fn a_broker_that_missed_a_deletion_does_not_hand_the_topic_over() {
    let mut site = Site::start(&["a", "b", "c"]).await;
    let admin = site.admin();
    admin.create_topic(Topic::new("t").queues(1).broker("b").broker("c")).await.unwrap();
    site.send_to("t", "b", &["held"]).await;
    let _held = site.retire_past_the_close("b", "t").await;
    site.stop("b").await;
    admin.delete_topic("t").await.unwrap();

    // It goes on retiring while it waits in vain for the keeper.
    site.stop("a").await;
    site.run("b").await;
    site.run("a").await;
    site.await_retirement("b").await;
    assert_eq!(site.admin().topics().await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn an_heir_with_a_size_limit_has_to_hold_expiry_first() {
    let site = Site::start(&["a", "b"]).await;
    let admin = site.admin();
    let topic = Topic::new("t").queues(1).attribute("retention.bytes", "1GiB");
    admin.create_topic(topic).await.unwrap();
    site.send_to("t", "b", &["unread"]).await;
    admin.retire("b").await.unwrap();
    let left = async || admin.retirement("b").await.ok();
    let is_told = |what: &String| what.contains("hold-expiry a");
    until("the reason", async || left().await?.waiting_for.filter(is_told)).await;
    assert_eq!(left().await.unwrap().stage, RetirementStage::Copying);

    admin.hold_expiry("a").await.unwrap();
    let is_done = async || left().await.filter(|it| it.stage == RetirementStage::Retired);
    until("the end", is_done).await;
    let is_held =
        async || Some(admin.findings().await.ok()?.iter().any(|it| it.kind == "expiry_held"));
    until("the finding", async || is_held().await.filter(|held| *held)).await;
    admin.release_expiry("a").await.unwrap();
    until("its end", async || is_held().await.filter(|held| !held)).await;
}
