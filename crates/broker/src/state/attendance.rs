//! How far the members of broadcasting groups are known to have come. They keep their own offsets, so
//! this counts only when their queues move.

use std::collections::BTreeMap;

use apogee_store::{Millis, TopicId};
use minicbor::{Decode, Encode};

use super::State;
use crate::pages::{Page, SortedMap, SortedSet};

/// Pairs of a member and a queue. Past this many, the member that moved longest ago is forgotten.
const PLACES_MAX: usize = 1_000_000;

/// A topic, a group and a client id.
pub(crate) type Attendee = (TopicId, String, String);

#[derive(Clone, Default, Encode, Decode)]
pub(crate) struct Attendance {
    #[cbor(n(0), with = "crate::pages::map")]
    members: SortedMap<Attendee, Page<Places>>,
    #[cbor(skip)]
    by_time: SortedSet<(Millis, Attendee)>,
    #[cbor(skip)]
    count: usize,
}

#[derive(Clone, Default, Encode, Decode)]
#[rustfmt::skip]
pub(crate) struct Places {
    #[n(0)] pub time: Millis,
    /// By queue. The member has finished all below.
    #[n(1)] pub offsets: BTreeMap<u32, u64>,
}

impl Attendance {
    pub fn place(&self, who: &Attendee, queue: u32) -> Option<u64> {
        self.members.get(who)?.offsets.get(&queue).copied()
    }

    fn note(&mut self, who: Attendee, news: Places, limit: usize) {
        let mut places = self.remove(&who).unwrap_or_default();
        places.time = news.time;
        places.offsets.extend(news.offsets);
        self.count += places.offsets.len();
        self.by_time.insert((places.time, who.clone()));
        self.members.insert(who, places);
        while self.count > limit
            && let Some((_, oldest)) = self.by_time.get_min().cloned()
        {
            self.remove(&oldest);
        }
    }

    fn remove(&mut self, who: &Attendee) -> Option<Page<Places>> {
        let places = self.members.remove(who)?;
        self.by_time.remove(&(places.time, who.clone()));
        self.count -= places.offsets.len();
        Some(places)
    }
}

impl State {
    pub(crate) fn attendees(&self, topic: TopicId) -> impl Iterator<Item = (&Attendee, &Places)> {
        let first = move || (topic, String::new(), String::new());
        let rest = self.attendance.iter().flat_map(move |all| all.members.range(first()..));
        rest.take_while(move |(who, _)| who.0 == topic).map(|(who, places)| (who, &**places))
    }

    pub(super) fn attend(&mut self, who: Attendee, places: Places) {
        if self.topics.contains_key(&who.0) {
            self.attendance.get_or_insert_default().note(who, places, PLACES_MAX);
        }
    }

    pub(super) fn dismiss_attendees(&mut self, topic: TopicId) {
        for who in Vec::from_iter(self.attendees(topic).map(|(who, _)| who.clone())) {
            self.attendance.as_mut().map(|all| all.remove(&who));
        }
    }

    pub(super) fn index_attendance(&mut self) {
        if let Some(Attendance { members, by_time, count }) = &mut self.attendance {
            *by_time = members.iter().map(|(who, places)| (places.time, who.clone())).collect();
            *count = members.values().map(|places| places.offsets.len()).sum();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_the_member_that_moved_longest_ago_is_forgotten() {
        let who = |client: &str| (TopicId(1), "g".to_owned(), client.to_owned());
        let mut all = Attendance::default();
        for (time, (client, queue)) in (0..).zip([("a", 0), ("b", 0), ("a", 1), ("c", 0)]) {
            all.note(who(client), Places { time, offsets: [(queue, 7)].into() }, 3);
        }
        let places = [("a", 0), ("a", 1), ("b", 0), ("c", 0)];
        let places = places.map(|(client, queue)| all.place(&who(client), queue));
        assert_eq!(places, [Some(7), Some(7), None, Some(7)]);
    }
}
