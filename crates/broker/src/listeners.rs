//! The members of broadcasting groups. They keep their own offsets, by broker and queue, so each
//! would start a queue that is added or inherited at its end. The broker tells them where to go on.

use std::collections::{BTreeMap, BTreeSet};

use apogee_protocol::body::{FormerQueue, MessageQueue};
use apogee_store::{QueueKey, TopicId};

use crate::attendance::Member;
use crate::retirement::Source;
use crate::state::{Bookmark, Change, Listener, Places};
use crate::{Broker, Directions, Hold, PullStatus, Refusal, Role};

/// For one change of a topic.
const BOOKMARKS_MAX: usize = 100_000;

/// Whoever pulls a queue.
#[derive(Clone, Copy)]
pub enum Puller<'a> {
    /// With its client id, and whether it may have kept its offsets from a run under another.
    Member(&'a str, bool),
    /// Its heartbeat may be on the way.
    Newcomer,
    Stranger,
}

/// What a member has to be asked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inquiry {
    /// How far it is with what it has pulled.
    Progress,
    /// Which offsets it has saved for the queues of a retired broker. Its pull waits for that.
    FormerOffsets,
}

impl Broker {
    /// Those of the group's members that have yet to find their place in this queue.
    #[inline]
    fn awaited<'a>(&'a self, group: &'a str, key: QueueKey) -> impl Iterator<Item = &'a Bookmark> {
        let all = self.state.topics.get(&key.topic).and_then(|topic| topic.listeners.as_ref());
        let first =
            move || Listener { group: group.into(), queue: key.queue, client: String::new() };
        let rest = all.into_iter().flat_map(move |all| all.range(first()..));
        rest.take_while(move |(it, _)| it.group == group && it.queue == key.queue).map(|it| it.1)
    }

    /// The bookmarks that may be the member's, if it has none and is not known.
    fn spare_bookmarks<'a>(
        &'a self,
        member: Member<'a>,
        key: QueueKey,
    ) -> impl Iterator<Item = &'a Bookmark> {
        let is_unknown =
            self.bookmark(member, key).is_none() && self.listener_place(member, key).is_none();
        self.awaited(member.0, key).take_while(move |_| is_unknown).filter(|it| it.origin.is_some())
    }

    /// Sends an awaited member to its place, until it pulls from there, and takes note of any other.
    /// The offsets are those of its connection's first pull of the queue, and of this one.
    pub fn usher(
        &mut self,
        (group, puller): (&str, Puller),
        (first, offset): (u64, u64),
        Directions { plan, hold, .. }: &mut Directions,
    ) -> Result<Option<Inquiry>, Refusal> {
        let key @ QueueKey { topic, queue } = plan.range.queue;
        let is_awaiting = self.awaited(group, key).next().is_some();
        let mut wait =
            || (plan.status, plan.next, *hold) = (PullStatus::NothingNew, offset, Hold::Behind);
        let (client, may_be_renamed) = match puller {
            _ if self.role != Role::Leader && is_awaiting => {
                return Err(Refusal::Invalid("only the leader can serve this group".into()));
            }
            Puller::Member(client, flag) if self.role == Role::Leader => (client, flag),
            Puller::Newcomer if is_awaiting => {
                wait();
                return Ok(None);
            }
            _ => return Ok(None),
        };
        let member = (group, client);
        let Some((listener, bookmark)) = is_awaiting.then(|| self.bookmark(member, key)).flatten()
        else {
            if is_awaiting && may_be_renamed && self.spare_bookmarks(member, key).next().is_some() {
                wait();
                return Ok(Some(Inquiry::FormerOffsets));
            }
            let place = self.listener_place(member, key).unwrap_or(first).min(offset);
            self.note_listener(member, key, place.min(plan.range.end));
            return Ok((place < offset).then_some(Inquiry::Progress));
        };
        if bookmark.origin.is_some() {
            wait();
            return Ok(Some(Inquiry::FormerOffsets));
        }
        let place = bookmark.place.min(plan.range.end).max(plan.range.min);
        if place == offset {
            let places = Places { time: self.time, offsets: [(queue, place)].into() };
            self.log_unrecorded(Change::Attended {
                member: (topic, group.into(), client.into()),
                places,
            });
            self.log(Change::Listened { topic, places: [(listener, None)].into() });
        } else {
            (plan.status, plan.next, *hold) = (PullStatus::Reset, place, Hold::No);
        }
        Ok(None)
    }

    /// The names under which the member may have saved its offset in a queue of the topic.
    pub fn former_queues(&self, member: Member, topic: &str, key: QueueKey) -> Vec<FormerQueue> {
        let name = |(broker_name, queue): (String, u32)| MessageQueue {
            topic: topic.into(),
            broker_name,
            queue_id: queue.cast_signed(),
        };
        let own = self.bookmark(member, key).and_then(|(_, bookmark)| bookmark.origin);
        let unless_saved = own.is_none().then(|| name((self.name().into(), key.queue)));
        let others = self.spare_bookmarks(member, key).filter_map(|it| it.origin.clone());
        let origins = BTreeSet::from_iter(own.into_iter().chain(others)).into_iter();
        origins
            .map(|it| FormerQueue { former: name(it), unless_saved: unless_saved.clone() })
            .collect()
    }

    /// Takes the offset that the member has saved under those, if it says. Its pulls began at `first`.
    pub fn correct_bookmark(
        &mut self,
        member: Member,
        key: QueueKey,
        saved: Option<u64>,
        first: u64,
    ) {
        let end = self.spare_bookmarks(member, key).map(|bookmark| bookmark.end).max();
        // The queue has grown since its move, and the member has had nothing of that.
        let (place, end) = match (self.bookmark(member, key), saved.zip(end)) {
            (Some((_, own)), _) if own.origin.is_none() => return,
            (Some((_, own)), _) => (saved.map_or(own.place, |it| it.min(own.end)), own.end),
            (None, Some((saved, end))) => (saved.min(end), end),
            (None, None) if end.is_some() => return self.note_listener(member, key, first),
            (None, None) => return,
        };
        let listener =
            Listener { group: member.0.into(), queue: key.queue, client: member.1.into() };
        let places = [(listener, Some(Bookmark { place, end, origin: None }))].into();
        self.log(Change::Listened { topic: key.topic, places });
    }

    /// These members, each a group and a client id, get all that is sent from now on to the queues
    /// from number `first`.
    pub fn await_listeners(
        &mut self,
        topic: &str,
        first: u32,
        members: &BTreeSet<(String, String)>,
    ) {
        let Some((id, topic)) = self.state.topic(topic).filter(|_| self.state.has_level_2()) else {
            return;
        };
        let added = (0..topic.settings.read_queues).zip(&topic.queues).skip(first as usize);
        let places = members.iter().flat_map(|(group, client)| {
            added.clone().map(|(queue, it)| {
                (
                    Listener { group: group.clone(), queue, client: client.clone() },
                    Some(Bookmark { place: it.end, end: it.end, origin: None }),
                )
            })
        });
        let places = BTreeMap::from_iter(places.take(BOOKMARKS_MAX));
        if !places.is_empty() {
            self.log(Change::Listened { topic: id, places });
        }
    }

    pub fn broadcasting_groups(&self, id: TopicId) -> Vec<String> {
        let topic = self.topic_by_id(id).into_iter();
        topic.flat_map(|(topic, _)| self.broadcasters(id, topic)).cloned().collect()
    }

    pub fn inherit_listeners(
        &mut self,
        source: Source,
        bookmarks: Vec<(Listener, Bookmark)>,
    ) -> Result<(), Refusal> {
        let (topic, legacy) = self.legacy(source)?;
        let places = bookmarks.into_iter().filter_map(|(listener, bookmark)| {
            let queue = legacy.base.saturating_add(listener.queue);
            legacy.hides(queue).then_some((Listener { queue, ..listener }, Some(bookmark)))
        });
        let places = BTreeMap::from_iter(places);
        if !places.is_empty() {
            self.log(Change::Listened { topic, places });
        }
        Ok(())
    }

    /// Of those that are awaited.
    pub(crate) fn bookmarks(&self, id: TopicId) -> impl Iterator<Item = (&Listener, &Bookmark)> {
        let all = self.state.topics.get(&id).and_then(|topic| topic.listeners.as_ref());
        all.into_iter().flat_map(|all| all.iter())
    }

    fn bookmark(&self, (group, client): Member, key: QueueKey) -> Option<(Listener, Bookmark)> {
        let listener = Listener { group: group.into(), queue: key.queue, client: client.into() };
        let bookmark = self.state.topics.get(&key.topic)?.listeners.as_ref()?.get(&listener)?;
        Some((listener, bookmark.clone()))
    }
}
