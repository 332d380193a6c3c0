//! Children that change their broker keep their order, and their groups' places.

use std::ops::Range;
use std::time::Duration;

use apogee_client::admin::{Group, RetirementStage, Topic};
use apogee_client::{LiteConsumer, Message};
use apogee_protocol::header::PutTopicRequest;
use apogee_protocol::lite::home;

use super::*;
use crate::lite::hear;
use crate::support::number;

/// The first names that are at home on these brokers, when the topic is on those that go with each.
pub fn names(homes: &[(&str, &[&str])]) -> impl Iterator<Item = String> {
    let is_at_home = move |name: &String| {
        homes.iter().all(|(own, all)| home(name, all.iter().copied()) == Some(own))
    };
    (0..).map(|number| format!("user-{number}")).filter(is_at_home)
}

impl Site {
    pub async fn with_chat(brokers: &[&str], holders: &[&str]) -> Self {
        let site = Self::start(brokers).await;
        let topic = Topic::new("chat").queues(2).attribute("message.type", "LITE");
        let topic = holders.iter().fold(topic, |topic, broker| topic.broker(*broker));
        site.admin().create_topic(topic).await.unwrap();
        for group in ["gateways", "others"] {
            site.admin().create_group(Group::new(group).bind_to("chat")).await.unwrap();
        }
        site
    }

    /// With a client of its own, which knows the routes as they are now.
    pub async fn say(&self, child: &str, numbers: Range<u32>) {
        let producer = client_as(&self.address, ADMIN).await.producer().start().await.unwrap();
        for number in numbers {
            let line = Message::new("chat", number.to_string()).child(child);
            drop(producer.enqueue(line).await.unwrap());
        }
        producer.flush().await;
    }

    pub async fn gateway(&self, group: &str, child: &str) -> LiteConsumer {
        let client = self.member(&support::unique("gateway"), 4 * MOMENT).await;
        let gateway = client.lite_consumer(group, "chat").start().await.unwrap();
        gateway.subscribe(child).await.unwrap();
        gateway
    }

    pub async fn set_permission(&self, broker: &str, permission: u32) {
        let change = format!("brokerPermission={permission}");
        let link = apogee_client::raw::master(&self.client, broker).await.unwrap();
        link.call(Command::new(request::UPDATE_BROKER_CONFIG).with_body(change)).await.unwrap();
    }

    pub async fn spread_chat(&self, broker: &str) {
        let plan = self.admin().plan_spread(broker).await.unwrap().only(&["chat".into()]).unwrap();
        self.admin().spread(&plan).await.unwrap();
    }

    /// The group gets just these, in order, and then has no lag.
    pub async fn assert_hears(&self, group: &str, child: &str, numbers: Range<u32>) {
        let gateway = self.gateway(group, child).await;
        let heard = hear(&gateway, numbers.len()).await.into_iter().map(|(.., number)| number);
        assert_eq!(Vec::from_iter(heard), Vec::from_iter(numbers), "{group} in {child}");
        let admin = client_as(&self.address, ADMIN).await.admin();
        assert_eq!(admin.describe_group(group).await.unwrap().lag, 0);
        gateway.drain().await.unwrap();
    }
}

pub async fn finish(gateway: &LiteConsumer, numbers: Range<u32>) {
    for expected in numbers {
        let line =
            until("a line", async || gateway.receive().max(1).wait(MOMENT).await.ok()?.pop());
        let line = line.await;
        assert_eq!(number(&line), expected);
        line.ack().await.unwrap();
    }
}

#[tokio::test]
async fn a_child_moves_with_its_offsets_its_places_and_its_attempts() {
    let mut site = Site::with_chat(&["a", "b"], &["b"]).await;
    site.say("ann", 0..4).await;
    // More than one page of them.
    for number in 0..2100 {
        let line = Message::new("chat", "7").child(format!("idle-{number:04}"));
        drop(site.producer.enqueue(line).await.unwrap());
    }
    site.producer.flush().await;
    let gateway = site.gateway("gateways", "ann").await;
    finish(&gateway, 0..1).await;
    let next = async || {
        until("a line", async || gateway.receive().max(1).wait(MOMENT).await.ok()?.pop()).await
    };
    next().await.retry_after(MOMENT).await.unwrap();
    let held = next().await;
    site.admin().retire("b").await.unwrap();
    assert_eq!(site.await_hindrance("group gateways").await, RetirementStage::Copying);
    held.retry_after(MOMENT).await.unwrap();
    site.await_retirement("b").await;
    site.stop("a").await;
    site.run("a").await;
    site.reconnect().await;
    site.say("ann", 4..5).await;

    let gateway = site.gateway("gateways", "ann").await;
    let line =
        until("a line", async || gateway.receive().max(1).wait(MOMENT).await.ok()?.pop()).await;
    assert_eq!((number(&line), line.offset(), line.retries()), (1, 1, 2));
    line.ack().await.unwrap();
    assert_eq!(hear(&gateway, 3).await, [2, 3, 4].map(|it| ("ann".into(), it.into(), it)));
    site.assert_hears("others", "ann", 0..5).await;
    site.assert_hears("others", "idle-2099", 7..8).await;
    assert_eq!(site.admin().children("chat", "", None, 1).await.unwrap().count, 2101);
}

#[tokio::test]
async fn a_message_that_only_a_lease_keeps_moves_too() {
    let mut site = Site::with_chat(&["a", "b"], &["b"]).await;
    site.say("ann", 0..1).await;
    let gateway = site.gateway("gateways", "ann").await;
    let line = until("a line", async || gateway.receive().wait(MOMENT).await.ok()?.pop()).await;
    line.retry_after(MOMENT).await.unwrap();
    site.admin().update_topic(Topic::new("chat").retention(Duration::from_secs(1))).await.unwrap();
    let queues = async || site.admin().describe_topic("chat").await.unwrap().queues;
    until("the expiry", async || queues().await.into_iter().find(|it| it.first == 1)).await;
    site.retire("b").await;
    site.assert_hears("gateways", "ann", 0..1).await;
}

#[tokio::test]
async fn a_child_keeps_its_order_wherever_a_retirement_sends_its_next_messages() {
    let all: &[&str] = &["a", "b", "c"];
    let mut site = Site::with_chat(all, all).await;
    // One of the two goes on at a broker that is not the heir.
    let children = ["a", "c"].map(|next| names(&[("b", all), (next, &["a", "c"])]).next().unwrap());
    for child in &children {
        site.say(child, 0..70).await;
    }
    site.retire("b").await;
    for child in &children {
        site.say(child, 70..73).await;
        site.assert_hears("gateways", child, 0..73).await;
    }
}

#[tokio::test]
async fn a_child_keeps_its_order_when_its_topic_spreads_and_when_writes_stop() {
    let site = Site::with_chat(&["a", "b"], &["a"]).await;
    let child = &names(&[("b", &["a", "b"])]).next().unwrap();
    site.say(child, 0..70).await;
    site.spread_chat("b").await;
    site.say(child, 70..140).await;
    let stop = Command::new(request::PUT_TOPIC).with_header(&PutTopicRequest {
        topic: "chat",
        default_topic: None,
        read_queues: 2,
        write_queues: 2,
        permission: 4,
        filter_type: None,
        system_flag: None,
        ordered: false,
        attributes: None,
    });
    apogee_client::raw::master(&site.client, "b").await.unwrap().call(stop).await.unwrap();
    site.say(child, 140..143).await;
    site.assert_hears("gateways", child, 0..143).await;
}

#[tokio::test]
async fn a_child_keeps_its_order_when_a_whole_broker_is_closed_to_sends() {
    let site = Site::with_chat(&["a", "b"], &["a", "b"]).await;
    let child = &names(&[("b", &["a", "b"])]).next().unwrap();
    site.say(child, 0..70).await;
    site.set_permission("b", 4).await;
    site.say(child, 70..73).await;
    site.assert_hears("gateways", child, 0..73).await;
}
