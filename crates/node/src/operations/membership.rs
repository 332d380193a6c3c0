//! Clients come and go, and the members of a consumer group hear of it at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use apogee_broker::assignment::assign;
use apogee_broker::members::{Member, Members, Roll, SessionId, check_client_id};
use apogee_broker::{Claimant, Interests, Refusal, Subscribe};
use apogee_protocol::body::{
    Assignment, AssignmentRequest, ConsumerData, Heartbeat, MessageModel, MessageQueue,
    RequestMode, Route, permission,
};
use apogee_protocol::name;
use apogee_store::Millis;
use rustc_hash::FxHashSet;

use crate::{Caller, Durable, Error, Node};

/// Clients before 5.0 allow producer groups this long.
const PRODUCER_GROUP_BYTES_MAX: usize = 255;
const MEMBERS_LISTED_IN_PLACE: usize = 64;
const DOUBT_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Clients {
    pub complaints: crate::access::LogLimit,
    pub producers: Members<Arc<Caller>>,
    pub consumers: Members<Arc<Caller>>,
    pub(super) requesters: super::replies::Requesters,
    /// The open connections that have asked for a lock.
    lockers: FxHashSet<SessionId>,
    /// The members that were refused a lock, each with the uptime at which it may be free.
    refused: BTreeMap<(String, SessionId), Millis>,
}

impl Clients {
    pub(super) fn as_claimant<T>(
        &self,
        caller: &Caller,
        group: &str,
        client_id: &str,
        operation: impl FnOnce(&Claimant) -> T,
    ) -> T {
        let &Caller { session, address, .. } = caller;
        let member = self.consumers.get(group, session).filter(|it| it.client_id == client_id);
        let twin = member.filter(|member| member.has_had_twin());
        operation(&Claimant {
            client_id,
            user: caller.user(),
            session,
            interests: member.map(|member| &*member.interests),
            twin_name: twin.map(|_| format!("{client_id} at {address}")),
            succeeds: &|earlier| {
                !self.lockers.contains(&earlier)
                    || self.consumers.has_moved(group, earlier, session)
            },
        })
    }

    pub(super) fn note_locking(&mut self, caller: &Caller, group: &str, lapse: Option<Millis>) {
        self.lockers.insert(caller.session);
        if let Some(lapse) = lapse.filter(|_| self.consumers.get(group, caller.session).is_some()) {
            let known = self.refused.entry((group.into(), caller.session)).or_insert(lapse);
            *known = lapse.min(*known);
        }
    }
}

impl Node {
    /// A group that cannot be joined is left out and the rest go on, since one heartbeat speaks for
    /// all of a process. That group's own pulls then fail with the cause. So does the heartbeat, if
    /// that is a limit.
    pub fn heartbeat(
        &self,
        caller: &Arc<Caller>,
        heartbeat: &Heartbeat,
    ) -> Result<Durable<()>, Error> {
        check_client_id(&heartbeat.client_id)?;
        for producer in &heartbeat.producer_data_set {
            if name::check("group", &producer.group_name, PRODUCER_GROUP_BYTES_MAX).is_ok() {
                let member = self.member(caller, &heartbeat.client_id, Arc::default());
                self.clients.lock().producers.join(&producer.group_name, caller.session, member)?;
            }
        }
        let mut refusal = None;
        for consumer in &heartbeat.consumer_data_set {
            let joined = self.join(caller, &heartbeat.client_id, consumer);
            if let Err(error @ Error::Refused(Refusal::Limit { .. })) = &joined {
                refusal.get_or_insert(error.clone());
            }
            match joined {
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
        refusal.map_or_else(|| self.decide(|_, _| Ok(())), Err)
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
            self.bid_farewell(group, caller.session);
        }
    }

    pub fn disconnect(&self, caller: &Caller) {
        caller.tenant.iter().for_each(|tenant| tenant.release(caller));
        let mut clients = self.clients.lock();
        clients.producers.disconnect(caller.session);
        clients.lockers.remove(&caller.session);
        let left = clients.consumers.disconnect(caller.session);
        drop(clients);
        left.iter().for_each(|group| self.bid_farewell(group, caller.session));
    }

    /// The members among which the caller divides the queues. A newcomer first waits to hear
    /// whether another process with its id is alive, or both would start on the same queues.
    pub async fn roll_for(&self, caller: &Caller, group: &str) -> Roll {
        self.show_life(caller, group);
        while self.clients.lock().consumers.is_in_doubt(group, caller.session, self.now().uptime) {
            tokio::time::sleep(DOUBT_INTERVAL).await;
        }
        let by_cohort = self.inspect(|broker| broker.has_cohorts());
        let (members, session) = (self.all_consumers(), caller.session);
        if members.count(group) <= MEMBERS_LISTED_IN_PLACE {
            return members.roll(group, session, by_cohort);
        }
        let group = group.to_owned();
        let roll = self.aside(move || members.roll(&group, session, by_cohort)).await;
        // It fails only as the process ends. An empty list would make the client drop its queues.
        match roll {
            Ok(roll) => roll,
            Err(_) => std::future::pending().await,
        }
    }

    /// What the caller's last heartbeat said of a group.
    #[inline]
    pub(super) fn interests(&self, group: &str, caller: &Caller) -> Option<Arc<Interests>> {
        Some(self.clients.lock().consumers.get(group, caller.session)?.interests.clone())
    }

    pub(super) fn show_life(&self, caller: &Caller, group: &str) {
        if self.clients.lock().consumers.show_life(group, caller.session) {
            tracing::info!(group, address = %caller.address, "two consumers have one client id");
            self.tell_members(group);
        }
    }

    pub fn consumers(&self, group: &str) -> Vec<Member<Arc<Caller>>> {
        self.clients.lock().consumers.of(group).map(|(_, member)| member.clone()).collect()
    }

    pub fn producers(&self, group: &str) -> Vec<Member<Arc<Caller>>> {
        self.clients.lock().producers.of(group).map(|(_, member)| member.clone()).collect()
    }

    /// A topic's brokers and queues, as the name servers know them.
    pub async fn route_of(&self, topic: &str) -> Option<Route> {
        match self.registrar.is_listed() {
            true => self.registrar.route(topic).await,
            false => self.unlisted_route(topic).await,
        }
    }

    /// A member's queues on all of the topic's brokers.
    pub async fn assignment(
        &self,
        caller: &Caller,
        request: &AssignmentRequest,
    ) -> Result<Vec<Assignment>, Error> {
        let AssignmentRequest { topic, consumer_group: group, client_id, .. } = request;
        let mut queues = self.readable_queues(topic).await?;
        let pop_mode = self.inspect(|broker| broker.pop_mode(group, topic));
        if request.message_model == MessageModel::Clustering && !queues.is_empty() {
            let Roll { client_ids: members, place } = self.roll_for(caller, group).await;
            let index = place.filter(|place| members[*place] == *client_id);
            let index = index
                .or_else(|| members.iter().position(|member| member == client_id))
                .ok_or_else(|| Error::Offline(format!("the consumer {client_id:?}")))?;
            queues = assign(&queues, &request.strategy_name, index, members.len(), pop_mode)?
                .into_iter()
                .collect();
        }
        let mode = if pop_mode.is_some() { RequestMode::Pop } else { RequestMode::Pull };
        Ok(queues.into_iter().map(|message_queue| Assignment { message_queue, mode }).collect())
    }

    /// Sorted. A light queue is in no route, and is the one on this broker.
    async fn readable_queues(&self, topic: &str) -> Result<Vec<MessageQueue>, Error> {
        let queue = |broker: &str, queue_id| MessageQueue {
            topic: topic.into(),
            broker_name: broker.into(),
            queue_id,
        };
        if self.is_light(topic) {
            return Ok(vec![queue(&self.settings().broker_name, 0)]);
        }
        let route = self.route_of(topic).await.ok_or_else(|| Error::NoRoute(topic.into()))?;
        let mut queues = Vec::new();
        for data in route.queue_datas.iter().filter(|data| data.perm & permission::READ != 0) {
            let ids = 0..data.read_queue_nums.min(u16::MAX.into()) as i32;
            queues.extend(ids.map(|id| queue(&data.broker_name, id)));
        }
        queues.sort();
        Ok(queues)
    }

    pub(crate) fn note_producer(&self, caller: &Arc<Caller>, group: &str) {
        let producers = &mut self.clients.lock().producers;
        if producers.get(group, caller.session).is_none() {
            // Past the limit of groups, another producer has to answer the checks.
            let _ = producers.join(group, caller.session, self.member(caller, "", Arc::default()));
        }
    }

    pub(crate) async fn drop_silent_clients(&self) -> Result<(), Error> {
        let (uptime, all) = (self.now().uptime, [self.all_producers(), self.all_consumers()]);
        let [producers, consumers] = self.aside(move || all.map(|it| it.silent(uptime))).await?;
        for (group, session) in producers {
            self.clients.lock().producers.expire(&group, session, uptime);
            tokio::task::coop::consume_budget().await;
        }
        for (group, session) in consumers {
            if self.clients.lock().consumers.expire(&group, session, uptime) {
                self.bid_farewell(&group, session);
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Older clients would ask for a lock again only at their next rebalance, after up to 20 s.
    pub(crate) fn announce_free_locks(&self) {
        let uptime = self.now().uptime;
        let Clients { refused, consumers, .. } = &mut *self.clients.lock();
        for ((group, session), _) in refused.extract_if(.., |_, lapse| *lapse <= uptime) {
            consumers.get(&group, session).inspect(|it| it.way.way_back.members_changed(&group));
        }
    }

    /// Returns whether the members should rebalance.
    fn join(
        &self,
        caller: &Arc<Caller>,
        client_id: &str,
        consumer: &ConsumerData,
    ) -> Result<bool, Error> {
        let (group, interests) = (&consumer.group_name, Arc::new(Interests::new(consumer)));
        self.with_core(|core, now| {
            let consumers = &mut self.clients.lock().consumers;
            let broadcast = consumer.message_model == MessageModel::Broadcasting;
            let others = || consumers.of(group).filter(|(session, _)| *session != caller.session);
            let topics_changed = core.broker.subscribe(&Subscribe {
                group,
                subscriptions: &consumer.subscription_data_set,
                broadcast,
                is_only_member: others().next().is_none(),
                is_read_by_others: &|topic| others().any(|(_, other)| other.interests.has(topic)),
            })?;
            core.broker.note_interests(group, &interests, now)?;
            let member = self.member(caller, client_id, interests);
            let has_changed = consumers.join(group, caller.session, member)?;
            Ok(consumers.show_life(group, caller.session) || has_changed || topics_changed)
        })
    }

    fn member(
        &self,
        caller: &Arc<Caller>,
        client_id: &str,
        interests: Arc<Interests>,
    ) -> Member<Arc<Caller>> {
        Member::new((client_id, caller.address.ip()), interests, caller.clone(), self.now().uptime)
            .through(caller.store_host)
    }

    fn bid_farewell(&self, group: &str, session: SessionId) {
        let _ = self.with_core(|core, now| {
            core.broker.leave(group, session, now);
            Ok(())
        });
        self.tell_members(group);
    }
}
