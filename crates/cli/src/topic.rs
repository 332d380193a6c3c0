//! `apogee topic`

use std::time::Duration;

use apogee_client::admin::Topic;
use clap::{Args, Subcommand};
use serde_json::json;

use crate::session::Globals;

#[derive(Subcommand)]
pub enum Command {
    /// Create a topic on every broker, or change it if it exists.
    Create(Create),
}

#[derive(Args)]
pub struct Create {
    /// The topic's name: letters, digits and the signs _ - % |
    topic: String,
    /// The number of queues on each broker [default: as many as it has, or 8].
    #[arg(long, value_name = "COUNT")]
    queues: Option<u32>,
    /// Only on the brokers of this cluster.
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Store a message once if it is sent again within this time, with the same id and body.
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    dedup_window: Option<Duration>,
    /// End that window early, once it holds this many messages.
    #[arg(long, value_name = "COUNT", requires = "dedup_window")]
    dedup_entries: Option<u64>,
}

pub fn run(globals: &Globals, command: &Command) -> anyhow::Result<()> {
    let Command::Create(options) = command;
    let name = &options.topic;
    let mut topic = options.queues.into_iter().fold(Topic::new(name), Topic::queues);
    topic = options.cluster.iter().fold(topic, Topic::cluster);
    topic = options.dedup_window.into_iter().fold(topic, Topic::dedup_window);
    topic = options.dedup_entries.into_iter().fold(topic, Topic::dedup_entries);
    globals.with_client(async |client| {
        let brokers = client.admin().create_topic(topic).await?;
        let text = format!("{name} is on {}", brokers.join(", "));
        let json = || json!({ "topic": name, "brokers": brokers });
        Ok(globals.output.print(text, json)?)
    })
}
