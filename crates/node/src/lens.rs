//! All that the doctor, journeys and metrics may see of a node. Nothing here changes it, and
//! nothing lends out its lock.

use std::collections::BTreeMap;
use std::sync::Arc;

use apogee_broker::members::Members;
use apogee_broker::{Broker, Now, Settings, Unclaimed, View};
use apogee_protocol::body::Route;
use apogee_protocol::cluster::GroupStatus;
use apogee_protocol::insight::Finding;
use apogee_store::{Millis, Position, ReadError, Store};

use crate::gaps::Gaps;
use crate::metrics::{Metrics, Status};
use crate::{Caller, Error, HealthNotes, Node, OwnedMessage, PeerHealth};

#[derive(Clone, Copy)]
pub struct Lens<'a>(pub(crate) &'a Node);

impl<'a> From<&'a Arc<Node>> for Lens<'a> {
    fn from(node: &'a Arc<Node>) -> Self {
        Self(node)
    }
}

/// The state and the store.
impl<'a> Lens<'a> {
    /// With what is not yet committed. Whatever walks it belongs in [`study`](Self::study).
    pub fn view(self) -> View {
        self.0.inspect(Broker::view)
    }

    /// Only a leader has one.
    pub async fn committed_view(self) -> Result<View, Error> {
        self.0.decide(|broker, _| Ok(broker.view()))?.await
    }

    pub async fn study<T: Send + 'static>(
        self,
        work: impl FnOnce(&View, &Store) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.0.study(work).await
    }

    /// Runs on another thread, and again if it met damage that has been mended.
    pub async fn read<T: Send + 'static>(
        self,
        caller: &Caller,
        work: impl FnMut(&Store) -> Result<T, ReadError> + Send + 'static,
    ) -> Result<T, Error> {
        self.0.read_slowly(Some(caller), work).await
    }

    pub async fn message_if_kept(
        self,
        caller: &Caller,
        position: Position,
    ) -> Result<Option<OwnedMessage>, Error> {
        self.0.message_if_kept(Some(caller), position).await
    }

    /// For its figures. Reads go through [`read`](Self::read).
    pub fn store(self) -> &'a Store {
        &self.0.store
    }
}

/// Who is connected, which no view knows.
impl Lens<'_> {
    pub fn consumers(self) -> Members<Arc<Caller>> {
        self.0.all_consumers()
    }

    pub fn producers(self) -> Members<Arc<Caller>> {
        self.0.all_producers()
    }

    pub fn unclaimed_in(self, group: &str) -> Vec<Unclaimed> {
        let now = self.now();
        self.0.inspect(|broker| broker.unclaimed(group, now))
    }

    /// By group, the messages that wait for members who have gone.
    pub async fn unclaimed(self) -> BTreeMap<String, Vec<Unclaimed>> {
        let (node, now, mut unclaimed) = (self.0, self.now(), BTreeMap::new());
        let mut divided = node.inspect(|broker| broker.next_divided(None));
        while let Some(names @ (group, _)) = &divided {
            if !unclaimed.contains_key(group) {
                unclaimed.insert(group.clone(), node.inspect(|it| it.unclaimed(group, now)));
            }
            divided = node.inspect(|broker| broker.next_divided(Some(names)));
            tokio::task::coop::consume_budget().await;
        }
        unclaimed
    }
}

/// The node itself.
impl<'a> Lens<'a> {
    pub fn settings(self) -> &'a Settings {
        self.0.settings()
    }

    pub fn now(self) -> Now {
        self.0.now()
    }

    /// The time so far of the two things that only one thread can do: to decide, and to write.
    pub fn ordering_time(self) -> [std::time::Duration; 2] {
        [self.0.core.lock().held, self.0.store.writing_time()]
    }

    pub fn retention_millis(self) -> Millis {
        self.0.retention_millis()
    }

    pub fn metrics(self) -> &'a Metrics {
        self.0.metrics()
    }

    pub async fn status(self) -> Result<Status, Error> {
        self.0.status().await
    }

    pub fn health(self) -> HealthNotes {
        self.0.healing.notes.lock().clone()
    }

    pub fn holds_expiry(self) -> bool {
        self.0.holds_expiry()
    }

    /// `None` on a node that has no archive.
    pub fn archive_health(self) -> Option<crate::ArchiveHealth> {
        self.0.archive_health()
    }

    pub fn is_disk_full(self) -> bool {
        self.0.is_disk_full()
    }

    pub fn access(self) -> &'a crate::access::Access {
        self.0.access()
    }

    pub fn gaps(self) -> &'a Gaps {
        &self.0.config.gaps
    }

    /// What the last examination found.
    pub fn findings(self) -> Arc<[Finding]> {
        self.0.findings()
    }
}

/// Its replicas and name servers.
impl<'a> Lens<'a> {
    pub fn is_leader(self) -> bool {
        self.0.is_leader()
    }

    /// `None` on a node without replicas.
    pub fn replicas(self) -> Option<GroupStatus> {
        self.0.replicas()
    }

    /// The same.
    pub fn node_id(self) -> Option<u16> {
        self.0.config.replica.as_ref().map(|door| door.node_id())
    }

    /// Of the members that this one speaks for: all if it leads, or if none does.
    pub async fn peer_health(self) -> Vec<(u16, PeerHealth)> {
        self.0.peer_health().await
    }

    pub fn cluster_health(self) -> crate::ClusterHealth {
        self.0.cluster_health()
    }

    /// What clients are told to dial.
    pub fn address(self) -> &'a str {
        &self.0.config.registration.address
    }

    pub async fn route(self, topic: &str) -> Option<Route> {
        self.0.route_of(topic).await
    }

    /// The topics that clients keep asking this node's name server for in vain.
    pub fn missed_topics(self) -> Vec<String> {
        let name_server = self.0.config.registration.local.as_ref();
        name_server.map(|name_server| name_server.misses.persistent()).unwrap_or_default()
    }
}
