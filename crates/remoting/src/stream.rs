use std::io;

use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

use crate::Socket;
use crate::tls::Connector;

/// A socket, with or without TLS. The box keeps a plain one small.
pub type Stream = Either<Socket, Box<TlsStream<Socket>>>;

pub fn socket(stream: &Stream) -> io::Result<&TcpStream> {
    match stream {
        Either::Left(socket) => socket.tcp(),
        Either::Right(encrypted) => encrypted.get_ref().0.tcp(),
    }
}

/// Connects to `host:port`, which is resolved anew on every call.
pub async fn dial(address: &str, tls: Option<&Connector>) -> io::Result<Stream> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    match tls {
        Some(connector) => Box::pin(connector.secure(address, socket)).await,
        None => Ok(Either::Left(socket.into())),
    }
}
