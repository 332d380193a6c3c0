//! Hands the children of a sealed topic to its heir, which has all of their messages by then.

use std::sync::Arc;

use apogee_broker::View;
use apogee_broker::lite::{Address, Remnant, Share, Waiting};
use apogee_store::{Millis, Patience, ReadError, Store};

use super::copying::Heir;
use crate::Error;
use crate::cluster::wire::{Piece, Step};
use crate::operations::{ChildReader, message_in};

const MESSAGES_PER_STEP: usize = 1024;

pub async fn hand_over(heir: &Heir<'_>) -> Result<(), Error> {
    let (node, id) = (heir.node, heir.topic.id);
    let view = Arc::new(node.decide(|broker, _| Ok(broker.view()))?.await?);
    let mut resume = Some(String::new());
    while let Some(from) = resume {
        let own = view.clone();
        let page;
        (page, resume) = node.aside(move || own.orphans(id, &from)).await?;
        let names = page.iter().map(|orphan| orphan.name.clone()).collect();
        let namesakes = heir.tell(Step::Namesakes(names)).await?.unwrap_or_default();
        let (mut pieces, mut count) = (Vec::new(), 0);
        for (index, orphan) in (0..).zip(page) {
            let is_taken = namesakes.binary_search(&index).is_ok();
            let Some(address) = is_taken.then(|| view.address_of_child(id, &orphan.name)).flatten()
            else {
                pieces.push(Piece::Child(orphan));
                continue;
            };
            let end = view.child(&address).end;
            for (group, mut share) in view.shares_in(&address, orphan) {
                while !share.leases.is_empty() || share.next.unwrap_or(0) < end {
                    let (view, own) = (view.clone(), address.clone());
                    let messages;
                    let read = move |store: &Store| take_some(store, &view, &own, share.clone());
                    (messages, share) = node.read_slowly(None, read).await?;
                    count += messages.len() + 1;
                    let (child, group) = (address.name().into(), group.clone());
                    pieces.push(Piece::Remnant(Remnant { child, group, messages }));
                    if count >= MESSAGES_PER_STEP {
                        heir.tell(Step::Children(std::mem::take(&mut pieces))).await?;
                        count = 0;
                    }
                }
            }
        }
        heir.tell(Step::Children(pieces)).await?;
    }
    Ok(())
}

/// The first messages that a group has yet to finish, and what is left.
fn take_some(
    store: &Store,
    view: &View,
    address: &Address,
    mut share: Share,
) -> Result<(Vec<Waiting>, Share), ReadError> {
    let (patience, mut messages) = (Patience::Blocking, Vec::new());
    if share.leases.is_empty() {
        let reader = ChildReader { store, patience, address, child: &view.child(address) };
        let (messages, next) = reader.unread(view, share.next, MESSAGES_PER_STEP, Millis::MAX)?;
        return Ok((messages, Share { next: Some(next), ..share }));
    }
    for lease in share.leases.drain(..share.leases.len().min(MESSAGES_PER_STEP)) {
        let found = message_in((store, patience), lease.home, view.may_have_lost(lease.home))?;
        messages.extend(found.map(|(_, it)| Waiting::leased(lease, it.get().store_time)));
    }
    Ok((messages, share))
}
