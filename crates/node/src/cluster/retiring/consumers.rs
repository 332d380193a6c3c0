//! Waits for the consumers that are at work, so that an heir repeats nothing.

use std::collections::BTreeSet;

use apogee_broker::retirement::{Holding, Unfinished};
use apogee_store::{Millis, QueueKey};
use futures_util::{StreamExt, stream};

use super::CLOSING_MIN;
use crate::cluster::listening::{Arrears, PARALLEL_QUESTIONS};
use crate::{Error, Node};

/// A broadcasting member whose offset may never reach its last pull is given this long.
const DIGESTION: Millis = 60_000;

/// What consumers held when the broker was first ready to close, and still do. One that is stuck would
/// keep a closed broker's messages from all groups, so it is waited for while the broker serves.
#[derive(Default)]
pub struct Probe(Option<BTreeSet<Mark>>);

/// The group, queue, child and front of a holding.
type Mark = (String, QueueKey, Option<String>, (u64, u32));

impl Probe {
    pub async fn hindrance(
        &mut self,
        node: &Node,
        topics: &[Unfinished],
    ) -> Result<Option<String>, Error> {
        let (mut held, mut first) = (BTreeSet::new(), None);
        for topic in topics {
            for holding in holdings(node, topic, true).await? {
                let mark =
                    (holding.group.clone(), holding.queue, holding.child.clone(), holding.front);
                if self.0.as_ref().is_none_or(|before| before.contains(&mark)) {
                    first.get_or_insert_with(|| describe(&holding, topic));
                    held.insert(mark);
                }
            }
        }
        self.0 = Some(held);
        Ok(first)
    }
}

/// Why a topic of a closed broker should not be sealed yet.
pub async fn hindrance(
    node: &Node,
    topic: &Unfinished,
    is_informed: bool,
) -> Result<Option<String>, Error> {
    let at_work = at_work(node, topic, is_informed).await?;
    node.with_core(|core, now| {
        core.broker.bar_sends(topic.id, at_work.is_none());
        let undecided = || format!("a transaction in topic {} to be decided", topic.name);
        Ok(at_work.or_else(|| core.broker.has_fresh_transaction(topic.id, now).then(undecided)))
    })
}

async fn at_work(
    node: &Node,
    topic: &Unfinished,
    is_informed: bool,
) -> Result<Option<String>, Error> {
    let holdings = holdings(node, topic, is_informed).await?;
    let slow = holdings.iter().filter(|it| it.is_long).map(|it| it.group.clone()).collect();
    let served = node.with_core(|core, now| Ok(core.broker.linger(topic.id, slow, now)))?;
    if let Some(holding) = holdings.iter().max_by_key(|holding| holding.is_long) {
        return Ok(Some(describe(holding, topic)));
    }
    if served.is_some_and(|ago| ago < CLOSING_MIN.as_millis() as Millis) {
        return Ok(Some(format!("the consumers of topic {} to say what they hold", topic.name)));
    }
    if !is_informed && node.inspect(|broker| broker.child_count(topic.id) > 0) {
        return Ok(Some(format!("any that pull children of {} to find this leader", topic.name)));
    }
    let groups = node.inspect(|broker| broker.broadcasting_groups(topic.id));
    match groups.first().filter(|_| !is_informed) {
        Some(group) => Ok(Some(format!("the members of group {group} to find this leader"))),
        None => Ok(busy_listener(node, &topic.name, &groups).await),
    }
}

/// It also brings the places of all that are present up to date.
async fn busy_listener(node: &Node, topic: &str, groups: &[String]) -> Option<String> {
    let is_recent = |it: &Arrears| it.will_end || node.now().uptime - it.last.since < DIGESTION;
    let mut asks = Vec::new();
    for group in groups {
        asks.extend(node.consumers(group).into_iter().map(|member| async move {
            let is_busy =
                node.ask_for_progress(&member, (group, topic)).await.iter().any(is_recent);
            is_busy.then_some((group, member.client_id))
        }));
    }
    let answers: Vec<_> = stream::iter(asks).buffer_unordered(PARALLEL_QUESTIONS).collect().await;
    let (group, client) = answers.into_iter().flatten().min()?;
    Some(format!("member {client} of group {group} to finish what it has of topic {topic}"))
}

async fn holdings(
    node: &Node,
    topic: &Unfinished,
    is_informed: bool,
) -> Result<Vec<Holding>, Error> {
    let is_pulled = |group: &str, queue| {
        node.clients.lock().consumers.of(group).any(|(_, member)| {
            let interests = &member.interests;
            (interests.has(&topic.name) || interests.subscriptions().next().is_none())
                && member.way.last_pull(group, queue).is_some()
        })
    };
    let (id, now) = (topic.id, node.now());
    let mut holdings = node.inspect(|broker| broker.unconfirmed(id, is_informed, is_pulled, now));
    if node.inspect(|broker| broker.child_count(id) > 0) {
        holdings.extend(node.study(move |view, _| view.unconfirmed_in_children(id, now)).await?);
    }
    Ok(holdings)
}

fn describe(Holding { group, queue, child, count, .. }: &Holding, topic: &Unfinished) -> String {
    let place = child.as_ref().map_or(format!("queue {}", queue.queue), |it| format!("child {it}"));
    format!("group {group} to confirm up to {count} messages in {place} of topic {}", topic.name)
}
