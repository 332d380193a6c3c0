//! Tells which half messages are undecided.
//!
//! Each check appends a copy of the half message, and a decision may name any of the copies.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use apogee_protocol::{Record, property};
use apogee_store::Position;

use crate::apache::name;
use crate::catalog::Address;

/// A check may copy a half message just after its decision. This many decisions are remembered.
const DECISIONS_KEPT: usize = 1 << 16;

#[derive(Default)]
pub struct Transactions {
    /// By the position of the first copy, which is the one that its producer knows.
    open: BTreeMap<Position, Transaction>,
    by_identity: HashMap<u128, Position>,
    by_offset: HashMap<u64, Position>,
    decided: HashSet<u128>,
    decided_in_order: VecDeque<u128>,
}

struct Transaction {
    identity: u128,
    /// Of its copies in the half topic.
    offsets: Vec<u64>,
    is_given_up: bool,
}

impl Transactions {
    pub fn note_half(&mut self, record: &Record, address: Address) {
        let identity = address.identify(record, ());
        let marks = [property::TRANSACTION_CHECKS, name::FIRST_HALF_OFFSET];
        let is_copy = marks.iter().any(|mark| record.properties.get(mark).is_some());
        let first = self.by_identity.get(&identity).copied().filter(|_| is_copy);
        if first.is_none() && is_copy && self.decided.contains(&identity) {
            return;
        }
        let first = first.unwrap_or(record.physical_offset);
        let new = || Transaction { identity, offsets: Vec::new(), is_given_up: false };
        let transaction = self.open.entry(first).or_insert_with(new);
        transaction.offsets.push(record.queue_offset);
        // An operator can have the checks resumed.
        transaction.is_given_up = false;
        self.by_identity.insert(identity, first);
        self.by_offset.insert(record.queue_offset, first);
    }

    /// The body lists offsets of the half topic. Commits and rollbacks look alike.
    pub fn note_decisions(&mut self, record: &Record) {
        let offsets = str::from_utf8(record.body).unwrap_or_default().split(',');
        for offset in offsets.filter_map(|offset| offset.parse().ok()) {
            if let Some(&first) = self.by_offset.get(&offset) {
                self.decide(first);
            }
        }
    }

    /// 5.x writes its decisions in batches, so a crash may leave only the committed message.
    pub fn note_commit(&mut self, record: &Record, address: Address) {
        let first = self.by_identity.get(&address.identify(record, ())).copied();
        if let Some(first) = first.filter(|first| *first <= record.prepared_offset) {
            self.decide(first);
        }
    }

    /// For a record of the topic that lists those which ran out of checks.
    pub fn note_given_up(&mut self, record: &Record) {
        let identity = Address::real(record).map(|address| address.identify(record, ()));
        let first = identity.and_then(|identity| self.by_identity.get(&identity));
        if let Some(transaction) = first.and_then(|first| self.open.get_mut(first)) {
            transaction.is_given_up = true;
        }
    }

    /// `None` unless an undecided transaction begins here. Otherwise, whether Apache had given up
    /// checking it.
    pub fn is_given_up(&self, position: Position) -> Option<bool> {
        self.open.get(&position).map(|transaction| transaction.is_given_up)
    }

    fn decide(&mut self, first: Position) {
        let Some(Transaction { identity, offsets, .. }) = self.open.remove(&first) else { return };
        offsets.iter().for_each(|offset| _ = self.by_offset.remove(offset));
        if self.by_identity.get(&identity) == Some(&first) {
            self.by_identity.remove(&identity);
        }
        self.decided.insert(identity);
        self.decided_in_order.push_back(identity);
        if self.decided_in_order.len() > DECISIONS_KEPT {
            self.decided_in_order.pop_front().map(|oldest| self.decided.remove(&oldest));
        }
    }
}
