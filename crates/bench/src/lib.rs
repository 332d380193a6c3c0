//! A load generator for any RocketMQ broker.
//!
//! All connections run on one thread, which leaves the other cores to a broker on the same machine.

mod access;
mod consumer;
mod lookup;
mod message;
mod options;
mod orders;
mod popper;
mod producer;
mod report;
mod schedule;
mod sessions;
mod stall;
mod tally;
mod target;
mod topics;

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use apogee_client::raw::Failure;
use tokio::task::{JoinSet, LocalSet};

pub use access::Access;
use consumer::Consumer;
pub use options::Options;
use options::{Load, PopOptions, PullOptions, SendOptions};
use popper::Popper;
use producer::Producer;
pub use report::Report;
use schedule::Schedule;
use sessions::Gateway;
use tally::{Fault, Tally};
use target::Target;

/// A refusal is counted and the run goes on. A broken or silent connection ends the run.
type Workers = JoinSet<Result<(), Failure>>;

/// `name_servers` are separated by semicolons. A run that fails or is dropped leaves what it has
/// counted in `report`.
pub async fn run(
    name_servers: &str,
    access: Access,
    options: &Options,
    report: &mut Report,
) -> anyhow::Result<()> {
    let target = Rc::new(Target::find(name_servers, access, options).await?);
    let load = async {
        match &options.load {
            Load::Send(load) => send(&target, load, report).await,
            Load::Pull(load) => pull(&target, load, report).await,
            Load::Pop(load) => pop(&target, load, report).await,
            Load::Lookup { count } => lookup::run(&target, *count, report).await,
            Load::Topics { count, queues } => topics::run(&target, *count, *queues, report).await,
            Load::Hold { connections, duration } => {
                hold(&target, *connections, *duration, report).await
            }
            Load::Stall { duration } => stall::run(&target, *duration, report).await,
        }
    };
    LocalSet::new().run_until(load).await
}

async fn send(target: &Rc<Target>, load: &SendOptions, report: &mut Report) -> anyhow::Result<()> {
    let queues = match load.topics.and(load.queues) {
        Some(queues) => queues,
        None => target.ensure_queues(load.queues).await?,
    };
    let run_id = fastrand::u64(..);
    let mut tails = Vec::new();
    let (pullers, gateways) = match load.children.filter(|_| load.consumers > 0) {
        Some(children) => (0, Gateway::start_all(target, load.consumers, children).await?),
        None => (load.consumers, Vec::new()),
    };
    for link in target.consumer_links(pullers, queues).await? {
        let end = target.offsets(tails.len() as i32).await?.end;
        tails.push((link, end));
    }
    let mut streams = Vec::new();
    for _ in 0..load.producers {
        streams.push(target.dial().await?);
    }

    let start = Instant::now();
    let schedule = Rc::new(Schedule::start(start, load));
    let template = Rc::new(message::Template::new(&target.names, run_id, queues, load));
    let (sent, received) = (Tally::new(start)?, Tally::new(start)?);
    report.add("sent", &sent);
    if load.consumers > 0 {
        report.add("received", &received);
    }
    let mut workers = Workers::new();
    for (queue_id, (link, offset)) in (0..).zip(tails) {
        let consumer = Consumer { target: target.clone(), link, queue_id, tally: received.clone() };
        workers.spawn_local(consumer.follow(offset, run_id, start));
    }
    for gateway in gateways {
        workers.spawn_local(gateway.follow(received.clone(), run_id, start));
    }
    let consumers = workers.len();
    for stream in streams {
        let (schedule, template, tally) = (schedule.clone(), template.clone(), sent.clone());
        let (access, window) = (target.access.clone(), load.in_flight as usize);
        let producer = Producer { schedule, template, tally, access, window };
        workers.spawn_local(producer.run(stream, target.timeout));
    }
    supervise(&mut workers, consumers, report).await.inspect_err(|_| {
        let answered = sent.counts().messages + sent.counts().errors();
        sent.fail(Fault::Unanswered, schedule.taken() - answered);
    })?;
    if consumers > 0 {
        let last_due = start + template.delivery(start.elapsed());
        await_delivery(&sent, &received, last_due, target.timeout).await?;
    }
    Ok(())
}

async fn pull(target: &Rc<Target>, load: &PullOptions, report: &mut Report) -> anyhow::Result<()> {
    let backlogs = target.backlogs(load.consumers, load.queues).await?;
    let start = Instant::now();
    let repeat_until = load.duration.map(|duration| start + duration);
    let pulled = Tally::new(start)?;
    report.add("pulled", &pulled);
    let mut workers = Workers::new();
    for (queue_id, (link, offsets)) in (0..).zip(backlogs) {
        let consumer = Consumer { target: target.clone(), link, queue_id, tally: pulled.clone() };
        workers.spawn_local(consumer.read_backlog(offsets, repeat_until));
    }
    supervise(&mut workers, 0, report).await
}

async fn pop(target: &Rc<Target>, load: &PopOptions, report: &mut Report) -> anyhow::Result<()> {
    let backlogs = target.backlogs(load.consumers, None).await?;
    let start = Instant::now();
    let (popped, mut workers) = (Tally::new(start)?, Workers::new());
    report.add("popped", &popped);
    for (queue_id, (link, offsets)) in (0..).zip(backlogs) {
        let (target, tally) = (target.clone(), popped.clone());
        let popper = Popper { target, link, queue_id, is_ordered: load.ordered, tally };
        workers.spawn_local(popper.drain(offsets, load.duration.map(|duration| start + duration)));
    }
    supervise(&mut workers, 0, report).await
}

async fn hold(
    target: &Rc<Target>,
    connections: u32,
    duration: Duration,
    report: &mut Report,
) -> anyhow::Result<()> {
    let mut ends = Vec::new();
    for queue_id in 0..target.ensure_queues(None).await? as i32 {
        ends.push((queue_id, target.offsets(queue_id).await?.end));
    }
    // All connect first, so that the pulls overlap however long that takes.
    let mut links = Vec::new();
    for _ in 0..connections {
        links.push(target.link().await?);
    }
    let held = Tally::new(Instant::now())?;
    report.add("held", &held);
    let mut workers = Workers::new();
    for (link, (queue_id, end)) in links.into_iter().zip(ends.into_iter().cycle()) {
        let consumer = Consumer { target: target.clone(), link, queue_id, tally: held.clone() };
        workers.spawn_local(consumer.hold(end, duration));
    }
    supervise(&mut workers, 0, report).await
}

/// Shows progress each second, until only the workers that never finish are left.
async fn supervise(workers: &mut Workers, endless: usize, report: &Report) -> anyhow::Result<()> {
    let period = Duration::from_secs(1);
    let mut seconds = tokio::time::interval_at((Instant::now() + period).into(), period);
    let mut progress = report.progress();
    while workers.len() > endless {
        tokio::select! {
            Some(outcome) = workers.join_next() => outcome?.context("the run ended early")?,
            _ = seconds.tick() => progress.show(),
        }
    }
    Ok(())
}

/// Waits for as long as consumers keep catching up with the confirmed sends.
async fn await_delivery(
    sent: &Tally,
    received: &Tally,
    last_due: Instant,
    timeout: Duration,
) -> anyhow::Result<()> {
    let all_due = last_due.max(Instant::now());
    let missing = || sent.counts().messages.saturating_sub(received.counts().messages);
    while let missing @ 1.. = missing() {
        if received.counts().latest.max(all_due).elapsed() > timeout {
            received.fail(Fault::Missing, missing);
            bail!("{missing} confirmed messages did not arrive");
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}
