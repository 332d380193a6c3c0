//! Retries that members sent back while they pulled. Those that pop read no retry topic, so once they
//! alone are left, each retry becomes a lease on its first message.

use std::ops::Bound;

use apogee_protocol::{OffsetId, name, property};
use apogee_store::{Message, Placement, QueueKey};

use crate::state::{GroupChange, Leased};
use crate::{Broker, Event, Now, Refusal, SendBack};

impl Broker {
    /// The next group that has members.
    pub fn next_attended(&self, after: Option<&String>) -> Option<String> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        Some(self.audiences.all.range::<String, _>((start, Bound::Unbounded)).next()?.0.clone())
    }

    /// Where the first retry is that no member would come for.
    pub fn stranded_retry(&self, group: &str, now: Now) -> Option<(QueueKey, u64)> {
        let retries = name::retry_topic(group);
        let first = self.places(group, &retries).find(|it| it.committed < it.range.end)?;
        let is_read = self.audiences.get(group, &retries).is_some_and(|it| !it.cohorts.is_empty());
        let is_popping = self.audiences.all.get(group)?.keys().any(|it| self.pops(group, it, now));
        (is_popping && !is_read && !self.is_closed())
            .then_some((first.range.queue, first.committed))
    }

    /// `retry` is what the log has there, and `first` the message that it names as its first form.
    pub fn adopt_retry(
        &mut self,
        group: &str,
        at @ (queue, offset): (QueueKey, u64),
        (retry, first): (Option<(OffsetId, &Message)>, Option<&Message>),
        now: Now,
    ) -> Result<(), Refusal> {
        if self.stranded_retry(group, now) != Some(at) {
            return Ok(());
        }
        self.make_room_in(group, [queue])?;
        self.log_offsets_of(group);
        let retries = name::retry_topic(group);
        let is_done = |retry: &Message| {
            let both = self.ledger(group, queue).zip(self.reading(group, &retries));
            both.is_some_and(|((_, it), wants)| it.is_done(offset, wants.wishes(retry.properties)))
        };
        if let Some((id, retry)) = retry.filter(|(_, retry)| !is_done(retry)) {
            let topic = retry.properties.get(property::RETRY_TOPIC).unwrap_or_default();
            let is_popped = self.pops(group, topic, now);
            if !(is_popped && first.is_some_and(|it| self.lend_again((group, topic), it, retry))) {
                // It waits for a member of its topic, or else becomes a dead letter.
                let delay_level = if is_popped { -1 } else { 0 };
                let request = SendBack { group, id, delay_level, reconsume_times_max: None };
                self.send_back(&request, retry, now)?;
            }
        }
        match self.ledger(group, queue) {
            Some(_) => self.amend_ledger((group, &retries), queue, |next, _| *next = offset + 1),
            None => self.log_for_group(
                group,
                GroupChange::Offsets { offsets: [(queue, offset + 1)].into() },
            ),
        }
        Ok(())
    }

    /// Returns false if the message is no longer in a queue that the group reads.
    fn lend_again(
        &mut self,
        (group, topic): (&str, &str),
        first: &Message,
        retry: &Message,
    ) -> bool {
        let (queue, Placement::Queued { offset }) = (first.queue, first.placement) else {
            return false;
        };
        let is_kept =
            self.places(group, topic).any(|it| it.range.queue == queue && it.range.min <= offset);
        let [own, sent] = [first, retry].map(|it| it.properties.get(property::UNIQUE_KEY));
        let progress = self.state.progress(group, queue).filter(|_| is_kept && own == sent);
        let Some((progress, next)) = progress.and_then(|it| Some((it, it.next?))) else {
            return false;
        };
        // Otherwise it is coming anyway.
        if Some(offset) < progress.examined() && !progress.leases.by_offset().contains(offset) {
            let failures = retry.reconsume_times.max(0) as u32;
            let leased = Leased {
                attempt_id: progress.attempt_id.clone(),
                ..Leased::waiting(queue, next, vec![(offset, failures, failures)])
            };
            self.log_for_group(group, GroupChange::Leased(leased));
            self.announce(Event::Released(queue));
        }
        true
    }

    fn pops(&self, group: &str, topic: &str, now: Now) -> bool {
        self.audiences.get(group, topic).is_some_and(|audience| audience.has_poppers(now))
    }
}
