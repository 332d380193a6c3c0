//! Changing the number of a topic's queues, with nothing lost and nothing out of order.
//!
//! A queue that is cut off takes no more writes, and stays readable until it is drained. And since
//! keys move between queues, a *fence* makes ordered groups finish what came before the change
//! first. While producers disagree on the number, only the log's own order is known to be right.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::SocketAddr;

use apogee_store::{Message, Millis, Position, QueueKey, TopicId};

use crate::fronts::Span;
use crate::shifts::Shifting;
use crate::state::{Change, Fence, FenceEnd, Topic};
use crate::{Broker, Fronts, Now, Refusal, TopicSettings};

/// Classic producers refresh their routes every 30 s.
pub(crate) const LEARNING: Millis = 35_000;
/// Past this many, the oldest two become one.
const FENCES_MAX: usize = 8;
/// Producers past this many are taken not to have learnt.
const PRODUCERS_MAX: usize = 100_000;

/// The changes that are under way.
#[derive(Default)]
pub(crate) struct Resizes {
    open: BTreeMap<TopicId, OpenFence>,
    pub draining: BTreeSet<TopicId>,
    pub shifting: Shifting,
}

struct OpenFence {
    /// An uptime.
    closes: Millis,
    /// Past the last message whose producer may not have known of the change.
    until: Position,
    /// A producer that sends to this queue or a higher one has learnt.
    first_added: Option<u32>,
    learnt: HashSet<SocketAddr>,
}

impl OpenFence {
    fn new(fence: &Fence, until: Position, now: Now) -> Self {
        let first_added = fence.counts.filter(|(old, new)| old < new).map(|(old, _)| old);
        Self { closes: now.uptime + LEARNING, until, first_added, learnt: HashSet::new() }
    }
}

impl Resizes {
    #[inline]
    pub fn note_message(&mut self, position: Position, message: &Message) {
        let Some(open) = self.open.get_mut(&message.queue.topic) else { return };
        if open.first_added.is_none_or(|first| message.queue.queue < first) {
            if !open.learnt.contains(&message.born_host) {
                open.until = position + 1;
            }
        } else if open.learnt.len() < PRODUCERS_MAX {
            open.learnt.insert(message.born_host);
        }
    }
}

impl Broker {
    pub(crate) fn resize(
        &mut self,
        (id, name): (TopicId, &str),
        mut settings: TopicSettings,
        now: Now,
    ) -> Result<(), Refusal> {
        let old = self.topic_settings(name)?;
        let is_same = [old.read_queues, old.lasting_queues()].contains(&settings.read_queues);
        if !is_same || old.write_queues != settings.write_queues {
            self.check_resizable(self.topic(name)?.1)?;
        }
        let (counts, readable) = ((old.write_queues, settings.write_queues), old.read_queues);
        let needed = self.queues_in_use(id, settings.read_queues..readable);
        if needed > settings.read_queues {
            if !self.state.has_level_2() {
                return Err(Refusal::Forbidden(format!(
                    "queue {} of topic {name} has unread messages, and the format is held at level \
                     1; lower only the write queues for now",
                    needed - 1
                )));
            }
            settings.cut_to = Some(std::mem::replace(&mut settings.read_queues, needed));
            self.resizes.draining.insert(id);
        }
        self.log_topic(name, settings)?;
        if counts.0 != counts.1 && self.state.has_level_2() {
            self.raise_fence(id, counts, None, now);
        }
        Ok(())
    }

    /// Closes the fences of which all producers know, and drops the queues that are drained.
    pub fn finish_resizes(&mut self, now: Now) {
        self.close_shifts(now);
        let due = self.resizes.open.extract_if(.., |_, open| open.closes <= now.uptime);
        for (id, open) in due.collect::<Vec<_>>() {
            let Some(topic) = self.state.topics.get(&id) else { continue };
            let offsets = topic.queues.iter().map(|queue| queue.end).collect();
            let mut fences = topic.fences.clone();
            if let Some(last) = fences.last_mut() {
                last.end = Some(FenceEnd { position: open.until, offsets });
            }
            self.log(Change::Fenced { topic: id, fences });
        }
        for id in std::mem::take(&mut self.resizes.draining) {
            let Some(topic) = self.state.topics.get(&id) else { continue };
            let Topic { name, settings, .. } = &**topic;
            let Some(wanted) = settings.cut_to else { continue };
            if self.queues_in_use(id, wanted..settings.read_queues) > wanted {
                self.resizes.draining.insert(id);
            } else {
                let settings =
                    TopicSettings { read_queues: wanted, cut_to: None, ..settings.clone() };
                // It adds no queue, so nothing refuses it.
                let _ = self.log_topic(&name.clone(), settings);
            }
        }
    }

    /// Whom the last leader heard from is not known, so an open fence starts over.
    pub(crate) fn resume_resizes(&mut self, now: Now) {
        self.resume_shifts(now);
        let until = self.appended();
        for (id, topic) in &self.state.topics {
            let open = topic.fences.last().filter(|fence| fence.end.is_none());
            self.resizes.open.extend(open.map(|fence| (*id, OpenFence::new(fence, until, now))));
            self.resizes.draining.extend(topic.settings.cut_to.map(|_| *id));
        }
    }

    /// `None` if no fence and no shift is in the group's way.
    #[inline]
    pub(crate) fn fronts(&self, group: &str, id: TopicId, now: Now) -> Option<Fronts> {
        let topic = self.state.topics.get(&id).filter(|topic| self.may_hold_back(topic))?;
        let queues = (0..topic.settings.read_queues).zip(&topic.queues);
        let queues = queues.map(|(queue, range)| (QueueKey { topic: id, queue }, range));
        let is_behind = |end: &FenceEnd| {
            queues.clone().zip(&end.offsets).any(|((key, queue), end)| {
                self.committed_offset(group, key).unwrap_or(0).max(queue.min) < *end
            })
        };
        let ahead = topic.fences.iter().filter(|fence| fence.end.as_ref().is_none_or(is_behind));
        let spans = ahead.map(|Fence { from, counts, end }| {
            let open = || self.resizes.open.get(&id).map_or(Position::MAX, |open| open.until);
            let until = end.as_ref().map_or_else(open, |end| end.position);
            Span { positions: *from..until, counts: *counts }
        });
        let (spans, crossing) = (Vec::from_iter(spans), self.crossing(group, id));
        if crossing.is_some() {
            let mut offsets = self.unfinished(Some(group), id, now);
            offsets.retain(|(key, front)| self.range_of(*key).is_some_and(|it| *front < it.end));
            return Some(Fronts { offsets, spans, crossing });
        }
        let offsets = queues.filter_map(|(key, queue)| {
            let front = self.front(group, (key, &topic.name), now).max(queue.min);
            (front < queue.visible_end).then_some((key, front))
        });
        (!spans.is_empty()).then(|| Fronts { offsets: offsets.collect(), spans, crossing })
    }

    /// Whether an ordered group may have to wait for other queues.
    #[inline]
    pub(crate) fn may_hold_back(&self, topic: &Topic) -> bool {
        !topic.fences.is_empty() || self.may_have_shifts(topic)
    }

    /// A leased message with a key does not count, since its key is held back in every queue.
    pub(crate) fn front(&self, group: &str, (queue, topic): (QueueKey, &str), now: Now) -> u64 {
        let progress = self.state.progress(group, queue);
        let taken = match progress.filter(|progress| progress.is_popped) {
            _ if progress.is_some_and(|progress| progress.ledger.is_some()) => {
                Some(self.taken_by_present_cohorts(group, topic, queue, now))
            }
            Some(progress) => progress.next,
            None => self.committed_offset(group, queue),
        };
        progress
            .and_then(|it| it.leases.first_barrier())
            .unwrap_or(u64::MAX)
            .min(taken.unwrap_or(0))
    }

    /// With `since`, keys may have been in any queue from that position on.
    pub(crate) fn raise_fence(
        &mut self,
        id: TopicId,
        counts: (u32, u32),
        since: Option<Position>,
        now: Now,
    ) {
        let Some(topic) = self.state.topics.get(&id) else { return };
        let (mut fences, from) = (topic.fences.clone(), self.appended());
        let counts = Some(counts).filter(|(old, new)| *old > 0 && *new > 0);
        let mut fence = match fences.pop_if(|last| last.end.is_none()) {
            Some(open) => Fence { counts: None, ..open },
            None => Fence { from, counts, end: None },
        };
        fence.from = fence.from.min(since.unwrap_or(from));
        if fences.len() >= FENCES_MAX {
            let oldest = fences.remove(0);
            (fences[0].from, fences[0].counts) = (oldest.from.min(fences[0].from), None);
        }
        self.resizes.open.insert(id, OpenFence::new(&fence, from, now));
        fences.push(fence);
        self.log(Change::Fenced { topic: id, fences });
    }

    /// How many queues have to stay readable, at least `cut.start`. A message has been read once
    /// every group of its topic is past it, and there is such a group.
    fn queues_in_use(&self, id: TopicId, cut: std::ops::Range<u32>) -> u32 {
        let Some(topic) = self.state.topics.get(&id).filter(|_| !cut.is_empty()) else {
            return cut.start;
        };
        let mut groups: Vec<_> = self.readers(id, &topic.name).cloned().collect();
        groups.retain(|group| self.group(group).is_ok());
        let is_in_use = |number: &u32| {
            let key = QueueKey { topic: id, queue: *number };
            let Some(queue) = self.state.queue(key) else { return false };
            let is_behind = |group: &String| {
                let progress = self.state.progress(group, key);
                progress.is_some_and(|it| !it.leases.by_offset().is_empty())
                    || self.committed_offset(group, key).unwrap_or(0).max(queue.min) < queue.end
            };
            // The group of a broadcasting member that is stopped may be unknown here.
            let is_awaited = || {
                let mut bookmarks = self.bookmarks(id).filter(|(who, _)| who.queue == *number);
                bookmarks.any(|(_, it)| it.origin.is_some() || it.place < queue.end)
            };
            queue.min < queue.end && (groups.is_empty() || is_awaited())
                || groups.iter().any(is_behind)
        };
        cut.clone().rev().find(is_in_use).map_or(cut.start, |last| last + 1)
    }
}
