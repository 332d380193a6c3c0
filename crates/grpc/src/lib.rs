//! The front door for RocketMQ's gRPC protocol. It serves nothing yet.
//!
//! This crate is internal to Apogee, and its API may change in any release.

use std::sync::Arc;

use apogee_node::{Arrival, Host};
use tokio::io::{AsyncRead, AsyncWrite};

pub struct Door;

impl Door {
    pub fn new(_host: Host) -> Arc<Self> {
        Arc::new(Self)
    }

    /// Serves one connection to its end.
    pub async fn serve<S>(self: Arc<Self>, _stream: S, _arrival: Arrival)
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
    }
}
