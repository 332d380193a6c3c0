//! What a consumer tells brokers, and through them operators, about itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use apogee_protocol::body::{self, ConsumeFrom, ConsumerData, FormerQueue, MessageModel};
use apogee_protocol::json::QueueTable;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::lane::Lane;
use super::statistics::Meter;
use super::store::Offsets;
use super::{Group, lock};
use crate::hook::Outcome;
use crate::{Position, Queue, Received, clock};

/// As many as a topic can have on one broker.
const FORMER_QUEUES_MAX: usize = 4096;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunningInfo {
    properties: Value,
    subscription_set: Vec<body::Subscription>,
    mq_table: QueueTable<Value>,
    status_table: BTreeMap<String, Value>,
}

impl Group {
    /// The group's entry in a heartbeat, if this consumer is a member.
    pub fn describe(&self) -> Option<ConsumerData> {
        let settings = &self.settings;
        (!settings.assigned_by_user).then(|| ConsumerData {
            group_name: self.wire_name.clone(),
            consume_type: self.kind,
            message_model: if settings.broadcast {
                MessageModel::Broadcasting
            } else {
                MessageModel::Clustering
            },
            consume_from_where: match settings.start_from {
                Position::Latest => ConsumeFrom::Last,
                Position::Time(_) => ConsumeFrom::Time,
                Position::Earliest | Position::Offset(_) => ConsumeFrom::First,
            },
            subscription_data_set: self.wire_subscriptions(),
        })
    }

    fn wire_subscriptions(&self) -> Vec<body::Subscription> {
        let namespace = &self.client().namespace;
        self.subscriptions
            .read()
            .iter()
            .map(|(topic, entry)| entry.filter.to_wire(&namespace.wrap(topic), entry.version))
            .collect()
    }

    fn queue_table<T>(&self, value: impl Fn(&Lane) -> Option<T>) -> QueueTable<T> {
        let namespace = &self.client().namespace;
        let lanes = self.lanes.read();
        lanes
            .values()
            .filter_map(|lane| Some((lane.queue.to_wire(namespace), value(lane)?)))
            .collect()
    }

    /// Of the queues that it reads, and of those `former` ones that its own store knows.
    pub async fn offset_table(&self, topic: &str, former: Vec<FormerQueue>) -> QueueTable<i64> {
        let mut table = self.queue_table(|lane| {
            lane.status().offset.filter(|_| lane.queue.topic() == topic).map(u64::cast_signed)
        });
        let own = |named: &body::MessageQueue| Queue::from_wire(named, &self.client().namespace);
        let is_new = |named| self.lane(&own(&named)).is_ok_and(|lane| lane.state.lock().is_new);
        for FormerQueue { former: named, unless_saved } in
            former.into_iter().take(FORMER_QUEUES_MAX)
        {
            let queue = own(&named);
            if matches!(self.offsets, Offsets::Local(_))
                && queue.topic() == topic
                && unless_saved.is_none_or(is_new)
                && !table.0.contains_key(&named)
                && let Ok(Some(offset)) = self.offsets.load(self, &queue).await
            {
                table.0.insert(named, offset.cast_signed());
            }
        }
        table
    }

    pub fn running_info(&self) -> RunningInfo {
        let (client, settings) = (self.client(), &self.settings);
        let status_table = self
            .subscriptions
            .read()
            .iter()
            .map(|(topic, entry)| (client.namespace.wrap(topic).into_owned(), rates(&entry.meter)))
            .collect();
        RunningInfo {
            properties: json!({
                "PROP_CONSUME_TYPE": self.kind,
                "PROP_CONSUMER_START_TIMESTAMP": self.start_time.to_string(),
                "PROP_CONSUMEORDERLY": settings.orderly.to_string(),
                "PROP_THREADPOOL_CORE_SIZE": settings.concurrency.to_string(),
                "PROP_NAMESERVER_ADDR": client.routes.name_server_list(),
                "PROP_CLIENT_VERSION": concat!("apogee-client ", env!("CARGO_PKG_VERSION")),
            }),
            subscription_set: self.wire_subscriptions(),
            mq_table: self.queue_table(|lane| {
                let status = lane.status();
                let (offset, next) = (status.offset?, status.next?);
                Some(json!({
                    "commitOffset": offset,
                    "cachedMsgMinOffset": offset,
                    "cachedMsgMaxOffset": next.saturating_sub(1).max(offset),
                    "cachedMsgCount": status.messages,
                    "cachedMsgSizeInMiB": status.bytes >> 20,
                    "locked": settings.locks_queues() && lock::is_held(self, lane),
                    "droped": lane.stop.is_cancelled(),
                    "lastPullTimestamp": status.pull_time,
                }))
            }),
            status_table,
        }
    }

    /// Runs the handler on a message that an operator chose. No offset moves, and nothing is retried.
    pub async fn consume_directly(self: Arc<Self>, message: Received) -> Option<Value> {
        let handler = self.handler.as_ref()?;
        let (_turn, began) = (handler.turn(None, &self.stop).await?, Instant::now());
        let error = handler.call(&self, &Meter::default(), &[message]).await.err();
        let result = match error.as_ref().map(|error| error.outcome) {
            None => "CR_SUCCESS",
            Some(Outcome::Panicked) => "CR_THROW_EXCEPTION",
            Some(_) => "CR_LATER",
        };
        Some(json!({
            "order": self.settings.orderly,
            "autoCommit": true,
            "consumeResult": result,
            "remark": error.map(|error| error.to_string()),
            "spentTimeMills": clock::millis(began.elapsed()),
        }))
    }
}

fn rates(meter: &Meter) -> Value {
    let (before, now, period) = meter.recent(Instant::now());
    let rate = |count: u64| count as f64 / period.as_secs_f64().max(1.0);
    let mean_millis = |time: Duration, count: u64| time.as_secs_f64() * 1e3 / count.max(1) as f64;
    let deliveries = now.deliveries - before.deliveries;
    json!({
        "pullRT": mean_millis(now.pull_time - before.pull_time, now.pulls - before.pulls),
        "pullTPS": rate(now.pulled - before.pulled),
        "consumeRT": mean_millis(now.delivery_time - before.delivery_time, deliveries),
        "consumeOKTPS": rate(now.succeeded - before.succeeded),
        "consumeFailedTPS": rate(now.failed - before.failed),
        "consumeFailedMsgs": now.failed,
    })
}
