//! Keeps name servers told of this broker's topics: the node's own by a call, others over a link.

mod link;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use apogee_broker::{Broker, Event, TopicSettings};
use apogee_namesrv::{Address, Registrant};
use apogee_protocol::body::{DataVersion, MASTER_ID, Route, TopicConfig, TopicTable};
use apogee_store::Millis;
use futures_util::future::join_all;
use link::Link;

use crate::{Config, NameServer, Node};

/// How long a start or an operator waits for a name server that does not answer.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct Registration {
    /// `host:port` as clients should dial it. An unspecified IP stands for the local address of
    /// whichever socket it is told through.
    pub address: String,
    pub local: Option<Arc<NameServer>>,
    /// `host:port` of each other name server.
    pub remote: Vec<String>,
}

impl Registration {
    /// Replaces an unspecified IP in `address` with the one that a peer has reached.
    pub fn reachable(address: &str, local_ip: std::net::IpAddr) -> String {
        match address.parse::<std::net::SocketAddr>() {
            Ok(bound) if bound.ip().is_unspecified() => {
                std::net::SocketAddr::new(local_ip, bound.port()).to_string()
            }
            _ => address.into(),
        }
    }
}

pub(crate) struct Registrar {
    cluster: String,
    broker_name: String,
    address: String,
    local: Option<Arc<NameServer>>,
    links: Vec<Link>,
    started: Millis,
    changes: AtomicI64,
}

pub(crate) fn spawn_links(node: &Arc<Node>) {
    for number in 0..node.registrar.links.len() {
        let owner = node.clone();
        node.tasks.spawn(async move { owner.registrar.links[number].run(&owner).await });
    }
}

pub(crate) fn topic_config(topic: &str, settings: &TopicSettings) -> TopicConfig {
    TopicConfig {
        topic_name: topic.into(),
        read_queue_nums: settings.read_queues,
        write_queue_nums: settings.write_queues,
        perm: settings.permission,
        topic_sys_flag: settings.system_flag,
        order: settings.ordered,
        attributes: settings.attributes.clone(),
        ..TopicConfig::default()
    }
}

impl Registrar {
    pub fn new(config: &Config, started: Millis) -> Self {
        let Registration { address, local, remote } = config.registration.clone();
        Self {
            cluster: config.broker.cluster.clone(),
            broker_name: config.broker.broker_name.clone(),
            address,
            local,
            links: remote.into_iter().map(Link::new).collect(),
            started,
            changes: 0.into(),
        }
    }

    /// As name servers are to see it: without the rights that the broker as a whole lacks.
    pub fn table<'a>(
        &self,
        broker: &Broker,
        topics: impl IntoIterator<Item = (&'a str, &'a TopicSettings)>,
    ) -> TopicTable {
        let configs = topics.into_iter().map(|(topic, settings)| {
            let perm = settings.permission & broker.route_mask();
            (topic.into(), TopicConfig { perm, ..topic_config(topic, settings) })
        });
        let counter = self.changes.load(Ordering::Relaxed);
        TopicTable {
            data_version: DataVersion { counter, timestamp: self.started, state_version: 0 },
            topic_config_table: configs.collect(),
        }
    }

    pub fn register_locally<'a>(
        &self,
        broker: &Broker,
        topics: impl IntoIterator<Item = (&'a str, &'a TopicSettings)>,
    ) {
        let Some(local) = &self.local else { return };
        let who = Registrant {
            cluster: &self.cluster,
            at: Address { broker_name: &self.broker_name, address: &self.address },
            broker_id: MASTER_ID,
            replication_address: "",
            timeout_millis: None,
            session: None,
        };
        let table = self.table(broker, topics);
        if let Err(error) = local.with_routes(|routes, now| routes.register(&who, &table, now)) {
            tracing::error!(%error, "cannot register with this node's name server");
        }
    }

    /// Does for the node's own name server what heartbeats do for others. A producer can create a
    /// topic again between a tool's deleting it at the broker and at the name server.
    pub fn restore_routes(&self, broker: &Broker) {
        let deleted = self.local.as_ref().map(|local| local.take_deleted()).unwrap_or_default();
        self.register_locally(
            broker,
            deleted
                .iter()
                .filter_map(|topic| Some((topic.as_str(), broker.topic_settings(topic).ok()?))),
        );
    }

    /// Only the one topic is sent, so creating a topic costs the same however many there are.
    pub fn topic_event(&self, broker: &Broker, event: Event) {
        self.changes.fetch_add(1, Ordering::Relaxed);
        match (event, &self.local) {
            (Event::TopicChanged(id), _) => {
                self.register_locally(broker, broker.topic_by_id(id));
                self.links.iter().for_each(|link| link.topic_changed(id));
            }
            // Tools delete a topic at each name server themselves, since other brokers may have it.
            (Event::TopicDeleted(_, topic), Some(local)) => {
                local.with_routes(|routes, _| routes.delete_topic_of(&topic, &self.broker_name));
            }
            _ => {}
        }
    }

    /// Waits, for a short while at most, until every change so far has been sent everywhere.
    pub async fn settled(&self) {
        let _ =
            tokio::time::timeout(SETTLE_TIMEOUT, join_all(self.links.iter().map(Link::settled)))
                .await;
    }

    /// A topic's route across all brokers. Other name servers come first: the brokers that share
    /// them need not know of this node's own.
    pub async fn route(&self, topic: &str) -> Option<Route> {
        for link in &self.links {
            if let Some(route) = link.route(topic).await {
                return Some(route);
            }
        }
        self.local.as_ref()?.route(topic)
    }
}
