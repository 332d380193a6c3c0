//! Which client holds which children, and which of those may have something for it. Only a leader
//! knows this, and clients tell a new one again.
//!
//! A message finds its listeners by one lookup, and a pop looks only at children that were roused. So
//! idle children cost neither anything.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use apogee_store::Millis;
use slab::Slab;
use smallvec::SmallVec;

/// Stands for all clients of a wildcard group, which share one listener.
pub(super) const EVERYBODY: &str = "*";
/// With this many roused, a wildcard's listener finds the rest by a walk through the table.
const ROUSED_MAX: usize = 100_000;
const ATTEMPTS_MAX: usize = 256;

type Name = Arc<str>;

#[derive(Default)]
pub(crate) struct Listeners {
    /// By topic, and then by group.
    audiences: BTreeMap<String, BTreeMap<String, Audience>>,
    pub(super) all: Slab<Listener>,
    /// When each listener was last heard from, by the uptime.
    by_age: BTreeSet<(Millis, u32)>,
    pub(super) subscriptions: usize,
    /// The wildcard groups when the last whole survey for expiry began.
    pub(super) surveyed_for: Option<BTreeSet<String>>,
}

#[derive(Default)]
struct Audience {
    clients: BTreeMap<String, u32>,
    holders: BTreeMap<Name, SmallVec<[u32; 2]>>,
}

#[derive(Default)]
pub(super) struct Listener {
    pub topic: String,
    pub group: String,
    pub client: String,
    pub children: BTreeSet<Name>,
    /// Others have taken these from it. It gets one back only by adding it anew.
    pub displaced: BTreeSet<Name>,
    roused: BTreeSet<Name>,
    /// The last that was looked at, so that all get their turn.
    turn: Option<Name>,
    /// Children that have messages out, and when those are due again.
    blocked: BTreeMap<Name, Millis>,
    alarms: BTreeSet<(Millis, Name)>,
    /// What its latest pops that had an attempt id took from.
    attempts: VecDeque<(u64, Name)>,
    /// Where a wildcard's walk goes on.
    pub walk: Option<Walk>,
    /// It has missed a child, so another walk follows this one.
    pub has_overflowed: bool,
    heard: Millis,
    pub last_access: Millis,
    pub last_consumption: Millis,
}

#[derive(Clone)]
pub(super) enum Walk {
    /// A redriven letter may be in flight for a child that is gone.
    Flights(String),
    Table(String),
}

/// A client that has to be told that another has taken its child.
pub struct Displaced {
    pub listener: u32,
    pub client: String,
    pub child: String,
}

pub struct ListenerReport {
    pub last_access: Millis,
    pub last_consumption: Millis,
    pub count: usize,
    pub children: Vec<String>,
}

impl Listener {
    pub fn is_crowded(&self) -> bool {
        self.roused.len() >= ROUSED_MAX
    }

    /// Returns whether it has to look sooner than it would have.
    pub fn rouse(&mut self, child: &str, free_at: Option<Millis>) -> bool {
        let old = self.blocked.remove_entry(child);
        if let Some((name, time)) = &old {
            self.alarms.remove(&(*time, name.clone()));
        }
        if self.roused.contains(child) {
            return free_at.is_none();
        }
        let name = self.children.get(child).cloned().unwrap_or_else(|| child.into());
        match free_at.filter(|free_at| old.is_some_and(|(_, time)| time <= *free_at)) {
            Some(free_at) => {
                self.rest(&name, Some(free_at));
                return false;
            }
            None if self.is_crowded() => self.has_overflowed = true,
            None => _ = self.roused.insert(name),
        }
        true
    }

    /// The child has nothing for it until it is roused, or until this time.
    pub fn rest(&mut self, child: &Name, until: Option<Millis>) {
        self.roused.remove(child);
        let old = match until {
            Some(time) => self.blocked.insert(child.clone(), time),
            None => self.blocked.remove(child),
        };
        old.map(|time| self.alarms.remove(&(time, child.clone())));
        self.alarms.extend(until.map(|time| (time, child.clone())));
    }

    pub fn next_alarm(&self) -> Option<Millis> {
        self.alarms.first().map(|(time, _)| *time)
    }

    /// Rouses some of the children whose time has come.
    pub fn ring(&mut self, now: Millis, limit: usize) {
        let due = self.alarms.iter().take_while(|(time, _)| *time <= now).take(limit);
        for child in due.map(|(_, child)| child.clone()).collect::<Vec<_>>() {
            self.rest(&child, None);
            self.roused.insert(child);
        }
    }

    pub fn roused_count(&self) -> usize {
        self.roused.len()
    }

    pub fn next_turn(&mut self) -> Option<Name> {
        let after = self.turn.take().map_or(Bound::Unbounded, Bound::Excluded);
        let later = self.roused.range((after, Bound::Unbounded)).next();
        self.turn = later.or(self.roused.first()).cloned();
        self.turn.clone()
    }

    pub fn note_attempt(&mut self, attempt: u64, child: &str) {
        self.attempts.push_back((attempt, child.into()));
        self.attempts.drain(..self.attempts.len().saturating_sub(ATTEMPTS_MAX));
    }

    pub fn taken_by(&self, attempt: u64) -> BTreeSet<Name> {
        self.attempts.iter().filter(|it| it.0 == attempt).map(|it| it.1.clone()).collect()
    }

    pub fn holds(&self, child: &str) -> bool {
        self.client == EVERYBODY || self.children.contains(child)
    }
}

impl Listeners {
    pub(super) fn find(&self, (topic, group): (&str, &str), client: &str) -> Option<u32> {
        self.audiences.get(topic)?.get(group)?.clients.get(client).copied()
    }

    /// Adds the listener if it is new, and notes that it is alive.
    pub(super) fn hear(
        &mut self,
        (topic, group): (&str, &str),
        client: &str,
        now: crate::Now,
    ) -> u32 {
        let number = self.find((topic, group), client).unwrap_or_else(|| {
            let number = self.all.insert(Listener {
                topic: topic.into(),
                group: group.into(),
                client: client.into(),
                has_overflowed: client == EVERYBODY,
                ..Listener::default()
            }) as u32;
            let audience = self.audiences.entry(topic.into()).or_default().entry(group.into());
            audience.or_default().clients.insert(client.into(), number);
            number
        });
        let listener = &mut self.all[number as usize];
        self.by_age.remove(&(listener.heard, number));
        (listener.heard, listener.last_access) = (now.uptime, now.time);
        self.by_age.insert((listener.heard, number));
        number
    }

    pub(super) fn holders(&self, (topic, group): (&str, &str), child: &str) -> Vec<u32> {
        let audience = self.audiences.get(topic).and_then(|groups| groups.get(group));
        audience.into_iter().flat_map(|audience| audience.holders_of(child)).collect()
    }

    pub(super) fn add(&mut self, number: u32, child: &str) {
        let listener = &mut self.all[number as usize];
        if let Some(audience) = audience_of(&mut self.audiences, listener)
            && !listener.children.contains(child)
        {
            let name = Name::from(child);
            audience.holders.entry(name.clone()).or_default().push(number);
            listener.children.insert(name);
            listener.rouse(child, None);
            self.subscriptions += 1;
        }
    }

    /// Returns whether it held the child.
    pub(super) fn remove(&mut self, number: u32, child: &str) -> bool {
        let listener = &mut self.all[number as usize];
        let Some(name) = listener.children.take(child) else { return false };
        listener.rest(&name, None);
        self.subscriptions -= 1;
        if let Some(audience) = audience_of(&mut self.audiences, listener)
            && let Some(holders) = audience.holders.get_mut(child)
        {
            holders.retain(|holder| *holder != number);
            if holders.is_empty() {
                audience.holders.remove(child);
            }
        }
        true
    }

    pub(super) fn drop_listener(&mut self, number: u32) {
        for child in self.all[number as usize].children.clone() {
            self.remove(number, &child);
        }
        let Listener { topic, group, client, heard, .. } = self.all.remove(number as usize);
        self.by_age.remove(&(heard, number));
        let Some(groups) = self.audiences.get_mut(&topic) else { return };
        groups.get_mut(&group).map(|audience| audience.clients.remove(&client));
        if groups.get(&group).is_some_and(|audience| audience.clients.is_empty()) {
            groups.remove(&group);
        }
        if groups.is_empty() {
            self.audiences.remove(&topic);
        }
    }

    /// Drops one listener that was last heard from before this uptime. Returns whether there was one.
    pub(super) fn drop_one_silent_since(&mut self, uptime: Millis) -> bool {
        let silent = self.by_age.first().copied().filter(|(heard, _)| *heard < uptime);
        silent.map(|(_, number)| self.drop_listener(number)).is_some()
    }

    /// `wake` hears of each listener that has to look.
    #[inline]
    pub(super) fn rouse(
        &mut self,
        (topic, group): (&str, Option<&str>),
        child: &str,
        free_at: Option<Millis>,
        mut wake: impl FnMut(u32),
    ) {
        let Some(groups) = self.audiences.get(topic) else { return };
        let bound = group.map_or(Bound::Unbounded, Bound::Included);
        for number in groups.range::<str, _>((bound, bound)).flat_map(|it| it.1.holders_of(child)) {
            if self.all[number as usize].rouse(child, free_at) {
                wake(number);
            }
        }
    }
}

impl Audience {
    fn holders_of(&self, child: &str) -> impl Iterator<Item = u32> {
        self.holders.get(child).into_iter().flatten().chain(self.clients.get(EVERYBODY)).copied()
    }
}

fn audience_of<'a>(
    audiences: &'a mut BTreeMap<String, BTreeMap<String, Audience>>,
    listener: &Listener,
) -> Option<&'a mut Audience> {
    audiences.get_mut(&listener.topic)?.get_mut(&listener.group)
}
