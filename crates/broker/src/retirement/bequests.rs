//! The retiring broker's side of a topic's move.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use apogee_protocol::body::system::is_built_in_topic;
use apogee_protocol::name;
use apogee_protocol::property::Kind;
use apogee_store::{Millis, QueueKey, TopicId};

use super::{Opening, Testament};
use crate::state::{Bequest, Change, Group, Stage, Topic};
use crate::{Broker, Event, Now, Refusal, View};

/// A topic that has yet to be handed over.
pub struct Unfinished {
    pub id: TopicId,
    pub name: String,
    /// A failure in one topic makes a message in a topic of a higher rank, which is sealed later.
    pub rank: u8,
    pub takes_producers: bool,
}

/// What there is to tell a topic's heir.
pub struct Handover {
    pub bequest: Bequest,
    pub testament: Testament,
    pub opening: Opening,
    /// It has no message to move, and no sends to take over.
    pub is_hollow: bool,
    /// Of the cluster's log.
    pub version: u64,
}

/// What the heir lacks of one queue.
#[derive(Clone)]
pub struct Remainder {
    pub queue: QueueKey,
    /// They have expired, and only their leases keep them.
    pub leased: Vec<u64>,
    pub offsets: Range<u64>,
    pub has_holes: bool,
}

impl View {
    pub fn unfinished_topics(&self) -> Vec<Unfinished> {
        let topics = self.state.topics.iter().filter(|(id, _)| Some(**id) != self.state.trail);
        let open = topics.filter(|(id, _)| self.bequest_stage(**id) != Some(Stage::Handed));
        let unfinished = open.map(|(id, topic)| Unfinished {
            id: *id,
            name: topic.name.clone(),
            rank: match &*topic.name {
                name::UNDECIDED_TOPIC => 2,
                topic if topic.starts_with(name::DEAD_LETTER_PREFIX) => 2,
                topic => topic.starts_with(name::RETRY_PREFIX).into(),
            },
            takes_producers: self.takes_producers(&topic.name),
        });
        unfinished.collect()
    }

    /// By heir, the deduplicating topics that have been handed over.
    pub fn deduplicating_bequests(&self) -> BTreeMap<String, Vec<String>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (id, topic) in self.state.topics.iter() {
            if let Some(heir) = topic.settings.deduplication.and(self.consignee(*id)) {
                all.entry(heir.to_owned()).or_default().push(topic.name.clone());
            }
        }
        all
    }
}

impl Broker {
    pub fn bequest(&self, topic: TopicId) -> Option<&Bequest> {
        self.state.topics.get(&topic)?.bequest.as_deref()
    }

    /// `readers` are the topic's groups on its other brokers, if those have said. One that is not
    /// known here has read nothing here.
    pub fn bequeath(&mut self, id: TopicId, heir: String, readers: Option<&BTreeSet<String>>) {
        let Some(topic) = self.state.topics.get(&id) else { return };
        let own: BTreeSet<_> = self.readers(id, &topic.name).collect();
        let mut starts = self.needed_starts(id);
        if readers.is_none_or(|readers| readers.iter().any(|group| !own.contains(group))) {
            let queues = starts.iter_mut().zip(&topic.queues);
            queues.for_each(|(start, queue)| *start = queue.min.min(*start));
        }
        // One whose heir was given up keeps its stage.
        let stage = topic.bequest.as_ref().map_or(Stage::Copying, |bequest| bequest.stage);
        if self.is_retiring() {
            let bequest = Bequest { heir, attempt: self.appended(), starts, stage };
            self.log(Change::Bequeathed { topic: id, bequest: Some(bequest) });
        }
    }

    /// Starts the copy again if a group has gone back behind its start. Otherwise it may seal.
    pub fn review_bequest(&mut self, id: TopicId, seals: bool) {
        let Some(known) = self.bequest(id).filter(|it| it.stage == Stage::Copying) else { return };
        let mut bequest = known.clone();
        let needed = self.needed_starts(id);
        let starts = Vec::from_iter(needed.iter().zip(&known.starts).map(|(it, at)| *it.min(at)));
        if starts != bequest.starts {
            (bequest.starts, bequest.attempt) = (starts, self.appended());
        } else if seals && self.state.is_closed {
            bequest.stage = Stage::Sealed;
            let topic = self.topic_by_id(id).map_or("", |(topic, _)| topic);
            for group in self.state.readers_of(topic).cloned().collect::<Vec<_>>() {
                self.log_offsets_of(&group);
            }
        } else {
            return;
        }
        self.log(Change::Bequeathed { topic: id, bequest: Some(bequest) });
    }

    pub fn note_handed(&mut self, id: TopicId) {
        if let Some(known) = self.bequest(id).filter(|it| it.stage == Stage::Sealed) {
            let bequest = Bequest { stage: Stage::Handed, ..known.clone() };
            self.log(Change::Bequeathed { topic: id, bequest: Some(bequest) });
            self.announce(Event::TopicChanged(id));
        }
    }

    /// `retention` is the broker's own.
    pub fn handover(&self, id: TopicId, retention: Millis) -> Result<Handover, Refusal> {
        let missing = || Refusal::NoTopic(format!("number {}", id.0));
        let Topic { name, settings, queues, fences, shifts, bequest, .. } =
            &**self.state.topics.get(&id).ok_or_else(missing)?;
        let bequest = bequest.as_deref().ok_or_else(missing)?.clone();
        let ranges =
            Vec::from_iter(queues.iter().zip(&bequest.starts).map(|(it, _)| (it.min, it.end)));
        let takes_producers = self.takes_producers(name) && settings.hosting.is_none();
        let is_empty = ranges.iter().zip(&bequest.starts).all(|((_, end), start)| end <= start);
        let is_ahead = |ends: &[u64]| ends.iter().zip(&bequest.starts).any(|(end, at)| at < end);
        let opening = Opening {
            settings: settings.clone(),
            ranges,
            // The number of a queue would be taken for a priority.
            takes_sends: takes_producers
                && Kind::declared(&settings.attributes) != Some(Kind::Priority),
            has_fences: fences
                .iter()
                .any(|it| it.end.as_ref().is_none_or(|it| is_ahead(&it.offsets))),
            shifts: shifts.as_deref().cloned(),
        };
        let testament = Testament {
            settings: settings.clone(),
            starts: bequest.starts.clone(),
            retention: settings.retention.unwrap_or(retention),
            children: self.child_count(id),
        };
        let version = self.charter().map_or(0, |charter| charter.version);
        let is_hollow = is_empty && !takes_producers;
        Ok(Handover { bequest, testament, opening, is_hollow, version })
    }

    /// Of what is committed. `ends` says how far the heir's queues reach.
    pub fn remainders(&self, id: TopicId, ends: &[u64]) -> Vec<Remainder> {
        let Some(topic) = self.state.topics.get(&id) else { return Vec::new() };
        let queues = (0..).zip(topic.queues.iter().zip(ends));
        let expired = self.expired_under_child_leases(id);
        let remainders = queues.map(|(number, (queue, &from))| {
            let key = QueueKey { topic: id, queue: number };
            let groups = self.state.readers_of(&topic.name).take_while(|_| from < queue.min);
            let places = groups.filter_map(|group| self.state.progress(group, key));
            let leased = places.flat_map(|it| it.leases.by_offset().range(from..queue.min));
            let of_children = expired.range((number, from)..=(number, u64::MAX)).map(|it| it.1);
            let leased = leased.map(|(offset, _)| offset).chain(of_children);
            Remainder {
                queue: key,
                leased: Vec::from_iter(BTreeSet::from_iter(leased)),
                offsets: from.max(queue.min)..queue.visible_end,
                has_holes: self.has_holes(key),
            }
        });
        remainders.filter(|it| !it.leased.is_empty() || !it.offsets.is_empty()).collect()
    }

    /// Whether a transaction is so young that its producer is about to decide it.
    pub fn has_fresh_transaction(&self, id: TopicId, now: Now) -> bool {
        let mut halves = self.state.halves_by_topic.range((id, 0)..=(id, u64::MAX));
        let newest = halves.next_back().and_then(|(_, at)| self.state.halves.get(at));
        newest.is_some_and(|it| {
            (0..self.settings.transaction_timeout).contains(&(now.time - it.store_time))
        })
    }

    /// For each queue, the first offset that anybody may still need.
    pub(super) fn needed_starts(&self, id: TopicId) -> Vec<u64> {
        let Some(topic) = self.state.topics.get(&id) else { return Vec::new() };
        let groups = Vec::from_iter(self.offset_keepers(id, &topic.name).map(|(name, _)| name));
        // Any group may yet begin a child.
        let has_children = self.child_count(id) > 0;
        // Dead letters are for operators, and a repeated send is looked for among the earlier ones.
        // How far the members of a broadcasting group are is known only at the end.
        let needs_all = self.readers(id, &topic.name).next().is_none()
            || topic.name.starts_with(name::DEAD_LETTER_PREFIX)
            || topic.settings.deduplication.is_some()
            || topic.listeners.is_some()
            || self.state.attendees(id).next().is_some()
            || has_children
            || self.broadcasters(id, &topic.name).next().is_some();
        let count = topic.bequest.as_ref().map(|bequest| bequest.starts.len() as u32);
        // Children are still read from queues that were cut off.
        let kept = topic.queues.iter().rposition(|it| has_children && it.end > 0);
        let in_use = topic.settings.queue_count().max(kept.map_or(0, |last| last as u32 + 1));
        let queues = (0..count.unwrap_or(in_use)).zip(&topic.queues);
        let expired = self.expired_under_child_leases(id);
        let starts = queues.map(|(number, queue)| {
            let key = QueueKey { topic: id, queue: number };
            let needs = groups.iter().map(|group| {
                let leases = self.state.progress(group, key).map(|it| it.leases.by_offset());
                let committed = || self.committed_offset(group, key).unwrap_or(0).max(queue.min);
                leases.and_then(|it| it.offsets().next()).unwrap_or_else(committed)
            });
            let leased = expired.range((number, 0)..=(number, u64::MAX)).next().map(|it| it.1);
            needs.chain(leased).fold(if needs_all { queue.min } else { queue.end }, u64::min)
        });
        starts.collect()
    }

    /// The groups whose place in the topic the broker keeps, deleted ones too.
    pub(super) fn offset_keepers<'a>(
        &'a self,
        id: TopicId,
        topic: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a Group)> {
        let groups = self.readers(id, topic);
        let groups = groups.filter_map(|name| Some((name, &**self.state.groups.get(name)?)));
        groups.filter(|(_, group)| !group.broadcast)
    }

    /// Whether it is an application's own topic.
    pub(super) fn takes_producers(&self, topic: &str) -> bool {
        let crate::Settings { cluster, broker_name, .. } = &self.settings;
        ![name::RETRY_PREFIX, name::DEAD_LETTER_PREFIX].iter().any(|it| topic.starts_with(it))
            && !is_built_in_topic(topic, cluster, broker_name)
    }
}
