mod waiting;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use apogee_protocol::Command;
use apogee_protocol::frame::BODY_BYTES_MAX;
use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;
use waiting::{Alarm, Waiter, Waiting};

use crate::outbound::Outbound;
use crate::{Driver, Service};

/// Past this many unsent bytes, [`Connection::room`] waits.
const UNSENT_BYTES_COMFORTABLE: usize = 1 << 20;
/// Past this many, requests are refused: the peer has stopped reading.
const UNSENT_BYTES_MAX: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("the connection is closed")]
    Closed,
    #[error("the peer is not reading its requests")]
    Backlogged,
    #[error("the request does not fit in a frame")]
    TooLarge,
    #[error("the connection closed before the response came")]
    Interrupted,
    #[error("no response came in time")]
    TimedOut,
}

impl CallError {
    /// Whether the peer may have received the request, and acted on it.
    pub fn may_have_arrived(self) -> bool {
        matches!(self, Self::Interrupted | Self::TimedOut)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    #[default]
    Open,
    Draining,
    Closed,
}

#[derive(Default)]
pub(crate) struct State {
    pub phase: Phase,
    pub requests: Outbound,
    pub waiting: Waiting,
    pub driver: Option<Waker>,
    next_opaque: i32,
}

#[derive(Default)]
pub(crate) struct Shared {
    pub state: Mutex<State>,
    /// Told when the driver takes the requests, and when the connection closes.
    pub progress: Notify,
}

/// A cheap handle for sending requests. Requests leave in the order of the calls.
#[derive(Clone, Default)]
pub struct Connection {
    pub(crate) shared: Arc<Shared>,
}

impl Connection {
    /// A connection that queues requests until [`drive`](Self::drive) gives it a stream.
    pub fn new() -> Self {
        Self::default()
    }

    /// The future that does this connection's I/O. Dropping it closes the connection.
    pub fn drive<T, S>(&self, stream: T, service: S, idle_timeout: Duration) -> Driver<T, S>
    where
        T: AsyncRead + AsyncWrite + Unpin,
        S: Service + Unpin,
    {
        Driver::new(self.clone(), stream, service, idle_timeout)
    }

    /// Queues a request at once. Dropping the result abandons the response, not the request.
    pub fn start(&self, request: Command) -> Result<PendingResponse, CallError> {
        let (sender, receiver) = oneshot::channel();
        let opaque = self.enqueue(self.admit(&request)?, request, Some(Waiter::Future(sender)));
        Ok(PendingResponse { connection: self.clone(), opaque: Some(opaque), receiver })
    }

    /// Queues a request at once, and calls `then` with its response or failure, by `deadline`.
    ///
    /// This costs neither a task nor a timer: `then` runs on the connection's task, or on whichever
    /// meets the failure, which may be this one. So it must not block.
    pub fn start_then(
        &self,
        request: Command,
        deadline: Instant,
        then: impl FnOnce(Result<Command, CallError>) + Send + 'static,
    ) {
        let waiter = Waiter::Callback { deadline, then: Box::new(then) };
        match self.admit(&request) {
            Ok(state) => _ = self.enqueue(state, request, Some(waiter)),
            Err(error) => waiter.finish(Err(error)),
        }
    }

    pub async fn call(&self, request: Command, timeout: Duration) -> Result<Command, CallError> {
        let response = tokio::time::timeout(timeout, self.start(request)?).await;
        response.unwrap_or(Err(CallError::TimedOut))
    }

    pub fn oneway(&self, mut request: Command) -> Result<(), CallError> {
        request.mark_oneway();
        self.enqueue(self.admit(&request)?, request, None);
        Ok(())
    }

    /// Waits until few bytes are unsent, for senders that no response would slow down.
    pub async fn room(&self) {
        self.wait_until(|state| state.requests.len() < UNSENT_BYTES_COMFORTABLE).await;
    }

    /// Takes no more requests from either end, writes what is queued or promised, and closes.
    pub fn drain(&self) {
        self.enter(Phase::Draining);
    }

    /// Closes at once. Calls in flight end with [`CallError::Interrupted`].
    pub fn close(&self) {
        self.enter(Phase::Closed);
        let mut state = self.shared.state.lock();
        let waiters = state.waiting.remove_where(|_| true);
        state.requests = Outbound::default();
        drop(state);
        waiters.into_iter().for_each(|waiter| waiter.finish(Err(CallError::Interrupted)));
        self.shared.progress.notify_waiters();
    }

    pub fn is_open(&self) -> bool {
        self.shared.state.lock().phase == Phase::Open
    }

    pub async fn closed(&self) {
        self.wait_until(|state| state.phase == Phase::Closed).await;
    }

    async fn wait_until(&self, condition: impl Fn(&State) -> bool) {
        loop {
            let progress = self.shared.progress.notified();
            if condition(&self.shared.state.lock()) {
                return;
            }
            progress.await;
        }
    }

    fn enter(&self, phase: Phase) {
        let mut state = self.shared.state.lock();
        state.phase = state.phase.max(phase);
        if let Some(driver) = state.driver.take() {
            driver.wake();
        }
    }

    fn admit(&self, request: &Command) -> Result<MutexGuard<'_, State>, CallError> {
        if request.body.len() > BODY_BYTES_MAX {
            return Err(CallError::TooLarge);
        }
        let state = self.shared.state.lock();
        if state.phase != Phase::Open {
            return Err(CallError::Closed);
        }
        if state.requests.len() > UNSENT_BYTES_MAX {
            return Err(CallError::Backlogged);
        }
        Ok(state)
    }

    fn enqueue(
        &self,
        mut state: MutexGuard<State>,
        mut request: Command,
        waiter: Option<Waiter>,
    ) -> i32 {
        state.next_opaque = state.next_opaque.wrapping_add(1) & i32::MAX;
        request.opaque = state.next_opaque;
        state.requests.push(&request);
        let alarm = waiter.and_then(|waiter| state.waiting.insert(request.opaque, waiter));
        let driver = state.driver.take();
        drop(state);
        if let Some(driver) = driver {
            driver.wake();
        }
        if let Some(time) = alarm {
            Alarm::set(&self.shared, time);
        }
        request.opaque
    }
}

/// The response to a request that is already on its way.
pub struct PendingResponse {
    connection: Connection,
    /// `None` once the connection has forgotten the request.
    opaque: Option<i32>,
    receiver: oneshot::Receiver<Command>,
}

impl Future for PendingResponse {
    type Output = Result<Command, CallError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let response = ready!(Pin::new(&mut self.receiver).poll(context));
        self.opaque = None;
        Poll::Ready(response.map_err(|_| CallError::Interrupted))
    }
}

impl Drop for PendingResponse {
    fn drop(&mut self) {
        if let Some(opaque) = self.opaque {
            self.connection.shared.state.lock().waiting.remove(opaque);
        }
    }
}
