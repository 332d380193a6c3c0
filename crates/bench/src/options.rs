use std::time::{Duration, SystemTime};

use clap::{Args, Subcommand, value_parser};

use super::message::STAMP_BYTES;

const EXAMPLES: &str = "\
Examples:
  apogee bench send --producers 4 --in-flight 256     the highest rate
  apogee bench send --rate 10000 --consumers 2        latency from send to receive
  apogee bench send --delay 2s --consumers 2          how late timers fire
  apogee bench pull                                   read back what was sent";

/// Leaves room for a header in the largest frame. Brokers usually stop at 4 MiB.
const SIZE_MAX: i64 = 15 << 20;
const DURATION_MAX: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    #[command(subcommand)]
    pub(crate) load: Load,
    /// The topic to use. Its messages stay after the run.
    #[arg(long, global = true, default_value = "apogee-bench")]
    pub(crate) topic: String,
    /// The producer and consumer group.
    #[arg(long, global = true, default_value = "apogee-bench")]
    pub(crate) group: String,
    /// The broker to load [default: the first by name].
    #[arg(long, global = true)]
    pub(crate) broker_name: Option<String>,
    /// End the run if a connection waits this long with no response.
    #[arg(long, global = true, default_value = "10s", value_parser = duration)]
    pub(crate) stall_timeout: Duration,
}

#[derive(Subcommand)]
pub(crate) enum Load {
    /// Send messages, and with --consumers receive them as they arrive.
    Send(SendOptions),
    /// Read the topic's backlog, 32 messages at a time.
    Pull(PullOptions),
    /// Pop the topic's backlog, 32 messages at a time, and acknowledge each. Give it a new --group.
    Pop(PopOptions),
    /// Find random messages of the backlog by key, by id and by time, one request at a time.
    Lookup {
        /// Messages to find.
        #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
        count: u32,
    },
    /// Create the topics TOPIC-0, TOPIC-1 and so on, and time the first and last tenth.
    Topics {
        /// Topics to create. Any that exist are overwritten.
        #[arg(long, value_parser = value_parser!(u32).range(10..))]
        count: u32,
        /// Queues in each.
        #[arg(long, default_value_t = 16, value_parser = value_parser!(u32).range(1..=65_536))]
        queues: u32,
    },
    /// Open many connections, and hold one pull on each at the end of an idle topic.
    Hold {
        /// Connections to open.
        #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
        connections: u32,
        /// How long each pull is held.
        #[arg(long, default_value = "10s", value_parser = duration)]
        duration: Duration,
    },
    /// Keep asking for the backlog on one connection, and never read a response.
    Stall {
        /// How long the connection stays open.
        #[arg(long, default_value = "10s", value_parser = duration)]
        duration: Duration,
    },
}

#[derive(Args)]
#[cfg_attr(test, derive(Default))]
pub(crate) struct SendOptions {
    /// Connections that send.
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(1..))]
    pub producers: u32,
    /// Unanswered requests allowed on each connection.
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u32).range(1..))]
    pub in_flight: u32,
    /// Bytes in each body.
    #[arg(long, default_value_t = 1024, value_parser = value_parser!(u32).range(STAMP_BYTES as i64..=SIZE_MAX))]
    pub size: u32,
    /// Fill bodies with made-up orders in JSON, in place of noise.
    #[arg(long)]
    pub orders: bool,
    /// Queues to send to in turn [default: all of the topic's, or 16 for a new topic].
    #[arg(long, value_parser = value_parser!(u32).range(1..=65_536))]
    pub queues: Option<u32>,
    /// Stop after this long [default: 10s, unless --count is given].
    #[arg(long, value_parser = duration)]
    pub duration: Option<Duration>,
    /// Stop after this many requests.
    #[arg(long, value_parser = value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Messages a second, over all producers. Latency then counts from when each message was due,
    /// and a broker that falls behind makes the run longer.
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
    /// Connections that receive the messages meanwhile.
    #[arg(long, default_value_t = 0)]
    pub consumers: u32,
    /// Send in turn to this many topics that `bench topics` made, with --queues each.
    #[arg(long, requires = "queues", conflicts_with = "consumers", value_parser = value_parser!(u32).range(1..))]
    pub topics: Option<u32>,
    /// Spread the messages over this many children of the topic, in a scattered order. Consumers are
    /// then lite consumers that divide those.
    #[arg(long, conflicts_with = "topics", value_parser = value_parser!(u32).range(1..=2_000_000_000))]
    pub children: Option<u32>,
    /// Give the messages this many order keys, in a scattered order. Each key stays on one queue.
    #[arg(long, conflicts_with_all = ["topics", "children"], value_parser = value_parser!(u32).range(1..=2_000_000_000))]
    pub order_keys: Option<u32>,
    /// Schedule each message for this much later. Consumers then measure how late it arrives.
    #[arg(long, value_parser = duration)]
    pub delay: Option<Duration>,
    /// Schedule all messages for one instant, such as 2030-01-31T12:00:00Z.
    #[arg(long, value_name = "TIME", conflicts_with = "delay", value_parser = humantime::parse_rfc3339)]
    pub deliver_at: Option<SystemTime>,
}

#[derive(Args)]
pub(crate) struct PullOptions {
    /// Connections that share the queues. Each queue has one pull in flight.
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(1..))]
    pub consumers: u32,
    /// Read only this many of the queues [default: all].
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    pub queues: Option<u32>,
    /// Read for this long, starting over at the end [default: read everything once].
    #[arg(long, value_parser = duration)]
    pub duration: Option<Duration>,
}

#[derive(Args)]
pub(crate) struct PopOptions {
    /// Connections that share the queues. Each queue has one batch out.
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(1..))]
    pub consumers: u32,
    /// Pop in order, as a FIFO consumer does.
    #[arg(long)]
    pub ordered: bool,
    /// Stop after this long [default: at the end of the backlog].
    #[arg(long, value_parser = duration)]
    pub duration: Option<Duration>,
}

fn duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    anyhow::ensure!(!duration.is_zero() && duration <= DURATION_MAX, "must be from 1ns to 365days");
    Ok(duration)
}
