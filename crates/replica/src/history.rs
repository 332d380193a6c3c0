//! What consensus asks of the log, kept in memory so that answering never waits for the disk.

use apogee_store::{Store, Term};

use crate::roster::{Anchor, BatchId, Roster};

#[derive(Default)]
pub struct History {
    /// Each term with its first index, or with the first that is still known.
    terms: Vec<(u64, Term)>,
    end_index: u64,
    /// The last is in force, committed or not.
    rosters: Vec<Roster>,
}

impl History {
    /// `later` are the rosters in the log after the anchor.
    pub fn of(store: &Store, anchor: Option<&Anchor>, later: Vec<Roster>) -> Self {
        let mut terms = store.terms();
        if let Some(Anchor { last, .. }) = anchor.filter(|it| it.last.index < store.floor()) {
            terms.insert(0, (last.index, last.term));
        }
        let rosters = anchor.map(|anchor| anchor.roster.clone()).into_iter().chain(later).collect();
        Self { terms, end_index: store.end_index(), rosters }
    }

    pub fn push(&mut self, id: BatchId, roster: Option<Roster>) {
        if self.terms.last().is_none_or(|(_, term)| *term != id.term) {
            self.terms.push((id.index, id.term));
        }
        self.end_index = id.index + 1;
        self.rosters.extend(roster);
    }

    pub fn truncate(&mut self, index: u64) {
        self.terms.retain(|(first, _)| *first < index);
        self.rosters.retain(|roster| roster.since.index < index);
        self.end_index = index;
    }

    pub fn end_index(&self) -> u64 {
        self.end_index
    }

    pub fn id(&self, index: u64) -> Option<BatchId> {
        let later = self.terms.partition_point(|(first, _)| *first <= index);
        let (_, term) = self.terms[..later].last().filter(|_| index < self.end_index)?;
        Some(BatchId { term: *term, index })
    }

    pub fn first(&self) -> Option<BatchId> {
        self.terms.first().map(|(index, term)| BatchId { term: *term, index: *index })
    }

    pub fn last(&self) -> Option<BatchId> {
        self.id(self.end_index.checked_sub(1)?)
    }

    /// The one in force after the batch with this index.
    pub fn roster_at(&self, index: u64) -> Option<&Roster> {
        self.rosters.iter().rfind(|roster| roster.since.index <= index)
    }

    pub fn roster(&self) -> Roster {
        self.rosters.last().cloned().unwrap_or_default()
    }
}
