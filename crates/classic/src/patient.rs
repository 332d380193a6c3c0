//! Holds a connection's requests, in their order, while the broker catches up with its cluster.

use std::sync::Arc;

use apogee_node::Node;
use apogee_protocol::code::request::{BROKER_CONFIG, RUNTIME_INFO};
use apogee_protocol::{Command, cluster, decree, insight};
use apogee_remoting::{Reply, Room, Service, Taken};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;

use crate::Failure;

pub struct Patient<S> {
    node: Arc<Node>,
    /// Until a request has been held, which few connections ever see.
    own: Option<S>,
    shared: Arc<Mutex<Option<S>>>,
    /// Closed once the last request that was held has gone in.
    last: Option<oneshot::Receiver<()>>,
}

impl<S: Service + 'static> Patient<S> {
    pub fn new(node: Arc<Node>, session: S) -> Self {
        Self { node, own: Some(session), shared: Arc::default(), last: None }
    }

    #[inline]
    fn with<T>(&mut self, work: impl FnOnce(&mut S) -> T) -> Option<T> {
        match &mut self.own {
            Some(own) => Some(work(own)),
            None => self.shared.lock().as_mut().map(work),
        }
    }

    #[cold]
    fn hold(&mut self, request: Command) -> Reply {
        self.own.take().map(|own| self.shared.lock().replace(own));
        let (gone_in, next) = oneshot::channel();
        let (node, session, before) =
            (self.node.clone(), self.shared.clone(), self.last.replace(next));
        let held = async move {
            let caught_up = node.caught_up().await;
            if let Some(before) = before {
                let _ = before.await;
            }
            let reply = caught_up.map(|()| session.lock().as_mut().map(|it| it.request(request)));
            drop(gone_in);
            match reply.and_then(|reply| reply.ok_or(apogee_node::Error::Stopping)) {
                Ok(reply) => reply.response().await,
                Err(error) => Failure::from(error).into(),
            }
        };
        Reply::Later(held.boxed())
    }
}

impl<S: Service + 'static> Service for Patient<S> {
    #[inline]
    fn request(&mut self, request: Command) -> Reply {
        self.last.take_if(|last| last.try_recv() == Err(TryRecvError::Closed));
        if (self.node.is_behind() || self.last.is_some()) && !is_about_the_node(request.code) {
            return self.hold(request);
        }
        let stopped = || Reply::Now(Failure::from(apogee_node::Error::Stopping).into());
        self.with(|session| session.request(request)).unwrap_or_else(stopped)
    }

    #[inline]
    fn burst(&mut self, requests: &[Command]) -> Taken {
        let may_go = !self.node.is_behind() && self.last.is_none();
        self.with(|session| may_go.then(|| session.burst(requests))).flatten().unwrap_or_default()
    }

    fn congestion(&mut self) -> Option<BoxFuture<'static, ()>> {
        self.with(S::congestion)?
    }

    fn room(&self) -> Option<Room> {
        self.own.as_ref().map_or_else(|| self.shared.lock().as_ref()?.room(), S::room)
    }
}

/// Other brokers must be able to catch up with this one, and an operator to see why it waits.
fn is_about_the_node(code: i32) -> bool {
    use insight::code::{FINDINGS, VITALS};
    matches!(code, decree::code::PEER | FINDINGS | VITALS | RUNTIME_INFO | BROKER_CONFIG)
        || cluster::code::ALL.contains(&code)
}
