//! Hands a failed message to its broker, for a later retry or as a dead letter.

use apogee_protocol::code::request;
use apogee_protocol::header::{SendBackRequest, SendRequest};
use apogee_protocol::name::{TEMPLATE_TOPIC, retry_topic};
use apogee_protocol::{Command, property};

use super::Group;
use crate::message::DELAYS;
use crate::{Error, Received, clock, raw};

/// The delay level of a first retry. Each later one takes the next level.
const FIRST_DELAY_LEVEL: i32 = 3;

#[derive(Clone, Copy)]
pub(super) enum Destination {
    /// At this delay level, or with zero at the one that is due.
    Retry(u8),
    DeadLetters,
}

impl Group {
    pub(super) async fn send_back(
        &self,
        message: &Received,
        destination: Destination,
    ) -> Result<(), Error> {
        let client = self.client();
        let (delay_level, limit) = match destination {
            Destination::Retry(level) => (level.into(), self.settings.retry_limit().cast_signed()),
            Destination::DeadLetters => (-1, 0),
        };
        let request = Command::new(request::SEND_BACK).with_header(&SendBackRequest {
            physical_offset: message.physical_offset(),
            group: &self.wire_name,
            delay_level,
            origin_message_id: Some(message.id()),
            origin_topic: Some(&client.namespace.wrap(message.topic())),
            max_reconsume_times: Some(limit),
        });
        match client.write(message.queue(), request).await {
            // The broker may no longer have the message, and then needs all of it.
            Err(error) if error.broker_code().is_some() => {
                client.write(message.queue(), self.copy(message, delay_level, limit)).await
            }
            result => result,
        }
        .map(drop)
    }

    /// A send to the retry topic, which a broker turns into a dead letter past the limit.
    fn copy(&self, message: &Received, delay_level: i32, limit: i32) -> Command {
        let retries = i32::try_from(message.retries).unwrap_or(i32::MAX);
        let level =
            if delay_level > 0 { delay_level } else { retries.saturating_add(FIRST_DELAY_LEVEL) };
        let stale = [property::RETRY_TOPIC, property::TRANSACTION, property::POP_RECEIPT];
        let mut properties = message.all_properties().without(&[&DELAYS[..], &stale].concat());
        let topic = self.client().namespace.wrap(message.topic());
        property::push(&mut properties, property::RETRY_TOPIC, &topic);
        property::push(&mut properties, property::DELAY_LEVEL, &level.to_string());
        if message.property(property::ORIGIN_MESSAGE_ID).is_none() {
            property::push(&mut properties, property::ORIGIN_MESSAGE_ID, message.offset_id());
        }
        let header = SendRequest {
            producer_group: Some(&self.wire_name),
            topic: &retry_topic(&self.wire_name),
            default_topic: Some(TEMPLATE_TOPIC),
            default_queue_count: Some(1),
            system_flag: message.packing(),
            born_time: clock::millis(clock::since_epoch(message.sent_at())),
            flag: message.flag(),
            properties: Some(&properties),
            reconsume_times: Some(retries.saturating_add(1)),
            max_reconsume_times: Some(limit),
            ..SendRequest::default()
        };
        raw::send_request(&header, message.body().clone())
    }
}
