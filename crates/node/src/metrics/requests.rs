//! How long requests take. Up to 1,000 of a kind per second, each one is timed. Above that, a random
//! one in so many is timed and stands for them all, and the rest cost one random number.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use apogee_protocol::code::{request, response};
use tokio::time::Instant;

use super::Metrics;

const TIMED_PER_SECOND: u64 = 1000;

/// Upper bounds in microseconds. Apache's nine are among them.
pub const BOUNDS: [u64; 21] = [
    50, 100, 200, 500, 1_000, 2_000, 3_000, 5_000, 7_000, 10_000, 20_000, 50_000, 100_000, 200_000,
    500_000, 1_000_000, 2_000_000, 3_000_000, 4_000_000, 5_000_000, 10_000_000,
];

/// With Apache's names. The last stands for every other code.
const RESPONSES: [(i32, &str); 16] = [
    (response::SUCCESS, "success"),
    (response::SYSTEM_ERROR, "system_error"),
    (response::SYSTEM_BUSY, "system_busy"),
    (response::FLOW_CONTROL, "flow_control"),
    (response::MESSAGE_ILLEGAL, "message_illegal"),
    (response::SERVICE_NOT_AVAILABLE, "service_not_available"),
    (response::NO_PERMISSION, "no_permission"),
    (response::TOPIC_NOT_EXIST, "topic_not_exist"),
    (response::PULL_NOT_FOUND, "pull_not_found"),
    (response::PULL_RETRY_IMMEDIATELY, "pull_retry_immediately"),
    (response::PULL_OFFSET_MOVED, "pull_offset_moved"),
    (response::QUERY_NOT_FOUND, "query_not_found"),
    (response::GROUP_NOT_EXIST, "subscription_group_not_exist"),
    (response::NO_MESSAGE, "no_message"),
    (response::POLLING_TIMEOUT, "polling_timeout"),
    (-1, "other"),
];

macro_rules! requests {
    ($($kind:ident $name:literal $($code:ident)?,)*) => {
        /// The kinds of request that are timed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Request { $($kind,)* }

        impl Request {
            pub(super) const ALL: [Self; [$($name),*].len()] = [$(Self::$kind),*];

            #[inline]
            pub fn of_classic(code: i32) -> Option<Self> {
                match code {
                    $($(request::$code => Some(Self::$kind),)?)*
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name,)* }
            }
        }
    };
}

requests! {
    Send "send_message" SEND,
    SendCompact "send_message_v2" SEND_COMPACT,
    SendBatch "send_batch_message" SEND_BATCH,
    GrpcSend "send_message",
    EndTransaction "end_transaction" END_TRANSACTION,
    SendBack "consumer_send_msg_back" SEND_BACK,
    Pull "pull_message" PULL,
    LitePull "lite_pull_message" LITE_PULL,
    Pop "pop_message" POP,
    Acknowledge "ack_message" ACK,
    AcknowledgeBatch "batch_ack_message" BATCH_ACK,
    ChangeInvisibleTime "change_message_invisibletime" CHANGE_INVISIBLE_TIME,
    QueryOffset "query_consumer_offset" QUERY_CONSUMER_OFFSET,
    UpdateOffset "update_consumer_offset" UPDATE_CONSUMER_OFFSET,
    Heartbeat "heart_beat" HEARTBEAT,
    Lock "lock_batch_mq" LOCK_QUEUES,
    QueryMessage "query_message" QUERY_MESSAGE,
}

impl Request {
    pub(super) const SENDS: [Self; 4] =
        [Self::Send, Self::SendCompact, Self::SendBatch, Self::GrpcSend];

    /// Whether it waits for messages if there are none.
    pub fn may_be_held(self) -> bool {
        matches!(self, Self::Pull | Self::LitePull | Self::Pop)
    }
}

#[derive(Default)]
pub(super) struct Durations {
    counts: [AtomicU64; BOUNDS.len() + 1],
    sum_micros: AtomicU64,
    max_micros: AtomicU64,
}

impl Durations {
    pub fn add(&self, took: Duration, weight: u64) {
        let micros = took.as_micros() as u64;
        self.counts[BOUNDS.partition_point(|bound| *bound < micros)].fetch_add(weight, Relaxed);
        self.sum_micros.fetch_add(micros * weight, Relaxed);
        self.max_micros.fetch_max(micros, Relaxed);
    }

    pub fn read(&self) -> Latency {
        Latency {
            counts: self.counts.each_ref().map(|count| count.load(Relaxed)),
            sum_micros: self.sum_micros.load(Relaxed),
            max_micros: self.max_micros.load(Relaxed),
        }
    }
}

/// A histogram of durations.
#[derive(Clone, Copy, Debug, Default)]
pub struct Latency {
    pub counts: [u64; BOUNDS.len() + 1],
    pub sum_micros: u64,
    max_micros: u64,
}

impl Latency {
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Since the node started.
    pub fn max(&self) -> Duration {
        Duration::from_micros(self.max_micros)
    }

    /// How many are in the buckets that end at this duration or before.
    pub fn count_within(&self, limit: Duration) -> u64 {
        let buckets = self.counts.into_iter().zip(BOUNDS.into_iter().chain([u64::MAX]));
        buckets.filter(|(_, bound)| u128::from(*bound) <= limit.as_micros()).map(|it| it.0).sum()
    }

    /// Interpolated within its bucket. `None` if nothing was timed.
    pub fn quantile(&self, quantile: f64) -> Option<Duration> {
        let (mut rank, mut lower) = (quantile * self.count() as f64, 0);
        for (count, upper) in self.counts.into_iter().zip(BOUNDS.into_iter().chain([u64::MAX])) {
            if count > 0 && rank <= count as f64 {
                let width = upper.min(self.max_micros).saturating_sub(lower);
                return Some(Duration::from_micros(
                    lower + (width as f64 * rank / count as f64) as u64,
                ));
            }
            (rank, lower) = (rank - count as f64, upper);
        }
        None
    }

    pub(super) fn since(mut self, earlier: &Self) -> Self {
        self.counts.iter_mut().zip(earlier.counts).for_each(|(count, before)| *count -= before);
        Self { sum_micros: self.sum_micros - earlier.sum_micros, ..self }
    }

    fn merge(mut self, other: Self) -> Self {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum_micros += other.sum_micros;
        Self { max_micros: self.max_micros.max(other.max_micros), ..self }
    }
}

#[derive(Default)]
pub(super) struct Timings {
    /// How many requests go untimed for each one that is timed.
    skipped: AtomicU64,
    /// Since `skipped` was last set.
    begun: AtomicU64,
    /// By response, and by whether the request was held.
    durations: [[Durations; 2]; RESPONSES.len()],
}

impl Timings {
    /// To be called once a second.
    pub fn adapt(&self) {
        self.skipped.store(self.begun.swap(0, Relaxed) / TIMED_PER_SECOND, Relaxed);
    }

    /// Each with the name of its response, and whether the request was held.
    pub fn read(&self) -> impl Iterator<Item = (&'static str, bool, Latency)> {
        RESPONSES.iter().zip(&self.durations).flat_map(|((_, name), [direct, held])| {
            [(*name, false, direct.read()), (*name, true, held.read())]
        })
    }
}

pub struct Stopwatch {
    timings: Arc<Timings>,
    weight: u64,
    started: Instant,
    is_held: bool,
}

impl Stopwatch {
    /// The request waits for messages, so its time says nothing of the broker's speed.
    pub fn held(self, is_held: bool) -> Self {
        Self { is_held, ..self }
    }

    /// With the classic protocol's code for the outcome.
    pub fn stop(self, response: i32) {
        let known = RESPONSES.iter().position(|(code, _)| *code == response);
        self.timings.durations[known.unwrap_or(RESPONSES.len() - 1)][usize::from(self.is_held)]
            .add(self.started.elapsed(), self.weight);
    }
}

impl Metrics {
    /// `None` if this request is not among those that are timed.
    #[inline]
    pub fn stopwatch(&self, request: Request) -> Option<Stopwatch> {
        self.sample(request, 1, Instant::now)
    }

    /// The same for requests that began together, and end together.
    #[inline]
    pub fn stopwatch_for_all(
        &self,
        request: Request,
        count: u64,
        began: Instant,
    ) -> Option<Stopwatch> {
        self.sample(request, count, || began)
    }

    #[inline]
    fn sample(
        &self,
        request: Request,
        count: u64,
        began: impl FnOnce() -> Instant,
    ) -> Option<Stopwatch> {
        let timings = &self.requests[request as usize];
        let weight = count.max(timings.skipped.load(Relaxed) + 1);
        (fastrand::u64(..weight) < count).then(|| {
            timings.begun.fetch_add(weight, Relaxed);
            Stopwatch { timings: timings.clone(), weight, started: began(), is_held: false }
        })
    }

    /// Of the requests of these kinds that succeeded without being held.
    pub(super) fn latency(&self, requests: &[Request]) -> Latency {
        let each = requests.iter().map(|kind| self.requests[*kind as usize].durations[0][0].read());
        each.fold(Latency::default(), Latency::merge)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_load_few_requests_are_timed_and_they_stand_for_all() {
        fastrand::seed(1);
        let metrics = Metrics::default();
        let second = |requests| {
            let timed = (0..requests).filter_map(|_| metrics.stopwatch(Request::Send));
            let timed = timed.map(|watch| watch.stop(response::SUCCESS)).count();
            metrics.requests[Request::Send as usize].adapt();
            timed
        };
        assert_eq!([second(900), second(900), second(100_000)], [900, 900, 100_000]);
        assert!((800..1200).contains(&second(100_000)));
        assert!((190_000..215_000).contains(&metrics.latency(&Request::SENDS).count()));
        second(10);
        assert_eq!(second(10), 10);
    }

    #[test]
    fn quantiles_lie_in_the_right_bucket() {
        let durations = Durations::default();
        assert_eq!(durations.read().quantile(0.5), None);
        durations.add(Duration::from_micros(1500), 98);
        durations.add(Duration::from_secs(60), 2);
        let millis = |quantile| durations.read().quantile(quantile).unwrap().as_millis();
        assert_eq!([millis(0.5), millis(0.99), millis(1.0)], [1, 35_000, 60_000]);
    }
}
