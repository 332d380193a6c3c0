//! The operations of a broker, each as a classic request.

mod consume;
mod link;
mod remote;

use std::sync::Arc;

use apogee_broker::{Backoff, Refusal};
use apogee_node::Outcome;
use apogee_protocol::body::{GroupConfig, Heartbeat, TopicConfig};
use apogee_protocol::code::request;
use apogee_protocol::header::*;
use apogee_protocol::record::system_flag;
use apogee_protocol::spread::{Question, Spread};
use apogee_protocol::{Command, OffsetId, RecallHandle, Record, lite};
use bytes::Bytes;
pub use consume::Wish;
pub use link::Link;

use crate::failure::Result;
use crate::ticket::TransactionId;

/// A broker, as one client reaches it.
pub struct Broker(pub Arc<Link>);

pub struct GroupRules {
    pub is_fifo: bool,
    pub retries_max: i32,
    pub backoff: Option<Backoff>,
    /// Of a lite group.
    pub parent: Option<String>,
    pub children_max: usize,
}

/// The response to a send.
pub struct Sent(Command);

impl Sent {
    /// For a half message, the offset is its sequence number.
    pub fn header(&self) -> Result<SendResponse<'_>> {
        Ok(self.0.header()?)
    }

    pub fn position(&self) -> Result<u64> {
        Ok(self.header()?.offset_ids.parse::<OffsetId>()?.physical_offset)
    }
}

impl Broker {
    pub async fn topic_config(self, topic: &str) -> Result<TopicConfig> {
        let question = Command::new(request::TOPIC_CONFIG).with_header(&TopicRequest { topic });
        Ok(self.0.ask(question).await?.json()?)
    }

    pub async fn spread(self, topic: &str) -> Result<Spread> {
        Ok(self.0.ask(Question::default().about(topic)).await?.json()?)
    }

    /// Creates the group if it is missing and that is allowed.
    pub async fn group_rules(self, group: &str) -> Result<GroupRules> {
        let question =
            Command::new(request::GROUP_CONFIG).with_header(&GroupConfigRequest { group });
        let config: GroupConfig = self.0.ask(question).await?.json()?;
        Ok(GroupRules {
            is_fifo: config.consume_message_orderly,
            parent: config.attributes.get(lite::attribute::PARENT).cloned(),
            children_max: lite::quota(&config.attributes),
            retries_max: config.retry_max_times,
            backoff: Backoff::from_policy(config.group_retry_policy)?,
        })
    }

    pub async fn heartbeat(&self, heartbeat: &Heartbeat) -> Result<()> {
        self.0.ask(Command::new(request::HEARTBEAT).with_json(heartbeat)).await.map(drop)
    }

    pub async fn send(&self, header: &SendRequest<'_>, body: Bytes) -> Result<Sent> {
        let request = Command::new(request::SEND_COMPACT).with_header(header);
        self.0.call(request.with_body(body)).await.map(Sent)
    }

    /// A gRPC producer's group is its topic. A classic group may have that name too, and its
    /// transactions on other topics are not this caller's to decide.
    pub async fn end_transaction(
        self,
        topic: &str,
        id: TransactionId<'_>,
        outcome: Outcome,
    ) -> Result<()> {
        let TransactionId { position, sequence, .. } = id;
        let header = ViewMessageRequest { physical_offset: position, topic: None };
        let half = self.0.call(Command::new(request::VIEW_MESSAGE).with_header(&header)).await?;
        if Record::decode(&mut &half.body[..])?.topic != topic {
            return Err(Refusal::NoTransaction.into());
        }
        let header = EndTransactionRequest {
            producer_group: topic,
            half_offset: sequence,
            physical_offset: position,
            decision: match outcome {
                Outcome::Commit => system_flag::COMMIT,
                Outcome::Rollback => system_flag::ROLLBACK,
                Outcome::Unknown => 0,
            },
            from_check: outcome == Outcome::Unknown,
            topic: Some(topic),
            ..EndTransactionRequest::default()
        };
        self.0.call(Command::new(request::END_TRANSACTION).with_header(&header)).await.map(drop)
    }

    pub async fn recall(self, handle: &RecallHandle) -> Result<()> {
        let (topic, recall_handle) = (&*handle.topic, &handle.to_string());
        let header = RecallRequest { producer_group: Some(topic), topic, recall_handle };
        self.0.call(Command::new(request::RECALL).with_header(&header)).await.map(drop)
    }
}
