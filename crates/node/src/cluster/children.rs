//! Children that have messages on another broker too: keeping their order, and merging them on an heir.

use std::collections::BTreeSet;
use std::time::Duration;

use apogee_broker::lite::{Address, Remnant};
use apogee_broker::retirement::Source;
use apogee_broker::{Broker, Refusal, View};
use apogee_store::{Millis, Patience, ReadError, Store};
use futures_util::future::try_join_all;

use super::wire::{Piece, Question};
use crate::operations::{ChildReader, message_in};
use crate::{Error, Node};

const PATIENCE: Duration = Duration::from_secs(2);
const MESSAGES_PER_MERGE: usize = 1024;

impl Node {
    /// For each child, the store time of the group's next message on any of these brokers. It is the
    /// greatest time if there is none.
    pub(crate) async fn fronts_on(
        &self,
        brokers: &BTreeSet<String>,
        (topic, group): (&str, &str),
        children: Vec<String>,
    ) -> Result<Vec<Millis>, Error> {
        let mut fronts = vec![Millis::MAX; children.len()];
        let question = Question::Fronts { topic: topic.into(), group: group.into(), children };
        let asks = brokers.iter().map(|it| self.ask::<Vec<Millis>>(it, &question, PATIENCE));
        for answer in try_join_all(asks).await? {
            fronts.iter_mut().zip(answer).for_each(|(front, time)| *front = time.min(*front));
        }
        Ok(fronts)
    }

    pub(super) async fn tell_fronts(
        &self,
        (topic, group): (&str, &str),
        children: Vec<String>,
    ) -> Result<Vec<Millis>, Error> {
        let view = self.decide(|broker, _| Ok(broker.view()))?.await?;
        let Ok(id) = view.topic_id(topic) else { return Ok(vec![Millis::MAX; children.len()]) };
        // Whoever asks may have asked the heir before it had these children.
        if let Some(heir) = view.consignee(id) {
            return self.fronts_on(&[heir.into()].into(), (topic, group), children).await;
        }
        let group = group.to_owned();
        let read = move |store: &Store| {
            let addresses = children.iter().filter_map(|child| view.address_of_child(id, child));
            addresses.map(|address| front(store, &view, &address, &group)).collect()
        };
        self.read_slowly(None, read).await
    }

    pub(super) async fn adopt(&self, source: Source<'_>, pieces: Vec<Piece>) -> Result<(), Error> {
        for piece in pieces {
            match piece {
                Piece::Child(orphan) => {
                    self.decide(|it, _| it.adopt_child(source, orphan))?.detach()
                }
                Piece::Remnant(remnant) => while !self.merge_some(source, &remnant).await? {},
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Returns whether that was all.
    async fn merge_some(&self, source: Source<'_>, remnant: &Remnant) -> Result<bool, Error> {
        let Some(newest) = remnant.messages.iter().map(|it| it.store_time).max() else {
            return Ok(true);
        };
        let view = self.inspect(Broker::view);
        let address = view.address_of_child(view.topic_id(source.1)?, &remnant.child);
        let address = address.ok_or_else(|| Refusal::NoTopic(source.1.into()))?;
        let (address, child) = self.committed_child(&address.queue).await?;
        let next = view.share(&address, &remnant.group, 0).next;
        let read = move |store: &Store| {
            let reader = ChildReader {
                store,
                patience: Patience::Blocking,
                address: &address,
                child: &child,
            };
            reader.unread(&view, next, MESSAGES_PER_MERGE, newest)
        };
        let (own, reach) = self.read_slowly(None, read).await?;
        let mut is_done = false;
        let merged = self.decide(|broker, now| {
            is_done =
                broker.merge_remnant(source, remnant, (next, &own, reach < child.end), now)?;
            Ok(())
        });
        merged?.detach();
        Ok(is_done)
    }
}

fn front(store: &Store, view: &View, address: &Address, group: &str) -> Result<Millis, ReadError> {
    let (share, patience) = (view.share(address, group, 1), Patience::Blocking);
    if let Some(lease) = share.leases.first() {
        let found = message_in((store, patience), lease.home, view.may_have_lost(lease.home))?;
        // The lease of a message that is lost ends at the group's next pop here.
        return Ok(found.map_or(Millis::MIN, |(_, message)| message.get().store_time));
    }
    let reader = ChildReader { store, patience, address, child: &view.child(address) };
    let (unread, _) = reader.unread(view, share.next, 1, Millis::MAX)?;
    Ok(unread.first().map_or(Millis::MAX, |first| first.store_time))
}
