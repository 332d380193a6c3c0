//! Expiry is a logged outcome. Deleting the files that it frees is each node's own business.

use std::collections::BTreeMap;

use apogee_store::{Position, QueueKey};

use crate::state::Change;
use crate::{Broker, QueueRange};

impl Broker {
    /// No queue has a message before this position.
    pub fn expired_through(&self) -> Position {
        self.state.expired_through
    }

    pub fn occupied_queues(&self) -> Vec<QueueRange> {
        let ranges = self.state.topics.iter().flat_map(|(id, topic)| {
            (0..).zip(&topic.queues).map(|(number, queue)| QueueRange::of(*id, number, queue))
        });
        ranges.filter(|range| range.min < range.end).collect()
    }

    /// Drops every queued message before `through`, given the queues' new least offsets.
    pub fn expire(&mut self, through: Position, min_offsets: BTreeMap<QueueKey, u64>) {
        self.log(Change::Expired { through, min_offsets });
    }

    /// The undecided transactions that have outlived retention, in order.
    pub fn undecided(&self) -> Vec<Position> {
        self.state
            .halves
            .range(..self.state.expired_through)
            .map(|(position, _)| *position)
            .collect()
    }
}
