//! Tells a topic's other brokers before a change moves its keys among them, and compares clocks.

use std::collections::BTreeSet;
use std::time::Duration;

use apogee_broker::shifts::{CLOCK_LEAD_MAX, Notice};
use apogee_broker::{Broker, Now, Refusal, TopicSettings};
use apogee_protocol::body::permission::WRITE;
use apogee_protocol::decree::Decree;
use apogee_protocol::name;
use apogee_store::{Millis, TopicId};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::sight::Sight;
use super::widening::Audience;
use super::wire::Question;
use crate::{Error, Node};

const PATIENCE: Duration = Duration::from_secs(1);
/// Whoever tells this broker of a shift is waiting meanwhile.
const CLOCK_PATIENCE: Duration = Duration::from_millis(300);
const PAUSE: Duration = Duration::from_millis(500);
pub const NOTICES_PER_STEP: usize = 256;

/// What was done and found out for a change that is about to be made to a topic here.
#[derive(Default)]
pub struct Warning {
    /// With the brokers that could not be told.
    notice: Option<(Notice, BTreeSet<String>)>,
    audience: Audience,
}

impl Warning {
    /// Makes the change.
    pub fn put_topic(
        &self,
        broker: &mut Broker,
        (topic, settings): (&str, TopicSettings),
        now: Now,
    ) -> Result<(), Refusal> {
        let readable = broker.topic_settings(topic).map_or(0, |known| known.read_queues);
        broker.put_topic(topic, settings, now)?;
        broker.await_listeners(topic, readable, &self.audience);
        self.shift(broker, now);
        Ok(())
    }

    pub(crate) fn shift(&self, broker: &mut Broker, now: Now) {
        self.notice.iter().for_each(|(notice, untold)| broker.shift(notice, untold, now));
    }
}

pub async fn run(node: &Node) {
    let _ = node.cluster.sight.subscribe().wait_for(Option::is_some).await;
    // One that does not answer tells this broker as soon as it can.
    join_all(node.fellows().iter().map(|broker| fetch_notices(node, broker))).await;
    node.core.lock().broker.trust_shifts();
    tokio::join!(tend(node), super::crossing::run(node));
}

async fn fetch_notices(node: &Node, broker: &str) -> Result<(), Error> {
    loop {
        let question = Question::Missed { broker: node.name().clone() };
        let notices: Vec<Notice> = node.ask(broker, &question, PATIENCE).await?;
        if notices.is_empty() {
            return Ok(());
        }
        let topics = Vec::from_iter(notices.iter().map(|notice| notice.topic.clone()));
        node.take_notices(notices).await?;
        let question = Question::Told { broker: node.name().clone(), topics };
        node.ask::<()>(broker, &question, PATIENCE).await?;
    }
}

/// Each failure here is made up for by a later turn.
async fn tend(node: &Node) {
    let mut last = TopicId::default();
    loop {
        let (is_open, has_untold) =
            node.inspect(|it| (it.has_open_shifts(), it.has_untold_shifts()));
        if is_open {
            node.compare_clocks().await;
        }
        if has_untold {
            join_all(node.fellows().iter().map(|broker| push_notices(node, broker))).await;
        }
        let retention = node.retention_millis();
        let next = node.with_core(|core, now| Ok(core.broker.next_shifted(last, retention, now)));
        if let Ok(Some((id, old))) = next {
            last = id;
            if let Some((topic, end)) = old {
                let _ = drop_if_expired(node, (id, &topic), end).await;
            }
        }
        sleep(PAUSE).await;
    }
}

async fn push_notices(node: &Node, broker: &str) -> Result<(), Error> {
    let notices = node.decide(|own, now| Ok(own.notices_for(broker, NOTICES_PER_STEP, now)))?;
    let notices = notices.await?;
    if !notices.is_empty() {
        let topics = Vec::from_iter(notices.iter().map(|notice| notice.topic.clone()));
        node.ask::<()>(broker, &Question::Shift { notices }, PATIENCE).await?;
        node.note_told(broker, &topics).await?;
    }
    Ok(())
}

async fn drop_if_expired(
    node: &Node,
    (id, topic): (TopicId, &str),
    end: Millis,
) -> Result<(), Error> {
    let brokers = node.inspect(|broker| broker.fellow_holders(topic));
    let here = node.oldest_here(topic, None).await?;
    if here >= end && node.oldest_on(&brokers, (topic, None), None).await? >= end {
        let dropped = node.decide(|broker, _| {
            broker.drop_shifts(id, end);
            Ok(())
        });
        dropped?.detach();
    }
    Ok(())
}

impl Node {
    /// For a topic that is to have so many queues for keys here, or with `None` is to be deleted.
    pub async fn warn_of_change(&self, topic: &str, queues: Option<u32>) -> Warning {
        let mut warning = Warning { notice: None, audience: self.audience_here(topic) };
        let fellows = self.fellows();
        if fellows.is_empty() || topic.starts_with(name::RETRY_PREFIX) {
            return warning;
        }
        let (before, mut brokers) = self.inspect(|broker| {
            let before = broker.topic_settings(topic).ok().map(|it| it.keyed_queues());
            (before, broker.fellow_holders(topic))
        });
        if before.unwrap_or(0) == queues.unwrap_or(0) {
            return warning;
        }
        let routed = self.registrar.route(topic).await.unwrap_or_default().queue_datas;
        let routed = BTreeSet::from_iter(routed.into_iter().map(|it| it.broker_name));
        self.look_for(&(&routed & &fellows)).await;
        brokers.extend(&routed & &fellows);
        if before.is_none() {
            // Tools create a new topic on one broker after the other.
            if matches!(self.oldest_on(&brokers, (topic, None), None).await, Ok(Millis::MAX)) {
                return warning;
            }
            warning.audience = self.audience_on(&brokers, topic).await;
            brokers.extend(&self.cluster.sight().absent & &fellows);
        }
        if brokers.is_empty() {
            return warning;
        }
        let holders = brokers.iter().chain(queues.map(|_| self.name())).cloned().collect();
        let notice = Notice { topic: topic.into(), brokers: holders, age: None };
        let question = &Question::Shift { notices: vec![notice.clone()] };
        let tell = |broker| self.ask::<()>(broker, question, PATIENCE);
        let told = join_all(brokers.iter().map(|broker| tell(broker)));
        let (told, ()) = tokio::join!(told, self.know_clocks());
        let untold = brokers.iter().zip(told).filter(|(_, told)| told.is_err());
        let untold = untold.map(|(broker, _)| broker.clone()).collect();
        Warning { notice: Some((notice, untold)), ..warning }
    }

    /// The same for a change that leaves a topic alone if it exists.
    pub(crate) async fn warn_of_creation(&self, topic: &str, queues: u32) -> Warning {
        match self.inspect(|broker| broker.topic_id(topic).is_ok()) {
            true => Warning::default(),
            false => self.warn_of_change(topic, Some(queues)).await,
        }
    }

    /// The same for all lite topics, if this permission of the broker opens or closes it to sends.
    pub(crate) async fn warn_of_permission(&self, permission: u32) -> Result<Vec<Warning>, Error> {
        let mut warnings = Vec::new();
        if (self.permission() ^ permission) & WRITE != 0 && !self.fellows().is_empty() {
            let topics = self
                .study(|view, _| Vec::from_iter(view.lite_topics().into_iter().map(String::from)));
            for topic in topics.await? {
                warnings.push(self.warn_of_change(&topic, Some(0)).await);
            }
        }
        Ok(warnings)
    }

    /// The same for children that go to an heir. Their next messages may go to any other broker, which
    /// has to hear of it now, since this one will be gone.
    pub(super) async fn warn_of_departure(&self, topic: &str) -> Result<(), Error> {
        let route =
            self.registrar.route(topic).await.ok_or_else(|| Error::NoRoute(topic.into()))?;
        let mut others = self.inspect(|broker| broker.fellow_holders(topic));
        others.extend(route.queue_datas.into_iter().map(|it| it.broker_name));
        others.remove(self.name());
        if others.len() > 1
            && let Some((_, untold)) = self.warn_of_change(topic, None).await.notice
            && let Some(broker) = untold.first()
        {
            return Err(Error::Peer(format!(
                "broker {broker} to hear that children of {topic} move"
            )));
        }
        Ok(())
    }

    /// The same for a decree. One that `is_prompt` creates a topic on all of its brokers at once.
    pub(super) async fn warn_of_decree(&self, decree: &Decree, is_prompt: bool) -> Warning {
        let is_meant = |brokers: &BTreeSet<String>| brokers.contains(self.name());
        match decree {
            Decree::TopicCreated { config, brokers }
                if is_meant(brokers) && !(is_prompt && brokers.is_superset(&self.fellows())) =>
            {
                self.warn_of_creation(&config.topic_name, config.write_queue_nums).await
            }
            Decree::TopicChanged { topic, queues: queues @ Some(_), brokers, .. }
                if brokers.as_ref().is_none_or(is_meant) =>
            {
                let changed = self.inspect(|broker| {
                    let settings = broker.topic_settings(topic).ok()?;
                    Some(settings.changed(*queues, Default::default()).keyed_queues())
                });
                self.warn_of_change(topic, changed).await
            }
            Decree::TopicDeleted { topic, brokers: Some(brokers) } if is_meant(brokers) => {
                self.warn_of_change(topic, None).await
            }
            _ => Warning::default(),
        }
    }

    pub(super) async fn take_notices(&self, notices: Vec<Notice>) -> Result<(), Error> {
        self.know_clocks().await;
        let taken = self.decide(|broker, now| {
            notices.iter().for_each(|notice| broker.shift(notice, &BTreeSet::new(), now));
            Ok(())
        });
        taken?.await
    }

    pub(super) async fn note_told(&self, broker: &str, topics: &[String]) -> Result<(), Error> {
        let noted = self.decide(|own, _| {
            topics.iter().for_each(|topic| own.note_told(topic, broker));
            Ok(())
        });
        noted?.await
    }

    /// The other brokers that follow the cluster's log.
    fn fellows(&self) -> BTreeSet<String> {
        let roll = self.inspect(|broker| broker.roll()).unwrap_or_default();
        roll.followers().filter(|name| *name != self.name()).cloned().collect()
    }

    /// They are registered, but perhaps only since the last look at the name servers.
    async fn look_for(&self, brokers: &BTreeSet<String>) {
        let has_all = |sight: &Sight| brokers.iter().all(|it| sight.brokers.contains_key(it));
        if !has_all(&self.cluster.sight()) {
            self.cluster.look.notify_one();
            let mut sights = self.cluster.sight.subscribe();
            let _ =
                timeout(PATIENCE, sights.wait_for(|it| it.as_deref().is_some_and(has_all))).await;
        }
    }

    /// While a shift is open, they are compared anyway.
    async fn know_clocks(&self) {
        if !self.inspect(Broker::has_open_shifts) {
            self.compare_clocks().await;
        }
    }

    async fn compare_clocks(&self) {
        let compare = |broker: String| async move {
            let asked = self.now().time;
            let time = self.ask(&broker, &Question::Time, CLOCK_PATIENCE).await.ok()?;
            let times = (asked, self.now().time);
            let lead = self.core.lock().broker.note_clock(&broker, time, times);
            let is_news = lead > CLOCK_LEAD_MAX
                && self.cluster.notes.lock().fast_clocks.insert(broker.clone());
            if is_news {
                tracing::error!(
                    broker,
                    millis = lead,
                    "that broker's clock is over a second ahead of this one, so a key that moves \
                     here may lose its order"
                );
            }
            Some(())
        };
        join_all(self.fellows().into_iter().map(compare)).await;
    }
}
