//! Stands before the classic protocol's sessions, and lets through what the sender may do.

mod gaps;
mod need;
mod recording;
mod table;
#[cfg(test)]
mod tests;
mod users;
pub mod vouching;

use std::net::IpAddr;
use std::sync::Arc;

use apogee_node::access::{Denied, Identity, Proof, Resource};
use apogee_node::{Arrival, Error, Host, NameServer, Node, Witness};
use apogee_protocol::code::request::{CLUSTER_INFO, HEARTBEAT, LIST_KEY_VALUES, ROUTE};
use apogee_protocol::code::response;
use apogee_protocol::insight::code::FINDINGS;
use apogee_protocol::{Command, DecodeError, roll};
use apogee_remoting::{Connection, Reply, Room, Service, Taken};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use gaps::{Asked, Door};
use need::{Need, StoredMessage};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::burst::{self, Burst};
use crate::patient::Patient;
use crate::{BrokerSession, Failure, NameServerSession};

/// The only way from a socket to a broker's handlers, also for requests that a follower has passed on.
pub fn broker_session(
    node: Arc<Node>,
    connection: Connection,
    arrival: Arrival,
) -> Patient<GuardedBroker> {
    let session = BrokerSession::new(node.clone(), connection, arrival.peer, arrival.store_host);
    let guarded = GuardedBroker {
        node: node.clone(),
        peer: arrival.peer.ip(),
        session: Arc::new(Mutex::new(session)),
    };
    Patient::new(node, guarded)
}

pub fn name_server_session(
    host: Host,
    name_server: Arc<NameServer>,
    arrival: Arrival,
) -> GuardedNameServer {
    let session = NameServerSession::new(name_server, arrival.local, host.settings.clone());
    GuardedNameServer { host, peer: arrival.peer.ip(), session }
}

/// The response to a request that does not reach its handler.
struct Refused(Failure);

impl From<Refused> for Reply {
    fn from(Refused(why): Refused) -> Self {
        Self::Now(why.into())
    }
}

impl From<Denied> for Refused {
    fn from(denied: Denied) -> Self {
        Self(Failure::new(response::NO_PERMISSION, denied))
    }
}

impl From<DecodeError> for Refused {
    fn from(error: DecodeError) -> Self {
        Self(error.into())
    }
}

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        Self(error.into())
    }
}

pub struct GuardedBroker {
    node: Arc<Node>,
    peer: IpAddr,
    /// Shared with requests that wait for a lookup, all on the connection's one task.
    session: Arc<Mutex<BrokerSession>>,
}

impl GuardedBroker {
    #[inline]
    fn admit(&mut self, request: Command) -> Result<Reply, Refused> {
        // Whoever asks for a route has come to the wrong port, and may not have signed.
        if matches!(request.code, ROUTE | CLUSTER_INFO) {
            return Ok(Reply::Now(Command::not_supported(request.code)));
        }
        let who = self.node.authenticate(Proof::Classic(&request), self.peer)?;
        let seat = self.session.lock().seat(&who, &request)?;
        if request.code == HEARTBEAT {
            self.node.access().vouched_for(&request, &who);
        }
        let Some(needs) = table::broker(request.code) else {
            if users::serves(request.code) {
                who.authorize_user_management()?;
                let actor = self.session.lock().caller(seat).actor.clone();
                return Ok(users::serve(self.node.clone(), actor, request));
            }
            who.authorize_anything()?;
            return Ok(self.session.lock().request(seat, request));
        };
        let Some(StoredMessage { position, action }) =
            Need::check_all(needs, &who, Some(&self.node), &request)?
        else {
            return Ok(self.session.lock().request(seat, request));
        };
        let (node, session) = (self.node.clone(), self.session.clone());
        let response = async move {
            who.authorize(action, Resource::Topic(&node.topic_of_message(position).await?))?;
            let reply = session.lock().request(seat, request);
            Ok(reply.response().await)
        };
        Ok(Reply::Later(
            response.map(|outcome| outcome.unwrap_or_else(|Refused(why)| why.into())).boxed(),
        ))
    }

    /// The first request is checked as any other, and the rest go with it if they are its like.
    #[inline]
    fn admit_burst(&self, first: &Command, requests: &[Command]) -> Result<Taken, Refused> {
        let began = Instant::now();
        let who = self.node.authenticate(Proof::Classic(first), self.peer)?;
        let mut session = self.session.lock();
        let seat = session.seat(&who, first)?;
        match table::broker(first.code) {
            Some(needs) if Need::check_all(needs, &who, Some(&self.node), first)?.is_none() => {}
            _ => return Ok(Taken::default()),
        }
        let requests = &requests[..1 + self.node.count_from_same(&who, &requests[1..])];
        let burst = Burst { requests, is_unrestricted: who.is_unrestricted(), began };
        Ok(match session.burst(seat, burst) {
            Taken { promise: None, reply: None } => session.request(seat, first.clone()).into(),
            taken => taken,
        })
    }

    fn asked(&self, request: &Command) -> Asked {
        Asked {
            door: Door::Broker,
            code: request.code,
            language: request.language,
            peer: self.peer,
        }
    }

    #[inline]
    fn finish(
        &self,
        (witness, asked, is_oneway): (Witness, Asked, bool),
        mut reply: Reply,
    ) -> Reply {
        let code = asked.code;
        asked.review(&mut reply, &self.node.configuration().gaps);
        if is_oneway { reply } else { vouching::vouched(&self.node, witness, code, reply) }
    }
}

impl Service for GuardedBroker {
    fn request(&mut self, request: Command) -> Reply {
        let (witness, asked, is_oneway) =
            (self.node.witness(), self.asked(&request), request.is_oneway());
        let reply = self.admit(request).unwrap_or_else(Reply::from);
        self.finish((witness, asked, is_oneway), reply)
    }

    #[inline]
    fn burst(&mut self, requests: &[Command]) -> Taken {
        let Some(first) = requests.first().filter(|first| burst::suits(first.code)) else {
            return Taken::default();
        };
        let witness = self.node.witness();
        let admitted = self.admit_burst(first, requests);
        let Taken { promise, reply } = admitted.unwrap_or_else(|why| Reply::from(why).into());
        let next = requests.get(promise.as_ref().map_or(0, |promise| promise.answers.count()));
        let reply = reply.zip(next).map(|(reply, request)| {
            self.finish((witness, self.asked(request), request.is_oneway()), reply)
        });
        Taken { promise, reply }
    }

    fn congestion(&mut self) -> Option<BoxFuture<'static, ()>> {
        self.session.lock().congestion()
    }

    fn room(&self) -> Option<Room> {
        Some(self.node.memory.requests.clone())
    }
}

pub struct GuardedNameServer {
    host: Host,
    peer: IpAddr,
    session: NameServerSession,
}

impl GuardedNameServer {
    /// The doctor of a node's broker speaks for its name server too.
    fn findings(&self) -> Command {
        let own = apogee_insight::misunderstandings(&self.host.gaps, "A name server");
        Command::success().with_json(&Vec::from_iter(own.filter(|_| self.host.node.is_none())))
    }

    /// `None` for a request that is open to all.
    fn check(&self, request: &Command) -> Result<Option<Identity>, Refused> {
        let needs = table::name_server(request.code);
        // Rolls only name the brokers, and without them a tool would go round the cluster's log.
        let is_for_rolls = request.code == LIST_KEY_VALUES
            && request.fields.get("namespace") == Some(roll::NAMESPACE);
        if is_for_rolls || needs.is_some_and(<[_]>::is_empty) {
            return Ok(None);
        }
        let who = self.host.authenticate(Proof::Classic(request), self.peer)?;
        match needs {
            Some(needs) => _ = Need::check_all(needs, &who, None, request)?,
            None => who.authorize_anything()?,
        }
        Ok(Some(who))
    }
}

impl Service for GuardedNameServer {
    fn request(&mut self, request: Command) -> Reply {
        let Command { code, language, .. } = request;
        let asked = Asked { door: Door::NameServer, code, language, peer: self.peer };
        let mut reply = match self.check(&request) {
            Ok(_) if code == FINDINGS => Reply::Now(self.findings()),
            Ok(None) => self.session.request(request),
            Ok(Some(who)) => {
                let recorder = recording::Recorder::of(&self.host, &request, (&who, self.peer));
                self.session.rights = who;
                let reply = self.session.request(request);
                match recorder {
                    Some(recorder) => recorder.after(reply),
                    None => reply,
                }
            }
            Err(refused) => refused.into(),
        };
        asked.review(&mut reply, &self.host.gaps);
        reply
    }
}
