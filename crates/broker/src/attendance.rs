//! Keeps track of the members of broadcasting groups. Their pulls do not say what they have finished,
//! so a member's place is where it began, until it is asked.

use std::collections::BTreeSet;

use apogee_store::{QueueKey, TopicId};

use crate::state::{Attendee, Bookmark, Change, Listener, Places};
use crate::{Broker, View};

/// A group and a client id.
pub(crate) type Member<'a> = (&'a str, &'a str);

fn attendee((group, client): Member, topic: TopicId) -> Attendee {
    (topic, group.into(), client.into())
}

impl Broker {
    /// Like an offset, it counts at once and is logged later.
    pub fn note_listener(&mut self, member: Member, queue: QueueKey, finished: u64) {
        if self.state.has_level_2() && self.listener_place(member, queue) != Some(finished) {
            let offsets = self.unlogged_places.entry(attendee(member, queue.topic)).or_default();
            offsets.insert(queue.queue, finished);
        }
    }

    /// The member has finished all below.
    pub fn listener_place(&self, member: Member, queue: QueueKey) -> Option<u64> {
        let who = attendee(member, queue.topic);
        let unlogged = self.unlogged_places.get(&who).and_then(|it| it.get(&queue.queue)).copied();
        unlogged.or_else(|| self.state.attendance.as_ref()?.place(&who, queue.queue))
    }

    /// Returns how much of the `room` is left.
    pub(crate) fn log_places(&mut self, mut room: usize) -> usize {
        while room > 0
            && let Some((member, offsets)) = self.unlogged_places.pop_first()
        {
            room = room.saturating_sub(offsets.len());
            let places = Places { time: self.time, offsets };
            self.log_unrecorded(Change::Attended { member, places });
        }
        room
    }

    /// The groups and client ids that have read the topic here, or are awaited.
    pub fn audience(&self, id: TopicId) -> BTreeSet<(String, String)> {
        let unlogged = self.unlogged_places.range(attendee(("", ""), id)..).map(|(who, _)| who);
        let logged = self.state.attendees(id).map(|(who, _)| who);
        let known = logged.chain(unlogged.take_while(|who| who.0 == id));
        let awaited = self.bookmarks(id).map(|(who, _)| (who.group.clone(), who.client.clone()));
        known.map(|(_, group, client)| (group.clone(), client.clone())).chain(awaited).collect()
    }
}

impl View {
    /// Where each member goes on once the topic has moved.
    pub fn bookmarks_for_heir(&self, id: TopicId) -> Vec<(Listener, Bookmark)> {
        let known = self.state.attendees(id).flat_map(|((_, group, client), places)| {
            places.offsets.iter().filter_map(move |(&queue, &place)| {
                let end = self.state.queue(QueueKey { topic: id, queue })?.end;
                let origin = Some((self.name().to_owned(), queue));
                let listener = Listener { group: group.clone(), queue, client: client.clone() };
                Some((listener, Bookmark { place, end, origin }))
            })
        });
        // These come last, and so count: one that is still awaited here has only guessed.
        known.chain(self.bookmarks(id).map(|(who, it)| (who.clone(), it.clone()))).collect()
    }
}
