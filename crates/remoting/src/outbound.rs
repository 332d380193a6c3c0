use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use apogee_protocol::{Command, frame};
use bytes::{Buf, Bytes};
use tokio::io::AsyncWrite;

/// A larger body is sent from where it lies; a smaller one is cheaper to copy.
const COPIED_BODY_BYTES_MAX: usize = 8 << 10;
/// The most buffer that is kept from write to write, and the most that a quiet connection keeps.
const BUSY_KEPT_BYTES_MAX: usize = 1 << 20;
const QUIET_KEPT_BYTES_MAX: usize = 64 << 10;
const SLICES_PER_WRITE: usize = 64;

/// Frames waiting for the socket, gathered so that many leave in one system call.
#[derive(Default)]
pub struct Outbound {
    chunks: VecDeque<Bytes>,
    chunk_bytes: usize,
    /// Follows the chunks, and is reused from write to write.
    tail: Vec<u8>,
}

impl Outbound {
    #[inline]
    pub fn len(&self) -> usize {
        self.chunk_bytes + self.tail.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn push(&mut self, command: &Command) {
        if command.body.len() <= COPIED_BODY_BYTES_MAX {
            frame::encode(command, &mut self.tail);
        } else {
            frame::encode_head(command, &mut self.tail);
            self.close_tail();
            self.push_chunk(command.body.clone());
        }
    }

    #[inline]
    pub fn push_frames(&mut self, frames: &[u8]) {
        self.tail.extend_from_slice(frames);
    }

    /// Moves all of `other` behind what is already here.
    pub fn append(&mut self, other: &mut Self) {
        if self.is_empty() {
            std::mem::swap(self, other);
            return;
        }
        self.close_tail();
        other.close_tail();
        self.chunks.append(&mut other.chunks);
        self.chunk_bytes += std::mem::take(&mut other.chunk_bytes);
    }

    /// Gives back the memory of a burst. Doing so after each write would cost page faults in the next.
    pub fn trim(&mut self) {
        self.tail.shrink_to(QUIET_KEPT_BYTES_MAX);
    }

    /// Ready once everything is written.
    pub fn poll_write(
        &mut self,
        mut stream: Pin<&mut impl AsyncWrite>,
        context: &mut Context,
    ) -> Poll<io::Result<()>> {
        while !self.is_empty() {
            let attempt = if self.chunks.is_empty() {
                stream.as_mut().poll_write(context, &self.tail)
            } else {
                self.close_tail();
                let slices: Vec<_> = self
                    .chunks
                    .iter()
                    .take(SLICES_PER_WRITE)
                    .map(|chunk| IoSlice::new(chunk))
                    .collect();
                stream.as_mut().poll_write_vectored(context, &slices)
            };
            match ready!(attempt)? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.advance(written),
            }
        }
        stream.poll_flush(context)
    }

    fn advance(&mut self, mut written: usize) {
        if written == self.len() && self.chunks.is_empty() {
            self.tail.clear();
            self.tail.shrink_to(BUSY_KEPT_BYTES_MAX);
            return;
        }
        self.close_tail();
        self.chunk_bytes -= written;
        while let Some(chunk) = self.chunks.front_mut() {
            if written < chunk.len() {
                chunk.advance(written);
                break;
            }
            written -= chunk.len();
            self.chunks.pop_front();
        }
    }

    fn close_tail(&mut self) {
        if !self.tail.is_empty() {
            let tail = std::mem::take(&mut self.tail);
            self.push_chunk(tail.into());
        }
    }

    fn push_chunk(&mut self, chunk: Bytes) {
        self.chunk_bytes += chunk.len();
        self.chunks.push_back(chunk);
    }
}
