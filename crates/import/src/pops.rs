//! Tells which popped messages were not acknowledged.
//!
//! Apache logs each pop and each acknowledgement as a timer for its revive topic. Once a pop's
//! invisible time is over, it copies the rest of its messages to a retry topic.

use std::collections::BTreeMap;

use apogee_broker::import::Loan;
use apogee_protocol::{Record, property};
use apogee_store::Millis;
use serde::Deserialize;

use crate::apache::{Config, name};

/// One group's place in one queue.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub topic: String,
    pub group: String,
    pub queue: u32,
}

#[derive(Default)]
pub struct Pops(BTreeMap<Place, Popped>);

struct Popped {
    /// The least offset that was popped.
    first: u64,
    /// By a pop's first offset and time: the offsets that are out, each with its deadline.
    batches: BTreeMap<(u64, Millis), Vec<(u64, Millis)>>,
    /// The same by offset, once all is noted.
    loans: BTreeMap<u64, Loan>,
}

/// The body of a pop's record, or of an acknowledgement's.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Note {
    #[serde(rename = "t", alias = "topic")]
    topic: String,
    #[serde(rename = "c", alias = "consumerGroup")]
    group: String,
    #[serde(rename = "q", alias = "queueId")]
    queue: u32,
    #[serde(rename = "so", alias = "startOffset")]
    start: u64,
    #[serde(rename = "pt", alias = "popTime")]
    pop_time: Millis,
    #[serde(rename = "it")]
    invisible_for: Millis,
    #[serde(rename = "n")]
    count: u8,
    /// From the start. Without them, the offsets follow each other.
    #[serde(rename = "d")]
    distances: Vec<u32>,
    #[serde(rename = "bm")]
    acknowledged_bits: i32,
    #[serde(rename = "ao", alias = "ackOffset")]
    acknowledged: u64,
    #[serde(rename = "aol", alias = "ackOffsetList")]
    all_acknowledged: Vec<u64>,
}

impl Pops {
    /// For a record in the revive topic, or on its way there. The log begins at `first_time`.
    pub fn note(&mut self, record: &Record, config: &Config, first_time: Millis) {
        // Any client may send here, and Apache too passes over what it cannot read.
        let Ok(note) = serde_json::from_slice::<Note>(record.body) else { return };
        let tag = record.properties.get(property::TAGS).unwrap_or_default();
        let is_repeat =
            note.pop_time >= first_time && record.properties.get(name::DEQUEUE_TIME).is_some();
        // This group's offset is that of the last record done, not of the next.
        let is_revived = tag == "ck"
            && record.topic != name::TIMER_TOPIC
            && config.offset(record.topic, name::REVIVE_GROUP, record.queue_id as u32)
                >= Some(record.queue_offset);
        let key = (note.start, note.pop_time);
        let place =
            Place { topic: note.topic.clone(), group: note.group.clone(), queue: note.queue };
        let new = || Popped { first: u64::MAX, batches: BTreeMap::new(), loans: BTreeMap::new() };
        let popped = self.0.entry(place).or_insert_with(new);
        let mut out = popped.batches.remove(&key).unwrap_or_default();
        let mut acknowledge = |offset: &u64| {
            out.iter().position(|(out, _)| out == offset).map(|at| out.remove(at));
        };
        match tag {
            _ if is_revived => out.clear(),
            _ if is_repeat => {}
            "ck" => out.extend(note.unacknowledged()),
            "ack" => acknowledge(&note.acknowledged),
            "bAck" => note.all_acknowledged.iter().for_each(acknowledge),
            _ => {}
        }
        popped.first = popped.first.min(note.start);
        if !out.is_empty() {
            popped.batches.insert(key, out);
        }
    }

    /// To be called once all is noted. Of two pops of one message, the later counts.
    pub fn conclude(&mut self) {
        for Popped { batches, loans, .. } in self.0.values_mut() {
            for ((_, pop_time), out) in std::mem::take(batches) {
                for (offset, deadline) in out {
                    if loans.get(&offset).is_none_or(|loan| loan.pop_time <= pop_time) {
                        loans.insert(offset, Loan { pop_time, deadline, earlier_deliveries: 0 });
                    }
                }
            }
        }
    }

    pub fn loan(&self, place: &Place, offset: u64) -> Option<Loan> {
        self.0.get(place)?.loans.get(&offset).copied()
    }

    /// Each place that was popped, with the least offset popped there and what is out.
    pub fn places(&self) -> impl Iterator<Item = (&Place, u64, &BTreeMap<u64, Loan>)> {
        self.0.iter().map(|(place, popped)| (place, popped.first, &popped.loans))
    }
}

impl Note {
    fn unacknowledged(&self) -> impl Iterator<Item = (u64, Millis)> {
        let is_out = |rank: &u32| self.acknowledged_bits.checked_shr(*rank).unwrap_or(0) & 1 == 0;
        (0..self.count.into()).filter(is_out).map(|rank| {
            let distance = self.distances.get(rank as usize).copied().unwrap_or(rank);
            let deadline = self.pop_time.saturating_add(self.invisible_for);
            (self.start.saturating_add(distance.into()), deadline)
        })
    }
}
