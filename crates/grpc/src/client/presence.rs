//! What a client publishes and consumes, and telling the brokers so with a classic heartbeat.
//!
//! It is learnt from the client's settings, and also from its calls, since the Python SDK may take
//! minutes to repeat its settings after a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use apogee_protocol::body::{ConsumeType, ConsumerData, Heartbeat, ProducerData, Subscription};
use apogee_protocol::property::Kind;
use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use super::Client;
use crate::broker::GroupRules;
use crate::failure::Result;
use crate::layout::Layout;
use crate::wire::{FilterExpression, Subscribing};

/// As many as a broker registers for one connection.
const TOPICS_MAX: usize = 10_000;
/// A slow broker hears of the client with a later heartbeat.
const ANNOUNCE_TIMEOUT: Duration = Duration::from_millis(1200);
const ORDER_LIFE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Presence {
    published: BTreeSet<String>,
    consumer: Option<Consumer>,
    /// The group last asked about, how it consumes, and until when that is good.
    order: Option<(String, Manner, Instant)>,
    works_in_sequence: Option<bool>,
    /// It has made a receive, or has begun as one does that has just started.
    is_manner_known: bool,
}

#[derive(Clone)]
pub struct Manner {
    pub is_ordered: bool,
    /// Of a lite group.
    pub parent: Option<String>,
}

struct Consumer {
    group: String,
    is_push: bool,
    /// By topic, with the time at which the filter was first seen.
    filters: BTreeMap<String, (FilterExpression, i64)>,
}

impl Client {
    pub async fn set_publishing(&self, topics: &[&str]) {
        {
            let published = &mut self.presence.lock().published;
            for topic in topics {
                if published.len() < TOPICS_MAX {
                    published.insert((*topic).to_owned());
                }
            }
        }
        self.announce().await;
    }

    pub fn note_publishing(&self, topic: &str) {
        let is_news = {
            let published = &mut self.presence.lock().published;
            !published.contains(topic)
                && published.len() < TOPICS_MAX
                && published.insert(topic.into())
        };
        if is_news {
            self.announce_later();
        }
    }

    pub async fn set_consuming(&self, subscribing: &Subscribing, is_push: bool) {
        let now = self.node().now().time;
        {
            let consumer = &mut self.presence.lock().consumer;
            let filters = subscribing.subscriptions.iter().take(TOPICS_MAX).map(|each| {
                let known = consumer.as_ref().and_then(|known| known.filters.get(&each.topic.name));
                let since =
                    known.filter(|known| known.0 == each.filter).map_or(now, |known| known.1);
                (each.topic.name.clone(), (each.filter.clone(), since))
            });
            let group = subscribing.group.name.clone();
            *consumer = Some(Consumer { group, is_push, filters: filters.collect() });
        }
        self.announce().await;
    }

    pub fn note_consuming(
        &self,
        group: &str,
        topic: &str,
        filter: &FilterExpression,
        is_push: bool,
    ) {
        let mut presence = self.presence.lock();
        presence.consumer.take_if(|known| known.group != group);
        let start = || Consumer { group: group.into(), is_push, filters: BTreeMap::new() };
        let filters = &mut presence.consumer.get_or_insert_with(start).filters;
        if filters.get(topic).map_or(filters.len() < TOPICS_MAX, |known| known.0 != *filter) {
            filters.insert(topic.into(), (filter.clone(), self.node().now().time));
            self.announce_later();
        }
    }

    /// Tells every broker of the client's topics about it.
    pub async fn announce(&self) {
        let heartbeat = &self.heartbeat();
        let published = heartbeat.producer_data_set.iter().map(|data| &data.group_name);
        let subscriptions =
            heartbeat.consumer_data_set.iter().flat_map(|data| &data.subscription_data_set);
        let topics = published.chain(subscriptions.map(|subscription| &subscription.topic));
        let layouts = join_all(topics.map(|topic| self.layout(topic))).await;
        let sites: BTreeMap<_, _> = layouts
            .iter()
            .flatten()
            .flat_map(|layout| &layout.sites)
            .map(|site| (&site.name, site))
            .collect();
        if self.gone.is_cancelled() {
            return;
        }
        let beats = sites.into_values().map(|site| async move {
            if let Err(failure) = self.reach(site).heartbeat(heartbeat).await {
                tracing::debug!(client = ?self.id, broker = site.name, %failure, "a heartbeat failed");
            }
        });
        let _ = timeout(ANNOUNCE_TIMEOUT, join_all(beats)).await;
    }

    /// The group as the brokers of the first of `topics` know it, or else as this node's does. A
    /// consumer of a FIFO topic or of children is told to keep order whatever its group says.
    pub async fn group_rules(&self, group: &str, topics: &[&str]) -> Result<GroupRules> {
        let layouts =
            join_all(topics.iter().take(TOPICS_MAX).map(|topic| self.layout(topic))).await;
        let mut rules = match layouts.first() {
            Some(Ok(layout)) => layout.ask(self, |broker| broker.group_rules(group)).await?,
            _ => self.own_broker().group_rules(group).await?,
        };
        rules.is_fifo |= rules.parent.is_some();
        rules.is_fifo |= layouts.iter().flatten().any(|layout| layout.kind == Some(Kind::Fifo));
        Ok(rules)
    }

    /// Notes what a push consumer was told. It keeps to its first settings for as long as it runs.
    pub fn note_fifo(&self, is_fifo: bool) {
        self.presence.lock().works_in_sequence.get_or_insert(is_fifo);
    }

    /// A client that starts asks for its routes before it sends its settings.
    pub fn note_routed(&self) {
        let mut presence = self.presence.lock();
        presence.is_manner_known |= presence.consumer.is_none();
    }

    pub fn note_receive(&self, is_concurrent: bool) {
        let mut presence = self.presence.lock();
        presence.is_manner_known = true;
        if is_concurrent {
            presence.works_in_sequence = Some(false);
        }
    }

    /// If not, it may have been told otherwise before this door started.
    pub fn is_manner_known(&self) -> bool {
        self.presence.lock().is_manner_known
    }

    /// Whether it is known to work on the messages of a batch side by side.
    pub fn is_concurrent(&self) -> bool {
        self.presence.lock().works_in_sequence == Some(false)
    }

    /// Replaces a layout that proves stale.
    pub async fn manner(&self, group: &str, layout: &mut Arc<Layout>) -> Result<Manner> {
        if layout.kind == Some(Kind::Fifo) {
            return Ok(Manner { is_ordered: true, parent: None });
        }
        if let Some((known, manner, good_until)) = &self.presence.lock().order
            && known == group
            && Instant::now() < *good_until
        {
            return Ok(manner.clone());
        }
        let ask = |layout: Arc<Layout>| async move {
            layout.ask(self, |broker| broker.group_rules(group)).await
        };
        let GroupRules { is_fifo, parent, .. } = Box::pin(self.follow(layout, ask)).await?;
        let manner = Manner { is_ordered: is_fifo || parent.is_some(), parent };
        self.presence.lock().order =
            Some((group.into(), manner.clone(), Instant::now() + ORDER_LIFE));
        Ok(manner)
    }

    /// A producer is registered under each topic's name as its group, as with Apache's proxy.
    pub(super) fn heartbeat(&self) -> Heartbeat {
        let presence = self.presence.lock();
        let producers =
            presence.published.iter().map(|topic| ProducerData { group_name: topic.clone() });
        let consumers = presence.consumer.iter().map(|consumer| {
            let subscriptions =
                consumer.filters.iter().map(|(topic, (filter, since))| Subscription {
                    topic: topic.clone(),
                    sub_string: filter.expression.clone(),
                    expression_type: filter.type_name().into(),
                    sub_version: *since,
                    ..Subscription::default()
                });
            ConsumerData {
                group_name: consumer.group.clone(),
                consume_type: if consumer.is_push { ConsumeType::Push } else { ConsumeType::Pull },
                subscription_data_set: subscriptions.collect(),
                ..ConsumerData::default()
            }
        });
        Heartbeat {
            client_id: self.id.clone(),
            producer_data_set: producers.collect(),
            consumer_data_set: consumers.collect(),
        }
    }

    fn announce_later(&self) {
        if let Some(client) = self.this.upgrade() {
            tokio::spawn(async move { client.announce().await });
        }
    }
}
