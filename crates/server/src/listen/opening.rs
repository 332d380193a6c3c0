//! A connection's first bytes: whether they start TLS, and whether they came to the right port.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use apogee_node::access::LogLimit;
use apogee_remoting::Stream;
use tokio::io::AsyncBufReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::TlsMode;
use crate::tls::Tls;

/// No classic frame and no HTTP request starts with this.
const TLS_HANDSHAKE: u8 = 0x16;
const HTTP2_PREFACE: &[u8; 4] = b"PRI ";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Opener {
    tls: Tls,
    grpc_port: Option<u16>,
    complaints: LogLimit,
}

impl Opener {
    pub fn new(tls: Tls, grpc_port: Option<u16>) -> Self {
        Self { tls, grpc_port, complaints: LogLimit::default() }
    }

    /// Takes nothing from the stream. `None` means that the connection is not to be served.
    pub async fn open(
        &self,
        socket: TcpStream,
        peer: SocketAddr,
        is_classic: bool,
    ) -> Option<Stream> {
        let mut head = [0; HTTP2_PREFACE.len()];
        // Health checks connect and leave without a word.
        socket.peek(&mut head).await.ok().filter(|length| *length > 0)?;
        let opened = match (head[0] == TLS_HANDSHAKE, self.tls.mode) {
            (true, TlsMode::Off) => Err("it starts TLS, which is off on this node".into()),
            (false, TlsMode::Require) => {
                Err("it does not use TLS, which this node requires".into())
            }
            (true, _) => Box::pin(self.handshake(socket))
                .await
                .map_err(|cause| format!("TLS failed: {cause}")),
            (false, _) => Ok(Stream::Left(socket)),
        };
        let mut stream = opened.inspect_err(|reason| self.complain(peer, reason)).ok()?;
        let is_http2 = is_classic
            && match &mut stream {
                Stream::Left(_) => &head == HTTP2_PREFACE,
                Stream::Right(stream) => stream.fill_buf().await.ok()?.starts_with(HTTP2_PREFACE),
            };
        if is_http2 {
            let port = self
                .grpc_port
                .map_or("the gRPC port of a broker".into(), |port| format!("port {port}"));
            self.complain(
                peer,
                &format!("it speaks gRPC to a classic port; point that SDK at {port}"),
            );
            return None;
        }
        Some(stream)
    }

    async fn handshake(&self, socket: TcpStream) -> io::Result<Stream> {
        timeout(HANDSHAKE_TIMEOUT, self.tls.acceptor()?.secure(socket)).await?
    }

    fn complain(&self, peer: SocketAddr, reason: &str) {
        if self.complaints.admits((peer.ip(), reason)) {
            tracing::warn!(%peer, "closing a connection: {reason}");
        }
    }
}
