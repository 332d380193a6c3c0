//! `apogee cluster stop-writes` and `allow-writes`
//!
//! They change topics, and not `brokerPermission`. With that, Apache also refuses the messages that
//! consumers send back, and some clients take the refusal for success.

use anyhow::{Context, Result, ensure};
use apogee_client::{Client, raw};
use apogee_protocol::body::TopicConfig;
use apogee_protocol::body::permission::WRITE;
use clap::Args;
use serde_json::json;

use super::broker::{Broker, gather, is_for_producers};
use crate::output::Consent;
use crate::session::Globals;

#[derive(Args)]
pub struct Topics {
    /// The broker's name.
    broker: String,
    /// Only this topic. May be repeated.
    #[arg(long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
}

#[derive(Args)]
#[command(after_help = "Consumers go on, with their retries. Timers still fire, and transactions \
can be decided. It asks first if a topic would be left with no broker that takes its sends.")]
pub struct Stop {
    #[command(flatten)]
    topics: Topics,
    #[command(flatten)]
    consent: Consent,
}

pub fn stop(globals: &Globals, Stop { topics, consent }: &Stop) -> Result<()> {
    globals.with_client(async |client| {
        let broker = Broker::find(client, &topics.broker, globals.timeout).await?;
        let mut topics = topics.of(&broker).await?;
        topics.retain(|topic| topic.perm & WRITE != 0);
        let stranded = gather(topics.iter().map(async |topic| {
            let is_served = is_writable_elsewhere(client, &broker, &topic.topic_name).await?;
            Ok((!is_served).then_some(&*topic.topic_name))
        }));
        let stranded = Vec::from_iter(stranded.await?.into_iter().flatten()).join(", ");
        if !stranded.is_empty() {
            consent.ask(&format!("leave no broker that takes sends to {stranded}"))?;
        }
        set(globals, &broker, &topics, false).await
    })
}

pub fn allow(globals: &Globals, topics: &Topics) -> Result<()> {
    globals.with_client(async |client| {
        let broker = Broker::find(client, &topics.broker, globals.timeout).await?;
        check_open(&broker)?;
        let mut topics = topics.of(&broker).await?;
        topics.retain(|topic| topic.perm & WRITE == 0);
        set(globals, &broker, &topics, true).await
    })
}

pub fn check_open(broker: &Broker) -> Result<()> {
    ensure!(
        !broker.is_closed(),
        "{} is closed as a whole; open it with `mqadmin updateBrokerConfig -b {} -k brokerPermission -v 6`",
        broker.name,
        broker.link().address()
    );
    Ok(())
}

impl Topics {
    async fn of(&self, broker: &Broker) -> Result<Vec<TopicConfig>> {
        let mut all = broker.topics().await?;
        all.retain(|topic, _| is_for_producers(topic));
        if self.topics.is_empty() {
            return Ok(all.into_values().collect());
        }
        let named = self.topics.iter().map(|topic| {
            all.get(topic).cloned().with_context(|| format!("{} has no topic {topic}", broker.name))
        });
        named.collect()
    }
}

async fn is_writable_elsewhere(client: &Client, broker: &Broker, topic: &str) -> Result<bool> {
    let queues = raw::route(client, topic).await?.unwrap_or_default().queue_datas;
    let mut others = queues.iter().filter(|it| it.broker_name != broker.name);
    Ok(others.any(|it| it.perm & WRITE != 0 && it.write_queue_nums > 0))
}

async fn set(
    globals: &Globals,
    broker: &Broker,
    topics: &[TopicConfig],
    writable: bool,
) -> Result<()> {
    let state = if writable { "writable" } else { "read-only" };
    for topic in topics {
        let (name, permission) = (&topic.topic_name, topic.perm ^ WRITE);
        broker.set_permission(topic, permission).await.with_context(|| format!("topic {name}"))?;
        // A reader that has gone away is no reason to stop half way.
        _ = globals.output.print(
            format!("{name} is {state} on {}", broker.name),
            || json!({ "broker": broker.name, "topic": name, "writable": writable }),
        );
    }
    if topics.is_empty() {
        eprintln!("nothing to change: all are {state}");
    }
    Ok(())
}
