//! Merges a child with its namesake from a retiring broker, and each group's two places into one.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use apogee_store::{Millis, Position};
use minicbor::{Decode, Encode};

use super::flight::{Ahead, ChildLease};
use super::merge::{Graft, Grafts, Lineage, Merge};
use super::{Child, Family};

/// The grafts of the child that is about to be merged. They may take many entries of the log.
#[derive(Clone, Default, Encode, Decode)]
#[rustfmt::skip]
pub(crate) struct Pending {
    #[n(0)] child: String,
    #[cbor(n(1), with = "crate::pages::map")] grafts: Grafts,
}

/// Where a group stands in a child.
#[derive(Clone, Default, Encode, Decode)]
#[rustfmt::skip]
pub(crate) struct Share {
    /// The first offset that it has not been handed.
    #[n(0)] pub next: Option<u64>,
    #[n(1)] pub leases: Vec<ChildLease>,
    #[n(2)] pub ahead: Ahead,
}

/// All of a namesake but its messages.
#[derive(Encode, Decode)]
#[rustfmt::skip]
pub(crate) struct Namesake {
    #[n(0)] pub min: u64,
    #[n(1)] pub end: u64,
    #[n(2)] pub time: Millis,
    /// No copy of its messages lies behind this.
    #[n(3)] pub last: Position,
    /// By group.
    #[n(4)] pub shares: BTreeMap<String, Share>,
}

impl Share {
    fn was_handed(&self, offset: u64) -> bool {
        Some(offset) < self.next || self.ahead.contains(offset)
    }

    /// It was handed nothing from here on.
    fn reach(&self) -> u64 {
        self.next.unwrap_or(0).max(self.ahead.end())
    }
}

impl Family {
    pub fn last_graft(&self, child: &str) -> Option<Graft> {
        let pending = self.pending.as_ref().filter(|pending| pending.child == child)?;
        pending.grafts.get_max().map(|(_, graft)| *graft)
    }

    pub(super) fn graft(&mut self, child: String, grafts: Vec<Graft>) {
        self.pending.take_if(|pending| pending.child != child);
        let pending = self.pending.get_or_insert(Pending { child, grafts: Grafts::new() });
        pending.grafts.extend((pending.grafts.len() as u64..).zip(grafts));
    }

    /// Returns how many of the namesake's messages had expired before each group came to them.
    pub(super) fn merge(&mut self, name: &str, mut namesake: Namesake) -> Vec<(String, u64)> {
        let pending = self.pending.take().filter(|pending| pending.child == name);
        let grafts = pending.unwrap_or_default().grafts;
        let (start, last) = (grafts.get(&0).map_or(namesake.end, |it| it.from), namesake.last);
        let blank = Child { min: start, end: start, first: last, last, ..Child::default() };
        let former = self.child(name).map_or(0, |own| own.end);
        let own = self.child(name).unwrap_or(blank);
        let merge = numbered(own, grafts, &namesake);

        let mut shares = self.take_shares(name);
        namesake.shares.keys().for_each(|group| _ = shares.entry(group.clone()).or_default());
        let (last, time) = (own.last.max(last), own.time.max(namesake.time));
        self.replace(name, Child { min: merge.base, end: merge.end(), last, time, ..own });
        let mut missed = Vec::new();
        for (group, ours) in shares {
            let theirs = namesake.shares.remove(&group).unwrap_or_default();
            let (next, ahead) = place_in(&merge, &ours, &theirs);
            self.place(name, &group, Some(next));
            if !merge.has_replaced(former) {
                self.note_former(name, &group, former);
            }
            let mut spare = merge.own_end + 1..;
            self.change_flight(name, &group, |flight| {
                flight.ahead = ahead;
                for lease in &theirs.leases {
                    let offset = offset_of(&merge, lease).or_else(|| spare.next());
                    flight.put(ChildLease { offset: offset.unwrap_or_default(), ..*lease });
                }
            });
            missed.extend(theirs.next.map(|next| {
                let kept = merge.grafts.len() as u64 - merge.count_before(next);
                (group, namesake.end.saturating_sub(next.max(namesake.min) + kept))
            }));
        }
        if merge.base < merge.end() {
            self.merges.entry(name.into()).or_default().0.push(merge);
        }
        missed
    }

    /// For a child that is cut to `min`. A group does not miss what it was handed ahead of its place.
    /// Returns whether the child still has merged messages.
    pub(super) fn trim_merges(
        &mut self,
        name: &str,
        min: u64,
        missed: &mut [(String, u64)],
    ) -> bool {
        let Some(end) = self.merges.get(name).and_then(|it| it.0.last()).map(Merge::end) else {
            return false;
        };
        for group in Vec::from_iter(self.flights_of(name).map(|(group, _)| group.to_owned())) {
            self.change_flight(name, &group, |flight| {
                let before = flight.ahead.count();
                flight.ahead.drop_below(min);
                let own = missed.iter_mut().filter(|(other, _)| *other == group);
                own.for_each(|it| it.1 = it.1.saturating_sub(before - flight.ahead.count()));
            });
        }
        (end <= min).then(|| self.merges.remove(name));
        min < end
    }

    /// The groups keep only their leases, which a receipt may name.
    fn take_shares(&mut self, name: &str) -> BTreeMap<String, Share> {
        let mut shares = BTreeMap::new();
        self.visit_places(name, |owner, next| {
            shares.extend(self.group_of(owner).map(|group| {
                let ahead = self.flight(name, &group).map(|it| it.ahead.clone());
                (
                    group,
                    Share { next: Some(next), ahead: ahead.unwrap_or_default(), leases: vec![] },
                )
            }));
            ControlFlow::Continue(())
        });
        shares.keys().for_each(|group| self.place(name, group, None));
        shares
    }
}

/// Offsets stay if the namesake's messages all come last. Otherwise the new ones begin past the old, so
/// that an offset which a client still has is known for what it is. The gap has room for the leases
/// whose messages have expired.
fn numbered(own: Child, grafts: Grafts, namesake: &Namesake) -> Merge {
    let comes_last = grafts.get(&0).is_none_or(|first| first.before.max(own.min) >= own.end);
    let merge = Merge { base: own.min, own_min: own.min, own_end: own.end, grafts };
    let expired = namesake.shares.values().map(|share| {
        share.leases.iter().filter(|lease| offset_of(&merge, lease).is_none()).count() as u64
    });
    match expired.max().unwrap_or(0) {
        0 if comes_last => merge,
        spare => Merge { base: own.end + 1 + spare, ..merge },
    }
}

fn offset_of(merge: &Merge, lease: &ChildLease) -> Option<u64> {
    merge.graft_from(lease.offset).filter(|(_, it)| it.home == lease.home).map(|(at, _)| at)
}

/// The first message that the group was not handed, and those beyond it that it was. A group that has
/// read in order has none of those, and costs no walk.
fn place_in(merge: &Merge, ours: &Share, theirs: &Share) -> (u64, Ahead) {
    let next = merge.of_own(ours.next.unwrap_or(0)).min(merge.of_grafted(theirs.next.unwrap_or(0)));
    let own_reach = (ours.reach() > merge.own_min).then(|| merge.of_own(ours.reach() - 1) + 1);
    let last = merge.count_before(theirs.reach()).checked_sub(1);
    let last = last.and_then(|index| merge.grafts.get(&index));
    let reach = own_reach.max(last.map(|graft| merge.of_grafted(graft.from) + 1));
    let between = merge.lineages(next).take_while(|(at, _)| Some(*at) < reach);
    let handed = between.filter(|(_, lineage)| match lineage {
        Lineage::Own(offset) => ours.was_handed(*offset),
        Lineage::Grafted(graft) => theirs.was_handed(graft.from),
    });
    (next, handed.map(|(at, _)| at).collect())
}

#[cfg(test)]
mod tests;
