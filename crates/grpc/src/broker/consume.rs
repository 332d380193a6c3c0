//! Pops and their leases.

use std::time::Duration;

use apogee_broker::{Hiding, Pop};
use apogee_protocol::Command;
use apogee_protocol::code::request;
use apogee_protocol::header::*;
use apogee_protocol::lite::{Subscription, SubscriptionSet};
use apogee_protocol::pop::{ORDERED_REVIVE_QUEUE, Receipt};
use bytes::Bytes;

use super::Broker;
use crate::failure::Result;
use crate::ticket::{Handle, Lease};
use crate::wire::{FilterExpression, Resource};

/// How long one wait for a message lasts before it is repeated.
const HOLD: Duration = Duration::from_secs(30);

/// What a receive asks for.
pub struct Wish {
    pub pop: Pop,
    pub expression: FilterExpression,
    /// As the client spelt it, namespace and all.
    pub topic: Resource,
    pub auto_renew: bool,
    /// The id under which the client holds children, if its group is a lite group.
    pub lite_client: Option<String>,
}

impl Broker {
    /// Takes what is there now. Returns the pop time and the records.
    pub async fn pop(&self, wish: &Wish) -> Result<(i64, Bytes)> {
        let (pop, attempt_id) = (&wish.pop, wish.pop.attempt_id.as_deref());
        let request = match &wish.lite_client {
            Some(client_id) => Command::new(request::LITE_POP).with_header(&LitePopRequest {
                client_id,
                group: &pop.group,
                topic: &pop.topic,
                max_count: pop.count as i32,
                invisible_millis: pop.invisible_for,
                attempt_id,
                shape: pop.shape.name(),
                can_resubscribe: true,
                ..LitePopRequest::default()
            }),
            None => Command::new(request::POP)
                .with_header(&PopRequest { attempt_id, ..pop_request(wish) }),
        };
        let response = self.0.call(request).await?;
        Ok((response.header::<PopResponse>()?.pop_time, response.body))
    }

    /// Resolves when a pop may find something. It takes nothing, so it can be dropped.
    pub async fn await_message(self, wish: &Wish) -> Result<()> {
        let header = PopRequest { poll_millis: HOLD.as_millis() as i64, ..pop_request(wish) };
        while !self.0.watch(&header, wish.lite_client.as_deref()).await? {}
        Ok(())
    }

    /// If the client `can_resubscribe`, a broker that has not heard of it refuses.
    pub async fn subscribe(
        &self,
        subscription: &Subscription,
        can_resubscribe: bool,
    ) -> Result<()> {
        let body =
            SubscriptionSet { subscription_set: vec![subscription.clone()], can_resubscribe };
        self.0.call(Command::new(request::LITE_SUBSCRIBE).with_json(&body)).await.map(drop)
    }

    pub async fn acknowledge(self, lease: Lease<'_>) -> Result<()> {
        self.0.call(lease_request(request::ACK, lease, None)).await.map(drop)
    }

    /// Hides the message for a new time from now. Returns the pop time of its new receipt.
    pub async fn hide(self, lease: Lease<'_>, invisible_for: i64, hiding: Hiding) -> Result<i64> {
        let request =
            lease_request(request::CHANGE_INVISIBLE_TIME, lease, Some((invisible_for, hiding)));
        Ok(self.0.call(request).await?.header::<ChangeInvisibleTimeResponse>()?.pop_time)
    }

    /// The same behind the consumer's back. A broker keeps the pop time of an ordered lease, so
    /// passing as one leaves the consumer's handle valid.
    pub async fn renew(self, lease: Lease<'_>, invisible_for: i64, hiding: Hiding) -> Result<()> {
        let handle = Handle { ordered: true, ..lease.handle };
        self.hide(Lease { handle, ..lease }, invisible_for, hiding).await.map(drop)
    }

    /// Moves the message to the group's dead letter queue.
    pub async fn dead_letter(self, lease: Lease<'_>) -> Result<()> {
        self.0.call(lease_request(request::ABANDON, lease, None)).await.map(drop)
    }
}

fn pop_request(Wish { pop, expression, .. }: &Wish) -> PopRequest<'_> {
    PopRequest {
        expression_type: Some(expression.type_name()),
        expression: Some(&expression.expression),
        shape: pop.shape.name(),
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

fn lease_request(code: i32, lease: Lease, change: Option<(i64, Hiding)>) -> Command {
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
    Command::new(code).with_header(&ChildOf { child: lease.handle.child }).with_header(
        &LeaseRequest {
            group: lease.group,
            topic: lease.topic,
            queue_id,
            offset: offset as i64,
            receipt: &receipt.to_string(),
            invisible_millis: change.map(|(millis, _)| millis),
            is_suspended: change.is_some_and(|(_, it)| it == Hiding::Unseen).then_some(true),
            is_given_back: change.map(|(_, it)| it != Hiding::Kept),
        },
    )
}
