//! Sends and acknowledgements that arrived together. They take the node's lock once, wait for the log
//! once, and are answered in one piece.

use std::sync::Arc;

use apogee_node::metrics::Request;
use apogee_node::{Durable, Node};
use apogee_protocol::Command;
use apogee_protocol::code::request::{ACK, SEND, SEND_BATCH, SEND_COMPACT};
use apogee_protocol::code::response;
use apogee_remoting::{Answers, Promise, Taken};
use futures_util::FutureExt;
use tokio::time::Instant;

use crate::broker::Session;
use crate::{Failure, pop, produce};

/// Requests of one kind from one sender, whose rights have been checked for the first.
#[derive(Clone, Copy)]
pub struct Burst<'a> {
    pub requests: &'a [Command],
    /// If not, it ends where a request names another topic or group than the first.
    pub is_unrestricted: bool,
    pub began: Instant,
}

#[inline]
pub fn suits(code: i32) -> bool {
    matches!(code, SEND | SEND_COMPACT | SEND_BATCH | ACK)
}

impl Burst<'_> {
    /// It takes nothing if the first request needs more than the usual.
    #[inline]
    pub fn handle(self, session: &Arc<Session>) -> Taken {
        let taken = match self.requests.first().map(|first| first.code) {
            Some(ACK) => pop::acknowledge_all(session, self),
            _ => produce::send_all(session, self),
        };
        taken.unwrap_or_default()
    }

    #[inline]
    pub fn promise(self, node: &Node, answers: Answers, stored: Durable<()>) -> Option<Promise> {
        let kind = Request::of_classic(self.requests[..answers.count()].first()?.code)?;
        let watch = node.metrics().stopwatch_for_all(kind, answers.count() as u64, self.began);
        let outcome = stored.map(|outcome| {
            let outcome = outcome.map_err(|error| Box::new(Command::from(Failure::from(error))));
            let code = outcome.as_ref().map_or_else(|failure| failure.code, |()| response::SUCCESS);
            watch.into_iter().for_each(|watch| watch.stop(code));
            outcome
        });
        Some(Promise { answers, outcome: outcome.boxed() })
    }
}
