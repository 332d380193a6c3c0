//! The children that a lite consumer holds. An SDK repeats them only every 30 s, so the door tells a
//! broker that is new, has restarted or has a new leader at once.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use apogee_broker::Pop;
use apogee_protocol::lite::{Action, Subscription};
use futures_util::future::join_all;
use tokio::time::Instant;

use super::Client;
use crate::failure::{Cause, Failure, Result};
use crate::layout::{Layout, Site};
use crate::wire::Code;

const ROUNDS: i32 = 16;
/// An SDK's list may be this much older than the changes that overtook it.
const LIST_AGE_MAX: Duration = Duration::from_secs(10);
const CHANGES_MAX: usize = 20_000;

#[derive(Default)]
pub struct Children {
    /// Its group and topic, once it has subscribed.
    names: Option<(String, String)>,
    held: BTreeSet<String>,
    /// Its latest changes, each with whether it added the child.
    changes: VecDeque<(Instant, String, bool)>,
    round: Option<i32>,
    has_received: bool,
}

impl Children {
    /// SDKs list their children on a timer, beside the calls that change them. Taken as it is, such a
    /// list would stall a child that was just added, or bring back one that was just removed.
    fn bring_up_to_date(&mut self, listed: Vec<String>) -> Vec<String> {
        self.forget_old_changes();
        let mut listed = BTreeSet::from_iter(listed);
        for (_, child, is_added) in &self.changes {
            if !is_added {
                listed.remove(child);
            } else if self.held.contains(child) {
                listed.insert(child.clone());
            }
        }
        listed.into_iter().collect()
    }

    fn change(&mut self, named: Vec<String>, is_added: bool) {
        for child in named {
            if is_added {
                self.held.insert(child.clone())
            } else {
                self.held.remove(&child)
            };
            self.changes.push_back((Instant::now(), child, is_added));
        }
        self.forget_old_changes();
    }

    fn forget_old_changes(&mut self) {
        let old = self.changes.partition_point(|(time, ..)| time.elapsed() > LIST_AGE_MAX);
        self.changes.drain(..old.max(self.changes.len().saturating_sub(CHANGES_MAX)));
    }
}

impl Client {
    /// A broker that cannot be reached holds up no subscription, unless a start has to be set there.
    pub async fn sync_children(
        &self,
        layout: Arc<Layout>,
        mut subscription: Subscription,
    ) -> Result<()> {
        let _turn = self.syncing.lock().await;
        if subscription.action == Action::Replace {
            subscription.children = self.children.lock().bring_up_to_date(subscription.children);
        }
        let sites = layout.readable()?;
        let tell = async |site: &&Site| {
            // To a broker that had not heard of the client, a change would be all that it holds.
            let all =
                || self.subscription(Action::Replace, (&subscription.group, &subscription.topic));
            let broker = self.reach(site);
            match broker
                .subscribe(
                    &subscription,
                    matches!(subscription.action, Action::Add | Action::Remove),
                )
                .await
            {
                Err(failure) if failure.cause == Cause::Unsubscribed => {
                    broker.subscribe(&all(), false).await?;
                    broker.subscribe(&subscription, false).await
                }
                told => told,
            }
        };
        let outcomes = join_all(sites.iter().map(tell)).await;
        let may_lack = subscription.start.is_none() && outcomes.iter().any(Result::is_ok);
        let is_excused = |failure: &Failure| may_lack && failure.cause == Cause::Unreachable;
        let failure = outcomes.into_iter().filter_map(Result::err).find(|it| !is_excused(it));
        if let Some(mut failure) = failure {
            // SDKs would try again for ever what the group's settings forbid.
            failure.code =
                if failure.cause == Cause::Outdated { Code::BadRequest } else { failure.code };
            return Err(failure);
        }
        let Subscription { action, group, topic, children: named, .. } = subscription;
        let children = &mut *self.children.lock();
        children.names = Some((group, topic));
        match action {
            Action::Add | Action::Remove => children.change(named, action == Action::Add),
            Action::Replace => children.held = named.into_iter().collect(),
            Action::Leave => *children = Children::default(),
        }
        Ok(())
    }

    /// Java's consumer subscribes while it starts, and takes nothing for minutes from assignments that
    /// come before that is done. So until it receives, each answer has other queues than the last.
    pub fn assignment_round(&self) -> i32 {
        let children = &mut *self.children.lock();
        let step = i32::from(!children.has_received);
        *children.round.insert(children.round.map_or(0, |round| (round + step) % ROUNDS))
    }

    pub fn note_lite_receive(&self) {
        self.children.lock().has_received = true;
    }

    pub async fn resubscribe(&self, site: &Site, Pop { group, topic, .. }: &Pop) -> Result<()> {
        let _turn = self.syncing.lock().await;
        self.reach(site).subscribe(&self.subscription(Action::Replace, (group, topic)), false).await
    }

    pub(super) fn forget_child(&self, child: &str) {
        self.children.lock().held.remove(child);
    }

    /// A broker that misses this forgets the client after a while.
    pub(super) async fn leave_children(&self) {
        let Some((group, topic)) = std::mem::take(&mut *self.children.lock()).names else { return };
        let (leave, links) =
            (self.subscription(Action::Leave, (&group, &topic)), self.links.lock().clone());
        let brokers = Vec::from_iter(links.into_values().map(crate::broker::Broker));
        join_all(brokers.iter().map(|broker| broker.subscribe(&leave, false))).await;
    }

    fn subscription(&self, action: Action, (group, topic): (&str, &str)) -> Subscription {
        let children = self.children.lock().held.iter().cloned().collect();
        let (client_id, group, topic) = (self.id.clone(), group.into(), topic.into());
        Subscription { action, client_id, group, topic, children, start: None }
    }
}
