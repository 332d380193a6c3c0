use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use apogee_filter::{Filter, FilterError};
use apogee_store::{Millis, QueueKey, TopicId};
use minicbor::{Decode, Encode};

use super::redriven::Redriven;
use super::{GroupChange, Progress, Reading};
use crate::Backoff;
use crate::offsets::queues_of;
use crate::pages::{Page, SortedMap};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct GroupSettings {
    #[n(0)]
    pub may_consume: bool,
    #[n(1)]
    pub may_broadcast: bool,
    #[n(2)]
    pub orderly: bool,
    #[n(3)]
    pub notify_of_members: bool,
    #[n(4)]
    pub retry_queues: u32,
    #[n(5)]
    pub retries_max: u32,
    #[n(6)]
    pub attributes: BTreeMap<String, String>,
    #[n(7)]
    pub backoff: Option<Backoff>,
    /// The topics that it may not read. Absent if none.
    #[n(10)]
    pub bans: Option<BTreeSet<String>>,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            may_consume: true,
            may_broadcast: true,
            orderly: false,
            notify_of_members: true,
            retry_queues: 1,
            retries_max: 16,
            attributes: BTreeMap::new(),
            backoff: None,
            bans: None,
        }
    }
}

/// A group's push consumers pop this topic rather than pull it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct PopMode {
    /// With how many other members each one shares its queues. Zero means with all.
    #[n(0)]
    pub share: u32,
}

#[derive(Clone, Encode, Decode)]
pub(crate) struct Subscription {
    #[n(0)]
    pub expression_type: String,
    #[n(1)]
    pub expression: String,
    /// When the client made it.
    #[n(2)]
    pub version: Millis,
    #[cbor(skip)]
    pub filter: OnceLock<Result<Filter, FilterError>>,
}

impl Subscription {
    pub fn new(expression_type: &str, expression: &str, version: Millis) -> Self {
        let (expression_type, expression) = (expression_type.into(), expression.into());
        Self { expression_type, expression, version, filter: OnceLock::new() }
    }

    pub fn bytes(&self) -> usize {
        self.expression_type.len() + self.expression.len()
    }

    pub fn filter(&self) -> Result<Filter, FilterError> {
        self.filter.get_or_init(|| Filter::parse(&self.expression_type, &self.expression)).clone()
    }
}

#[derive(Clone, Default, Encode, Decode)]
pub(crate) struct Group {
    /// `None` for a deleted group whose offsets were kept.
    #[n(0)]
    pub settings: Option<GroupSettings>,
    /// By topic name, since a consumer may subscribe before the topic exists.
    #[n(1)]
    pub subscriptions: Page<BTreeMap<String, Subscription>>,
    #[n(2)]
    pub broadcast: bool,
    #[n(3)]
    pub pop_modes: Page<BTreeMap<String, PopMode>>,
    #[cbor(n(4), with = "crate::pages::map")]
    pub progress: SortedMap<QueueKey, Page<Progress>>,
    /// How many messages have expired that the group had not consumed.
    #[n(5)]
    pub expired_unconsumed: u64,
    #[n(6)]
    #[cbor(default)]
    pub redriven: Page<Redriven>,
    /// By topic name.
    #[cbor(n(7), default, with = "crate::pages::map")]
    pub readings: SortedMap<String, Page<Reading>>,
    /// How many messages were given up because their members stayed away, and when the last was.
    #[n(8)]
    pub passed_over: Option<(u64, Millis)>,
    /// When it was last seen in use, if its first consumer created it.
    #[n(9)]
    pub used: Option<Millis>,
    /// Since then.
    #[cbor(skip)]
    pub has_changed: bool,
    /// When a message that it wanted last expired, and in which topic.
    #[n(10)]
    pub missed: Option<(Millis, String)>,
    #[n(11)]
    pub creator: Option<String>,
    /// Of its latest changes. Only a group that has one keeps a past.
    #[n(12)]
    pub date: Option<Millis>,
}

impl Group {
    #[inline]
    pub fn progress(&self, queue: QueueKey) -> Option<&Progress> {
        self.progress.get(&queue).map(|progress| &**progress)
    }

    #[inline]
    pub fn reading(&self, topic: &str) -> Option<&Reading> {
        self.readings.get(topic).map(|reading| &**reading)
    }

    pub fn has_place_in(&self, topic: TopicId) -> bool {
        self.progress.range(queues_of(topic)).next().is_some()
    }

    /// The topics in which it has a place. This takes a step for each, however many queues they have.
    pub fn placed_topics(&self) -> impl Iterator<Item = TopicId> {
        let first_from = |id: u32| {
            let rest = self.progress.range(QueueKey { topic: TopicId(id), queue: 0 }..);
            rest.map(|(queue, _)| queue.topic).next()
        };
        std::iter::successors(first_from(0), move |topic| first_from(topic.0.checked_add(1)?))
    }

    pub fn filter_bytes(&self, topic: &str) -> usize {
        let wants = self.reading(topic).into_iter().flat_map(|reading| reading.wants.values());
        wants
            .map(|want| want.bytes())
            .chain(self.subscriptions.get(topic).map(|it| it.bytes()))
            .sum()
    }

    /// Adds to `placed` the topic of each queue in which the group gets its first place.
    pub(super) fn apply(&mut self, change: GroupChange, placed: &mut Vec<TopicId>) {
        self.has_changed = true;
        match change {
            GroupChange::Subscribed { subscriptions, broadcast } => {
                (self.subscriptions, self.broadcast) = (subscriptions.into(), broadcast);
            }
            GroupChange::Offsets { offsets } | GroupChange::Moved { offsets, .. } => {
                self.set_offsets(offsets, false, placed)
            }
            GroupChange::Dated { time } => self.date = Some(time),
            GroupChange::Reset { offsets } => self.set_offsets(offsets, true, placed),
            GroupChange::ResetAnnounced { queue } => self.at(queue, placed).reset_pending = false,
            GroupChange::Locked { queues, owner, cohort } => {
                queues
                    .into_iter()
                    .for_each(|queue| self.at(queue, placed).set_lock(cohort, owner.clone()));
            }
            GroupChange::Mode { topic, mode: Some(mode) } => _ = self.pop_modes.insert(topic, mode),
            GroupChange::Mode { topic, mode: None } => _ = self.pop_modes.remove(&topic),
            GroupChange::Leased(leased) => self.at(leased.queue, placed).lend(leased),
            GroupChange::Redriven { queue, offset, min } => self.redriven.add(queue, offset, min),
            GroupChange::Settled { queue, offsets } => {
                let leases = &mut self.at(queue, placed).leases;
                offsets.into_iter().for_each(|offset| _ = leases.remove(offset));
            }
            GroupChange::Extended { queue, offset, pop_time, deadline, is_given_back } => {
                // Level 1 has neither dates nor this field.
                let was_extended = self.date.map(|_| true);
                self.at(queue, placed).extend(
                    offset,
                    (pop_time, deadline),
                    (was_extended, is_given_back),
                );
            }
            GroupChange::Started { topic, time, is_whole } => {
                let reading = &mut **self.readings.entry(topic).or_default();
                (reading.start, reading.is_whole) = (Some(time), is_whole);
            }
            GroupChange::Cleared { topic, time } => {
                self.readings.get_mut(&topic).into_iter().for_each(|it| it.cleared = time);
            }
            GroupChange::Used { time } => (self.used, self.has_changed) = (Some(time), false),
            GroupChange::Wanted { topic, slot, want } => {
                let reading = self.readings.entry(topic).or_default();
                match want {
                    Some(want) => _ = reading.wants.insert(slot, want),
                    None => reading.free(slot),
                }
            }
            GroupChange::Divided { queue, next, ledger } => {
                let progress = self.at(queue, placed);
                (progress.next, progress.ledger) = (Some(next), ledger);
                progress.reset_pending = false;
            }
            GroupChange::Placed { queue, mut progress } => {
                progress.rebuild_index();
                *self.at(queue, placed) = progress;
            }
            GroupChange::Marked { queue, start, end } => self.redriven.mark(queue, start..end),
            GroupChange::PassedOver { count, time } => {
                let before = self.passed_over.map_or(0, |(count, _)| count);
                self.passed_over = Some((before.saturating_add(count), time));
            }
        }
    }

    fn set_offsets(
        &mut self,
        offsets: BTreeMap<QueueKey, u64>,
        is_reset: bool,
        placed: &mut Vec<TopicId>,
    ) {
        offsets
            .into_iter()
            .for_each(|(queue, offset)| self.at(queue, placed).set_offset(offset, is_reset));
    }

    fn at(&mut self, queue: QueueKey, placed: &mut Vec<TopicId>) -> &mut Progress {
        self.progress.entry(queue).or_insert_with(|| {
            placed.push(queue.topic);
            Page::default()
        })
    }
}
