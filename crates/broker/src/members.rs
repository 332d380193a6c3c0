//! Who is connected, and in which groups. This is never logged.

use std::collections::{BTreeMap, BTreeSet};

use apogee_protocol::body::{ConsumeFrom, ConsumeType, MessageModel};
use apogee_store::Millis;
use rustc_hash::FxHashMap;

use crate::Refusal;

/// A client that sends no heartbeat for this long has left.
const SILENCE_MAX: Millis = 120_000;
const CLIENT_ID_BYTES_MAX: usize = 1024;
const GROUPS_PER_CONNECTION_MAX: usize = 10_000;

/// Tells the connections of a node apart.
pub type SessionId = u64;

pub fn check_client_id(client_id: &str) -> Result<(), Refusal> {
    match client_id.len() {
        1..=CLIENT_ID_BYTES_MAX => Ok(()),
        _ => {
            Err(Refusal::Invalid(format!("a client id must have 1 to {CLIENT_ID_BYTES_MAX} bytes")))
        }
    }
}

/// How a consumer says that it consumes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Style {
    pub consume_type: ConsumeType,
    pub message_model: MessageModel,
    pub consume_from: ConsumeFrom,
}

#[derive(Clone, Debug)]
pub struct Member<Way> {
    /// Empty for a producer that is known from a send, before its first heartbeat.
    pub client_id: String,
    pub style: Style,
    /// How to reach it.
    pub way: Way,
    /// An uptime.
    pub last_seen: Millis,
}

/// The members of producer groups, or of consumer groups.
pub struct Members<Way> {
    groups: BTreeMap<String, BTreeMap<SessionId, Member<Way>>>,
    sessions: FxHashMap<SessionId, BTreeSet<String>>,
}

impl<Way> Default for Members<Way> {
    fn default() -> Self {
        Self { groups: BTreeMap::new(), sessions: FxHashMap::default() }
    }
}

impl<Way> Members<Way> {
    /// Adds or refreshes a member, and returns whether the group has changed.
    pub fn join(
        &mut self,
        group: &str,
        session: SessionId,
        member: Member<Way>,
    ) -> Result<bool, Refusal> {
        let joined = self.sessions.entry(session).or_default();
        if !joined.contains(group) {
            Refusal::check_limit(
                joined.len() + 1,
                GROUPS_PER_CONNECTION_MAX,
                "groups per connection",
            )?;
            joined.insert(group.into());
        }
        let members = self.groups.entry(group.into()).or_default();
        let is_new = members.get(&session).is_none_or(|known| known.client_id != member.client_id);
        members.insert(session, member);
        Ok(is_new)
    }

    /// Returns whether it was a member.
    pub fn leave(&mut self, group: &str, session: SessionId) -> bool {
        if let Some(joined) = self.sessions.get_mut(&session) {
            joined.remove(group);
        }
        let Some(members) = self.groups.get_mut(group) else { return false };
        let was_member = members.remove(&session).is_some();
        if members.is_empty() {
            self.groups.remove(group);
        }
        was_member
    }

    /// Returns the groups that it left.
    pub fn disconnect(&mut self, session: SessionId) -> BTreeSet<String> {
        let joined = self.sessions.remove(&session).unwrap_or_default();
        for group in &joined {
            self.leave(group, session);
        }
        joined
    }

    /// Drops the members that have fallen silent, and returns the groups that they left.
    pub fn expire(&mut self, uptime: Millis) -> BTreeSet<String> {
        let all = self
            .groups
            .iter()
            .flat_map(|(group, members)| members.iter().map(move |member| (group, member)));
        let silent = all.filter(|(_, (_, member))| uptime - member.last_seen >= SILENCE_MAX);
        let silent: Vec<_> =
            silent.map(|(group, (session, _))| (group.clone(), *session)).collect();
        silent
            .into_iter()
            .filter_map(|(group, session)| self.leave(&group, session).then_some(group))
            .collect()
    }

    pub fn of(&self, group: &str) -> impl Iterator<Item = (SessionId, &Member<Way>)> {
        self.groups.get(group).into_iter().flatten().map(|(session, member)| (*session, member))
    }

    /// The members of all groups, each with its group.
    pub fn everyone(&self) -> impl Iterator<Item = (&str, &Member<Way>)> {
        self.groups.iter().flat_map(|(group, members)| members.values().map(|it| (&**group, it)))
    }

    /// The sorted client ids of a group. A client that has reconnected is listed once, or it would
    /// be given a second share of the queues that nobody consumes.
    pub fn client_ids(&self, group: &str) -> Vec<String> {
        let ids: BTreeSet<_> = self.of(group).map(|(_, member)| &member.client_id).collect();
        ids.into_iter().cloned().collect()
    }

    /// The latest connection of a client, in any group.
    pub fn find(&self, client_id: &str) -> Option<&Member<Way>> {
        let all =
            self.groups.values().flatten().filter(|(_, member)| member.client_id == client_id);
        all.max_by_key(|(session, _)| **session).map(|(_, member)| member)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(client_id: &str, last_seen: Millis) -> Member<()> {
        Member { client_id: client_id.into(), style: Style::default(), way: (), last_seen }
    }

    #[test]
    fn members_leave_by_silence_or_with_their_connection() {
        let mut members = Members::default();
        assert!(members.join("g", 1, member("b", 0)).unwrap());
        assert!(members.join("g", 2, member("a", 0)).unwrap());
        assert!(members.join("g", 3, member("a", 50_000)).unwrap());
        assert!(!members.join("g", 1, member("b", 30_000)).unwrap());
        assert_eq!(members.client_ids("g"), ["a", "b"]);

        assert!(members.expire(119_999).is_empty());
        assert_eq!(members.expire(150_000), ["g".to_owned()].into());
        assert_eq!(members.client_ids("g"), ["a"]);
        assert!(members.disconnect(1).is_empty());
        assert_eq!(members.disconnect(3), ["g".to_owned()].into());
        assert!(members.find("a").is_none());
    }
}
