//! Pops, and the leases that they yield.

use std::time::Duration;

use apogee_protocol::body::BatchAckRequest;
use apogee_protocol::code::{request, response};
use apogee_protocol::header::{
    ChangeInvisibleTimeResponse, ChildOf, LeaseRequest, LitePopRequest, PopRequest, PopResponse,
};
use apogee_protocol::name::RETRY_PREFIX;
use apogee_protocol::pop::{BatchAck, Receipt};
use apogee_protocol::{Command, DecodeError, Record, property};
use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::subscription::Subscription;
use super::{Group, fetch};
use crate::raw::Failure;
use crate::{Error, Filter, Position, Queue, Received, clock, unique_key};

/// Brokers refuse a pop that asks for more.
pub(super) const POP_MESSAGES_MAX: usize = 32;

/// A redelivery and a new message can be far apart in their queue, and still come in one pop.
const BIT_SET_SPAN_MAX: u64 = 1 << 16;

/// A message that the broker hides from the rest of the group for a time.
pub(super) struct Lease {
    pub message: Received,
    receipt: Receipt,
    /// Counted from before the broker was asked, or from a held pop's answer.
    pub expires: Instant,
}

/// Why a message is hidden anew. A retiring broker waits for those that are kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hiding {
    Kept,
    GivenBack,
}

/// Lets an ordered pop whose answer was lost be repeated, where another would wait for its leases.
pub(super) fn new_attempt_id() -> String {
    unique_key::generate(clock::now_millis()).as_str().to_owned()
}

impl Group {
    /// Messages that the subscription does not want after all are acknowledged, and left out.
    pub(super) async fn pop(
        &self,
        source: &Queue,
        subscription: &Subscription,
        count: usize,
        wait: Duration,
        attempt_id: &str,
    ) -> Result<Vec<Lease>, Error> {
        let (link, filter) = (self.client().master_of(source).await?, &subscription.filter);
        let request = self.pop_request((source, filter), count, wait, attempt_id);
        let began = Instant::now();
        let call = link.start(request, |response| match response.code {
            response::SUCCESS => Ok(Some(response)),
            response::POLLING_TIMEOUT | response::PULL_NOT_FOUND => Ok(None),
            _ => Err(Failure::refusal(response)),
        });
        let response = match fetch::long_poll(call, wait).await {
            Err(error)
                if error.broker_code() == Some(response::SUBSCRIPTION_NOT_EXIST)
                    && self.settings.is_lite =>
            {
                self.resubscribe(source).await?;
                return Box::pin(self.pop(source, subscription, count, Duration::ZERO, attempt_id))
                    .await;
            }
            response => response?,
        };
        let Some(response) = response else { return Ok(Vec::new()) };
        let mut leases =
            self.leases(source, &response).map_err(|error| Error::of_read(error.into()))?;
        let unwanted: Vec<_> =
            leases.extract_if(.., |lease| !self.wants(filter, &lease.message)).collect();
        for lease in unwanted {
            // If this fails, the message returns and is left out again.
            let _ = lease.ack(self).await;
        }
        subscription.meter.note_pull(leases.len(), began.elapsed());
        Ok(leases)
    }

    fn pop_request(
        &self,
        (source, filter): (&Queue, &Filter),
        count: usize,
        wait: Duration,
        attempt_id: &str,
    ) -> Command {
        let (client, settings) = (self.client(), &self.settings);
        let (group, topic) = (&*self.wire_name, &*client.namespace.wrap(source.topic()));
        let (max_count, born_time) = (count as i32, clock::now_millis());
        let [invisible_millis, poll_millis] = [settings.invisible_for, wait].map(clock::millis);
        let attempt_id = Some(attempt_id).filter(|_| settings.orderly);
        if settings.is_lite {
            return Command::new(request::LITE_POP).with_header(&LitePopRequest {
                client_id: &client.id,
                group,
                topic,
                max_count,
                invisible_millis,
                poll_millis,
                born_time,
                attempt_id,
                shape: None,
                can_resubscribe: true,
            });
        }
        Command::new(request::POP).with_header(&PopRequest {
            group,
            topic,
            queue_id: source.wire_id(),
            max_count,
            invisible_millis,
            poll_millis,
            born_time,
            initial_mode: (settings.start_from == Position::Latest).into(),
            expression_type: Some(filter.expression_type()),
            expression: Some(filter.expression()),
            ordered: settings.orderly,
            shape: None,
            attempt_id,
        })
    }

    fn leases(&self, source: &Queue, response: &Command) -> Result<Vec<Lease>, DecodeError> {
        let header: PopResponse = response.header()?;
        let namespace = &self.client().namespace;
        let (topic, expires) =
            (namespace.wrap(source.topic()), Instant::now() + self.settings.invisible_for);
        let (mut rest, mut leases) = (&response.body[..], Vec::new());
        while !rest.is_empty() {
            let mut record = Record::decode(&mut rest)?;
            if self.settings.is_lite {
                let missing = || DecodeError::MissingField(property::MULTI_OFFSET);
                let offset =
                    record.properties.get(property::MULTI_OFFSET).and_then(|it| it.parse().ok());
                let count = header
                    .order_counts
                    .and_then(|it| it.split(';').nth(leases.len())?.parse().ok());
                (record.queue_id, record.queue_offset) = (0, offset.ok_or_else(missing)?);
                record.reconsume_times = count.unwrap_or(record.reconsume_times);
            }
            let receipt = receipt(&header, &record, &topic, source.broker())?;
            let queue = source.with_wire_id(record.queue_id);
            let mut message = Received::from_record(&record, &response.body, queue, namespace);
            let counts = header.order_counts.unwrap_or_default();
            let own = format!("qo{}%{}", record.queue_id, record.queue_offset);
            let count = look_up(counts, receipt.marker, &own)
                .or_else(|| look_up(counts, receipt.marker, &record.queue_id.to_string()));
            message.retries = message.retries.max(count.unwrap_or(0));
            leases.push(Lease { message, receipt, expires });
        }
        Ok(leases)
    }
}

/// A record from Apache's retry topic brings its receipt. For the others, the client makes it.
fn receipt(
    header: &PopResponse,
    record: &Record,
    topic: &str,
    broker: &str,
) -> Result<Receipt, DecodeError> {
    if let Some(text) =
        record.properties.get(property::POP_RECEIPT).filter(|_| header.start_offsets.is_some())
    {
        return text.parse();
    }
    let marker = if record.topic == topic { 0 } else { 1 + u8::from(record.topic.contains('+')) };
    let starts = header.start_offsets.unwrap_or_default();
    Ok(Receipt {
        start_offset: look_up(starts, marker, &record.queue_id.to_string())
            .unwrap_or(record.queue_offset),
        pop_time: header.pop_time,
        invisible_millis: header.invisible_millis,
        revive_queue_id: header.revive_queue_id,
        marker,
        broker_name: broker.to_owned(),
        queue_id: record.queue_id,
        offset: record.queue_offset,
    })
}

/// Finds the value in a table of `marker key value`, joined by `;`.
fn look_up<T: std::str::FromStr>(table: &str, marker: u8, key: &str) -> Option<T> {
    let prefix = format!("{marker} {key} ");
    table.split(';').find_map(|entry| entry.strip_prefix(&prefix)?.parse().ok())
}

impl Lease {
    /// Leases with the same key have an order between them.
    pub fn sequence(&self) -> (u8, i32, Option<String>) {
        (self.receipt.marker, self.receipt.queue_id, self.message.order_key().map(Into::into))
    }

    pub async fn ack(&self, group: &Group) -> Result<(), Error> {
        self.call(group, request::ACK, None).await.map(drop)
    }

    /// Acknowledges leases of one group, topic and broker with one request.
    pub async fn ack_together(leases: &[&Self], group: &Group) -> Result<(), Error> {
        let Some(first) = leases.first() else { return Ok(()) };
        // No request acknowledges several messages of children.
        if group.settings.is_lite {
            return try_join_all(leases.iter().map(|lease| lease.ack(group))).await.map(drop);
        }
        let (client, queue) = (group.client(), first.message.queue());
        let mut acks = Vec::new();
        for run in leases.chunk_by(|left, right| left.pop() == right.pop()) {
            let receipt = &run[0].receipt;
            let mut ack = BatchAck {
                group: group.wire_name.to_string(),
                topic: client.namespace.wrap(queue.topic()).to_string(),
                marker: receipt.marker.to_string(),
                start_offset: run[0].pop().0,
                queue_id: receipt.queue_id,
                revive_queue_id: receipt.revive_queue_id,
                pop_time: receipt.pop_time,
                invisible_millis: receipt.invisible_millis,
                bits: String::new(),
            };
            ack.set_offsets(run.iter().map(|lease| lease.receipt.offset));
            acks.push(ack);
        }
        let body = BatchAckRequest { broker_name: queue.broker().to_owned(), acks };
        client.write(queue, Command::new(request::BATCH_ACK).with_json(&body)).await.map(drop)
    }

    /// Equal for leases that can share a bit set. The first part is where that starts.
    fn pop(&self) -> (u64, (u8, i32), i64, i64, i32) {
        let Receipt { start_offset, offset, pop_time, invisible_millis, revive_queue_id, .. } =
            self.receipt;
        let is_near =
            offset.checked_sub(start_offset).is_some_and(|distance| distance < BIT_SET_SPAN_MAX);
        (
            if is_near { start_offset } else { offset },
            (self.receipt.marker, self.receipt.queue_id),
            pop_time,
            invisible_millis,
            revive_queue_id,
        )
    }

    /// Makes the message return after this long, counted from now.
    pub async fn hide_for(
        &mut self,
        group: &Group,
        duration: Duration,
        hiding: Hiding,
    ) -> Result<(), Error> {
        let (asked, millis) = (Instant::now(), clock::millis_rounded_up(duration));
        let response =
            self.call(group, request::CHANGE_INVISIBLE_TIME, Some((millis, hiding))).await?;
        let header: ChangeInvisibleTimeResponse =
            response.header().map_err(|error| Error::of_write(error.into()))?;
        let receipt = &mut self.receipt;
        receipt.start_offset = receipt.offset;
        receipt.pop_time = header.pop_time;
        receipt.invisible_millis = header.invisible_millis;
        receipt.revive_queue_id = header.revive_queue_id;
        self.expires = asked + duration;
        Ok(())
    }

    async fn call(
        &self,
        group: &Group,
        code: i32,
        change: Option<(i64, Hiding)>,
    ) -> Result<Command, Error> {
        let (client, queue, name) = (group.client(), self.message.queue(), &group.wire_name);
        let topic = client.namespace.wrap(queue.topic());
        let topic = match self.receipt.marker {
            0 => topic,
            1 => format!("{RETRY_PREFIX}{name}_{topic}").into(),
            _ => format!("{RETRY_PREFIX}{name}+{topic}").into(),
        };
        let header = LeaseRequest {
            group: name,
            topic: &topic,
            queue_id: self.receipt.queue_id,
            offset: self.receipt.offset.cast_signed(),
            receipt: &self.receipt.to_string(),
            invisible_millis: change.map(|(millis, _)| millis),
            is_suspended: None,
            is_given_back: change.map(|(_, hiding)| hiding == Hiding::GivenBack),
        };
        let child = ChildOf { child: self.message.child().filter(|_| group.settings.is_lite) };
        client.write(queue, Command::new(code).with_header(&header).with_header(&child)).await
    }
}
