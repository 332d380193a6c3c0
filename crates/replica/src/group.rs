//! A running member of a group.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use apogee_protocol::cluster::{GroupStatus, MemberStatus};
use apogee_store::{Live, Position, Store, StoreError, Term, encode_cbor};
use openraft::SnapshotPolicy;
use openraft::async_runtime::watch::WatchReceiver;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::applier::Applier;
use crate::entry::Raft;
use crate::flusher::{self, Flusher};
use crate::history::History;
use crate::identity::{Ballot, Identity};
use crate::link::Link;
use crate::recent::Recent;
use crate::roster::{Anchor, BatchId, MemberId};
use crate::steward::{Errand, Order};
use crate::storage::Storage;
use crate::survey::Survey;
use crate::wire::{Answer, Call, FIRST_LEVEL, Relayed, Request, Status};
use crate::{
    Config, Door, GroupError, Machine, NodeId, Opened, Stream, handshake, lookout, steward,
};

const ORDERS_WAITING_MAX: usize = 16;
const CURRENT_FOR: Duration = Duration::from_secs(2);
const RELAY_TIMEOUT: Duration = Duration::from_secs(3);

/// The member that is in a tenure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    pub node: NodeId,
    pub term: u64,
    pub broker_address: String,
}

pub struct Group {
    pub(crate) shared: Arc<Shared>,
    pub(crate) raft: Raft,
    pub(crate) door: Arc<Door>,
    pub(crate) leader: watch::Sender<Option<Leader>>,
    errands: mpsc::Sender<Errand>,
}

/// What openraft's tasks and ours have in common. No lock but those that are asynchronous is held
/// while another is taken.
pub(crate) struct Shared {
    pub config: Arc<Config>,
    /// As at the start: the vote has moved on since.
    pub identity: Identity,
    pub store: Arc<Store>,
    pub machine: Arc<dyn Machine>,
    pub survey: Arc<Survey>,
    pub history: Mutex<History>,
    /// Held while a leader's call is served: shared by appends, and alone for a copy.
    pub leader_calls: tokio::sync::RwLock<()>,
    pub flusher: Flusher,
    pub applier: tokio::sync::Mutex<Applier>,
    /// The uncommitted batches that were made here, each with its end.
    pub own_batches: Mutex<VecDeque<(BatchId, Position)>>,
    pub recent: Mutex<Recent>,
    pub contacts: Mutex<Contacts>,
    pub tenure_changed: Notify,
    pub stopping: CancellationToken,
    pub tasks: TaskTracker,
    /// Last, so that a stop can wait until openraft's tasks have let go of the disk.
    _alive: TaskTrackerToken,
}

#[derive(Default)]
pub(crate) struct Contacts {
    pub tenure: Option<Term>,
    /// As it is on the disk.
    pub vote: Ballot,
    /// Whom this member has last asked to take over, and as which leader.
    pub heir: Option<(MemberId, Ballot)>,
    /// A write waits for room on the disk.
    pub is_stuck: bool,
    /// When the write began that consensus is waiting for.
    pub writing_since: Option<Instant>,
    /// When the leader, be it this member or another, last said that a write holds it up.
    pub held_up: Option<Instant>,
    pub is_full: bool,
    pub is_leaving: bool,
    /// The group has gone on without this node.
    pub is_removed: bool,
    /// Who last called as leader or got this member's vote, and when.
    pub leader: Option<(NodeId, Instant)>,
    /// When this member last had all that its leader had committed.
    pub current: Option<Instant>,
    /// When each member last accepted this one as its leader.
    pub answers: BTreeMap<MemberId, Instant>,
}

impl Shared {
    pub fn address_of(&self, node: NodeId) -> Option<String> {
        let in_roster =
            || Some(self.history.lock().roster().lives_of(node).next()?.1.address.clone());
        self.config.peers.get(&node).cloned().or_else(in_roster)
    }

    pub fn note_tenure(&self, tenure: Option<Term>) {
        self.contacts.lock().tenure = tenure;
        self.tenure_changed.notify_one();
    }

    pub fn note_leader(&self, node: NodeId) {
        self.contacts.lock().leader = Some((node, Instant::now()));
    }

    pub fn note_answer(&self, member: MemberId) {
        self.contacts.lock().answers.insert(member, Instant::now());
    }
}

impl Group {
    /// The machine has the state of the store's checkpoint.
    pub async fn start(
        door: Arc<Door>,
        Opened { store, identity, history, end_index, .. }: Opened,
        machine: Arc<dyn Machine>,
    ) -> Result<Arc<Self>, GroupError> {
        let tasks = TaskTracker::new();
        let shared = Arc::new(Shared {
            config: door.config.clone(),
            survey: door.survey.clone(),
            identity,
            store,
            machine,
            history: Mutex::new(history),
            leader_calls: Default::default(),
            applier: Applier::at(end_index).into(),
            own_batches: Mutex::default(),
            recent: Mutex::default(),
            flusher: Flusher::default(),
            contacts: Mutex::new(Contacts { vote: identity.vote, ..Contacts::default() }),
            tenure_changed: Notify::new(),
            stopping: CancellationToken::new(),
            _alive: tasks.token(),
            tasks,
        });
        let committed = shared.store.committed_index();
        shared.applier.lock().await.follow_to(&shared, committed).await?;

        let storage = Storage(shared.clone());
        let raft = Raft::new(
            identity.member,
            consensus_settings(),
            storage.clone(),
            storage.clone(),
            storage,
        );
        let raft = raft.await.map_err(|error| GroupError::Halted(error.to_string()))?;
        let (errands, inbox) = mpsc::channel(ORDERS_WAITING_MAX);
        let group =
            Arc::new(Self { shared, raft, door, leader: watch::Sender::new(None), errands });
        let _ = group.door.group.set(Arc::downgrade(&group));
        group.spawn(lookout::run(group.clone()));
        group.spawn(flusher::run(group.shared.clone()));
        group.shared.tasks.spawn(steward::run(group.clone(), inbox));
        Ok(group)
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.shared.tasks.spawn(self.shared.stopping.clone().run_until_cancelled_owned(task));
    }

    /// Leaves the machine a follower. The result resolves once nothing here holds the disk.
    pub async fn stop(&self) -> TaskTracker {
        self.shared.stopping.cancel();
        let _ = self.raft.shutdown().await;
        if let Err(error) = self.shared.applier.lock().await.step_down(&self.shared).await {
            self.shared.machine.failed(error);
        }
        self.shared.survey.cover(BTreeMap::new());
        self.leader.send_replace(None);
        self.shared.tasks.close();
        self.shared.tasks.clone()
    }

    pub fn node_id(&self) -> NodeId {
        self.shared.config.node_id
    }

    pub fn leader(&self) -> watch::Receiver<Option<Leader>> {
        self.leader.subscribe()
    }

    /// Whether this follower had all that was committed a moment ago.
    pub fn is_current(&self) -> bool {
        self.shared.contacts.lock().current.is_some_and(|time| time.elapsed() < CURRENT_FOR)
    }

    /// Whether it has, since its start, had all that a leader had committed.
    pub fn was_current(&self) -> bool {
        self.shared.contacts.lock().current.is_some()
    }

    /// False for a replica that started blank, until it first has what its group has, and for one
    /// that was removed.
    pub fn has_caught_up(&self) -> bool {
        let votes = || self.shared.history.lock().roster().votes(self.shared.identity.member);
        (self.was_current() || votes()) && !self.is_removed()
    }

    pub fn can_reach(&self, node: NodeId) -> bool {
        self.shared.survey.status_of(node).is_some()
    }

    pub fn is_leaving(&self) -> bool {
        self.shared.contacts.lock().is_leaving
    }

    pub fn is_removed(&self) -> bool {
        self.shared.contacts.lock().is_removed
    }

    /// Whether it can append nothing, for lack of room.
    pub fn is_stuck(&self) -> bool {
        self.shared.contacts.lock().is_stuck
    }

    /// A member with too little room for sends leads only if no other has more.
    pub fn set_full(&self, is_full: bool) {
        self.shared.contacts.lock().is_full = is_full;
    }

    /// Tells the others to send no clients here, and to choose another leader.
    pub fn begin_leaving(&self) {
        self.shared.contacts.lock().is_leaving = true;
        self.shared.tenure_changed.notify_one();
    }

    /// What has not expired, as the leader has committed it. This is how a member that is stuck
    /// learns what it can free. It cannot be elected before its own log says the same.
    pub async fn leaders_live(&self) -> Option<Live> {
        let peers = self.peers().into_iter().filter(|peer| peer.leads && peer.format > FIRST_LEVEL);
        let leader = peers.max_by_key(|peer| peer.term)?.member?;
        match Link::new(self.shared.clone(), leader).call(Call::Unexpired, &[]).await {
            Ok(Answer::Unexpired(unexpired)) => Some(unexpired.into()),
            _ => None,
        }
    }

    /// This member's vote, and whether consensus has it as the leader.
    pub(crate) fn election(&self) -> (Ballot, bool) {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        (metrics.vote.into(), metrics.state.is_leader())
    }

    /// Only the leader takes orders.
    pub async fn order(&self, order: Order) -> Result<(), GroupError> {
        let (done, outcome) = oneshot::channel();
        let busy = |_| GroupError::Declined("too many changes to the group are waiting".into());
        self.errands.try_send((order, done)).map_err(busy)?;
        outcome.await.unwrap_or(Err(GroupError::NotLeader))
    }

    /// What a checkpoint at this position, the committed end of a batch, is to say of consensus.
    /// It reads the log. `None` before the first roster, in a log that a single node began.
    pub fn anchor(&self, position: Position) -> Result<Option<Vec<u8>>, StoreError> {
        let index = self.shared.store.index_before(position)?;
        let history = self.shared.history.lock();
        let known = history.id(index).zip(history.roster_at(index));
        Ok(known.map(|(last, roster)| encode_cbor(&Anchor { last, roster: roster.clone() })))
    }

    /// A connection on which another member serves one of our clients.
    pub async fn relay(&self, node: NodeId, client: Relayed) -> io::Result<Stream> {
        let address = self.shared.address_of(node).ok_or(io::ErrorKind::NotFound)?;
        let mut line = handshake::dial(&self.shared.config, &address).await?;
        let request = Request::Relay { group: self.shared.identity.group, client };
        timeout(RELAY_TIMEOUT, line.call(&request, &[])).await??;
        Ok(line.into_stream())
    }

    pub fn status(&self) -> GroupStatus {
        let own = self.door.status.borrow().clone().unwrap_or_default();
        let mut heard = self.acquaintances();
        heard.push(own.clone());
        let longest = heard.iter().map(|status| status.end).max().unwrap_or(0);
        let roster = self.shared.history.lock().roster();
        let members = roster.nodes().into_iter().map(|node| {
            let status = heard.iter().find(|status| status.node == node);
            let format_level = status.map(|status| status.format);
            let status = status.filter(|status| self.shared.check_format(status.format).is_ok());
            // A node on a new disk does not have the vote of its old one.
            let is_current = |id| status.is_none_or(|status| status.member == Some(id));
            let votes = roster.lives_of(node).any(|(id, _)| is_current(id) && roster.votes(id));
            MemberStatus {
                node_id: node,
                peer_address: self.shared.address_of(node).unwrap_or_default(),
                broker_address: status.map(|status| status.broker_address.clone()),
                votes,
                is_joining: !votes && roster.lives_of(node).any(|(_, member)| member.is_to_vote),
                is_reachable: status.is_some(),
                lag_bytes: status.map(|status| longest - status.end),
                format_level,
                holds_format: status.is_some_and(|status| status.holds_format),
                is_full: status.is_some_and(|status| status.is_full || status.is_stuck),
                is_leaving: status.is_some_and(|status| status.is_leaving),
            }
        });
        let leader = self.leader.borrow().as_ref().map(|leader| leader.node);
        GroupStatus {
            node_id: own.node,
            term: own.term,
            leader,
            members: members.collect(),
            format_level: Some(self.shared.machine.format_level()),
            is_removed: self.is_removed(),
        }
    }

    /// Those of this group that have answered just now, and can read its log.
    pub(crate) fn peers(&self) -> Vec<Status> {
        let mut statuses = self.acquaintances();
        statuses.retain(|status| self.shared.check_format(status.format).is_ok());
        statuses
    }

    /// With those that are too old, which may not have got as far as joining.
    fn acquaintances(&self) -> Vec<Status> {
        let mut statuses = self.shared.survey.statuses();
        statuses.retain(|status| match status.group {
            Some(group) => group == self.shared.identity.group,
            None => self.shared.check_format(status.format).is_err(),
        });
        statuses
    }
}

fn consensus_settings() -> Arc<openraft::Config> {
    Arc::new(openraft::Config {
        heartbeat_interval: 150,
        // A follower stands once its leader has been silent for a lease and then this long.
        election_timeout_min: lookout::LEASE.as_millis() as u64 * 3 / 4,
        election_timeout_max: lookout::LEASE.as_millis() as u64,
        enable_pre_vote: Some(true),
        // A leader that restarts would otherwise stand at once, and depose its successor.
        enable_leader_restore: Some(false),
        // With asynchronous flush, a power cut may take from a follower what it had confirmed.
        allow_log_reversion: Some(true),
        max_payload_entries: 4096,
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Default::default()
    })
}
