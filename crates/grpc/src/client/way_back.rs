//! What a broker says to a gRPC client, which goes down its telemetry stream.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use apogee_node::{Outcome, ToClient, WayBack as _};
use apogee_protocol::code::{request, response};
use apogee_protocol::header::{DisplacedRequest, RunningInfoRequest};
use apogee_protocol::{Command, Record, property};
use apogee_remoting::{CallError, Reply};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::{Client, SILENCE_AFTER_HANG_UP};
use crate::message;
use crate::ticket::TransactionId;
use crate::wire::*;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

type Outgoing = Result<TelemetryCommand, tonic::Status>;
pub type Outbox = mpsc::Sender<Outgoing>;

#[derive(Default)]
pub struct Telemetry {
    /// Weak, so that the stream ends with its reader.
    outbox: Option<mpsc::WeakSender<Outgoing>>,
    /// By nonce.
    questions: HashMap<String, oneshot::Sender<(Answer, Status)>>,
    /// It has sent or decided a transaction, so it has a checker.
    is_transactional: bool,
}

/// From one broker to one client.
pub struct WayBack {
    /// Set once the client exists, which is after its caller has been given a seat.
    client: Arc<OnceLock<Weak<Client>>>,
    broker: String,
}

impl WayBack {
    fn client(&self) -> Option<Arc<Client>> {
        self.client.get()?.upgrade()
    }

    pub(super) fn new(client: Arc<OnceLock<Weak<Client>>>, broker: &str) -> Self {
        Self { client, broker: broker.into() }
    }

    /// For when the broker runs elsewhere, and says the same in classic requests.
    pub fn for_other_nodes(self) -> ToClient {
        ToClient::new(move |request| {
            if request.code == request::CHECK_TRANSACTION {
                Record::decode(&mut &request.body[..])
                    .iter()
                    .for_each(|half| self.check_transaction(half));
                return Reply::Now(Command::success());
            }
            if request.code == request::LITE_DISPLACED {
                let header = request.header::<DisplacedRequest>();
                header.iter().for_each(|it| self.child_taken((it.group, it.client_id), it.child));
                return Reply::Now(Command::success());
            }
            let failed = |error: CallError| {
                Command::new(response::SYSTEM_ERROR).with_remark(error.to_string())
            };
            Reply::Later(
                self.relay(request).map(move |answer| answer.unwrap_or_else(failed)).boxed(),
            )
        })
    }
}

impl apogee_node::WayBack for WayBack {
    fn protocol(&self) -> &'static str {
        "grpc"
    }

    fn hang_up(&self) {
        if let Some(client) = self.client() {
            tokio::spawn(async move { client.end().await });
        }
    }

    fn members_changed(&self, _: &str) {}

    fn child_taken(&self, _: (&str, &str), child: &str) {
        if let Some(client) = self.client() {
            client.forget_child(child);
            let child_taken = Some(ChildTaken { child: child.into() });
            // If this is lost, the broker says it again when the client next lists its children.
            let _ = client.tell(TelemetryCommand { child_taken, ..Default::default() });
        }
    }

    fn check_transaction(&self, half: &Record) {
        // The client's rights are to the topic, and a classic group may have the same name.
        let is_its_own = half.properties.get(property::PRODUCER_GROUP) == Some(half.topic);
        let Some(client) = self.client().filter(|_| is_its_own) else { return };
        let (position, sequence) = (half.physical_offset, half.queue_offset);
        let recover = RecoverTransaction {
            message: message::delivered(half, Bytes::copy_from_slice(half.body)),
            transaction_id: TransactionId { position, sequence, broker: &self.broker }.to_string(),
        };
        let told = client
            .tell(TelemetryCommand { recover_transaction: Some(recover), ..Default::default() });
        // The Java SDK says nothing when the outcome is unknown, so a check counts once it has gone
        // to a producer that can answer it.
        if told.is_ok() && client.telemetry.lock().is_transactional {
            let (topic, broker) = (half.topic.to_owned(), self.broker.clone());
            tokio::spawn(async move {
                let id = TransactionId { position, sequence, broker: &broker };
                client
                    .at_broker((&topic, &broker), |it| {
                        it.end_transaction(&topic, id, Outcome::Unknown)
                    })
                    .await
            });
        }
    }

    fn deliver_reply(&self, _: &str, _: &Record) -> BoxFuture<'static, Result<bool, CallError>> {
        ready(Ok(false)).boxed()
    }

    fn relay(&self, request: Command) -> BoxFuture<'static, Result<Command, CallError>> {
        let client = self.client();
        async move {
            let client = client.ok_or(CallError::Closed)?;
            match request.code {
                request::RUNNING_INFO => client.running_info(&request).await,
                request::CONSUME_DIRECTLY => client.consume_directly(&request).await,
                code => Ok(Command::not_supported(code)),
            }
        }
        .boxed()
    }
}

impl Client {
    pub fn attach(&self, outbox: &Outbox) {
        self.telemetry.lock().outbox = Some(outbox.downgrade());
    }

    pub fn detach(&self, outbox: &Outbox) {
        if self.outbox().is_some_and(|current| current.same_channel(outbox)) {
            *self.expiry.lock() = Instant::now() + SILENCE_AFTER_HANG_UP;
        }
    }

    pub fn note_transaction(&self) {
        self.telemetry.lock().is_transactional = true;
    }

    pub fn take_answer(&self, answer: Answer, status: Status) {
        if let Some(asker) = self.telemetry.lock().questions.remove(&answer.nonce) {
            let _ = asker.send((answer, status));
        }
    }

    /// A gRPC client keeps no queues and no offsets, so only its threads need asking for.
    async fn running_info(self: Arc<Self>, request: &Command) -> Result<Command, CallError> {
        let mut stacks = None;
        if request.header().is_ok_and(|header: RunningInfoRequest| header.with_stacks) {
            let command = |question| TelemetryCommand {
                print_stack_trace: Some(question),
                ..Default::default()
            };
            stacks = self.ask(None, command).await?.0.text;
        }
        let consumer = self.heartbeat().consumer_data_set.pop().unwrap_or_default();
        Ok(Command::success().with_json(&json!({
            "properties": { "PROP_CONSUME_TYPE": consumer.consume_type },
            "subscriptionSet": consumer.subscription_data_set,
            "jstack": stacks,
        })))
    }

    async fn consume_directly(self: Arc<Self>, request: &Command) -> Result<Command, CallError> {
        let record = match Record::decode(&mut &request.body[..]) {
            Ok(record) => record,
            Err(error) => {
                return Ok(Command::new(response::SYSTEM_ERROR).with_remark(error.to_string()));
            }
        };
        let (message, started) =
            (message::delivered(&record, request.body.slice_ref(record.body)), Instant::now());
        let command =
            |question| TelemetryCommand { verify_message: Some(question), ..Default::default() };
        let (_, status) = self.ask(Some(message), command).await?;
        Ok(Command::success().with_json(&json!({
            "consumeResult": if status.code() == Code::Ok { "CR_SUCCESS" } else { "CR_LATER" },
            "remark": status.message,
            "spentTimeMills": started.elapsed().as_millis() as u64,
        })))
    }

    async fn ask(
        &self,
        message: Option<Message>,
        command: impl FnOnce(Question) -> TelemetryCommand,
    ) -> Result<(Answer, Status), CallError> {
        let (nonce, (asker, answer)) = (fastrand::u64(..).to_string(), oneshot::channel());
        {
            let questions = &mut self.telemetry.lock().questions;
            questions.retain(|_, asker| !asker.is_closed());
            questions.insert(nonce.clone(), asker);
        }
        self.tell(command(Question { nonce, message }))?;
        timeout(ANSWER_TIMEOUT, answer).await.ok().and_then(Result::ok).ok_or(CallError::TimedOut)
    }

    fn tell(&self, command: TelemetryCommand) -> Result<(), CallError> {
        // The Python SDK disregards a command that has no status.
        let command = TelemetryCommand { status: Some(Status::ok()), ..command };
        self.outbox()
            .ok_or(CallError::Closed)?
            .try_send(Ok(command))
            .map_err(|_| CallError::Backlogged)
    }

    fn outbox(&self) -> Option<Outbox> {
        self.telemetry.lock().outbox.as_ref()?.upgrade()
    }
}
