use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use apogee_protocol::{Command, DecodeError};
use apogee_remoting::tls::Connector;
use apogee_remoting::{CallError, Connection, NoService, PendingResponse, Service, Stream};
use tokio::sync::SetOnce;
use tokio::time::Instant;

/// As long as a broker keeps a silent connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// Why a call has no result.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("cannot connect to {address}: {reason}")]
    Connect { address: String, reason: Arc<io::Error> },
    #[error(transparent)]
    Call(#[from] CallError),
    #[error("{remark} (code {code})")]
    Refused { code: i32, remark: String },
    #[error("the response makes no sense: {0}")]
    Garbled(#[from] DecodeError),
}

impl Failure {
    pub(crate) fn refusal(response: Command) -> Self {
        Self::Refused { code: response.code, remark: response.remark }
    }

    pub(crate) fn is_timeout(&self) -> bool {
        matches!(self, Self::Call(CallError::TimedOut))
    }

    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }
}

/// Sees each request before it leaves, and each response.
pub trait Interceptor: Send + Sync {
    fn request(&self, address: &str, request: &mut Command);
    fn response(&self, address: &str, request_code: i32, response: &Command);
}

/// One connection to a name server or broker. It is not opened again once it has closed.
#[derive(Clone)]
pub struct Link(Arc<Inner>);

struct Inner {
    address: String,
    connection: Connection,
    /// The local address, once there is one.
    dialled: Arc<SetOnce<Result<SocketAddr, Arc<io::Error>>>>,
    interceptor: OnceLock<Arc<dyn Interceptor>>,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.connection.drain();
    }
}

impl Link {
    /// Connects to `host:port`, for an end that only asks.
    pub async fn connect(address: &str, timeout: Duration) -> Result<Self, Failure> {
        Self::connect_with(address, timeout, None).await
    }

    pub async fn connect_with(
        address: &str,
        timeout: Duration,
        tls: Option<Connector>,
    ) -> Result<Self, Failure> {
        let link = Self::open(address, timeout, tls, NoService);
        link.connected().await?;
        Ok(link)
    }

    /// Waits for the connection, and returns its local address.
    pub(crate) async fn connected(&self) -> Result<SocketAddr, Failure> {
        self.0.dialled.wait().await.clone().map_err(|reason| self.unreachable(reason))
    }

    /// Starts to connect. Requests wait in order until that has succeeded.
    pub fn open(
        address: &str,
        timeout: Duration,
        tls: Option<Connector>,
        service: impl Service + Unpin + 'static,
    ) -> Self {
        let connection = Connection::new();
        let dialled = Arc::new(SetOnce::new());
        let link = Self(Arc::new(Inner {
            address: address.to_owned(),
            connection: connection.clone(),
            dialled: dialled.clone(),
            interceptor: OnceLock::new(),
        }));
        let address = address.to_owned();
        tokio::spawn(async move {
            match dial(&address, timeout, tls.as_ref()).await {
                Ok((stream, local_address)) => {
                    let _ = dialled.set(Ok(local_address));
                    let reason = connection.drive(stream, service, IDLE_TIMEOUT).await;
                    tracing::debug!(address, %reason, "connection ended");
                }
                Err(reason) => {
                    let _ = dialled.set(Err(Arc::new(reason)));
                    connection.close();
                }
            }
        });
        link
    }

    /// Only a link's first interceptor counts.
    pub fn intercept(&self, interceptor: Arc<dyn Interceptor>) {
        let _ = self.0.interceptor.set(interceptor);
    }

    pub fn address(&self) -> &str {
        &self.0.address
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.0.connection
    }

    /// Queues any request. `decode` is given its response, whatever the code.
    pub fn start<T>(&self, request: Command, decode: fn(Command) -> Result<T, Failure>) -> Call<T> {
        let code = request.code;
        let pending = self.0.connection.start(self.intercepted(request));
        Call { link: self.clone(), code, pending, decode }
    }

    /// Like [`Connection::start_then`]. `then` is given the response, whatever the code.
    pub(crate) fn start_then(
        &self,
        request: Command,
        deadline: Instant,
        then: impl FnOnce(&Self, Result<Command, Failure>) + Send + 'static,
    ) {
        let (link, code) = (self.clone(), request.code);
        self.0.connection.start_then(self.intercepted(request), deadline, move |response| {
            then(&link, link.received(code, response));
        });
    }

    /// Queues a request that gets no response.
    pub(crate) fn oneway(&self, request: Command) -> Result<(), Failure> {
        self.0.connection.oneway(self.intercepted(request)).map_err(|error| self.explain(error))
    }

    fn intercepted(&self, mut request: Command) -> Command {
        if let Some(interceptor) = self.0.interceptor.get() {
            interceptor.request(&self.0.address, &mut request);
        }
        request
    }

    fn received(
        &self,
        request_code: i32,
        response: Result<Command, CallError>,
    ) -> Result<Command, Failure> {
        let response = response.map_err(|error| self.explain(error))?;
        if let Some(interceptor) = self.0.interceptor.get() {
            interceptor.response(self.address(), request_code, &response);
        }
        Ok(response)
    }

    fn unreachable(&self, reason: Arc<io::Error>) -> Failure {
        Failure::Connect { address: self.0.address.clone(), reason }
    }

    /// A request that waited for a connection which never came has certainly not arrived.
    fn explain(&self, error: CallError) -> Failure {
        match self.0.dialled.get() {
            Some(Err(reason)) => self.unreachable(reason.clone()),
            _ => error.into(),
        }
    }
}

async fn dial(
    address: &str,
    timeout: Duration,
    tls: Option<&Connector>,
) -> io::Result<(Stream, SocketAddr)> {
    let stream = tokio::time::timeout(timeout, apogee_remoting::dial(address, tls)).await??;
    let local_address = apogee_remoting::socket(&stream)?.local_addr()?;
    Ok((stream, local_address))
}

/// The response to a request that is already queued. It has no time limit of its own.
#[must_use = "dropping a call abandons its response"]
pub struct Call<T> {
    link: Link,
    code: i32,
    pending: Result<PendingResponse, CallError>,
    decode: fn(Command) -> Result<T, Failure>,
}

impl<T> Call<T> {
    pub async fn within(mut self, timeout: Duration) -> Result<T, Failure> {
        self.until(Instant::now() + timeout).await
    }

    pub(crate) async fn until(&mut self, deadline: Instant) -> Result<T, Failure> {
        tokio::time::timeout_at(deadline, self).await.unwrap_or(Err(CallError::TimedOut.into()))
    }

    pub fn link(&self) -> &Link {
        &self.link
    }
}

impl<T> Future for Call<T> {
    type Output = Result<T, Failure>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let response = match &mut self.pending {
            Ok(pending) => ready!(Pin::new(pending).poll(context)),
            Err(error) => Err(*error),
        };
        Poll::Ready(self.link.received(self.code, response).and_then(self.decode))
    }
}
