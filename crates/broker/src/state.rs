//! What the log builds. Its encoding is the content of a checkpoint, and so part of the format:
//! field numbers are never reused, and new fields are optional.
//!
//! Applying an entry is deterministic. It never refuses, and reads no clock and no setting.

mod attendance;
mod change;
mod cluster;
mod decree_text;
mod fence;
mod group;
mod groups;
mod holdings;
mod horizon;
mod leases;
mod ledger;
pub(crate) mod lite;
mod past;
mod progress;
mod recalls;
mod recent;
mod redriven;
mod repaired;
mod sends;
mod shifts;
mod spilled;
mod succession;
mod topic;
mod want;

use std::collections::BTreeSet;

use apogee_protocol::property;
use apogee_store::{
    Entry, Message, Millis, Origin, Placement, Position, QueueKey, Replay, TimerKey, TopicId,
};
use minicbor::{Decode, Encode};

use crate::access::{Kind, Users};
use crate::pages::{Page, SortedMap, SortedSet, Table};
use crate::trail::TRAIL_TOPIC;
pub(crate) use attendance::{Attendee, Places};
pub(crate) use change::{Change, GroupChange, Leased};
pub use cluster::{Charter, Filed, Json, Shipment};
pub use decree_text::DecreeText;
pub(crate) use fence::{Fence, FenceEnd};
pub(crate) use group::{Group, Subscription};
pub use group::{GroupSettings, PopMode};
pub use horizon::Horizon;
pub use leases::{Key, key_of};
pub(crate) use leases::{Lease, Leases, NO_KEY, attempt_of};
pub(crate) use ledger::{Ledger, Share};
pub(crate) use past::{How, Past};
pub(crate) use progress::{Lock, Progress};
pub use recalls::Recall;
pub use recent::Stored;
pub(crate) use recent::{Fingerprint, Window, fingerprint, fingerprint_as};
pub(crate) use repaired::{Holes, Repaired};
pub(crate) use shifts::{Shift, Shifts};
pub(crate) use succession::Legacy;
pub use succession::{Bequest, Bookmark, Listener, Stage};
pub use topic::TopicSettings;
pub(crate) use topic::{Limits, Queue, Topic};
pub(crate) use want::{
    EVERY_ASK, Logged, Reading, Selection, Slot, WANTS_MAX, Want, Wishes, accepts, asks,
};

/// Cloning it copies only pointers.
#[derive(Clone, Default, Encode, Decode)]
pub struct State {
    #[cbor(n(0), with = "crate::pages::map")]
    pub(crate) topics: Table<TopicId, Page<Topic>>,
    #[n(1)]
    pub(crate) next_topic_id: TopicId,
    /// Of the whole broker, if an operator has set it.
    #[n(8)]
    pub(crate) permission: Option<u32>,
    #[cbor(n(2), with = "crate::pages::map")]
    pub(crate) groups: SortedMap<String, Page<Group>>,
    #[n(3)]
    pub(crate) lanes: Vec<Lane>,
    #[cbor(n(4), with = "crate::pages::map")]
    pub(crate) halves: SortedMap<Position, Page<Half>>,
    #[n(5)]
    pub(crate) next_half_sequence: u64,
    /// What an import or the last repair left, so that it is not taken for new damage.
    #[n(6)]
    pub(crate) holes: Option<Page<Holes>>,
    #[n(7)]
    pub(crate) users: Page<Users>,
    /// The name that clients know an imported log by.
    #[n(9)]
    pub(crate) broker_name: Option<String>,
    /// Absent at level 1.
    #[n(10)]
    pub(crate) format_level: Option<u32>,
    /// Timers that a cursor has passed because their messages could not be read. Absent if none.
    #[n(11)]
    pub(crate) deferred: Option<BTreeSet<TimerKey>>,
    #[n(12)]
    pub(crate) cluster: Option<Page<cluster::Cluster>>,
    /// Absent unless an operator has to release it.
    #[n(13)]
    pub(crate) holds_expiry: Option<bool>,
    #[n(14)]
    pub(crate) horizon: Option<Page<Horizon>>,
    /// Absent until there is a light queue.
    #[n(15)]
    pub(crate) families: Option<lite::Families>,
    /// Absent until somebody broadcasts.
    #[n(16)]
    pub(crate) attendance: Option<attendance::Attendance>,
    #[cbor(skip)]
    pub(crate) lite: lite::Derived,
    /// The roll says that this broker is closing or retired.
    #[cbor(skip)]
    pub(crate) is_closed: bool,
    /// The topics that have a retention of their own.
    #[cbor(skip)]
    pub(crate) retentions: SortedSet<(Millis, TopicId)>,
    /// The topics that have limits.
    #[cbor(skip)]
    pub(crate) limited: SortedSet<TopicId>,
    /// Counts the entries that expired messages.
    #[cbor(skip)]
    pub(crate) expiries: u64,
    #[cbor(skip)]
    pub(crate) holdings: holdings::Holdings,
    /// The topic of the audit trail. It is not in `topic_ids`, so no request can name it.
    #[cbor(skip)]
    pub(crate) trail: Option<TopicId>,
    #[cbor(skip)]
    pub(crate) topic_ids: imbl::HashMap<String, TopicId>,
    #[cbor(skip)]
    pub(crate) queue_count: usize,
    #[cbor(skip)]
    pub(crate) directory: groups::Directory,
    #[cbor(skip)]
    pub(crate) halves_by_topic: SortedSet<(TopicId, Position)>,
    /// Counts changes to the set of topics or of groups, for those who list them in pages.
    #[cbor(skip)]
    pub(crate) listings: u64,
    /// Counts the deleted topics that had messages.
    #[cbor(skip)]
    pub(crate) deletions: u64,
}

/// A sequence of timers that fire in order, so that one cursor tells the fired from the pending.
///
/// A timer that is due before a lane's cursor cannot join that lane. That happens only after the
/// clock has jumped back, and opens another lane.
#[derive(Clone, Copy, Encode, Decode)]
pub(crate) struct Lane {
    #[n(0)]
    pub cursor: TimerKey,
    /// Counts cancelled timers until the cursor passes them.
    #[n(1)]
    pub pending: u64,
}

/// An undecided transaction.
#[derive(Clone, Encode, Decode)]
pub(crate) struct Half {
    #[n(0)]
    pub topic: TopicId,
    #[n(1)]
    pub group: String,
    #[n(2)]
    pub sequence: u64,
    #[n(3)]
    pub store_time: Millis,
    /// How long the producer asked to be left unchecked.
    #[n(4)]
    pub immunity: Millis,
    /// How many checks were answered with "unknown".
    #[n(5)]
    pub checks: u32,
    /// It ran out of checks, and waits for an operator.
    #[n(6)]
    pub parked: bool,
}

impl State {
    #[inline]
    pub fn format_level(&self) -> u32 {
        self.format_level.unwrap_or(1)
    }

    /// Whether the log may hold starts, cohorts, order keys, fences and leases that outlive expiry.
    #[inline]
    pub(crate) fn has_level_2(&self) -> bool {
        self.format_level() >= 2
    }

    #[inline]
    pub(crate) fn topic(&self, name: &str) -> Option<(TopicId, &Topic)> {
        let id = *self.topic_ids.get(name)?;
        Some((id, self.topics.get(&id)?))
    }

    pub(crate) fn queue(&self, key: QueueKey) -> Option<&Queue> {
        self.topics.get(&key.topic)?.queues.get(key.queue as usize)
    }

    #[inline]
    pub(crate) fn queue_mut(&mut self, key: QueueKey) -> Option<&mut Queue> {
        self.topics.get_mut(&key.topic)?.queues.get_mut(key.queue as usize)
    }

    pub(crate) fn progress(&self, group: &str, queue: QueueKey) -> Option<&Progress> {
        self.groups.get(group)?.progress(queue)
    }

    pub(crate) fn apply_message(&mut self, position: Position, message: &Message) {
        match message.origin {
            Origin::Timer(timer) => self.pass_timer(timer),
            Origin::Half(half) => _ = self.remove_half(half),
            Origin::Producer | Origin::Copy(_) => {}
        }
        match message.placement {
            Placement::Queued { .. } => {}
            Placement::Scheduled { lane, .. } => self.lane_mut(lane).pending += 1,
            Placement::Half { sequence } => self.add_half(position, sequence, message),
        }
        if let Some(queues) = message.light_queues()
            && !self.is_hidden(message.queue)
        {
            self.apply_dispatch((position, message), queues);
        }
        if let Some(topic) = self.topics.get_mut(&message.queue.topic) {
            topic.apply_message(position, message);
            if self.cluster.is_some()
                && matches!(message.origin, Origin::Producer | Origin::Copy(_))
            {
                topic.last_fed = topic.last_fed.max(Some(message.store_time));
            }
        }
    }

    pub(crate) fn apply_change(&mut self, change: Change) {
        match change {
            Change::TopicPut { id, name, settings } => self.put_topic(id, name, settings),
            Change::TopicDeleted { id } => self.delete_topic(id),
            Change::Siblings { topic, siblings } => {
                if let Some(topic) = self.topics.get_mut(&topic) {
                    topic.siblings = siblings;
                }
            }
            Change::PermissionSet { permission } => self.permission = Some(permission),
            Change::GroupPut { name, settings } => self.put_group(name, settings),
            Change::GroupDeleted { name, keep_offsets } => self.delete_group(name, keep_offsets),
            Change::Group { name, change } => self.change_group(&name, change),
            Change::TimerSkipped { timer } => self.pass_timer(timer),
            Change::TimerDeferred { timer } => {
                self.pass_timer(timer);
                self.deferred.get_or_insert_default().insert(timer);
            }
            Change::RolledBack { half } => {
                if let Some(topic) = self.remove_half(half) {
                    self.forget(topic, half);
                }
            }
            Change::Forgotten { topic, position } => self.forget(topic, position),
            Change::Recalled { topic, recall } => {
                if let Some(topic) = self.topics.get_mut(&topic)
                    && let Some(window) = topic.settings.deduplication
                {
                    topic.recent.note_recall(window, recall);
                }
            }
            Change::Checked { half } => self.change_half(half, |half| half.checks += 1),
            Change::Parked { half } => self.change_half(half, |half| half.parked = true),
            Change::Resumed { half } => {
                self.change_half(half, |half| (half.checks, half.parked) = (0, false))
            }
            Change::Expired { min_offsets, time } => self.expire(&min_offsets, time),
            Change::ExpiryHeld { holds } => self.holds_expiry = holds.then_some(true),
            Change::Stamped { .. } => {}
            Change::Claimed { token, known } => self.horizon_mut().claim(token, known),
            Change::Disowned => self.horizon_mut().claims.clear(),
            Change::Uploaded { url, end, time } => {
                let horizon = self.horizon_mut();
                (horizon.url, horizon.uploaded, horizon.upload_time) = (url, end, time);
            }
            Change::Offloaded { end, time, floors } => self.offload(end, time, floors),
            Change::Repaired(repaired) => self.apply_repair(repaired),
            Change::CreatedBy { kind, name, user } => self.set_creator(kind, &name, user),
            Change::UserPut(user) => self.users.put(user),
            Change::UserDeleted { name } => drop(self.users.0.remove(&name)),
            Change::Fenced { topic, fences } => {
                self.topics.entry(topic).and_modify(|topic| topic.fences = fences);
            }
            Change::Shifted { topic, shifts } => {
                self.topics.entry(topic).and_modify(|topic| topic.shifts = shifts.map(Box::new));
            }
            Change::Chartered { charter } => self.change_charter(|own| *own = charter),
            Change::Enrolled { roll, version } => self.change_charter(|own| {
                own.iter_mut().for_each(|it| (it.roll, it.version) = (roll.clone(), version));
            }),
            Change::Decreed { number, filed, floor } => {
                if let Some(charter) = &mut self.cluster_mut().charter {
                    charter.file(number, filed, floor);
                }
            }
            Change::ValueSet { value } => {
                std::sync::Arc::make_mut(&mut self.cluster_mut().values.0).merge(value.0);
            }
            Change::Bequeathed { topic, bequest } => {
                self.topics.entry(topic).and_modify(|topic| topic.bequest = bequest.map(Box::new));
            }
            Change::Inherited { topic, legacy } => self.set_legacy(topic, legacy),
            Change::Listened { topic, places } => self.set_bookmarks(topic, places),
            Change::Attended { member, places } => self.attend(member, places),
            Change::Skipped { queue, to } => self.skip_offsets(queue, to),
            Change::Shipping { shipment } => {
                if let Some(done) = std::mem::replace(&mut self.cluster_mut().shipment, shipment) {
                    self.cluster_mut().shipped_timers += done.timers.len() as u64;
                    done.halves.into_iter().for_each(|half| _ = self.remove_half(half));
                }
            }
            Change::Received { from, number } => {
                self.cluster_mut().receipts.insert(from, number);
            }
            Change::ChildStep(step) => self.apply_step(*step),
            Change::ChildrenCut { family, cuts, time, spared } => {
                self.apply_cuts(family, cuts, &spared, time)
            }
            Change::ChildInherited { family, child, row } => self.adopt(family, child, row),
            Change::ChildGrafted { family, child, grafts } => {
                self.apply_grafts(family, child, grafts)
            }
            Change::ChildMerged { family, child, namesake, time } => {
                self.apply_merge(family, child, *namesake, time)
            }
            Change::FormatRaised { level } => {
                self.format_level = Some(level);
                self.topics.iter_mut().for_each(|(_, topic)| topic.follow_format(level));
            }
        }
    }

    fn put_topic(&mut self, id: TopicId, name: String, settings: TopicSettings) {
        self.next_topic_id = self.next_topic_id.max(TopicId(id.0 + 1));
        if name == TRAIL_TOPIC {
            self.trail = Some(id);
        } else {
            self.listings += u64::from(self.topic_ids.insert(name.clone(), id).is_none());
        }
        let level = self.format_level();
        let topic =
            self.topics.entry(id).or_insert_with(|| Topic { name, ..Topic::default() }.into());
        self.queue_count -= topic.queues.len();
        self.retentions.remove(&(topic.settings.retention.unwrap_or(0), id));
        self.retentions.extend(settings.retention.map(|retention| (retention, id)));
        self.limited.remove(&id);
        self.limited.extend(settings.limits.as_ref().map(|_| id));
        topic.configure(settings);
        topic.follow_format(level);
        self.queue_count += topic.queues.len();
    }

    fn delete_topic(&mut self, id: TopicId) {
        let Some(topic) = self.topics.remove(&id) else { return };
        self.topic_ids.remove(&topic.name);
        self.holdings.add(topic.creator.as_ref(), Kind::Topic, -1);
        self.queue_count -= topic.queues.len();
        self.retentions.remove(&(topic.settings.retention.unwrap_or(0), id));
        self.limited.remove(&id);
        self.listings += 1;
        self.deletions += u64::from(topic.queues.iter().any(|queue| queue.min < queue.end));
        let halves = self.halves_by_topic.range((id, 0)..=(id, Position::MAX));
        for half in halves.map(|(_, half)| *half).collect::<Vec<_>>() {
            self.remove_half(half);
        }
        if let Some(horizon) = &mut self.horizon {
            crate::pages::remove_range(&mut horizon.floors, crate::offsets::queues_of(id));
        }
        self.discard_family(id);
        self.dismiss_attendees(id);
        self.dismiss_readers(id, &topic.name);
    }

    /// Returns its topic.
    fn remove_half(&mut self, position: Position) -> Option<TopicId> {
        let topic = self.halves.remove(&position)?.topic;
        self.halves_by_topic.remove(&(topic, position));
        Some(topic)
    }

    fn lane_mut(&mut self, lane: u32) -> &mut Lane {
        for lane in self.lanes.len() as u32..=lane {
            self.lanes.push(Lane { cursor: TimerKey { lane, ..TimerKey::default() }, pending: 0 });
        }
        &mut self.lanes[lane as usize]
    }

    fn pass_timer(&mut self, timer: TimerKey) {
        if self.deferred.as_mut().is_some_and(|deferred| deferred.remove(&timer)) {
            self.deferred.take_if(|deferred| deferred.is_empty());
            return;
        }
        let lane = self.lane_mut(timer.lane);
        // It lies behind the cursor if the entry that deferred it was lost to a repair.
        *lane = Lane { cursor: timer.max(lane.cursor), pending: lane.pending.saturating_sub(1) };
    }

    fn add_half(&mut self, position: Position, sequence: u64, message: &Message) {
        let immunity = message.properties.get(property::CHECK_IMMUNITY_SECONDS);
        let half = Half {
            topic: message.queue.topic,
            group: message.properties.get(property::PRODUCER_GROUP).unwrap_or_default().into(),
            sequence,
            store_time: message.store_time,
            immunity: immunity
                .and_then(|seconds| seconds.parse::<u32>().ok())
                .map_or(0, Millis::from)
                * 1000,
            checks: 0,
            parked: false,
        };
        self.halves_by_topic.insert((half.topic, position));
        self.halves.insert(position, half.into());
        self.next_half_sequence = sequence + 1;
    }

    fn forget(&mut self, topic: TopicId, position: Position) {
        if let Some(topic) = self.topics.get_mut(&topic) {
            topic.recent.forget(position);
        }
    }

    fn change_half(&mut self, position: Position, change: fn(&mut Half)) {
        self.halves.get_mut(&position).into_iter().for_each(|half| change(half));
    }
}

impl Replay for State {
    fn restore(&mut self, checkpoint: &[u8]) -> Result<(), String> {
        *self = minicbor::decode(checkpoint).map_err(|error| format!("a checkpoint ({error})"))?;
        for (id, topic) in self.topics.iter_mut() {
            let topic = &mut **topic;
            if topic.name == TRAIL_TOPIC {
                self.trail = Some(*id);
            } else {
                self.topic_ids.insert(topic.name.clone(), *id);
            }
            self.holdings.add(topic.creator.as_ref(), Kind::Topic, 1);
            self.queue_count += topic.queues.len();
            self.retentions.extend(topic.settings.retention.map(|retention| (retention, *id)));
            self.limited.extend(topic.settings.limits.as_ref().map(|_| *id));
            topic.recent.restore(topic.settings.deduplication.is_some());
        }
        self.halves_by_topic = self.halves.iter().map(|(at, half)| (half.topic, *at)).collect();
        self.index_groups();
        self.index_families();
        self.index_attendance();
        self.note_closure();
        Ok(())
    }

    fn replay(&mut self, position: Position, entry: &Entry) -> Result<(), String> {
        match entry {
            Entry::Message(message) => self.apply_message(position, message),
            // These live in the timer index, so that millions of them take no memory.
            Entry::Cancellation(_) => {}
            // This is for consensus, which reads the log itself.
            Entry::Roster(_) => {}
            Entry::Change(bytes) => {
                self.apply_change(
                    minicbor::decode(bytes).map_err(|error| format!("a change ({error})"))?,
                );
            }
        }
        Ok(())
    }
}
