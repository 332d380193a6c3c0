//! Children that have messages on another broker too: keeping their order, and merging them on an heir.

use std::collections::BTreeSet;
use std::time::Duration;

use apogee_broker::lite::{Address, Scion};
use apogee_broker::retirement::Source;
use apogee_broker::{Refusal, View};
use apogee_store::{Millis, Patience, ReadError, Store};
use futures_util::future::try_join_all;

use super::wire::{Piece, Question};
use crate::operations::{ChildReader, message_in};
use crate::{Error, Node};

const PATIENCE: Duration = Duration::from_secs(2);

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
                Piece::Scion(scion) => self.graft(source, scion).await?,
                Piece::Namesake(orphan) => {
                    self.decide(|it, _| it.merge_child(source, orphan))?.detach()
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Finds where the messages go among those of the child here.
    async fn graft(&self, source: Source<'_>, scion: Scion) -> Result<(), Error> {
        let (view, address) = self
            .with_core(|core, _| {
                let view = core.broker.view();
                let address = view.address_of_child(view.topic_id(source.1)?, &scion.child);
                let address = address.ok_or_else(|| Refusal::NoTopic(source.1.into()))?;
                let child = view.child(&address);
                Ok(self.once_readable((view, address), [child]))
            })?
            .await?;
        let times = Vec::from_iter(scion.messages.iter().map(|message| message.store_time));
        let search = move |store: &Store| {
            let reader = ChildReader::in_view(store, &view, &address);
            let mut before = view.grafted_up_to(&address);
            let befores = times.iter().map(|time| {
                before = reader.offset_at(&view, before, time.saturating_add(1))?;
                Ok(before)
            });
            befores.collect::<Result<Vec<_>, ReadError>>()
        };
        let befores = self.read_slowly(None, search).await?;
        self.decide(|broker, _| broker.graft(source, &scion, &befores))?.detach();
        Ok(())
    }
}

fn front(store: &Store, view: &View, address: &Address, group: &str) -> Result<Millis, ReadError> {
    let ((lease, next), patience) = (view.front_in(address, group), Patience::Blocking);
    if let Some(lease) = lease {
        let found = message_in((store, patience), lease.home, view.may_have_lost(lease.home))?;
        // The lease of a message that is lost ends at the group's next pop here.
        return Ok(found.map_or(Millis::MIN, |(_, message)| message.get().store_time));
    }
    let (unread, _) = ChildReader::in_view(store, view, address).kept(view, next, 1)?;
    Ok(unread.first().map_or(Millis::MAX, |first| first.store_time))
}
