//! What a broker holds for its cluster. A broker on its own has none of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use apogee_protocol::json;
use apogee_protocol::roll::{Part, Roll};
use apogee_protocol::values::Values;
use apogee_store::{Millis, Position, TimerKey};
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{DecreeText, State};
use crate::pages::SortedMap;
use crate::trail::TRAIL_TOPIC;

#[derive(Clone, Default, Encode, Decode)]
pub(crate) struct Cluster {
    #[n(0)]
    pub charter: Option<Charter>,
    /// Of the name servers.
    #[n(1)]
    pub values: Json<Arc<Values>>,
    /// What a retiring broker has sent, and has no receipt for.
    #[n(2)]
    pub shipment: Option<Shipment>,
    #[n(3)]
    pub shipped_timers: u64,
    /// The number of the last shipment from each retiring broker. With the trail's name behind the
    /// broker's, the number of its next record.
    #[n(4)]
    pub receipts: BTreeMap<String, u64>,
}

/// A broker's copy of the cluster's log.
#[derive(Clone, Encode, Decode)]
pub struct Charter {
    /// The name under which this broker joined.
    #[n(0)]
    pub own: String,
    #[n(1)]
    pub roll: Json<Arc<Roll>>,
    /// The number of the last decree or roll that it has.
    #[n(2)]
    pub version: u64,
    /// It joined after the decrees up to here, and only keeps them for others.
    #[n(3)]
    pub joined: u64,
    /// Every member has had the decrees up to here, and they are gone.
    #[n(4)]
    pub floor: u64,
    #[cbor(n(5), with = "crate::pages::map")]
    pub(crate) decrees: SortedMap<u64, Filed>,
    #[n(6)]
    pub(crate) bytes: usize,
    /// The users that were otherwise here than in the cluster when it joined, until a decree names them.
    #[cbor(n(7), default)]
    pub disputed: BTreeSet<String>,
}

#[derive(Clone, Encode, Decode)]
pub struct Filed {
    #[n(0)]
    pub decree: DecreeText,
    /// Why this broker did not carry it out.
    #[n(1)]
    pub refusal: Option<String>,
    #[n(2)]
    pub actor: Option<crate::Actor>,
    /// When it was declared, by this broker's clock.
    #[n(3)]
    pub time: Millis,
}

#[derive(Clone, Encode, Decode)]
pub struct Shipment {
    /// Later ones have higher numbers.
    #[n(0)]
    pub number: u64,
    #[n(1)]
    pub heir: String,
    #[n(2)]
    pub timers: Vec<TimerKey>,
    #[n(3)]
    pub halves: Vec<Position>,
}

impl Charter {
    pub fn is_keeper(&self) -> bool {
        self.roll.0.keeper == self.own
    }

    pub fn part(&self) -> Part {
        self.roll.0.part_of(&self.own).filter(|part| *part != Part::Guest).unwrap_or(Part::Member)
    }

    pub(super) fn file(&mut self, number: u64, filed: Filed, floor: u64) {
        (self.version, self.floor) = (number, floor.max(self.floor));
        self.bytes += filed.decree.bytes();
        if let Some(user) = filed.decree.user().filter(|_| number > self.joined) {
            self.disputed.remove(&user);
        }
        self.decrees.insert(number, filed);
        while let Some(first) = self.decrees.keys().next().copied().filter(|it| *it <= self.floor) {
            self.bytes -= self.decrees.remove(&first).map_or(0, |filed| filed.decree.bytes());
        }
    }
}

impl State {
    pub(crate) fn charter(&self) -> Option<&Charter> {
        self.cluster.as_ref()?.charter.as_ref()
    }

    pub(super) fn cluster_mut(&mut self) -> &mut Cluster {
        self.cluster.get_or_insert_default()
    }

    pub(super) fn change_charter(&mut self, change: impl FnOnce(&mut Option<Charter>)) {
        let Cluster { charter, receipts, .. } = self.cluster_mut();
        change(charter);
        let part_of = |broker: &str| charter.as_ref()?.roll.0.part_of(broker);
        receipts.retain(|sender, _| {
            part_of(sender.strip_suffix(TRAIL_TOPIC).unwrap_or(sender))
                .is_some_and(Part::is_leaving)
        });
        self.note_closure();
    }

    pub(super) fn note_closure(&mut self) {
        self.is_closed =
            matches!(self.charter().map(Charter::part), Some(Part::Closing | Part::Retired));
    }
}

/// What clients and name servers know as JSON is logged as that text.
#[derive(Clone, Debug, Default)]
pub struct Json<T>(pub T);

impl<C, T: Serialize> Encode<C> for Json<T> {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        encoder.str(&String::from_utf8_lossy(&json::encode(&self.0)))?.ok()
    }
}

impl<'b, C, T: DeserializeOwned> Decode<'b, C> for Json<T> {
    fn decode(decoder: &mut Decoder<'b>, _: &mut C) -> Result<Self, decode::Error> {
        serde_json::from_str(decoder.str()?).map(Self).map_err(decode::Error::message)
    }
}
