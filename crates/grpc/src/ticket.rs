//! The texts that a client is given with a message and hands back later. SDKs never look inside.

use std::fmt;

use crate::failure::{Failure, Result};
use crate::wire::Code;

/// A receipt handle: one delivery of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle<'a> {
    pub position: u64,
    pub queue: i32,
    pub offset: u64,
    pub pop_time: i64,
    /// `None` while the door renews the lease.
    pub expiry: Option<i64>,
    pub ordered: bool,
    /// The offset is then the child's.
    pub child: Option<&'a str>,
    pub broker: &'a str,
}

/// A handle with the names that its request gave, and that were authorised.
#[derive(Clone, Copy)]
pub struct Lease<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub handle: Handle<'a>,
}

impl<'a> Lease<'a> {
    /// Its topic and its broker.
    pub fn home(&self) -> (&'a str, &'a str) {
        (self.topic, self.handle.broker)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionId<'a> {
    pub position: u64,
    pub sequence: u64,
    pub broker: &'a str,
}

impl<'a> Handle<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let mut parts = text.splitn(7, ' ');
        let manner = parts.clone().nth(5).unwrap_or_default();
        let mut parse = || {
            Some(Self {
                position: parts.next()?.parse().ok()?,
                queue: parts.next()?.parse().ok()?,
                offset: parts.next()?.parse().ok()?,
                pop_time: parts.next()?.parse().ok()?,
                expiry: Some(parts.next()?.parse().ok()?).filter(|expiry| *expiry != 0),
                ordered: manner.starts_with('1'),
                child: manner.split_once(':').map(|(_, child)| child),
                broker: parts.nth(1)?,
            })
        };
        parse().ok_or_else(|| {
            Failure::new(Code::InvalidReceiptHandle, "the receiptHandle is malformed")
        })
    }
}

impl fmt::Display for Handle<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { position, queue, offset, pop_time, broker, .. } = self;
        let (expiry, ordered) = (self.expiry.unwrap_or(0), u8::from(self.ordered));
        write!(formatter, "{position} {queue} {offset} {pop_time} {expiry} {ordered}")?;
        self.child.iter().try_for_each(|child| write!(formatter, ":{child}"))?;
        write!(formatter, " {broker}")
    }
}

impl<'a> TransactionId<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let mut parts = text.splitn(3, '-');
        let mut parse = || {
            Some(Self {
                position: parts.next()?.parse().ok()?,
                sequence: parts.next()?.parse().ok()?,
                broker: parts.next()?,
            })
        };
        parse().ok_or_else(|| {
            Failure::new(Code::InvalidTransactionId, "the transactionId is malformed")
        })
    }
}

impl fmt::Display for TransactionId<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}-{}", self.position, self.sequence, self.broker)
    }
}
