//! Watches the group: says who leads, and calls an election when a majority misses a leader.
//!
//! openraft 0.9 has no pre-vote, so its own timer would let one member with a bad link depose a
//! sound leader again and again. Who wins an election is still its business alone.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use apogee_store::StoreError;
use tokio::time::{Instant, sleep};

use crate::group::Leader;
use crate::roster::{Roster, node_of};
use crate::wire::Status;
use crate::{Group, NodeId};

/// A follower grants no vote for this long after its leader's last word.
pub const LEASE: Duration = Duration::from_millis(700);
/// How long a leader may be silent whose connection still stands.
const SILENCE_MAX: Duration = Duration::from_millis(1400);
/// How long a leader goes on without word from a majority.
const QUORUM_SILENCE_MAX: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(50);
const FLOOR_INTERVAL: Duration = Duration::from_millis(500);
const ASYNC_SYNC_INTERVAL: Duration = Duration::from_millis(500);

pub async fn run(group: Arc<Group>) {
    let mut lookout = Lookout {
        group: &group,
        next_candidacy: None,
        floor_reported: Instant::now(),
        strangers: BTreeSet::new(),
    };
    loop {
        if let Err(error) = &group.raft.metrics().borrow().running_state {
            // A cancelled task may run once more, and then sees the end that a stop has asked for.
            if !group.shared.stopping.is_cancelled() {
                tracing::error!(%error, "consensus has stopped");
                group.shared.machine.failed(StoreError::Halted);
            }
            return;
        }
        lookout.look().await;
        lookout.report_floor().await;
        tokio::select! {
            () = sleep(TICK) => {}
            () = group.shared.survey.news() => {}
            () = group.shared.tenure_changed.notified() => {}
        }
    }
}

/// For asynchronous flush.
pub async fn keep_syncing(group: Arc<Group>) {
    loop {
        sleep(ASYNC_SYNC_INTERVAL).await;
        if let Err(error) = group.shared.sync().await {
            return group.shared.machine.failed(error);
        }
    }
}

impl Group {
    /// Whether a majority has lately accepted this member as its leader.
    pub(crate) fn has_quorum(&self, roster: &Roster) -> bool {
        let contacts = self.shared.contacts.lock();
        roster.is_quorum(|member| {
            member == self.shared.identity.member
                || contacts.answers.get(&member).is_some_and(|at| at.elapsed() < QUORUM_SILENCE_MAX)
        })
    }
}

struct Lookout<'a> {
    group: &'a Group,
    next_candidacy: Option<Instant>,
    floor_reported: Instant,
    /// Peers of another group, each reported once.
    strangers: BTreeSet<NodeId>,
}

impl Lookout<'_> {
    async fn look(&mut self) {
        let Group { shared, door, leader, raft, .. } = self.group;
        let roster = shared.history.lock().roster();
        let nodes = roster.nodes().into_iter().chain(shared.config.peers.keys().copied());
        // A removed node stays in --peers until the next start, and need not be missed.
        let is_member = roster.members.contains_key(&shared.identity.member);
        let wanted = nodes.filter(|node| !is_member || roster.lives_of(*node).next().is_some());
        shared
            .survey
            .cover(wanted.filter_map(|node| Some((node, shared.address_of(node)?))).collect());
        self.report_strangers();

        let (own, peers) = (self.own_status(&roster), self.group.peers());
        door.status.send_if_modified(|known| {
            known.replace(own.clone()).is_none_or(|earlier| own.is_news_since(&earlier))
        });
        let leading =
            peers.iter().chain([&own]).filter(|status| status.leads).max_by_key(|it| it.term);
        let leading = leading.map(|status| Leader {
            node: status.node,
            term: status.term,
            broker_address: status.broker_address.clone(),
        });
        leader.send_if_modified(|known| std::mem::replace(known, leading.clone()) != leading);

        let would_vote = |member| {
            let mut voters =
                peers.iter().chain([&own]).filter(|status| status.member == Some(member));
            voters.any(|voter| !voter.has_leader && voter.last <= own.last)
        };
        if own.has_leader || !roster.votes(shared.identity.member) || !roster.is_quorum(would_vote)
        {
            self.next_candidacy = None;
            return;
        }
        // Equally good candidates stand one after the other.
        let rivals = peers.iter().filter(|peer| peer.last == own.last && peer.node < own.node);
        let turn = TICK * 4 * rivals.count() as u32;
        if Instant::now() >= *self.next_candidacy.get_or_insert(Instant::now() + turn) {
            tracing::info!(term = own.term + 1, "standing for election");
            self.next_candidacy = Some(Instant::now() + LEASE + TICK * fastrand::u32(2..8));
            let _ = raft.trigger().elect().await;
        }
    }

    fn own_status(&self, roster: &Roster) -> Status {
        let Group { shared, door, raft, .. } = self.group;
        let (vote, is_elected) = {
            let metrics = raft.server_metrics();
            let metrics = metrics.borrow();
            (metrics.vote, metrics.state.is_leader())
        };
        let (tenure, heard) = {
            let contacts = shared.contacts.lock();
            (contacts.tenure, contacts.leader)
        };
        let hears_leader = heard.is_some_and(|(node, time)| {
            time.elapsed() < if shared.survey.is_broken(node) { LEASE } else { SILENCE_MAX }
        });
        // A slow disk keeps a follower from listening, which is not its leader's fault.
        let is_busy = shared.leader_calls.try_lock().is_err()
            && !shared.survey.is_broken(node_of(vote.leader_id.node_id));
        Status {
            group: Some(shared.identity.group),
            member: Some(shared.identity.member),
            has_past: true,
            term: tenure.map_or(vote.leader_id.term, |term| term.number),
            leads: tenure.is_some(),
            has_leader: if is_elected {
                self.group.has_quorum(roster)
            } else {
                hears_leader || is_busy
            },
            last: shared.history.lock().last(),
            end: shared.store.end(),
            ..door.blank_status()
        }
    }

    /// Who needs a batch that retention has removed gets a snapshot, once openraft knows of that.
    async fn report_floor(&mut self) {
        let Group { shared, raft, .. } = self.group;
        if self.floor_reported.elapsed() >= FLOOR_INTERVAL {
            self.floor_reported = Instant::now();
            let known = raft.data_metrics().borrow().purged.map_or(0, |purged| purged.index + 1);
            let floor = shared.store.floor();
            if floor > known {
                let _ = raft.trigger().snapshot().await;
                let _ = raft.trigger().purge_log(floor - 1).await;
            }
        }
    }

    fn report_strangers(&mut self) {
        let own = self.group.shared.identity.group;
        let statuses = self.group.shared.survey.statuses().into_iter();
        for status in statuses.filter(|status| status.group.is_some_and(|group| group != own)) {
            if self.strangers.insert(status.node) {
                tracing::error!(
                    node = status.node,
                    "a peer holds another group's log, and is refused; empty the data directory of whichever is wrong"
                );
            }
        }
    }
}
