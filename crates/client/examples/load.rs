//! The Rust side of `bench/client`, which says how it is used. Needs Linux.
//!
//!     load send|consume TOPIC MESSAGES ROUNDS

use std::collections::VecDeque;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use apogee_client::{Client, ClientBuilder, Filter, Message, Position};
use bytes::Bytes;
use tokio::sync::Notify;

const BODY_BYTES: usize = 1024;
const SENDS_IN_FLIGHT: usize = 256;
/// The unit of the times in `/proc`.
const TICK_MICROSECONDS: f64 = 10_000.0;

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

#[tokio::main]
async fn main() -> Outcome {
    // On a worker, as a service's tasks are, rather than on the thread that waits for them.
    tokio::spawn(run()).await?
}

async fn run() -> Outcome {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [load, topic, messages, rounds] = &arguments[..] else {
        return Err("usage: load send|consume TOPIC MESSAGES ROUNDS".into());
    };
    let messages: u64 = messages.parse()?;
    let client = ClientBuilder::from_env().connect().await?;
    for round in 0..rounds.parse()? {
        let (began, cpu_before) = (Instant::now(), cpu_microseconds()?);
        match &**load {
            "send" => send(&client, topic, messages).await?,
            _ => consume(&client, topic, messages, round).await?,
        }
        let cpu = (cpu_microseconds()? - cpu_before) / messages as f64;
        let rate = messages as f64 / began.elapsed().as_secs_f64();
        println!("{cpu:.2} {rate:.0} {}", peak_resident_kibibytes()?);
    }
    Ok(client.close().await?)
}

async fn send(client: &Client, topic: &str, messages: u64) -> Outcome {
    let producer = client.producer().timeout(std::time::Duration::from_secs(30)).start().await?;
    let (body, mut pending) = (Bytes::from(vec![b'x'; BODY_BYTES]), VecDeque::new());
    for number in 0..messages {
        if pending.len() == SENDS_IN_FLIGHT
            && let Some(oldest) = pending.pop_front()
        {
            oldest.await?;
        }
        let message = Message::new(topic, body.clone()).tag("tag").key(number.to_string());
        pending.push_back(producer.enqueue(message).await?);
    }
    for send in pending {
        send.await?;
    }
    Ok(())
}

async fn consume(client: &Client, topic: &str, messages: u64, round: u32) -> Outcome {
    let (bytes, done) = (Arc::new(AtomicU64::new(0)), Arc::new(Notify::new()));
    let finished = done.clone();
    let consumer = client
        .push_consumer(format!("rust-{}-{round}", std::process::id()))
        .subscribe(topic, Filter::all())
        .start_from(Position::Earliest)
        .start(move |message| {
            let length = message.body().len() as u64;
            if bytes.fetch_add(length, Ordering::Relaxed) + length == messages * BODY_BYTES as u64 {
                finished.notify_one();
            }
            async { Ok(()) }
        })
        .await?;
    done.notified().await;
    Ok(consumer.drain().await?)
}

fn cpu_microseconds() -> Outcome<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? * TICK_MICROSECONDS)
}

fn peak_resident_kibibytes() -> Outcome<String> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let mut words = status.split_whitespace().skip_while(|word| *word != "VmHWM:");
    Ok(words.nth(1).ok_or("no VmHWM")?.to_owned())
}
