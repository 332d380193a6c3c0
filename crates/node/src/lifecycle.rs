//! Starting and stopping a node.

use std::sync::Arc;
use std::time::Duration;

use apogee_broker::{Broker, Settings, State};
use apogee_store::disk::Disk;
use apogee_store::{LogId, Options, Store};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::access::Access;
use crate::local_log::LocalLog;
use crate::node::Core;
use crate::reading::off_the_loop;
use crate::registration::Registrar;
use crate::watermark::Watermark;
use crate::{Clock, Error, Flush, Node, Registration, tasks};

#[derive(Clone)]
pub struct Config {
    pub broker: Settings,
    pub store: Options,
    pub flush: Flush,
    /// How long a message is kept, unless its topic says otherwise.
    pub retention: Duration,
    /// Past this size the oldest messages expire early.
    pub retention_bytes: Option<u64>,
    pub registration: Registration,
    pub access: Arc<Access>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            broker: Settings::default(),
            store: Options::new(LogId(fastrand::u128(..))),
            flush: Flush::Sync,
            retention: Duration::from_secs(72 * 3600),
            retention_bytes: None,
            registration: Registration::default(),
            access: Arc::default(),
        }
    }
}

impl Node {
    /// Recovers the log, and returns once it takes writes.
    pub async fn start(
        mut config: Config,
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
    ) -> Result<Arc<Self>, Error> {
        // Space is freed a segment at a time, and a few segments behind the checkpoints.
        let share_of_limit = config.retention_bytes.map_or(u64::MAX, |bytes| bytes / 16);
        config.store.segment_bytes = config.store.segment_bytes.min(share_of_limit);
        config.store.syncs_often = config.flush == Flush::Sync;
        let options = config.store.clone();
        let (store, state) = off_the_loop(disk.blocks(), move || {
            let mut state = State::default();
            Ok((Store::open(disk, options, &mut state)?, state))
        })
        .await?;
        let watermark = Arc::new(Watermark::default());
        watermark.advance(store.end());
        let broker = Broker::new(config.broker.clone(), state, store.end());
        let registrar = Registrar::new(&config, clock.time());
        registrar.register_locally(&broker, broker.topics());
        let node = Arc::new(Self {
            appended: broker.appended().into(),
            core: Mutex::new(Core {
                broker,
                waiters: Default::default(),
                is_writer_called: true,
                is_closed: false,
            }),
            clients: Mutex::default(),
            store: Arc::new(store),
            watermark,
            writer: Default::default(),
            alarm: Default::default(),
            doctor: Default::default(),
            registrar,
            metrics: Arc::default(),
            clock,
            started: Instant::now(),
            stopping: Default::default(),
            tasks: Default::default(),
            writer_task: Default::default(),
            config,
        });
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
        tasks::spawn_all(&node);
        Ok(node)
    }

    /// Waits, for a short while at most, until the name servers that are up have all routes.
    pub async fn registered(&self) {
        self.registrar.settled().await;
    }

    /// Resolves if the node can no longer write, or is being stopped.
    pub async fn halted(&self) {
        self.stopping.cancelled().await;
    }

    /// The first step of a stop: leaves the name servers, and sends held pulls away. Requests in
    /// flight are still served.
    pub async fn withdraw(&self) {
        self.stopping.cancel();
        self.core.lock().waiters.close();
        self.tasks.wait().await;
    }

    /// Writes what is decided and a checkpoint. Returns the failure that halted the node, if any.
    pub async fn stop(&self) -> Result<(), Error> {
        self.withdraw().await;
        if let Some(failure) = self.watermark.reason_closed() {
            self.writer_task.wait().await;
            return Err(failure);
        }
        let snapshot = self.with_core(|core, _| {
            core.broker.log_offsets();
            core.is_closed = true;
            Ok((core.broker.appended(), core.broker.snapshot()))
        });
        self.close_core();
        self.writer_task.wait().await;
        let (position, state) = snapshot?;
        self.save_checkpoint(position, state).await
    }

    pub(crate) fn close_core(&self) {
        let mut core = self.core.lock();
        core.is_closed = true;
        core.waiters.close();
        self.writer.notify_one();
    }
}
