//! Taking a broker out of its cluster. All of this needs Apogee.

use apogee_protocol::Command;
use apogee_protocol::code::request;
use apogee_protocol::decree::{self, RetireRequest, RetireStep, code};
use apogee_protocol::header::KeyRequest;
use apogee_protocol::insight::code::SIGN_IN;
use apogee_protocol::roll::{self, Part, Roll};
use serde::Serialize;
use std::time::Duration;
use tokio::time::{Instant, sleep};

use super::census::{Census, is_absence};
use super::{Admin, decode};
use crate::{Error, ErrorKind};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// What a broker has yet to hand over.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Retirement {
    /// How far it has come.
    pub stage: RetirementStage,
    /// The topics of applications, and others that hold messages.
    pub topics: u64,
    /// From the oldest that a group has not finished.
    pub messages: u64,
    /// With those that have been redriven.
    pub dead_letters: u64,
    /// With those that were recalled and are not due yet.
    pub timers: u64,
    /// Those that are undecided.
    pub transactions: u64,
    /// Why it cannot retire as things are.
    pub obstacles: Vec<String>,
    /// What holds it up at the moment, for people.
    pub waiting_for: Option<String>,
}

/// How far a [`Retirement`] has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RetirementStage {
    /// It has not begun, or was cancelled.
    #[default]
    Serving,
    /// The broker serves as usual, and copies what is unfinished to the others.
    Copying,
    /// It hands out nothing new, and hands its queues over. This cannot be cancelled.
    Closing,
    /// It holds nothing that anybody needs, and can be stopped.
    Retired,
}

fn roll_with<'a>(census: &'a Census, broker: &str) -> Result<(&'a Roll, Part), Error> {
    let mut rolls = census.rolls.values();
    rolls.find_map(|roll| Some((roll, roll.part_of(broker)?))).ok_or_else(|| {
        match census.find(broker) {
            Ok(_) => refused(format!("{broker} has no other broker of Apogee's in its cluster")),
            Err(unknown) => unknown,
        }
    })
}

fn refused(text: String) -> Error {
    Error::new(ErrorKind::Refused, text)
}

impl Admin {
    /// What a broker has yet to hand over, or would have to.
    pub async fn retirement(&self, broker: &str) -> Result<Retirement, Error> {
        let census = self.census().await?;
        let stage = match roll_with(&census, broker)?.1 {
            Part::Retired => {
                return Ok(Retirement { stage: RetirementStage::Retired, ..Default::default() });
            }
            _ if census.find(broker)?.is_down() => {
                return Err(Error::unavailable(format!("the broker {broker} is down")));
            }
            Part::Guest => {
                return Err(refused(format!(
                    "{broker} is Apache's or an older release, and cannot hand its work over: drain \
                     it as in a migration, stop it, and then give it up as lost"
                )));
            }
            Part::Member => RetirementStage::Serving,
            Part::Retiring => RetirementStage::Copying,
            Part::Closing => RetirementStage::Closing,
        };
        let left: decree::Retirement =
            decode(&self.ask(broker, Command::new(code::RETIREMENT)).await?)?;
        Ok(Retirement {
            stage,
            topics: left.topics,
            messages: left.messages,
            dead_letters: left.dead_letters,
            timers: left.timers,
            transactions: left.transactions,
            obstacles: left.obstacles,
            waiting_for: left.waiting_for,
        })
    }

    /// Has a broker move its unread messages, timers, undecided transactions and dead letters to the
    /// others. The brokers go on with that by themselves: follow it with [`retirement`](Self::retirement).
    pub async fn retire(&self, broker: &str) -> Result<(), Error> {
        self.change_roll(broker, RetireStep::Begin).await
    }

    /// Calls a retirement off, unless the broker has closed.
    pub async fn cancel_retirement(&self, broker: &str) -> Result<(), Error> {
        self.change_roll(broker, RetireStep::Cancel).await
    }

    /// Takes a broker that is gone for good off the cluster's list. What it held is lost.
    pub async fn give_up_broker(&self, broker: &str) -> Result<(), Error> {
        let is_down = self.census().await?.down().any(|down| down.name == broker);
        if !is_down
            && !self.ask(broker, Command::new(SIGN_IN)).await.is_err_and(|it| is_absence(&it))
        {
            return Err(refused(format!("{broker} is running; retire it, or stop it first")));
        }
        self.change_roll(broker, RetireStep::GiveUp).await
    }

    /// With Apogee's last broker gone, nobody is left to keep the list.
    async fn drop_roll(&self, cluster: &str) -> Result<(), Error> {
        let key = KeyRequest { namespace: roll::NAMESPACE, key: cluster };
        let shared = self.open()?;
        for peer in shared.routes.name_servers.peers() {
            let deleted =
                peer.link().call(Command::new(request::DELETE_KEY_VALUE).with_header(&key));
            deleted
                .within(shared.request_timeout)
                .await
                .map_err(|failure| Error::of_read(failure).context(&peer.address))?;
        }
        Ok(())
    }

    async fn change_roll(&self, broker: &str, step: RetireStep) -> Result<(), Error> {
        let census = self.census().await?;
        let (roll, _) = roll_with(&census, broker)?;
        let request = RetireRequest { broker: broker.into(), step, roll: roll.clone() };
        let request = Command::new(code::RETIRE).with_json(&request);
        if step == RetireStep::GiveUp && roll.followers().all(|member| member == broker) {
            self.drop_roll(&roll.cluster).await?;
        } else if step == RetireStep::GiveUp && roll.keeper == broker {
            let up = census.brokers.iter().filter(|it| it.cluster == roll.cluster && !it.is_down());
            let others = up.filter(|other| other.name != broker);
            let successor = others.min_by_key(|other| census.part(other) != Part::Member);
            let alone =
                || Error::unavailable(format!("no broker is there to take over from {broker}"));
            self.tell(&successor.ok_or_else(alone)?.name, request).await?;
        } else {
            self.tell_keeper((&census, &roll.cluster), request).await?;
        }
        // The name servers hear of it a moment later. It is done whether or not they have.
        let deadline = Instant::now() + self.open()?.request_timeout;
        while Instant::now() < deadline {
            let part =
                self.census().await?.rolls.get(&roll.cluster).and_then(|it| it.part_of(broker));
            let is_known = match step {
                RetireStep::Begin => part != Some(Part::Member),
                RetireStep::Cancel => part == Some(Part::Member),
                RetireStep::GiveUp => part.is_none_or(|part| part == Part::Retired),
            };
            if is_known {
                break;
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}
