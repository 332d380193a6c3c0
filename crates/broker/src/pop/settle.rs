//! What a consumer does about the messages that it has leased.

use apogee_protocol::OffsetId;
use apogee_protocol::insight::Cause;
use apogee_store::{Message, Millis, QueueKey};

use super::{LEASES_MAX, check_invisible_time};
use crate::state::{GroupChange, Lease, Leased, Progress};
use crate::{Broker, Event, Now, Refusal};

/// Names the leases that a consumer wants to end or change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Settle<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue: i32,
    pub pop_time: Millis,
    pub ordered: bool,
}

/// Why a consumer hides a message anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hiding {
    /// It may yet acknowledge the message.
    Kept,
    /// It has failed, and waits for the next delivery.
    GivenBack,
    /// It gives the message back, and this delivery does not count.
    Unseen,
}

impl Broker {
    /// Ends leases for good. Acknowledging twice is no error.
    ///
    /// A receipt from an earlier delivery counts, since somebody did the work. In an ordered queue
    /// it does not, or the next messages would go out while this one is being worked on again.
    pub fn acknowledge(&mut self, settle: Settle, mut offsets: Vec<u64>) -> Result<(), Refusal> {
        if self.is_light_name(settle.topic) {
            return offsets.into_iter().try_for_each(|it| self.acknowledge_child(settle, it));
        }
        let Some(&first) = offsets.first() else { return Ok(()) };
        let (queue, progress) = self.leasing(settle, first)?;
        let leases = progress.leases.by_offset();
        for offset in &offsets {
            match leases.get(*offset) {
                None if Some(*offset) >= progress.examined() => {
                    return Err(Refusal::NoLease(*offset));
                }
                // One from before the first delivery is for a topic that has since been deleted.
                Some(lease)
                    if lease.pop_time != settle.pop_time
                        && (settle.ordered
                            || lease
                                .first_pop_time
                                .is_none_or(|first| settle.pop_time < first)) =>
                {
                    return Err(Refusal::StaleReceipt);
                }
                _ => {}
            }
        }
        offsets.retain(|offset| leases.contains(*offset));
        if !offsets.is_empty() {
            let unblocks = settle.ordered || leases.len() >= LEASES_MAX;
            self.settle((settle.group, settle.topic), queue, offsets, unblocks);
        }
        Ok(())
    }

    /// Hides a message for a new time from now. Returns the pop time and the invisible time of its
    /// new receipt.
    pub fn change_invisible_time(
        &mut self,
        settle: Settle,
        offset: u64,
        (invisible_for, hiding): (Millis, Hiding),
        now: Now,
    ) -> Result<(Millis, Millis), Refusal> {
        check_invisible_time(invisible_for)?;
        let deadline = now.time + invisible_for;
        if self.is_light_name(settle.topic) {
            let pop_time = self.hide_child(settle, offset, (deadline, hiding), now)?;
            return Ok((pop_time, deadline - pop_time));
        }
        let (queue, next, lease) = self.current_lease(settle, offset)?;
        // Clients keep the pop time of an ordered batch.
        let pop_time = if settle.ordered { lease.pop_time } else { now.time };
        let change = match hiding {
            Hiding::Unseen => {
                let messages = vec![(offset, lease.earlier_deliveries, lease.failures)];
                GroupChange::Leased(Leased { deadline, ..Leased::waiting(queue, next, messages) })
            }
            Hiding::Kept | Hiding::GivenBack => {
                let is_given_back =
                    (hiding == Hiding::GivenBack && self.state.has_level_2()).then_some(true);
                GroupChange::Extended { queue, offset, pop_time, deadline, is_given_back }
            }
        };
        self.log_for_group(settle.group, change);
        self.announce(Event::Released(queue));
        Ok((pop_time, deadline - pop_time))
    }

    /// The queue and offset at which the log has a message whose receipt is current.
    pub fn leased_message(&self, settle: Settle, offset: u64) -> Result<(QueueKey, u64), Refusal> {
        if self.is_light_name(settle.topic) {
            return Ok(self.current_child_lease(settle, offset)?.1.home);
        }
        let (queue, _, lease) = self.current_lease(settle, offset)?;
        Ok(lease.stand_in.unwrap_or((queue, offset)))
    }

    /// Makes a dead letter and ends its lease in one step, so that there is never a second.
    pub fn abandon(
        &mut self,
        settle: Settle,
        offset: u64,
        (id, failed): (OffsetId, &Message),
        now: Now,
    ) -> Result<(), Refusal> {
        if self.is_light_name(settle.topic) {
            return self.abandon_child(settle, offset, (id, failed), now);
        }
        let (queue, _, lease) = self.current_lease(settle, offset)?;
        // Clients that count attempts themselves do this after the last.
        let is_last = lease.failures >= self.group(settle.group)?.1.retries_max.max(1);
        let cause = if is_last { Cause::RetriesUsedUp } else { Cause::Rejected };
        let reconsume_times =
            failed.reconsume_times.saturating_add_unsigned(lease.earlier_deliveries);
        let failed = Message { reconsume_times, ..*failed };
        self.dead_letter((settle.group, Some(cause)), id, &failed, now)?;
        self.settle((settle.group, settle.topic), queue, vec![offset], true);
        Ok(())
    }

    pub(super) fn settle(
        &mut self,
        (group, topic): (&str, &str),
        queue: QueueKey,
        offsets: Vec<u64>,
        unblocks: bool,
    ) {
        self.log_for_group(group, GroupChange::Settled { queue, offsets });
        if unblocks {
            self.end_stalls(group, topic);
            self.announce(Event::Released(queue));
        }
    }

    /// With its queue, and that queue's next offset.
    fn current_lease(
        &self,
        settle: Settle,
        offset: u64,
    ) -> Result<(QueueKey, u64, Lease), Refusal> {
        let (queue, progress) = self.leasing(settle, offset)?;
        let lease = progress.leases.by_offset().get(offset).ok_or(Refusal::NoLease(offset))?;
        match lease.was_out() && lease.pop_time == settle.pop_time {
            true => Ok((queue, progress.next.unwrap_or(0), *lease)),
            false => Err(Refusal::StaleReceipt),
        }
    }

    fn leasing(&self, settle: Settle, offset: u64) -> Result<(QueueKey, &Progress), Refusal> {
        let queue = self.queue_range(settle.topic, settle.queue)?.queue;
        self.check_unsealed(queue.topic)?;
        Ok((queue, self.state.progress(settle.group, queue).ok_or(Refusal::NoLease(offset))?))
    }
}
