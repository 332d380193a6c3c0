//! Tells which delayed messages still wait.
//!
//! Apache notes how far it has fired, but late. A message past that mark is *in doubt*, and waits
//! unless the log has a sequel to it: the copy that its firing made, or the one that rolled it
//! further on. Only sequels that can be to a message in doubt are kept in memory.

use std::collections::{BTreeMap, HashSet, btree_map};

use apogee_broker::Settings;
use apogee_protocol::{Record, property};
use apogee_store::{Millis, Position};

use crate::ImportError;
use crate::apache::{ConsumeQueue, Source, name};
use crate::catalog::Address;

/// After a power cut, the mark of the timers may be ahead of the log.
const MARK_MARGIN: Millis = 60_000;
/// A timer is filed under the start of a slot, and due within it. No slot is longer.
const SLOT: Millis = 1000;
/// More than any level or timer waits, and safe to add to a time.
const WAIT_MAX: Millis = 100 * 366 * 86_400_000;

pub struct Timers<'a> {
    source: &'a Source,
    levels: BTreeMap<u32, Level>,
    /// No message in doubt has fired before this time.
    first_doubt: Millis,
    /// By identity and position: when the message had fired by. A roll counts at any time.
    sequels: BTreeMap<(u128, Position), Millis>,
    /// The key that a recall names, and its slot.
    recalls: HashSet<(String, Millis)>,
}

struct Level {
    queue: ConsumeQueue,
    /// That of the last message whose due time the queue told.
    delay: Option<Millis>,
}

/// A record of the delay topic or the timer topic.
pub struct Wait {
    pub due: Millis,
    /// Nothing told its level's delay.
    pub is_guess: bool,
    /// When Apache would fire it at the earliest.
    earliest: Millis,
    is_in_doubt: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Pending,
    Recalled,
    Spent,
}

impl<'a> Timers<'a> {
    pub fn new(source: &'a Source) -> Self {
        let (levels, sequels, recalls) = Default::default();
        Self { source, levels, first_doubt: Millis::MAX, sequels, recalls }
    }

    /// The delays of the levels are a setting, which the store lacks. Its queues have the due times.
    pub fn delay(&mut self, record: &Record) -> Result<Wait, ImportError> {
        let number = record.queue_id as u32;
        let level = match self.levels.entry(number) {
            btree_map::Entry::Occupied(level) => level.into_mut(),
            btree_map::Entry::Vacant(place) => {
                let queue = self.source.consume_queue(name::DELAY_TOPIC, number)?;
                place.insert(Level { queue, delay: None })
            }
        };
        let row = level.queue.row(record.queue_offset)?;
        let told = (row.filter(|row| row.position == record.physical_offset))
            .map(|row| row.tag.saturating_sub(record.store_time))
            .filter(|delay| (0..WAIT_MAX).contains(delay));
        level.delay = told.or(level.delay);
        let default = || Settings::default().delay_of_level(number as usize + 1);
        let due = record.store_time + level.delay.unwrap_or_else(default);
        let mark = self.source.config.delay_offsets.get(&(number + 1)).copied().unwrap_or(0);
        Ok(Wait {
            due: due.max(1),
            is_guess: level.delay.is_none(),
            earliest: if level.delay.is_some() { due } else { record.store_time },
            is_in_doubt: record.queue_offset as i64 >= mark,
        })
    }

    pub fn timer(&self, record: &Record) -> Result<Wait, ImportError> {
        let number = |name| record.properties.get(name)?.parse::<Millis>().ok();
        let slot = number(property::DELIVERED_AT)
            .filter(|slot| (0..record.store_time + WAIT_MAX).contains(slot))
            .ok_or_else(|| {
                self.source.log.damaged(record.physical_offset, "a timer has no time")
            })?;
        let asked =
            number(property::DELIVER_AT).filter(|due| (slot + 1..slot + SLOT).contains(due));
        let mark = self.source.config.timer_mark;
        Ok(Wait {
            due: asked.unwrap_or(slot + SLOT),
            is_guess: false,
            earliest: slot,
            is_in_doubt: slot + MARK_MARGIN >= mark.time || record.queue_offset >= mark.offset,
        })
    }

    pub fn note_waiting(&mut self, record: &Record, address: Address, wait: &Wait) {
        if !wait.is_in_doubt {
            return;
        }
        self.first_doubt = self.first_doubt.min(wait.earliest);
        if record.topic != name::TIMER_TOPIC {
            return;
        }
        if let Some(key) = record.properties.get(property::CANCEL_TIMER) {
            self.recalls.insert((key.into(), wait.earliest));
        } else if record.properties.get(name::ROLL_TIMES).is_some() {
            self.sequels.insert((identify(record, address), record.physical_offset), Millis::MAX);
        }
    }

    #[inline]
    pub fn note_queued(&mut self, record: &Record) {
        let has_waited = |name| record.properties.0.contains(name);
        if record.store_time >= self.first_doubt
            && (has_waited(property::REAL_TOPIC) || has_waited(property::DELIVERED_AT))
        {
            let sequel = (identify(record, Address::of(record)), record.physical_offset);
            self.sequels.insert(sequel, record.store_time);
        }
    }

    /// To be asked once of each message, in order, after all are noted.
    pub fn fate(&mut self, record: &Record, address: Address, wait: &Wait) -> Fate {
        let is_timer = record.topic == name::TIMER_TOPIC;
        let is_recall = is_timer && record.properties.get(property::CANCEL_TIMER).is_some();
        if !wait.is_in_doubt || is_recall {
            return Fate::Spent;
        }
        let identity = identify(record, address);
        let later = (identity, record.physical_offset + 1)..(identity, Position::MAX);
        if self.sequels.extract_if(later, |_, time| *time >= wait.earliest).next().is_some() {
            return Fate::Spent;
        }
        // Some releases put the topic before the key.
        let is_named = |key: &str| {
            let mut forms = [format!("{}+{key}", address.topic), key.into()].into_iter();
            forms.any(|form| self.recalls.contains(&(form, wait.earliest)))
        };
        let key = record.properties.get(property::UNIQUE_KEY);
        match is_timer && !self.recalls.is_empty() && key.is_some_and(is_named) {
            true => Fate::Recalled,
            false => Fate::Pending,
        }
    }
}

fn identify(record: &Record, address: Address) -> u128 {
    let slot = record.properties.get(property::DELIVERED_AT);
    address.identify(record, (record.reconsume_times, slot))
}
