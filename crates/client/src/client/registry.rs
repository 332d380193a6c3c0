//! The groups that a client is in, and the replies that it waits for.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use apogee_protocol::body::{Heartbeat, ProducerData};
use apogee_protocol::header::UnregisterClientRequest;
use apogee_protocol::name;
use futures_util::future::join_all;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

use super::Shared;
use crate::consumer::Group;
use crate::namespace::Namespace;
use crate::producer::Checker;
use crate::{Error, Received};

/// The group of producers that name none. Java clients are all in it too.
pub(crate) const SHARED_PRODUCER_GROUP: &str = "CLIENT_INNER_PRODUCER";

/// Groups are keyed by their names on the broker.
pub(crate) struct Registry {
    pub namespace: Namespace,
    pub instance_name: Option<String>,
    consumers: Mutex<FxHashMap<String, Arc<Group>>>,
    producers: Mutex<FxHashMap<String, Option<Arc<Checker>>>>,
    /// By correlation id.
    pub replies: Mutex<FxHashMap<String, oneshot::Sender<Received>>>,
    /// Grows whenever the heartbeat's content changes.
    revision: AtomicU64,
}

impl Registry {
    pub fn new(namespace: Namespace, instance_name: Option<String>) -> Self {
        let (consumers, producers, replies, revision) = Default::default();
        Self { namespace, instance_name, consumers, producers, replies, revision }
    }

    /// Checks a group's name, and returns the one that brokers see.
    pub fn group_name(&self, group: &str) -> Result<String, Error> {
        let wrapped = self.namespace.wrap(group);
        name::check_group(group).and(name::check_group(&wrapped)).map_err(Error::of_name)?;
        Ok(wrapped.into_owned())
    }

    pub fn add_consumer(&self, group: &Arc<Group>) -> Result<(), Error> {
        self.add(&self.consumers, "consumer", &group.wire_name, group.clone())
    }

    pub fn add_producer(&self, group: &str, checker: Option<Arc<Checker>>) -> Result<(), Error> {
        self.add(&self.producers, "producer", group, checker)
    }

    fn add<T>(
        &self,
        table: &Mutex<FxHashMap<String, T>>,
        kind: &str,
        group: &str,
        member: T,
    ) -> Result<(), Error> {
        match table.lock().entry(group.to_owned()) {
            Entry::Vacant(entry) => entry.insert(member),
            Entry::Occupied(_) => {
                return Err(Error::invalid(format!(
                    "this client already has a {kind} in the group {group}: a client is one \
                     member of a group, so use another group or a second client"
                )));
            }
        };
        self.touch();
        Ok(())
    }

    pub fn remove_consumer(&self, group: &str) {
        self.consumers.lock().remove(group);
    }

    pub fn remove_producer(&self, group: &str) {
        // Dropped outside the lock: a checker may own a producer, which leaves its group in turn.
        let checker = self.producers.lock().remove(group);
        drop(checker);
    }

    pub fn group(&self, name: &str) -> Option<Arc<Group>> {
        self.consumers.lock().get(name).cloned()
    }

    pub fn groups(&self) -> Vec<Arc<Group>> {
        self.consumers.lock().values().cloned().collect()
    }

    pub fn checker(&self, group: &str) -> Option<Arc<Checker>> {
        self.producers.lock().get(group).cloned().flatten()
    }

    pub fn rebalance_all(&self) {
        self.groups().iter().for_each(|group| group.rebalance_wanted.notify_one());
    }

    pub fn rebalance_subscribers(&self, topic: &str) {
        for group in self.groups().iter().filter(|group| group.subscription(topic).is_some()) {
            group.rebalance_wanted.notify_one();
        }
    }

    pub fn touch(&self) {
        self.revision.fetch_add(1, Ordering::SeqCst);
    }

    pub fn revision(&self) -> u64 {
        self.revision.load(Ordering::SeqCst)
    }

    pub fn heartbeat(&self, client_id: &str) -> (u64, Heartbeat) {
        let revision = self.revision();
        let mut producers: Vec<_> = self.producers.lock().keys().cloned().collect();
        producers.push(SHARED_PRODUCER_GROUP.to_owned());
        let heartbeat = Heartbeat {
            client_id: client_id.to_owned(),
            producer_data_set: producers
                .into_iter()
                .map(|group_name| ProducerData { group_name })
                .collect(),
            consumer_data_set: self.groups().iter().filter_map(|group| group.describe()).collect(),
        };
        (revision, heartbeat)
    }
}

impl Shared {
    /// Tells every broker that this client has left a group, which heartbeats no longer list.
    pub async fn leave(&self, producer_group: Option<&str>, consumer_group: Option<&str>) {
        let header =
            UnregisterClientRequest { client_id: &self.id, producer_group, consumer_group };
        let peers = self.routes.peers();
        join_all(peers.iter().map(|peer| peer.leave(&header))).await;
        // The group may have been joined again meanwhile, and that heartbeat undone.
        self.registry.touch();
    }
}
