//! A send from start to end: room, route, queue, and attempts within one budget of time.

use std::sync::Arc;
use std::time::Duration;

use apogee_protocol::code::response;
use apogee_protocol::{Command, property};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Span;

use super::Receipt;
use super::builder::Settings;
use super::choice::{Rotation, index_for_key};
use super::parcel::Parcel;
use crate::client::{Route, Shared, missing};
use crate::hook::shield;
use crate::raw::{Call, Link, Sent};
use crate::{Error, ErrorKind, Message, Queue, trace};

/// Makes the limit on pending bytes a limit on the number of small messages too.
const CHARGED_BYTES_MIN: usize = 4 << 10;
/// The pause before a broker is tried again doubles from the first of these to the second.
const PAUSE_MIN: Duration = Duration::from_millis(50);
const PAUSE_MAX: Duration = Duration::from_secs(1);

pub(crate) struct Sender {
    pub(super) client: Arc<Shared>,
    /// As brokers see it.
    pub(super) group: String,
    settings: Settings,
    /// Hooks and the trace see the user's sends, and not those of the trace itself.
    is_observed: bool,
    room: Arc<Semaphore>,
    rotation: Mutex<Rotation>,
}

/// A send whose first attempt is on its way.
pub(super) struct Flight {
    plan: Plan,
    attempt: Result<Call<Sent>, Error>,
    span: Span,
    _room: OwnedSemaphorePermit,
    _token: TaskTrackerToken,
}

struct Plan {
    sender: Arc<Sender>,
    parcel: Parcel,
    route: Arc<Route>,
    queue: Queue,
    /// Whether the queue was chosen for this message, rather than by turn.
    is_fixed: bool,
    /// Whether an attempt may have been stored.
    is_in_doubt: bool,
    started: Instant,
}

impl Sender {
    pub(super) fn new(client: Arc<Shared>, group: &str, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            client,
            group: group.to_owned(),
            is_observed: group != trace::PRODUCER_GROUP,
            room: Arc::new(Semaphore::new(settings.pending_bytes_max)),
            rotation: Mutex::default(),
            settings,
        })
    }

    pub fn for_trace(client: Arc<Shared>) -> Arc<Self> {
        Self::new(client, trace::PRODUCER_GROUP, Settings::default())
    }

    /// Sends even while the client closes.
    pub async fn send_unobserved(self: &Arc<Self>, message: Message) -> Result<(), Error> {
        let parcel = Parcel::new(vec![message], &self.settings)?;
        self.take_off(parcel, self.client.sends.token()).await?.land().await.map(drop)
    }

    pub(super) async fn launch(
        self: &Arc<Self>,
        messages: Vec<Message>,
    ) -> Result<Box<Flight>, Error> {
        // Taken before the check, so that a close either refuses this send or waits for it.
        let token = self.client.sends.token();
        self.take_off(self.admit(messages)?, token).await
    }

    pub(super) async fn send_oneway(self: &Arc<Self>, message: Message) -> Result<(), Error> {
        let _token = self.client.sends.token();
        let plan = self.plan(self.admit(vec![message])?).await?;
        let send = timeout_at(plan.deadline(), async {
            let link = plan.link()?;
            link.connected().await.map_err(Error::of_read)?;
            link.connection().room().await;
            link.oneway(plan.request()).map_err(Error::of_read)
        });
        let stalled = |_| Err(Error::unavailable("the broker is not reading"));
        send.await.unwrap_or_else(stalled).map_err(|error| {
            plan.note_failure();
            self.reject(error.context(plan.queue.broker()), plan.parcel.messages)
        })
    }

    /// The semaphore is fair, so this waits for earlier sends and holds back later ones.
    pub(super) async fn flush(&self) {
        let _all = self.room.acquire_many(self.settings.pending_bytes_max as u32).await;
    }

    fn admit(&self, mut messages: Vec<Message>) -> Result<Parcel, Error> {
        if let Err(error) = self.client.check_open() {
            return Err(error.with_messages(messages));
        }
        for hook in &self.client.send_hooks {
            for message in &mut messages {
                shield(|| hook.before_send(message));
            }
        }
        Parcel::new(messages, &self.settings).map_err(|mut error| {
            let messages = error.take_messages();
            self.reject(error, messages)
        })
    }

    async fn take_off(
        self: &Arc<Self>,
        parcel: Parcel,
        token: TaskTrackerToken,
    ) -> Result<Box<Flight>, Error> {
        let first = parcel.first();
        let bytes = parcel.body.len().max(first.body().len()) + first.properties.len();
        let charge = bytes.max(CHARGED_BYTES_MIN).min(self.settings.pending_bytes_max);
        let room = self.room.clone().acquire_many_owned(charge as u32).await;
        let room = room.map_err(|_| Error::closed())?;
        let plan = self.plan(parcel).await?;
        let first = plan.parcel.first();
        let span = tracing::debug_span!(
            "send",
            messaging.system = "rocketmq",
            messaging.destination.name = first.topic(),
            messaging.message.id = first.id(),
            traceparent = first.get_property(property::TRACE_CONTEXT),
        );
        Ok(Box::new(Flight { attempt: plan.attempt(), plan, span, _room: room, _token: token }))
    }

    async fn plan(self: &Arc<Self>, parcel: Parcel) -> Result<Plan, Error> {
        let started = Instant::now();
        let topic = parcel.first().topic();
        let route = match self.client.routes.cached(topic) {
            Some(route) if !route.writable.is_empty() => Ok(route),
            _ => Box::pin(self.first_route(topic, started)).await,
        };
        match route.and_then(|route| Ok((self.choose(&parcel, &route, started)?, route))) {
            Ok(((queue, is_fixed), route)) => {
                let sender = self.clone();
                Ok(Plan { sender, parcel, route, queue, is_fixed, is_in_doubt: false, started })
            }
            Err(error) => Err(self.reject(error, parcel.messages)),
        }
    }

    async fn first_route(&self, topic: &str, started: Instant) -> Result<Arc<Route>, Error> {
        let (client, topic) = (self.client.clone(), topic.to_owned());
        // In a task, so that it finds a name server that works even if this send gives up first.
        let fetch = tokio::spawn(async move { client.routes.fetch(&topic, Duration::ZERO).await });
        let answer =
            timeout_at(started + self.settings.timeout, fetch).await.ok().and_then(Result::ok);
        answer.unwrap_or_else(|| Err(Error::unavailable("no name server answered in time")))
    }

    /// Returns the first attempt's queue, and whether retries must keep to it.
    fn choose(&self, parcel: &Parcel, route: &Route, now: Instant) -> Result<(Queue, bool), Error> {
        let (message, queues) = (parcel.first(), &route.writable);
        if queues.is_empty() {
            let topic = message.topic();
            return Err(match route.exists {
                true => Error::unavailable(format!("no broker takes messages for {topic}")),
                false => missing(topic),
            });
        }
        if let Some(queue) = &message.queue {
            return Ok((queue.clone(), true));
        }
        if parcel.has_order_key {
            let key = message.get_property(property::ORDER_KEY).unwrap_or_default();
            return Ok((queues[index_for_key(key, queues.len())].clone(), true));
        }
        if let Some(selector) = self.settings.selector.as_ref().filter(|_| !parcel.is_reply) {
            return Ok((queues[selector(message, queues) % queues.len()].clone(), true));
        }
        let same_broker = self.settings.same_broker;
        let broker = match &message.broker {
            Some(broker) if same_broker || parcel.is_reply => Some(&**broker),
            None if same_broker && parcel.has_known_key => {
                let key = message.id().unwrap_or_default();
                Some(queues[index_for_key(key, queues.len())].broker())
            }
            _ => None,
        };
        match self.rotation.lock().next(queues, broker, None, now) {
            Some(queue) => Ok((queue.clone(), broker.is_some())),
            // The broker is away. Trying it fails honestly, where another could store a second copy.
            None => Ok((Queue::new(message.topic(), broker.unwrap_or_default(), 0), true)),
        }
    }

    fn reject(&self, error: Error, messages: Vec<Message>) -> Error {
        // A message that was handed back may be stored, however this attempt went.
        let is_in_doubt = messages.iter().any(|message| message.is_in_doubt);
        let error = if is_in_doubt { error.with_kind(ErrorKind::OutcomeUnknown) } else { error };
        for hook in self.client.send_hooks.iter().filter(|_| self.is_observed) {
            for message in &messages {
                shield(|| hook.after_send(message, Err(&error)));
            }
        }
        error.with_messages(messages)
    }
}

impl Flight {
    /// Returns one receipt for each message.
    pub async fn land(mut self: Box<Self>) -> Result<Vec<Receipt>, Error> {
        let (plan, span) = (&mut self.plan, &self.span);
        let (mut began, mut retries_left) = (plan.started, plan.sender.settings.retries);
        let error = loop {
            let result = match self.attempt {
                Ok(ref mut call) => plan.conclude(call, began, retries_left).await,
                Err(error) => Err(error),
            };
            let error = match result {
                Ok(receipts) => return Ok(receipts),
                Err(error) => error.context(plan.queue.broker()),
            };
            tracing::debug!(parent: span, %error, retries_left, "an attempt to send failed");
            if error.kind() == ErrorKind::OutcomeUnknown {
                plan.is_in_doubt = true;
                for message in &mut plan.parcel.messages {
                    message.broker = Some(plan.queue.broker().to_owned());
                    message.is_in_doubt = true;
                    // With its broker out of the route, an order key would pick another one.
                    if plan.is_fixed && plan.sender.settings.same_broker {
                        message.queue = Some(plan.queue.clone());
                    }
                }
            }
            if !is_worth_retrying(&error) || !Box::pin(plan.recover(retries_left)).await {
                break error;
            }
            retries_left -= 1;
            (began, self.attempt) = (Instant::now(), plan.attempt());
        };
        let error =
            if plan.is_in_doubt { error.with_kind(ErrorKind::OutcomeUnknown) } else { error };
        Err(plan.sender.reject(error, std::mem::take(&mut plan.parcel.messages)))
    }
}

impl Plan {
    fn deadline(&self) -> Instant {
        self.started + self.sender.settings.timeout
    }

    fn link(&self) -> Result<Link, Error> {
        Ok(self.sender.client.routes.master(self.queue.broker())?.link_for_sends())
    }

    fn request(&self) -> Command {
        let topic = self.sender.client.namespace.wrap(self.queue.topic());
        self.parcel.request(&self.sender.group, &topic, &self.queue)
    }

    fn attempt(&self) -> Result<Call<Sent>, Error> {
        Ok(self.link()?.start(self.request(), Sent::decode))
    }

    /// Whether a retry could go to another broker. The queues are sorted by broker.
    fn can_move(&self, is_in_doubt: bool) -> bool {
        let is_bound = self.is_fixed || is_in_doubt && self.sender.settings.same_broker;
        let ends = [self.route.writable.first(), self.route.writable.last()];
        !is_bound && ends.into_iter().flatten().any(|end| end.broker() != self.queue.broker())
    }

    async fn conclude(
        &self,
        call: &mut Call<Sent>,
        began: Instant,
        retries_left: u32,
    ) -> Result<Vec<Receipt>, Error> {
        let Sender { client, settings, .. } = &*self.sender;
        // A broker that hangs may use only half of the time, if another could use the rest.
        let mut deadline = self.deadline();
        if retries_left > 0 && self.can_move(true) {
            deadline -= deadline.saturating_duration_since(began) / 2;
        }
        let sent = call.until(deadline).await.map_err(Error::of_write)?;
        let response = sent.header().map_err(|error| Error::of_write(error.into()))?;
        let now = Instant::now();
        if now - began > settings.slow_after {
            self.sender.rotation.lock().note_slowness(self.queue.broker(), now - began, now);
        }
        let receipts = self.parcel.receipts(&response, &self.queue);
        let tracer = client.tracer.as_ref().filter(|_| response.trace_on != Some(false));
        let sent = self.parcel.messages.iter().zip(&receipts);
        for (message, receipt) in sent.filter(|_| self.sender.is_observed) {
            for hook in &client.send_hooks {
                shield(|| hook.after_send(message, Ok(receipt)));
            }
            if let Some(tracer) = tracer {
                let group = client.namespace.strip(&self.sender.group);
                tracer.sent(&group, message, receipt, call.link().address(), now - self.started);
            }
        }
        Ok(receipts)
    }

    /// Avoids the broker, and refreshes the route, which may name a new master.
    fn note_failure(&self) {
        self.sender.rotation.lock().note_failure(self.queue.broker(), Instant::now());
        let (client, queue) = (self.sender.client.clone(), self.queue.clone());
        tokio::spawn(async move { client.routes.refresh(queue.topic()).await });
    }

    /// Prepares the next attempt, and returns whether there is to be one.
    async fn recover(&mut self, retries_left: u32) -> bool {
        self.note_failure();
        if retries_left == 0 {
            return false;
        }
        let Sender { client, settings, rotation, .. } = &*self.sender;
        if !self.can_move(self.is_in_doubt) {
            let pause = PAUSE_MIN.saturating_mul(1 << (settings.retries - retries_left).min(16));
            let resume = Instant::now() + pause.min(PAUSE_MAX);
            if resume >= self.deadline() {
                return false;
            }
            sleep_until(resume).await;
        }
        if let Some(route) = client.routes.cached(self.queue.topic()) {
            self.route = route;
        }
        let now = Instant::now();
        if self.can_move(self.is_in_doubt) {
            let next =
                rotation.lock().next(&self.route.writable, None, Some(self.queue.broker()), now);
            self.queue = next.unwrap_or(&self.queue).clone();
        }
        now < self.deadline()
    }
}

/// Whether another broker, or the same one a moment later, could answer otherwise.
fn is_worth_retrying(error: &Error) -> bool {
    match error.broker_code() {
        // The message is written, so a retry would surely double it.
        Some(response::FLUSH_DISK_TIMEOUT..=response::FLUSH_REPLICA_TIMEOUT) => false,
        // The route may be stale: the broker is read-only now, or has lost the topic.
        Some(response::NO_PERMISSION | response::TOPIC_NOT_EXIST) => true,
        _ => matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown),
    }
}
