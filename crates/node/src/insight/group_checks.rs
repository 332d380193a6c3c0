//! The doctor's examination of one group.

use std::collections::{BTreeMap, BTreeSet};

use apogee_broker::insight::Place;
use apogee_protocol::{OffsetId, name};
use apogee_store::{Millis, QueueKey, Slot, Store, Threshold};

use super::ailment::GroupAilment;
use super::group::{Consumer, Roll, left};
use crate::{Error, Node};

/// An offset that stays put for this long, with messages waiting, is worth a word. Clients
/// rebalance every 20 s and report their offsets every 5 s.
const STANDSTILL: Millis = 60_000;
const RECENT: Millis = 3_600_000;
/// Waiting messages are about to expire in the last fifth of their retention.
const LAST_PART_OF_RETENTION: Millis = 5;

/// The oldest waiting message of each queue that has one, and the uptime since which it is that.
pub(super) type Waits = BTreeMap<QueueKey, (Slot, Millis)>;

impl Node {
    /// `waits` is the last round's, and is replaced.
    pub(super) async fn examine_group(
        &self,
        roll: &Roll<'_>,
        waits: &mut Waits,
    ) -> Result<Vec<GroupAilment>, Error> {
        let mut topics = roll.topics();
        if roll.consumers.is_empty() {
            // Offsets in a topic that the group has since dropped are nobody's concern.
            let subscribed = self.subscriptions(roll.group);
            topics = self.inspect(|broker| broker.topics_in_progress(roll.group));
            topics.retain(|topic| {
                subscribed.is_empty() || subscribed.iter().any(|it| it.topic == *topic)
            });
        }
        let places = self.places(roll.group, &topics);
        let earlier = std::mem::take(waits);
        for place in places.iter().filter(|place| place.lag() > 0) {
            let same = earlier.get(&place.range.queue).filter(|it| it.0.offset == place.committed);
            let wait = match same {
                Some(wait) => Some(*wait),
                None => self.oldest_waiting(None, place).await?.map(|it| (it, self.now().uptime)),
            };
            waits.extend(wait.map(|wait| (place.range.queue, wait)));
        }

        let mut ailments = self.conflicts(roll, &topics, &places).await?;
        ailments.extend(duplicates(roll, &places));
        for places in places.chunk_by(|one, next| one.topic == next.topic) {
            ailments.extend(self.standstills(roll, places, waits));
            ailments.extend(self.expiring(places, waits));
        }
        ailments.extend(self.recent_dead_letters(roll.group).await?);
        Ok(ailments)
    }

    async fn conflicts(
        &self,
        roll: &Roll<'_>,
        topics: &BTreeSet<String>,
        places: &[Place],
    ) -> Result<Vec<GroupAilment>, Error> {
        let client_id = |consumer: &Consumer| consumer.member.client_id.clone();
        let mut ailments = Vec::new();
        // Whether a client subscribes to the retry topic is its library's choice.
        for topic in topics.iter().filter(|topic| !topic.starts_with(name::RETRY_PREFIX)) {
            let without = roll.consumers.iter().filter(|it| it.interest_in(topic).is_none());
            // A member that has no subscription yet is still starting.
            let without = without.filter(|consumer| !consumer.membership.interests.is_empty());
            let without: Vec<_> = without.map(client_id).collect();
            if !without.is_empty() {
                let waiting = places.iter().filter(|it| it.topic == *topic).map(Place::lag).sum();
                ailments.push(GroupAilment::TopicsDiffer {
                    topic: topic.clone(),
                    without,
                    waiting,
                });
            }
            let interests = roll.interests_in(topic);
            if interests.len() > 1 {
                let filters = interests.into_iter().filter_map(|interest| {
                    let mut all = roll.consumers.iter();
                    let holder = all.find(|it| it.interest_in(topic) == Some(interest))?;
                    Some((client_id(holder), interest.expression.clone()))
                });
                let filters = filters.collect();
                let skipped = self.count_skipped(roll, topic, places).await?;
                ailments.push(GroupAilment::FiltersDiffer {
                    topic: topic.clone(),
                    filters,
                    skipped,
                });
            }
        }
        if let Some(tallies) = self.doctor.tallies.lock().get_mut(roll.group) {
            tallies.retain(|topic, _| roll.interests_in(topic).len() > 1);
        }
        Ok(ailments)
    }

    /// For the queues of one topic: the one that has been stuck longest, and those that nobody takes.
    fn standstills(&self, roll: &Roll, places: &[Place], waits: &Waits) -> Vec<GroupAilment> {
        let uptime = self.now().uptime;
        let still = places.iter().filter_map(|place| {
            let (slot, since) = waits.get(&place.range.queue)?;
            (uptime - since >= STANDSTILL).then_some((place, slot, uptime - since))
        });
        let (stuck, unattended): (Vec<_>, Vec<_>) = still.partition(|(place, ..)| {
            let has_pulled_on =
                roll.puller(place.range.queue).is_some_and(|(_, it)| it.offset > place.committed);
            has_pulled_on || place.leased > 0 && !roll.consumers.is_empty()
        });
        let mut ailments = Vec::new();
        if let Some((place, slot, span)) = stuck.into_iter().max_by_key(|(.., span)| *span)
            && let Some(consumer) = roll.consumers.first()
        {
            let store_host = consumer.member.way.store_host;
            ailments.push(GroupAilment::Stuck {
                topic: place.topic.clone(),
                queue: place.range.queue.queue,
                offset: slot.offset,
                id: OffsetId { store_host, physical_offset: slot.position }.to_string(),
                client: roll.owner(place),
                span,
            });
        }
        if let Some((first, ..)) = unattended.first() {
            ailments.push(GroupAilment::NoConsumer {
                topic: first.topic.clone(),
                queues: unattended.iter().map(|(place, ..)| place.range.queue.queue).collect(),
                waiting: unattended.iter().map(|(place, ..)| place.lag()).sum(),
                has_members: !roll.consumers.is_empty(),
            });
        }
        ailments
    }

    /// For the queues of one topic.
    fn expiring(&self, places: &[Place], waits: &Waits) -> Option<GroupAilment> {
        let first = places.first()?;
        let retention = first.retention.unwrap_or(self.retention_millis());
        let times = places.iter().filter_map(|it| Some(waits.get(&it.range.queue)?.0.store_time));
        let time_left = times.min()?.saturating_add(retention) - self.now().time;
        (time_left < retention / LAST_PART_OF_RETENTION).then(|| GroupAilment::Expiring {
            topic: first.topic.clone(),
            waiting: places.iter().map(Place::lag).sum(),
            time_left,
        })
    }

    async fn recent_dead_letters(&self, group: &str) -> Result<Option<GroupAilment>, Error> {
        let threshold = Threshold::StoreTime(self.now().time - RECENT);
        let (mut recent, mut total) = (0, 0);
        for (range, redriven) in self.dead_letter_queues(group) {
            let waiting = left(range.min, &range, &redriven);
            if waiting > 0 {
                let find = move |store: &Store| store.first_slot(range.queue, range.min, threshold);
                let first = self.read_slowly(None, find).await?;
                recent += first.map_or(0, |first| left(first.offset, &range, &redriven));
                total += waiting;
            }
        }
        Ok((recent > 0).then_some(GroupAilment::DeadLetters { recent, total }))
    }

    pub(super) fn retention_millis(&self) -> Millis {
        self.config.retention.as_millis().try_into().unwrap_or(Millis::MAX)
    }
}

/// A client that reconnects is there twice until its old connection is given up. So two count
/// only if the first has shown life since the second came.
fn duplicates(roll: &Roll, places: &[Place]) -> Vec<GroupAilment> {
    let mut by_id = BTreeMap::<_, Vec<_>>::new();
    for consumer in &roll.consumers {
        by_id.entry(&consumer.member.client_id).or_default().push(consumer);
    }
    let last_sign = |Consumer { member, .. }: &Consumer| {
        let habits = &member.way.habits;
        let pulls = places.iter().filter_map(|it| habits.last_pull(roll.group, it.range.queue));
        pulls.map(|pull| pull.uptime).fold(member.last_seen, Millis::max)
    };
    let shared = by_id.into_iter().filter_map(|(client_id, mut twins)| {
        let newest = twins.iter().map(|twin| twin.membership.since).max()?;
        twins.retain(|twin| twin.membership.since == newest || last_sign(twin) > newest);
        let addresses: Vec<_> = twins.iter().map(|it| it.member.way.address.to_string()).collect();
        (addresses.len() > 1)
            .then(|| GroupAilment::DuplicateId { client_id: client_id.clone(), addresses })
    });
    shared.collect()
}
