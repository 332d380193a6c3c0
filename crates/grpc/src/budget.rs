//! How much memory the calls of one connection may take.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::failure::{Failure, Result};
use crate::wire::Code;

/// For requests, from their first byte to their answer.
const REQUEST_BYTES: usize = 64 << 20;
/// What the gzip bodies among them may unpack to.
const UNPACKED_BYTES: usize = 128 << 20;
/// How much of a request HTTP/2 lets in before it is read.
pub const STREAM_WINDOW: u32 = 256 << 10;
const WAITING_BYTES: u32 = 256 * STREAM_WINDOW;
/// Requests that wait for room must never fill this, or those that have room could not arrive.
pub const CONNECTION_WINDOW: u32 = WAITING_BYTES + 4 * STREAM_WINDOW;

/// Bytes of a budget, until it is dropped.
pub type Share<'a> = SemaphorePermit<'a>;

pub struct Budget {
    requests: Semaphore,
    waiting: Semaphore,
    unpacked: Semaphore,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            requests: Semaphore::new(REQUEST_BYTES),
            waiting: Semaphore::new(WAITING_BYTES as usize),
            unpacked: Semaphore::new(UNPACKED_BYTES),
        }
    }
}

impl Budget {
    /// Waits for room to read a request, unless too many wait already.
    pub async fn for_request(&self, bytes: u32) -> Result<Share<'_>> {
        if let Ok(share) = self.requests.try_acquire_many(bytes) {
            return Ok(share);
        }
        let _place = self.waiting.try_acquire_many(bytes.min(STREAM_WINDOW)).map_err(|_| {
            Failure::new(Code::TooManyRequests, "too many requests wait on this connection")
        })?;
        self.requests.acquire_many(bytes).await.map_err(Failure::internal)
    }

    pub async fn for_unpacking(&self, bytes: u32) -> Result<Share<'_>> {
        self.unpacked.acquire_many(bytes).await.map_err(Failure::internal)
    }
}
