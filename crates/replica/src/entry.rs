//! A batch as openraft sees it. Once it is in the store, consensus handles only its name.

use std::fmt;

use apogee_store::{Batch, Term};
use openraft::entry::{FromAppData, RaftEntry, RaftPayload};
use openraft::{Membership, RaftLogId};

use crate::roster::{BatchId, LogId, Member, MemberId};

openraft::declare_raft_types!(
    pub Types:
        D = Prepared,
        R = (),
        NodeId = MemberId,
        Node = Member,
        Entry = Entry,
        // The files travel by themselves, and are in the store when a snapshot is installed.
        SnapshotData = (),
);

pub type Raft = openraft::Raft<Types>;

/// What a leader decided, against the state of this term. Without a batch it is only a barrier.
pub struct Prepared {
    pub term: Term,
    pub batch: Option<Batch>,
}

#[derive(Debug)]
pub struct Entry {
    pub id: LogId,
    pub content: Content,
    pub membership: Option<Box<Membership<MemberId, Member>>>,
}

#[derive(Debug)]
pub enum Content {
    /// There is none beyond the membership, or it is in the store.
    None,
    Prepared(Term, Box<Batch>),
    Received(Box<Batch>),
}

impl RaftLogId<MemberId> for Entry {
    fn get_log_id(&self) -> &LogId {
        &self.id
    }

    /// A batch that is appended in another term than it was prepared in is void: the state that it
    /// was decided against is not the log's.
    fn set_log_id(&mut self, id: &LogId) {
        self.id = *id;
        if matches!(self.content, Content::Prepared(term, _) if term != BatchId::from(*id).term) {
            self.content = Content::None;
        }
    }
}

impl RaftPayload<MemberId, Member> for Entry {
    fn is_blank(&self) -> bool {
        self.membership.is_none() && matches!(self.content, Content::None)
    }

    fn get_membership(&self) -> Option<&Membership<MemberId, Member>> {
        self.membership.as_deref()
    }
}

impl RaftEntry<MemberId, Member> for Entry {
    fn new_blank(id: LogId) -> Self {
        Self { id, content: Content::None, membership: None }
    }

    fn new_membership(id: LogId, membership: Membership<MemberId, Member>) -> Self {
        Self { id, content: Content::None, membership: Some(membership.into()) }
    }
}

impl FromAppData<Prepared> for Entry {
    fn from_app_data(Prepared { term, batch }: Prepared) -> Self {
        let content = batch.map_or(Content::None, |batch| Content::Prepared(term, batch.into()));
        Self { id: LogId::default(), content, membership: None }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.id.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_of_another_term_is_void() {
        let prepared = Term { number: 3, leader: 7 };
        for (appended, is_void) in [(prepared, false), (Term { number: 5, leader: 7 }, true)] {
            let batch = Some(Batch::blank(0));
            let mut entry = Entry::from_app_data(Prepared { term: prepared, batch });
            entry.set_log_id(&BatchId { term: appended, index: 9 }.into());
            assert_eq!(entry.is_blank(), is_void);
        }
    }
}
