//! What the leader of a broker does to stay with its cluster.

use std::sync::Arc;
use std::time::Duration;

use apogee_broker::{Charter, Json};
use apogee_protocol::roll::Part;
use tokio::time::{Instant, sleep, timeout};

use super::gate::{ELECTED, STARTING, UNSURE};
use super::wire::{Follow, News, Question};
use super::{Notes, listening, retiring, shifting};
use crate::trail::by_broker;
use crate::{Error, Node, acting};

/// While clients are held, and while they are not.
const HASTY: Duration = Duration::from_secs(1);
const PATIENT: Duration = Duration::from_secs(5);
/// Clients are held this long for a keeper that does not answer: after a start, and an election.
const START_WAIT: Duration = Duration::from_secs(2);
const ELECTION_WAIT: Duration = Duration::from_millis(300);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const IDLE_PAUSE: Duration = Duration::from_secs(1);

/// It ends with a stop, or is dropped with the tenure.
pub async fn lead(node: Arc<Node>) {
    if super::has_name_servers(&node.config) {
        *node.cluster.notes.lock() = Notes::default();
        node.cluster.followers.send_modify(|followers| followers.clear());
        node.cluster.look.notify_one();
        let all = async {
            tokio::join!(
                attend(&node),
                retiring::run(&node),
                shifting::run(&node),
                listening::run(&node)
            )
        };
        node.stopping.run_until_cancelled(acting(by_broker(), all)).await;
    } else {
        node.core.lock().broker.trust_shifts();
    }
}

async fn attend(node: &Node) {
    let (gate, began) = (&node.cluster.gate, Instant::now());
    let mut sights = node.cluster.sight.subscribe();
    let _ = sights.wait_for(Option::is_some).await;
    if node.charter().is_none() && gate.is_closed_by(ELECTED) {
        // As a follower it asked only its own name server.
        let _ = timeout(HASTY, sights.changed()).await;
    }
    if gate.is_closed_by(UNSURE) {
        // Its data may be a backup's, or another broker may have taken its place.
        if let Err(error) = node.catch_up_without_keeper().await {
            tracing::error!(%error, "another broker has changes that this keeper lacks");
        }
        gate.open(UNSURE);
    }
    loop {
        sights.mark_unchanged();
        match round(node).await {
            Ok(Round::Unfinished) => {}
            Ok(round) => {
                gate.open(STARTING | ELECTED);
                if node.cluster.notes.lock().trouble.take().is_some() {
                    tracing::info!("following the cluster's log again");
                }
                if matches!(round, Round::Idle) {
                    let _ = timeout(IDLE_PAUSE, sights.changed()).await;
                }
            }
            Err(error) => {
                let has_returned = gate.is_closed_by(STARTING);
                let wait = if has_returned { START_WAIT } else { ELECTION_WAIT };
                if node.is_behind() && began.elapsed() < wait {
                    sleep(RETRY_PAUSE).await;
                    continue;
                }
                if has_returned {
                    let _ = node.catch_up_without_keeper().await;
                }
                gate.open(STARTING | ELECTED);
                note_trouble(node, &error);
                let _ = timeout(5 * RETRY_PAUSE, sights.changed()).await;
            }
        }
    }
}

fn note_trouble(node: &Node, error: &Error) {
    let trouble = &mut node.cluster.notes.lock().trouble;
    let since = trouble.take().map_or_else(
        || {
            tracing::warn!(%error, "the cluster's log is out of reach; sends and reads go on");
            Instant::now()
        },
        |(since, _)| since,
    );
    *trouble = Some((since, error.to_string()));
}

pub enum Round {
    /// The broker has more to catch up on.
    Unfinished,
    Current,
    /// There is nobody to follow.
    Idle,
}

async fn round(node: &Node) -> Result<Round, Error> {
    let (charter, sight) = (node.charter(), node.cluster.sight());
    if node.format_level() < 2 || charter.as_ref().is_some_and(|it| it.part() == Part::Retired) {
        return Ok(Round::Idle);
    }
    let rank = charter.as_ref().map(|charter| charter.roll.0.rank());
    let published = sight.roll.as_ref().filter(|roll| Some(roll.rank()) > rank);
    let Some(charter) = charter else { return node.find_cluster(published, &sight).await };
    let mut keeper = &charter.roll.0.keeper;
    match published {
        Some(roll) if roll.founding == charter.roll.0.founding => {
            // Only its forerunner can make this broker the keeper, along with the last decrees.
            keeper = if roll.keeper == *node.name() { keeper } else { &roll.keeper };
        }
        Some(roll) if node.join_cluster_of(roll).await.is_ok() => return Ok(Round::Unfinished),
        _ => {}
    }
    match keeper == node.name() {
        true => Ok(Round::Idle),
        false => node.follow(keeper).await,
    }
}

impl Node {
    pub(super) async fn ask_for_news(&self, source: &str, waits: bool) -> Result<News, Error> {
        let charter = self.committed_charter().await?;
        let charter = charter.as_ref();
        let follow = Follow {
            broker: self.name().clone(),
            founding: charter.map(|it| it.roll.0.founding),
            part: Json(charter.map_or(Part::Member, Charter::part)),
            version: charter.map_or(0, |it| it.version),
            revision: charter.map_or(0, |it| it.roll.0.revision),
            refusals: charter.map(Charter::recent_refusals).unwrap_or_default(),
            has_replicas: self.config.replica.is_some(),
            waits,
        };
        self.ask(source, &Question::Follow(follow), self.patience()).await
    }

    pub(super) fn patience(&self) -> Duration {
        if self.is_behind() { HASTY } else { PATIENT }
    }

    /// Takes one page from the keeper, or from another member's copy.
    pub(super) async fn follow(&self, source: &str) -> Result<Round, Error> {
        let waits = !self.is_behind() && self.cluster.notes.lock().trouble.is_none();
        let News { roll, version, floor, decrees, is_last } =
            self.ask_for_news(source, waits).await?;
        let arrived = self.now().time;
        let Some(charter) = self.charter() else { return Ok(Round::Unfinished) };
        let (own, roll) = (&charter.roll.0, roll.map(|roll| roll.0));
        if let Some(other) = roll.as_ref().filter(|roll| roll.founding != own.founding) {
            if other.founding < own.founding {
                return Err(Error::Peer(format!("broker {source} is in another cluster")));
            }
            return self.join_cluster_of(other).await.map(|()| Round::Unfinished);
        }
        let roll = roll.filter(|roll| roll.revision > own.revision);
        let is_retired =
            roll.as_ref().is_some_and(|it| it.part_of(self.name()) == Some(Part::Retired));
        if floor > charter.version && !is_retired {
            return self.start_over(source).await.map(|()| Round::Unfinished);
        }
        for dispatch in decrees.into_iter().filter(|_| !is_retired) {
            self.take_decree(source, dispatch, (floor, arrived), waits).await?;
        }
        if let Some(roll) = roll.filter(|_| is_last || is_retired) {
            let copied = self.decide(|broker, now| {
                let version = broker.charter().map_or(0, |it| it.version).max(version);
                broker.copy_roll(Arc::unwrap_or_clone(roll), version, now);
                Ok(())
            });
            copied?.await?;
            self.cluster.look.notify_one();
        }
        let now = self.committed_charter().await?.unwrap_or(charter.clone());
        if now.version > charter.version {
            self.cluster.grown.send_replace(());
            // Whoever declared a topic hears of it next, and will look for its route.
            if !self.is_behind() {
                self.registrar.settled().await;
            }
        }
        let has_new_keeper = now.roll.0.keeper != own.keeper && now.roll.0.keeper != source;
        Ok(if is_last && !has_new_keeper { Round::Current } else { Round::Unfinished })
    }

    /// From the member that has come furthest.
    pub(super) async fn catch_up_without_keeper(&self) -> Result<(), Error> {
        let Some(Charter { roll: Json(roll), version, .. }) = self.charter() else { return Ok(()) };
        let others = roll.followers().filter(|it| **it != roll.keeper && *it != self.name());
        let mut greetings = self.greet(others).await;
        greetings.retain(|(_, it)| {
            it.version > version
                && it.roll.as_ref().is_some_and(|it| it.0.founding == roll.founding)
        });
        if let Some((best, _)) = greetings.into_iter().max_by_key(|(_, it)| it.version) {
            let version = || self.charter().map(|charter| charter.version);
            let mut before = None;
            while std::mem::replace(&mut before, version()) != before
                && matches!(self.follow(best).await?, Round::Unfinished)
            {}
        }
        Ok(())
    }
}
