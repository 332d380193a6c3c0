//! Copies a topic's messages to its heir, in the order of the log.

use std::ops::ControlFlow;

use apogee_broker::retirement::{Handover, Parcel, Remainder, Unfinished};
use apogee_broker::{Bequest, Broker, Stage, View};
use apogee_store::{Patience, ReadError, Slot, Store, encode_cbor};

use super::{PATIENCE, commit, orphans};
use crate::cluster::wire::{Question, Step};
use crate::{Error, Node};

const MESSAGES_PER_STEP: usize = 1024;
pub const BYTES_PER_STEP: usize = 1 << 20;
const BOOKMARKS_PER_STEP: usize = 2048;

/// Whom a topic is being copied to.
pub struct Heir<'a> {
    pub node: &'a Node,
    pub topic: &'a Unfinished,
    bequest: Bequest,
    version: u64,
}

impl Heir<'_> {
    pub async fn tell(&self, step: Step) -> Result<Option<Vec<u64>>, Error> {
        let Self { node, topic, ref bequest, version } = *self;
        let (from, topic, attempt) = (node.name().clone(), topic.name.clone(), bequest.attempt);
        let question = Question::Inherit { from, topic, attempt, step, version };
        node.ask(&bequest.heir, &question, PATIENCE).await
    }
}

/// Of a sealed topic it also sends the groups' places, and has the heir open the queues.
pub async fn copy(node: &Node, topic: &Unfinished, handover: Handover) -> Result<(), Error> {
    let Handover { bequest, testament, opening, version, .. } = handover;
    let (heir, id) = (Heir { node, topic, bequest, version }, topic.id);
    let Some(ends) = heir.tell(Step::Begin(testament)).await? else { return Ok(()) };
    let mut remainders = node.study(move |view, _| view.remainders(id, &ends)).await?;
    while !remainders.is_empty() {
        let view = node.decide(|broker, _| Ok(broker.view()))?.await?;
        let messages;
        let read = move |store: &Store| next_messages((store, &view), remainders.clone());
        (messages, remainders) = node.read_slowly(None, read).await?;
        heir.tell(Step::Messages(messages)).await?;
    }
    if heir.bequest.stage != Stage::Sealed {
        return Ok(());
    }
    commit(node, Broker::log_offsets).await?;
    let places = node.study_committed(move |it| Ok((it.heritages(id), it.bookmarks_for_heir(id))));
    let (mut heritages, bookmarks) = places.await?;
    while !heritages.is_empty() {
        let mut bytes = 0;
        let fitting = heritages.iter().rev().take_while(|heritage| {
            let before = bytes;
            bytes += encode_cbor(heritage).len();
            before < BYTES_PER_STEP
        });
        let rest = heritages.len() - fitting.count();
        heir.tell(Step::Groups(heritages.split_off(rest))).await?;
    }
    for bookmarks in bookmarks.chunks(BOOKMARKS_PER_STEP) {
        heir.tell(Step::Listeners(bookmarks.into())).await?;
    }
    if node.inspect(|broker| broker.child_count(id) > 0) {
        orphans::hand_over(&heir).await?;
        node.warn_of_departure(&topic.name).await?;
    }
    heir.tell(Step::Open(opening)).await.map(drop)
}

type Messages = Vec<(u64, Parcel)>;

/// Returns them with what is left.
fn next_messages(
    (store, view): (&Store, &View),
    mut remainders: Vec<Remainder>,
) -> Result<(Messages, Vec<Remainder>), ReadError> {
    let per_queue = (MESSAGES_PER_STEP / remainders.len().max(1)).max(8);
    let (mut slots, mut reach) = (Vec::new(), u64::MAX);
    for (index, remainder) in remainders.iter_mut().enumerate() {
        let found = next_slots(store, remainder, per_queue)?;
        // What this queue has beyond these may come before the others' slots.
        let last = found.last().filter(|last| last.offset + 1 < remainder.offsets.end);
        reach = reach.min(last.map_or(u64::MAX, |last| last.position));
        slots.extend(found.into_iter().map(|slot| (slot, index)));
    }
    slots.sort_by_key(|(slot, _)| slot.position);
    let (mut messages, mut bytes) = (Vec::new(), 0);
    for (slot, index) in slots.into_iter().take_while(|(slot, _)| slot.position <= reach) {
        bytes += slot.length as usize;
        if bytes > BYTES_PER_STEP && !messages.is_empty() {
            break;
        }
        store.read(&[slot.location()], Patience::Blocking, |_, message| {
            messages.push((slot.offset, view.parcel(slot.position, message)));
            ControlFlow::Break(())
        })?;
        let Remainder { leased, offsets, .. } = &mut remainders[index];
        leased.retain(|offset| *offset > slot.offset);
        offsets.start = offsets.start.max(slot.offset + 1);
    }
    remainders.retain(|it| !it.leased.is_empty() || !it.offsets.is_empty());
    Ok((messages, remainders))
}

/// A message that is missing for no known reason may be sound on another member, so it is an error.
fn next_slots(
    store: &Store,
    remainder: &mut Remainder,
    limit: usize,
) -> Result<Vec<Slot>, ReadError> {
    let Remainder { queue, leased, offsets, has_holes } = remainder;
    let mut slots = Vec::new();
    for offset in leased.iter().take(limit) {
        let found = store.slots(*queue, *offset, 1, Patience::Blocking)?;
        slots.push(
            *found
                .first()
                .filter(|it| it.offset == *offset)
                .ok_or_else(|| store.missing_segment())?,
        );
    }
    if !slots.is_empty() {
        return Ok(slots);
    }
    let (found, saw_all) =
        store.with_completeness(|| store.slots(*queue, offsets.start, limit, Patience::Blocking));
    slots = found?;
    slots.retain(|slot| slot.offset < offsets.end);
    let is_dense =
        slots.last().is_some_and(|last| last.offset + 1 - offsets.start == slots.len() as u64);
    let is_whole = is_dense || *has_holes && saw_all;
    if !is_whole {
        return Err(store.missing_segment().into());
    }
    if slots.is_empty() {
        offsets.start = offsets.end;
    }
    Ok(slots)
}
