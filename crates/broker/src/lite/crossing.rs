//! A child's order across a [shift](crate::shifts), which may have left its older messages on another
//! broker. A message then goes out only once its group has finished those.

use std::collections::BTreeSet;

use apogee_store::Millis;

use super::{Address, ChildPop};
use crate::Broker;

/// Whom to ask before messages of a topic's children go out.
pub struct Caution {
    pub brokers: BTreeSet<String>,
    /// No child has changed its broker before this store time,
    pub since: Millis,
    /// or after this one.
    pub until: Millis,
}

impl Broker {
    /// `None` if all of the child is here.
    pub fn caution(&self, address: &Address) -> Option<Caution> {
        let topic = self.state.topics.get(&address.family)?;
        let (since, until) = self.shifted_span(topic)?;
        let brokers = self.fellow_holders(&topic.name);
        (!brokers.is_empty()).then_some(Caution { brokers, since, until })
    }

    /// The client's pops leave the child alone until this time.
    pub fn defer_child(&mut self, request: &ChildPop, address: &Address, until: Millis) {
        if let Some(number) = self.holder(request, address).flatten() {
            self.listeners.all[number as usize].rest(&address.name().into(), Some(until));
        }
    }
}
