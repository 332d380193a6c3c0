//! Calls the user's handler, and tells hooks, the trace and the statistics how it went.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, poll_immediate};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Group;
use super::statistics::Meter;
use crate::hook::{Delivery, Outcome, shield};
use crate::{Received, clock, unique_key};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(super) type HandlerFunction =
    Box<dyn Fn(&[Received]) -> BoxFuture<'static, Result<(), HandlerError>> + Send + Sync>;

/// Why a handler failed, and what should happen next. Any error or text converts to it.
///
/// ```
/// # use apogee_client::{HandlerError, Received};
/// async fn handle(message: Received) -> Result<(), HandlerError> {
///     let text = str::from_utf8(message.body())?;
///     // No retry will turn this into a number.
///     let amount: u64 = text.parse().map_err(|error| HandlerError::from(error).dead_letter())?;
///     if amount > 1000 { Err("the ledger is closed for large sums".into()) } else { Ok(()) }
/// }
/// ```
#[derive(Debug)]
#[must_use]
pub struct HandlerError {
    reason: BoxError,
    pub(super) outcome: Outcome,
    pub(super) handled: usize,
    pub(super) delay_level: u8,
    pub(super) is_final: bool,
}

impl HandlerError {
    /// Gives up at once, as if the retries had run out.
    pub fn dead_letter(mut self) -> Self {
        self.is_final = true;
        self
    }

    /// Chooses the broker's [delay level](crate::Message::delay_level) for this retry, where
    /// retries go through the broker: in a concurrent consumer that pulls.
    pub fn delay_level(mut self, level: u8) -> Self {
        self.delay_level = level;
        self
    }

    /// Says that the first `count` messages of a batch succeeded, so that only the rest is retried.
    pub fn after(mut self, count: usize) -> Self {
        self.handled = count;
        self
    }

    fn ended(outcome: Outcome, reason: &str) -> Self {
        Self { outcome, ..reason.into() }
    }
}

impl<E: Into<BoxError>> From<E> for HandlerError {
    fn from(reason: E) -> Self {
        Self {
            reason: reason.into(),
            outcome: Outcome::Failed,
            handled: 0,
            delay_level: 0,
            is_final: false,
        }
    }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.fmt(formatter)
    }
}

pub(super) struct Handler {
    function: HandlerFunction,
    /// Fair, so busy queues take turns.
    turns: Semaphore,
}

impl Handler {
    pub fn new(function: HandlerFunction, concurrency: usize) -> Arc<Self> {
        Arc::new(Self { function, turns: Semaphore::new(concurrency) })
    }

    /// Waits until a handler may run. May give up once `stop` is cancelled.
    pub async fn turn<'a>(
        &'a self,
        last: Option<SemaphorePermit<'a>>,
        stop: &CancellationToken,
    ) -> Option<SemaphorePermit<'a>> {
        // While turns are free nobody waits for the last one, and keeping it is cheaper.
        let kept = last.filter(|_| self.turns.available_permits() > 0);
        // Handlers that never wait would otherwise keep the thread for a whole backlog.
        tokio::task::coop::consume_budget().await;
        match kept.map_or_else(|| self.turns.try_acquire(), Ok) {
            Ok(turn) => Some(turn),
            Err(_) => stop.run_until_cancelled(self.turns.acquire()).await?.ok(),
        }
    }

    /// In an error, `handled` is less than the length of the batch.
    pub async fn call(
        &self,
        group: &Group,
        meter: &Meter,
        batch: &[Received],
    ) -> Result<(), HandlerError> {
        let first = &batch[0];
        let span = tracing::debug_span!(
            "consume",
            messaging.system = "rocketmq",
            messaging.consumer.group.name = group.name,
            messaging.destination.name = first.topic(),
            messaging.message.id = first.id(),
            messaging.batch.message_count = batch.len(),
            traceparent = first.trace_context(),
        );
        let observation = span.in_scope(|| Observation::begin(group, batch));
        let call = AssertUnwindSafe(async { (self.function)(batch).await }.instrument(span));
        let mut call = pin!(call.catch_unwind());
        // A handler that never waits needs no timer.
        let result = match poll_immediate(&mut call).await {
            Some(result) => Ok(result),
            None => timeout_at(observation.began + group.settings.handler_timeout, call).await,
        };
        let mut error = match result {
            Ok(Ok(Ok(()))) => {
                observation.end(group, meter, batch, Outcome::Succeeded, batch.len());
                return Ok(());
            }
            Ok(Ok(Err(error))) => error,
            Ok(Err(_)) => HandlerError::ended(Outcome::Panicked, "the handler panicked"),
            Err(_) => HandlerError::ended(Outcome::TimedOut, "the handler timed out"),
        };
        error.handled = error.handled.min(batch.len() - 1);
        let failed = &batch[error.handled];
        let (id, retries) = (failed.id(), failed.retries());
        tracing::warn!(group = group.name, id, retries, %error, "a handler failed");
        observation.end(group, meter, batch, error.outcome, error.handled);
        Err(error)
    }
}

/// A delivery that hooks and the trace have seen begin.
pub(super) struct Observation {
    began: Instant,
    trace_id: Option<String>,
}

impl Observation {
    pub fn begin(group: &Group, messages: &[Received]) -> Self {
        let client = group.client();
        for hook in &client.consume_hooks {
            shield(|| hook.before_consume(&Delivery { group: &group.name, messages }));
        }
        let trace_id = client.tracer.as_ref().map(|tracer| {
            let id = unique_key::generate(clock::now_millis()).as_str().to_owned();
            messages.iter().for_each(|message| tracer.delivering(&group.name, &id, message));
            id
        });
        Self { began: Instant::now(), trace_id }
    }

    /// The first `handled` messages succeeded, whatever the outcome.
    pub fn end(
        &self,
        group: &Group,
        meter: &Meter,
        messages: &[Received],
        outcome: Outcome,
        handled: usize,
    ) {
        let (client, elapsed) = (group.client(), self.began.elapsed());
        meter.note_delivery(handled, messages.len() - handled, elapsed);
        for hook in &client.consume_hooks {
            let delivery = Delivery { group: &group.name, messages };
            shield(|| hook.after_consume(&delivery, outcome, elapsed));
        }
        if let Some((tracer, id)) = client.tracer.as_ref().zip(self.trace_id.as_ref()) {
            for (index, message) in messages.iter().enumerate() {
                let outcome = if index < handled { Outcome::Succeeded } else { outcome };
                tracer.delivered(&group.name, id, message, outcome, elapsed);
            }
        }
    }
}
