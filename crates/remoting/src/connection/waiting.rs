//! The requests that await their responses, and one timer for the deadlines of them all.

use std::sync::{Arc, Weak};
use std::time::Duration;

use apogee_protocol::Command;
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::{CallError, Shared};

/// A sweep looks at every request, so it is not repeated sooner than this.
const SWEEP_INTERVAL_MIN: Duration = Duration::from_millis(5);

pub(crate) enum Waiter {
    Future(oneshot::Sender<Command>),
    Callback { deadline: Instant, then: Box<dyn FnOnce(Result<Command, CallError>) + Send> },
}

impl Waiter {
    /// A callback may use the connection, so its state must not be locked.
    pub fn finish(self, result: Result<Command, CallError>) {
        match (self, result) {
            (Self::Future(sender), Ok(response)) => drop(sender.send(response)),
            (Self::Future(_), Err(_)) => {}
            (Self::Callback { then, .. }, result) => then(result),
        }
    }

    fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Future(_) => None,
            Self::Callback { deadline, .. } => Some(*deadline),
        }
    }
}

#[derive(Default)]
pub(crate) struct Waiting {
    waiters: FxHashMap<i32, Waiter>,
    /// When the next sweep is. While responses come in time, there is one in each timeout.
    alarm: Option<Instant>,
}

impl Waiting {
    /// Returns the time of a new [`Alarm`], if this waiter's deadline needs one.
    pub fn insert(&mut self, opaque: i32, waiter: Waiter) -> Option<Instant> {
        let is_early =
            |time: &Instant| self.alarm.is_none_or(|set| *time + SWEEP_INTERVAL_MIN < set);
        let alarm = waiter.deadline().filter(is_early);
        self.alarm = alarm.or(self.alarm);
        self.waiters.insert(opaque, waiter);
        alarm
    }

    pub fn remove(&mut self, opaque: i32) -> Option<Waiter> {
        self.waiters.remove(&opaque)
    }

    /// In the order of the requests, so that their retries tend to keep it.
    pub fn remove_where(&mut self, is_over: impl Fn(&Waiter) -> bool) -> Vec<Waiter> {
        let mut over: Vec<_> = self.waiters.extract_if(|_, waiter| is_over(waiter)).collect();
        over.sort_unstable_by_key(|(opaque, _)| *opaque);
        over.into_iter().map(|(_, waiter)| waiter).collect()
    }
}

/// Ends the waits that are overdue, until none is left or an earlier alarm has replaced it. It has
/// a task of its own, because requests wait before their connection has a driver.
pub(super) struct Alarm {
    shared: Weak<Shared>,
    time: Instant,
}

impl Alarm {
    pub fn set(shared: &Arc<Shared>, time: Instant) {
        let mut alarm = Self { shared: Arc::downgrade(shared), time };
        tokio::spawn(async move {
            loop {
                sleep_until(alarm.time).await;
                let Some(next) = alarm.sweep(Some(Instant::now())) else { break };
                alarm.time = next;
            }
        });
    }

    /// Ends the waits that are due by `now`, or else all. Returns the time of the next sweep.
    fn sweep(&self, now: Option<Instant>) -> Option<Instant> {
        let shared = self.shared.upgrade()?;
        let mut state = shared.state.lock();
        let waiting = &mut state.waiting;
        waiting.alarm.take_if(|time| *time == self.time)?;
        let is_due = |deadline| now.is_none_or(|now| deadline <= now);
        let overdue = waiting.remove_where(|waiter| waiter.deadline().is_some_and(is_due));
        let earliest = waiting.waiters.values().filter_map(Waiter::deadline).min();
        let next = earliest.zip(now).map(|(time, now)| time.max(now + SWEEP_INTERVAL_MIN));
        waiting.alarm = next;
        drop(state);
        overdue.into_iter().for_each(|waiter| waiter.finish(Err(CallError::TimedOut)));
        next
    }
}

/// If the runtime ends first, nothing is left waiting for an alarm that will never ring.
impl Drop for Alarm {
    fn drop(&mut self) {
        self.sweep(None);
    }
}
