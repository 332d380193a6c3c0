//! Counts the messages that a group loses because its members filter a topic differently.
//!
//! The pull path counts nothing. Instead, while a conflict lasts, the doctor reads again what the
//! group has passed, and judges it by the filters of that round.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use apogee_broker::insight::Place;
use apogee_filter::Filter;
use apogee_protocol::body::ConsumerData;
use apogee_protocol::insight::Interest;
use apogee_store::{Patience, QueueKey, Slot, Store};

use super::group::Roll;
use crate::{Caller, Error, Node};

/// What one round may read for one conflict. The rest waits for the next.
const MESSAGES_PER_ROUND: u64 = 100_000;
const BYTES_PER_ROUND: usize = 64 << 20;
const SLOTS_PER_LOOKUP: u64 = 512;

#[derive(Clone, Default)]
pub(super) struct Tally {
    /// The first offset of each queue that is not counted yet.
    cursors: BTreeMap<QueueKey, u64>,
    skipped: u64,
}

/// By group, and then by topic.
pub(super) type Tallies = BTreeMap<String, BTreeMap<String, Tally>>;

impl Roll<'_> {
    /// The different filters that members have for a topic.
    pub fn interests_in(&self, topic: &str) -> BTreeSet<&Interest> {
        self.consumers.iter().filter_map(|consumer| consumer.interest_in(topic)).collect()
    }
}

impl Node {
    /// Starts the count at the very offsets where a conflict begins.
    pub(crate) fn note_subscriptions(&self, caller: &Caller, consumer: &ConsumerData) {
        let group = &consumer.group_name;
        if !caller.habits.note_subscriptions(group, &consumer.subscription_data_set, self.now()) {
            return;
        }
        let roll = self.roll(group);
        let mut topics = roll.topics();
        topics.retain(|topic| roll.interests_in(topic).len() > 1);
        for place in self.places(group, &topics) {
            let mut tallies = self.doctor.tallies.lock();
            let tally = tallies.entry(group.clone()).or_default().entry(place.topic).or_default();
            if place.is_started {
                tally.cursors.entry(place.range.queue).or_insert(place.committed);
            }
        }
    }

    /// How many messages that some member wanted have reached none, since the conflict began.
    pub(super) async fn count_skipped(
        &self,
        roll: &Roll<'_>,
        topic: &str,
        places: &[Place],
    ) -> Result<u64, Error> {
        let parse = |it: &Interest| Filter::parse(&it.expression_type, &it.expression).ok();
        let wanted: Vec<_> = roll.interests_in(topic).into_iter().filter_map(parse).collect();
        let registered = self.inspect(|broker| broker.filter_of(roll.group, topic).map(|it| it.0));
        let known =
            self.doctor.tallies.lock().get(roll.group).and_then(|it| it.get(topic).cloned());
        let mut tally = known.unwrap_or_default();
        let places: Vec<_> =
            places.iter().filter(|it| it.topic == topic && it.is_started).collect();
        for place in &places {
            let queue = place.range.queue;
            // A pull passes the group's filter at the broker, and then its owner's tags at the
            // client. A popped queue has no owner, so any member's filter may be the one.
            let gates: Vec<_> = match roll.puller(queue).filter(|_| !place.is_popped) {
                Some((owner, pull)) => {
                    let own = owner.interest_in(topic);
                    let own = own.filter(|own| pull.is_inline || own.expression_type == "TAG");
                    let shared = registered.clone().filter(|_| !pull.is_inline);
                    own.and_then(parse).into_iter().chain(shared).collect()
                }
                None => wanted.clone(),
            };
            let start = tally.cursors.get(&queue).map_or(place.committed, |cursor| {
                (*cursor).clamp(place.range.min, place.committed)
            });
            let end = place.committed.min(start + MESSAGES_PER_ROUND / places.len() as u64 + 1);
            let (wanted, mut bytes_left) = (wanted.clone(), BYTES_PER_ROUND / places.len() + 1);
            let count = move |store: &Store| {
                let (mut next, mut skipped) = (start, 0);
                while next < end && bytes_left > 0 {
                    let limit = (end - next).min(SLOTS_PER_LOOKUP) as usize;
                    let slots = store.slots(queue, next, limit, Patience::Blocking)?;
                    next = slots.last().map_or(end, |last| last.offset + 1);
                    let locations: Vec<_> = slots.iter().map(Slot::location).collect();
                    store.read(&locations, Patience::Blocking, |_, message| {
                        let takes = |filter: &Filter| filter.matches(message.properties);
                        skipped += u64::from(wanted.iter().any(takes) && !gates.iter().all(takes));
                        bytes_left = bytes_left.saturating_sub(message.body.len());
                        ControlFlow::Continue(())
                    })?;
                }
                Ok((next, skipped))
            };
            let (next, skipped) = self.read_slowly(None, count).await?;
            tally.cursors.insert(queue, next);
            tally.skipped += skipped;
        }
        let skipped = tally.skipped;
        self.doctor
            .tallies
            .lock()
            .entry(roll.group.into())
            .or_default()
            .insert(topic.into(), tally);
        Ok(skipped)
    }
}
