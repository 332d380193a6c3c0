//! Several brokers of real processes: what an operator sees when one fails, and a cluster of replica
//! groups that grows and shrinks under load.

mod fleet;
mod ledger;

use std::process::Stdio;
use std::time::{Duration, Instant};

use fleet::Fleet;
use ledger::{LATE_TOPICS, Ledger};
use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;
use tokio::time::sleep;

use crate::machines::{PATIENCE, until};
use crate::setting;

/// Longer than a stock client keeps a route.
const ROUTE_LIFE: Duration = Duration::from_secs(35);

async fn page(port: u16, path: &str) -> String {
    let mut stream = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    let request = format!("GET {path} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n");
    let mut text = String::new();
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut text).await.unwrap();
    text
}

#[tokio::test]
async fn every_page_tells_of_a_broker_that_hangs_or_is_gone() {
    let mut fleet = Fleet::new(&["a", "b"], 1, "a").await;
    for broker in ["a", "b"] {
        fleet.start(broker).await;
    }
    fleet.await_members(2).await;
    for command in ["topic create t --queues 1", "group create g", "produce t x"] {
        fleet.command(command).await.unwrap();
    }
    let port = fleet.http_port(("a", 1));
    let paths = ["/", "/topics", "/topics/t", "/groups", "/groups/g", "/timers", "/transactions"];
    let paths = [&paths[..], &["/dead-letters/g", "/messages?q=nothing"]].concat();
    let is_whole = async || (!page(port, "/").await.contains("This page lacks")).then_some(());
    until("a whole page", is_whole).await;

    // It stays registered, and so only its silence shows it.
    fleet.signal(("b", 1), Signal::STOP);
    let timed = |path| async move {
        let began = Instant::now();
        (path, page(port, path).await, began.elapsed())
    };
    for (path, text, took) in
        futures_util::future::join_all(paths.iter().map(|it| timed(*it))).await
    {
        println!("{path} took {took:?}");
        assert!(text.contains("This page lacks what is on <strong>b</strong>"), "{path}: {text}");
    }

    fleet.kill(("b", 1)).await;
    let is_alert = |line: &str| {
        line.contains(r#"kind="broker_down",severity="critical""#) && line.ends_with(" 1")
    };
    until("the alert", async || {
        fleet.command("doctor").await.err()?;
        page(port, "/metrics").await.lines().any(is_alert).then_some(())
    })
    .await;
    assert!(fleet.command("export").await.unwrap_err().contains("cannot reach b"));
    let overview = page(port, "/").await;
    assert!(
        overview.contains("2 brokers, 1 out of reach") && !overview.contains("Healthy"),
        "{overview}"
    );
    assert!(page(port, "/api/v1/timers").await.contains(r#""missing_brokers":["b"]"#));
    assert!(fleet.command("group list").await.unwrap().contains("0 or more"));
    assert!(fleet.command("cluster status").await.unwrap_err().contains(" down "));
    assert!(fleet.command("cluster retire b --yes").await.unwrap_err().contains("add --lost"));
    fleet.command("cluster retire b --lost --yes").await.unwrap();
    until("a whole page", is_whole).await;
    fleet.finish().await;
}

/// Runs the classes of this name for each of Apache's two clients.
fn start_programs(fleet: &Fleet, class: &str) -> Vec<Child> {
    let programs: String = setting("BROKERS_LOAD").expect("interop/cluster/brokers sets this");
    let start = |program| {
        let mut command = tokio::process::Command::new(program);
        command.env("CLASS", class).args([fleet.name_servers(), fleet.grpc_endpoint()]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
    };
    programs.split(':').map(start).collect()
}

/// The programs print what their clients are told.
fn start_load(fleet: &Fleet, ledger: &Ledger) -> Vec<Child> {
    let mut loads = start_programs(fleet, "Load");
    for load in &mut loads {
        let (mut lines, ledger) =
            (BufReader::new(load.stdout.take().unwrap()).lines(), ledger.clone());
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                ledger.note(&line);
            }
        });
    }
    loads
}

/// The programs leave work unfinished, and check what their consumers get after the retirement.
#[tokio::test]
#[ignore = "takes stock clients: interop/cluster/brokers"]
async fn stock_consumers_go_on_where_they_were_after_a_retirement() {
    let mut fleet = Fleet::new(&["a", "b"], 1, "a").await;
    for broker in ["a", "b"] {
        fleet.start(broker).await;
    }
    fleet.await_members(2).await;
    for command in [
        "topic create news --queues 1 --broker b",
        "topic create jobs --queues 1 --broker b",
        "topic create chat --queues 1 --broker b --attribute message.type=LITE",
        "group create failing",
        "group create gateways --attribute lite.bind.topic=chat",
    ] {
        until(command, async || fleet.command(command).await.ok()).await;
    }
    let (mut programs, mut outputs) = (start_programs(&fleet, "Handover"), Vec::new());
    for program in &mut programs {
        let mut lines = BufReader::new(program.stdout.take().unwrap()).lines();
        while lines.next_line().await.unwrap().expect("the program has failed") != "ready" {}
        outputs.push(lines);
    }
    let report = tokio::time::timeout(PATIENCE, fleet.command("cluster retire b --yes")).await;
    println!("{}", report.unwrap().unwrap());
    fleet.remove("b").await;
    programs.iter_mut().for_each(|program| drop(program.stdin.take()));
    for program in &mut programs {
        assert!(program.wait().await.unwrap().success());
    }
    fleet.finish().await;
}

/// Kills a node of one of these brokers, mostly its leader, and waits until its group is whole again.
async fn kill_one(fleet: &mut Fleet, brokers: &[&'static str], random: &mut fastrand::Rng) {
    let broker = random.choice(brokers).unwrap();
    let leader = fleet.settle(broker).await;
    let node = (*broker, if random.u8(..4) > 0 { leader } else { random.usize(1..=3) });
    println!("killing {node:?}, where {leader} leads");
    fleet.kill(node).await;
    sleep(Duration::from_millis(random.u64(500..3000))).await;
    fleet.run(node);
    fleet.settle(broker).await;
}

#[tokio::test]
#[ignore = "takes minutes, and stock clients: interop/cluster/brokers"]
async fn a_cluster_grows_and_shrinks_under_load_while_nodes_are_killed() {
    let random = &mut fastrand::Rng::with_seed(setting("SEED").unwrap_or(1));
    let all = ["a", "b", "c"];
    let retiree =
        all.into_iter().find(|it| setting("RETIRE") == Some(it.to_string())).unwrap_or("a");
    let stayer = if retiree == "a" { "b" } else { "a" };
    let mut fleet = Fleet::new(&all, 3, stayer).await;
    fleet.start("a").await;
    fleet.start("b").await;
    fleet.await_members(2).await;
    for command in [
        "topic create plain --queues 2",
        "topic create timers --queues 2",
        "topic create charges --queues 2",
        "topic create orders --queues 2 --attribute message.type=FIFO",
        "topic create fifo --queues 2 --attribute message.type=FIFO",
        "group create late",
    ]
    .map(String::from)
    .into_iter()
    .chain(LATE_TOPICS.map(|topic| format!("group seek late {topic} --to earliest --yes")))
    {
        until(&command, async || fleet.command(&command).await.ok()).await;
    }
    let ledger = Ledger::default();
    let mut loads = start_load(&fleet, &ledger);
    ledger.await_progress().await;
    kill_one(&mut fleet, &all[..2], random).await;

    fleet.start("c").await;
    fleet.await_members(3).await;
    let plan =
        until("the spread", async || fleet.command("cluster spread c --yes").await.ok()).await;
    println!("{plan}");
    let began = Instant::now();
    while began.elapsed() < ROUTE_LIFE {
        kill_one(&mut fleet, &all, random).await;
    }
    ledger.await_progress().await;

    // The command is interrupted, its broker loses leaders, and it is run again.
    let retire = format!("cluster retire {retiree} --yes");
    for _ in 0..4 {
        let attempt = tokio::time::timeout(
            Duration::from_millis(random.u64(300..1500)),
            fleet.command(&retire),
        );
        println!("{:?}", attempt.await);
        kill_one(&mut fleet, &[retiree, retiree, stayer, "c"], random).await;
    }
    let mut watching = tokio::spawn(fleet.command(&retire));
    while !watching.is_finished() {
        let heirs = Vec::from_iter(all.into_iter().filter(|it| *it != retiree));
        kill_one(&mut fleet, &heirs, random).await;
        assert!(began.elapsed() < 5 * PATIENCE, "the retirement does not end");
    }
    let report = (&mut watching).await.unwrap().unwrap();
    println!("{report}");
    assert!(report.contains("has retired"));
    fleet.remove(retiree).await;
    sleep(ROUTE_LIFE).await;
    ledger.await_progress().await;

    for load in &mut loads {
        drop(load.stdin.take());
    }
    ledger.check(&fleet.name_servers()).await;
    drop(loads);
    fleet.finish().await;
}
