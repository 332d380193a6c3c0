//! Which queue a message goes to.

use std::time::Duration;

use apogee_protocol::java_hash;
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use crate::Queue;

const AVOIDED_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// A slow broker is avoided for this many times as long as it took, up to the limit below.
const SLOWNESS_FACTOR: u32 = 4;
const AVOIDED_MAX: Duration = Duration::from_secs(30);
/// Past this many topics the turns start again, each from a random queue.
const TOPICS_MAX: usize = 4096;

/// The index that Java's hash selector gives a string among `count` choices.
pub(super) fn index_for_key(key: &str, count: usize) -> usize {
    java_hash(key).unsigned_abs() as usize % count
}

/// Takes queues in turn, passing over those of brokers that failed or were slow of late.
#[derive(Default)]
pub(super) struct Rotation {
    /// By topic, because topics that shared a counter could each keep hitting the same queues.
    turns: FxHashMap<String, usize>,
    avoided: Vec<(String, Instant)>,
}

impl Rotation {
    /// Keeps to the broker `only`, if given. Prefers a healthy broker, and then any but `failed`.
    pub fn next<'a>(
        &mut self,
        queues: &'a [Queue],
        only: Option<&str>,
        failed: Option<&str>,
        now: Instant,
    ) -> Option<&'a Queue> {
        let topic = queues.first()?.topic();
        self.avoided.retain(|(_, until)| *until > now);
        if !self.turns.contains_key(topic) {
            if self.turns.len() == TOPICS_MAX {
                self.turns.clear();
            }
            self.turns.insert(topic.to_owned(), fastrand::usize(..queues.len()));
        }
        let turn = self.turns.get_mut(topic)?;
        let find = |wanted: &dyn Fn(&str) -> bool| {
            (*turn..*turn + queues.len())
                .map(|index| index % queues.len())
                .find(|index| wanted(queues[*index].broker()))
        };
        let is_other = |broker: &str| Some(broker) != failed;
        let is_healthy = |broker: &str| !self.avoided.iter().any(|(name, _)| name == broker);
        let index = match only {
            Some(only) => find(&|broker| broker == only),
            None => find(&|broker| is_other(broker) && is_healthy(broker))
                .or_else(|| find(&is_other))
                .or_else(|| find(&|_| true)),
        }?;
        *turn = index + 1;
        queues.get(index)
    }

    pub fn note_failure(&mut self, broker: &str, now: Instant) {
        self.avoid(broker, now + AVOIDED_AFTER_FAILURE);
    }

    pub fn note_slowness(&mut self, broker: &str, latency: Duration, now: Instant) {
        self.avoid(broker, now + (latency * SLOWNESS_FACTOR).min(AVOIDED_MAX));
    }

    fn avoid(&mut self, broker: &str, until: Instant) {
        match self.avoided.iter_mut().find(|(name, _)| name == broker) {
            Some((_, known)) => *known = until.max(*known),
            None => self.avoided.push((broker.to_owned(), until)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn four_turns(rotation: &mut Rotation, failed: Option<&str>, now: Instant) -> String {
        let queues =
            [("a", 0), ("a", 1), ("b", 0), ("b", 1)].map(|(name, id)| Queue::new("t", name, id));
        let mut chosen = [(); 4].map(|()| rotation.next(&queues, None, failed, now).unwrap());
        chosen.sort();
        chosen.map(|queue| format!("{}{}", queue.broker(), queue.id())).join(" ")
    }

    #[test]
    fn a_broker_is_avoided_for_a_while_and_the_rest_share_evenly() {
        let (mut rotation, now) = (Rotation::default(), Instant::now());
        rotation.note_failure("a", now);
        assert_eq!(four_turns(&mut rotation, None, now), "b0 b0 b1 b1");
        let later = now + AVOIDED_AFTER_FAILURE;
        assert_eq!(four_turns(&mut rotation, None, later), "a0 a1 b0 b1");
        rotation.note_slowness("b", Duration::from_secs(1), later);
        assert_eq!(four_turns(&mut rotation, None, later + Duration::from_secs(3)), "a0 a0 a1 a1");
        assert_eq!(four_turns(&mut rotation, None, later + Duration::from_secs(4)), "a0 a1 b0 b1");
    }

    #[test]
    fn when_all_are_avoided_the_one_that_just_failed_comes_last() {
        let (mut rotation, now) = (Rotation::default(), Instant::now());
        rotation.note_failure("a", now);
        rotation.note_failure("b", now);
        assert_eq!(four_turns(&mut rotation, Some("b"), now), "a0 a0 a1 a1");
    }

    #[test]
    fn the_least_hash_has_a_queue_too() {
        // This string's Java hash is -2^31, which has no absolute value in 32 bits.
        assert_eq!(index_for_key("polygenelubricants", 7), 2);
    }
}
