//! Pops and their leases.

use std::time::Duration;

use apogee_broker::{Pop, Refusal, SendBack};
use apogee_filter::Filter;
use apogee_protocol::code::request;
use apogee_protocol::header::*;
use apogee_protocol::pop::{ORDERED_REVIVE_QUEUE, Receipt};
use apogee_protocol::{Command, OffsetId, Record};
use bytes::Bytes;

use super::Broker;
use crate::failure::Result;
use crate::ticket::{Handle, Lease};
use crate::wire::{FilterExpression, Resource};

/// How long one wait for a message lasts before it is repeated.
const HOLD: Duration = Duration::from_secs(30);
/// The delay level that asks for the dead letter queue.
const GIVE_UP: i32 = -1;

/// What a receive asks for.
pub struct Wish {
    pub pop: Pop,
    pub filter: Filter,
    /// The text of `filter`.
    pub expression: FilterExpression,
    /// As the client spelt it, namespace and all.
    pub topic: Resource,
    pub auto_renew: bool,
}

impl Broker<'_> {
    /// Takes what is there now. Returns the pop time and the records.
    pub async fn pop(&self, Wish { pop, filter, expression, .. }: &Wish) -> Result<(i64, Bytes)> {
        match self {
            Self::Own(client) => {
                let popped = client.node().pop(&client.caller, pop, filter, Duration::ZERO).await?;
                Ok((popped.pop_time, popped.records.into()))
            }
            Self::Other(link) => {
                let header = PopRequest {
                    expression_type: Some(expression.type_name()),
                    expression: Some(&expression.expression),
                    attempt_id: pop.attempt_id.as_deref(),
                    ..pop_request(pop)
                };
                let response = link.call(Command::new(request::POP).with_header(&header)).await?;
                Ok((response.header::<PopResponse>()?.pop_time, response.body))
            }
        }
    }

    /// Resolves when a pop may find something. It takes nothing, so it can be dropped.
    pub async fn await_message(self, pop: &Pop) -> Result<()> {
        loop {
            let has_message = match &self {
                Self::Own(client) => client.node().await_message(pop, HOLD).await?,
                Self::Other(link) => {
                    let header =
                        PopRequest { poll_millis: HOLD.as_millis() as i64, ..pop_request(pop) };
                    link.watch(&header).await?
                }
            };
            if has_message {
                return Ok(());
            }
        }
    }

    pub async fn acknowledge(&self, lease: Lease<'_>) -> Result<()> {
        match self {
            Self::Own(client) => Ok(client
                .node()
                .acknowledge([(lease.settle(), vec![lease.handle.offset])])?
                .await?),
            Self::Other(link) => {
                link.call(lease_request(request::ACK, lease, None)).await.map(drop)
            }
        }
    }

    /// Hides the message for a new time from now. Returns the pop time of its new receipt.
    pub async fn hide(&self, lease: Lease<'_>, invisible_for: i64) -> Result<i64> {
        match self {
            Self::Own(client) => {
                let (node, offset) = (client.node(), lease.handle.offset);
                Ok(node.change_invisible_time(lease.settle(), offset, invisible_for)?.await?.0)
            }
            Self::Other(link) => {
                let request =
                    lease_request(request::CHANGE_INVISIBLE_TIME, lease, Some(invisible_for));
                Ok(link.call(request).await?.header::<ChangeInvisibleTimeResponse>()?.pop_time)
            }
        }
    }

    /// The same behind the consumer's back. A broker keeps the pop time of an ordered lease, so
    /// passing as one leaves the consumer's handle valid.
    pub async fn renew(&self, lease: Lease<'_>, invisible_for: i64) -> Result<()> {
        let handle = Handle { ordered: true, ..lease.handle };
        self.hide(Lease { handle, ..lease }, invisible_for).await.map(drop)
    }

    /// Copies the message to the group's dead letter queue.
    pub async fn dead_letter(&self, Lease { group, topic, handle }: Lease<'_>) -> Result<()> {
        // A made-up position must not copy a message of another topic.
        let record = self.view(handle.position).await?;
        let record = Record::decode(&mut &record[..])?;
        if (record.topic, record.queue_id, record.queue_offset)
            != (topic, handle.queue, handle.offset)
        {
            return Err(Refusal::StaleReceipt.into());
        }
        match self {
            Self::Own(client) => {
                let id =
                    OffsetId { store_host: record.store_host, physical_offset: handle.position };
                let request =
                    SendBack { group, id, delay_level: GIVE_UP, reconsume_times_max: None };
                Ok(client.node().send_back(&client.caller, &request).await?)
            }
            Self::Other(link) => {
                let header = SendBackRequest {
                    physical_offset: handle.position,
                    group,
                    delay_level: GIVE_UP,
                    ..SendBackRequest::default()
                };
                link.call(Command::new(request::SEND_BACK).with_header(&header)).await.map(drop)
            }
        }
    }
}

fn pop_request(pop: &Pop) -> PopRequest<'_> {
    PopRequest {
        group: &pop.group,
        topic: &pop.topic,
        queue_id: pop.queue.unwrap_or(-1),
        max_count: pop.count as i32,
        invisible_millis: pop.invisible_for,
        initial_mode: (!pop.from_oldest).into(),
        ordered: pop.ordered,
        ..PopRequest::default()
    }
}

fn lease_request(code: i32, lease: Lease, invisible_millis: Option<i64>) -> Command {
    let Handle { queue: queue_id, offset, pop_time, ordered, .. } = lease.handle;
    let receipt = Receipt {
        start_offset: offset,
        pop_time,
        invisible_millis: 0,
        revive_queue_id: if ordered { ORDERED_REVIVE_QUEUE } else { 0 },
        marker: 0,
        broker_name: lease.handle.broker.into(),
        queue_id,
        offset,
    };
    Command::new(code).with_header(&LeaseRequest {
        group: lease.group,
        topic: lease.topic,
        queue_id,
        offset: offset as i64,
        receipt: &receipt.to_string(),
        invisible_millis,
    })
}
