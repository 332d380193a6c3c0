//! Finds this member's share of the queues, and starts and stops lanes to match.

use std::collections::BTreeMap;
use std::sync::Arc;

use apogee_protocol::Command;
use apogee_protocol::body::{
    Assignment, AssignmentRequest, ConsumeType, ConsumerList, MessageModel, RequestMode,
};
use apogee_protocol::code::request;
use apogee_protocol::header::GroupRequest;
use futures_util::future::join_all;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::Group;
use super::lane::{self, Lane};
use super::subscription::Subscription;
use crate::allocate::Division;
use crate::client::Route;
use crate::hook::shield;
use crate::{Error, Queue};

type Share = Vec<(Queue, RequestMode)>;

#[derive(Default)]
pub(super) struct Shares {
    wanted: BTreeMap<Queue, RequestMode>,
    /// `wanted` as the user sees it: without retry queues, and with real queues only.
    visible: Vec<Queue>,
}

/// A broker that cannot tell leaves the list out, which is not the same as an empty one.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Assignments {
    message_queue_assignments: Option<Vec<Assignment>>,
}

impl Group {
    pub(super) fn assignment(&self) -> Vec<Queue> {
        self.shares.lock().visible.clone()
    }

    /// Returns whether every topic's share is known. Where one is not, the old share stays.
    pub(super) async fn rebalance(self: &Arc<Self>) -> bool {
        let _one_at_a_time = self.rebalancing.lock().await;
        let subscriptions = self.subscriptions.read().clone();
        let finding = subscriptions.iter().map(|(topic, subscription)| async move {
            subscription.meter.mark(Instant::now());
            let share = self.find_share(topic, subscription).await.inspect_err(|error| {
                tracing::debug!(group = self.name, topic, %error, "the share is not known");
            });
            Some((&**topic, share.ok()?))
        });
        let found: BTreeMap<_, _> = join_all(finding).await.into_iter().flatten().collect();
        let is_settled = found.len() == subscriptions.len();
        let changed = {
            let mut shares = self.shares.lock();
            shares.wanted.retain(|queue, _| {
                subscriptions.contains_key(queue.topic()) && !found.contains_key(queue.topic())
            });
            shares.wanted.extend(found.into_values().flatten());
            let visible: Vec<_> =
                shares.wanted.keys().flat_map(|queue| self.expand(queue)).collect();
            (visible != std::mem::replace(&mut shares.visible, visible.clone())).then_some(visible)
        };
        self.reconcile();
        if let Some(queues) = changed {
            tracing::info!(group = self.name, ?queues, "the assignment changed");
            if let Some(listener) = &self.settings.on_assignment {
                shield(|| listener(&queues));
            }
        }
        is_settled
    }

    fn expand(&self, queue: &Queue) -> Vec<Queue> {
        if self.is_retry_topic(queue.topic()) {
            return Vec::new();
        }
        if queue.id() != Queue::EVERY {
            return vec![queue.clone()];
        }
        let route = self.client().routes.cached(queue.topic()).unwrap_or_default();
        route.readable.iter().filter(|real| real.broker() == queue.broker()).cloned().collect()
    }

    async fn find_share(&self, topic: &str, subscription: &Subscription) -> Result<Share, Error> {
        let (client, settings) = (self.client(), &self.settings);
        let pulled = |queues: &[Queue]| {
            queues.iter().map(|queue| (queue.clone(), RequestMode::Pull)).collect()
        };
        let route = client.routes.existing(topic).await?;
        if self.kind == ConsumeType::Pop {
            return Ok(Vec::new());
        }
        if settings.broadcast || settings.assigned_by_user {
            return Ok(pulled(subscription.assigned.as_ref().unwrap_or(&route.readable)));
        }
        let wire_topic = client.namespace.wrap(topic);
        if settings.assigned_by_broker {
            return self.ask_for_share(&wire_topic, &route).await;
        }
        let request = Command::new(request::CONSUMER_LIST)
            .with_header(&GroupRequest { group: &self.wire_name });
        let mut members = self.ask::<ConsumerList>(&route, request).await?.consumer_id_list;
        if !members.contains(&client.id) {
            client.registry.touch();
            return Err(Error::unavailable("the broker does not list this client yet"));
        }
        members.sort_by(|a, b| a.encode_utf16().cmp(b.encode_utf16()));
        let mut division = Division::new(&client.id, &members, &route.readable);
        division.wire_topic = Some(&wire_topic);
        let mut queues = shield(|| settings.strategy.allocate(&division))
            .ok_or_else(|| Error::invalid("the allocation strategy panicked"))?;
        queues.retain(|queue| queue.topic() == topic);
        Ok(pulled(&queues))
    }

    async fn ask_for_share(&self, wire_topic: &str, route: &Route) -> Result<Share, Error> {
        let (client, strategy) = (self.client(), self.settings.strategy.name());
        let request = Command::new(request::QUERY_ASSIGNMENT).with_json(&AssignmentRequest {
            topic: wire_topic.to_owned(),
            consumer_group: self.wire_name.clone(),
            client_id: client.id.clone(),
            strategy_name: strategy.to_owned(),
            message_model: MessageModel::Clustering,
        });
        let assignments = self.ask::<Assignments>(route, request).await?.message_queue_assignments;
        let unknown = || Error::unavailable(format!("the broker made no assignment by {strategy}"));
        let entry = |assignment: Assignment| {
            (Queue::from_wire(&assignment.message_queue, &client.namespace), assignment.mode)
        };
        Ok(assignments.ok_or_else(unknown)?.into_iter().map(entry).collect())
    }

    /// Asks the topic's brokers in one order, so that all members tend to hear from the same one.
    async fn ask<T: DeserializeOwned>(&self, route: &Route, request: Command) -> Result<T, Error> {
        let client = self.client();
        let mut result = Err(Error::unavailable("the topic has no broker"));
        for peer in route.brokers.iter().flat_map(|broker| client.routes.replica(broker, 0)) {
            let answer = async {
                peer.introduce(client).await?;
                let call = peer.link().call(request.clone()).within(client.request_timeout);
                call.await.and_then(|response| Ok(response.json()?)).map_err(Error::of_read)
            };
            result = answer.await;
            if result.is_ok() {
                break;
            }
        }
        result
    }

    /// Stops the lanes that are not wanted, and starts those that are missing. A queue that is
    /// wanted again while its old lane winds down gets its new one when that has ended.
    pub(super) fn reconcile(self: &Arc<Self>) {
        let mut shares = self.shares.lock();
        if self.stop.is_cancelled() {
            *shares = Shares::default();
        }
        let mut lanes = self.lanes.write();
        for lane in lanes.values().filter(|lane| shares.wanted.get(&lane.queue) != Some(&lane.mode))
        {
            lane.close();
        }
        for (queue, mode) in &shares.wanted {
            if !lanes.contains_key(queue)
                && let Some(subscription) = self.subscription(queue.topic())
            {
                let lane = Lane::new(queue.clone(), *mode, subscription.meter.clone());
                lanes.insert(queue.clone(), lane.clone());
                self.tasks.spawn(lane::run(self.clone(), lane));
            }
        }
    }
}
