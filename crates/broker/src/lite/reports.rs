//! Light queues as operators see them. No report lists all.

use std::collections::{BTreeSet, BinaryHeap};
use std::ops::ControlFlow;

use apogee_protocol::Properties;
use apogee_protocol::lite::*;
use apogee_protocol::property::Kind;
use apogee_store::{Position, QueueKey, TopicId};

use super::listeners::EVERYBODY;
use super::{Address, Child, ChildLease, ListenerReport};
use crate::insight::Stage;
use crate::state::lite::{Family, PLAIN, Row};
use crate::{Backlog, Broker, Now, Refusal, View};

const READERS_LISTED_MAX: usize = 16;

/// A child in which a group is behind.
#[derive(Clone)]
pub struct ChildLag {
    pub address: Address,
    pub child: Child,
    /// The first offset that it has not finished.
    pub offset: u64,
    pub unread: u64,
}

fn reader_report(family: &Family, (name, child): (&str, Child), group: String) -> ReaderReport {
    let next = family.next(name, &group).unwrap_or(0).clamp(child.min, child.end);
    let flight = family.flight(name, &group);
    let (in_flight, ahead) = flight.map_or((0, 0), |it| (it.leases.len() as u64, it.ahead.count()));
    let offset = family.unfinished(name, &group).map_or(next, |offset| offset.min(next));
    ReaderReport {
        group,
        offset,
        unread: (child.end - next).saturating_sub(ahead) + in_flight,
        in_flight,
    }
}

impl Broker {
    /// How many light queues there are, groups' places in them, leases, and subscriptions.
    pub fn light_counts(&self) -> [u64; 4] {
        let lite = &self.state.lite;
        [lite.children, lite.places, lite.leases, self.listeners.subscriptions as u64]
    }

    /// The topic that a group is bound to.
    pub fn parent_of(&self, group: &str) -> Result<&str, Refusal> {
        let parent = self.group(group)?.1.parent();
        parent.ok_or_else(|| Refusal::Invalid(format!("group {group} is no lite group")))
    }

    /// A lite group's topic, and what waits for it there: in the children that it has begun to read,
    /// or in all if it is a wildcard group.
    pub fn child_backlog(&self, group: &str) -> Option<(&str, Backlog)> {
        let settings = self.group(group).ok()?.1;
        let parent = settings.parent()?;
        let family = self
            .state
            .family(self.topic_id(parent).ok()?)
            .filter(|_| !self.has_handed_over(parent));
        let reader = family.and_then(|it| it.reader(group)).cloned().unwrap_or_default();
        let all = family.filter(|_| settings.is_wildcard()).map(|family| family.tally.messages);
        let ready = all.unwrap_or(reader.begun).saturating_sub(reader.passed);
        Some((parent, Backlog { ready, in_flight: reader.leases }))
    }

    /// How far a lite group is with a message of its topic. `None` if that is in no child, or in one
    /// that has since expired.
    pub fn child_stage(
        &self,
        group: &str,
        (position, home, properties): (Position, (QueueKey, u64), Properties),
        now: Now,
    ) -> Option<Stage> {
        let parent = self.parent_of(group).ok()?;
        let is_own = |queue: &str| matches!(Name::parse(queue), Some(Name::Child { parent: it, .. }) if it == parent);
        let (queue, offset) = dispatched(properties).find(|(queue, _)| is_own(queue))?;
        let address = self.address(queue).ok()?;
        let (family, child) = (self.family_of(&address)?, self.child(&address));
        let is_merged = self.is_merged(&address);
        let (offset, is_grafted) = self.merges(&address).find(home, offset);
        // A lease from before a merge has kept its offset.
        let is_its = |it: &&ChildLease| it.home == home || !is_merged && it.offset == offset;
        if let Some(lease) = self.leases_in(&address, group).iter().find(is_its) {
            let deliveries = lease.earlier_deliveries + 1;
            return Some(Stage::Leased { deliveries, is_invisible: lease.deadline > now.time });
        }
        let is_ahead = family.unread_from(address.name(), group, offset).start > offset;
        (is_grafted || (child.first..=child.last).contains(&position)).then(|| {
            match family.next(address.name(), group) {
                None => Stage::Unstarted,
                Some(next) if offset < next || is_ahead => Stage::Passed,
                Some(next) => Stage::Waiting { ahead: offset.saturating_sub(next.max(child.min)) },
            }
        })
    }

    /// A topic is lite if it is declared so or has children.
    pub fn check_lite_topic(&self, topic: &str) -> Result<(), Refusal> {
        let is_lite = self.is_lite(self.topic_id(topic)?);
        is_lite
            .then_some(())
            .ok_or_else(|| Refusal::Invalid(format!("topic {topic} is no lite topic")))
    }

    fn is_lite(&self, id: TopicId) -> bool {
        let kind =
            self.state.topics.get(&id).and_then(|it| Kind::declared(&it.settings.attributes));
        kind == Some(Kind::Lite) || self.state.family(id).is_some()
    }

    /// Each as a client id and its group.
    pub fn subscribers_of(&self, parent: &str, child: &str) -> Vec<(String, String)> {
        let wildcards = self.state.wildcards_of(parent).map(|it| (EVERYBODY.into(), it.clone()));
        let holders =
            self.state.bound_to(parent).flat_map(|it| self.listeners.holders((parent, it), child));
        let holders = holders.map(|number| &self.listeners.all[number as usize]);
        let all = holders.map(|it| (it.client.clone(), it.group.clone())).chain(wildcards);
        all.collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn listener_report(
        &self,
        (parent, group): (&str, &str),
        client: &str,
        limit: usize,
    ) -> Result<Option<ListenerReport>, Refusal> {
        self.lite_group(group, parent)?;
        let listener = self.listeners.find((parent, group), client);
        Ok(listener.map(|number| &self.listeners.all[number as usize]).map(|it| ListenerReport {
            last_access: it.last_access,
            last_consumption: it.last_consumption,
            count: it.children.len(),
            children: it.children.iter().take(limit).map(|child| child.to_string()).collect(),
        }))
    }

    /// [`PREFIX`] stands for the light queues that have no parent.
    fn family_id(&self, topic: &str) -> Result<TopicId, Refusal> {
        if topic == PREFIX { Ok(PLAIN) } else { self.topic_id(topic) }
    }
}

impl View {
    /// Those that are declared so or have children, and [`PREFIX`] if there are plain light queues.
    pub fn lite_topics(&self) -> Vec<&str> {
        let topics = self
            .state
            .topics
            .iter()
            .filter(|(id, _)| self.is_lite(**id))
            .map(|(_, topic)| topic.name.as_str());
        let all: BTreeSet<_> = topics.chain(self.state.family(PLAIN).map(|_| PREFIX)).collect();
        all.into_iter().collect()
    }

    /// The groups are those that are bound to the topic.
    pub fn child_totals(&self, topic: &str) -> Result<Totals, Refusal> {
        let family = self.state.family(self.family_id(topic)?);
        let tally = family.map(|family| family.tally).unwrap_or_default();
        let groups = self.state.bound_to(topic).map(|group| {
            let backlog = self.child_backlog(group).unwrap_or_default().1;
            let is_wildcard = self.group(group).is_ok_and(|(_, settings)| settings.is_wildcard());
            let begun = family.and_then(|it| it.reader(group)).map_or(0, |it| it.begun);
            GroupTotals {
                group: group.clone(),
                unread: backlog.lag(),
                in_flight: backlog.in_flight,
                unbegun: if is_wildcard { 0 } else { tally.messages.saturating_sub(begun) },
                is_wildcard,
            }
        });
        Ok(Totals {
            children: tally.children,
            messages: tally.messages,
            expired_children: tally.expired_children,
            expired_unread: tally.expired_unread,
            expired_unread_time: tally.expired_unread_time,
            groups: groups.collect(),
        })
    }

    pub fn children(&self, topic: &str, query: &ChildQuery) -> Result<ChildPage, Refusal> {
        if query.limit > ChildQuery::LIMIT_MAX {
            let limit = ChildQuery::LIMIT_MAX;
            return Err(Refusal::Invalid(format!("a page has at most {limit} children")));
        }
        let mut page = ChildPage { totals: self.child_totals(topic)?, ..ChildPage::default() };
        let Some(family) = self.state.family(self.family_id(topic)?) else { return Ok(page) };
        let after = query.after.as_deref().unwrap_or_default();
        family.visit_from(after.max(&query.prefix), |row| {
            let (Row::Child(name, _) | Row::Place { child: name, .. }) = row;
            if !name.starts_with(&query.prefix) {
                return ControlFlow::Break(());
            }
            let Row::Child(name, child) = row else { return ControlFlow::Continue(()) };
            page.has_more = name != after && page.children.len() == query.limit;
            if page.has_more {
                return ControlFlow::Break(());
            }
            page.children.extend((name != after).then(|| child_report(family, name, child)));
            ControlFlow::Continue(())
        });
        Ok(page)
    }

    /// What a lite group has not finished in the children that it has begun, or in all if it is a
    /// wildcard group: the sum, the `count` with the most, and the `count` that were begun first.
    pub fn child_lags(
        &self,
        group: &str,
        count: usize,
    ) -> Result<(u64, [Vec<ChildLag>; 2]), Refusal> {
        let parent = self.parent_of(group)?;
        let (id, settings) = self.lite_group(group, parent)?;
        let Some(family) = self.state.family(id) else { return Ok(Default::default()) };
        let (mut total, mut tops) =
            (0, [BinaryHeap::<(Position, String)>::new(), BinaryHeap::new()]);
        let mut note = |name: &str, child: Child| {
            let unread = reader_report(family, (name, child), group.into()).unread;
            total += unread;
            for (top, rank) in tops.iter_mut().zip([!unread, child.first]).filter(|_| unread > 0) {
                if top.len() < count || top.peek().is_some_and(|(last, _)| rank < *last) {
                    top.push((rank, name.into()));
                    (top.len() > count).then(|| top.pop());
                }
            }
        };
        let (owner, is_wildcard, mut last) =
            (family.owner(group), settings.is_wildcard(), Child::default());
        family.visit_from("", |row| {
            match row {
                Row::Child(name, child) if is_wildcard => note(name, child),
                Row::Child(_, child) => last = child,
                Row::Place { child, owner: own, next } if Some(own) == owner && !is_wildcard => {
                    if next < last.end || family.flight(child, group).is_some() {
                        note(child, family.child(child).unwrap_or_default());
                    }
                }
                Row::Place { .. } => {}
            }
            ControlFlow::<()>::Continue(())
        });
        let lag = |(_, name): (Position, String)| {
            self.child_lag(Address::new(id, Name::Child { parent, child: &name }), group)
        };
        let tops = tops.map(|top| Vec::from_iter(top.into_sorted_vec().into_iter().map(lag)));
        Ok((total, tops))
    }

    pub fn child_lag(&self, address: Address, group: &str) -> ChildLag {
        let child = self.child(&address);
        let report = self
            .family_of(&address)
            .map(|it| reader_report(it, (address.name(), child), group.into()));
        let ReaderReport { offset, unread, .. } = report.unwrap_or_default();
        ChildLag { address, child, offset, unread }
    }
}

fn child_report(family: &Family, name: &str, child: Child) -> ChildReport {
    let mut readers = Vec::new();
    family.visit_places(name, |owner, _| {
        readers.extend(family.group_of(owner).map(|it| reader_report(family, (name, child), it)));
        if readers.len() < READERS_LISTED_MAX {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    let Child { min: min_offset, end: max_offset, time: last_time, .. } = child;
    ChildReport { name: name.into(), min_offset, max_offset, last_time, readers }
}
