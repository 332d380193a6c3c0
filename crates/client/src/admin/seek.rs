//! Moving a group's offsets: first a plan, which changes nothing, and then the move.

use std::str::FromStr;
use std::time::SystemTime;

use apogee_protocol::Command;
use apogee_protocol::code::request;
use apogee_protocol::header::{QueueRequest, ResetOffsetRequest, UpdateConsumerOffsetRequest};
use futures_util::future::try_join_all;
use serde::Serialize;

use super::Admin;
use crate::{Error, ErrorKind, Position};

/// The protocol version of RocketMQ 5.0, the first whose brokers move one queue's offset themselves.
const FIRST_VERSION_TO_RESET: i32 = 413;

/// Made by [`Admin::plan_seek`], and carried out by [`Admin::seek`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SeekPlan {
    /// The group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// One for each queue.
    pub moves: Vec<Move>,
}

/// Where a group is in one queue, and where it is to go.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Move {
    /// The name of the queue's broker.
    pub broker: String,
    /// Its number on that broker.
    pub queue: u32,
    /// The group's offset when the plan was made, if it had one.
    pub from: Option<u64>,
    /// The offset that it goes on from.
    pub to: u64,
    /// The oldest offset that had not expired.
    pub first: u64,
}

impl Move {
    /// How many messages the group will get a second time.
    pub fn replayed(&self) -> u64 {
        self.from.unwrap_or(0).saturating_sub(self.to)
    }

    /// How many waiting messages the group will never get. Without an offset, all are waiting.
    pub fn skipped(&self) -> u64 {
        self.to.saturating_sub(self.from.unwrap_or(0).max(self.first))
    }
}

impl SeekPlan {
    /// Leaves the queues of other brokers, or with other numbers, where they are. A number alone
    /// does not do if several brokers have it.
    pub fn only(mut self, broker: Option<&str>, queue: Option<u32>) -> Result<Self, Error> {
        self.moves.retain(|it| {
            queue.is_none_or(|queue| queue == it.queue)
                && broker.is_none_or(|name| name == it.broker)
        });
        match self.moves.len() {
            0 => Err(Error::invalid(format!("the topic {} has no such queue", self.topic))),
            2.. if queue.is_some() => {
                Err(Error::invalid("several brokers have that queue: name one"))
            }
            _ => Ok(self),
        }
    }

    /// How many messages the group will get a second time.
    pub fn replayed(&self) -> u64 {
        self.moves.iter().map(Move::replayed).sum()
    }

    /// How many waiting messages the group will never get.
    pub fn skipped(&self) -> u64 {
        self.moves.iter().map(Move::skipped).sum()
    }
}

impl Admin {
    /// Works out where a position is in each queue of a topic, and where the group is now.
    pub async fn plan_seek(
        &self,
        group: &str,
        topic: &str,
        to: Position,
    ) -> Result<SeekPlan, Error> {
        let (places, queues) =
            tokio::try_join!(self.describe_group(group), self.client.queues(topic))?;
        if places.broadcast {
            let text =
                format!("the members of {group} keep their own offsets, since it broadcasts");
            return Err(Error::invalid(text));
        }
        let offsets =
            |place| try_join_all(queues.iter().map(move |it| self.client.offset_at(it, place)));
        let (firsts, targets) = tokio::try_join!(offsets(Position::Earliest), offsets(to))?;
        let moves = queues.iter().zip(firsts).zip(targets).map(|((queue, first), to)| {
            let place = places.queues.iter().find(|place| {
                (&*place.topic, &*place.broker, place.queue) == (topic, queue.broker(), queue.id())
            });
            let from = place.map(|place| place.committed);
            Move { broker: queue.broker().into(), queue: queue.id(), from, to, first }
        });
        Ok(SeekPlan { group: group.into(), topic: topic.into(), moves: moves.collect() })
    }

    /// Moves the offsets. Consumers may keep running, unless the broker is older than RocketMQ 5.0.
    pub async fn seek(&self, plan: &SeekPlan) -> Result<(), Error> {
        let group = &self.open()?.registry.group_name(&plan.group)?;
        let topic = &self.wire_topic(&plan.topic)?;
        let reports = self.group_reports(&plan.group).await?;
        let has_group = |broker: &str| reports.iter().any(|(name, _)| name == broker);
        if let Some(Move { broker, .. }) = plan.moves.iter().find(|it| !has_group(&it.broker)) {
            let text = format!(
                "nothing was moved: {broker} has no master, or lacks the group {}; create the \
                 group, or seek on one broker at a time",
                plan.group
            );
            return Err(Error::new(ErrorKind::Refused, text));
        }
        for (broker, report) in &reports {
            let moves = plan.moves.iter().filter(|it| it.broker == *broker);
            if moves.clone().next().is_none() {
                continue;
            }
            let any =
                Command::new(request::MAX_OFFSET).with_header(&QueueRequest { topic, queue_id: 0 });
            let is_old = self.ask(broker, any).await?.version < FIRST_VERSION_TO_RESET;
            if is_old && !report.members.is_empty() {
                let text = format!("{broker} is older than 5.0: stop the group's consumers first");
                return Err(Error::new(ErrorKind::Refused, text));
            }
            let requests = moves.map(|Move { queue, to, .. }| {
                let (queue_id, offset) = (queue.cast_signed(), to.cast_signed());
                let request = match is_old {
                    true => Command::new(request::UPDATE_CONSUMER_OFFSET).with_header(
                        &UpdateConsumerOffsetRequest { group, topic, queue_id, offset },
                    ),
                    false => Command::new(request::RESET_OFFSET).with_header(&ResetOffsetRequest {
                        topic,
                        group,
                        time: -1,
                        force: true,
                        queue_id: Some(queue_id),
                        offset: Some(offset),
                    }),
                };
                self.tell(broker, request)
            });
            try_join_all(requests).await?;
        }
        Ok(())
    }
}

/// Reads `earliest`, `latest`, an offset, a time in UTC such as `2030-01-31T09:00:00Z`, or an age
/// such as `15m`.
impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let ago = || SystemTime::now().checked_sub(humantime::parse_duration(text).ok()?);
        let time = || humantime::parse_rfc3339_weak(text).ok().or_else(ago);
        match text {
            "earliest" => Some(Self::Earliest),
            "latest" => Some(Self::Latest),
            _ => text.parse().ok().map(Self::Offset).or_else(|| time().map(Self::Time)),
        }
        .ok_or_else(|| Error::invalid("give earliest, latest, an offset, a time or an age"))
    }
}
