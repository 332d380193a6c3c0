use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// The rates that RocketMQ's tools show are those of the last one to two of these.
const RATE_PERIOD: Duration = Duration::from_mins(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// A consumer's totals for its subscribed topics, and what it holds right now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Pulls and pops that brought messages.
    pub pulls: u64,
    /// The messages that they brought.
    pub pulled: u64,
    /// The time that they took, including the time that a broker held them.
    pub pull_time: Duration,
    /// Calls of the handler, or messages handed out.
    pub deliveries: u64,
    /// The time that they took.
    pub delivery_time: Duration,
    /// Messages that were handled with success.
    pub succeeded: u64,
    /// Messages whose handling failed, counted at each attempt.
    pub failed: u64,
    /// Messages that have been pulled and are not finished.
    pub buffered_messages: usize,
    /// Their size.
    pub buffered_bytes: usize,
    /// How far the pulled queues' offsets are behind their ends, as of the last pulls.
    pub lag: u64,
}

/// Counts for one topic.
pub(super) struct Meter(Mutex<Readings>);

struct Readings {
    total: Statistics,
    /// Earlier totals, the older first.
    marks: [(Instant, Statistics); 2],
    warned: Option<Instant>,
}

impl Default for Meter {
    fn default() -> Self {
        let total = Statistics::default();
        Self(Mutex::new(Readings { total, marks: [(Instant::now(), total); 2], warned: None }))
    }
}

impl Meter {
    pub fn note_pull(&self, messages: usize, elapsed: Duration) {
        if messages > 0 {
            let total = &mut self.0.lock().total;
            total.pulls += 1;
            total.pulled += messages as u64;
            total.pull_time += elapsed;
        }
    }

    pub fn note_delivery(&self, succeeded: usize, failed: usize, elapsed: Duration) {
        let total = &mut self.0.lock().total;
        total.deliveries += 1;
        total.succeeded += succeeded as u64;
        total.failed += failed as u64;
        total.delivery_time += elapsed;
    }

    pub fn add_to(&self, sum: &mut Statistics) {
        let total = self.0.lock().total;
        sum.pulls += total.pulls;
        sum.pulled += total.pulled;
        sum.pull_time += total.pull_time;
        sum.deliveries += total.deliveries;
        sum.delivery_time += total.delivery_time;
        sum.succeeded += total.succeeded;
        sum.failed += total.failed;
    }

    pub fn mark(&self, now: Instant) {
        let readings = &mut *self.0.lock();
        if now - readings.marks[1].0 >= RATE_PERIOD {
            readings.marks = [readings.marks[1], (now, readings.total)];
        }
    }

    /// The totals a while ago and now, and the time between them.
    pub fn recent(&self, now: Instant) -> (Statistics, Statistics, Duration) {
        let Readings { total, marks: [(then, before), _], .. } = *self.0.lock();
        (before, total, now - then)
    }

    /// Keeps a topic whose broker is down from filling the log.
    pub fn may_warn(&self, now: Instant) -> bool {
        let warned = &mut self.0.lock().warned;
        let may = warned.is_none_or(|last| now - last >= WARNING_INTERVAL);
        if may {
            *warned = Some(now);
        }
        may
    }
}
