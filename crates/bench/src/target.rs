//! The broker and topic under load: finding them, and connecting.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use apogee_client::raw::Link;
use apogee_protocol::body::MASTER_ID;
use apogee_protocol::code::response;
use apogee_protocol::header::{PullRequest, pull_flag};
use apogee_protocol::name;
use apogee_remoting::Stream;

use super::{Access, Options};

const NEW_TOPIC_QUEUES: u32 = 16;
/// The Java client's default, and the most that Apache's broker returns.
const MESSAGES_PER_PULL: u64 = 32;

#[cfg_attr(test, derive(Default))]
pub struct Names {
    pub broker: String,
    pub topic: String,
    pub group: String,
}

pub struct Target {
    pub names: Names,
    /// How many the topic had on this broker before the run, if it was there.
    pub queues: Option<u32>,
    pub timeout: Duration,
    pub broker: Link,
    pub access: Access,
}

impl Target {
    pub async fn find(
        name_servers: &str,
        access: Access,
        options: &Options,
    ) -> anyhow::Result<Self> {
        name::check_topic(&options.topic)?;
        name::check_group(&options.group)?;
        let timeout = options.stall_timeout;
        let name_server = connect_to_any(name_servers, &access, timeout).await?;
        let brokers = name_server.cluster_info().within(timeout).await?.broker_addr_table;
        let (broker_name, address) = brokers
            .into_iter()
            .filter(|(name, _)| options.broker_name.as_ref().is_none_or(|wanted| wanted == name))
            .find_map(|(name, mut broker)| Some((name, broker.broker_addrs.remove(&MASTER_ID)?)))
            .with_context(|| format!("{} knows no such broker", name_server.address()))?;
        let queues = match name_server.route(&options.topic).within(timeout).await {
            Ok(route) => (route.queue_datas.iter())
                .find(|queues| queues.broker_name == broker_name)
                .map(|queues| queues.read_queue_nums.min(queues.write_queue_nums)),
            Err(failure) if failure.code() == Some(response::TOPIC_NOT_EXIST) => None,
            Err(failure) => return Err(failure).context("cannot look the topic up"),
        };
        let broker = access.link(&address, timeout).await?;
        let (topic, group) = (options.topic.clone(), options.group.clone());
        Ok(Self {
            names: Names { broker: broker_name, topic, group },
            queues,
            timeout,
            broker,
            access,
        })
    }

    /// Returns how many queues to use. A topic that exists is never changed: it may be in use.
    pub async fn ensure_queues(&self, wanted: Option<u32>) -> anyhow::Result<u32> {
        if let Some(present) = self.queues {
            let queues = wanted.unwrap_or(present);
            ensure!(
                (1..=present).contains(&queues),
                "topic {} has {present} queues: name a new one with --topic",
                self.names.topic
            );
            return Ok(queues);
        }
        let queues = wanted.unwrap_or(NEW_TOPIC_QUEUES);
        let created = self.broker.create_topic(&self.names.topic, queues, None);
        created.within(self.timeout).await.context("cannot create the topic")?;
        Ok(queues)
    }

    /// How many queues hold the backlog.
    pub fn filled_queues(&self) -> anyhow::Result<u32> {
        self.queues
            .filter(|queues| *queues > 0)
            .context("no such topic: fill it with `apogee bench send`")
    }

    pub fn pull_request(
        &self,
        queue_id: i32,
        offsets: Range<u64>,
        hold: Duration,
    ) -> PullRequest<'_> {
        let may_hold = if hold.is_zero() { 0 } else { pull_flag::MAY_HOLD };
        PullRequest {
            group: &self.names.group,
            topic: &self.names.topic,
            queue_id,
            queue_offset: offsets.start as i64,
            max_count: MESSAGES_PER_PULL.min(offsets.end - offsets.start) as i32,
            system_flag: pull_flag::INLINE_SUBSCRIPTION | may_hold,
            hold_millis: hold.as_millis() as i64,
            expression: Some("*"),
            expression_type: Some("TAG"),
            ..PullRequest::default()
        }
    }

    pub async fn offsets(&self, queue_id: i32) -> anyhow::Result<Range<u64>> {
        let least = self.broker.min_offset(&self.names.topic, queue_id).within(self.timeout);
        let next = self.broker.max_offset(&self.names.topic, queue_id).within(self.timeout);
        Ok(least.await?..next.await?)
    }

    /// The offsets of each queue, or of the first so many, with a link to read them on.
    pub async fn backlogs(
        &self,
        consumers: u32,
        queues: Option<u32>,
    ) -> anyhow::Result<Vec<(Link, Range<u64>)>> {
        let queues = self.filled_queues()?.min(queues.unwrap_or(u32::MAX));
        let mut backlogs = Vec::new();
        for link in self.consumer_links(consumers, queues).await? {
            backlogs.push((link, self.offsets(backlogs.len() as i32).await?));
        }
        Ok(backlogs)
    }

    /// A link for each queue, out of this many connections; none if there are no consumers.
    pub async fn consumer_links(&self, consumers: u32, queues: u32) -> anyhow::Result<Vec<Link>> {
        ensure!(consumers <= queues, "{queues} queues are too few for {consumers} consumers");
        let mut links = Vec::new();
        for _ in 0..consumers {
            links.push(self.link().await?);
        }
        Ok(links.into_iter().cycle().take(queues as usize).collect())
    }

    pub async fn link(&self) -> anyhow::Result<Link> {
        Ok(self.access.link(self.broker.address(), self.timeout).await?)
    }

    pub async fn dial(&self) -> anyhow::Result<Stream> {
        let address = self.broker.address();
        let failure = || format!("cannot connect to {address}");
        let attempt = tokio::time::timeout(self.timeout, self.access.dial(address));
        attempt.await.with_context(failure)?.with_context(failure)
    }
}

async fn connect_to_any(
    addresses: &str,
    access: &Access,
    timeout: Duration,
) -> anyhow::Result<Link> {
    let mut failures = Vec::new();
    for address in addresses.split(';') {
        match access.link(address.trim(), timeout).await {
            Ok(link) => return Ok(link),
            Err(failure) => failures.push(failure.to_string()),
        }
    }
    bail!("no name server answers: {}", failures.join("; "))
}
