//! Requests that arrived together, and are answered together.

use apogee_protocol::{Command, Header, frame};
use bytes::BytesMut;
use futures_util::future::BoxFuture;

use crate::Reply;

/// About what the answer to a send takes.
const ANSWER_BYTES: usize = 288;

/// What a service has made of the requests at the front of a burst. The default has taken none.
#[derive(Default)]
pub struct Taken {
    pub promise: Option<Promise>,
    /// To the request after those of the promise.
    pub reply: Option<Reply>,
}

/// Successes that wait for one thing, in turn with [`Reply::InOrder`].
pub struct Promise {
    pub answers: Answers,
    /// An error takes the place of each answer.
    pub outcome: BoxFuture<'static, Result<(), Box<Command>>>,
}

/// Successes, ready for the socket.
pub struct Answers {
    pub(crate) frames: Vec<u8>,
    count: usize,
}

impl From<Reply> for Taken {
    fn from(reply: Reply) -> Self {
        Self { promise: None, reply: Some(reply) }
    }
}

impl Answers {
    #[inline]
    pub fn with_capacity(count: usize) -> Self {
        Self { frames: Vec::with_capacity(count * ANSWER_BYTES), count: 0 }
    }

    /// For each request in turn.
    #[inline]
    pub fn push<'a>(&mut self, request: &Command, header: &impl Header<'a>) {
        self.count += 1;
        if !request.is_oneway() {
            frame::encode_success(request, header, &mut self.frames);
        }
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn into_commands(self) -> impl Iterator<Item = Command> {
        let mut frames = BytesMut::from(&self.frames[..]);
        std::iter::from_fn(move || frame::decode(&mut frames).ok()?)
    }
}
