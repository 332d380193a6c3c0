//! A node as a member of a replica group: what consensus does to it, and what others may ask.

mod leaving;
mod standing;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use apogee_broker::{Broker, FORMAT_LEVEL, Role, State};
use apogee_protocol::cluster::GroupStatus;
use apogee_replica::{Door, Group, Machine, Opened, Order, Proposer};
use apogee_store::replication::Batches;
use apogee_store::{Checkpoint, Live, Observer, Position, Replay, StoreError};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::tasks::{self, Cut};
use crate::vouching::RollCalls;
use crate::{Error, Node, stop_step};

/// How long a stop waits for a group that may have no majority.
const LAST_COMMIT_TIMEOUT: Duration = Duration::from_secs(3);
/// A request that was let in a moment before a handover gets this long to be decided.
const LAST_CALL: Duration = Duration::from_millis(20);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Replication {
    /// Taken at a stop, since the group holds the node too.
    group: Mutex<Option<Arc<Group>>>,
    tenure: Mutex<Option<Tenure>>,
    /// A state that is being built to replace the broker's, and how far it reaches.
    second: Mutex<Option<(State, Position)>>,
    /// When routes last gave this member's own address as the master's.
    last_named_master: Mutex<Option<Instant>>,
}

/// The tasks that only a leader has.
struct Tenure {
    over: CancellationToken,
    tasks: TaskTracker,
    roll_calls: RollCalls,
}

impl Replication {
    /// `None` outside a tenure.
    pub fn roll_calls(&self) -> Option<RollCalls> {
        self.tenure.lock().as_ref().map(|tenure| tenure.roll_calls.clone())
    }
}

/// This release would miss, or drop, what a later level has added.
pub(crate) fn check_level(level: u32) -> Result<(), String> {
    match level {
        ..=FORMAT_LEVEL => Ok(()),
        _ => Err(format!("format level {level}; this release reads up to level {FORMAT_LEVEL}")),
    }
}

impl Node {
    /// `None` on a node without replicas.
    pub fn replica_group(&self) -> Option<Arc<Group>> {
        self.replication.group.lock().clone()
    }

    /// `None` on a node without replicas.
    pub fn replicas(&self) -> Option<GroupStatus> {
        self.replica_group().map(|group| group.status())
    }

    /// The level that a release must read to open this node's data.
    pub fn format_level(&self) -> u32 {
        self.inspect(|broker| broker.format_level())
    }

    /// What the store has to keep, as of a committed state. A member that can append nothing would
    /// never hear of an expiry, so it goes by its leader's.
    pub(crate) async fn live_for_reclaim(&self) -> Result<Live, Error> {
        if let Some(group) = self.replica_group().filter(|group| group.is_stuck())
            && let Some(live) = group.leaders_live().await
        {
            return Ok(live);
        }
        self.study_committed(|view| Ok(view.live())).await
    }

    pub async fn order(&self, order: Order) -> Result<(), Error> {
        let alone = || {
            Error::Group(
                "this broker has no replica group; restart it with --node-id and --peers".into(),
            )
        };
        Ok(self.replica_group().ok_or_else(alone)?.order(order).await?)
    }

    pub(crate) async fn join_group(
        self: &Arc<Self>,
        door: Arc<Door>,
        opened: Opened,
    ) -> Result<(), Error> {
        let group = Group::start(door, opened, self.clone()).await?;
        *self.replication.group.lock() = Some(group.clone());
        self.tasks.spawn(standing::run(self.clone(), group));
        Ok(())
    }

    /// Ends with a checkpoint of what is committed.
    pub(crate) async fn leave_group(&self, group: Arc<Group>) -> Result<(), Error> {
        let _ = timeout(LAST_COMMIT_TIMEOUT, self.finish_deciding()).await;
        let released = stop_step("consensus", group.stop()).await;
        let saved = match self.watermark.reason_closed() {
            Some(failure) => Err(failure),
            None => {
                let saved = stop_step("a checkpoint", self.checkpoint()).await;
                saved.and(stop_step("the disk", self.on_store(|it| it.sync().map(drop))).await)
            }
        };
        self.close_core();
        drop((group, self.replication.group.lock().take()));
        let _ = timeout(RELEASE_TIMEOUT, released.wait()).await;
        saved
    }

    fn unknown(&self, what: String) -> StoreError {
        StoreError::Unknown { path: self.store.root().into(), what }
    }

    fn resign(&self) -> Option<crate::Durable<()>> {
        let mut core = self.core.lock();
        (core.broker.role() == Role::Leader).then(|| {
            core.broker.log_offsets();
            core.broker.resign();
            self.is_leader.store(false, Ordering::Release);
            self.writer.notify_one();
            self.watermark.hold((), core.broker.appended())
        })
    }

    /// Decides nothing more, and resolves once no answer is waiting for the group.
    async fn finish_deciding(&self) {
        if let Some((decided, roll_calls)) = self.resign().zip(self.replication.roll_calls()) {
            let _ = decided.await;
            let _ = roll_calls.settled().await;
        }
    }

    /// With no new state, the broker's own is all committed.
    fn become_follower(&self, state: Option<State>, end: Position) {
        let mut core = self.core.lock();
        let is_replaced = state.is_some();
        core.broker.follow_from(state, end);
        if is_replaced {
            self.registrar.renew_locally(&core.broker);
        }
        self.archiving.follow(&core.broker, &self.store);
        self.watermark.advance(end);
        core.waiters.wake_all();
    }
}

impl Machine for Node {
    fn prepare<'a>(&'a self, batches: &'a Batches) -> BoxFuture<'a, ()> {
        Box::pin(self.await_rows(|broker| broker.absent_for(batches.entries().map(|it| it.1))))
    }

    fn follow(&self, batches: &Batches) -> Result<(), StoreError> {
        let Some(end) = batches.end() else { return Ok(()) };
        if let Some((state, reach)) = &mut *self.replication.second.lock() {
            *reach = end;
            let mut entries = batches.entries();
            return entries
                .try_for_each(|(at, entry)| state.replay(at, &entry))
                .map_err(|what| self.unknown(what));
        }
        let followed = {
            let broker = &mut self.core.lock().broker;
            broker.follow(batches.entries(), end).and_then(|()| check_level(broker.format_level()))
        };
        followed.map_err(|what| self.unknown(what))?;
        Observer::committed(self, end);
        Ok(())
    }

    fn lead(self: Arc<Self>, log: Proposer, end: Position) {
        let (over, tasks) = (CancellationToken::new(), TaskTracker::new());
        let (roll_calls, rounds) = RollCalls::new(log.office());
        let tenure = Tenure { over: over.clone(), tasks: tasks.clone(), roll_calls };
        *self.replication.tenure.lock() = Some(tenure);
        {
            let mut core = self.core.lock();
            self.close_gate_for_tenure(&core.broker);
            core.broker.lead(end, self.now());
            core.is_writer_called = true;
            self.appended.store(core.broker.appended(), Ordering::Relaxed);
            self.is_leader.store(true, Ordering::Release);
        }
        tasks.spawn(over.clone().run_until_cancelled_owned(rounds));
        tasks.spawn(over.clone().run_until_cancelled_owned(tasks::write(self.clone(), log)));
        tasks.spawn(over.clone().run_until_cancelled_owned(tasks::lead(self.clone())));
        tasks.close();
    }

    fn make_room(&self, positions: u64) -> BoxFuture<'static, Option<oneshot::Sender<()>>> {
        let (reached, pause) = oneshot::channel();
        self.ask_writer(Cut::Gap { positions, reached });
        pause.map(Result::ok).boxed()
    }

    fn retire(self: Arc<Self>) -> BoxFuture<'static, ()> {
        async move {
            if self.is_leader.swap(false, Ordering::AcqRel) {
                sleep(LAST_CALL).await;
            }
            self.finish_deciding().await;
        }
        .boxed()
    }

    fn step_down(self: Arc<Self>) -> BoxFuture<'static, bool> {
        async move {
            drop(self.resign());
            let tenure = self.replication.tenure.lock().take();
            if let Some(Tenure { over, tasks, .. }) = tenure {
                over.cancel();
                tasks.wait().await;
            }
            self.end_gate_of_tenure();
            self.archiving.end_tenure();
            let (appended, committed) = {
                let mut core = self.core.lock();
                core.cuts.clear();
                self.watermark.end_tenure();
                self.appended.store(0, Ordering::Relaxed);
                (core.broker.appended(), self.watermark.committed())
            };
            if appended <= committed {
                self.become_follower(None, committed);
            }
            appended <= committed
        }
        .boxed()
    }

    fn restore(&self, checkpoint: Option<&Checkpoint>) -> Result<(), StoreError> {
        let mut state = State::default();
        if let Some(checkpoint) = checkpoint {
            state.restore(&checkpoint.state).map_err(|what| self.unknown(what))?;
        }
        *self.replication.second.lock() = Some((state, checkpoint.map_or(0, |it| it.position)));
        Ok(())
    }

    fn recovered(&self) {
        let second = self.replication.second.lock().take();
        if let Some((state, end)) = second {
            self.become_follower(Some(state), end);
        }
    }

    fn is_pristine(&self) -> bool {
        self.inspect(|broker| broker.is_pristine())
    }

    fn live(&self) -> BoxFuture<'static, Option<Live>> {
        let (view, blocks) = (self.decide(|broker, _| Ok(broker.view())), self.store.blocks());
        async move {
            let view = view.ok()?.await.ok()?;
            crate::reading::off_the_loop(blocks, move || Ok(view.live())).await.ok()
        }
        .boxed()
    }

    fn format_level(&self) -> u32 {
        Node::format_level(self)
    }

    fn holds_format(&self) -> bool {
        self.config.holds_format
    }

    fn raise_format(&self, level: u32) {
        let raise = |broker: &mut Broker, _| {
            broker.raise_format(level);
            Ok(())
        };
        if level > self.format_level() && self.decide(raise).is_ok() {
            tracing::info!(
                level,
                "every member reads a higher format level, and the log rises to it"
            );
        }
    }

    fn synced(&self, end: Position, duration: Duration) {
        self.metrics.note_fsync(end, duration);
    }
}
