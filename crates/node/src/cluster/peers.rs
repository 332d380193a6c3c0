//! Connections to other brokers and to name servers.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::Duration;

use apogee_protocol::Command;
use apogee_protocol::body::Route;
use apogee_protocol::code::{request, response};
use apogee_protocol::decree::code;
use apogee_protocol::header::TopicRequest;
use apogee_remoting::{Connection, NoService};
use apogee_store::encode_cbor;
use minicbor::Decode;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::seal::{Seal, answer_context, question_context};
use super::wire::Question;
use crate::{Error, Node};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const ROUTE_TIMEOUT: Duration = Duration::from_secs(1);
/// A remark is a peer's text, and goes into logs and findings.
const REMARK_BYTES_MAX: usize = 500;

#[derive(Default)]
pub struct Peers {
    /// By address.
    connections: Mutex<HashMap<String, Connection>>,
    /// By broker: the address that failed last. Any member of a group passes a request on.
    suspects: Mutex<HashMap<String, String>>,
    seals: OnceLock<Vec<Seal>>,
}

impl Node {
    /// This broker seals with the first. Deriving a key costs more than sealing a question does.
    pub(super) fn seals(&self) -> &[Seal] {
        self.cluster.peers.seals.get_or_init(|| {
            self.access().cluster_secrets().iter().filter_map(|secret| Seal::new(secret)).collect()
        })
    }

    /// Returns the response, whatever its code.
    pub(super) async fn call(
        &self,
        address: &str,
        mut request: Command,
        patience: Duration,
    ) -> Result<Command, String> {
        self.access().sign(&mut request);
        let connections = &self.cluster.peers.connections;
        let call = async {
            let known = connections.lock().get(address).filter(|it| it.is_open()).cloned();
            let connection = match known {
                Some(connection) => connection,
                None => self.connect(address).await.map_err(|error| error.to_string())?,
            };
            let pending = connection.start(request).map_err(|error| error.to_string())?;
            pending.await.map_err(|error| error.to_string())
        };
        timeout(patience, call).await.unwrap_or_else(|_| {
            connections.lock().remove(address).inspect(Connection::close);
            Err("no answer".into())
        })
    }

    async fn connect(&self, address: &str) -> std::io::Result<Connection> {
        let stream = self.access().dial(address).await?;
        let mut connections = self.cluster.peers.connections.lock();
        connections.retain(|_, connection| connection.is_open());
        let connection = connections.entry(address.into()).or_insert_with(|| {
            let connection = Connection::new();
            let driver = connection.drive(stream, NoService, IDLE_TIMEOUT);
            tokio::spawn(self.stopping.clone().run_until_cancelled_owned(driver));
            connection
        });
        Ok(connection.clone())
    }

    /// For a node that name servers do not list, such as a follower behind a shared address.
    pub(crate) async fn unlisted_route(&self, topic: &str) -> Option<Route> {
        for name_server in &self.config.registration.remote {
            let lookup = Command::new(request::ROUTE).with_header(&TopicRequest { topic });
            let answer = self.call(name_server, lookup, ROUTE_TIMEOUT).await.ok();
            if let Some(answer) = answer.filter(|it| it.code == response::SUCCESS) {
                return answer.json().ok();
            }
        }
        self.config.registration.local.as_ref()?.route(topic)
    }

    /// Only a success is an answer.
    pub(super) async fn call_broker(
        &self,
        broker: &str,
        request: Command,
        patience: Duration,
    ) -> Result<Command, Error> {
        let answer = self.call_any(broker, request, patience).await?;
        if answer.code == response::SUCCESS {
            Ok(answer)
        } else {
            Err(failure(broker, &answer.remark))
        }
    }

    /// The response of a broker that has a leader.
    pub(super) async fn call_any(
        &self,
        broker: &str,
        request: Command,
        patience: Duration,
    ) -> Result<Command, Error> {
        let address =
            self.address_of(broker).ok_or_else(|| failure(broker, "no name server knows it"))?;
        match self.call(&address, request, patience).await {
            Ok(answer) if answer.code != response::SERVICE_NOT_AVAILABLE => Ok(answer),
            answer => {
                self.cluster.peers.suspects.lock().insert(broker.into(), address);
                Err(failure(broker, &answer.map_or_else(|cause| cause, |answer| answer.remark)))
            }
        }
    }

    fn address_of(&self, broker: &str) -> Option<String> {
        let (sight, suspects) = (self.cluster.sight(), &self.cluster.peers.suspects);
        let Some(known) = sight.brokers.get(broker) else {
            let roll = self.inspect(|broker| broker.roll())?;
            return roll.seats.get(broker).map(|it| it.address.clone()).filter(|it| !it.is_empty());
        };
        let suspect = suspects.lock().get(broker).cloned();
        let next = known.iter().position(|it| Some(it) == suspect.as_ref()).map_or(0, |at| at + 1);
        known.get(next).or(known.first()).cloned()
    }

    pub(super) async fn ask<T: for<'a> Decode<'a, ()>>(
        &self,
        broker: &str,
        question: &Question,
        patience: Duration,
    ) -> Result<T, Error> {
        let garbled = || Error::Peer(format!("broker {broker}: its answer cannot be read"));
        let seal = self.seals().first().ok_or_else(|| {
            Error::Peer("this broker checks credentials, and has no admin secret".into())
        })?;
        let context = question_context(&self.settings().cluster, broker);
        let sealed = seal.close(&context, encode_cbor(question)).ok_or_else(garbled)?;
        let context = answer_context(&sealed);
        let answer = self.call_broker(broker, Command::new(code::PEER).with_body(sealed), patience);
        let answer = seal.open(&context, &answer.await?.body).ok_or_else(garbled)?;
        minicbor::decode(&answer).map_err(|_| garbled())
    }
}

fn failure(broker: &str, cause: &str) -> Error {
    let cause = &cause[..cause.floor_char_boundary(REMARK_BYTES_MAX)];
    Error::Peer(format!("broker {broker}: {}", cause.replace(char::is_control, " ")))
}
