//! Light queues, and the children of lite topics.

mod expiry;
mod order;
mod pop;
mod pull;
mod reading;
mod stowing;

use std::sync::{Arc, Weak};

use apogee_broker::lite::{Address, Child, Displaced, Merges};
use apogee_broker::{Broker, Refusal};
use apogee_protocol::lite::{self, Action, Name, Start, Subscription};
pub(crate) use expiry::expire_children;
pub use pop::ChildrenPopped;
pub(crate) use reading::Reader as ChildReader;
pub(crate) use stowing::stow_children;

use crate::{Caller, Error, Node};

const CHILDREN_PER_FETCH: usize = 256;

/// Whom to tell of a listener's losses, by its number.
#[derive(Default)]
pub(crate) struct Subscribers(Vec<Weak<Caller>>);

impl Node {
    /// Whether requests that name this topic are about a light queue.
    #[inline]
    pub fn is_light(&self, topic: &str) -> bool {
        topic.starts_with(lite::PREFIX) && self.inspect(|broker| broker.is_light_name(topic))
    }

    /// A client that `can_resubscribe` is refused if its earlier subscriptions are not known.
    pub async fn subscribe_to_children(
        &self,
        caller: &Arc<Caller>,
        request: &Subscription,
        can_resubscribe: bool,
    ) -> Result<(), Error> {
        for some in request.children.chunks(CHILDREN_PER_FETCH) {
            let names = some.iter().map(|child| Name::Child { parent: &request.topic, child });
            self.await_rows(|broker| broker.absent(names)).await;
        }
        let mut timed = Vec::new();
        if let (Action::Add, Some(Start::Timestamp(time))) = (request.action, request.start) {
            for child in &request.children {
                lite::check_child(child).map_err(Refusal::from)?;
                let queue = Name::Child { parent: &request.topic, child }.to_string();
                timed.push(self.child_offset_at(caller, &queue, time).await?);
            }
        }
        let (mut woken, mut losers) = (Vec::new(), Vec::new());
        let logged = self.with_core(|core, now| {
            let (signal, displaced) =
                core.broker.subscribe_to_children((request, can_resubscribe), &timed, now)?;
            let callers = &mut core.subscribers.0;
            if let Some(signal) = signal {
                let number = signal.queue as usize;
                callers.resize(callers.len().max(number + 1), Weak::new());
                callers[number] = Arc::downgrade(caller);
                core.waiters.take(signal, &mut woken);
            }
            let caller_of = |lost: &Displaced| callers.get(lost.listener as usize)?.upgrade();
            losers.extend(displaced.into_iter().filter_map(|lost| Some((caller_of(&lost)?, lost))));
            Ok(self.watermark.hold((), core.broker.appended()))
        })?;
        woken.iter().for_each(|signal| signal.notify_waiters());
        for (loser, Displaced { client, child, .. }) in losers {
            loser.way_back.child_taken((&request.group, &client), &child);
        }
        logged.await
    }

    /// Looks at what only the leader knows of lite consumers.
    pub fn with_listeners<T>(
        &self,
        look: impl FnOnce(&Broker) -> Result<T, Refusal>,
    ) -> Result<T, Error> {
        self.with_core(|core, _| Ok(look(&core.broker)?))
    }

    /// Forgets silent lite consumers, and frees the children of deleted topics.
    pub(crate) async fn tidy_light_queues(&self) {
        while self.with_core(|core, now| Ok(core.broker.drop_silent_listener(now))).unwrap_or(false)
        {
            tokio::task::yield_now().await;
        }
        let discarded = self.core.lock().broker.take_discarded();
        if discarded.is_some() {
            let _ = self.aside(move || drop(discarded)).await;
        }
    }

    /// A light queue whose messages can all be read.
    async fn committed_child(&self, queue: &str) -> Result<(Address, Child, Merges), Error> {
        self.await_row(queue).await;
        let found = self.with_core(|core, _| {
            let address = core.broker.address(queue)?;
            let (child, merges) = (core.broker.child(&address), core.broker.merges(&address));
            Ok(self.once_readable((address, child, merges), [child]))
        })?;
        found.await
    }

    /// Call it under the lock. It need not wait for what was decided after these children's messages.
    pub(crate) fn once_readable<T>(
        &self,
        value: T,
        children: impl IntoIterator<Item = Child>,
    ) -> crate::Durable<T> {
        let ends = children.into_iter().filter(|child| child.end > 0).map(|child| child.last + 1);
        self.watermark.hold(value, ends.max().unwrap_or(0))
    }
}
