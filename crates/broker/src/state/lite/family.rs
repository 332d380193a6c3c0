//! The children of one topic, or all plain light queues, and where groups stand in them.

use std::ops::{ControlFlow, Range};

use apogee_protocol::lite::PREFIX;
use apogee_store::{Millis, Position, TopicId};
use minicbor::encode::write::Cursor;
use minicbor::{Decode, Encode};
use smallvec::SmallVec;

use super::flight::Flight;
use super::merge::Merges;
use super::merging::Pending;
use super::packed::Packed;
use crate::pages::{Page, SortedMap};

/// In a key, these follow a child's name, which has no control character.
const BY_NUMBER: u8 = 0;
const BY_NAME: u8 = 1;

#[derive(Clone, Default, Encode, Decode)]
pub(crate) struct Family {
    /// Each child, and behind it the next offset of each group that has a place there.
    #[n(0)]
    pub table: Packed,
    #[n(1)]
    pub tally: Tally,
    /// The groups that have a place, except those of devices. One that is deleted and made again gets
    /// another number, which voids all its places at once.
    #[cbor(n(2), with = "crate::pages::map")]
    pub numbers: SortedMap<String, u32>,
    /// By those numbers.
    #[cbor(n(4), with = "crate::pages::map")]
    pub readers: SortedMap<u32, Reader>,
    /// By [`flight_key`].
    #[cbor(n(3), with = "crate::pages::map")]
    pub flights: SortedMap<String, Page<Flight>>,
    /// By child, for as long as it has messages from before its last merge.
    #[cbor(n(5), with = "crate::pages::map", default)]
    pub merges: SortedMap<String, Merges>,
    #[n(6)]
    pub pending: Option<Pending>,
}

#[derive(Clone, Copy, Default, Encode, Decode)]
#[rustfmt::skip]
pub(crate) struct Tally {
    #[n(0)] pub children: u64,
    #[n(1)] pub places: u64,
    #[n(2)] pub messages: u64,
    #[n(3)] pub leases: u64,
    /// Counts the readers that there have ever been, which numbers them.
    #[n(4)] pub readers: u32,
    #[n(5)] pub expired_children: u64,
    #[n(6)] pub expired_unread: u64,
    #[n(7)] pub expired_unread_time: Option<Millis>,
}

#[derive(Clone, Default, Encode, Decode)]
#[rustfmt::skip]
pub(crate) struct Reader {
    #[n(0)] pub group: String,
    /// How many messages the children have in which it has a place,
    #[n(1)] pub begun: u64,
    /// and how many of those it has been handed.
    #[n(2)] pub passed: u64,
    #[n(3)] pub leases: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Child {
    /// Offsets from here on may have expired too. That is found out when they are read.
    pub min: u64,
    pub end: u64,
    /// No message of it lies before this. It is usually that of the one at `min`.
    pub first: Position,
    pub last: Position,
    /// Of the last message, to the second.
    pub time: Millis,
    /// Of a plain light queue: the topic of all its messages, unless there were several.
    pub topic: Option<TopicId>,
}

/// A row of the table.
#[derive(Clone, Copy)]
pub(crate) enum Row<'a> {
    Child(&'a str, Child),
    /// In the child before, if that has the same name.
    Place {
        child: &'a str,
        owner: Owner<'a>,
        next: u64,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner<'a> {
    Reader(u32),
    Device(&'a str),
}

pub(crate) fn flight_key(child: &str, group: &str) -> String {
    [child, "\0", group].concat()
}

fn value(fields: impl Encode<()>) -> SmallVec<[u8; 64]> {
    let mut cursor = Cursor::new([0; 64]);
    // Six numbers always fit.
    let _ = minicbor::encode(fields, &mut cursor);
    SmallVec::from_buf_and_len(*cursor.get_ref(), cursor.position())
}

impl Child {
    #[inline]
    fn encode(self) -> impl AsRef<[u8]> {
        let Self { min, end, first, last, time, topic } = self;
        value((min, end - min, first, last - first, time / 1000, topic))
    }

    #[inline]
    fn decode(bytes: &[u8]) -> Option<Self> {
        let (min, count, first, reach, seconds, topic): (u64, u64, u64, u64, Millis, _) =
            minicbor::decode(bytes).ok()?;
        Some(Self {
            min,
            end: min + count,
            first,
            last: first + reach,
            time: seconds * 1000,
            topic,
        })
    }

    /// How many of its messages lie before this offset.
    pub(crate) fn before(&self, offset: u64) -> u64 {
        offset.clamp(self.min, self.end) - self.min
    }
}

impl Owner<'_> {
    fn key(self, child: &str) -> Vec<u8> {
        match self {
            Self::Reader(number) => [child.as_bytes(), &[BY_NUMBER], &value(number)].concat(),
            Self::Device(name) => [child.as_bytes(), &[BY_NAME], name.as_bytes()].concat(),
        }
    }
}

impl<'a> Row<'a> {
    fn decode(key: &'a [u8], value: &[u8]) -> Option<Self> {
        let text = |bytes| std::str::from_utf8(bytes).ok();
        let Some(end) = key.iter().position(|byte| *byte <= BY_NAME) else {
            return Some(Self::Child(text(key)?, Child::decode(value)?));
        };
        let owner = match key[end] {
            BY_NUMBER => Owner::Reader(minicbor::decode(&key[end + 1..]).ok()?),
            _ => Owner::Device(text(&key[end + 1..])?),
        };
        Some(Self::Place { child: text(&key[..end])?, owner, next: minicbor::decode(value).ok()? })
    }
}

impl Family {
    #[inline]
    pub fn child(&self, name: &str) -> Option<Child> {
        self.table.get(name.as_bytes(), Child::decode)
    }

    pub fn owner<'a>(&self, group: &'a str) -> Option<Owner<'a>> {
        let reader = || self.numbers.get(group).copied().map(Owner::Reader);
        group.strip_prefix(PREFIX).map(Owner::Device).or_else(reader)
    }

    pub fn reader(&self, group: &str) -> Option<&Reader> {
        self.readers.get(self.numbers.get(group)?)
    }

    /// `None` for a group that has been deleted.
    pub fn group_of(&self, owner: Owner) -> Option<String> {
        match owner {
            Owner::Device(name) => Some([PREFIX, name].concat()),
            Owner::Reader(number) => self.readers.get(&number).map(|reader| reader.group.clone()),
        }
    }

    /// The first offset that the group has not been handed.
    pub fn next(&self, child: &str, group: &str) -> Option<u64> {
        self.table.get(&self.owner(group)?.key(child), |value| minicbor::decode(value).ok())
    }

    /// Where the child ended here before a retirement moved the group's place past that. A client that
    /// was pulling still has this offset. It counts until the group next moves.
    pub fn former(&self, child: &str, group: &str) -> Option<u64> {
        self.table.get(&self.owner(group)?.key(child), |value| {
            let mut numbers = minicbor::Decoder::new(value);
            numbers.u64().and_then(|_next| numbers.u64()).ok()
        })
    }

    /// The first offset that the group has not finished.
    pub fn unfinished(&self, child: &str, group: &str) -> Option<u64> {
        let leases = self.flight(child, group).map_or(&[][..], |flight| &flight.leases);
        let leased = match self.merges.get(child) {
            Some(merges) => leases.iter().map(|lease| merges.of_lease(lease.offset)).min(),
            None => leases.first().map(|lease| lease.offset),
        };
        leased.into_iter().chain(self.next(child, group)).min()
    }

    /// The first run of offsets from this one on that the group was not handed ahead of its place.
    pub fn unread_from(&self, child: &str, group: &str, offset: u64) -> Range<u64> {
        let flight = self.merges.get(child).and_then(|_| self.flight(child, group));
        flight.map_or(offset..u64::MAX, |flight| flight.ahead.gap_from(offset))
    }

    /// The first run of the child's offsets that the group has not been handed.
    pub fn unhanded(&self, (name, child): (&str, Child), group: &str) -> Range<u64> {
        let next = self.next(name, group).unwrap_or(0).clamp(child.min, child.end);
        let unread = self.unread_from(name, group, next);
        unread.start..unread.end.min(child.end)
    }

    pub fn flight(&self, child: &str, group: &str) -> Option<&Flight> {
        self.flights.get(&flight_key(child, group)).map(|flight| &**flight)
    }

    /// With their groups.
    pub fn flights_of<'a>(&'a self, child: &str) -> impl Iterator<Item = (&'a str, &'a Flight)> {
        let start = child.len() + 1;
        let flights = self.flights.range(flight_key(child, "")..[child, "\u{1}"].concat());
        flights.map(move |(key, flight)| (&key[start..], &**flight))
    }

    /// Shows `visit` the rows from this name on.
    pub fn visit_from<T>(
        &self,
        name: &str,
        mut visit: impl FnMut(Row) -> ControlFlow<T>,
    ) -> Option<T> {
        self.table.visit_from(name.as_bytes(), |key, value| {
            Row::decode(key, value).map_or(ControlFlow::Continue(()), &mut visit)
        })
    }

    /// Shows `visit` who has a place in the child, and their next offsets. Devices come last.
    pub fn visit_places(&self, name: &str, mut visit: impl FnMut(Owner, u64) -> ControlFlow<()>) {
        self.visit_from(&flight_key(name, ""), |row| match row {
            Row::Place { child, owner, next } if child == name => visit(owner, next),
            _ => ControlFlow::Break(()),
        });
    }

    #[inline]
    pub(super) fn append(&mut self, name: &str, offset: u64, last: Child) {
        let (before, tally) = (self.tally, &mut self.tally);
        self.table.update(name.as_bytes(), |old| {
            let old = old.and_then(Child::decode).unwrap_or_else(|| {
                tally.children += 1;
                Child { min: offset, end: offset, ..last }
            });
            let end = old.end.max(offset + 1);
            tally.messages += end - old.end;
            let topic = old.topic.filter(|_| old.topic == last.topic);
            Child { end, last: last.last, time: last.time, topic, ..old }.encode()
        });
        if !self.readers.is_empty() {
            let mut numbers = SmallVec::<[u32; 4]>::new();
            self.visit_places(name, |owner, _| match owner {
                Owner::Reader(number) => {
                    numbers.push(number);
                    ControlFlow::Continue(())
                }
                Owner::Device(_) => ControlFlow::Break(()),
            });
            for number in numbers {
                let reader = self.readers.get_mut(&number).into_iter();
                reader.for_each(|it| it.begun += self.tally.messages - before.messages);
            }
        }
    }

    /// No group may have a place in it meanwhile.
    pub(super) fn replace(&mut self, name: &str, child: Child) {
        let old = self.child(name);
        self.tally.children += u64::from(old.is_none());
        self.tally.messages += child.end - child.min;
        self.tally.messages -= old.map_or(0, |old| old.end - old.min);
        self.table.update(name.as_bytes(), |_| child.encode());
    }

    /// Moves the end of a queue past messages that this log lacks, and that may lie between others.
    pub(super) fn pad(&mut self, name: &str, end: u64) {
        let tally = &mut self.tally;
        self.table.update(name.as_bytes(), |old| {
            let Some(old) = old.and_then(Child::decode) else {
                tally.children += 1;
                return Child { min: end, end, ..Child::default() }.encode();
            };
            tally.messages += end.saturating_sub(old.end);
            Child { end: end.max(old.end), topic: None, ..old }.encode()
        });
    }

    /// With no offset, the group has no place in the child.
    pub(super) fn place(&mut self, name: &str, group: &str, next: Option<u64>) {
        let (child, before) = (self.child(name).unwrap_or_default(), self.next(name, group));
        if let Some(reader) = self.reader_mut(group) {
            let shares = |place: Option<u64>| {
                place.map_or((0, 0), |it| (child.end - child.min, child.before(it)))
            };
            let (old, new) = (shares(before), shares(next));
            reader.begun = (reader.begun + new.0).saturating_sub(old.0);
            reader.passed = (reader.passed + new.1).saturating_sub(old.1);
        }
        let Some(key) = self.owner(group).map(|owner| owner.key(name)) else { return };
        match next {
            Some(next) => self.table.update(&key, |_| value(next)),
            None => _ = self.table.remove(&key),
        }
        self.tally.places += u64::from(next.is_some());
        self.tally.places -= u64::from(before.is_some());
    }

    pub(super) fn note_former(&mut self, name: &str, group: &str, former: u64) {
        let next = self.next(name, group).filter(|next| *next > former);
        if let Some((next, owner)) = next.zip(self.owner(group)) {
            self.table.update(&owner.key(name), |_| [value(next), value(former)].concat());
        }
    }

    pub(super) fn change_flight(
        &mut self,
        name: &str,
        group: &str,
        change: impl FnOnce(&mut Flight),
    ) {
        let key = flight_key(name, group);
        let mut flight = self.flights.remove(&key).unwrap_or_default();
        let counts = |flight: &Flight| (flight.leases.len() as u64, flight.ahead.count());
        let before = counts(&flight);
        change(&mut flight);
        let after = counts(&flight);
        self.tally.leases = self.tally.leases + after.0 - before.0;
        if let Some(reader) = self.reader_mut(group) {
            reader.leases = reader.leases + after.0 - before.0;
            reader.passed = (reader.passed + after.1).saturating_sub(before.1);
        }
        self.flights.extend((after != (0, 0)).then_some((key, flight)));
    }

    /// Drops the child's messages below an offset, where `first` is. Without one, the child goes.
    /// Returns the groups that had a place in it, each with how many messages it misses, and how many
    /// were dropped.
    pub(super) fn trim(
        &mut self,
        name: &str,
        kept: Option<(u64, Position)>,
        time: Millis,
    ) -> (Vec<(String, u64)>, u64) {
        let old = self.child(name).unwrap_or_default();
        let dropped = kept.map_or(old.end - old.min, |(min, _)| old.before(min));
        let (mut keys, mut missed, mut read) = (Vec::new(), Vec::new(), 0);
        self.visit_places(name, |owner, next| {
            let passed = old.before(next).min(dropped);
            read = read.max(passed);
            keys.extend(kept.is_none().then(|| owner.key(name)));
            if let Owner::Reader(_) = owner {
                missed.extend(self.group_of(owner).map(|group| (group, dropped - passed)));
            } else if kept.is_some() {
                // There may be any number of devices, and one shows that the queue is read.
                read = dropped;
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        });
        for (group, count) in &missed {
            if let Some(reader) = self.reader_mut(group) {
                reader.begun = reader.begun.saturating_sub(dropped);
                reader.passed = reader.passed.saturating_sub(dropped - count);
            }
        }
        let min = kept.map_or(u64::MAX, |_| old.min + dropped);
        let is_merged = self.trim_merges(name, min, &mut missed);
        read = missed.iter().map(|(_, count)| dropped - count).fold(read, u64::max);
        self.tally.messages -= dropped;
        if dropped > read {
            self.tally.expired_unread += dropped - read;
            self.tally.expired_unread_time = Some(time);
        }
        if let Some((_, first)) = kept {
            // The messages of a merged child do not lie in the order of its offsets.
            let first = if is_merged { old.first } else { first.clamp(old.first, old.last) };
            if old.end > 0 {
                self.table.update(name.as_bytes(), |_| Child { min, first, ..old }.encode());
            }
            return (missed, dropped);
        }
        let flying = self.flights_of(name).map(|(group, it)| (group.to_owned(), it.leases.len()));
        for (group, count) in flying.collect::<Vec<_>>() {
            self.change_flight(name, &group, |flight| flight.leases.clear());
            missed.push((group, count as u64));
        }
        self.tally.places -= keys.iter().filter(|key| self.table.remove(key)).count() as u64;
        if self.table.remove(name.as_bytes()) {
            self.tally.children -= 1;
            self.tally.expired_children += 1;
        }
        (missed, dropped)
    }

    /// Nothing keeps a message for a group that is gone, so it goes back to what it has not finished.
    pub(super) fn dismiss(&mut self, group: &str, keep_offsets: bool) {
        let flights = self.flights.keys().filter_map(|key| key.split_once('\0'));
        let children = flights.filter(|(_, owner)| *owner == group).map(|it| it.0.to_owned());
        for child in children.collect::<Vec<_>>() {
            let first = self.next(&child, group).and(self.unfinished(&child, group));
            self.change_flight(&child, group, |flight| match keep_offsets {
                true => flight.leases.clear(),
                false => *flight = Flight::default(),
            });
            self.place(&child, group, first);
        }
        if !keep_offsets {
            self.numbers.remove(group).map(|number| self.readers.remove(&number));
        }
    }

    fn reader_mut(&mut self, group: &str) -> Option<&mut Reader> {
        if self.owner(group).is_none() {
            self.numbers.insert(group.into(), self.tally.readers);
            self.readers
                .insert(self.tally.readers, Reader { group: group.into(), ..Reader::default() });
            self.tally.readers += 1;
        }
        self.readers.get_mut(self.numbers.get(group)?)
    }
}
