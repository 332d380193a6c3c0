//! Idle children leave the heap, and whoever is about to need one learns whether that takes the disk.

use std::ops::Bound;
use std::sync::Arc;

use apogee_protocol::lite::Name;
use apogee_store::{Attic, Entry, StoreError, TopicId, prefetch};
use smallvec::SmallVec;

use super::ChildPop;
use super::dispatch::locate;
use super::listeners::{EVERYBODY, Walk};
use crate::state::Change;
use crate::state::lite::{PLAIN, Rows};
use crate::{Broker, Send, View};

/// Fewer rows are not worth a file.
const ROWS_MIN: u64 = 10_000;
/// One step looks at no more pages, and stows no more.
const LOOKS_MAX: usize = 1 << 14;
const STOWED_MAX: usize = 1 << 10;
/// A child's places may go on in the next page.
const PAGES_PER_CHILD: usize = 2;
/// They hold what one plan of a wildcard group walks over.
const PAGES_PER_WALK: usize = 128;

/// A family, and a key in its table.
pub type RowKey = (TopicId, Vec<u8>);

/// Pages, and their copies in the attic.
#[derive(Default)]
pub struct Stowage {
    pages: Vec<(RowKey, Arc<Rows>, Arc<Rows>)>,
    /// Where the next step begins.
    pub rest: Option<RowKey>,
}

/// Rows that are in no memory. Using them under the lock would make everybody wait for the disk.
#[derive(Default)]
pub struct Absent(Vec<Arc<Rows>>);

impl Absent {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Waits until the page cache has them.
    pub fn fetch(self) {
        self.0.iter().for_each(|page| drop(page.rows()));
    }
}

impl View {
    /// Copies out pages that have not changed since the walk before.
    pub fn stow_idle(&self, from: &RowKey, attic: &Arc<Attic>) -> Result<Stowage, StoreError> {
        let later = (Bound::Included(from.0), Bound::Unbounded);
        let families = self.state.families.iter().flat_map(|all| all.0.range(later));
        let pages = families.flat_map(|(id, family)| {
            let first = if *id == from.0 { &from.1[..] } else { &[] };
            family.table.pages_from(first).map(|(key, page)| (*id, key, page))
        });
        let mut stowage = Stowage::default();
        for (looks, (id, key, page)) in pages.enumerate() {
            if looks == LOOKS_MAX || stowage.pages.len() == STOWED_MAX {
                stowage.rest = Some((id, key.to_vec()));
                break;
            }
            if let Some(copy) = page.stow_if_idle(attic)? {
                stowage.pages.push(((id, key.to_vec()), page.clone(), copy.into()));
            }
        }
        if !stowage.pages.is_empty() {
            attic.sync()?;
        }
        Ok(stowage)
    }
}

impl Broker {
    pub fn is_worth_stowing(&self) -> bool {
        self.state.lite.children + self.state.lite.places >= ROWS_MIN
    }

    /// Lets go of the pages that are still as they were copied. No reader can tell.
    pub fn put_away(&mut self, stowage: &Stowage) {
        for ((id, key), old, new) in &stowage.pages {
            if let Some(family) = self.state.families.as_mut().and_then(|all| all.0.get_mut(id)) {
                family.table.replace(key, old, new);
                self.state.lite.has_stowed = true;
            }
        }
    }

    /// How many of the first sends need no disk. Their rows start for the processor's cache together,
    /// since waiting for each in turn would take longer than the rest of a send.
    #[inline]
    pub fn summon_rows(&self, sends: &[Send]) -> usize {
        let (mut searches, mut parent) = (SmallVec::<[_; 4]>::new(), ("", PLAIN));
        for (number, send) in sends.iter().enumerate() {
            for draft in send.drafts.iter().filter(|draft| draft.is_light) {
                if parent.0 != send.topic {
                    parent = (send.topic, self.state.topic(send.topic).map_or(PLAIN, |it| it.0));
                }
                for (family, name) in draft.wishes(send.topic).map(|name| locate(parent.1, name)) {
                    let table = self.state.family(family).map(|family| &family.table);
                    searches
                        .extend(table.and_then(|it| Some((number, it.search(name.as_bytes())?))));
                }
            }
        }
        while searches.iter_mut().fold(false, |goes_on, (_, search)| search.narrow() | goes_on) {}
        let count = if self.state.lite.has_stowed { PAGES_PER_CHILD } else { 1 };
        let pages = searches.iter().flat_map(|(number, search)| {
            search.pages().take(count).map(move |page| (*number, page))
        });
        pages.clone().for_each(|(_, page)| prefetch(std::slice::from_ref(&**page)));
        pages.into_iter().find(|(_, page)| !page.summon()).map_or(sends.len(), |(number, _)| number)
    }

    pub fn absent_for_send(&self, send: &Send) -> Absent {
        let drafts = send.drafts.iter().filter(|draft| draft.is_light);
        self.absent(drafts.flat_map(|draft| draft.wishes(send.topic)))
    }

    pub fn absent<'a>(&self, names: impl IntoIterator<Item = Name<'a>>) -> Absent {
        self.absent_among(names.into_iter().flat_map(|name| self.pages_of_name(name)))
    }

    /// A child that a client holds has just been subscribed to, or has just changed.
    pub fn absent_for_pop(&self, ChildPop { pop, client, .. }: &ChildPop) -> Absent {
        if client.is_none() {
            return self.absent(Name::parse(&pop.topic));
        }
        let walker = self.listeners.find((&pop.topic, &pop.group), EVERYBODY);
        let walk = walker.and_then(|number| self.listeners.all[number as usize].walk.as_ref());
        let (Some(Walk::Table(first)), Some((id, _))) = (walk, self.state.topic(&pop.topic)) else {
            return Absent::default();
        };
        self.absent_among(self.pages_of((id, first), PAGES_PER_WALK))
    }

    /// For entries that a follower is about to apply.
    pub fn absent_for<'a>(&self, entries: impl Iterator<Item = Entry<'a>>) -> Absent {
        let mut absent = Absent::default();
        let mut need = |row: (TopicId, &str)| {
            absent.0.append(&mut self.absent_among(self.pages_of(row, PAGES_PER_CHILD)).0);
        };
        for entry in entries.take_while(|_| self.state.lite.has_stowed) {
            match entry {
                Entry::Message(message) => {
                    let queues = message.light_queues().into_iter().flatten();
                    let names = queues.filter_map(|(queue, _)| Name::parse(queue));
                    names.for_each(|name| need(locate(message.queue.topic, name)));
                }
                Entry::Change(bytes) => match minicbor::decode(bytes) {
                    Ok(Change::ChildStep(step)) => need((step.family, &step.child)),
                    Ok(
                        Change::ChildInherited { family, child, .. }
                        | Change::ChildMerged { family, child, .. },
                    ) => need((family, &child)),
                    Ok(Change::ChildrenCut { family, cuts, .. }) => {
                        cuts.iter().for_each(|(child, _)| need((family, child)));
                    }
                    _ => {}
                },
                Entry::Cancellation(_) | Entry::Roster(_) => {}
            }
        }
        absent
    }

    fn absent_among<'a>(&self, pages: impl Iterator<Item = &'a Arc<Rows>>) -> Absent {
        let pages = self.state.lite.has_stowed.then_some(pages).into_iter().flatten();
        Absent(pages.filter(|page| !page.summon()).cloned().collect())
    }

    fn pages_of_name(&self, name: Name) -> impl Iterator<Item = &Arc<Rows>> + use<'_> {
        let row = match name {
            Name::Child { parent, child } => self.state.topic(parent).map(|(id, _)| (id, child)),
            Name::Plain(name) => Some((PLAIN, name)),
        };
        row.map(|row| self.pages_of(row, PAGES_PER_CHILD)).into_iter().flatten()
    }

    fn pages_of(
        &self,
        (family, name): (TopicId, &str),
        count: usize,
    ) -> impl Iterator<Item = &Arc<Rows>> + use<'_> {
        let pages = self.state.family(family).map(|it| it.table.pages_from(name.as_bytes()));
        pages.into_iter().flatten().take(count).map(|(_, page)| page)
    }
}
