use apogee_protocol::Command;
use futures_util::future::BoxFuture;

use crate::{Room, Taken};

/// Answers the requests that arrive on one connection. It is dropped when the connection ends.
pub trait Service: Send {
    /// Called in the order of arrival, on the connection's task, so it must not block.
    fn request(&mut self, request: Command) -> Reply;

    /// Is offered requests with one code that arrived together, and may take some from the front.
    /// If it takes none, the first goes to [`request`](Self::request).
    fn burst(&mut self, _requests: &[Command]) -> Taken {
        Taken::default()
    }

    /// Asked before each request or burst. While the returned future is pending no more requests are read,
    /// which slows the sender down instead of refusing it.
    fn congestion(&mut self) -> Option<BoxFuture<'static, ()>> {
        None
    }

    /// A large frame is read only once it has a share of this, which it keeps until its answer.
    fn room(&self) -> Option<Room> {
        None
    }
}

/// A response, or the promise of one. The connection fills in `opaque`, the flag and the encoding,
/// and discards the response to a oneway request.
pub enum Reply {
    Now(Command),
    /// Polled only once every earlier `InOrder` reply is done. This is the cheap way to wait for
    /// things that finish in order anyway, such as writes to a log.
    InOrder(BoxFuture<'static, Command>),
    /// Polled beside all others, for waits of any length.
    Later(BoxFuture<'static, Command>),
}

impl Reply {
    /// For a caller that waits for this one alone.
    pub async fn response(self) -> Command {
        match self {
            Self::Now(response) => response,
            Self::InOrder(response) | Self::Later(response) => response.await,
        }
    }
}

/// For an end that only asks.
pub struct NoService;

impl Service for NoService {
    fn request(&mut self, request: Command) -> Reply {
        Reply::Now(Command::not_supported(request.code))
    }
}
