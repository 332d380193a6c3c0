//! The front door for RocketMQ's classic protocol. It only translates: every rule is the node's.

mod admin;
mod broker;
mod burst;
mod cluster;
mod configuration;
mod consume;
mod decrees;
mod failure;
mod guard;
mod inner;
mod insight;
mod inspect;
mod lite;
mod lookup;
mod name_server;
mod offset_queries;
mod patient;
mod pop;
mod produce;
mod progress;
mod relay;
mod statistics;
mod way_back;

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use apogee_protocol::Command;
use apogee_remoting::Reply;
use broker::BrokerSession;
use failure::{Failure, UNREADABLE};
use futures_util::FutureExt;
pub use guard::{broker_session, name_server_session};
pub use inner::inner_session;
use name_server::NameServerSession;
pub use offset_queries::Reticent;
pub use relay::{ReplicaRoutes, ReplicaSession};

/// A connection that is silent for this long is closed. Clients send a heartbeat every 30 s.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

type Response = Result<Command, Failure>;

/// Runs a handler up to its first wait right now, so that requests take effect in the order in
/// which they came, and one that need not wait costs no scheduling.
fn start(handler: impl Future<Output = Response> + Send + 'static) -> Reply {
    let mut response = handler.map(|response| response.unwrap_or_else(Command::from)).boxed();
    match response.poll_unpin(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(response) => Reply::Now(response),
        Poll::Pending => Reply::Later(response),
    }
}

fn duration_of(millis: i64) -> Duration {
    Duration::from_millis(millis.max(0) as u64)
}
