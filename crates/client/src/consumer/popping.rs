//! A push consumer's lane in pop mode. The broker keeps the state, so there is no window.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, join_all, select};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use super::handler::{Handler, HandlerError};
use super::lane::{Lane, RETRY_INTERVAL};
use super::lease::{Hiding, Lease, POP_MESSAGES_MAX, new_attempt_id};
use super::send_back::Destination;
use super::{Group, fetch};
use crate::{Error, Received};

/// The Java client's delays before each retry, in seconds.
const RETRY_DELAYS: [u64; 16] =
    [10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];
/// For messages that this member gives back unhandled.
const AT_ONCE: Duration = Duration::from_millis(1);
const EMPTY_POP_INTERVAL: Duration = Duration::from_millis(50);

pub(super) async fn run(group: &Arc<Group>, lane: &Arc<Lane>) {
    let Some(handler) = &group.handler else { return };
    let settings = &group.settings;
    // A lease keeps a message from other members, so little more is taken than handlers can start.
    // An orderly queue may be held back with a whole pop, and must leave room for the others.
    let capacity = (settings.concurrency * settings.batch_size).min(settings.buffered_messages);
    let count = capacity.min(settings.pull_size as usize).min(POP_MESSAGES_MAX);
    let limit = if settings.orderly { settings.buffered_messages } else { capacity + count };
    let room = Arc::new(Semaphore::new(limit));
    let mut attempt_id = new_attempt_id();
    while let Some(Ok(mut places)) =
        lane.stop.run_until_cancelled(room.clone().acquire_many_owned(count as u32)).await
    {
        let began = Instant::now();
        let leases = match pop(group, lane, count, attempt_id.clone()).await {
            Ok(leases) => leases,
            Err(error) => {
                lane.stop.run_until_cancelled(fetch::recover(group, lane, error)).await;
                continue;
            }
        };
        if leases.is_empty() {
            sleep_until(began + EMPTY_POP_INTERVAL).await;
            continue;
        }
        attempt_id = new_attempt_id();
        for leases in divide(leases, settings.orderly, settings.batch_size) {
            let places = places.split(leases.len());
            let job = Job { group: group.clone(), lane: lane.clone(), handler: handler.clone() };
            lane.runners.spawn(group.abort.clone().run_until_cancelled_owned(async move {
                job.run(leases).await;
                drop(places);
            }));
        }
        if !settings.pull_interval.is_zero() {
            lane.rest(settings.pull_interval).await;
        }
    }
    lane.runners.close();
    lane.runners.wait().await;
}

/// A held pop cannot be taken back. If the lane closes first, what it brings is given back.
async fn pop(
    group: &Arc<Group>,
    lane: &Lane,
    count: usize,
    attempt_id: String,
) -> Result<Vec<Lease>, Error> {
    let Some(subscription) = group.subscription(lane.queue.topic()) else {
        lane.rest(RETRY_INTERVAL).await;
        return Ok(Vec::new());
    };
    let (popper, source) = (group.clone(), lane.queue.clone());
    let pop = Box::pin(async move {
        popper.pop(&source, &subscription, count, popper.settings.long_poll, &attempt_id).await
    });
    match select(pop, Box::pin(lane.stop.cancelled())).await {
        Either::Left((result, _)) => result,
        Either::Right(((), pop)) => {
            let (group, closed) = (group.clone(), group.client().closed.clone());
            tokio::spawn(closed.run_until_cancelled_owned(async move {
                hide_all(&group, &mut pop.await.unwrap_or_default(), AT_ONCE).await;
            }));
            Ok(Vec::new())
        }
    }
}

/// Makes the jobs of one pop: one for each order key if order matters, or else one for each batch.
fn divide(leases: Vec<Lease>, orderly: bool, batch_size: usize) -> Vec<Vec<Lease>> {
    let mut sequences: BTreeMap<_, Vec<Vec<Lease>>> = BTreeMap::new();
    for lease in leases {
        let jobs = sequences.entry(orderly.then(|| lease.sequence())).or_default();
        match jobs.last_mut() {
            Some(job) if orderly || job.len() < batch_size => job.push(lease),
            _ => jobs.push(vec![lease]),
        }
    }
    sequences.into_values().flatten().collect()
}

/// A lease whose change fails just runs out.
async fn hide_all(group: &Group, leases: &mut [Lease], duration: Duration) {
    for result in
        join_all(leases.iter_mut().map(|lease| lease.hide_for(group, duration, Hiding::Kept))).await
    {
        if let Err(error) = result {
            tracing::warn!(group = group.name, %error, "a lease was not changed");
        }
    }
}

struct Job {
    group: Arc<Group>,
    lane: Arc<Lane>,
    handler: Arc<Handler>,
}

impl Job {
    async fn run(&self, mut leases: Vec<Lease>) {
        if let Err(error) = self.work_through(&mut leases).await {
            self.group.note_failure(error.context("a lease was not settled"));
        }
        hide_all(&self.group, &mut leases, AT_ONCE).await;
    }

    /// Removes the leases that it has settled, or that may be another member's by now.
    async fn work_through(&self, leases: &mut Vec<Lease>) -> Result<(), Error> {
        let Self { group, lane, handler } = self;
        let settings = &group.settings;
        while !leases.is_empty() {
            let turn = self.renewing(leases, handler.turn(None, &lane.stop)).await;
            if leases.iter().any(|lease| lease.expires <= Instant::now()) {
                leases.clear();
                break;
            }
            if lane.stop.is_cancelled() {
                break;
            }
            let batch: Vec<Received> = leases
                .iter()
                .take(settings.batch_size)
                .map(|lease| lease.message.clone())
                .collect();
            let result = self.renewing(leases, handler.call(group, &lane.meter, &batch)).await;
            drop(turn);
            let handled = result.as_ref().map_or_else(|error| error.handled, |()| batch.len());
            let done: Vec<_> = leases.drain(..handled).collect();
            let acks = join_all(done.iter().map(|lease| lease.ack(group)));
            self.renewing(leases, acks).await.into_iter().collect::<Result<(), _>>()?;
            if let Err(error) = result {
                self.fail(leases, batch.len() - handled, &error).await?;
            }
        }
        Ok(())
    }

    /// Deals with the failure of the first `count` leases.
    async fn fail(
        &self,
        leases: &mut Vec<Lease>,
        count: usize,
        error: &HandlerError,
    ) -> Result<(), Error> {
        let (group, settings) = (&self.group, &self.group.settings);
        let is_dead =
            |lease: &Lease| error.is_final || lease.message.retries >= settings.retry_limit();
        if settings.orderly && !is_dead(&leases[0]) {
            self.renewing(leases, self.lane.rest(settings.pause())).await;
            leases[..count].iter_mut().for_each(|lease| lease.message.retries += 1);
            return Ok(());
        }
        for mut lease in leases.drain(..count) {
            if settings.orderly || is_dead(&lease) {
                group.send_back(&lease.message, Destination::DeadLetters).await?;
                lease.ack(group).await?;
            } else {
                let step = (lease.message.retries as usize).min(RETRY_DELAYS.len() - 1);
                let delay = settings.retry_pause.unwrap_or(Duration::from_secs(RETRY_DELAYS[step]));
                lease.hide_for(group, delay, Hiding::GivenBack).await?;
            }
        }
        Ok(())
    }

    /// Does `work` while the leases are renewed at half time. A renewal is never abandoned, because
    /// its answer holds the only receipt that still counts.
    async fn renewing<T>(&self, leases: &mut [Lease], work: impl Future<Output = T>) -> T {
        let (duration, done) = (self.group.settings.invisible_for, CancellationToken::new());
        let work = async {
            let _done = done.drop_guard_ref();
            work.await
        };
        let renew = async {
            let mut earliest = Instant::now();
            while let Some(expires) = leases.iter().map(|lease| lease.expires).min()
                && expires > Instant::now()
                && timeout_at(earliest.max(expires - duration / 2), done.cancelled()).await.is_err()
            {
                hide_all(&self.group, leases, duration).await;
                earliest = Instant::now() + duration / 8;
            }
        };
        tokio::join!(work, renew).0
    }
}
