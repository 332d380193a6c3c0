//! How a group got past the offsets of a queue, so that a journey can tell consumed from skipped.
//!
//! Nothing but journeys reads this. It follows from the changes that move the group, each taken to
//! happen at the group's last [date](GroupChange::Dated).

use std::ops::Range;

use apogee_store::{Millis, QueueKey, TopicId};
use minicbor::{Decode, Encode};

use super::{Group, GroupChange, Ledger, Progress, Slot, Topic, accepts};
use crate::offsets::queues_of;

/// Beyond this, neighbours that were read are joined, which only blurs their times. If there are
/// none, the oldest is forgotten.
const STRETCHES_MAX: usize = 16;
/// Of the leases that a seek drops. More runs than this become one stretch that is in doubt.
const RUNS_MAX: usize = 4;
const LEASES_SEEN_MAX: usize = 256;

#[derive(Clone, Default, Encode, Decode)]
pub(crate) struct Past {
    /// Below this, something may have happened that no stretch tells.
    #[n(0)]
    pub known_from: u64,
    /// Oldest first.
    #[n(1)]
    pub stretches: Vec<Stretch>,
}

#[derive(Clone, Copy, Encode, Decode)]
#[rustfmt::skip]
pub(crate) struct Stretch {
    #[n(0)] pub start: u64,
    #[n(1)] pub end: u64,
    #[n(2)] pub how: How,
    #[n(3)] pub since: Millis,
    #[n(4)] pub until: Millis,
}

#[derive(Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[rustfmt::skip]
pub(crate) enum How {
    /// All that the want with this mark takes is done. No mark means every message.
    #[n(0)] Read(#[n(0)] Option<u32>),
    #[n(1)] Started,
    #[n(2)] Sought,
    #[n(3)] Expired,
    /// The members that had this want stayed away.
    #[n(4)] GivenUp(#[n(0)] u32),
    /// They were out on leases, which a seek has dropped.
    #[n(5)] Withdrawn,
    /// Some of them were.
    #[n(6)] PartlyWithdrawn,
}

impl Past {
    fn add(&mut self, offsets: Range<u64>, how: How, time: Millis) {
        if offsets.is_empty() {
            return;
        }
        let (start, end) = (offsets.start, offsets.end);
        self.stretches.push(Stretch { start, end, how, since: time, until: time });
        let last = self.stretches.len() - 1;
        if let Some(earlier) = self.forerunner(last).filter(|it| self.stretches[*it].until == time)
        {
            self.join(earlier, last);
        } else if self.stretches.len() > STRETCHES_MAX {
            self.thin(time);
        }
    }

    /// The stretch that this one goes on from, with nothing but reading between them.
    fn forerunner(&self, index: usize) -> Option<usize> {
        let Stretch { start, how, .. } = self.stretches[index];
        let is_read = |how| matches!(how, How::Read(_));
        let mut earlier = self.stretches[..index].iter();
        let found = earlier.rposition(|it| it.how == how || !is_read(it.how))?;
        let it = self.stretches[found];
        ((is_read(how) || how == How::Expired) && it.how == how && it.end == start).then_some(found)
    }

    fn join(&mut self, earlier: usize, later: usize) {
        let Stretch { end, until, .. } = self.stretches.remove(later);
        self.stretches[earlier] = Stretch { end, until, ..self.stretches[earlier] };
    }

    /// Joins the pair that is shortest for its age, so recent times stay sharp.
    fn thin(&mut self, time: Millis) {
        let pairs = (0..self.stretches.len()).filter_map(|it| Some((self.forerunner(it)?, it)));
        let blur = |&(earlier, later): &(usize, usize)| {
            let (since, until) = (self.stretches[earlier].since, self.stretches[later].until);
            until.abs_diff(since).saturating_mul(1024) / time.abs_diff(since).max(1)
        };
        match pairs.min_by_key(blur) {
            Some((earlier, later)) => self.join(earlier, later),
            None => self.known_from = self.known_from.max(self.stretches.remove(0).end),
        }
    }
}

/// Where a group stood in a queue before a change that may move it.
pub(super) struct Departure {
    pub queue: QueueKey,
    next: Option<u64>,
    ledger: Option<Ledger>,
    /// `None` if it reads its way forward.
    jump: Option<How>,
    withdrawn: Vec<(Range<u64>, How)>,
}

impl Progress {
    fn withdrawn_below(&self, end: u64) -> Vec<(Range<u64>, How)> {
        let mut offsets = self.leases.by_offset().range(..end).map(|(offset, _)| offset);
        let mut runs = Vec::<(Range<u64>, How)>::new();
        for offset in offsets.by_ref().take(LEASES_SEEN_MAX) {
            match runs.last_mut() {
                Some((run, _)) if run.end == offset => run.end += 1,
                _ => runs.push((offset..offset + 1, How::Withdrawn)),
            }
        }
        match (runs.first(), offsets.next_back()) {
            (_, None) if runs.len() <= RUNS_MAX => runs,
            (first, last) => {
                let end = last.map(|it| it + 1).or(runs.last().map(|it| it.0.end)).unwrap_or(0);
                vec![(first.map_or(0, |it| it.0.start)..end, How::PartlyWithdrawn)]
            }
        }
    }
}

impl Group {
    pub(super) fn departures(&self, change: &GroupChange) -> Vec<Departure> {
        let departure = |queue: QueueKey, jump: Option<(How, u64)>| {
            let progress = self.progress(queue);
            let withdrawn = progress.zip(jump).map(|(it, (_, to))| it.withdrawn_below(to));
            Departure {
                queue,
                next: progress.and_then(|it| it.next),
                ledger: progress.and_then(|it| it.ledger.clone()),
                jump: jump.map(|(how, _)| how),
                withdrawn: withdrawn.unwrap_or_default(),
            }
        };
        let (offsets, jump) = match change {
            _ if self.date.is_none() => return Vec::new(),
            GroupChange::Leased(leased) => return vec![departure(leased.queue, None)],
            GroupChange::Divided { queue, .. } => return vec![departure(*queue, None)],
            GroupChange::Offsets { offsets } => (offsets, None),
            GroupChange::Moved { offsets, is_start: true } => (offsets, Some(How::Started)),
            GroupChange::Moved { offsets, .. } | GroupChange::Reset { offsets } => {
                (offsets, Some(How::Sought))
            }
            _ => return Vec::new(),
        };
        offsets.iter().map(|(queue, to)| departure(*queue, jump.map(|how| (how, *to)))).collect()
    }

    /// Once the change is applied.
    pub(super) fn arrive(&mut self, from: Departure, topic: &Topic) {
        let Some((time, progress)) = self.date.zip(self.progress.get_mut(&from.queue)) else {
            return;
        };
        let Progress { next: Some(next), ledger, past, .. } = &mut **progress else { return };
        if *next == 0 && ledger.is_none() && from.next.unwrap_or(0) == 0 {
            return;
        }
        // Nothing tells where a consumer began that reports an offset before it has a place.
        let before = from.next.unwrap_or(if from.jump.is_some() { 0 } else { *next });
        let past =
            past.get_or_insert_with(|| Past { known_from: before, ..Past::default() }.into());
        if let Some(how) = from.jump {
            from.withdrawn.into_iter().for_each(|(offsets, how)| past.add(offsets, how, time));
            return past.add(before..*next, how, time);
        }
        let min = topic.queues.get(from.queue.queue as usize).map_or(0, |queue| queue.min);
        past.add(before..min.min(*next), How::Expired, time);
        let (start, reading) = (before.max(min), self.readings.get(&topic.name));
        let mut wants = reading.into_iter().flat_map(|reading| reading.awaited()).peekable();
        if wants.peek().is_none() {
            past.add(start..*next, How::Read(None), time);
        }
        for (slot, want) in wants {
            let offsets = start.max(floor(&from.ledger, slot))..floor(ledger, slot).max(*next);
            past.add(offsets, How::Read(Some(want.mark())), time);
        }
    }

    /// For a want that is being retired: whatever still waited for it is given up.
    pub(super) fn give_up(&mut self, (id, topic): (TopicId, &Topic), slot: Slot, mark: u32) {
        let Some(time) = self.date else { return };
        for queue in Vec::from_iter(self.progress.range(queues_of(id)).map(|(queue, _)| *queue)) {
            let end = topic.queues.get(queue.queue as usize).map_or(0, |queue| queue.end);
            if let Some(progress) = self.progress.get_mut(&queue)
                && let Progress { next: Some(next), ledger, past, .. } = &mut **progress
                && let start = floor(ledger, slot).max(*next)
                && start < end
            {
                past.get_or_insert_with(|| Past { known_from: *next, ..Past::default() }.into())
                    .add(start..end, How::GivenUp(mark), time);
            }
        }
    }
}

fn floor(ledger: &Option<Ledger>, slot: Slot) -> u64 {
    ledger.as_ref().map_or(0, |ledger| ledger.floor(accepts(slot)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_past_stays_short_whole_and_sharp_at_its_end() {
        let (mut past, read) = (Past::default(), How::Read(None));
        past.add(0..10, How::Started, 0);
        for second in 10..100_000 {
            past.add(second..second + 1, read, second as Millis * 1000);
        }
        assert_eq!((past.stretches.len(), past.known_from), (STRETCHES_MAX, 0));
        assert!(past.stretches[0].how == How::Started);
        assert!(past.stretches.windows(2).all(|pair| pair[0].end == pair[1].start));
        for it in &past.stretches[1..] {
            assert_eq!(
                (it.since, it.until),
                (it.start as Millis * 1000, it.end as Millis * 1000 - 1000)
            );
        }
        assert_eq!(past.stretches[STRETCHES_MAX - 1].start, 99_999);
    }

    #[test]
    fn what_is_forgotten_is_not_claimed_to_be_known() {
        let mut past = Past::default();
        (0..20).for_each(|step| past.add(step * 10..step * 10 + 10, How::Sought, step as Millis));
        assert_eq!((past.known_from, past.stretches[0].start), (40, 40));
    }
}
