use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use apogee_client::offsets::MemoryStore;
use apogee_client::{Client, Filter, Position, Queue};
use apogee_protocol::body::{LockRequest, LockResponse, MessageQueue, OffsetTable};
use apogee_protocol::code::{request, response};
use apogee_protocol::header::{
    PullRequest, PullResponse, ResetOffsetRequest, SendRequest, UpdateConsumerOffsetRequest,
};
use apogee_protocol::{Command, Properties, Record, body_crc};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::{Behaviour, Fake, broker, routes_to};
use crate::support::*;

/// Messages of the topic `t`, each with its offset for a body.
fn records(offsets: Range<u64>) -> Vec<u8> {
    let (host, mut records) = ("127.0.0.1:1".parse().unwrap(), Vec::new());
    for queue_offset in offsets {
        let body = &queue_offset.to_string().into_bytes();
        #[rustfmt::skip]
        let record = Record {
            topic: "t", queue_id: 0, queue_offset, physical_offset: queue_offset, flag: 0,
            system_flag: 0, born_time: 0, born_host: host, store_time: 0, store_host: host,
            reconsume_times: 0, prepared_offset: 0, body_crc: body_crc(body), body,
            properties: Properties("UNIQ_KEY\u{1}id\u{2}DELAY\u{1}9\u{2}"),
        };
        record.encode(&mut records);
    }
    records
}

/// A broker whose topic `t` has `end` messages, of which a pull brings one, and which names the
/// replica for the next pull. Its groups have one member, `127.0.0.1@member`.
fn holding(end: u64, suggested_broker_id: u64) -> Behaviour {
    Arc::new(move |request| match request.code {
        request::PULL => {
            let pull: PullRequest = request.header().unwrap();
            let offset = pull.queue_offset.cast_unsigned();
            let next_offset = offset + 1;
            let header =
                PullResponse { next_offset, min_offset: 0, max_offset: end, suggested_broker_id };
            let found = Command::success().with_header(&header);
            (pull.topic == "t" && offset < end)
                .then(|| found.with_body(records(offset..next_offset)))
        }
        request::CONSUMER_LIST => {
            Some(Command::success().with_json(&json!({ "consumerIdList": ["127.0.0.1@member"] })))
        }
        _ => broker(Some(0))(request),
    })
}

async fn member_of(name_server: &Fake) -> Client {
    builder(&name_server.address).instance_name("member").connect().await.unwrap()
}

impl Fake {
    fn pulled_offsets(&self) -> Vec<i64> {
        let pulls = self.seen(request::PULL);
        let pulls = pulls.iter().map(|pull| pull.header::<PullRequest>().unwrap());
        pulls.filter(|pull| pull.topic == "t").map(|pull| pull.queue_offset).collect()
    }

    /// The greatest offset that was saved, or zero.
    fn saved_offset(&self) -> i64 {
        let offset = |save: &Command| save.header::<UpdateConsumerOffsetRequest>().unwrap().offset;
        self.seen(request::UPDATE_CONSUMER_OFFSET).iter().map(offset).max().unwrap_or(0)
    }

    /// How many requests of this code were about the lock on the queue of `t`.
    fn lock_requests(&self, code: i32) -> usize {
        let is_about = |call: &&Command| call.json::<LockRequest>().unwrap().mq_set[0].topic == "t";
        self.seen(code).iter().filter(is_about).count()
    }
}

#[tokio::test]
async fn a_queue_that_lost_its_tail_is_read_again_from_the_first_unfinished_message() {
    let fake = Fake::start(broker(None)).await;
    let (requests, otherwise) = (fake.requests.clone(), broker(None));
    fake.behave(Arc::new(move |request| {
        let pulls = requests.lock().iter().filter(|seen| seen.code == request::PULL).count();
        let ending_at =
            |end| PullResponse { next_offset: end, max_offset: end, ..Default::default() };
        match (request.code, pulls) {
            (request::PULL, 0) => {
                Some(Command::success().with_header(&ending_at(10)).with_body(records(0..10)))
            }
            (request::PULL, 1) => {
                Some(Command::new(response::PULL_OFFSET_MOVED).with_header(&ending_at(8)))
            }
            _ => otherwise(request),
        }
    }));
    let client = Fake::start(routes_to(&[&fake])).await.client().await;
    let builder = client.push_consumer("g").subscribe("t", Filter::all()).broadcast();
    let builder = builder.offset_store(MemoryStore::default()).start_from(Position::Earliest);
    let _consumer = builder.start(|_| std::future::pending()).await.unwrap();
    until(vec![0, 10, 0], async || fake.pulled_offsets()).await;
}

#[tokio::test]
async fn a_reset_moves_a_queue_and_a_stalled_pull_gets_a_new_connection() {
    let fake = Fake::start(broker(None)).await;
    let client = Fake::start(routes_to(&[&fake])).await.client().await;
    let builder = client.push_consumer("g").subscribe("t", Filter::all()).broadcast();
    let builder = builder.offset_store(MemoryStore::default()).start_from(Position::Earliest);
    let _consumer = builder.long_poll(MOMENT).start(Seen::default().handler()).await.unwrap();
    let pulls = async || fake.pulled_offsets();
    until(vec![0], pulls).await;

    let queue = MessageQueue { topic: "t".into(), broker_name: "b0".into(), queue_id: 0 };
    let reset = Command::new(request::RESET_CLIENT_OFFSET)
        .with_header(&ResetOffsetRequest { topic: "t", group: "g", ..Default::default() })
        .with_json(&OffsetTable { offset_table: [(queue, 7)].into_iter().collect() });
    fake.connections.lock()[0].oneway(reset).unwrap();
    until(vec![0, 7, 7], pulls).await;
    assert_eq!(fake.connections.lock().len(), 2);
}

#[tokio::test]
async fn a_refused_send_back_becomes_a_send_and_holds_the_offset_until_that_is_stored() {
    let answering_sends_with = |code| -> Behaviour {
        Arc::new(move |request| match request.code {
            request::SEND_BACK => Some(Command::new(response::SYSTEM_ERROR)),
            request::SEND_COMPACT => broker(Some(code))(request),
            _ => holding(1, 0)(request),
        })
    };
    let fake = Fake::start(answering_sends_with(response::SYSTEM_BUSY)).await;
    let client = member_of(&Fake::start(routes_to(&[&fake])).await).await;
    let builder = client.push_consumer("g").subscribe("t", Filter::all()).commit_interval(MOMENT);
    let seen = Seen::default();
    let _consumer = builder.max_retries(5).start(seen.judging(|_| Err("no".into()))).await.unwrap();
    until(true, async || fake.seen(request::SEND_COMPACT).len() >= 2).await;
    assert_eq!(fake.saved_offset(), 0);

    fake.behave(answering_sends_with(response::SUCCESS));
    until(1, async || fake.saved_offset()).await;
    assert_eq!(seen.numbers(), [0]);
    let copy = fake.seen(request::SEND_COMPACT).pop().unwrap();
    let header: SendRequest = copy.header().unwrap();
    assert_eq!((header.topic, &copy.body[..]), ("%RETRY%g", &b"0"[..]));
    assert_eq!((header.reconsume_times, header.max_reconsume_times), (Some(1), Some(5)));
    assert_eq!(
        Vec::from_iter(Properties(header.properties.unwrap()).iter()),
        [
            ("UNIQ_KEY", "id"),
            ("RETRY_TOPIC", "t"),
            ("DELAY", "3"),
            ("ORIGIN_MESSAGE_ID", seen.all()[0].offset_id())
        ]
    );
}

#[tokio::test]
async fn a_lock_that_is_lost_under_a_handler_stops_the_queue_and_saves_nothing() {
    let is_granted = Arc::new(AtomicBool::new(true));
    let grants = is_granted.clone();
    let fake = Fake::start(Arc::new(move |request| match request.code {
        request::LOCK_QUEUES => {
            let mut locked = request.json::<LockRequest>().unwrap().mq_set;
            locked.retain(|_| grants.load(Ordering::Relaxed));
            Some(Command::success().with_json(&LockResponse { locked }))
        }
        _ => holding(2, 0)(request),
    }))
    .await;
    let client = member_of(&Fake::start(routes_to(&[&fake])).await).await;
    let (begun, ended, gate) = (Seen::default(), Seen::default(), Arc::new(Semaphore::new(0)));
    let shared = (begun.clone(), ended.clone(), gate.clone());
    let builder = client.push_consumer("g").subscribe("t", Filter::all()).commit_interval(MOMENT);
    let consumer = builder.orderly().start(move |message| {
        let (begun, ended, gate) = shared.clone();
        async move {
            begun.note(&message);
            drop(gate.acquire().await?);
            ended.note(&message);
            Ok(())
        }
    });
    let _consumer = consumer.await.unwrap();
    begun.wait_for([0]).await;

    let locks = fake.lock_requests(request::LOCK_QUEUES);
    is_granted.store(false, Ordering::Relaxed);
    until(locks + 1, async || fake.lock_requests(request::LOCK_QUEUES)).await;
    // The answer to this comes behind the refusal.
    client.offset_at(&Queue::new("t", "b0", 0), Position::Latest).await.unwrap();
    sleep(MOMENT).await;
    gate.add_permits(1);
    until(true, async || fake.lock_requests(request::LOCK_QUEUES) >= locks + 3).await;
    assert_eq!((begun.numbers(), ended.numbers()), (vec![0], vec![0]));
    assert_eq!((fake.saved_offset(), fake.lock_requests(request::UNLOCK_QUEUES)), (0, 0));

    // With the lock back, it goes by the broker's offset, which another member may have moved.
    is_granted.store(true, Ordering::Relaxed);
    until(2, async || fake.saved_offset()).await;
    assert_eq!(ended.numbers(), [0, 0, 1]);
}

/// A name server for which every topic has one queue on `b0`, which has these replicas by id.
fn replicas(replicas: &[(u64, &Fake)]) -> Behaviour {
    let address = |(id, fake): &(u64, &Fake)| (id.to_string(), json!(fake.address));
    let addresses: serde_json::Map<_, _> = replicas.iter().map(address).collect();
    let route = json!({
        "brokerDatas": [{ "brokerName": "b0", "brokerAddrs": addresses }],
        "queueDatas": [{ "brokerName": "b0", "perm": 6, "readQueueNums": 1, "writeQueueNums": 1 }],
    });
    Arc::new(move |_| Some(Command::success().with_json(&route)))
}

#[tokio::test]
async fn each_pull_goes_to_the_replica_that_the_last_one_suggested() {
    let (master, replica) = (Fake::start(holding(4, 1)).await, Fake::start(holding(4, 0)).await);
    let client = member_of(&Fake::start(replicas(&[(0, &master), (1, &replica)])).await).await;
    let (builder, seen) =
        (client.push_consumer("g").subscribe("t", Filter::all()), Seen::default());
    let _consumer = builder.commit_interval(MOMENT).start(seen.handler()).await.unwrap();
    seen.wait_for(0..4).await;
    until((vec![0, 2, 4], vec![1, 3]), async || {
        (master.pulled_offsets(), replica.pulled_offsets())
    })
    .await;
    until((4, 0), async || (master.saved_offset(), replica.saved_offset())).await;
}

#[tokio::test]
async fn a_replica_is_read_once_the_master_is_gone() {
    let (master, replica) = (Fake::start(holding(2, 0)).await, Fake::start(holding(4, 0)).await);
    let name_server = Fake::start(replicas(&[(0, &master), (1, &replica)])).await;
    let client = member_of(&name_server).await;
    let (builder, seen) =
        (client.push_consumer("g").subscribe("t", Filter::all()), Seen::default());
    let _consumer = builder.commit_interval(MOMENT).start(seen.handler()).await.unwrap();
    until(vec![0, 1, 2], async || master.pulled_offsets()).await;

    name_server.behave(replicas(&[(1, &replica)]));
    master.behave(Arc::new(|_| Some(Command::new(response::SERVICE_NOT_AVAILABLE))));
    master.connections.lock().iter().for_each(|connection| connection.close());
    until(vec![2, 3, 4], async || replica.pulled_offsets()).await;
    until(4, async || replica.saved_offset()).await;
    assert_eq!(seen.all().len(), 4);
}
