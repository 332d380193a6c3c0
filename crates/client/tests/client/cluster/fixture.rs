//! Writes the data directories with which `crates/node/tests/tools/fixture` holds the format.

use std::time::Duration;

use apogee_client::admin::{Group, Redrive, Topic};
use apogee_client::offsets::MemoryStore;
use apogee_client::{Decision, Filter, Message, Position, Queue};

use super::*;
use crate::support::{SECOND, Seen};

#[tokio::test]
#[ignore = "writes crates/node/tests/format-2-cluster, which must not change once it is released"]
async fn write() {
    let mut site = Site::start(&["heir", "retiring"]).await;
    let admin = site.admin();
    let key = KeyRequest { namespace: "n", key: "k" };
    let put = Command::new(request::PUT_KEY_VALUE).with_header(&key);
    site.name_server().await.call(put.with_header(&KeyValue { value: "v" })).await.unwrap();
    for topic in [Topic::new("t"), Topic::new("brief").retention(SECOND)] {
        admin.create_topic(topic.queues(1).broker("retiring")).await.unwrap();
    }
    let send = async |message| site.producer.send(message).await.unwrap();
    let pop = async |group: &str, topic: &str| site.pop_first(group, topic).await;
    // An ordered group passes a shift, and a broadcasting member leaves before it.
    admin.create_topic(Topic::new("moved").queues(1).broker("heir")).await.unwrap();
    send(Message::new("moved", "0")).await;
    let (seen, offsets) = (Seen::default(), MemoryStore::default());
    let listener = site.client.push_consumer("listeners").broadcast().offset_store(offsets);
    let listener = listener.subscribe("moved", Filter::all()).start_from(Position::Earliest);
    let listener = listener.start(seen.handler()).await.unwrap();
    seen.wait_for(0..1).await;
    listener.drain().await.unwrap();
    let plan = admin.plan_spread("retiring").await.unwrap().only(&["moved".into()]).unwrap();
    admin.spread(&plan).await.unwrap();
    let ordered = site.client.push_consumer("ordered").orderly().subscribe("moved", Filter::all());
    let ordered = ordered.start_from(Position::Earliest).start(seen.handler()).await.unwrap();
    tokio::time::sleep(45 * SECOND).await;
    ordered.drain().await.unwrap();

    // Only a lease keeps the first, so the heir skips the second.
    for body in ["leased", "expired"] {
        send(Message::new("brief", body)).await;
    }
    pop("late", "brief").await.0.retry_after(SECOND).await.unwrap();
    let first = async || admin.describe_topic("brief").await.unwrap().queues[0].first;
    until("the expiry", async || (first().await == 2).then_some(())).await;

    send(Message::new("t", "first")).await;
    for group in ["failing", "stuck"] {
        pop(group, "t").await.0.dead_letter().await.unwrap();
    }
    assert_eq!(admin.redrive("failing", &Redrive::new(), |_| {}).await.unwrap(), 1);
    send(Message::new("t", "timer").deliver_after(Duration::from_hours(24))).await;
    let undecided = site.client.transactional_producer("billing", |_| async { Decision::Unknown });
    let undecided = undecided.start().await.unwrap();
    drop(undecided.prepare(Message::new("t", "half")).await.unwrap());
    admin.create_topic(Topic::new("chat").queues(1).broker("retiring")).await.unwrap();
    send(Message::new("chat", "hello").child("ann")).await;
    admin.create_topic(Topic::new("split").queues(1)).await.unwrap();
    for broker in ["retiring", "heir"] {
        send(Message::new("split", broker).child("bob").queue(Queue::new("split", broker, 0)))
            .await;
    }
    site.commit_by_name("heir", ("puller", "%LMQ%$split$bob"), 1).await;
    let (mut held, _popper) = site.retire_past_the_close("retiring", "%DLQ%stuck").await;
    held.extend(Duration::from_hours(1)).await.unwrap();
    until("all else to move", async || {
        let left = admin.retirement("retiring").await.unwrap();
        ((left.topics, left.timers, left.transactions) == (1, 0, 0)).then_some(())
    })
    .await;
    admin.create_group(Group::new("last")).await.unwrap();

    for broker in ["retiring", "heir"] {
        site.stop(broker).await;
        let target = Path::new(env!("CARGO_MANIFEST_DIR")).join("../node/tests/format-2-cluster");
        site.back_up(broker, &target.join(broker));
    }
}
