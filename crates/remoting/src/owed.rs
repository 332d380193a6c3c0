//! The replies that a connection has yet to make.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use apogee_protocol::{Command, Encoding};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use crate::{Answers, Promise, Reply, Share};

/// Limits on the requests of one connection that await their replies.
const REQUESTS_MAX: usize = 1 << 16;
const REQUEST_BYTES_MAX: usize = 32 << 20;

/// What a response needs to know of its request.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub opaque: i32,
    pub encoding: Encoding,
    pub oneway: bool,
    request_bytes: usize,
}

pub enum Due {
    One(Envelope, Command),
    All(Answers, Result<(), Box<Command>>),
}

#[derive(Default)]
pub struct Owed {
    in_order: VecDeque<InOrder>,
    others: FuturesUnordered<Pending>,
    requests: usize,
    request_bytes: usize,
}

enum InOrder {
    One(Pending),
    /// With the bytes of its requests.
    All(Promise, usize),
}

struct Pending {
    envelope: Envelope,
    response: BoxFuture<'static, Command>,
    _share: Option<Share>,
}

impl Envelope {
    #[inline]
    pub fn of(request: &Command) -> Self {
        Self {
            opaque: request.opaque,
            encoding: request.encoding,
            oneway: request.is_oneway(),
            request_bytes: request.body.len() + request.fields.text_bytes(),
        }
    }
}

impl Future for Pending {
    type Output = (Envelope, Command);

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        self.response.poll_unpin(context).map(|response| (self.envelope, response))
    }
}

impl Owed {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.requests == 0
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.requests < REQUESTS_MAX && self.request_bytes < REQUEST_BYTES_MAX
    }

    /// Returns a response that is ready.
    #[inline]
    pub fn reply(
        &mut self,
        envelope: Envelope,
        reply: Reply,
        share: Option<Share>,
    ) -> Option<Command> {
        let pending = |response| Pending { envelope, response, _share: share };
        match reply {
            Reply::Now(response) => return Some(response),
            Reply::InOrder(response) => self.in_order.push_back(InOrder::One(pending(response))),
            Reply::Later(response) => self.others.push(pending(response)),
        }
        self.requests += 1;
        self.request_bytes += envelope.request_bytes;
        None
    }

    #[inline]
    pub fn promise(&mut self, promise: Promise, requests: &[Command]) {
        let bytes = requests.iter().map(|request| Envelope::of(request).request_bytes).sum();
        self.requests += promise.answers.count();
        self.request_bytes += bytes;
        self.in_order.push_back(InOrder::All(promise, bytes));
    }

    #[inline]
    pub fn next_in_order(&mut self, context: &mut Context) -> Option<Due> {
        let outcome = match self.in_order.front_mut()? {
            InOrder::One(pending) => {
                let Poll::Ready((envelope, response)) = pending.poll_unpin(context) else {
                    return None;
                };
                self.in_order.pop_front();
                self.settle(1, envelope.request_bytes);
                return Some(Due::One(envelope, response));
            }
            InOrder::All(promise, _) => promise.outcome.poll_unpin(context),
        };
        let Poll::Ready(outcome) = outcome else { return None };
        let InOrder::All(Promise { answers, .. }, bytes) = self.in_order.pop_front()? else {
            return None;
        };
        self.settle(answers.count(), bytes);
        Some(Due::All(answers, outcome))
    }

    #[inline]
    pub fn next_of_others(&mut self, context: &mut Context) -> Option<(Envelope, Command)> {
        let next = (!self.others.is_empty()).then(|| self.others.poll_next_unpin(context))?;
        let Poll::Ready(Some((envelope, response))) = next else { return None };
        self.settle(1, envelope.request_bytes);
        Some((envelope, response))
    }

    #[inline]
    fn settle(&mut self, requests: usize, bytes: usize) {
        self.requests -= requests;
        self.request_bytes -= bytes;
    }
}
