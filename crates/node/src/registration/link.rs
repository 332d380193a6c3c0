//! The connection to one other name server, which counts the broker as alive while it lasts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use std::{io, mem};

use apogee_broker::View;
use apogee_protocol::body::{self, Route, TopicTable};
use apogee_protocol::code::{request, response};
use apogee_protocol::header::{BrokerRequest, TopicRequest};
use apogee_protocol::{Command, body_crc, json};
use apogee_remoting::{CallError, Closed, Connection, NoService, socket};
use apogee_store::TopicId;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use super::{Standing, table};
use crate::{Node, Registration};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REGISTER_TIMEOUT: Duration = Duration::from_secs(24);
const ROUTE_TIMEOUT: Duration = Duration::from_secs(1);
/// A table of any size is sent in pieces that each fit a frame.
const TOPICS_PER_PIECE: usize = 2000;

#[derive(Debug, thiserror::Error)]
enum Broken {
    #[error(transparent)]
    Connect(#[from] io::Error),
    #[error(transparent)]
    Closed(Closed),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error("it answered with code {0}: {1:?}")]
    Refused(i32, String),
}

pub struct Link {
    name_server: String,
    state: Mutex<State>,
    wake: Notify,
}

#[derive(Default)]
struct State {
    connection: Option<Connection>,
    /// The last attempt failed, so nobody should wait for this name server.
    is_down: bool,
    changed: BTreeSet<TopicId>,
    /// Dropped once the changes before them are sent.
    waiting: Vec<oneshot::Sender<()>>,
}

impl Link {
    pub fn new(name_server: String) -> Self {
        Self { name_server, state: Mutex::default(), wake: Notify::new() }
    }

    pub fn topic_changed(&self, topic: TopicId) {
        self.state.lock().changed.insert(topic);
        self.wake.notify_one();
    }

    pub async fn settled(&self) {
        let (sender, sent) = oneshot::channel();
        {
            let mut state = self.state.lock();
            if state.is_down {
                return;
            }
            state.waiting.push(sender);
        }
        self.wake.notify_one();
        let _ = sent.await;
    }

    pub async fn route(&self, topic: &str) -> Option<Route> {
        let connection = self.state.lock().connection.clone()?;
        let lookup = Command::new(request::ROUTE).with_header(&TopicRequest { topic });
        let reply = connection.call(lookup, ROUTE_TIMEOUT).await.ok()?;
        (reply.code == response::SUCCESS).then(|| reply.json().ok())?
    }

    /// Runs until the node stops. Closing the connection is what unregisters the broker.
    pub async fn run(&self, node: &Node) {
        while let Some(ended) = node.stopping.run_until_cancelled(self.stay_registered(node)).await
        {
            let Err(cause) = ended else {
                *self.state.lock() = State::default();
                continue;
            };
            let was_down =
                mem::replace(&mut *self.state.lock(), State { is_down: true, ..State::default() })
                    .is_down;
            if !was_down {
                tracing::warn!(name_server = self.name_server, %cause, "not registered; trying again each second");
            }
            node.pause(RECONNECT_PAUSE).await;
        }
    }

    /// Ends well when the node is no longer to be listed.
    async fn stay_registered(&self, node: &Node) -> Result<(), Broken> {
        let mut standings = node.registrar.standing.subscribe();
        let _ = standings.wait_for(Option::is_some).await;
        // Name servers would keep the routes of topics that were deleted while it was down.
        while node.config.replica.is_none() && node.caught_up().await.is_err() {}
        let mut retirement = node.registrar.is_retired.subscribe();
        if *retirement.borrow_and_update() {
            std::future::pending().await
        }
        // The name is resolved on every attempt, so a changed IP needs no repair.
        let stream = timeout(CONNECT_TIMEOUT, node.access().dial(&self.name_server))
            .await
            .map_err(io::Error::from)??;
        let local_ip = socket(&stream)?.local_addr()?.ip().to_canonical();
        let connection = Connection::new();
        self.state.lock().connection = Some(connection.clone());
        // A new standing keeps the connection: Apache would take its end for the end of the new one.
        let tell = async {
            loop {
                let Some(mut standing) = standings.borrow_and_update().clone() else {
                    return Ok(());
                };
                standing.address = Registration::reachable(&standing.address, local_ip);
                let mut session = Session { node, connection: &connection, standing, version: 0 };
                tokio::select! {
                    broken = self.keep_telling(&mut session) => return broken,
                    _ = standings.changed() => {}
                    _ = retirement.changed() => return session.unregister().await,
                }
            }
        };
        tokio::select! {
            closed = connection.drive(stream, NoService, 4 * HEARTBEAT_INTERVAL) => Err(Broken::Closed(closed)),
            ended = tell => ended,
        }
    }

    async fn keep_telling(&self, session: &mut Session<'_>) -> Result<(), Broken> {
        let node = session.node;
        let everything = async || {
            let version = node.registrar.version();
            node.study(move |view, _| table(version, view, view.topics())).await.unwrap_or_default()
        };
        session.register(everything().await, true).await?;
        self.state.lock().is_down = false;
        let Standing { broker_id, address, .. } = &session.standing;
        tracing::info!(name_server = self.name_server, broker_id, address, "registered");
        let mut heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
        loop {
            let (changed, waiting) = {
                let mut state = self.state.lock();
                (mem::take(&mut state.changed), mem::take(&mut state.waiting))
            };
            let version = node.registrar.version();
            let changed = match changed.is_empty() {
                true => TopicTable::default(),
                false => {
                    let of = move |view: &View, _: &_| {
                        table(version, view, changed.iter().filter_map(|id| view.topic_by_id(*id)))
                    };
                    node.study(of).await.unwrap_or_default()
                }
            };
            session.register(changed, true).await?;
            drop(waiting);
            if Instant::now() >= heartbeat {
                session.register(everything().await, false).await?;
                heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
            }
            let _ = timeout_at(heartbeat, self.wake.notified()).await;
        }
    }
}

struct Session<'a> {
    node: &'a Node,
    connection: &'a Connection,
    standing: Standing,
    version: i64,
}

impl Session<'_> {
    /// A name server takes known topics anew only under a new version, so each piece of news gets
    /// one. A heartbeat keeps the old one, and so leaves a wiped write permission alone.
    async fn register(&mut self, mut table: TopicTable, is_news: bool) -> Result<(), Broken> {
        let mut topics = table.topic_config_table.into_iter().peekable();
        while topics.peek().is_some() {
            self.version += i64::from(is_news);
            let part = BTreeMap::from_iter(topics.by_ref().take(TOPICS_PER_PIECE));
            let piece = TopicTable {
                data_version: body::DataVersion {
                    counter: self.version,
                    state_version: self.standing.term as i64,
                    ..table.data_version
                },
                mappings: part.keys().filter_map(|it| table.mappings.remove_entry(it)).collect(),
                legacies: part.keys().filter_map(|it| table.legacies.remove_entry(it)).collect(),
                topic_config_table: part,
            };
            let body = json::encode(&body::Registration { topics: piece, ..Default::default() });
            let header = BrokerRequest { body_crc: Some(body_crc(&body)), ..self.header() };
            let registration =
                Command::new(request::REGISTER_BROKER).with_header(&header).with_body(body);
            let reply = self.call(registration).await?;
            if reply.code != response::SUCCESS {
                return Err(Broken::Refused(reply.code, reply.remark));
            }
        }
        Ok(())
    }

    /// The end of its connection would leave a group's leader in the routes for an election.
    async fn unregister(&self) -> Result<(), Broken> {
        self.call(Command::new(request::UNREGISTER_BROKER).with_header(&self.header())).await?;
        Ok(())
    }

    fn header(&self) -> BrokerRequest<'_> {
        BrokerRequest {
            cluster: &self.node.registrar.cluster,
            broker_name: &self.node.registrar.broker_name,
            address: &self.standing.address,
            broker_id: Some(self.standing.broker_id),
            // Apache insists on one, and hands it only to replicas of its own kind.
            replication_address: Some(&self.standing.address),
            ..BrokerRequest::default()
        }
    }

    async fn call(&self, mut request: Command) -> Result<Command, CallError> {
        self.node.access().sign(&mut request);
        self.connection.call(request, REGISTER_TIMEOUT).await
    }
}
