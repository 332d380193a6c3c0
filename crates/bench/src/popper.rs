//! Pops from one queue, and acknowledges each message by itself, as stock clients do.

use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use apogee_client::raw::{Call, Failure, Link};
use apogee_protocol::code::{request, response};
use apogee_protocol::header::{ChildOf, LeaseRequest, PopRequest, PopResponse};
use apogee_protocol::pop::Receipt;
use apogee_protocol::{Command, Record};

use super::message;
use super::tally::{Fault, Tally};
use super::target::Target;

pub const MESSAGES_PER_POP: i32 = 32;
pub const INVISIBLE_MILLIS: i64 = 60_000;
const HOLD: Duration = Duration::from_secs(2);

pub struct Popper {
    pub target: Rc<Target>,
    pub link: Link,
    pub queue_id: i32,
    pub is_ordered: bool,
    pub tally: Tally,
}

impl Popper {
    /// Works through these offsets once. Latency runs from a pop to its last acknowledgement.
    pub async fn drain(self, offsets: Range<u64>, end: Option<Instant>) -> Result<(), Failure> {
        let mut is_unseen = vec![true; (offsets.end - offsets.start) as usize];
        let mut left = offsets.end - offsets.start;
        while left > 0 && end.is_none_or(|end| Instant::now() < end) {
            let asked = Instant::now();
            let Some(popped) = answer(self.pop(), HOLD + self.target.timeout).await? else {
                self.tally.fail(Fault::Missing, left);
                break;
            };
            let (mut records, mut calls, mut first) = (&popped.body[..], Vec::new(), None);
            let (header, mut messages, mut bytes) = (popped.header()?, 0, 0);
            while !records.is_empty() {
                let Record { queue_offset: offset, body, .. } = Record::decode(&mut records)?;
                // A message counts only once, so a repeat cannot raise the rate.
                match is_unseen.get_mut(offset.wrapping_sub(offsets.start) as usize) {
                    Some(unseen @ true) => {
                        (*unseen, messages, bytes) = (false, messages + 1, bytes + body.len())
                    }
                    _ => self.tally.fail(Fault::Misplaced, 1),
                }
                let (queue_id, start_offset) = (self.queue_id, *first.get_or_insert(offset));
                let lease = Lease { queue_id, start_offset, offset, child: None };
                calls.push(self.link.call(lease.end(
                    &self.target,
                    &self.target.names.group,
                    &header,
                )));
            }
            for call in calls {
                call.within(self.target.timeout).await?;
            }
            left -= messages;
            self.tally.succeed(messages, bytes, asked.elapsed(), Instant::now());
        }
        Ok(())
    }

    fn pop(&self) -> Call<Command> {
        let header = PopRequest {
            group: &self.target.names.group,
            topic: &self.target.names.topic,
            queue_id: self.queue_id,
            max_count: MESSAGES_PER_POP,
            invisible_millis: INVISIBLE_MILLIS,
            poll_millis: HOLD.as_millis() as i64,
            born_time: message::now_millis(),
            expression_type: Some("TAG"),
            expression: Some("*"),
            ordered: self.is_ordered,
            ..PopRequest::default()
        };
        self.link.start(Command::new(request::POP).with_header(&header), Ok)
    }
}

/// `None` if the pop found nothing.
pub async fn answer(pop: Call<Command>, timeout: Duration) -> Result<Option<Command>, Failure> {
    match pop.within(timeout).await? {
        Command { code: response::POLLING_TIMEOUT, .. } => Ok(None),
        popped @ Command { code: response::SUCCESS, .. } => Ok(Some(popped)),
        Command { code, remark, .. } => Err(Failure::Refused { code, remark }),
    }
}

pub struct Lease<'a> {
    pub queue_id: i32,
    /// The first offset of its pop.
    pub start_offset: u64,
    pub offset: u64,
    pub child: Option<&'a str>,
}

impl Lease<'_> {
    /// The request that acknowledges it.
    pub fn end(self, target: &Target, group: &str, popped: &PopResponse) -> Command {
        let Self { queue_id, start_offset, offset, child } = self;
        let receipt = Receipt {
            start_offset,
            pop_time: popped.pop_time,
            invisible_millis: popped.invisible_millis,
            revive_queue_id: popped.revive_queue_id,
            marker: 0,
            broker_name: target.names.broker.clone(),
            queue_id,
            offset,
        };
        let header = LeaseRequest {
            group,
            topic: &target.names.topic,
            queue_id,
            offset: offset as i64,
            receipt: &receipt.to_string(),
            ..LeaseRequest::default()
        };
        Command::new(request::ACK).with_header(&header).with_header(&ChildOf { child })
    }
}
