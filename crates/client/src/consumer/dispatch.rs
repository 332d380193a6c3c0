//! Runners: the tasks that take a pulled queue's messages to the handler.
//!
//! A runner works until its queue has nothing waiting. A further one is spawned only when the last
//! has had its first turn, so quick handlers need few tasks, and slow ones soon use every turn.

use std::slice;
use std::sync::Arc;

use tokio::sync::SemaphorePermit;

use super::handler::{Handler, HandlerError};
use super::lane::{Lane, RETRY_INTERVAL, State};
use super::send_back::Destination;
use super::window::Epoch;
use super::{Group, lock};
use crate::Received;

/// Sees to it that somebody takes the lane's waiting messages.
pub(super) fn wake(group: &Arc<Group>, lane: &Arc<Lane>) {
    match &group.handler {
        Some(handler) => add_runner(group, lane, handler, &mut lane.state.lock()),
        None => group.arrivals.notify_waiters(),
    }
}

/// Spawns with the state locked, so that a lane that has closed gets no runner that it would miss.
fn add_runner(group: &Arc<Group>, lane: &Arc<Lane>, handler: &Arc<Handler>, state: &mut State) {
    let limit = if group.settings.orderly { 1 } else { group.settings.concurrency };
    if state.has_new_runner
        || state.runners >= limit
        || state.is_closed
        || !state.window.has_waiting()
    {
        return;
    }
    state.runners += 1;
    state.has_new_runner = true;
    let runner = Runner { group: group.clone(), lane: lane.clone(), handler: handler.clone() };
    lane.runners.spawn(group.abort.clone().run_until_cancelled_owned(runner.run()));
}

struct Runner {
    group: Arc<Group>,
    lane: Arc<Lane>,
    handler: Arc<Handler>,
}

impl Runner {
    async fn run(self) {
        let (mut batch, mut is_new, mut last_turn) = (Vec::new(), true, None);
        while let Some(turn) = self.handler.turn(last_turn, &self.lane.stop).await
            && let Some(epoch) = self.take(&mut batch, std::mem::take(&mut is_new))
        {
            last_turn = self.handle(epoch, &mut batch, turn).await;
            batch.clear();
        }
    }

    /// Fills the batch, or else retires this runner.
    fn take(&self, batch: &mut Vec<Received>, is_new: bool) -> Option<Epoch> {
        let state = &mut *self.lane.state.lock();
        state.has_new_runner &= !is_new;
        if state.is_closed || !state.window.has_waiting() {
            state.runners -= 1;
            return None;
        }
        batch.extend(state.window.take(self.group.settings.batch_size));
        add_runner(&self.group, &self.lane, &self.handler, state);
        Some(state.window.epoch())
    }

    /// Leaves messages unfinished only if the lane has been closed or reset. Returns the turn if it
    /// still has it.
    async fn handle<'a>(
        &'a self,
        epoch: Epoch,
        batch: &mut Vec<Received>,
        mut turn: SemaphorePermit<'a>,
    ) -> Option<SemaphorePermit<'a>> {
        let Self { group, lane, handler } = self;
        let settings = &group.settings;
        loop {
            // The process may have been frozen for longer than a lock lasts.
            if !lock::is_held(group, lane) {
                lane.close();
                return None;
            }
            let Err(error) = handler.call(group, &lane.meter, batch).await else {
                lane.finish(epoch, batch);
                return Some(turn);
            };
            drop(turn);
            lane.finish(epoch, &batch[..error.handled]);
            batch.drain(..error.handled);
            let retries_here = settings.orderly || settings.broadcast;
            if !retries_here || error.is_final || batch[0].retries >= settings.retry_limit() {
                Box::pin(self.give_away(epoch, batch, &error)).await;
                return None;
            }
            if !lane.rest(settings.pause()).await {
                return None;
            }
            turn = handler.turn(None, &lane.stop).await?;
            if lane.state.lock().window.epoch() != epoch {
                return None;
            }
            batch.iter_mut().for_each(|message| message.retries += 1);
        }
    }

    /// A message is finished only once the broker has the copy.
    async fn give_away(&self, epoch: Epoch, batch: &[Received], error: &HandlerError) {
        let Self { group, lane, .. } = self;
        let settings = &group.settings;
        for message in batch {
            let is_dead =
                error.is_final || settings.orderly || message.retries >= settings.retry_limit();
            let destination = if is_dead {
                Destination::DeadLetters
            } else {
                Destination::Retry(error.delay_level)
            };
            if settings.broadcast {
                tracing::error!(group = group.name, id = message.id(), "a message is skipped");
            } else {
                while let Err(error) = group.send_back(message, destination).await {
                    tracing::warn!(id = message.id(), %error, "a message was not sent back yet");
                    if !lane.rest(RETRY_INTERVAL).await {
                        return;
                    }
                }
            }
            lane.finish(epoch, slice::from_ref(message));
        }
    }
}
