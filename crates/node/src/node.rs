use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use apogee_broker::{Broker, Event, Now, Refusal, Role, Settings};
use apogee_store::{Millis, Observer, Position, Store, StoreError};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::operations::Clients;
use crate::registration::Registrar;
use crate::tasks::{Alarm, Cut, Notices};
use crate::tenants::Cause;
use crate::trail::ACTOR;
use crate::waiters::Waiters;
use crate::watermark::Watermark;
use crate::{Clock, Config, Durable, Error, Memory};

/// With this much appended and not committed, requests are refused. Sends are slowed long before.
const UNCOMMITTED_BYTES_REFUSED: u64 = 512 << 20;

/// A running broker. Locks are taken in the order `core`, `clients`, the name server's.
pub struct Node {
    pub(crate) config: Config,
    pub(crate) core: Mutex<Core>,
    pub(crate) clients: Mutex<Clients>,
    pub(crate) store: Arc<Store>,
    pub(crate) watermark: Arc<Watermark>,
    /// A copy of the broker's, to be read without its lock.
    pub(crate) appended: AtomicU64,
    /// Likewise.
    pub(crate) is_leader: AtomicBool,
    /// Likewise: whether the format level allows an audit trail.
    pub(crate) keeps_trail: AtomicBool,
    pub(crate) replication: crate::replication::Replication,
    pub(crate) cluster: crate::cluster::Cluster,
    pub(crate) writer: Notify,
    pub(crate) alarm: Alarm,
    pub(crate) notices: Notices,
    pub(crate) studies: tokio::sync::Semaphore,
    pub memory: Memory,
    pub(crate) examiner: Box<dyn crate::Examiner>,
    pub(crate) healing: crate::healing::Healing,
    pub(crate) archiving: crate::archiving::Archiving,
    pub(crate) mark: crate::expiry_hold::Mark,
    pub(crate) polls: crate::operations::Polls,
    pub(crate) registrar: Registrar,
    pub(crate) metrics: Arc<crate::metrics::Metrics>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) started: Instant,
    /// Cancelled when the background tasks are to end, which a failed log also asks for.
    pub(crate) stopping: CancellationToken,
    pub(crate) tasks: TaskTracker,
    /// Work on other threads outlives a caller that is cancelled, and keeps the directory locked.
    pub(crate) store_jobs: TaskTracker,
    pub(crate) writer_task: TaskTracker,
}

/// The one place where things are serial.
pub(crate) struct Core {
    pub broker: Broker,
    pub waiters: Waiters,
    pub subscribers: crate::operations::Subscribers,
    pub cuts: Vec<Cut>,
    /// The writer has been told of the open batch.
    pub is_writer_called: bool,
    /// Nothing more is decided, and the writer ends after the open batch.
    pub is_closed: bool,
    /// For decisions and commits.
    pub held: Duration,
}

impl Node {
    pub fn settings(&self) -> &Settings {
        &self.config.broker
    }

    /// Whether this node decides for its broker. A node without replicas always does.
    #[inline]
    pub fn is_leader(&self) -> bool {
        self.is_leader.load(Ordering::Acquire)
    }

    pub fn now(&self) -> Now {
        self.now_at(self.started.elapsed())
    }

    #[inline]
    fn now_at(&self, uptime: Duration) -> Now {
        Now { time: self.clock.time(), uptime: uptime.as_millis() as Millis }
    }

    /// Resolves when a slow disk has caught up, or is `None` if it is not behind.
    pub fn congestion(&self) -> Option<BoxFuture<'static, ()>> {
        let needed =
            self.appended.load(Ordering::Relaxed).saturating_sub(self.memory.uncommitted_bytes);
        (self.watermark.committed() < needed)
            .then(|| self.watermark.hold((), needed).map(drop).boxed())
    }

    /// Runs an operation under the lock. Its result waits until all that it saw is committed.
    #[inline]
    pub(crate) fn decide<T>(
        &self,
        operation: impl FnOnce(&mut Broker, Now) -> Result<T, Refusal>,
    ) -> Result<Durable<T>, Error> {
        self.with_core(|core, now| {
            if core.broker.appended().saturating_sub(self.watermark.committed())
                > UNCOMMITTED_BYTES_REFUSED
            {
                return Err(Error::Overloaded);
            }
            let value = operation(&mut core.broker, now)?;
            Ok(self.watermark.hold(value, core.broker.appended()))
        })
    }

    /// The same for an operator's change, which a read-only node would forget.
    pub(crate) fn administer<T>(
        &self,
        operation: impl FnOnce(&mut Broker, Now) -> Result<T, Refusal>,
    ) -> Result<Durable<T>, Error> {
        self.settings().check_may_change()?;
        self.decide(operation)
    }

    /// Runs an operation under the lock, for a result that promises nothing about the log.
    #[inline]
    pub(crate) fn with_core<T>(
        &self,
        operation: impl FnOnce(&mut Core, Now) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.with_core_in_any_role(|core, now| match core.broker.role() {
            Role::Leader => operation(core, now),
            Role::Resigned | Role::Follower => Err(Error::NotLeader),
        })
    }

    /// For an operation that logs nothing unless the broker leads.
    #[inline]
    pub(crate) fn with_core_in_any_role<T>(
        &self,
        operation: impl FnOnce(&mut Core, Now) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut core = self.core.lock();
        if core.is_closed {
            return Err(Error::Stopping);
        }
        let before = core.broker.appended();
        let began = self.started.elapsed();
        let now = self.now_at(began);
        core.broker.set_time(now.time);
        let _ = ACTOR.try_with(|actor| core.broker.act_for(actor.clone(), now));
        let result = operation(&mut core, now);
        if let (Some(actor), Err(Error::Refused(refusal))) = (core.broker.stop_acting(), &result) {
            self.note_refusal(actor.user.as_deref(), refusal);
        }
        core.held += self.started.elapsed() - began;
        let after = core.broker.appended();
        if after > before {
            self.appended.store(after, Ordering::Release);
            if !std::mem::replace(&mut core.is_writer_called, true) {
                drop(core);
                self.writer.notify_one();
            }
        }
        result
    }

    pub(crate) fn note_refusal(&self, user: Option<&str>, refusal: &Refusal) {
        if let Some(cause) = Cause::of(refusal) {
            self.access().tenants.of(user).refuse(cause);
        }
    }

    /// Looks at the broker under the lock.
    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&Broker) -> T) -> T {
        look(&self.core.lock().broker)
    }
}

impl Observer for Node {
    /// Routes and queues change before any reply leaves, so a client finds what it was told of.
    fn committed(&self, position: Position) {
        let (mut woken, mut topic_events, mut records) = (Vec::new(), Vec::new(), Vec::new());
        let mut core = self.core.lock();
        let (began, Core { broker, waiters, .. }) = (Instant::now(), &mut *core);
        broker.commit(position, |event| match event {
            Event::Arrived(queue, _) | Event::Released(queue) => waiters.take(queue, &mut woken),
            Event::Recorded(record) => records.push(record),
            Event::Scheduled(due) => self.alarm.advance_to(due),
            Event::TopicChanged(id) | Event::TopicDeleted(id, _) => {
                waiters.wake_topic(id);
                topic_events.push(event);
            }
        });
        topic_events.into_iter().for_each(|event| self.registrar.topic_event(broker, event));
        self.archiving.follow(broker, &self.store);
        self.keeps_trail.store(broker.format_level() >= 2, Ordering::Relaxed);
        core.held += began.elapsed();
        drop(core);
        records.iter().for_each(|record| self.note_recorded(record));
        self.watermark.advance(position);
        woken.iter().for_each(|signal| signal.notify_waiters());
    }

    /// The state is now ahead of a log that cannot follow. Only a restart brings them together.
    fn failed(&self, error: StoreError) {
        self.watermark.close(error.into());
        self.close_core();
        self.stopping.cancel();
    }
}
