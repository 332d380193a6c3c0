//! A child goes when its messages have all expired, or when it has been idle for as long as its topic
//! says. Plain light queues stay until they are deleted, since their readers keep offsets.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use apogee_protocol::lite::Name;
use apogee_store::{Millis, Position, QueueKey, TopicId};

use super::{Address, Child, Cut};
use crate::state::Change;
use crate::state::lite::{PLAIN, Row};
use crate::{Broker, Now, QueueRange, Refusal, View};

/// One look at the table.
pub struct Survey {
    pub topic: TopicId,
    /// No message of the topic before this is kept.
    pub floor: Position,
    /// The name at which to begin.
    pub from: String,
    pub now: Millis,
}

/// A child as it was seen, and what is to become of it.
pub struct Stale {
    pub address: Address,
    pub child: Child,
    /// Otherwise only its oldest messages are gone, and the first that is kept has to be looked up.
    pub is_over: bool,
}

impl View {
    /// The topics whose children may have expired, each with its queues that have messages.
    pub fn aging_families(&self) -> Vec<(TopicId, Vec<QueueRange>)> {
        let families = self.state.all_families().filter(|(_, family)| family.table.bytes() > 0);
        let topics = families.filter_map(|(id, _)| Some((id, self.state.topics.get(&id)?)));
        let aging = topics.filter(|(_, topic)| {
            topic.settings.child_life().is_some() || topic.queues.iter().any(|queue| queue.min > 0)
        });
        let ranges = aging.map(|(id, topic)| {
            let queues = (0..).zip(&topic.queues).filter(|(_, queue)| queue.min < queue.end);
            let range = |(number, queue): (u32, &crate::state::Queue)| QueueRange {
                queue: QueueKey { topic: id, queue: number },
                min: queue.min,
                end: queue.end,
            };
            (id, queues.map(range).collect())
        });
        ranges.collect()
    }

    pub fn wildcard_groups(&self) -> BTreeSet<String> {
        let families = self.state.all_families().filter_map(|(id, _)| self.state.topics.get(&id));
        families.flat_map(|topic| self.state.wildcards_of(&topic.name)).cloned().collect()
    }

    /// About `limit` children, and the name at which to go on.
    pub fn stale_children(&self, survey: &Survey, limit: usize) -> (Vec<Stale>, Option<String>) {
        let (topic, mut found) = (self.state.topics.get(&survey.topic), Vec::<Stale>::new());
        let Some((topic, family)) = topic.zip(self.state.family(survey.topic)) else {
            return (found, None);
        };
        let idle_since = topic.settings.child_life().map(|life| survey.now - life - 1000);
        let resume = family.visit_from(&survey.from, |row| {
            let Row::Child(name, child) = row else { return ControlFlow::Continue(()) };
            if found.len() >= limit {
                return ControlFlow::Break(name.to_owned());
            }
            let is_idle = idle_since.is_some_and(|since| child.time <= since);
            if !is_idle && child.first >= survey.floor {
                return ControlFlow::Continue(());
            }
            let mut leases = family.flights_of(name).flat_map(|(_, flight)| &flight.leases);
            let is_over = match is_idle {
                true => leases.all(|lease| lease.deadline <= survey.now),
                false => child.last < survey.floor && leases.next().is_none(),
            };
            if is_over || child.first < survey.floor && child.min < child.end {
                let address =
                    Address::new(survey.topic, Name::Child { parent: &topic.name, child: name });
                found.push(Stale { address, child, is_over });
            }
            ControlFlow::Continue(())
        });
        (found, resume)
    }
}

impl Broker {
    /// Each child is cut to the offset and position that go with it, or goes if it has none. They are
    /// of one family. One that has changed since it was seen is left for the next time.
    pub fn cut_children<'a>(
        &mut self,
        children: impl IntoIterator<Item = (&'a Stale, Option<(u64, Position)>)>,
        now: Now,
    ) {
        let (mut family, mut cuts) = (PLAIN, Vec::<Cut>::new());
        for (Stale { address, child: seen, .. }, kept) in children {
            let (child, name) = (self.child(address), address.name());
            let is_out = || {
                let flights =
                    self.family_of(address).into_iter().flat_map(|it| it.flights_of(name));
                flights.flat_map(|(_, flight)| &flight.leases).any(|it| it.deadline > now.time)
            };
            let is_due = match kept {
                Some((min, first)) => {
                    let moves_first = first > child.first && !self.is_merged(address);
                    child.first == seen.first && (min > child.min || moves_first)
                }
                None => {
                    child == *seen
                        && !is_out()
                        && !self.holds_expiry()
                        && !self.is_adopting(address.family)
                }
            };
            family = address.family;
            cuts.extend(is_due.then(|| (name.into(), kept)));
        }
        if !cuts.is_empty() {
            let spared = self.newcomers(family);
            self.log(Change::ChildrenCut { family, cuts, time: now.time, spared });
        }
    }

    /// All children have been surveyed since these were the wildcard groups.
    pub fn note_survey(&mut self, wildcard_groups: BTreeSet<String>) {
        self.listeners.surveyed_for = Some(wildcard_groups);
    }

    /// The wildcard groups that may still find messages which expired before they were made.
    fn newcomers(&self, family: TopicId) -> Vec<String> {
        let parent = self.state.topics.get(&family).map_or("", |topic| &topic.name);
        let known = self.listeners.surveyed_for.as_ref();
        let is_new = |group: &&String| known.is_some_and(|known| !known.contains(*group));
        self.state.wildcards_of(parent).filter(is_new).cloned().collect()
    }

    /// Its messages stay in their topics.
    pub(crate) fn delete_light_queue(&mut self, queue: &str) -> Result<(), Refusal> {
        let address = match self.address(queue) {
            Err(Refusal::NoTopic(_)) => return Ok(()),
            address => address?,
        };
        let child = self.child(&address);
        if child.end > 0 {
            if self.is_adopting(address.family) || self.is_sealed(address.family) {
                return Err(Refusal::Forbidden(format!("{queue} stays until its topic has moved")));
            }
            let (family, cuts) = (address.family, vec![(address.name().into(), None)]);
            let time = self.acting.as_ref().map_or(child.time, |(_, time)| *time);
            self.log(Change::ChildrenCut { family, cuts, time, spared: Vec::new() });
            let record = apogee_protocol::audit::Record::new("topic.delete", "Topic", queue);
            self.audit(record.change("messages", Some((child.end - child.min).to_string()), None));
        }
        Ok(())
    }
}

impl View {
    /// The homes of all messages that are leased from light queues.
    pub(crate) fn leased_from_children(&self) -> impl Iterator<Item = (QueueKey, u64)> {
        let flights = self.state.all_families().flat_map(|(_, family)| family.flights.values());
        flights.flat_map(|flight| &flight.leases).map(|lease| lease.home)
    }
}
