use apogee_store::{QueueKey, TopicId};

use super::*;

const CHILD: &str = "ann";
/// Of the heir's own messages. The namesake's are in other queues.
const OWN: u32 = 0;

/// A queue, and the offset there, which is also the one that the message was stored with.
type Message = (u32, u64);

fn home((queue, offset): Message) -> (QueueKey, u64) {
    (QueueKey { topic: TopicId(1), queue }, offset)
}

fn family_of(count: u64) -> Family {
    let mut family = Family::default();
    (0..count).for_each(|offset| family.append(CHILD, offset, Child::default()));
    family
}

/// `befores` has an offset of the child for each message of the namesake.
fn merge(family: &mut Family, queue: u32, befores: &[u64], share: Share) {
    let grafts = (0..).zip(befores);
    let grafts = grafts.map(|(from, &before)| Graft { before, from, home: home((queue, from)) });
    family.graft(CHILD.into(), grafts.collect());
    let (end, shares) = (befores.len() as u64, [("g".into(), share)].into());
    family.merge(CHILD, Namesake { min: 0, end, time: 0, last: 0, shares });
}

fn at(next: u64) -> Share {
    Share { next: Some(next), ..Share::default() }
}

fn message_at(family: &Family, offset: u64) -> Message {
    match family.merges.get(CHILD).cloned().unwrap_or_default().trace(offset) {
        Lineage::Own(offset) => (OWN, offset),
        Lineage::Grafted(Graft { home, .. }) => (home.0.queue, home.1),
    }
}

/// What the group has yet to be handed. Its lag has to agree.
fn unread(family: &Family, group: &str) -> Vec<Message> {
    let child = family.child(CHILD).unwrap();
    let offsets = family.next(CHILD, group).unwrap_or(0).max(child.min)..child.end;
    let offsets = offsets.filter(|at| family.unread_from(CHILD, group, *at).start == *at);
    let messages = Vec::from_iter(offsets.map(|at| message_at(family, at)));
    let lag = family.reader(group).map_or(family.tally.messages, |it| it.begun - it.passed);
    assert_eq!(lag, messages.len() as u64);
    messages
}

#[test]
fn every_order_and_every_pair_of_places_leaves_just_what_was_unread() {
    for pattern in 0..64u32 {
        let (mut all, mut befores, mut own) = (Vec::new(), Vec::new(), 0);
        for bit in 0..6 {
            if pattern >> bit & 1 == 0 {
                all.push((OWN, own));
                own += 1;
            } else {
                all.push((1, befores.len() as u64));
                befores.push(own);
            }
        }
        for (ours, theirs) in (0..=own).flat_map(|it| (0..=6 - own).map(move |other| (it, other))) {
            let mut family = family_of(own);
            (ours > 0).then(|| family.place(CHILD, "g", Some(ours)));
            merge(&mut family, 1, &befores, at(theirs));
            assert_eq!(unread(&family, "later"), all);
            let mut left = all.clone();
            left.retain(|(queue, at)| *at >= if *queue == OWN { ours } else { theirs });
            assert_eq!(unread(&family, "g"), left, "{pattern:06b} at {ours} and {theirs}");

            // A third part comes second, and is finished. Then a new message follows.
            let child = family.child(CHILD).unwrap();
            merge(&mut family, 2, &[child.min + 1], at(1));
            let end = family.child(CHILD).unwrap().end;
            family.append(CHILD, end, Child::default());
            assert_eq!(unread(&family, "g"), [&left[..], &[(OWN, end)]].concat());
            let whole = [&all[..1], &[(2, 0)], &all[1..], &[(OWN, end)]].concat();
            assert_eq!(unread(&family, "later"), whole);
        }
    }
}

#[test]
fn a_lease_keeps_its_message_and_a_deleted_group_goes_back_to_it() {
    let mut family = family_of(2);
    family.place(CHILD, "g", Some(2));
    let lease = |message: Message| ChildLease::waiting(message.1, home(message));
    family.change_flight(CHILD, "g", |flight| flight.put(lease((OWN, 1))));
    // The first has expired, and is no graft.
    let leases = vec![ChildLease::waiting(0, home((9, 9))), lease((1, 1))];
    merge(&mut family, 1, &[0, 2, 2], Share { leases, ..at(2) });
    let leases = family.flight(CHILD, "g").unwrap().leases.clone();
    assert_eq!(Vec::from_iter(leases.iter().map(|it| it.offset)), [1, 3, 7]);
    assert_eq!(message_at(&family, 7), (1, 1));
    assert_eq!(unread(&family, "g"), [(1, 2)]);

    family.change_flight(CHILD, "g", |flight| _ = flight.leases.remove(1));
    family.dismiss("g", true);
    assert_eq!(unread(&family, "g"), [(OWN, 1), (1, 1), (1, 2)]);
}

#[test]
fn expiry_counts_only_what_a_group_had_not_finished_and_ends_the_merge() {
    let mut family = family_of(3);
    family.place(CHILD, "g", Some(2));
    merge(&mut family, 1, &[0, 0], at(1));
    let Child { min, end, .. } = family.child(CHILD).unwrap();
    assert_eq!(family.trim(CHILD, Some((min + 3, 0)), 0).0, [("g".into(), 1)]);
    assert_eq!(unread(&family, "g"), [(OWN, 2)]);
    assert_eq!(family.trim(CHILD, Some((end, 0)), 0).0, [("g".into(), 1)]);
    assert!(family.merges.is_empty() && family.flights.is_empty());
}
