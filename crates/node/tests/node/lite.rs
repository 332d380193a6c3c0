//! Lite topics and light queues.

mod aging;
mod by_name;
mod sessions;
mod simulation;
mod stowing;

use std::sync::Arc;
use std::time::Duration;

use apogee_broker::lite::ChildPop;
use apogee_broker::{GroupSettings, Pop, Settle, Shape};
use apogee_filter::Filter;
use apogee_node::{Config, Error};
use apogee_protocol::lite::{self, Action, ChildPage, ChildQuery, Name, Start, Subscription};
use apogee_protocol::{Record, property};
use apogee_store::disk::MemoryDisk;

use crate::rig::*;

pub const CHAT: &str = "chat";
pub const GROUP: &str = "gateways";
pub const LEASE: i64 = 10 * SECOND;

/// A message as a lite consumer got it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub queue: String,
    pub offset: u64,
    pub body: String,
    pub attempts: i32,
    pub pop_time: i64,
}

/// One client of a group.
#[derive(Clone, Copy)]
pub struct Gateway<'a> {
    pub rig: &'a Rig,
    pub group: &'a str,
    pub id: &'a str,
}

pub fn queue_of(child: &str) -> String {
    Name::Child { parent: CHAT, child }.to_string()
}

pub fn texts(lines: &[Line]) -> Vec<&str> {
    lines.iter().map(|line| &*line.body).collect()
}

/// With the topic and the group.
async fn start(
    config: Config,
    topic: &[(&str, &str)],
    group: &[(&str, &str)],
) -> (Rig, Arc<MemoryDisk>) {
    let (rig, disk) = Rig::with_topic(config, &[]).await;
    rig.put_topic(CHAT, 2, &[&[("message.type", "LITE")], topic].concat()).await.unwrap();
    rig.bind(GROUP, 2, group).await.unwrap();
    (rig, disk)
}

impl Rig {
    pub async fn bind(
        &self,
        group: &str,
        retries_max: u32,
        pairs: &[(&str, &str)],
    ) -> Result<(), Error> {
        let pairs = [&[(lite::attribute::PARENT, CHAT)], pairs].concat();
        let attributes =
            pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let settings = GroupSettings { attributes, retries_max, ..GroupSettings::default() };
        self.node.put_group(group, settings)?.await
    }

    /// A child's messages go to any queue of its parent, as a classic producer's do.
    pub async fn say(&self, child: &str, body: &str) -> Result<(), Error> {
        let queue = body.bytes().map(u32::from).sum::<u32>() % 2;
        self.send(CHAT, queue, body, &[(property::LITE_TOPIC, child)]).await.map(drop)
    }

    pub fn gateway<'a>(&'a self, id: &'a str) -> Gateway<'a> {
        Gateway { rig: self, group: GROUP, id }
    }

    pub async fn children(&self, prefix: &str, after: Option<&str>, limit: usize) -> ChildPage {
        let query = ChildQuery { prefix: prefix.into(), after: after.map(Into::into), limit };
        self.node.study_committed(move |view| view.children(CHAT, &query)).await.unwrap()
    }

    async fn take_lines(
        &self,
        request: &ChildPop<'_>,
        filter: &Filter,
        hold: i64,
    ) -> Result<Vec<Line>, Error> {
        let hold = Duration::from_millis(hold as u64);
        let popped = self.node.pop_children(&self.caller, request, filter, hold).await?;
        let mut records = &popped.records[..];
        let lines = popped.deliveries.iter().map(|&(offset, earlier)| {
            let record = Record::decode(&mut records).unwrap();
            assert_eq!(record.reconsume_times, earlier as i32);
            let is_own = |queue: &str| request.client.is_some() || queue == request.pop.topic;
            let (queue, own) = lite::dispatched(record.properties).find(|it| is_own(it.0)).unwrap();
            assert_eq!(own, offset);
            let body = String::from_utf8(record.body.into()).unwrap();
            Line {
                queue: queue.into(),
                offset,
                body,
                attempts: earlier as i32 + 1,
                pop_time: popped.pop_time,
            }
        });
        Ok(lines.collect())
    }
}

impl<'a> Gateway<'a> {
    pub async fn tell(
        self,
        action: Action,
        children: &[&str],
        start: Option<Start>,
    ) -> Result<(), Error> {
        let request = Subscription {
            action,
            client_id: self.id.into(),
            group: self.group.into(),
            topic: CHAT.into(),
            children: children.iter().map(|child| child.to_string()).collect(),
            start,
        };
        self.rig.node.subscribe_to_children(&self.rig.caller, &request, false).await
    }

    pub async fn add(self, children: &[&str]) -> Self {
        self.tell(Action::Add, children, None).await.map(|()| self).unwrap()
    }

    pub fn wish(self, count: usize, shape: Shape) -> Pop {
        Pop { group: self.group.into(), ordered: true, shape, ..pop_of(CHAT, count, LEASE) }
    }

    pub async fn take(self, pop: &Pop, hold: i64) -> Result<Vec<Line>, Error> {
        let request = ChildPop { pop, client: Some(self.id), can_resubscribe: false };
        self.rig.take_lines(&request, &Filter::all(), hold).await
    }

    pub async fn receive(self, hold: i64) -> Vec<Line> {
        self.take(&self.wish(32, Shape::Any), hold).await.unwrap()
    }

    pub fn settle<'b>(self, line: &'b Line) -> Settle<'b>
    where
        'a: 'b,
    {
        Settle {
            group: self.group,
            topic: &line.queue,
            queue: 0,
            pop_time: line.pop_time,
            ordered: true,
        }
    }

    pub async fn ack(self, line: &Line) -> Result<(), Error> {
        self.rig.node.acknowledge([(self.settle(line), vec![line.offset])])?.await
    }

    /// Receives and acknowledges all that there is.
    pub async fn drain(self) -> Vec<Line> {
        let mut all = Vec::new();
        loop {
            let lines = self.receive(0).await;
            if lines.is_empty() {
                return all;
            }
            for line in lines {
                self.ack(&line).await.unwrap();
                all.push(line);
            }
        }
    }
}
