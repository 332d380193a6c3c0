//! Gives a dead letter back to its group, and to no other, once.

use std::ops::Range;

use apogee_protocol::audit::Record;
use apogee_protocol::{Properties, name, property};
use apogee_store::{Message, Origin, Placement, Position, QueueKey};

use crate::draft::Delay;
use crate::offsets::queues_of;
use crate::state::{GroupChange, Leased, Ledger, key_of};
use crate::{Broker, Event, Now, Refusal, TopicSettings};

impl Broker {
    pub fn is_redriven(&self, group: &str, queue: QueueKey, offset: u64) -> bool {
        self.state.groups.get(group).is_some_and(|group| group.redriven.contains(queue, offset))
    }

    /// The stretches of one dead letter queue that are redriven and have not expired.
    pub fn redriven(&self, group: &str, queue: QueueKey) -> Vec<Range<u64>> {
        let min = self.range_of(queue).map_or(u64::MAX, |range| range.min);
        let group = self.state.groups.get(group).into_iter();
        group.flat_map(|group| group.redriven.stretches(queue, min)).collect()
    }

    /// Returns false if the dead letter was redriven before. `original` is the message that it
    /// names as its first form, if the log still has that.
    pub fn redrive(
        &mut self,
        group: &str,
        (position, dead): (Position, &Message),
        original: Option<&Message>,
        now: Now,
    ) -> Result<bool, Refusal> {
        self.group(group)?;
        if self.is_retiring() {
            return Err(self.retiring());
        }
        let dead_letters = self.topic_id(&name::dead_letter_topic(group)).ok();
        let (offset, min) = self
            .kept_offset(dead)
            .filter(|_| dead_letters == Some(dead.queue.topic))
            .ok_or_else(|| Refusal::Invalid(format!("this is no dead letter of group {group}")))?;
        if self.is_redriven(group, dead.queue, offset) {
            return Ok(false);
        }
        let [dead_key, original_key] = [Some(dead), original]
            .map(|message| message.and_then(|it| it.properties.get(property::UNIQUE_KEY)));
        let original = original.filter(|_| dead_key == original_key);
        let is_offered = self.redrive_to_child(group, dead, offset)
            || original.is_some_and(|original| self.offer_again(group, original))
            || self.offer_stand_in(group, dead, offset)?;
        if !is_offered {
            self.copy_to_retries(group, position, dead, now)?;
        }
        self.log_for_group(group, GroupChange::Redriven { queue: dead.queue, offset, min });
        let topic =
            dead.properties.get(property::RETRY_TOPIC).filter(|it| name::check_topic(it).is_ok());
        let record = Record {
            topic: topic.map(Into::into),
            ..Record::new("message.redrive", "Group", group)
        };
        self.audit(record.of_message(dead_key).at(position).change(
            "state",
            Some("dead".into()),
            Some("redriven".into()),
        ));
        Ok(true)
    }

    /// A queued message's offset and its queue's least one, unless it has expired.
    fn kept_offset(&self, message: &Message) -> Option<(u64, u64)> {
        let Placement::Queued { offset } = message.placement else { return None };
        let min = self.range_of(message.queue)?.min;
        (offset >= min).then_some((offset, min))
    }

    /// A group that pops reads no retry topic. It gets a lease that has already run out.
    fn offer_again(&mut self, group: &str, original: &Message) -> bool {
        let queue = original.queue;
        let popped = self.state.progress(group, queue).filter(|progress| progress.is_popped);
        let Some((progress, (offset, _))) = popped.zip(self.kept_offset(original)) else {
            return false;
        };
        let is_coming = progress.leases.by_offset().contains(offset);
        let is_done = |ledger: &Ledger| {
            let topic = self.topic_by_id(queue.topic).map_or("", |(topic, _)| topic);
            let reading = self.reading(group, topic);
            ledger.is_done(offset, reading.map_or(0, |it| it.wishes(original.properties)))
        };
        let is_past = Some(offset) < progress.next || progress.ledger.as_ref().is_some_and(is_done);
        if is_past && !is_coming {
            self.put_on_offer(group, (queue, offset), original, None);
        }
        true
    }

    /// If the original is gone, the dead letter itself goes out, on the lease of an expired offset.
    fn offer_stand_in(&mut self, group: &str, dead: &Message, at: u64) -> Result<bool, Refusal> {
        let topic = dead.properties.get(property::RETRY_TOPIC).unwrap_or_default();
        let Some((id, topic)) = self.state.topic(topic) else { return Ok(false) };
        let places = self.group(group)?.0.progress.range(queues_of(id));
        let mut popped = places
            .filter(|(queue, it)| it.is_popped && queue.queue < topic.settings.read_queues)
            .peekable();
        if popped.peek().is_none() {
            return Ok(false);
        }
        let free = popped.filter(|_| self.state.has_level_2()).find_map(|(queue, progress)| {
            let min = self.state.queue(*queue)?.min;
            // Redriven letters keep their order as long as the offsets last.
            let taken = progress.leases.by_offset().range(..min).map(|(offset, _)| offset);
            let after = taken.clone().next_back().map_or(0, |last| last + 1);
            let gap = || (0..min).zip(taken.chain([u64::MAX])).find(|(offset, it)| offset != it);
            Some((*queue, if after < min { after } else { gap()?.0 }))
        });
        let free = free.ok_or_else(|| {
            Refusal::Forbidden(format!(
                "group {group} pops, and the original message is not there to be popped again; send \
                 the body to its topic instead"
            ))
        })?;
        self.put_on_offer(group, free, dead, Some((dead.queue, at)));
        Ok(true)
    }

    fn put_on_offer(
        &mut self,
        group: &str,
        (queue, offset): (QueueKey, u64),
        message: &Message,
        stand_in: Option<(QueueKey, u64)>,
    ) {
        let Some(progress) = self.state.progress(group, queue) else { return };
        let rank = (key_of(message.properties.get(property::ORDER_KEY)), 0);
        let leased = Leased {
            attempt_id: progress.attempt_id.clone(),
            ranks: self.state.has_level_2().then(|| vec![rank]),
            stand_in,
            ..Leased::waiting(queue, progress.next.unwrap_or(0), vec![(offset, 0, 0)])
        };
        self.log_for_group(group, GroupChange::Leased(leased));
        self.announce(Event::Released(queue));
    }

    fn copy_to_retries(
        &mut self,
        group: &str,
        position: Position,
        dead: &Message,
        now: Now,
    ) -> Result<(), Refusal> {
        let retry_topic = name::retry_topic(group);
        let subscriptions = &self.group(group)?.0.subscriptions;
        if !subscriptions.is_empty() && !subscriptions.contains_key(&retry_topic) {
            return Err(Refusal::Forbidden(format!(
                "group {group} reads no retry topic, and does not pop the message's topic; send the body to its topic instead"
            )));
        }
        let topic = self.ensure_topic(&retry_topic, TopicSettings::with_queues(1))?;
        let properties = dead.properties.without(&[
            property::RECONSUME_TIMES,
            property::DELAY_LEVEL,
            property::DEAD_CAUSE,
        ]);
        let copy = Message {
            queue: self.writable_queue(topic, None)?,
            origin: Origin::Copy(position),
            store_time: now.time,
            reconsume_times: 0,
            properties: Properties(&properties),
            ..*dead
        };
        self.place(copy, Delay::None);
        Ok(())
    }
}
