//! The brokers that a cluster should have. Name servers hold it as one of their values, which
//! Apache's can do too.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Its keys are the names of clusters, and its values their rolls, as JSON.
pub const NAMESPACE: &str = "APOGEE_CLUSTER";

/// Tells two clusters of one name apart. The brokers of the lesser join the greater.
pub type Founding = (u64, u32);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Roll {
    pub cluster: String,
    pub founding: Founding,
    /// Its number in the cluster's log.
    pub revision: u64,
    /// The broker whose log is the cluster's.
    pub keeper: String,
    pub seats: BTreeMap<String, Seat>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Seat {
    pub part: Part,
    /// Of its last known master.
    pub address: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    /// It follows the cluster's log.
    Member,
    /// A member that serves as usual, and copies what is unfinished to the others.
    Retiring,
    /// It hands out nothing new, and hands its queues over. There is no way back.
    Closing,
    Retired,
    /// Apache's, an older release, or one that has yet to join.
    #[default]
    #[serde(other)]
    Guest,
}

impl Part {
    pub fn follows(self) -> bool {
        self == Self::Member || self.is_leaving()
    }

    pub fn is_leaving(self) -> bool {
        matches!(self, Self::Retiring | Self::Closing)
    }
}

impl Roll {
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&crate::json::encode(self)).into_owned()
    }

    /// Of two rolls of a cluster, the greater counts.
    pub fn rank(&self) -> (Founding, u64) {
        (self.founding, self.revision)
    }

    pub fn part_of(&self, broker: &str) -> Option<Part> {
        self.seats.get(broker).map(|seat| seat.part)
    }

    /// The brokers that should be running.
    pub fn expected(&self) -> impl Iterator<Item = (&String, &Seat)> + Clone {
        self.seats.iter().filter(|(_, seat)| seat.part != Part::Retired)
    }

    pub fn followers(&self) -> impl Iterator<Item = &String> + Clone {
        self.seats.iter().filter(|(_, seat)| seat.part.follows()).map(|(name, _)| name)
    }

    /// Those that may be given topics.
    pub fn members(&self) -> impl Iterator<Item = &String> + Clone {
        self.seats.iter().filter(|(_, seat)| seat.part == Part::Member).map(|(name, _)| name)
    }
}

/// Spreads topics evenly over brokers, and gives the same answer to whoever asks.
pub fn home_of<'a>(topic: &str, brokers: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    brokers.max_by_key(|broker| crate::values::hash(&[topic, broker]))
}
