//! Topics and groups, for operators.

use std::sync::Arc;

use apogee_broker::members::Members;
use apogee_broker::{GroupSettings, Place, PopMode, Popping, Refusal, TopicSettings};
use apogee_protocol::body::{QueueMapping, Subscription, TopicConfig};

use crate::registration::topic_config;
use crate::{Caller, Config, Durable, Error, Node};

impl Node {
    pub fn configuration(&self) -> &Config {
        &self.config
    }

    /// Creates or changes topics in turn, up to the first that is refused. By the time it returns,
    /// the name servers that are up have their routes.
    pub async fn put_topics(&self, topics: Vec<(String, TopicSettings)>) -> Result<(), Error> {
        let mut last = None;
        for (topic, settings) in topics {
            let warning = self.warn_of_change(&topic, Some(settings.keyed_queues())).await;
            last =
                Some(self.administer(|broker, now| {
                    warning.put_topic(broker, (&topic, settings), now)
                })?);
        }
        if let Some(last) = last {
            last.await?;
        }
        self.registrar.settled().await;
        Ok(())
    }

    /// The same for one topic that does not exist.
    pub async fn create_topic(
        &self,
        (topic, settings): (String, TopicSettings),
    ) -> Result<(), Error> {
        let warning = self.warn_of_creation(&topic, settings.keyed_queues()).await;
        self.administer(|broker, now| match broker.topic_id(&topic) {
            Ok(_) => Err(Refusal::Exists(format!("topic {topic}"))),
            Err(_) => warning.put_topic(broker, (&topic, settings), now),
        })?
        .await?;
        self.registrar.settled().await;
        Ok(())
    }

    pub async fn put_static_topic(
        &self,
        (topic, settings): (String, TopicSettings),
        mapping: QueueMapping,
    ) -> Result<(), Error> {
        self.administer(|broker, now| broker.put_static_topic(&topic, settings, mapping, now))?
            .await?;
        self.registrar.settled().await;
        Ok(())
    }

    /// Whether the group may read the topic, after any change to that.
    pub fn permit_reading(
        &self,
        names: (&str, &str),
        change: Option<bool>,
    ) -> Result<Durable<bool>, Error> {
        self.decide(|broker, _| broker.permit_reading(names, change))
    }

    pub fn delete_topic(&self, topic: &str) -> Result<Durable<()>, Error> {
        self.administer(|broker, _| broker.delete_topic(topic))
    }

    pub fn topic(&self, topic: &str) -> Result<Durable<TopicConfig>, Error> {
        self.decide(|broker, _| {
            let settings = broker.topic_settings(topic)?;
            let mapping_detail = settings.mapping_detail(topic, &self.settings().broker_name);
            Ok(TopicConfig { mapping_detail, ..topic_config(topic, settings) })
        })
    }

    /// By the time it returns, the name servers that are up have the new routes.
    pub async fn set_permission(&self, permission: u32) -> Result<(), Error> {
        let warnings = self.warn_of_permission(permission).await?;
        let set = self.administer(|broker, now| {
            broker.set_permission(permission)?;
            warnings.iter().for_each(|warning| warning.shift(broker, now));
            Ok(())
        });
        set?.await?;
        self.registrar.settled().await;
        Ok(())
    }

    pub fn permission(&self) -> u32 {
        self.inspect(|broker| broker.permission())
    }

    pub fn put_group(&self, group: &str, settings: GroupSettings) -> Result<Durable<()>, Error> {
        self.decide(|broker, _| broker.put_group(group, settings))
    }

    /// The same for a group that does not exist. One that does is only spared from deletion when idle.
    pub fn create_group(&self, group: &str, settings: GroupSettings) -> Result<Durable<()>, Error> {
        self.decide(|broker, _| match broker.group_settings(group) {
            Ok(own) => {
                broker.put_group(
                    group,
                    GroupSettings { attributes: Default::default(), ..own.clone() },
                )?;
                Err(Refusal::Exists(format!("group {group}")))
            }
            Err(_) => broker.put_group(group, settings),
        })
    }

    pub fn delete_group(&self, group: &str, keep_offsets: bool) -> Result<Durable<()>, Error> {
        self.decide(|broker, _| {
            broker.delete_group(group, keep_offsets);
            Ok(())
        })
    }

    /// Creates the group if it is missing and that is allowed.
    pub fn group(&self, group: &str) -> Result<Durable<GroupSettings>, Error> {
        self.decide(|broker, _| broker.ensure_group(group).cloned())
    }

    pub async fn groups_of(&self, topic: &str) -> Result<Vec<String>, Error> {
        let topic = topic.to_owned();
        self.study_committed(move |view| view.groups_of(&topic)).await
    }

    pub fn subscriptions(&self, group: &str) -> Vec<Subscription> {
        self.inspect(|broker| broker.subscriptions(group).collect())
    }

    /// The topics in which the group has offsets.
    pub fn topics_of(&self, group: &str) -> Vec<String> {
        self.inspect(|broker| broker.topics_of(group))
    }

    /// Whether the group subscribes to the topic, or has offsets in it.
    pub fn is_reader(&self, group: &str, topic: &str) -> bool {
        self.inspect(|broker| broker.is_reader(group, topic))
    }

    /// The group's place in each queue of the topic.
    pub fn progress(&self, group: &str, topic: &str) -> Result<Durable<Vec<Place>>, Error> {
        self.decide(|broker, _| {
            broker.topic_id(topic)?;
            broker.log_offsets_of(group);
            Ok(broker.places(group, topic).collect())
        })
    }

    /// A copy of who is in the producer groups.
    pub fn all_producers(&self) -> Members<Arc<Caller>> {
        self.clients.lock().producers.view()
    }

    /// The same for consumer groups.
    pub fn all_consumers(&self) -> Members<Arc<Caller>> {
        self.clients.lock().consumers.view()
    }

    /// How many messages have ever expired before the group consumed them.
    pub fn expired_unconsumed(&self, group: &str) -> u64 {
        self.inspect(|broker| broker.expired_unconsumed(group))
    }

    /// No mode means pull. Running members ask for their assignments again at once.
    pub async fn set_pop_mode(
        &self,
        group: &str,
        topic: &str,
        mode: Option<PopMode>,
    ) -> Result<(), Error> {
        self.decide(|broker, _| broker.set_pop_mode(group, topic, mode))?.await?;
        self.tell_members(group);
        Ok(())
    }

    pub async fn pop_modes(&self) -> Result<Vec<Popping>, Error> {
        self.study_committed(|view| Ok(view.pop_modes())).await
    }
}
