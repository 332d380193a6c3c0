use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use apogee_protocol::{Command, DecodeError, frame};
use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt};

const READ_BYTES_MIN: usize = 4 << 10;
const READ_BYTES_MAX: usize = 256 << 10;

/// Bytes from the socket that are not yet a whole frame. The buffer grows with what really
/// arrives, never with what a frame announces, and shrinks again when the peer calms down.
pub struct Inbound {
    buffer: BytesMut,
    read_bytes: usize,
}

impl Inbound {
    pub fn new() -> Self {
        Self { buffer: BytesMut::new(), read_bytes: READ_BYTES_MIN }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Command>, DecodeError> {
        frame::decode(&mut self.buffer)
    }

    /// The size of the frame that has begun to arrive.
    pub fn announced(&self) -> usize {
        self.buffer.first_chunk().map_or(0, |length| 4 + u32::from_be_bytes(*length) as usize)
    }

    /// Moves what is here to a buffer of its own with this capacity. Growing by steps would take
    /// twice a large frame's size, and keeping its buffer would hold that for good.
    pub fn relocate(&mut self, capacity: usize) {
        let old = std::mem::replace(&mut self.buffer, BytesMut::with_capacity(capacity));
        self.buffer.extend_from_slice(&old);
    }

    /// Returns how many bytes arrived; zero is the end of the stream.
    pub fn poll_read(
        &mut self,
        mut stream: Pin<&mut impl AsyncRead>,
        context: &mut Context,
    ) -> Poll<io::Result<usize>> {
        let free = self.buffer.capacity() - self.buffer.len();
        let ends_with_frame = free > 0 && self.buffer.capacity() == self.announced();
        if free < self.read_bytes / 2 && !ends_with_frame {
            self.buffer.reserve(self.read_bytes);
        }
        if self.buffer.is_empty() && self.buffer.capacity() > 4 * self.read_bytes {
            self.buffer = BytesMut::with_capacity(self.read_bytes);
        }
        let read = ready!(pin!(stream.read_buf(&mut self.buffer)).poll(context))?;
        if read >= self.read_bytes / 2 {
            self.read_bytes = (self.read_bytes * 2).min(READ_BYTES_MAX);
        } else if read < self.read_bytes / 16 {
            self.read_bytes = (self.read_bytes / 2).max(READ_BYTES_MIN);
        }
        Poll::Ready(Ok(read))
    }
}
