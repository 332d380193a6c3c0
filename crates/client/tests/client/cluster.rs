//! Several brokers as one cluster. `interop/cluster/brokers` adds replicas, kills and stock clients.

mod children;
mod declaring;
mod fixture;
mod inheriting;
mod lite;
mod merging;
mod order;
mod retiring;
mod returning;
mod teams;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Instant;

use apogee_client::admin::{Admin, BrokerState};
use apogee_client::raw::Link;
use apogee_client::{Client, Credentials, Producer};
use apogee_protocol::Command;
use apogee_protocol::code::request;
use apogee_protocol::header::{KeyRequest, KeyValue};
use apogee_protocol::roll::{NAMESPACE, Part, Roll};
use apogee_server::{AuthMode, Builder, Role, Server};
use tempfile::TempDir;

use crate::support::{self, MOMENT, PATIENCE};

const ADMIN: (&str, &str) = ("root", "the admin's secret");

/// A name server, and brokers that check who asks.
pub struct Site {
    directories: BTreeMap<String, TempDir>,
    servers: BTreeMap<String, Server>,
    pub address: String,
    pub client: Client,
    pub producer: Producer,
}

pub async fn until<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        tokio::time::sleep(MOMENT).await;
    }
}

pub async fn client_as(address: &str, (user, secret): (&str, &str)) -> Client {
    support::builder(address).credentials(Credentials::new(user, secret)).connect().await.unwrap()
}

impl Site {
    /// The first broker keeps the cluster's log.
    pub async fn start(brokers: &[&str]) -> Self {
        Self::start_guarded(brokers, false).await
    }

    /// Whether the name server checks who asks. It knows only the admin.
    pub async fn start_guarded(brokers: &[&str], guards_names: bool) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let server = support::node(&directory).role(Role::NameServer).free_ports();
        let server = if guards_names { server.admin(ADMIN.0, ADMIN.1) } else { server };
        let server = server.start().await.unwrap();
        let address = server.namesrv_address().to_string();
        let client = client_as(&address, ADMIN).await;
        let mut site = Self {
            directories: [("names".into(), directory)].into(),
            servers: [("names".into(), server)].into(),
            producer: client.producer().timeout(PATIENCE).start().await.unwrap(),
            address,
            client,
        };
        for (count, broker) in (1..).zip(brokers) {
            site.run(broker).await;
            match count {
                1 => site
                    .admin()
                    .create_group(apogee_client::admin::Group::new("first"))
                    .await
                    .unwrap(),
                _ => site.await_members(&brokers[..count]).await,
            }
        }
        site
    }

    /// A broker that has restarted has other ports.
    pub async fn reconnect(&mut self) {
        self.client = client_as(&self.address, ADMIN).await;
        self.producer = self.client.producer().timeout(PATIENCE).start().await.unwrap();
    }

    pub fn admin(&self) -> Admin {
        self.client.admin()
    }

    pub async fn run(&mut self, broker: &str) {
        self.run_with(broker, |builder| builder).await;
    }

    pub async fn run_with(&mut self, broker: &str, configure: impl FnOnce(Builder) -> Builder) {
        let directory = self.directories.entry(broker.into());
        let builder = support::node(directory.or_insert_with(|| tempfile::tempdir().unwrap()));
        let builder = builder.role(Role::Broker).broker_name(broker).name_servers(&self.address);
        let builder = builder.free_ports().auth(AuthMode::Enforce).admin(ADMIN.0, ADMIN.1);
        self.servers.insert(broker.into(), configure(builder).start().await.unwrap());
    }

    pub async fn stop(&mut self, broker: &str) {
        self.servers.remove(broker).unwrap().stop().await.unwrap();
        until("it to leave the routes", async || {
            let brokers = self.admin().brokers().await.ok()?;
            brokers
                .iter()
                .all(|it| it.name != broker || it.state == BrokerState::Down)
                .then_some(())
        })
        .await;
    }

    /// Of a broker that is stopped.
    pub fn back_up(&self, broker: &str, target: &Path) {
        for folder in ["log", "checkpoints"] {
            fs::create_dir_all(target.join(folder)).unwrap();
            for file in fs::read_dir(self.directories[broker].path().join(folder)).unwrap() {
                let file = file.unwrap();
                fs::copy(file.path(), target.join(folder).join(file.file_name())).unwrap();
            }
        }
    }

    pub fn wipe(&mut self, name: &str) {
        self.directories.remove(name);
    }

    /// It comes back with nothing.
    pub async fn replace_name_server(&mut self) {
        let old = self.servers.remove("names").unwrap();
        let port = old.namesrv_address().port();
        old.stop().await.unwrap();
        let directory = tempfile::tempdir().unwrap();
        let builder =
            support::node(&directory).role(Role::NameServer).free_ports().namesrv_port(port);
        let server = until("its port", async || builder.clone().start().await.ok()).await;
        self.servers.insert("names".into(), server);
        self.directories.insert("names".into(), directory);
    }

    pub async fn name_server(&self) -> Link {
        Link::connect(&self.address, PATIENCE).await.unwrap()
    }

    pub async fn value(&self, namespace: &str, key: &str) -> Option<String> {
        let get = Command::new(request::GET_KEY_VALUE).with_header(&KeyRequest { namespace, key });
        let answer = self.name_server().await.call(get).await.ok()?;
        Some(answer.header::<KeyValue>().unwrap().value.into())
    }

    pub async fn roll(&self) -> Roll {
        let text = self.value(NAMESPACE, "DefaultCluster").await;
        text.map(|text| Roll::parse(&text).unwrap()).unwrap_or_default()
    }

    pub async fn await_members(&self, brokers: &[&str]) {
        until("the members", async || {
            let roll = self.roll().await;
            brokers.iter().all(|it| roll.part_of(it) == Some(Part::Member)).then_some(())
        })
        .await;
    }

    pub async fn states(&self) -> Vec<(String, BrokerState)> {
        let brokers = self.admin().brokers().await.unwrap_or_default();
        brokers.into_iter().map(|broker| (broker.name, broker.state)).collect()
    }

    pub async fn holders(&self, topic: &str) -> Vec<String> {
        let queues = self.admin().describe_topic(topic).await.unwrap().queues;
        let mut brokers = Vec::from_iter(queues.into_iter().map(|queue| queue.broker));
        brokers.dedup();
        brokers
    }
}
