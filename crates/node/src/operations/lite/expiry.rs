//! Brings light queues up to date with what has expired in their topics.

use std::sync::Arc;
use std::time::Duration;

use apogee_broker::lite::{Address, Child, Stale, Survey};
use apogee_broker::{QueueRange, View};
use apogee_store::{Millis, Patience, Position, ReadError, Store};
use tokio::time::Instant;

use super::reading::Reader;
use crate::{Caller, Error, Node};

const TICK: Duration = Duration::from_secs(1);
/// A view is held for this many, and one entry of the log has a part of them.
const CHILDREN_PER_SURVEY: usize = 1 << 14;
const CHILDREN_PER_ENTRY: usize = 256;

pub async fn expire_children(node: Arc<Node>) {
    let (mut round, mut last) = (Ok(TICK), Instant::now());
    while node.pause_after("the expiry of children", round).await {
        round = Ok(TICK);
        // The interval shrinks when a topic gets a shorter retention.
        if last.elapsed() >= node.expiry_interval() {
            round = node.cut_stale_children().await.map(|()| TICK);
            last = if round.is_ok() { Instant::now() } else { last };
        }
    }
}

impl Node {
    async fn cut_stale_children(&self) -> Result<(), Error> {
        let has_none = self.inspect(|broker| broker.light_counts()[0] == 0);
        if has_none || self.holds_expiry() || self.is_behind() || self.settings().is_read_only {
            return Ok(());
        }
        let families = self.study_committed(|view| {
            Ok((view.aging_families(), view.wildcard_groups(), view.appended()))
        });
        let (families, wildcard_groups, end) = families.await?;
        for (topic, queues) in families {
            let floor = self.read_slowly(None, move |store| floor_of(store, &queues, end)).await?;
            let mut from = Some(String::new());
            while let Some(first) = from {
                let survey = Survey { topic, floor, from: first, now: self.clock.time() };
                let view = self.decide(|broker, _| Ok(broker.view()))?.await?;
                let cuts;
                (cuts, from) =
                    self.read_slowly(None, move |it| cuts_of(it, &view, &survey)).await?;
                for some in cuts.chunks(CHILDREN_PER_ENTRY) {
                    let some = some.iter().map(|(stale, kept)| (stale, *kept));
                    let cut = self.decide(|broker, now| {
                        broker.cut_children(some, now);
                        Ok(())
                    });
                    cut?.detach();
                    tokio::task::yield_now().await;
                }
            }
        }
        self.core.lock().broker.note_survey(wildcard_groups);
        Ok(())
    }

    /// For a reader that has found the message at `from` gone. Returns where it can go on.
    pub(super) async fn pass_expired(
        &self,
        caller: &Caller,
        (address, child): (&Address, Child),
        from: u64,
    ) -> Result<u64, Error> {
        let view = self.decide(|broker, _| Ok(broker.view()))?.await?;
        // A merge has given it other offsets meanwhile, so the reader has to look again.
        if view.child(address).min > child.end {
            return Ok(from);
        }
        let (stale, address) =
            (Stale { address: address.clone(), child, is_over: false }, address.clone());
        let search = move |store: &Store| {
            let reader = Reader { child, ..Reader::in_view(store, &view, &address) };
            let first = reader.first_kept(&view, child.min, Millis::MIN)?;
            let next =
                if from > first.0 { reader.first_kept(&view, from, Millis::MIN)? } else { first };
            Ok((first, next.0))
        };
        let ((min, first), next) = self.read_slowly(Some(caller), search).await?;
        let kept = Some((min, first.unwrap_or(child.first)));
        let cut = self.decide(|broker, now| {
            broker.cut_children([(&stale, kept)], now);
            Ok(())
        });
        cut?.await?;
        Ok(next)
    }
}

/// The position of a topic's oldest message, or `end` if it has none. Nothing counts as gone while a
/// queue's first message is missing.
fn floor_of(store: &Store, queues: &[QueueRange], end: Position) -> Result<Position, ReadError> {
    queues.iter().try_fold(end, |floor, range| {
        let look = || store.slots(range.queue, range.min, 1, Patience::Blocking);
        let (slots, saw_all) = store.with_completeness(look);
        let first = slots?.pop().filter(|slot| slot.offset == range.min || saw_all);
        Ok(floor.min(first.map_or(0, |slot| slot.position)))
    })
}

type Cuts = Vec<(Stale, Option<(u64, Position)>)>;

/// With the name at which to go on.
fn cuts_of(
    store: &Store,
    view: &View,
    survey: &Survey,
) -> Result<(Cuts, Option<String>), ReadError> {
    let (found, resume) = view.stale_children(survey, CHILDREN_PER_SURVEY);
    let mut cuts = Cuts::new();
    for stale in found {
        let Stale { address, child, is_over } = &stale;
        let reader = Reader::in_view(store, view, address);
        match (!is_over).then(|| reader.first_kept(view, child.min, Millis::MIN)).transpose() {
            // This child waits for the mender, and the others need not.
            Err(ReadError::Store(error)) if error.is_damage() => {}
            kept => {
                let kept = kept?.map(|(min, first)| (min, first.unwrap_or(child.first)));
                cuts.push((stale, kept));
            }
        }
    }
    Ok((cuts, resume))
}
