//! A TCP socket that belongs to whichever event loop polls it.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// TLS asks for this much at a time, however much has arrived.
const SMALL_READ_BYTES: usize = 4 << 10;
const READ_AHEAD_BYTES: usize = 128 << 10;

thread_local! {
    static EVENT_LOOP: Cell<usize> = const { Cell::new(0) };
}

/// For the thread of an event loop other than the first. Each needs a number of its own, from one.
pub fn name_event_loop(number: usize) {
    EVENT_LOOP.set(number);
}

pub struct Socket {
    /// `None` once a move has failed, which closes it.
    stream: Option<TcpStream>,
    event_loop: usize,
    /// It has memory only while the peer sends more than small reads take.
    ahead: BytesMut,
    is_busy: bool,
}

impl From<TcpStream> for Socket {
    fn from(stream: TcpStream) -> Self {
        let (stream, event_loop) = (Some(stream), EVENT_LOOP.get());
        Self { stream, event_loop, ahead: BytesMut::new(), is_busy: false }
    }
}

impl Socket {
    pub fn tcp(&self) -> io::Result<&TcpStream> {
        self.stream.as_ref().ok_or(io::ErrorKind::NotConnected.into())
    }

    /// Left with its old loop, each event would have to wake that one first, and then this one.
    #[inline]
    fn here<'a>(
        stream: &'a mut Option<TcpStream>,
        event_loop: &mut usize,
    ) -> io::Result<Pin<&'a mut TcpStream>> {
        if *event_loop != EVENT_LOOP.get() {
            *event_loop = EVENT_LOOP.get();
            *stream = stream.take().map(|it| TcpStream::from_std(it.into_std()?)).transpose()?;
        }
        stream.as_mut().map(Pin::new).ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    #[inline]
    fn writer(self: Pin<&mut Self>) -> io::Result<Pin<&mut TcpStream>> {
        let Self { stream, event_loop, .. } = self.get_mut();
        Self::here(stream, event_loop)
    }
}

impl AsyncRead for Socket {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let Self { stream, event_loop, ahead, is_busy } = self.get_mut();
        let (mut stream, wanted) = (Self::here(stream, event_loop)?, buffer.remaining());
        if ahead.is_empty() {
            if !*is_busy || wanted > SMALL_READ_BYTES {
                ready!(stream.poll_read(context, buffer))?;
                *is_busy = buffer.remaining() == 0;
                return Poll::Ready(Ok(()));
            }
            ahead.reserve(READ_AHEAD_BYTES);
            let read = pin!(stream.read_buf(ahead)).poll(context)?;
            *is_busy = matches!(read, Poll::Ready(READ_AHEAD_BYTES..));
            if read.is_pending() {
                *ahead = BytesMut::new();
                return Poll::Pending;
            }
        }
        let count = wanted.min(ahead.len());
        buffer.put_slice(&ahead[..count]);
        ahead.advance(count);
        if ahead.is_empty() && !*is_busy {
            *ahead = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.writer()?.poll_write(context, bytes)
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.writer()?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.writer()?.poll_shutdown(context)
    }
}
