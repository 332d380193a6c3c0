use std::sync::Arc;

use apogee_broker::Refusal;
use apogee_remoting::CallError;
use apogee_store::StoreError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// After a failed write, the outcome of what was waiting for it is unknown.
    #[error(transparent)]
    Store(Arc<StoreError>),
    #[error("the broker is shutting down")]
    Stopping,
    #[error("too many requests are waiting for messages")]
    TooManyWaiting,
    #[error("too much is waiting for the disk")]
    Overloaded,
    #[error("{0} is not online")]
    Offline(String),
    #[error("the client did not take the request: {0}")]
    Client(#[from] CallError),
    #[error("no name server has a route for topic {0}")]
    NoRoute(String),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Store(Arc::new(error))
    }
}
