//! Operations that change the cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use apogee_protocol::body::{self, SetRequestMode};
use apogee_protocol::code::request;
use apogee_protocol::{Command, name};
use tokio::time::{Instant, sleep};

use crate::error::check_range;
use crate::{Client, Error, ErrorKind, clock};

const QUEUES_DEFAULT: u32 = 8;
/// How often a name server is asked whether it has heard of a new topic.
const ROUTE_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Made by [`Client::admin`].
#[derive(Clone, Debug)]
pub struct Admin {
    client: Client,
}

/// A topic's settings.
///
/// ```
/// # use std::time::Duration;
/// # use apogee_client::admin::Topic;
/// let payments = Topic::new("payments").queues(4).dedup_window(Duration::from_secs(600));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Topic {
    name: String,
    queues: Option<u32>,
    cluster: Option<String>,
    attributes: BTreeMap<String, String>,
}

impl Topic {
    /// A topic on every broker, with the queues that it already has, or else eight.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), queues: None, cluster: None, attributes: BTreeMap::new() }
    }

    /// Sets the number of queues on each broker, from 1 to 65,536.
    pub fn queues(mut self, queues: u32) -> Self {
        self.queues = Some(queues);
        self
    }

    /// Puts the topic only on the brokers of this cluster.
    pub fn cluster(mut self, cluster: impl Into<String>) -> Self {
        self.cluster = Some(cluster.into());
        self
    }

    /// Stores a message once if it is sent again within this time, with the same unique key and
    /// body. Only Apogee brokers can do this.
    pub fn dedup_window(self, window: Duration) -> Self {
        let text = match window.subsec_nanos() {
            0 => format!("{}s", window.as_secs()),
            _ => format!("{}ms", clock::millis_rounded_up(window)),
        };
        self.attribute("dedup.window", text)
    }

    /// Ends the deduplication window early, once it holds this many messages.
    pub fn dedup_entries(self, entries: u64) -> Self {
        self.attribute("dedup.entries", entries.to_string())
    }

    /// Sets one of the broker's topic attributes, such as `message.type`.
    pub fn attribute(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.attributes.insert(name.into(), value.into());
        self
    }

    fn attribute_changes(&self) -> Result<String, Error> {
        let changes = self.attributes.iter().map(|(name, value)| {
            if [name, value].iter().any(|text| text.is_empty() || text.contains([',', '='])) {
                return Err(Error::invalid(format!(
                    "the attribute {name:?} is empty or has , or ="
                )));
            }
            Ok(format!("+{name}={value}"))
        });
        Ok(changes.collect::<Result<Vec<_>, _>>()?.join(","))
    }
}

/// How push consumers that are [assigned by the broker](crate::ConsumerBuilder::assigned_by_broker)
/// get a topic's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RequestMode {
    /// Each queue has one owner, which pulls it.
    Pull,
    /// Every member pops from every queue.
    Pop,
    /// Every member pops from its own queues, and from those of this many other members.
    PopSharing(u16),
}

impl Admin {
    pub(crate) fn new(client: Client) -> Self {
        Self { client }
    }

    /// Creates a topic, or changes it if it exists, and waits until it has a route.
    /// Returns the names of its brokers.
    pub async fn create_topic(&self, topic: Topic) -> Result<Vec<String>, Error> {
        let shared = &self.client.shared;
        shared.check_open()?;
        let name = shared.namespace.wrap(&topic.name);
        name::check_topic(&topic.name).and(name::check_topic(&name)).map_err(Error::of_name)?;
        let count = match topic.queues {
            Some(count) => count,
            // Fewer queues would strand messages, and any other number would move order keys.
            None => {
                let route = shared.routes.fetch(&topic.name, Duration::ZERO).await?;
                let existing = route.readable.iter().filter(|_| route.exists);
                existing.map(|queue| queue.id() + 1).max().unwrap_or(QUEUES_DEFAULT)
            }
        };
        check_range("the number of queues", count, 1..=1 << 16)?;
        let attributes = topic.attribute_changes()?;
        let known = shared.routes.fetch_cluster().await?.broker_addr_table.into_values();
        let brokers: Vec<_> = known
            .filter(|broker| topic.cluster.as_ref().is_none_or(|wanted| *wanted == broker.cluster))
            .map(|broker| broker.broker_name)
            .collect();
        if brokers.is_empty() {
            return Err(Error::unavailable("the name servers know no broker to put the topic on"));
        }
        for broker in &brokers {
            let link = shared.routes.master(broker)?.link();
            let call = link.create_topic(&name, count, Some(&attributes));
            let result = call.within(shared.request_timeout).await;
            result.map_err(|failure| Error::of_write(failure).context(broker))?;
        }
        // Apache answers before it has told the name servers.
        let deadline = Instant::now() + shared.request_timeout;
        loop {
            let route = shared.routes.fetch(&topic.name, Duration::ZERO).await?;
            let queues = route
                .readable
                .iter()
                .filter(|queue| brokers.iter().any(|broker| broker == queue.broker()));
            if queues.count() == brokers.len() * count as usize {
                return Ok(brokers);
            }
            if Instant::now() > deadline {
                let text = format!("the topic {} was created, and has no route yet", topic.name);
                return Err(Error::new(ErrorKind::TimedOut, text));
            }
            sleep(ROUTE_POLL_INTERVAL).await;
        }
    }

    /// Sets a group's mode for a topic, on each of the topic's brokers. Running consumers follow at
    /// their next rebalance.
    pub async fn set_request_mode(
        &self,
        topic: &str,
        group: &str,
        mode: RequestMode,
    ) -> Result<(), Error> {
        let shared = &self.client.shared;
        shared.check_open()?;
        let (mode, pop_share_queue_num) = match mode {
            RequestMode::Pull => (body::RequestMode::Pull, 0),
            RequestMode::Pop => (body::RequestMode::Pop, -1),
            RequestMode::PopSharing(members) => (body::RequestMode::Pop, members.into()),
        };
        let request = Command::new(request::SET_REQUEST_MODE).with_json(&SetRequestMode {
            topic: shared.namespace.wrap(topic).into_owned(),
            consumer_group: shared.registry.group_name(group)?,
            mode,
            pop_share_queue_num,
        });
        for broker in &shared.routes.existing(topic).await?.brokers {
            let call = shared.routes.master(broker)?.link().call(request.clone());
            let result = call.within(shared.request_timeout).await;
            result.map_err(|failure| Error::of_write(failure).context(broker))?;
        }
        Ok(())
    }
}
