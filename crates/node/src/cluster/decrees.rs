//! Declaring a change for the cluster, and carrying it out on one broker.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use apogee_broker::access::{User, UserChange};
use apogee_broker::{
    Backoff, Broker, DecreeText, GroupSettings, Now, PopMode, Refusal, TopicSettings,
};
use apogee_protocol::Command;
use apogee_protocol::body::GroupConfig;
use apogee_protocol::decree::{Audience, Decree, Reach, Target, code};
use apogee_protocol::header::{BrokerNameRequest, TopicRequest};
use apogee_store::{Millis, QueueKey};
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::lateness::check_timely;
use super::shifting::Warning;
use super::wire::Dispatch;
use crate::{Boundary, Durable, Error, Node};

const PATIENCE_MAX: Duration = Duration::from_secs(10);
const DECREE_BYTES_MAX: usize = 4 << 20;

/// What a decree needs that takes waiting to find.
#[derive(Default)]
struct Findings {
    user: Option<User>,
    offsets: BTreeMap<QueueKey, u64>,
    warning: Warning,
}

impl Node {
    /// For the keeper. If it refuses the decree itself, no broker gets it.
    pub async fn declare(&self, decree: Decree, audience: &Audience) -> Result<Reach, Error> {
        if matches!(decree, Decree::User { .. } | Decree::Adopted) {
            return Err(Refusal::Invalid("only the keeper makes such a decree".into()).into());
        }
        let text = DecreeText::of(&decree);
        if text.bytes() > DECREE_BYTES_MAX {
            return Err(
                Refusal::Limit { what: "bytes in a decree", limit: DECREE_BYTES_MAX }.into()
            );
        }
        let offsets = self.offsets_for(&decree).await?;
        let warning = self.warn_of_decree(&decree, true).await;
        let findings = Findings { offsets, warning, user: None };
        let number = self
            .enact(|broker, now| carry_out(broker, &decree, findings, now).map(|()| Some(text)));
        let number = number?.await?;
        let own = async {
            self.registrar.settled().await;
            self.follow_up(&decree).await;
        };
        Ok(tokio::join!(self.reach_of(number, audience), own).0)
    }

    /// The same for a change to a user.
    pub async fn declare_user(
        &self,
        name: &str,
        change: UserChange,
        audience: &Audience,
    ) -> Result<Reach, Error> {
        self.check_changeable(name)?;
        let number = self.enact(|broker, _| {
            let before = broker.user(name);
            broker.change_user(name, change)?;
            let record = broker.user_record(before.as_deref(), broker.user(name).as_deref());
            Ok(Some(DecreeText::of(&Decree::User { user: name.into(), record })))
        });
        Ok(self.reach_of(number?.await?, audience).await)
    }

    /// Numbers the decree, if any, that `operation` has carried out. Resolves to the last number.
    pub(super) fn enact(
        &self,
        operation: impl FnOnce(&mut Broker, Now) -> Result<Option<DecreeText>, Refusal>,
    ) -> Result<Durable<u64>, Error> {
        let enacted = self.as_keeper(|broker, charter, now| {
            let followers = self.cluster.followers.borrow();
            let version_of = |name| followers.get(name).map_or(0, |it| it.version);
            let others = charter.roll.0.followers().filter(|name| *name != self.name());
            let slowest = others.map(|name| (version_of(name), name)).min();
            let floor = slowest.map_or(u64::MAX, |(version, _)| version).min(charter.version);
            if let Some((_, slowest)) = slowest.filter(|_| !charter.has_room(floor)) {
                return Err(Refusal::Forbidden(format!(
                    "too many changes wait for broker {slowest}; start it, or retire it"
                )));
            }
            let Some(decree) = operation(broker, now)? else { return Ok(charter.version) };
            broker.file_decree((charter.version + 1, decree, now.time), None, floor);
            Ok(charter.version + 1)
        })?;
        self.cluster.grown.send_replace(());
        Ok(enacted)
    }

    async fn reach_of(&self, number: u64, audience: &Audience) -> Reach {
        let roll = self.inspect(|broker| broker.roll()).unwrap_or_default();
        let others = roll.followers().filter(|name| *name != self.name());
        let awaited = Vec::from_iter(others.filter(|name| audience.brokers.contains(*name)));
        let mut followers = self.cluster.followers.subscribe();
        let all = followers.wait_for(|followers| {
            awaited.iter().all(|name| followers.get(*name).is_some_and(|it| it.version >= number))
        });
        let patience = Duration::from_millis(audience.patience_millis).min(PATIENCE_MAX);
        drop(self.stopping.run_until_cancelled(timeout(patience, all)).await);
        let mut reach = Reach { done: [self.name().clone()].into(), ..Reach::default() };
        for (name, follower) in followers.borrow().iter().filter(|(_, it)| it.version >= number) {
            match follower.refusals.iter().find(|(refused, _)| *refused == number) {
                Some((_, cause)) => _ = reach.refused.insert(name.clone(), cause.clone()),
                None => _ = reach.done.insert(name.clone()),
            }
        }
        reach
    }

    /// For a member. It is logged with what it did, so it is carried out once.
    pub(super) async fn take_decree(
        &self,
        source: &str,
        Dispatch { number, decree: text, user, actor, age }: Dispatch,
        (floor, arrived): (u64, Millis),
        is_in_touch: bool,
    ) -> Result<(), Error> {
        let Some(charter) = self.charter().filter(|it| it.version < number) else { return Ok(()) };
        let decree = (number > charter.joined).then(|| text.parse());
        let mut findings = Findings { user, ..Findings::default() };
        // Its command may still be waiting for a broker that is in touch. Clients race with that.
        let time = arrived.saturating_sub(age);
        let over = time + if is_in_touch { PATIENCE_MAX.as_millis() as Millis } else { 0 };
        let (late, mut has_moved_on) = ((over <= self.now().time).then_some(over), false);
        match &decree {
            Some(Some(Decree::Adopted)) => drop(self.take_inventory(source, false).await?),
            Some(Some(decree)) => {
                findings.offsets = self.offsets_for(decree).await?;
                findings.warning = self.warn_of_decree(decree, late.is_none()).await;
                if let Some(over) = late {
                    has_moved_on = self.spare_newer(decree, over, &mut findings.offsets).await?;
                }
            }
            _ => {}
        }
        let mut refusal = None;
        let filed = self.decide(|broker, now| {
            actor.into_iter().for_each(|actor| broker.act_for(actor.into(), now));
            if broker.charter().is_some_and(|it| it.version == charter.version) {
                refusal = match &decree {
                    Some(Some(it)) => {
                        let timely = late
                            .map_or(Ok(()), |over| check_timely(broker, it, over, has_moved_on));
                        let done = timely.and_then(|()| carry_out(broker, it, findings, now));
                        done.err().map(|it| it.to_string())
                    }
                    Some(None) => Some("its release does not know this change".into()),
                    None => None,
                };
                broker.file_decree((number, text, time), refusal.clone(), floor);
            }
            Ok(())
        })?;
        match (refusal, decree) {
            // Nobody is waiting to be told.
            (Some(cause), _) if late.is_some() => {
                tracing::error!(number, cause, "a change of the cluster cannot be made here");
            }
            (None, Some(Some(decree @ (Decree::Mode { .. } | Decree::TopicDeleted { .. })))) => {
                filed.await?;
                self.follow_up(&decree).await;
                return Ok(());
            }
            _ => {}
        }
        filed.detach();
        Ok(())
    }

    /// Tells those outside the log.
    async fn follow_up(&self, decree: &Decree) {
        match decree {
            Decree::Mode { group, .. } => self.tell_members(group),
            Decree::TopicDeleted { topic, .. } => self.withdraw_route(topic).await,
            _ => {}
        }
    }

    /// Apache's name servers hear of a deletion from the tool, and one that is down forgets.
    pub async fn withdraw_route(&self, topic: &str) {
        if self.inspect(|it| it.topic_id(topic).is_err()) {
            let request = Command::new(code::WITHDRAW_ROUTE)
                .with_header(&TopicRequest { topic })
                .with_header(&BrokerNameRequest { broker_name: self.name() });
            let name_servers = self.config.registration.remote.iter();
            let patience = super::sight::PATIENCE;
            join_all(name_servers.map(|it| self.call(it, request.clone(), patience))).await;
        }
    }

    /// Where a seek leads on this broker.
    async fn offsets_for(&self, decree: &Decree) -> Result<BTreeMap<QueueKey, u64>, Error> {
        let mut offsets = BTreeMap::new();
        let Decree::Seek { topic, targets, .. } = decree else { return Ok(offsets) };
        let Some(target) = targets.get(self.name()) else { return Ok(offsets) };
        for range in self.queue_ranges(topic).unwrap_or_default() {
            let offset = match target {
                Target::Offsets(offsets) => offsets.get(&range.queue.queue).copied(),
                Target::Offset(offset) => Some(*offset),
                Target::Time(time) => {
                    Some(self.search_offset(None, range, *time, Boundary::Lower).await?)
                }
            };
            offsets.extend(offset.map(|it| (range.queue, it.clamp(range.min, range.end))));
        }
        Ok(offsets)
    }
}

fn carry_out(
    broker: &mut Broker,
    decree: &Decree,
    found: Findings,
    now: Now,
) -> Result<(), Refusal> {
    let own = broker.name().to_owned();
    let is_meant =
        |brokers: &Option<BTreeSet<_>>| brokers.as_ref().is_none_or(|it| it.contains(&own));
    match decree {
        Decree::TopicCreated { config, brokers } => {
            if !brokers.contains(&own) || broker.topic_id(&config.topic_name).is_ok() {
                return Ok(());
            }
            let mut settings =
                TopicSettings::new(config.read_queue_nums, config.write_queue_nums, config.perm);
            (settings.system_flag, settings.ordered) = (config.topic_sys_flag, config.order);
            settings.attributes.clone_from(&config.attributes);
            found.warning.put_topic(broker, (&config.topic_name, settings), now)
        }
        Decree::TopicChanged { topic, queues, attributes, brokers } => {
            let is_here = is_meant(brokers) && !broker.has_handed_over(topic);
            let Some(known) = broker.topic_settings(topic).ok().filter(|_| is_here) else {
                return Ok(());
            };
            let settings = known.changed(*queues, attributes.clone());
            found.warning.put_topic(broker, (topic, settings), now)
        }
        Decree::TopicDeleted { topic, brokers } if is_meant(brokers) => broker.delete_topic(topic),
        Decree::Group { group, base, changes } => {
            let known = broker
                .group_settings(group)
                .ok()
                .map(|it| json!(group_config(group.clone(), it.clone())));
            let mut config = match known {
                // Attributes travel as changes.
                Some(Value::Object(known)) => {
                    known.into_iter().filter(|it| it.0 != "attributes").collect()
                }
                _ => base.clone(),
            };
            config.extend(changes.clone());
            let invalid =
                |error| Refusal::Invalid(format!("the settings of group {group}: {error}"));
            let config = GroupConfig::deserialize(Value::Object(config)).map_err(invalid)?;
            broker.put_group(group, config.try_into()?)
        }
        Decree::GroupDeleted { group } => {
            broker.delete_group(group, false);
            Ok(())
        }
        Decree::Mode { group, topic, share } => {
            broker.set_pop_mode(group, topic, share.map(|share| PopMode { share }))
        }
        Decree::Seek { group, .. } if !found.offsets.is_empty() => {
            broker.ensure_group(group)?;
            broker.reset_offsets(group, found.offsets)
        }
        Decree::User { user, record } => {
            if broker.charter().is_some_and(|charter| charter.disputed.contains(user))
                && found.user.as_ref().is_some_and(|it| broker.has_other_user(it))
            {
                return Err(Refusal::Forbidden(format!(
                    "user {user} has had another secret or other rights here since before it joined \
                     the cluster; the next change replaces them with the keeper's"
                )));
            }
            broker.unasked(|broker| broker.copy_user(user, found.user))?;
            record.iter().cloned().for_each(|record| broker.audit(record));
            Ok(())
        }
        Decree::TopicDeleted { .. } | Decree::Seek { .. } | Decree::Adopted => Ok(()),
    }
}

pub fn group_config(group_name: String, settings: GroupSettings) -> GroupConfig {
    GroupConfig {
        group_name,
        consume_enable: settings.may_consume,
        consume_broadcast_enable: settings.may_broadcast,
        consume_message_orderly: settings.orderly,
        notify_consumer_ids_changed_enable: settings.notify_of_members,
        retry_queue_nums: settings.retry_queues as i32,
        retry_max_times: settings.retries_max as i32,
        group_retry_policy: settings.backoff.map(Backoff::into_policy).unwrap_or_default(),
        attributes: settings.attributes,
    }
}
