//! Hands the children of a sealed topic to its heir, which has all of their messages by then.

use std::sync::Arc;

use apogee_broker::lite::Scion;
use apogee_store::Store;

use super::copying::Heir;
use crate::Error;
use crate::cluster::wire::{Piece, Step};
use crate::operations::ChildReader;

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
            // The index does not know the offsets of one that was merged here.
            let address = view.address_of_child(id, &orphan.name);
            let Some(address) = address.filter(|it| is_taken || view.is_merged(it)) else {
                pieces.push(Piece::Child(orphan));
                continue;
            };
            let (mut next, end) = (0, view.child(&address).end);
            while next < end {
                let (view, own) = (view.clone(), address.clone());
                let messages;
                let read = move |store: &Store| {
                    ChildReader::in_view(store, &view, &own).kept(&view, next, MESSAGES_PER_STEP)
                };
                (messages, next) = node.read_slowly(None, read).await?;
                count += messages.len() + 1;
                pieces.push(Piece::Scion(Scion { child: orphan.name.clone(), messages }));
                if count >= MESSAGES_PER_STEP {
                    heir.tell(Step::Children(std::mem::take(&mut pieces))).await?;
                    count = 0;
                }
            }
            pieces.push(Piece::Namesake(orphan));
        }
        heir.tell(Step::Children(pieces)).await?;
    }
    Ok(())
}
