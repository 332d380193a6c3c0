use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use apogee_protocol::code::request;
use apogee_protocol::header::{CheckTransactionRequest, EndTransactionRequest};
use apogee_protocol::record::system_flag;
use apogee_protocol::{Command, OffsetId, Properties, property};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use super::{Producer, Receipt, Sender};
use crate::client::Peer;
use crate::raw::Link;
use crate::trace::Subject;
use crate::{Error, Message, Received};

const RUNNING_CHECKS_MAX: usize = 16;
/// Further checks are dropped, and the broker repeats them.
const WAITING_CHECKS_MAX: usize = 2048;
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) type CheckFunction = Box<dyn Fn(Received) -> BoxFuture<'static, Decision> + Send + Sync>;

/// What became of the local transaction behind a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// Publish the message.
    Commit,
    /// Discard the message.
    Rollback,
    /// Ask again later. A checker that panics, or takes over 30 s, has said this.
    Unknown,
}

/// Publishes a message if, and only if, a transaction of your own commits.
///
/// ```no_run
/// # use apogee_client::{Client, Decision, Message, Received};
/// # async fn is_booked(key: Option<&str>) -> bool { true }
/// # async fn book(key: &str) -> std::io::Result<bool> { Ok(true) }
/// # async fn example(client: Client) -> Result<(), apogee_client::Error> {
/// let checker = |half: Received| async move {
///     let key = half.keys().next();
///     if is_booked(key).await { Decision::Commit } else { Decision::Rollback }
/// };
/// let billing = client.transactional_producer("billing", checker).start().await?;
///
/// let transaction = billing.prepare(Message::new("charges", "9.90").key("c-9")).await?;
/// match book("c-9").await {
///     Ok(true) => transaction.commit().await?,
///     Ok(false) => transaction.rollback().await?,
///     Err(_) => drop(transaction), // The booking may have landed, so the checker decides.
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct TransactionalProducer(pub(super) Producer);

impl TransactionalProducer {
    /// Stores a message that no consumer sees until it is committed.
    pub async fn prepare(&self, mut message: Message) -> Result<Transaction, Error> {
        let properties = message.properties.clone();
        message.set(property::TRANSACTION, "true");
        message.set(property::PRODUCER_GROUP, &self.0.sender.group);
        let receipt = self.0.send(message).await.map_err(|mut error| {
            // Handed back as it was given, so that a plain producer does not send it as a half.
            let mut messages = error.take_messages();
            for message in &mut messages {
                message.remove(&[property::TRANSACTION, property::PRODUCER_GROUP]);
            }
            error.with_messages(messages)
        })?;
        Ok(Transaction { producer: self.0.clone(), properties, receipt })
    }
}

/// A stored message that awaits its decision. Dropping it leaves the decision to the checker, as
/// does an error from `commit` or `rollback`.
#[derive(Debug)]
#[must_use = "an undecided transaction waits for the broker's check"]
pub struct Transaction {
    producer: Producer,
    properties: String,
    receipt: Receipt,
}

impl Transaction {
    /// The broker's confirmation of the undecided message.
    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    /// Publishes the message, and waits for the broker to confirm that.
    pub async fn commit(self) -> Result<(), Error> {
        self.end(Decision::Commit).await
    }

    /// Discards the message, and waits for the broker to confirm that.
    pub async fn rollback(self) -> Result<(), Error> {
        self.end(Decision::Rollback).await
    }

    async fn end(self, decision: Decision) -> Result<(), Error> {
        let (sender, receipt) = (&self.producer.sender, &self.receipt);
        let _token = sender.client.sends.token();
        sender.client.check_open()?;
        let location = receipt.offset_id().parse::<OffsetId>();
        let half = Half {
            subject: Subject::new(
                receipt.id(),
                receipt.queue().topic(),
                Properties(&self.properties),
            ),
            offset: receipt.offset(),
            physical_offset: location
                .map_err(|error| Error::of_read(error.into()))?
                .physical_offset,
            from_check: false,
        };
        half.decide(sender, &sender.client.master_of(receipt.queue()).await?, decision).await
    }
}

/// What names an undecided message to its broker.
struct Half<'a> {
    subject: Subject<'a>,
    offset: u64,
    physical_offset: u64,
    from_check: bool,
}

impl Half<'_> {
    async fn decide(&self, sender: &Sender, link: &Link, decision: Decision) -> Result<(), Error> {
        let client = &sender.client;
        if let Some(tracer) = &client.tracer {
            let group = client.namespace.strip(&sender.group);
            tracer.decided(&group, self.subject, link.address(), decision, self.from_check);
        }
        let flag = match decision {
            Decision::Commit => system_flag::COMMIT,
            Decision::Rollback => system_flag::ROLLBACK,
            Decision::Unknown => 0,
        };
        let request = Command::new(request::END_TRANSACTION).with_header(&EndTransactionRequest {
            producer_group: &sender.group,
            half_offset: self.offset,
            physical_offset: self.physical_offset,
            decision: flag,
            from_check: self.from_check,
            message_id: Some(self.subject.id),
            transaction_id: Some(self.subject.id),
            topic: Some(&client.namespace.wrap(self.subject.topic)),
        });
        if decision == Decision::Unknown {
            // Apache does not answer this one.
            return link.oneway(request).map_err(Error::of_write);
        }
        // Never retried: Apache publishes a message once for each commit that it gets.
        let result = link.call(request).within(client.request_timeout).await;
        result.map(drop).map_err(Error::of_write)
    }
}

/// Answers brokers that ask about undecided transactions.
pub(crate) struct Checker {
    sender: Arc<Sender>,
    function: CheckFunction,
    waiting: Arc<Semaphore>,
    running: Semaphore,
}

impl Checker {
    pub(super) fn new(sender: Arc<Sender>, function: CheckFunction) -> Arc<Self> {
        let waiting = Arc::new(Semaphore::new(WAITING_CHECKS_MAX));
        Arc::new(Self { sender, function, waiting, running: Semaphore::new(RUNNING_CHECKS_MAX) })
    }

    pub fn check(
        self: Arc<Self>,
        message: Received,
        header: &CheckTransactionRequest,
        peer: Arc<Peer>,
    ) {
        let Ok(place) = self.waiting.clone().try_acquire_owned() else {
            return tracing::warn!(id = message.id(), "too many checks wait, and one was dropped");
        };
        let (offset, physical_offset) = (header.half_offset, header.physical_offset);
        let closed = self.sender.client.closed.clone();
        tokio::spawn(closed.run_until_cancelled_owned(async move {
            let _turn = (place, self.running.acquire().await);
            let check = AssertUnwindSafe(async { (self.function)(message.clone()).await });
            let answer = tokio::time::timeout(CHECK_TIMEOUT, check.catch_unwind()).await;
            let decision = answer.ok().and_then(Result::ok).unwrap_or(Decision::Unknown);
            let half = Half { subject: Subject::of(&message), offset, physical_offset, from_check: true };
            if let Err(error) = half.decide(&self.sender, &peer.link(), decision).await {
                tracing::warn!(id = message.id(), %error, "the answer to a check was not confirmed");
            }
        }));
    }
}
