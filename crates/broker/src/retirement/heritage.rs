//! A group's place in the queues that move.

use std::collections::BTreeMap;

use apogee_protocol::name;
use apogee_store::{Millis, Position, QueueKey, TopicId};
use minicbor::{Decode, Encode};

use super::legacies::Source;
use crate::offsets::queues_of;
use crate::state::{Change, Group, GroupChange, Progress, Slot, Subscription, WANTS_MAX, Want};
use crate::{Broker, GroupSettings, PopMode, Refusal, View};

/// A group with more leases is sent in several parts.
const LEASES_PER_PART: usize = 20_000;

#[derive(Clone, Encode, Decode)]
#[rustfmt::skip]
pub struct Heritage {
    #[n(0)] group: String,
    /// `None` for a deleted group whose offsets were kept.
    #[n(1)] settings: Option<GroupSettings>,
    #[n(2)] used: Option<Millis>,
    #[n(3)] subscription: Option<Subscription>,
    #[n(4)] mode: Option<PopMode>,
    #[n(5)] start: Option<Millis>,
    /// Only while its members differ.
    #[n(6)] wants: BTreeMap<Slot, Want>,
    #[n(7)] places: Vec<(u32, Progress)>,
    /// The queue, first offset and end of each stretch of dead letters that were redriven.
    #[n(8)] redriven: Vec<(u32, u64, u64)>,
}

impl View {
    pub fn heritages(&self, id: TopicId) -> Vec<Heritage> {
        let Some(topic) = self.state.topics.get(&id) else { return Vec::new() };
        let owner = topic.name.strip_prefix(name::DEAD_LETTER_PREFIX);
        let owner = owner.and_then(|name| self.state.groups.get_key_value(name));
        let groups = self.offset_keepers(id, &topic.name).chain(owner.map(|it| (it.0, &**it.1)));
        let bound = self.state.bound_to(&topic.name);
        let groups = groups.chain(bound.filter_map(|it| Some((it, &**self.state.groups.get(it)?))));
        let mut parts = Vec::new();
        for (name, group) in BTreeMap::from_iter(groups) {
            let reading = group.reading(&topic.name);
            let is_divided = reading.is_some_and(|reading| reading.is_divided())
                || group.progress.range(queues_of(id)).any(|(_, it)| it.ledger.is_some());
            let head = Heritage {
                group: name.clone(),
                settings: group.settings.clone(),
                used: group.used,
                subscription: group.subscriptions.get(&topic.name).cloned(),
                mode: group.pop_modes.get(&topic.name).copied(),
                start: reading.and_then(|reading| reading.start),
                wants: reading
                    .filter(|_| is_divided)
                    .map(|it| it.wants.clone())
                    .unwrap_or_default(),
                places: Vec::new(),
                redriven: Vec::new(),
            };
            let (mut part, mut leases, ranks) = (head.clone(), 0, ranks_of(group, id));
            for (number, queue) in (0..).zip(&topic.queues) {
                let key = QueueKey { topic: id, queue: number };
                let stretches = group.redriven.stretches(key, queue.min);
                part.redriven.extend(stretches.map(|it| (number, it.start, it.end)));
                let mut progress =
                    group.progress(key).map(|it| it.for_heir(&ranks)).unwrap_or_default();
                let implied = reading.is_some_and(|reading| reading.is_whole).then_some(queue.min);
                progress.next = progress.next.or(implied);
                leases += progress.leases.by_offset().len();
                part.places.extend(progress.next.map(|_| (number, progress)));
                if leases > LEASES_PER_PART {
                    parts.push(std::mem::replace(&mut part, head.clone()));
                    leases = 0;
                }
            }
            parts.push(part);
        }
        parts
    }
}

/// The positions of a group's ordered leases. Their indexes keep their order, and lie before the
/// position that any later message has on the heir.
fn ranks_of(group: &Group, topic: TopicId) -> Vec<Position> {
    let leases =
        group.progress.range(queues_of(topic)).flat_map(|it| it.1.leases.by_offset().values());
    let mut positions = Vec::from_iter(leases.filter_map(|lease| Some(lease.rank?.1)));
    positions.sort_unstable();
    positions
}

impl Broker {
    pub fn inherit_group(&mut self, source: Source, heritage: Heritage) -> Result<(), Refusal> {
        let ((id, legacy), topic) = (self.legacy(source)?, source.1);
        if legacy.is_open {
            return Ok(());
        }
        let Heritage { group, settings, used, subscription, mode, start, wants, places, redriven } =
            heritage;
        let key = |queue: u32| {
            let queue = legacy.base.saturating_add(queue);
            legacy.hides(queue).then_some(QueueKey { topic: id, queue })
        };
        self.make_room_in(&group, places.iter().filter_map(|(queue, _)| key(*queue)))?;
        let (is_new, is_deleted) = (self.group(&group).is_err(), settings.is_none());
        if is_new {
            self.check_room_for_group()?;
            self.log(Change::GroupPut {
                name: group.clone(),
                settings: settings.unwrap_or_default(),
            });
            used.inspect(|time| self.log_for_group(&group, GroupChange::Used { time: *time }));
        }
        let (own, _) = self.group(&group)?;
        let mode = mode.filter(|_| !own.pop_modes.contains_key(topic));
        if let Some(subscription) = subscription.filter(|_| !own.subscriptions.contains_key(topic))
        {
            let (mut subscriptions, broadcast) =
                (BTreeMap::clone(&own.subscriptions), own.broadcast);
            subscriptions.insert(topic.into(), subscription);
            self.log_for_group(&group, GroupChange::Subscribed { subscriptions, broadcast });
        }
        if mode.is_some() {
            self.log_for_group(&group, GroupChange::Mode { topic: topic.into(), mode });
        }
        start.inspect(|time| self.note_start((&group, topic), *time, false));
        let slots = self.inherit_wants((&group, topic), wants);
        for (queue, mut progress) in places {
            let Some(queue) = key(queue) else { continue };
            // Without its ledger the queue's own offset holds, which skips nothing.
            progress.ledger =
                progress.ledger.zip(slots.as_ref()).map(|(it, slots)| it.in_slots(slots));
            self.log_for_group(&group, GroupChange::Placed { queue, progress });
        }
        for (queue, start, end) in redriven {
            key(queue).inspect(|&queue| {
                self.log_for_group(&group, GroupChange::Marked { queue, start, end })
            });
        }
        if is_new && is_deleted {
            self.delete_group(&group, true);
        }
        Ok(())
    }

    /// Returns the slot that each has here, unless there are too few.
    fn inherit_wants(
        &mut self,
        (group, topic): (&str, &str),
        wants: BTreeMap<Slot, Want>,
    ) -> Option<BTreeMap<Slot, Slot>> {
        let mut slots = BTreeMap::new();
        for (slot, want) in wants {
            self.audiences.divided.insert((group.to_owned(), topic.to_owned()));
            let own = self.reading(group, topic).map(|it| it.wants.clone()).unwrap_or_default();
            let is_same =
                |it: &Want| (&it.selection, &it.canary) == (&want.selection, &want.canary);
            let same = own.iter().find(|(_, it)| is_same(it));
            let new = match same {
                Some((new, _)) => *new,
                None => (0..WANTS_MAX).find(|slot| !own.contains_key(slot))?,
            };
            if same.is_none_or(|(_, known)| known.is_retired && !want.is_retired) {
                let (topic, want) = (topic.into(), Some(want));
                self.log_for_group(group, GroupChange::Wanted { topic, slot: new, want });
            }
            slots.insert(slot, new);
        }
        Some(slots)
    }
}
