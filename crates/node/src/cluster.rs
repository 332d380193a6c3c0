//! Several brokers as one cluster. One of them, the *keeper*, holds the cluster's log in its own, and
//! the other members follow it. A broker that sees no other has none of this.

mod answers;
mod children;
mod crossing;
mod decrees;
mod following;
mod gate;
mod joining;
mod keeping;
mod lateness;
mod listening;
mod peers;
mod recalls;
mod retiring;
mod seal;
mod shifting;
mod sight;
mod values;
mod widening;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use apogee_broker::{Broker, Charter};
pub use decrees::group_config;
pub(crate) use following::lead;
use gate::Gate;
use keeping::Follower;
use parking_lot::Mutex;
use peers::Peers;
use sight::Sight;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::{Config, Error, Node};

/// A member asks its keeper far more often than this.
const SILENCE_MAX: Duration = Duration::from_secs(15);

pub(crate) struct Cluster {
    gate: Gate,
    peers: Peers,
    /// `None` until the name servers have been asked.
    sight: watch::Sender<Option<Arc<Sight>>>,
    /// Asks for the next look at the name servers.
    look: Notify,
    /// This broker's copy of the cluster's log has grown.
    grown: watch::Sender<()>,
    /// What the keeper has heard from each member.
    followers: watch::Sender<BTreeMap<String, Follower>>,
    notes: Mutex<Notes>,
    crossings: crossing::Crossings,
    inquiries: listening::Inquiries,
}

/// Of a leader's tenure.
struct Notes {
    since: Instant,
    /// Since when the keeper cannot be followed, and why.
    trouble: Option<(Instant, String)>,
    /// What a retirement waits for.
    waiting_for: Option<String>,
    /// The brokers whose clocks have been reported.
    fast_clocks: BTreeSet<String>,
}

/// What a broker finds wrong with its cluster.
#[derive(Default)]
pub struct ClusterHealth {
    /// With the address that each last had.
    pub down: Vec<(String, String)>,
    /// The members that are registered, and do not ask this keeper for changes.
    pub silent: Vec<String>,
    /// Why this broker gets no changes from a keeper that is registered.
    pub cut_off: Option<String>,
}

impl Default for Notes {
    fn default() -> Self {
        Self {
            since: Instant::now(),
            trouble: None,
            waiting_for: None,
            fast_clocks: BTreeSet::new(),
        }
    }
}

impl Cluster {
    pub fn new(config: &Config, broker: &Broker) -> Self {
        let may_join = config.replica.is_none() && !config.registration.remote.is_empty();
        let may_be_behind = broker.charter().is_some() || may_join;
        Self {
            gate: Gate::new(has_name_servers(config).then_some(broker), may_be_behind),
            peers: Peers::default(),
            sight: watch::Sender::new(None),
            look: Notify::new(),
            grown: watch::Sender::new(()),
            followers: watch::Sender::default(),
            notes: Mutex::default(),
            crossings: Default::default(),
            inquiries: Default::default(),
        }
    }

    fn sight(&self) -> Arc<Sight> {
        self.sight.borrow().clone().unwrap_or_default()
    }
}

fn has_name_servers(config: &Config) -> bool {
    config.registration.local.is_some() || !config.registration.remote.is_empty()
}

pub(crate) fn spawn(node: &Arc<Node>) {
    if has_name_servers(&node.config) {
        let stopping = || node.stopping.clone();
        node.tasks.spawn(stopping().run_until_cancelled_owned(sight::run(node.clone())));
        node.tasks
            .spawn(stopping().run_until_cancelled_owned(gate::open_for_follower(node.clone())));
    }
}

impl Node {
    fn charter(&self) -> Option<Charter> {
        self.inspect(|broker| broker.charter().cloned())
    }

    /// What others are told has to be committed.
    async fn committed_charter(&self) -> Result<Option<Charter>, Error> {
        self.decide(|broker, _| Ok(broker.charter().cloned()))?.await
    }

    fn name(&self) -> &String {
        &self.settings().broker_name
    }

    pub(crate) fn cluster_health(&self) -> ClusterHealth {
        let (sight, notes) = (self.cluster.sight(), || self.cluster.notes.lock());
        let roll =
            self.inspect(|broker| broker.roll()).or_else(|| sight.roll.clone().map(Arc::new));
        let Some(roll) = roll.filter(|_| !self.registrar.is_retired()) else {
            return ClusterHealth::default();
        };
        let down = roll.expected().filter(|(name, _)| sight.absent.contains(*name));
        let since = notes().since;
        let is_silent = |name: &&String| {
            let heard = self.cluster.followers.borrow().get(*name).map_or(since, |it| it.heard);
            roll.keeper == *self.name() && *name != self.name() && heard.elapsed() >= SILENCE_MAX
        };
        let silent =
            roll.followers().filter(|name| !sight.absent.contains(*name)).filter(is_silent);
        let trouble = notes().trouble.clone().filter(|(since, _)| since.elapsed() >= SILENCE_MAX);
        ClusterHealth {
            down: down.map(|(name, seat)| (name.clone(), seat.address.clone())).collect(),
            silent: silent.cloned().collect(),
            cut_off: trouble.filter(|_| !sight.absent.contains(&roll.keeper)).map(|(_, why)| why),
        }
    }
}
