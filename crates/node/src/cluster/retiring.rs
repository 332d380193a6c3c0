//! What the leader of a retiring broker does. Each step is in a log before the next begins, so a
//! successor goes on where it ended.

mod consumers;
mod copying;
mod heirs;
mod orphans;
mod shipping;
mod trail;

use std::time::Duration;

use apogee_broker::retirement::Unfinished;
use apogee_broker::{Broker, Stage};
use apogee_protocol::decree::Retirement;
use apogee_protocol::roll::Part;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep, timeout};

use super::wire::Question;
use crate::{Error, Node};

const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
const PARALLEL_TOPICS: usize = 16;
/// The broker closes after a round of copying that was this short, or no shorter than the last.
const SHORT_ROUND: Duration = Duration::from_secs(2);
/// Pulls that were answered just before it closed have been followed by the next.
const CLOSING_MIN: Duration = Duration::from_millis(500);
/// Stock clients have found a new leader after this time, and told it what they hold.
const CLIENTS_RETURN: Duration = Duration::from_secs(35);

struct Retiring<'a> {
    node: &'a Node,
    /// Until then, consumers may hold messages of which this leader knows nothing.
    informed_from: Instant,
    closed: Option<Instant>,
    last_round: Option<Duration>,
    /// Topics have been handed over since timers were last looked for.
    has_more_to_ship: bool,
    probe: consumers::Probe,
}

enum Progress {
    Copied,
    Waiting(String),
    Handed,
}

pub async fn run(node: &Node) {
    let had_clients = node.inspect(|broker| broker.group_count() > 0);
    let mut retiring = Retiring {
        node,
        informed_from: Instant::now() + if had_clients { CLIENTS_RETURN } else { Duration::ZERO },
        closed: None,
        last_round: None,
        has_more_to_ship: true,
        probe: Default::default(),
    };
    let mut grown = node.cluster.grown.subscribe();
    loop {
        if !node.inspect(|broker| broker.charter().is_some_and(|it| it.part().is_leaving())) {
            (retiring.last_round, retiring.probe) = Default::default();
            let _ = timeout(PATIENCE, grown.changed()).await;
            continue;
        }
        let round = retiring.round().await;
        let pause = if round.is_ok() { PAUSE } else { PAUSE_AFTER_FAILURE };
        node.cluster.notes.lock().waiting_for =
            round.unwrap_or_else(|error| Some(error.to_string()));
        sleep(pause).await;
    }
}

async fn commit(node: &Node, step: impl FnOnce(&mut Broker)) -> Result<(), Error> {
    let decided = node.decide(|broker, _| {
        step(broker);
        Ok(())
    });
    decided?.await
}

impl Retiring<'_> {
    /// Returns what it waits for.
    async fn round(&mut self) -> Result<Option<String>, Error> {
        let (node, began) = (self.node, Instant::now());
        let survey = node.study_committed(|view| {
            let topics = view.unfinished_topics();
            let is_open =
                |it: &&Unfinished| view.bequest(it.id).is_none_or(|it| it.stage < Stage::Sealed);
            let rank = topics.iter().filter(is_open).map(|topic| topic.rank).min();
            Ok((view.is_closed(), rank, topics))
        });
        let (is_closed, rank, topics) = survey.await?;
        self.closed = self.closed.or(is_closed.then_some(began));
        let may_seal = self.closed.is_some_and(|closed| closed.elapsed() >= CLOSING_MIN);
        let (is_last, this) = (topics.is_empty(), &*self);
        let steps = topics.iter().map(|it| this.advance(it, may_seal && Some(it.rank) == rank));
        let outcomes: Vec<_> =
            stream::iter(Vec::from_iter(steps)).buffer_unordered(PARALLEL_TOPICS).collect().await;
        self.has_more_to_ship |= outcomes.iter().any(|it| matches!(it, Ok(Progress::Handed)));
        if is_closed && (self.has_more_to_ship || is_last) {
            shipping::ship_all(node).await?;
            self.has_more_to_ship = false;
        }
        for outcome in outcomes {
            if let Progress::Waiting(what) = outcome? {
                return Ok(Some(what));
            }
        }
        if !is_closed {
            if let Some(obstacle) = node.study(|view, _| view.obstacles()).await?.into_iter().next()
            {
                return Ok(Some(obstacle));
            }
            let took = began.elapsed();
            if self.last_round.replace(took).is_none_or(|last| took < last) && took > SHORT_ROUND {
                return Ok(None);
            }
            if let Some(hindrance) = self.probe.hindrance(node, &topics).await? {
                return Ok(Some(hindrance));
            }
        }
        if is_closed && is_last {
            trail::hand_over(node).await?;
        }
        if !is_closed || is_last {
            let keeper = node.inspect(|broker| broker.roll()).unwrap_or_default().keeper.clone();
            match keeper == *node.name() {
                true => node.advance(&keeper, is_closed).await?,
                false => {
                    let question =
                        Question::Advance { broker: node.name().clone(), is_done: is_closed };
                    node.ask(&keeper, &question, PATIENCE).await?
                }
            }
        }
        Ok(None)
    }

    async fn advance(&self, topic: &Unfinished, may_seal: bool) -> Result<Progress, Error> {
        let (node, id) = (self.node, topic.id);
        heirs::appoint(node, topic).await?;
        let is_copying =
            node.inspect(|it| it.bequest(id).is_some_and(|it| it.stage == Stage::Copying));
        let hindrance = match may_seal && is_copying {
            true => consumers::hindrance(node, topic, Instant::now() >= self.informed_from).await?,
            false => None,
        };
        let reviewed = node.decide(|broker, _| {
            broker.review_bequest(id, may_seal && hindrance.is_none());
            broker.handover(id, node.retention_millis())
        });
        let handover = reviewed?.await?;
        let is_sealed = handover.bequest.stage == Stage::Sealed;
        if !handover.is_hollow {
            copying::copy(node, topic, handover).await?;
        }
        if !is_sealed {
            return Ok(hindrance.map_or(Progress::Copied, Progress::Waiting));
        }
        commit(node, |broker| broker.note_handed(id)).await?;
        Ok(Progress::Handed)
    }
}

impl Node {
    /// What this broker has yet to hand over, whether or not it retires.
    pub async fn retirement(&self) -> Result<Retirement, Error> {
        let report = self.study_committed(|view| Ok(view.retirement())).await?;
        let is_leaving = self.charter().is_some_and(|it| it.part() != Part::Member);
        let waiting_for = self.cluster.notes.lock().waiting_for.clone().filter(|_| is_leaving);
        Ok(Retirement { waiting_for, ..report })
    }
}
