//! Publishes scheduled messages when their time comes.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use apogee_store::{Millis, Patience, ReadError, Store, TimerKey};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::clock::wait_of;
use crate::reading::OwnedMessage;
use crate::{Error, Node};

/// One round is kept small, so that a million timers due at once leave room for sends.
const TIMERS_PER_ROUND: usize = 256;
const BYTES_PER_ROUND: u64 = 1 << 20;
/// The wall clock may jump past a due time while the task sleeps.
const SLEEP_MAX: Millis = 500;
const RETRY_PAUSE: Millis = 2000;

/// When the next round is needed.
#[derive(Default)]
pub struct Alarm {
    time: AtomicI64,
    moved: Notify,
}

impl Alarm {
    #[inline]
    pub fn advance_to(&self, time: Millis) {
        if time < self.time.fetch_min(time, Ordering::AcqRel) {
            self.moved.notify_one();
        }
    }
}

pub async fn run(node: Arc<Node>) {
    // When to try each lane again whose next message could not be read.
    let mut retries = BTreeMap::new();
    while !node.stopping.is_cancelled() {
        let wait = node.alarm.time.load(Ordering::Acquire).saturating_sub(node.clock.time());
        if wait > 0 {
            let sleep =
                tokio::time::timeout(wait_of(wait.min(SLEEP_MAX)), node.alarm.moved.notified());
            node.stopping.run_until_cancelled(sleep).await;
            continue;
        }
        node.alarm.time.store(Millis::MAX, Ordering::Release);
        // A whole round fails only if the log is overloaded, or has stopped.
        let next = fire_due(&node, &mut retries).await;
        node.alarm.advance_to(next.unwrap_or_else(|_| node.clock.time() + SLEEP_MAX));
        tokio::task::yield_now().await;
    }
}

/// Returns when the next round is due.
async fn fire_due(node: &Node, retries: &mut BTreeMap<u32, Instant>) -> Result<Millis, Error> {
    let (cursors, time) =
        node.decide(|broker, now| Ok((broker.begin_firing(now), now.time)))?.await?;
    let mut next = Millis::MAX;
    for cursor in cursors {
        if retries.get(&cursor.lane).is_some_and(|retry| Instant::now() < *retry) {
            next = next.min(time + RETRY_PAUSE);
            continue;
        }
        let read =
            node.read(None, move |store, patience| read_due(store, patience, cursor, time)).await;
        let is_stuck = read.is_err();
        if is_stuck {
            retries.insert(cursor.lane, Instant::now() + wait_of(RETRY_PAUSE));
        }
        let (due, lane_next) = read.unwrap_or((Due::new(), time + RETRY_PAUSE));
        next = next.min(lane_next);
        // The next round begins by waiting for this one's commit.
        node.with_core(|core, now| {
            core.broker.set_stuck(cursor.lane, is_stuck);
            for (timer, message) in &due {
                core.broker.fire(*timer, message.as_ref().map(OwnedMessage::get).as_ref(), now);
            }
            Ok(())
        })?;
    }
    Ok(next)
}

type Due = Vec<(TimerKey, Option<OwnedMessage>)>;

/// A lane's due timers with their messages, and the time of the first timer left behind.
fn read_due(
    store: &Store,
    patience: Patience,
    cursor: TimerKey,
    time: Millis,
) -> Result<(Due, Millis), ReadError> {
    let timers = store.timers(cursor, time, TIMERS_PER_ROUND, patience)?;
    let mut due = Due::new();
    let (mut locations, mut bytes) = (Vec::new(), 0);
    for timer in &timers {
        if timer.key.due > time || bytes >= BYTES_PER_ROUND {
            break;
        }
        due.push((timer.key, None));
        locations.extend(timer.location);
        bytes += timer.location.map_or(0, |location| u64::from(location.length));
    }
    let mut unread = due.iter_mut();
    store.read(&locations, patience, |position, message| {
        if let Some((_, slot)) = unread.find(|(timer, _)| timer.position == position) {
            *slot = Some(OwnedMessage::from(message));
        }
        ControlFlow::Continue(())
    })?;
    // If every timer found was due, there may be more behind the limit.
    let next = timers.get(due.len()).or(timers.last()).map_or(Millis::MAX, |timer| timer.key.due);
    Ok((due, next))
}
