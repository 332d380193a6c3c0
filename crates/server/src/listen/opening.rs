//! A connection's first bytes: whether they start TLS, and whether they came to the right port.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use apogee_node::gaps::{Fault, Gap, Gaps};
use apogee_remoting::Stream;
use tokio::io::AsyncBufReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::refusal::{Speech, turn_away};
use crate::TlsMode;
use crate::tls::Tls;

/// No classic frame and no HTTP request starts with this.
const TLS_HANDSHAKE: u8 = 0x16;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// What a port serves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Serves {
    Classic,
    /// gRPC, or the console.
    Http,
    Peers,
}

pub struct Opener {
    tls: Tls,
    grpc_port: Option<u16>,
    gaps: Arc<Gaps>,
}

impl Opener {
    pub fn new(tls: Tls, grpc_port: Option<u16>, gaps: Arc<Gaps>) -> Self {
        Self { tls, grpc_port, gaps }
    }

    /// Takes nothing from a stream that is to be served. `None` means that it is not.
    pub async fn open(&self, socket: TcpStream, peer: SocketAddr, port: Serves) -> Option<Stream> {
        let mut head = [0; 4];
        // Health checks connect and leave without a word.
        socket.peek(&mut head).await.ok().filter(|length| *length > 0)?;
        let opened = match (head[0] == TLS_HANDSHAKE, self.tls.mode) {
            (true, TlsMode::Off) => Err(("TLS".into(), "it starts TLS, which is off on this node")),
            // Each way to fail is a gap of its own.
            (true, _) => Box::pin(self.handshake(socket))
                .await
                .map_err(|error| (format!("a handshake ({error})"), "TLS failed")),
            (false, _) => Ok(Stream::Left(socket.into())),
        };
        let complain = |(subject, cause): &(String, &str)| self.complain(peer, subject, cause);
        let mut stream = opened.inspect_err(complain).ok()?;
        let speech = match &mut stream {
            Stream::Left(_) => Speech::of(&head),
            Stream::Right(stream) => Speech::of(stream.fill_buf().await.ok()?),
        };
        let (subject, cause) = match (&stream, port, speech) {
            (Stream::Left(_), ..) if self.tls.mode == TlsMode::Require => {
                ("plain text", "it does not use TLS, which this node requires".into())
            }
            (_, Serves::Classic, Speech::Http2) => {
                let numbered = self.grpc_port.map(|port| format!("port {port}"));
                let port = numbered.unwrap_or("the gRPC port of a broker".into());
                ("gRPC", format!("it speaks gRPC to a classic port; point that SDK at {port}"))
            }
            (_, Serves::Http, Speech::Classic) => {
                let cause = "it speaks the classic protocol to the port for gRPC or the console; \
                    give that client the name server's port, which is 9876 by default";
                ("the classic protocol", cause.into())
            }
            _ => return Some(stream),
        };
        self.complain(peer, subject, &cause);
        Box::pin(turn_away(stream, speech, &format!("the connection is refused: {cause}"))).await;
        None
    }

    async fn handshake(&self, socket: TcpStream) -> io::Result<Stream> {
        timeout(HANDSHAKE_TIMEOUT, self.tls.acceptor()?.secure(socket)).await?
    }

    pub fn complain(&self, peer: SocketAddr, subject: &str, cause: &str) {
        self.gaps.note(Gap::new(Fault::Unreadable, subject, peer.ip(), None), cause);
    }
}
