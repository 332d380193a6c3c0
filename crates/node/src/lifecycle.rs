//! Starting and stopping a node.

use std::sync::Arc;
use std::time::Duration;

use apogee_broker::{Broker, FORMAT_LEVEL, Settings, State};
use apogee_replica::Door;
use apogee_store::disk::Disk;
use apogee_store::{LogId, Options, Position, Replay, Store, StoreError};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::access::Access;
use crate::local_log::LocalLog;
use crate::node::Core;
use crate::reading::off_the_loop;
use crate::registration::Registrar;
use crate::replication::check_level;
use crate::watermark::Watermark;
use crate::{Clock, Error, Examiner, Flush, Node, Registration, tasks};

const SLOW_STEP: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Config {
    pub broker: Settings,
    pub store: Options,
    pub flush: Flush,
    /// How long a message is kept, unless its topic says otherwise.
    pub retention: Duration,
    /// Past this size the oldest messages expire early.
    pub retention_bytes: Option<u64>,
    pub archive: crate::ArchiveConfig,
    /// Keeps the log at its format level, so that the release before can still open it.
    pub holds_format: bool,
    /// All of the store is read and checked within this time.
    pub scrub_interval: Duration,
    /// What the process may use. A part of it bounds the bytes in flight.
    pub memory_bytes: u64,
    pub registration: Registration,
    pub access: Arc<Access>,
    /// Shared with the rest of the process.
    pub gaps: Arc<crate::gaps::Gaps>,
    /// Makes the node a member of a replica group.
    pub replica: Option<Arc<Door>>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            broker: Settings::default(),
            store: Options::new(LogId(fastrand::u128(..))),
            flush: Flush::Sync,
            retention: Duration::from_secs(72 * 3600),
            retention_bytes: None,
            archive: Default::default(),
            scrub_interval: Duration::from_secs(24 * 3600),
            holds_format: false,
            memory_bytes: crate::memory::limit(),
            registration: Registration::default(),
            access: Arc::default(),
            gaps: Arc::default(),
            replica: None,
        }
    }
}

fn check_state(state: &State, config: &Config, store: &Store) -> Result<(), Error> {
    let unknown = |what| StoreError::Unknown { path: store.root().into(), what };
    check_level(state.format_level()).map_err(unknown)?;
    if config.access.mode() != crate::access::Mode::Off {
        state.check_secrets(&config.broker)?;
    }
    Ok(state.check_name(&config.broker)?)
}

/// A step of a stop, which says what it waits for if that takes long.
pub async fn stop_step<T>(what: &str, step: impl Future<Output = T>) -> T {
    let mut step = std::pin::pin!(step);
    loop {
        match timeout(SLOW_STEP, &mut step).await {
            Ok(outcome) => return outcome,
            Err(_) => tracing::warn!("the stop still waits for {what}"),
        }
    }
}

impl Node {
    /// Recovers the log, and returns once it takes writes or, in a group, takes part.
    pub async fn start(
        mut config: Config,
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        examiner: Box<dyn Examiner>,
    ) -> Result<Arc<Self>, Error> {
        // Space is freed a segment at a time, and a few segments behind the checkpoints.
        let share_of_limit = config.retention_bytes.map_or(u64::MAX, |bytes| bytes / 16);
        config.store.segment_bytes = config.store.segment_bytes.min(share_of_limit);
        config.store.syncs_often = config.flush == Flush::Sync;
        let options = config.store.clone();
        let Some(door) = config.replica.clone() else {
            return Self::start_alone(config, disk, clock, examiner).await;
        };
        let mut opened = door.open::<State>(disk, options).await?;
        let (mut state, store) = (State::default(), opened.store.clone());
        if let Some(checkpoint) = opened.state.take() {
            let unknown = |what| StoreError::Unknown { path: store.root().into(), what };
            state.restore(&checkpoint).map_err(unknown)?;
        }
        check_state(&state, &config, &store)?;
        let end = store.checkpointed();
        let broker = Broker::follower(config.broker.clone(), state, end);
        let node = Self::assemble(config, store, (broker, end), clock, examiner);
        node.read_mark().await?;
        node.check_archive().await?;
        node.join_group(door, opened).await?;
        tasks::spawn_all(&node);
        Ok(node)
    }

    async fn start_alone(
        config: Config,
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
        examiner: Box<dyn Examiner>,
    ) -> Result<Arc<Self>, Error> {
        let options = config.store.clone();
        let (store, state) = off_the_loop(disk.blocks(), move || {
            apogee_replica::refuse_member(&*disk)?;
            let mut state = State::default();
            Ok((Store::open(disk, options, &mut state)?, state))
        })
        .await?;
        check_state(&state, &config, &store)?;
        let end = store.end();
        let mut broker = Broker::new(config.broker.clone(), state, end);
        if !config.holds_format {
            broker.raise_format(FORMAT_LEVEL);
        }
        if config.broker.is_read_only {
            broker.leave_cluster();
        }
        let node = Self::assemble(config, Arc::new(store), (broker, end), clock, examiner);
        node.read_mark().await?;
        node.check_archive().await?;
        let log = LocalLog::start(
            node.store.clone(),
            node.config.flush,
            node.clone(),
            node.metrics.clone(),
        );
        node.writer_task.spawn(tasks::write(node.clone(), log));
        node.writer_task.close();
        // A new log begins with the built-in topics.
        node.decide(|_, _| Ok(()))?.await?;
        node.tasks.spawn(tasks::lead(node.clone()));
        tasks::spawn_all(&node);
        Ok(node)
    }

    fn assemble(
        config: Config,
        store: Arc<Store>,
        (broker, committed): (Broker, Position),
        clock: Arc<dyn Clock>,
        examiner: Box<dyn Examiner>,
    ) -> Arc<Self> {
        let watermark = Arc::new(Watermark::default());
        watermark.advance(committed);
        let registrar = Registrar::new(&config, clock.time());
        registrar.register_locally(&broker, broker.topics());
        let archiving = crate::archiving::Archiving::new(&config, &store);
        archiving.follow(&broker, &store);
        Arc::new(Self {
            archiving,
            is_leader: config.replica.is_none().into(),
            keeps_trail: (broker.format_level() >= 2).into(),
            replication: Default::default(),
            cluster: crate::cluster::Cluster::new(&config, &broker),
            appended: broker.appended().into(),
            core: Mutex::new(Core {
                broker,
                waiters: Default::default(),
                subscribers: Default::default(),
                cuts: Vec::new(),
                is_writer_called: true,
                is_closed: false,
                held: Default::default(),
            }),
            clients: Mutex::default(),
            store,
            watermark,
            writer: Default::default(),
            alarm: Default::default(),
            notices: Default::default(),
            studies: tokio::sync::Semaphore::new(crate::views::STUDIES_MAX),
            memory: crate::Memory::new(config.memory_bytes),
            examiner,
            healing: Default::default(),
            mark: Default::default(),
            polls: Default::default(),
            registrar,
            metrics: Arc::default(),
            clock,
            started: Instant::now(),
            stopping: Default::default(),
            tasks: Default::default(),
            store_jobs: Default::default(),
            writer_task: Default::default(),
            config,
        })
    }

    /// Waits, for a short while at most, until the name servers that are up have all routes.
    pub async fn registered(&self) {
        if self.config.replica.is_none() {
            let _ = self.caught_up().await;
        }
        self.registrar.settled().await;
    }

    /// Why clients should not be sent here now. A full disk is no reason: consumers are served.
    pub fn hindrance(&self) -> Option<&'static str> {
        if self.stopping.is_cancelled() {
            return Some("the node is stopping");
        }
        if self.is_behind() {
            return Some("the broker has yet to catch up with its cluster");
        }
        let (group, status) = (self.replica_group()?, self.replicas()?);
        let is_joining =
            status.members.iter().any(|it| it.node_id == status.node_id && it.is_joining);
        match status.leader {
            _ if group.is_leaving() => Some("the node is stopping"),
            _ if status.is_removed => Some("this node was removed from its replica group"),
            None => Some("the replica group has no leader"),
            Some(leader) if leader == status.node_id => None,
            Some(_) if group.was_current() && !is_joining => None,
            // A rolling restart goes on to the next member, and writes would then wait for this one.
            Some(_) => Some("this replica has yet to catch up"),
        }
    }

    /// Resolves if the node can no longer write, or is being stopped.
    pub async fn halted(&self) {
        self.stopping.cancelled().await;
    }

    /// The first step of a stop: hands over leadership, leaves the name servers, and sends held pulls
    /// away. Requests in flight are still served.
    pub async fn withdraw(&self) {
        if let Some(group) = self.replica_group() {
            self.hand_over(&group).await;
        }
        self.stopping.cancel();
        self.core.lock().waiters.close();
        stop_step("background work", self.tasks.wait()).await;
    }

    /// Writes what is decided and a checkpoint. Returns the failure that halted the node, if any.
    pub async fn stop(&self) -> Result<(), Error> {
        let outcome = self.close().await;
        self.archiving.end_tenure();
        self.config.archive.buckets.close();
        self.store_jobs.close();
        stop_step("reads", self.store_jobs.wait()).await;
        outcome
    }

    async fn close(&self) -> Result<(), Error> {
        self.withdraw().await;
        if let Some(group) = self.replica_group() {
            return self.leave_group(group).await;
        }
        if let Some(failure) = self.watermark.reason_closed() {
            self.writer_task.wait().await;
            return Err(failure);
        }
        self.upload_the_rest().await;
        let view = self.with_core(|core, _| {
            core.broker.log_offsets();
            core.is_closed = true;
            Ok(core.broker.view())
        });
        self.close_core();
        self.writer_task.wait().await;
        let view = view?;
        self.watermark.hold((), view.appended()).await?;
        self.save_checkpoint(view).await.map(drop)
    }

    pub(crate) fn close_core(&self) {
        let mut core = self.core.lock();
        core.is_closed = true;
        core.waiters.close();
        self.writer.notify_one();
    }
}
