//! Takes idle children off the heap, and brings them back before the lock is taken for them.

use std::sync::Arc;
use std::time::Duration;

use apogee_broker::Broker;
use apogee_broker::lite::{Absent, RowKey};
use apogee_protocol::lite::Name;

use crate::reading::off_the_loop;
use crate::{Error, Node};

/// A child is idle if nothing near it has changed between two walks.
const WALK_INTERVAL: Duration = Duration::from_secs(20);

pub async fn stow_children(node: Arc<Node>) {
    let mut round = Ok(WALK_INTERVAL);
    while node.pause_after("stowing idle children", round).await {
        round = node.stow_idle_children().await.map(|()| WALK_INTERVAL);
    }
}

impl Node {
    async fn stow_idle_children(&self) -> Result<(), Error> {
        let mut next = Some(RowKey::default());
        while let Some(from) = next
            && self.inspect(Broker::is_worth_stowing)
            && !self.is_disk_full()
            && !self.stopping.is_cancelled()
        {
            let view = self.inspect(Broker::view);
            let stowage =
                self.on_store(move |store| view.stow_idle(&from, &store.attic()?)).await?;
            self.core.lock().broker.put_away(&stowage);
            next = stowage.rest;
        }
        Ok(())
    }

    /// Resolves once the page cache has the rows, which is usually at once.
    pub(crate) async fn await_rows(&self, absent: impl FnOnce(&Broker) -> Absent) {
        let absent = self.inspect(absent);
        if !absent.is_empty() {
            let fetch = move || {
                absent.fetch();
                Ok(())
            };
            let _ = off_the_loop(self.store.blocks(), fetch).await;
        }
    }

    pub(super) async fn await_row(&self, queue: &str) {
        self.await_rows(|broker| broker.absent(Name::parse(queue))).await;
    }
}
