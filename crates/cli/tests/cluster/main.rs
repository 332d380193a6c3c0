//! Faults in a group of real processes under load. `interop/cluster/run` adds Apache's Java client.
//!
//! `FAULTS` says how many, and `SEED` in which order; each kind comes once before any comes again.
//! `ONLY=KillLeader` repeats one kind, and `SHARED_ADDRESS=no` does without the load balancer.
#![cfg(test)]

mod history;
mod load;
mod machines;
mod wires;

use std::sync::Arc;
use std::time::{Duration, Instant};

use apogee_client::admin::Topic;
use apogee_client::{Client, raw::Link};
use apogee_protocol::header::{PullRequest, pull_flag};
use history::{Content, History};
use load::Load;
use machines::{Machines, NODES, PATIENCE, until};
use rustix::process::Signal;
use tokio::time::sleep;

const QUEUES: u32 = 4;

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillLeader,
    KillAny,
    KillAll,
    StopLeader,
    Pause,
    Partition,
    OneWayPartition,
    Wipe,
    RemoveAndAdd,
    TransferLeader,
}

const FAULTS: [Fault; 10] = {
    use Fault::*;
    [
        KillLeader,
        KillAny,
        KillAll,
        StopLeader,
        Pause,
        Partition,
        OneWayPartition,
        Wipe,
        RemoveAndAdd,
        TransferLeader,
    ]
};

fn setting<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}

async fn strike(machines: &mut Machines, fault: Fault, leader: usize, random: &mut fastrand::Rng) {
    let any = random.usize(1..=NODES.len());
    let victim = if random.u32(..3) > 0 { leader } else { any };
    let insist = async |command: String| {
        until(&command, async || machines.command(&command).await.ok()).await
    };
    match fault {
        Fault::KillLeader => machines.end(leader, Signal::KILL).await,
        Fault::KillAny => machines.end(any, Signal::KILL).await,
        Fault::KillAll => {
            for node in NODES {
                machines.end(node, Signal::KILL).await;
            }
        }
        Fault::StopLeader => machines.end(leader, Signal::TERM).await,
        Fault::Pause => machines.signal(victim, Signal::STOP),
        Fault::Partition => {
            machines.wires.block(NODES.into_iter().flat_map(|it| [(victim, it), (it, victim)]))
        }
        Fault::OneWayPartition => {
            let is_outward = random.bool();
            machines
                .wires
                .block(NODES.map(|it| if is_outward { (victim, it) } else { (it, victim) }));
        }
        Fault::Wipe => {
            machines.end(victim, Signal::KILL).await;
            machines.wipe(victim);
        }
        Fault::RemoveAndAdd => {
            // A removal whose answer got lost may still have happened.
            let _ = machines.command(&format!("cluster remove-replica {victim} --yes")).await;
            insist(format!(
                "cluster add-replica {victim} 127.0.0.1:{}",
                machines.peer_port(victim)
            ))
            .await;
        }
        Fault::TransferLeader => {
            drop(insist(format!("cluster transfer-leader {}", leader % NODES.len() + 1)).await)
        }
    }
}

/// A pull that brings no offset is served by the replica that gets it.
async fn read(link: &Link, topic: &str) -> Option<Content> {
    let mut content = Content::new();
    for queue in 0..QUEUES {
        let system_flag = pull_flag::INLINE_SUBSCRIPTION;
        let mut pull = PullRequest {
            group: "rust",
            topic,
            queue_id: queue as i32,
            max_count: 256,
            system_flag,
            ..Default::default()
        };
        loop {
            let pulled = link.pull(&pull).within(PATIENCE).await.ok()?;
            assert!(!pulled.moved, "{topic} has lost its start");
            for record in pulled.records().map(Result::unwrap) {
                assert_eq!(record.queue_offset, pull.queue_offset as u64, "a gap in {topic}");
                let body = String::from_utf8(record.body.into()).unwrap();
                content.insert((queue, record.queue_offset), (record.physical_offset, body));
                pull.queue_offset += 1;
            }
            if pulled.body.is_empty() {
                break;
            }
        }
    }
    Some(content)
}

async fn agreed(machines: &Machines, topic: &str) -> Content {
    until(&format!("the replicas to agree on {topic}"), async || {
        let mut contents = Vec::new();
        for node in NODES {
            contents.push(read(&machines.link(node).await?, topic).await?);
        }
        contents.dedup();
        contents.pop().filter(|_| contents.is_empty())
    })
    .await
}

#[tokio::test]
async fn a_group_under_load_survives_every_kind_of_fault() {
    let (count, mut random) = (
        setting("FAULTS").unwrap_or(FAULTS.len()),
        fastrand::Rng::with_seed(setting("SEED").unwrap_or(1)),
    );
    let has_shared_address = setting::<String>("SHARED_ADDRESS").is_none_or(|wish| wish != "no");
    // The limit is only there for the small segments that come with it.
    let mut machines =
        Machines::start(has_shared_address, if count > 50 { "256MiB" } else { "96MiB" }).await;
    let admin = Client::builder(machines.name_servers())
        .request_timeout(PATIENCE)
        .connect()
        .await
        .unwrap()
        .admin();
    for topic in [
        Topic::new("orders"),
        Topic::new("charges"),
        Topic::new("brief").attribute("retention", "2s"),
    ] {
        until("a topic", async || admin.create_topic(topic.clone().queues(QUEUES)).await.ok())
            .await;
    }
    let history = Arc::<History>::default();
    let mut load = Load::start(&machines.name_servers(), &history).await;
    let resumed = async |since: Instant, client| {
        until("progress", async || history.resumed(client, since)).await
    };
    for client in load.clients() {
        resumed(Instant::now(), client).await;
    }

    let only: Option<String> = setting("ONLY");
    let kinds: Vec<_> = FAULTS
        .into_iter()
        .filter(|it| only.as_ref().is_none_or(|only| *only == format!("{it:?}")))
        .collect();
    let mut deck = Vec::new();
    for number in 1..=count {
        if deck.is_empty() {
            deck.clone_from(&kinds);
            random.shuffle(&mut deck);
        }
        let (fault, leader) = (deck.pop().unwrap(), machines.settle().await);
        strike(&mut machines, fault, leader, &mut random).await;
        print!("fault {number}, {fault:?}");
        if only.is_some() {
            // An answer that was on its way at the fault is no sign of recovery.
            let in_flight = Duration::from_millis(100);
            let since = Instant::now() + in_flight;
            for client in load.clients() {
                let [sends, consumes] = resumed(since, client).await.map(|wait| wait + in_flight);
                print!("; {client} sends after {sends:.1?} and consumes after {consumes:.1?}");
            }
        }
        println!();
        sleep(Duration::from_millis(random.u64(0..4000))).await;
        machines.wires.heal();
        for node in NODES {
            machines.run(node);
            machines.signal(node, Signal::CONT);
        }
        machines.settle().await;
        resumed(Instant::now(), "rust").await;
    }

    for client in load.clients() {
        resumed(Instant::now(), client).await;
    }
    load.stop_producing(&history).await;
    for client in load.clients() {
        until("the consumers", async || history.has_consumed_all(client).then_some(())).await;
    }
    until("every commit", async || {
        history.has_all_commits(&agreed(&machines, "charges").await).then_some(())
    })
    .await;
    history.check(&agreed(&machines, "orders").await, load.clients());
    let status = machines.command("cluster status").await.unwrap();
    assert_eq!(
        (status.matches("leader").count(), status.matches("follower").count()),
        (1, 2),
        "{status}"
    );
    assert_eq!(machines.count_in_logs("is damaged"), 0);
    println!(
        "{} orders acknowledged; {} tenures, {} truncations, {} copies of the log",
        history.count_acknowledged(),
        machines.count_in_logs("leading the group"),
        machines.count_in_logs("did not commit"),
        machines.count_in_logs("took over a copy"),
    );
    let _ = load.client.clone().close().await;
    drop(load);
    machines.finish().await;
}
