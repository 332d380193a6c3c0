//! Clients come and go, and the members of a consumer group hear of it at once.

use std::sync::Arc;

use apogee_broker::assignment::assign;
use apogee_broker::members::{Member, Members, Style, check_client_id};
use apogee_broker::{Refusal, Subscribe};
use apogee_protocol::body::{
    Assignment, AssignmentRequest, ConsumerData, Heartbeat, MessageModel, MessageQueue,
    RequestMode, Route, permission,
};
use apogee_protocol::name;

use crate::{Caller, Durable, Error, Node};

/// Clients before 5.0 allow producer groups this long.
const PRODUCER_GROUP_BYTES_MAX: usize = 255;

#[derive(Default)]
pub struct Clients {
    complaints: crate::access::LogLimit,
    pub producers: Members<Arc<Caller>>,
    pub consumers: Members<Arc<Caller>>,
}

impl Node {
    /// A group that cannot be joined is left out and the rest go on, since one heartbeat speaks for
    /// all of a process. That group's own pulls then fail with the cause.
    pub fn heartbeat(
        &self,
        caller: &Arc<Caller>,
        heartbeat: &Heartbeat,
    ) -> Result<Durable<()>, Error> {
        check_client_id(&heartbeat.client_id)?;
        for producer in &heartbeat.producer_data_set {
            if name::check("group", &producer.group_name, PRODUCER_GROUP_BYTES_MAX).is_ok() {
                let member = self.member(caller, &heartbeat.client_id, Style::default());
                self.clients.lock().producers.join(&producer.group_name, caller.session, member)?;
            }
        }
        for consumer in &heartbeat.consumer_data_set {
            let joined = self.join(caller, &heartbeat.client_id, consumer);
            match joined.inspect(|_| self.note_subscriptions(caller, consumer)) {
                Ok(true) => self.tell_members(&consumer.group_name),
                Ok(false) => {}
                Err(_)
                    if !self
                        .clients
                        .lock()
                        .complaints
                        .admits((caller.session, &consumer.group_name)) => {}
                Err(error) => {
                    tracing::warn!(client = ?heartbeat.client_id, %error, "a consumer cannot join its group")
                }
            }
        }
        self.decide(|_, _| Ok(()))
    }

    pub fn leave(
        &self,
        caller: &Caller,
        producer_group: Option<&str>,
        consumer_group: Option<&str>,
    ) {
        if let Some(group) = producer_group {
            self.clients.lock().producers.leave(group, caller.session);
        }
        if let Some(group) = consumer_group
            .filter(|group| self.clients.lock().consumers.leave(group, caller.session))
        {
            self.tell_members(group);
        }
    }

    pub fn disconnect(&self, caller: &Caller) {
        self.clients.lock().producers.disconnect(caller.session);
        let left = self.clients.lock().consumers.disconnect(caller.session);
        left.iter().for_each(|group| self.tell_members(group));
    }

    /// Sorted.
    pub fn consumer_ids(&self, group: &str) -> Vec<String> {
        self.clients.lock().consumers.client_ids(group)
    }

    pub fn consumers(&self, group: &str) -> Vec<Member<Arc<Caller>>> {
        self.clients.lock().consumers.of(group).map(|(_, member)| member.clone()).collect()
    }

    pub fn producers(&self, group: &str) -> Vec<Member<Arc<Caller>>> {
        self.clients.lock().producers.of(group).map(|(_, member)| member.clone()).collect()
    }

    /// A topic's brokers and queues, as the name servers know them.
    pub async fn route_of(&self, topic: &str) -> Option<Route> {
        self.registrar.route(topic).await
    }

    /// A member's queues on all of the topic's brokers.
    pub async fn assignment(&self, request: &AssignmentRequest) -> Result<Vec<Assignment>, Error> {
        let AssignmentRequest { topic, consumer_group: group, client_id, .. } = request;
        let route = self.route_of(topic).await.ok_or_else(|| Error::NoRoute(topic.clone()))?;
        let mut queues = Vec::new();
        for data in route.queue_datas.iter().filter(|data| data.perm & permission::READ != 0) {
            let queue = |queue_id| MessageQueue {
                topic: topic.clone(),
                broker_name: data.broker_name.clone(),
                queue_id,
            };
            queues.extend((0..data.read_queue_nums.min(u16::MAX.into()) as i32).map(queue));
        }
        queues.sort();
        let pop_mode = self.inspect(|broker| broker.pop_mode(group, topic));
        if request.message_model == MessageModel::Clustering && !queues.is_empty() {
            let members = self.consumer_ids(group);
            let index = members
                .binary_search(client_id)
                .map_err(|_| Error::Offline(format!("the consumer {client_id:?}")))?;
            queues = assign(&queues, &request.strategy_name, index, members.len(), pop_mode)?
                .into_iter()
                .collect();
        }
        let mode = if pop_mode.is_some() { RequestMode::Pop } else { RequestMode::Pull };
        Ok(queues.into_iter().map(|message_queue| Assignment { message_queue, mode }).collect())
    }

    pub(crate) fn note_producer(&self, caller: &Arc<Caller>, group: &str) {
        let producers = &mut self.clients.lock().producers;
        if producers.of(group).all(|(session, _)| session != caller.session) {
            // Past the limit of groups, another producer has to answer the checks.
            let _ =
                producers.join(group, caller.session, self.member(caller, "", Style::default()));
        }
    }

    pub(crate) fn drop_silent_clients(&self) {
        let uptime = self.now().uptime;
        self.clients.lock().producers.expire(uptime);
        let left = self.clients.lock().consumers.expire(uptime);
        left.iter().for_each(|group| self.tell_members(group));
    }

    /// Returns whether the members should rebalance.
    fn join(
        &self,
        caller: &Arc<Caller>,
        client_id: &str,
        consumer: &ConsumerData,
    ) -> Result<bool, Error> {
        let group = &consumer.group_name;
        let style = Style {
            consume_type: consumer.consume_type,
            message_model: consumer.message_model,
            consume_from: consumer.consume_from_where,
        };
        self.with_core(|core, _| {
            let consumers = &mut self.clients.lock().consumers;
            let topics_changed = core.broker.subscribe(&Subscribe {
                group,
                subscriptions: &consumer.subscription_data_set,
                broadcast: style.message_model == MessageModel::Broadcasting,
                is_only_member: consumers.of(group).all(|(session, _)| session == caller.session),
            })?;
            let joined: Result<_, Refusal> =
                consumers.join(group, caller.session, self.member(caller, client_id, style));
            Ok(joined? || topics_changed)
        })
    }

    fn member(&self, caller: &Arc<Caller>, client_id: &str, style: Style) -> Member<Arc<Caller>> {
        Member {
            client_id: client_id.into(),
            style,
            way: caller.clone(),
            last_seen: self.now().uptime,
        }
    }

    pub(crate) fn tell_members(&self, group: &str) {
        // A stop closes every connection, and nobody should give up a queue over that.
        if !self.stopping.is_cancelled()
            && self.inspect(|broker| broker.wants_member_notices(group))
        {
            self.consumers(group)
                .iter()
                .for_each(|member| member.way.way_back.members_changed(group));
        }
    }
}
