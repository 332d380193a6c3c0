//! Kills a real node under load. The page cache survives that, so this proves recovery and not
//! fsync, which is the simulation's job.
#![cfg(test)]

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use apogee_protocol::code::{request, response};
use apogee_protocol::header::{PullRequest, PullResponse, SendRequest, SendResponse, pull_flag};
use apogee_protocol::{Command, Record};
use apogee_remoting::{Connection, NoService};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Child;
use tokio::sync::Semaphore;

const PATIENCE: Duration = Duration::from_secs(60);
const QUEUES: i32 = 4;
const IN_FLIGHT: usize = 32;

/// Returns the process and its broker's address.
async fn serve(data: &Path, flush: &str) -> (Child, String) {
    let mut child = tokio::process::Command::new(env!("CARGO_BIN_EXE_apogee"))
        .args(["serve", "--namesrv-port=0", "--broker-port=0", "--grpc-port=0", "--http-port=0"])
        .args(["--flush", flush, "--data"])
        .arg(data)
        // A size limit far above the data, for the small segments that come with it.
        .arg("--retention-size=64MiB")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let line =
        BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    assert!(line.contains("boot success"), "{line}");
    let address = line.split_once("broker-a ").unwrap().1.split(',').next().unwrap();
    (child, address.into())
}

async fn connect(address: &str) -> Connection {
    let connection = Connection::new();
    tokio::spawn(connection.drive(TcpStream::connect(address).await.unwrap(), NoService, PATIENCE));
    connection
}

/// Sends rising numbers to one queue until the node dies. Returns the acknowledged ones by offset.
async fn produce(
    connection: Connection,
    queue_id: i32,
    first: u64,
    progress: Arc<Semaphore>,
) -> BTreeMap<u64, u64> {
    let header = SendRequest {
        topic: "t",
        default_topic: Some("TBW102"),
        default_queue_count: Some(QUEUES),
        queue_id,
        ..Default::default()
    };
    let (mut acknowledged, mut in_flight) = (BTreeMap::new(), VecDeque::new());
    for number in first.. {
        let send = Command::new(request::SEND_COMPACT)
            .with_header(&header)
            .with_body(number.to_be_bytes().repeat(100));
        in_flight.extend(connection.start(send).map(|reply| (number, reply)));
        if in_flight.len() == IN_FLIGHT || !connection.is_open() {
            let Some((number, reply)) = in_flight.pop_front() else { break };
            if let Ok(reply) = reply.await {
                assert_eq!(reply.code, response::SUCCESS, "{}", reply.remark);
                acknowledged.insert(reply.header::<SendResponse>().unwrap().queue_offset, number);
                progress.add_permits(1);
            }
        }
    }
    acknowledged
}

/// The number at each offset of a queue.
async fn read(connection: &Connection, queue_id: i32) -> Vec<u64> {
    let mut numbers = Vec::new();
    loop {
        let (queue_offset, system_flag) = (numbers.len() as i64, pull_flag::INLINE_SUBSCRIPTION);
        let pull = PullRequest {
            group: "g",
            topic: "t",
            queue_id,
            queue_offset,
            max_count: 256,
            system_flag,
            ..Default::default()
        };
        let reply = connection
            .call(Command::new(request::PULL).with_header(&pull), PATIENCE)
            .await
            .unwrap();
        let mut records = &reply.body[..];
        while !records.is_empty() {
            let record = Record::decode(&mut records).unwrap();
            let number = u64::from_be_bytes(record.body[..8].try_into().unwrap());
            assert_eq!(
                (record.queue_offset, record.body),
                (numbers.len() as u64, &number.to_be_bytes().repeat(100)[..])
            );
            numbers.push(number);
        }
        if numbers.len() as u64 == reply.header::<PullResponse>().unwrap().max_offset {
            return numbers;
        }
    }
}

#[tokio::test]
async fn twenty_kills_under_load_lose_and_reorder_nothing() {
    let data = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut acknowledged = vec![BTreeMap::new(); QUEUES as usize];
    for round in 0..21 {
        let (mut child, address) = serve(data.path(), ["sync", "async"][round % 2]).await;
        let progress = Arc::new(Semaphore::new(0));
        let mut producers = Vec::new();
        for queue in 0..QUEUES {
            producers.push(tokio::spawn(produce(
                connect(&address).await,
                queue,
                (round as u64) << 32,
                progress.clone(),
            )));
        }
        progress.acquire_many(random.u32(1..1200)).await.unwrap().forget();
        // The last round shows that a stop under load is clean.
        let signal = if round < 20 { Signal::KILL } else { Signal::TERM };
        kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), signal).unwrap();
        assert_eq!(child.wait().await.unwrap().success(), signal == Signal::TERM);
        for (all, producer) in acknowledged.iter_mut().zip(producers) {
            for (offset, number) in producer.await.unwrap() {
                assert_eq!(all.insert(offset, number), None, "offset {offset} was given out twice");
            }
        }
    }
    let (_child, address) = serve(data.path(), "sync").await;
    let connection = connect(&address).await;
    for (queue, acknowledged) in (0..).zip(acknowledged) {
        let stored = read(&connection, queue).await;
        assert!(stored.is_sorted_by(|earlier, later| earlier < later), "doubled or reordered");
        assert!(
            acknowledged
                .iter()
                .all(|(offset, number)| stored.get(*offset as usize) == Some(number)),
            "lost"
        );
    }
}
