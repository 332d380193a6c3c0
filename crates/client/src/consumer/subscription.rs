//! Which topics a consumer reads, through which filters, and from where.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use apogee_protocol::body::{CheckClientConfig, ConsumeType};
use apogee_protocol::code::request;
use apogee_protocol::{Command, name};
use futures_util::future::join_all;

use super::Group;
use super::statistics::{Meter, Statistics};
use crate::client::Route;
use crate::hook::shield;
use crate::{Error, ErrorKind, Filter, Position, Queue, Received, clock};

pub(crate) struct Subscription {
    pub(super) filter: Filter,
    /// Brokers keep a group's subscription with the highest version.
    pub(super) version: i64,
    /// Set if the user lists the queues.
    pub(super) assigned: Option<Vec<Queue>>,
    pub(super) meter: Arc<Meter>,
    /// Where the queues ended when the subscription was made, for [`Position::Latest`].
    ends: BTreeMap<Queue, Position>,
}

impl Group {
    pub fn subscription(&self, topic: &str) -> Option<Arc<Subscription>> {
        self.subscriptions.read().get(topic).cloned()
    }

    pub(super) async fn subscribe(
        self: &Arc<Self>,
        topic: String,
        filter: Filter,
    ) -> Result<(), Error> {
        if self.settings.assigned_by_user {
            return Err(Error::invalid("a consumer with assigned queues cannot subscribe"));
        }
        self.add_subscription(topic, filter, None).await?;
        self.publish_subscriptions().await;
        Ok(())
    }

    pub(super) async fn unsubscribe(self: &Arc<Self>, topic: &str) -> Result<(), Error> {
        self.check_running()?;
        self.subscriptions.write().remove(topic);
        self.publish_subscriptions().await;
        Ok(())
    }

    async fn publish_subscriptions(self: &Arc<Self>) {
        self.client().registry.touch();
        self.client().announce().await;
        if !self.rebalance().await {
            self.rebalance_wanted.notify_one();
        }
    }

    pub(super) async fn replace_assigned(
        &self,
        queues: Vec<Queue>,
        filter: Filter,
    ) -> Result<(), Error> {
        let mut topics: BTreeMap<String, Vec<Queue>> = BTreeMap::new();
        for queue in queues {
            if !self.client().routes.existing(queue.topic()).await?.readable.contains(&queue) {
                return Err(Error::new(ErrorKind::NotFound, format!("there is no queue {queue}")));
            }
            topics.entry(queue.topic().to_owned()).or_default().push(queue);
        }
        for (topic, queues) in &topics {
            self.add_subscription(topic.clone(), filter.clone(), Some(queues.clone())).await?;
        }
        self.subscriptions.write().retain(|topic, _| topics.contains_key(topic));
        Ok(())
    }

    pub(super) async fn add_subscription(
        &self,
        topic: String,
        filter: Filter,
        assigned: Option<Vec<Queue>>,
    ) -> Result<(), Error> {
        self.check_running()?;
        name::check_topic(&topic).map_err(Error::of_name)?;
        filter.check()?;
        let route = self.client().routes.get(&topic).await?;
        if filter.is_sql() {
            self.check_expression(&topic, &filter, &route).await?;
        }
        let old = self.subscription(&topic);
        let subscription = Subscription {
            version: clock::now_millis().max(old.as_ref().map_or(0, |old| old.version + 1)),
            meter: old.as_ref().map_or_else(Arc::default, |old| old.meter.clone()),
            ends: match old {
                Some(old) => old.ends.clone(),
                None => self.find_ends(&topic, &route).await,
            },
            filter,
            assigned,
        };
        self.subscriptions.write().insert(topic.clone(), Arc::new(subscription));
        // A pull that the broker is holding has the old filter.
        let lanes = self.lanes.read();
        lanes.values().filter(|lane| lane.queue.topic() == topic).for_each(|lane| lane.interrupt());
        Ok(())
    }

    /// One broker's word is enough. With no broker to ask, a bad expression shows in the first pull.
    async fn check_expression(
        &self,
        topic: &str,
        filter: &Filter,
        route: &Route,
    ) -> Result<(), Error> {
        let client = self.client();
        let request = Command::new(request::CHECK_CLIENT_CONFIG).with_json(&CheckClientConfig {
            client_id: client.id.clone(),
            group: self.wire_name.clone(),
            subscription_data: filter.to_wire(&client.namespace.wrap(topic), clock::now_millis()),
        });
        for peer in route.brokers.iter().flat_map(|broker| client.routes.replica(broker, 0)) {
            match peer.link().call(request.clone()).within(client.request_timeout).await {
                Ok(_) => break,
                Err(failure) if failure.code().is_none() => {}
                Err(failure) => {
                    let error = Error::of_read(failure).with_kind(ErrorKind::Invalid);
                    return Err(error.context("the broker refuses the filter"));
                }
            }
        }
        Ok(())
    }

    /// Found now, because a queue may come to this member long after, and must not skip to its end.
    async fn find_ends(&self, topic: &str, route: &Route) -> BTreeMap<Queue, Position> {
        if self.settings.start_from != Position::Latest
            || self.kind == ConsumeType::Pop
            || self.is_retry_topic(topic)
        {
            return BTreeMap::new();
        }
        let now = SystemTime::now();
        let ends = route.readable.iter().map(|queue| async move {
            let end = self.client().offset_at(queue, Position::Latest).await;
            (queue.clone(), end.map_or(Position::Time(now), Position::Offset))
        });
        join_all(ends).await.into_iter().collect()
    }

    pub(super) fn is_retry_topic(&self, topic: &str) -> bool {
        topic.strip_prefix(name::RETRY_PREFIX) == Some(&self.name)
    }

    /// The time from which a broadcasting member wants the topic, if an earlier run has saved one. A
    /// broker knows a member only by its id, which may differ in each run.
    pub(super) async fn earlier_beginning(&self, topic: &str) -> Result<Option<Position>, Error> {
        let own = match self.settings.start_from {
            _ if !self.settings.broadcast || self.settings.assigned_by_user => return Ok(None),
            Position::Earliest => return Ok(None),
            Position::Time(time) => clock::millis(clock::since_epoch(time)).cast_unsigned(),
            Position::Latest | Position::Offset(_) => self.start_time.cast_unsigned(),
        };
        let mark = Queue::new(topic, "", i32::MAX.cast_unsigned());
        let Some(saved) = self.offsets.load(self, &mark).await? else {
            // A user's store may take only real queues, and must not stop the consumer for that.
            if let Err(error) = self.offsets.save(self, &mark, own).await {
                tracing::warn!(topic, %error, "cannot save when this member began the topic");
            }
            return Ok(None);
        };
        let time = SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(saved));
        Ok(time.filter(|_| saved != own).map(Position::Time))
    }

    /// Where to begin in a queue that has no saved offset.
    pub(super) fn first_position(&self, queue: &Queue) -> Position {
        match self.settings.start_from {
            _ if self.is_retry_topic(queue.topic()) => Position::Earliest,
            Position::Latest => self
                .subscription(queue.topic())
                .and_then(|subscription| subscription.ends.get(queue).copied())
                .unwrap_or(Position::Earliest),
            position => position,
        }
    }

    /// A filter hook that panics keeps the message.
    pub(super) fn wants(&self, filter: &Filter, message: &Received) -> bool {
        let hooks = &self.settings.filter_hooks;
        filter.admits(message) && hooks.iter().all(|keep| shield(|| keep(message)) != Some(false))
    }

    pub(super) fn statistics(&self) -> Statistics {
        let mut total = Statistics::default();
        for subscription in self.subscriptions.read().values() {
            subscription.meter.add_to(&mut total);
        }
        for status in self.lanes.read().values().map(|lane| lane.status()) {
            total.buffered_messages += status.messages;
            total.buffered_bytes += status.bytes;
            total.lag = total.lag.saturating_add(status.lag);
        }
        total
    }
}
