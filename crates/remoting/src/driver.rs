//! The one task that owns a connection's socket.
//!
//! Each turn reads what has arrived, collects the replies that are ready, and writes everything in
//! one system call. Memory is bounded by not reading while too much is owed to the peer.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use apogee_protocol::code::response;
use apogee_protocol::{Command, DecodeError, frame};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, Sleep};

use crate::connection::Phase;
use crate::inbound::Inbound;
use crate::outbound::Outbound;
use crate::owed::{Due, Envelope, Owed};
use crate::{Connection, Reply, Room, Service, Share, Taken};

/// Past this many unwritten bytes of replies, no more replies are made.
const UNWRITTEN_BYTES_MAX: usize = 1 << 20;
/// Idleness is sampled this often per timeout, so that traffic never touches a timer.
const IDLE_SAMPLES: u32 = 8;
/// Other connections get their turn once this one's requests have taken so long. The clock is read
/// after each so many requests.
const TURN: Duration = Duration::from_millis(1);
const REQUESTS_PER_LOOK: usize = 8;
/// The most requests that a service is offered at once.
const BURST_MAX: usize = 64;

/// Why a connection ended.
#[derive(Debug, thiserror::Error)]
pub enum Closed {
    #[error("closed by the peer")]
    ByPeer,
    #[error("closed by this end")]
    Locally,
    #[error("idle for too long")]
    Idle,
    #[error("the peer took too long to send or to read a large frame")]
    Slow,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Protocol(#[from] DecodeError),
}

/// Runs a connection until it ends, and says why it did.
pub struct Driver<T, S> {
    connection: Connection,
    stream: T,
    service: S,
    inbound: Inbound,
    outbound: Outbound,
    /// How much of `outbound` may be replies. Our own requests never stop us from reading, or two
    /// ends that both write a lot would wait for each other.
    reply_bytes: usize,
    /// Frames that are decoded, and wait for their turn.
    arrived: VecDeque<Command>,
    /// How many of them may go in the next burst. A service prepares all that it is offered, so this
    /// stays near what it takes.
    burst: usize,
    owed: Owed,
    congestion: Option<BoxFuture<'static, ()>>,
    /// Room for the frame that is arriving, and how many samples of idleness it has lasted.
    share: Option<(Share, u32)>,
    awaited_share: Option<BoxFuture<'static, Share>>,
    /// The requests since the clock was last read, and when it first was since the task was woken.
    turn: (usize, Option<Instant>),
    /// Nothing has been written since the last sample of idleness, at which much was waiting.
    is_clogged: bool,
    draining: bool,
    idle_timer: Pin<Box<Sleep>>,
    idle_sample: Duration,
    quiet_samples: u32,
}

impl<T: AsyncRead + AsyncWrite + Unpin, S: Service + Unpin> Driver<T, S> {
    pub(crate) fn new(
        connection: Connection,
        stream: T,
        service: S,
        idle_timeout: Duration,
    ) -> Self {
        let idle_sample = idle_timeout / IDLE_SAMPLES;
        Self {
            connection,
            stream,
            service,
            inbound: Inbound::new(),
            outbound: Outbound::default(),
            reply_bytes: 0,
            arrived: VecDeque::new(),
            burst: 1,
            owed: Owed::default(),
            congestion: None,
            share: None,
            awaited_share: None,
            turn: (0, None),
            is_clogged: false,
            draining: false,
            idle_timer: Box::pin(tokio::time::sleep(idle_sample)),
            idle_sample,
            quiet_samples: 0,
        }
    }

    /// Returns when nothing more can be done without a wake-up.
    fn run(&mut self, context: &mut Context) -> Result<(), Closed> {
        self.turn = (0, None);
        loop {
            let wants_to_read = self.receive(context)?;
            self.collect_replies(context);
            let was_full = self.reply_bytes >= UNWRITTEN_BYTES_MAX;
            let written = self.transmit(context)?;
            if self.draining && written && !was_full && self.owed.is_empty() {
                return Err(Closed::Locally);
            }
            let has_room_again = was_full && self.reply_bytes < UNWRITTEN_BYTES_MAX;
            if !(has_room_again || wants_to_read && self.may_read()) {
                return self.check_idle(context);
            }
        }
    }

    fn may_read(&self) -> bool {
        self.reply_bytes < UNWRITTEN_BYTES_MAX && self.owed.has_room()
    }

    /// Handles what one read brings. Returns false if a wake-up will announce further input.
    fn receive(&mut self, context: &mut Context) -> Result<bool, Closed> {
        let mut has_read = false;
        while self.may_read() {
            let has_input = !self.arrived.is_empty() || !self.inbound.is_empty();
            if (has_input || self.congestion.is_some()) && self.is_congested(context) {
                return Ok(false);
            }
            if has_input && self.decode()? {
                self.turn.0 += self.dispatch();
                if self.is_turn_over() {
                    // Unlike a plain wake-up, this lets the loop look at its sockets first.
                    self.congestion = Some(tokio::task::yield_now().boxed());
                }
                continue;
            }
            if has_read {
                break;
            }
            if !self.has_room(context) {
                return Ok(false);
            }
            match self.inbound.poll_read(Pin::new(&mut self.stream), context)? {
                Poll::Pending => return Ok(false),
                Poll::Ready(0) => return Err(Closed::ByPeer),
                Poll::Ready(_) => (has_read, self.quiet_samples) = (true, 0),
            }
        }
        Ok(true)
    }

    #[inline]
    fn is_turn_over(&mut self) -> bool {
        self.turn.0 >= REQUESTS_PER_LOOK && {
            self.turn.0 = 0;
            self.turn.1.get_or_insert_with(Instant::now).elapsed() >= TURN
        }
    }

    /// Returns whether any frame waits. A bad one is met again once those before it are handled.
    #[inline]
    fn decode(&mut self) -> Result<bool, DecodeError> {
        let wanted = if self.share.is_some() { 1 } else { self.burst };
        while self.arrived.len() < wanted {
            match self.inbound.next_frame() {
                Ok(Some(command)) => self.arrived.push_back(command),
                Err(error) if self.arrived.is_empty() => return Err(error),
                _ => break,
            }
        }
        Ok(!self.arrived.is_empty())
    }

    #[inline]
    fn has_room(&mut self, context: &mut Context) -> bool {
        let bytes = self.inbound.announced();
        if bytes <= Room::UNCOUNTED_BYTES || self.share.is_some() {
            return true;
        }
        let Some(room) = self.service.room() else { return true };
        let awaited =
            self.awaited_share.get_or_insert_with(|| async move { room.take(bytes).await }.boxed());
        let Poll::Ready(share) = awaited.poll_unpin(context) else { return false };
        (self.share, self.awaited_share) = (Some((share, 0)), None);
        self.inbound.relocate(bytes);
        true
    }

    fn is_congested(&mut self, context: &mut Context) -> bool {
        let congestion = self.congestion.take().or_else(|| self.service.congestion());
        self.congestion =
            congestion.and_then(|mut wait| wait.poll_unpin(context).is_pending().then_some(wait));
        self.congestion.is_some()
    }

    /// Handles the first frames that wait, and returns how many.
    fn dispatch(&mut self) -> usize {
        let waiting = &*self.arrived.make_contiguous();
        let is_alike = |next: &&Command| next.code == waiting[0].code && !next.is_response();
        let offered = &waiting[..waiting.iter().take(self.burst).take_while(is_alike).count()];
        let Taken { promise, reply } = match offered {
            [_, ..] if self.share.is_none() && !self.draining => self.service.burst(offered),
            _ => Taken::default(),
        };
        let promised = promise.as_ref().map_or(0, |promise| promise.answers.count());
        let taken = promised + usize::from(reply.is_some());
        if taken == 0 {
            self.arrived.pop_front().into_iter().for_each(|command| self.dispatch_one(command));
            return 1;
        }
        let burst = if promised == offered.len() { self.burst.max(2 * promised) } else { promised };
        self.burst = burst.clamp(1, BURST_MAX);
        let envelope = offered.get(promised).map(Envelope::of);
        promise.into_iter().for_each(|promise| self.owed.promise(promise, &offered[..promised]));
        self.arrived.drain(..taken);
        envelope.zip(reply).into_iter().for_each(|(envelope, it)| self.owe(envelope, it, None));
        taken
    }

    fn dispatch_one(&mut self, command: Command) {
        let share = self.share.take().map(|(share, _)| share);
        if share.is_some() {
            self.inbound.relocate(0);
        }
        if command.is_response() {
            // Nobody waits for a late response, nor for the Go client's answers to oneway requests.
            let waiter = self.connection.shared.state.lock().waiting.remove(command.opaque);
            if let Some(waiter) = waiter {
                waiter.finish(Ok(command));
            }
            return;
        }
        if self.draining {
            return;
        }
        let (envelope, body) =
            (Envelope::of(&command), share.as_ref().map(|_| command.body.clone()));
        let reply = self.service.request(command);
        // A refusal that is held back has let go of the body, and keeps no room from others.
        let is_let_go = matches!(reply, Reply::Later(_)) && body.is_some_and(|it| it.is_unique());
        self.owe(envelope, reply, share.filter(|_| !is_let_go));
    }

    fn owe(&mut self, envelope: Envelope, reply: Reply, share: Option<Share>) {
        if let Some(response) = self.owed.reply(envelope, reply, share) {
            self.respond(envelope, response);
        }
    }

    fn collect_replies(&mut self, context: &mut Context) {
        while let Some(due) = self.owed.next_in_order(context) {
            match due {
                Due::One(envelope, response) => self.respond(envelope, response),
                Due::All(answers, Ok(())) => {
                    self.outbound.push_frames(&answers.frames);
                    self.reply_bytes += answers.frames.len();
                }
                Due::All(answers, Err(failure)) => answers.into_commands().for_each(|answer| {
                    self.respond(Envelope::of(&answer), Command::clone(&failure))
                }),
            }
        }
        // These replies can be large, and are only made when polled.
        while self.reply_bytes < UNWRITTEN_BYTES_MAX
            && let Some((envelope, response)) = self.owed.next_of_others(context)
        {
            self.respond(envelope, response);
        }
    }

    fn respond(&mut self, envelope: Envelope, mut response: Command) {
        if response.body.len() > frame::BODY_BYTES_MAX {
            response = Command::new(response::SYSTEM_ERROR)
                .with_remark("the answer does not fit in a frame");
        }
        if !envelope.oneway {
            response.opaque = envelope.opaque;
            response.encoding = envelope.encoding;
            response.mark_response();
            let before = self.outbound.len();
            self.outbound.push(&response);
            self.reply_bytes += self.outbound.len() - before;
        }
    }

    /// Writes replies and our own requests. Returns whether all of them are written.
    fn transmit(&mut self, context: &mut Context) -> Result<bool, Closed> {
        loop {
            let requests_remain = self.take_requests(context)?;
            let before = self.outbound.len();
            let written = self.outbound.poll_write(Pin::new(&mut self.stream), context)?.is_ready();
            if self.outbound.len() < before {
                (self.quiet_samples, self.is_clogged) = (0, false);
                self.reply_bytes = self.reply_bytes.min(self.outbound.len());
            }
            if !written || !requests_remain {
                return Ok(written);
            }
        }
    }

    /// Returns whether requests had to be left for when the socket has caught up.
    fn take_requests(&mut self, context: &mut Context) -> Result<bool, Closed> {
        let mut state = self.connection.shared.state.lock();
        if state.phase == Phase::Closed {
            return Err(Closed::Locally);
        }
        self.draining = state.phase == Phase::Draining;
        if !state.driver.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
            state.driver = Some(context.waker().clone());
        }
        if state.requests.is_empty() || self.outbound.len() >= UNWRITTEN_BYTES_MAX {
            return Ok(!state.requests.is_empty());
        }
        self.outbound.append(&mut state.requests);
        drop(state);
        self.connection.shared.progress.notify_waiters();
        Ok(false)
    }

    fn check_idle(&mut self, context: &mut Context) -> Result<(), Closed> {
        while self.idle_timer.poll_unpin(context).is_ready() {
            self.quiet_samples += 1;
            if self.quiet_samples > IDLE_SAMPLES {
                return Err(Closed::Idle);
            }
            // A sender that trickles would keep its room from all others.
            let is_reading = self.congestion.is_none() && self.may_read();
            match self.share.as_mut().filter(|_| is_reading) {
                Some((_, 1..)) => return Err(Closed::Slow),
                Some((_, samples)) => *samples += 1,
                None => {}
            }
            // So would a peer that has stopped reading.
            let holds_room =
                self.reply_bytes > Room::UNCOUNTED_BYTES && self.service.room().is_some();
            if std::mem::replace(&mut self.is_clogged, holds_room) && holds_room {
                return Err(Closed::Slow);
            }
            self.outbound.trim();
            self.arrived.shrink_to(1);
            self.connection.shared.state.lock().requests.trim();
            self.idle_timer.as_mut().reset(Instant::now() + self.idle_sample);
        }
        Ok(())
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin, S: Service + Unpin> Future for Driver<T, S> {
    type Output = Closed;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Closed> {
        match self.run(context) {
            Ok(()) => Poll::Pending,
            Err(closed) => {
                self.connection.close();
                Poll::Ready(closed)
            }
        }
    }
}

impl<T, S> Drop for Driver<T, S> {
    fn drop(&mut self) {
        self.connection.close();
    }
}
