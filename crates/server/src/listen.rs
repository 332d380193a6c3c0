//! Ports, and the connections that come in through them.

mod opening;
mod refusal;
mod spread;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use apogee_classic::IDLE_TIMEOUT;
use apogee_node::descriptors::Holder;
use apogee_remoting::{Closed, Connection, Service, Stream, socket};
pub use opening::Opener;
use opening::Serves;
use rustix::net::sockopt::set_socket_linger;
use spread::Spread;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Error;

/// How long a stop waits for a client to take its last replies.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const BACKLOG: u32 = 4096;
const CONNECTIONS_MAX: u64 = 200_000;
const FREE_PORT_ATTEMPTS: usize = 32;

pub struct Port {
    listener: TcpListener,
    pub address: SocketAddr,
}

impl Port {
    pub fn open(what: &str, ip: IpAddr, port: u16) -> Result<Self, Error> {
        let address = SocketAddr::new(ip, port);
        let open = || {
            let socket = if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let listener = socket.listen(BACKLOG)?;
            Ok(Self { address: listener.local_addr()?, listener })
        };
        open().map_err(|cause: io::Error| Error::listen(what, address, &cause))
    }

    /// The broker's port, and the VIP port that clients work out from it.
    pub fn open_for_broker(ip: IpAddr, port: u16) -> Result<[Self; 2], Error> {
        let open = || {
            let main = Self::open("broker port", ip, port)?;
            let vip =
                Self::open("VIP port (two below the broker port)", ip, main.address.port() - 2)?;
            Ok([main, vip])
        };
        let retries = if port == 0 { FREE_PORT_ATTEMPTS } else { 0 };
        (0..retries).find_map(|_| open().ok()).map_or_else(open, Ok)
    }
}

/// Both ends of a connection, with IPv4 addresses shown as such on a dual-stack socket.
#[derive(Clone, Copy)]
pub struct Ends {
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub is_encrypted: bool,
}

/// Takes over an accepted connection.
trait Take:
    Fn(&Connections, Stream, Ends, OwnedSemaphorePermit) -> io::Result<()> + Send + Sync + 'static
{
}

impl<F> Take for F where
    F: Fn(&Connections, Stream, Ends, OwnedSemaphorePermit) -> io::Result<()>
        + Send
        + Sync
        + 'static
{
}

/// Every connection of a node.
#[derive(Clone)]
pub struct Connections {
    tasks: TaskTracker,
    closing: CancellationToken,
    room: Arc<Semaphore>,
    holder: Holder,
    opener: Arc<Opener>,
    spread: Option<Arc<Spread>>,
    /// They go straight to another loop.
    are_slow: bool,
}

fn room_for(holder: Holder) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(holder.line().min(CONNECTIONS_MAX) as usize))
}

impl Connections {
    pub fn new(opener: Opener, loops: Vec<Handle>) -> Self {
        let (tasks, closing) = (TaskTracker::new(), CancellationToken::new());
        let spread = (!loops.is_empty()).then(|| Arc::new(Spread::new(loops)));
        if let Some(spread) = spread.clone() {
            tasks.spawn(
                closing.clone().run_until_cancelled_owned(async move { spread.watch().await }),
            );
        }
        Self {
            tasks,
            closing,
            room: room_for(Holder::Client),
            holder: Holder::Client,
            opener: Arc::new(opener),
            spread,
            are_slow: false,
        }
    }

    /// For connections whose requests take long, and must not hold up messages.
    pub fn aside(&self) -> Self {
        Self { are_slow: true, ..self.clone() }
    }

    pub fn serve<S: Service + Unpin + 'static>(
        &self,
        port: Port,
        service: impl Fn(Ends, Connection) -> S + Send + Sync + 'static,
    ) {
        self.accept(port, Serves::Classic, move |this: &Self, stream, ends, permit| {
            this.drive(stream, ends, permit, &service)
        });
    }

    /// For a front door that speaks its own protocol, and watches [`closing`](Self::closing) itself.
    pub fn serve_streams<F: Future<Output = ()> + Send + 'static>(
        &self,
        port: Port,
        serve: impl Fn(Stream, Ends) -> F + Send + Sync + 'static,
    ) {
        let serves = if matches!(self.holder, Holder::Peer) { Serves::Peers } else { Serves::Http };
        self.accept(port, serves, move |this: &Self, stream, ends, permit| {
            let (served, closing) = (serve(stream, ends), this.closing.clone());
            this.run(async move {
                let deadline = async {
                    closing.cancelled().await;
                    tokio::time::sleep(DRAIN_TIMEOUT).await;
                };
                tokio::select! { () = served => {}, () = deadline => {} }
                drop(permit);
            });
            Ok(())
        });
    }

    /// For the replication port, from which clients must not keep peers out. It also halves the
    /// number of clients, since a follower needs a second socket for each.
    pub fn for_peers(&self) -> Self {
        self.room.forget_permits(self.room.available_permits() / 2);
        Self { room: room_for(Holder::Peer), holder: Holder::Peer, ..self.clone() }
    }

    pub fn closing(&self) -> CancellationToken {
        self.closing.clone()
    }

    fn run(&self, connection: impl Future<Output = ()> + Send + 'static) {
        match &self.spread {
            Some(spread) if self.are_slow => {
                drop(self.tasks.spawn_on(connection, spread.next_loop()))
            }
            Some(spread) => spread.clone().spawn(self.tasks.clone(), Box::pin(connection)),
            None => drop(self.tasks.spawn(connection)),
        }
    }

    fn accept(&self, port: Port, serves: Serves, take: impl Take) {
        let (this, take) = (self.clone(), Arc::new(take));
        self.tasks.spawn(async move {
            while let Some(accepted) =
                this.closing.run_until_cancelled(port.listener.accept()).await
            {
                match accepted {
                    // A peer that is already gone needs no service.
                    Ok((stream, _)) => drop(this.admit(stream, serves, take.clone())),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        });
    }

    /// Stops listening, answers what is in flight, and closes every connection.
    pub async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn admit(&self, stream: TcpStream, serves: Serves, take: Arc<impl Take>) -> io::Result<()> {
        let canonical =
            |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        let (local, peer) = (canonical(stream.local_addr()?), canonical(stream.peer_addr()?));
        let permit = self.room.clone().try_acquire_owned().ok();
        let Some(permit) = permit.filter(|_| self.holder.may_keep(&stream)) else {
            tracing::warn!(%peer, "refusing a connection: raise the limit on open files to take more");
            return Ok(());
        };
        stream.set_nodelay(true)?;
        let this = self.clone();
        self.tasks.spawn(async move {
            let opening =
                tokio::time::timeout(IDLE_TIMEOUT, this.opener.open(stream, peer, serves));
            if let Some(Ok(Some(stream))) = this.closing.run_until_cancelled(opening).await {
                let ends = Ends { local, peer, is_encrypted: matches!(stream, Stream::Right(_)) };
                let _ = take(&this, stream, ends, permit);
            }
        });
        Ok(())
    }

    fn drive<S: Service + Unpin + 'static>(
        &self,
        mut stream: Stream,
        ends: Ends,
        permit: OwnedSemaphorePermit,
        service: impl Fn(Ends, Connection) -> S,
    ) -> io::Result<()> {
        // If the process is killed, its sockets are then reset. The Java 4.9 client retries at once
        // on a reset, but after an orderly close it waits out the 30 s of its held pulls.
        set_socket_linger(socket(&stream)?, Some(Duration::ZERO))?;
        let connection = Connection::new();
        let (handle, service) = (connection.clone(), service(ends, connection.clone()));
        let opener = self.opener.clone();
        // The driver has a task to itself, so that its many wake-ups poll nothing else.
        self.run(async move {
            let closed = handle.drive(&mut stream, service, IDLE_TIMEOUT).await;
            // A reset would discard the replies that are still on their way.
            let _ = socket(&stream).map(|socket| set_socket_linger(socket, None));
            match closed {
                Closed::Protocol(error) => {
                    opener.complain(ends.peer, "a frame", &error.to_string())
                }
                reason => tracing::debug!(peer = %ends.peer, %reason, "a connection ended"),
            }
            drop(permit);
        });
        let closing = self.closing.clone();
        self.tasks.spawn(async move {
            if closing.run_until_cancelled(connection.closed()).await.is_none() {
                connection.drain();
                let _ = tokio::time::timeout(DRAIN_TIMEOUT, connection.closed()).await;
                connection.close();
            }
        });
        Ok(())
    }
}
