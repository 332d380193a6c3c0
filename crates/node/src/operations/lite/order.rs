//! Holds a child's messages back while its group has older ones to finish on another broker.

use std::time::Duration;

use apogee_broker::lite::{Caution, ChildPop};
use apogee_store::Millis;

use super::pop::Picking;
use super::reading::Found;
use crate::{Caller, Error, Node};

/// How soon the other brokers are asked again.
const PAUSE: Duration = Duration::from_millis(100);

impl Node {
    /// Cuts the pickings, which are all of one topic, to what may go out. A broker that does not answer
    /// is an error only if nothing may.
    pub(super) async fn keep_order(
        &self,
        caller: &Caller,
        request: &ChildPop<'_>,
        pickings: &mut Vec<Picking>,
    ) -> Result<(), Error> {
        let first =
            pickings.first().filter(|_| request.pop.ordered).map(|it| it.offer.address.clone());
        let Some((address, caution)) = first
            .and_then(|it| self.inspect(|broker| broker.caution(&it)).map(|caution| (it, caution)))
        else {
            return Ok(());
        };
        let mut doubtful = Vec::new();
        for picking in pickings.iter_mut() {
            if self.is_doubtful(caller, picking, &caution).await? {
                doubtful.push(picking);
            }
        }
        if doubtful.is_empty() {
            return Ok(());
        }
        let children = doubtful.iter().map(|it| it.offer.address.name().into()).collect();
        let names = (address.parent().unwrap_or_default(), &*request.pop.group);
        let fronts = self.fronts_on(&caution.brokers, names, children).await;
        for (index, Picking { again, fresh, .. }) in doubtful.into_iter().enumerate() {
            let front = fronts.as_ref().ok().and_then(|it| it.get(index).copied());
            let is_held = |found: &Found| Some(found.message.get().store_time) > front;
            if let Some(held) = again.iter().position(is_held) {
                again.truncate(held);
                fresh.clear();
            }
            fresh.truncate(fresh.iter().position(is_held).unwrap_or(fresh.len()));
        }
        self.with_core(|core, now| {
            for held in pickings.extract_if(.., |it| it.again.is_empty() && it.fresh.is_empty()) {
                let until = now.time + PAUSE.as_millis() as Millis;
                core.broker.defer_child(request, &held.offer.address, until);
            }
            Ok(())
        })?;
        if pickings.is_empty() {
            fronts?;
            // A pop by name has no listener to set an alarm.
            if request.client.is_none() {
                self.pause(PAUSE).await;
            }
        }
        Ok(())
    }

    async fn is_doubtful(
        &self,
        caller: &Caller,
        Picking { offer, again, fresh }: &Picking,
        Caution { since, until, .. }: &Caution,
    ) -> Result<bool, Error> {
        let is_late = |found: &Found| found.message.get().store_time >= *since;
        let Some(first) = fresh.first() else {
            // What has been out before was cleared then.
            return Ok(again
                .iter()
                .zip(&offer.again)
                .any(|(it, lease)| lease.pop_time == 0 && is_late(it)));
        };
        let Some(before) =
            first.offset.checked_sub(1).filter(|_| is_late(first) && *until < Millis::MAX)
        else {
            return Ok(fresh.iter().any(is_late));
        };
        // If the last message went out after all shifts, nothing is left elsewhere.
        Ok(self.light_store_time(caller, &offer.address.queue, before).await? < Some(*until))
    }
}
