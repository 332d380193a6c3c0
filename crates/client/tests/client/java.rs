//! Rust beside Apache's Java client. `interop/rust/run` runs these, and sets `APOGEE_TEST_JAVA` to a
//! program that starts `interop/rust/Peer.java`.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use apogee_client::admin::Topic;
use apogee_client::allocate::{
    Average, Circle, Configured, ConsistentHash, Division, MachineRoom, NearbyRoom, Strategy,
};
use apogee_client::{Compression, Filter, Message, Position, Queue};
use parking_lot::Mutex;

use crate::support::*;

/// The Java program, which ends when its input closes.
struct Peer {
    process: Child,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Peer {
    async fn start(fixture: &Fixture, arguments: &[&str]) -> Self {
        let mut process = Command::new(std::env::var("APOGEE_TEST_JAVA").unwrap())
            .args(arguments)
            .env("NAMESRV_ADDR", &fixture.name_server)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (output, lines) = (process.stdout.take().unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let mut peer = Self { process, lines: lines.clone() };
        std::thread::spawn(move || {
            BufReader::new(output).lines().for_each(|line| lines.lock().extend(line))
        });
        // A JVM can take long to start on a busy machine. Its own calls all have timeouts.
        while !peer.lines.lock().iter().any(|line| line == "ready") {
            assert_eq!(peer.process.try_wait().unwrap(), None, "the Java peer has ended");
            tokio::time::sleep(MOMENT).await;
        }
        peer
    }

    /// The rest of each line that starts with these words.
    fn said(&self, start: &str) -> Vec<String> {
        let start = format!("{start} ");
        self.lines
            .lock()
            .iter()
            .filter_map(|line| Some(line.strip_prefix(&start)?.into()))
            .collect()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The same strategies as the peer's. A name's room is its first letter.
fn strategies() -> Vec<Box<dyn Strategy>> {
    let room = |name: &str| name[..1].to_owned();
    vec![
        Box::new(Average),
        Box::new(Circle),
        Box::new(ConsistentHash::default()),
        Box::new(MachineRoom::new(["east", "west"])),
        Box::new(NearbyRoom::new(Circle, move |queue| room(queue.broker()), room)),
    ]
}

#[tokio::test]
#[ignore = "needs Java"]
async fn strategies_and_order_keys_give_javas_results() {
    let fixture = Fixture::new(7).await;
    let peer = Peer::start(&fixture, &["allocate"]).await;
    let queues = |list: &str| -> Vec<Queue> {
        let parts = list.split_terminator(',').map(|queue| queue.split_once('/').unwrap());
        parts.map(|(broker, id)| Queue::new("t", broker, id.parse().unwrap())).collect()
    };
    for strategy in strategies() {
        let cases = peer.said(strategy.name());
        assert!(cases.len() > 1000);
        for case in cases {
            let [member, members, all, share] = case.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{case}")
            };
            let members: Vec<_> = members.split(',').map(String::from).collect();
            let mut ours = strategy.allocate(&Division::new(member, &members, &queues(all)));
            ours.sort();
            assert_eq!(ours, queues(share), "{} {case}", strategy.name());
        }
    }
    let keys = peer.said("key");
    assert_eq!(keys.len(), 100);
    for (key, index) in keys.iter().map(|case| case.split_once(' ').unwrap()) {
        let key: String =
            key.split(',').map(|code| char::from_u32(code.parse().unwrap()).unwrap()).collect();
        let receipt = fixture.producer.send(fixture.message("x").order_key(key)).await.unwrap();
        assert_eq!(receipt.queue().id().to_string(), index);
    }
}

#[tokio::test]
#[ignore = "needs Java"]
async fn a_mixed_group_gives_each_queue_one_owner_under_every_strategy() {
    let fixture = Fixture::new(16).await;
    let queues = fixture.client.queues(&fixture.topic).await.unwrap();
    let (mut all, mut members) = (strategies(), Vec::new());
    all.push(Box::new(Configured::new(queues[3..].to_vec())));
    let arguments = ["groups", &fixture.topic, &fixture.group, queues[0].broker()];
    let peer = Peer::start(&fixture, &arguments).await;
    for strategy in all {
        let (name, seen) = (strategy.name().to_owned(), Seen::default());
        let builder = fixture.client.push_consumer(format!("{}-{name}", fixture.group));
        let builder = builder.subscribe(&fixture.topic, Filter::all()).strategy(strategy);
        let consumer = builder.start_from(Position::Earliest).start(seen.handler()).await.unwrap();
        members.push((name, consumer, seen));
    }
    for (name, consumer, _) in &members {
        until((name, Vec::from_iter(0..16)), async || {
            let javas = peer.said(&format!("owns {name}")).pop().unwrap_or_default();
            let mut owned: Vec<u32> =
                javas.split_whitespace().map(|id| id.parse().unwrap()).collect();
            owned.extend(consumer.assignment().iter().map(Queue::id));
            owned.sort();
            (name, owned)
        })
        .await;
    }
    fixture.send(0..160).await;
    for (name, consumer, seen) in &members {
        until((name, BTreeSet::from_iter(0..160)), async || {
            let javas = peer.said(&format!("got {name}")).into_iter().map(|n| n.parse().unwrap());
            (name, javas.chain(seen.numbers()).collect())
        })
        .await;
        assert_eq!(seen.all().len(), 10 * consumer.assignment().len(), "{name}");
    }
}

#[tokio::test]
#[ignore = "needs Java"]
async fn requests_are_answered_both_ways_in_every_codec() {
    let (fixture, to_rust) = (Fixture::new(2).await, unique("topic"));
    fixture.client.admin().create_topic(Topic::new(&to_rust)).await.unwrap();
    let producer = fixture.producer.clone();
    let responder = fixture.client.push_consumer(&fixture.group).subscribe(&to_rust, Filter::all());
    let responder = responder.start(move |request| {
        let reply = Message::reply_to(&request, text(&request).matches("ping").count().to_string());
        let producer = producer.clone();
        async move { Ok(producer.send(reply).await.map(drop)?) }
    });
    let _responder = responder.await.unwrap();
    let peer = Peer::start(&fixture, &["exchange", &fixture.topic, &to_rust]).await;
    assert_eq!(peer.said("reply"), ["LZ4 5000", "ZSTD 5000", "ZLIB 5000"]);
    for codec in [Compression::None, Compression::Zlib, Compression::Lz4, Compression::Zstd] {
        let producer =
            fixture.client.producer().timeout(PATIENCE).compression(codec).start().await.unwrap();
        let reply = producer.request(fixture.message("ping".repeat(5000)), PATIENCE).await.unwrap();
        assert_eq!(text(&reply), "PING".repeat(5000));
    }
}

#[tokio::test]
#[ignore = "needs Java"]
async fn javas_tools_inspect_trace_and_reset_a_rust_consumer() {
    let (fixture, seen, trace) = (Fixture::new(1).await, Seen::default(), unique("trace"));
    fixture.client.admin().create_topic(Topic::new(&trace).queues(1)).await.unwrap();
    let client = builder(&fixture.name_server).message_trace_topic(&trace).connect().await.unwrap();
    let producer = client.producer().timeout(PATIENCE).start().await.unwrap();
    let receipt = producer.send(fixture.message(1)).await.unwrap();
    let _consumer = fixture.push(&client).long_poll(SECOND).start(seen.handler()).await.unwrap();
    until(Some(1), async || fixture.committed().await).await;
    let (reader, mut entries) = (fixture.reader(&trace).await, String::new());
    while entries.matches('\u{2}').count() < 3 {
        entries += text(&take(&reader, 1).await[0]);
    }

    let Fixture { topic, group, .. } = &fixture;
    let arguments = ["inspect", topic, group, client.id(), receipt.offset_id(), &entries];
    let peer = Peer::start(&fixture, &arguments).await;
    assert_eq!(peer.said("running"), ["CONSUME_PASSIVELY 1"]);
    assert_eq!(peer.said("status"), ["[1]"]);
    assert_eq!(peer.said("directly"), ["CR_SUCCESS"]);
    let traced =
        ["Pub", "SubBefore", "SubAfter"].map(|kind| format!("{kind} {} true", receipt.id()));
    assert_eq!(peer.said("trace"), traced);
    // Once as sent, once directly, and once after the reset.
    until(vec![1, 1, 1], async || seen.numbers()).await;
}
