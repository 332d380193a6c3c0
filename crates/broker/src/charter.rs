//! The cluster's log. Its *keeper* numbers each decree and each change of the roll, and every member
//! copies them into its own log, in the batch in which it carries them out.

use std::collections::BTreeSet;
use std::sync::Arc;

use apogee_protocol::roll::{Part, Roll};
use apogee_protocol::values::{self, Value, Values};
use apogee_store::Millis;

use crate::state::{Change, Filed};
use crate::{Actor, Broker, Charter, DecreeText, Json, Now, QueueRange, Refusal};

/// With those that are retired.
const SEATS_MAX: usize = 1000;
/// These two bound what waits for a member that is down.
const DECREES_MAX: usize = 100_000;
const DECREE_BYTES_MAX: usize = 64 << 20;
const PAGE_DECREES_MAX: usize = 64;
const PAGE_BYTES_MAX: usize = 1 << 20;
/// So many of its last decrees does a member report on.
const REPORTED_MAX: usize = 256;
/// A keeper that cannot know its forerunner's last number goes on from the next multiple of this.
const ERA: u64 = 1 << 40;

impl Charter {
    /// A page of those after a number, and whether it is the last.
    pub fn decrees_after(&self, number: u64) -> (Vec<(u64, Filed)>, bool) {
        let (mut page, mut bytes) = (Vec::new(), 0);
        for (number, filed) in self.decrees.range(number.saturating_add(1)..) {
            if page.len() == PAGE_DECREES_MAX || bytes >= PAGE_BYTES_MAX {
                return (page, false);
            }
            bytes += filed.decree.bytes();
            page.push((*number, filed.clone()));
        }
        (page, true)
    }

    pub fn recent_refusals(&self) -> Vec<(u64, String)> {
        let recent = self.decrees.iter().rev().take(REPORTED_MAX);
        recent.filter_map(|(number, filed)| Some((*number, filed.refusal.clone()?))).collect()
    }

    /// Whether one more decree can wait for the members that lack those after `floor`.
    pub fn has_room(&self, floor: u64) -> bool {
        floor > self.floor || self.decrees.len() < DECREES_MAX && self.bytes < DECREE_BYTES_MAX
    }
}

impl Broker {
    pub fn charter(&self) -> Option<&Charter> {
        self.state.charter()
    }

    /// Starts on a cluster's log after `floor`, and carries out what comes after `joined`.
    pub fn join(
        &mut self,
        roll: Roll,
        (floor, joined): (u64, u64),
        disputed: BTreeSet<String>,
        now: Now,
    ) -> Result<(), Refusal> {
        self.require_level_2("a cluster of brokers")?;
        let (before, roll) = (self.roll(), self.without_return(roll));
        let charter = Charter {
            own: self.settings.broker_name.clone(),
            roll: Json(Arc::new(roll)),
            version: floor,
            joined,
            floor,
            decrees: Default::default(),
            bytes: 0,
            disputed,
        };
        self.log(Change::Chartered { charter: Some(charter) });
        self.heed_roll(before, now);
        Ok(())
    }

    /// For a member.
    pub fn copy_roll(&mut self, roll: Roll, version: u64, now: Now) {
        let (before, roll) = (self.roll(), self.without_return(roll));
        self.log(Change::Enrolled { roll: Json(Arc::new(roll)), version });
        self.heed_roll(before, now);
    }

    /// For the keeper. With `past`, numbers up to that one may have been given out elsewhere.
    pub fn revise_roll(
        &mut self,
        mut roll: Roll,
        past: Option<u64>,
        now: Now,
    ) -> Result<(), Refusal> {
        let version = self.charter().map_or(0, |charter| charter.version);
        if past.is_none() && self.roll().is_some_and(|known| *known == roll) {
            return Ok(());
        }
        if roll.seats.len() > SEATS_MAX {
            roll.seats.extract_if(.., |_, seat| seat.part == Part::Retired).next();
        }
        Refusal::check_limit(roll.seats.len(), SEATS_MAX, "brokers of a cluster")?;
        let next_era = |past: u64| (past.max(version) / ERA + 1).saturating_mul(ERA);
        let number = past.map_or(version + 1, next_era);
        self.audit_roll(&roll);
        self.copy_roll(Roll { revision: number, ..roll }, number, now);
        Ok(())
    }

    /// In the name of whoever is acting.
    pub fn file_decree(
        &mut self,
        (number, decree, time): (u64, DecreeText, Millis),
        refusal: Option<String>,
        floor: u64,
    ) {
        let actor = self.acting.as_ref().map(|(actor, _)| Actor::clone(actor));
        self.log(Change::Decreed { number, filed: Filed { decree, refusal, actor, time }, floor });
    }

    /// Whether a client has added to the topic after this time.
    pub fn was_fed_after(&self, topic: &str, time: Millis) -> bool {
        self.state.topic(topic).is_some_and(|(_, topic)| topic.last_fed > Some(time))
    }

    /// How far a group has read each queue, confirmed or not.
    pub fn places_reached(&self, group: &str) -> Vec<(QueueRange, u64)> {
        let places = self.state.groups.get(group).into_iter().flat_map(|it| it.progress.iter());
        let reaches = places.filter_map(|(queue, progress)| {
            Some((self.range_of(*queue)?, progress.next.max(self.committed_offset(group, *queue))?))
        });
        reaches.collect()
    }

    pub fn roll(&self) -> Option<Arc<Roll>> {
        self.charter().map(|charter| charter.roll.0.clone())
    }

    /// Those of the name servers.
    pub fn values(&self) -> Arc<Values> {
        self.state.cluster.as_ref().map(|cluster| cluster.values.0.clone()).unwrap_or_default()
    }

    pub fn merge_value(&mut self, value: Value) -> Result<(), Refusal> {
        self.require_level_2("a name server's value")?;
        let (is_news, bytes) = {
            let known = self.values();
            (known.is_news(&value), known.bytes() + value.bytes())
        };
        if is_news {
            let needed = if value.text.is_some() { bytes } else { 0 };
            Refusal::check_limit(needed, values::BYTES_MAX, "bytes of keys and values")?;
            self.log(Change::ValueSet { value: Json(value) });
        }
        Ok(())
    }

    /// Data that runs under another name, or in another cluster, is no longer that member.
    pub(crate) fn check_charter(&mut self) {
        let crate::Settings { cluster, broker_name, .. } = &self.settings;
        if self.charter().is_some_and(|it| it.own != *broker_name || it.roll.0.cluster != *cluster)
        {
            self.leave_cluster();
        }
    }

    pub fn leave_cluster(&mut self) {
        if let before @ Some(_) = self.roll() {
            self.log(Change::Chartered { charter: None });
            self.heed_roll(before, Now::default());
        }
    }

    /// A new broker may have taken the name of one that has handed its queues over.
    fn without_return(&self, mut roll: Roll) -> Roll {
        let (was, own) = (self.charter().map(Charter::part), &self.settings.broker_name);
        if was == Some(Part::Retired)
            || self.is_closed() && roll.part_of(own) != Some(Part::Closing)
        {
            roll.seats.entry(own.clone()).or_default().part = Part::Retired;
        }
        roll
    }

    /// Only the end of a retirement walks the topics.
    fn heed_roll(&mut self, before: Option<Arc<Roll>>, now: Now) {
        let roll = self.roll().unwrap_or_default();
        for (broker, seat) in before.iter().flat_map(|before| before.expected()) {
            let part = roll.part_of(broker);
            if seat.part.is_leaving() && !part.is_some_and(Part::is_leaving) {
                self.end_retirement_of(broker);
            }
            if part == Some(Part::Retired) || part.is_none() && seat.part == Part::Guest {
                self.dismiss_sibling_everywhere(broker, now);
            }
        }
    }
}
