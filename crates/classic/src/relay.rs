//! A classic client's connection to a replica. What only the leader can do is passed on to it, so a
//! client may keep its connection, and its route, through a failover.

mod courier;
mod routes;

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use apogee_node::access::Proof;
use apogee_node::{Arrival, Error, Node};
use apogee_protocol::code::{request::*, response};
use apogee_protocol::header::{PullRequest, pull_flag};
use apogee_protocol::{Command, cluster};
use apogee_remoting::{Connection, Reply, Room, Service, Taken};
use apogee_replica::{Leader, Relayed};
pub use courier::Origin;
use courier::{Courier, Job};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
pub use routes::ReplicaRoutes;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::{Failure, burst, guard, offset_queries};

pub struct ReplicaSession {
    shared: Arc<Shared>,
    leader: watch::Receiver<Option<Leader>>,
    /// The connection's own limits bound it.
    jobs: mpsc::UnboundedSender<Job>,
}

struct Shared {
    node: Arc<Node>,
    local: Mutex<Box<dyn Service>>,
    peer: IpAddr,
    /// The client's last, with which each new leader is told of it at once.
    heartbeat: Mutex<Option<Command>>,
    /// Counts the clients that take this member for their master. Consumers also greet members that
    /// they do not. `None` if the client did not choose this member, and is sure to need it.
    users: Option<TaskTracker>,
    use_of_member: OnceLock<Option<TaskTrackerToken>>,
    /// This member leads, and knows of the client.
    is_home: AtomicBool,
    /// Requests that a later one must not overtake.
    waiting: AtomicUsize,
}

impl Shared {
    fn is_used(&self) -> bool {
        self.users.is_none() || self.use_of_member.get().is_some()
    }

    /// Whether the next request is this member's own, in which case that counts as a use.
    #[inline]
    fn serves_here(&self) -> bool {
        let serves = self.node.is_leader()
            && self.is_home.load(Ordering::Acquire)
            && self.waiting.load(Ordering::Acquire) == 0;
        if serves {
            self.note_use();
        }
        serves
    }

    #[inline]
    fn note_use(&self) {
        self.use_of_member.get_or_init(|| self.users.as_ref().map(TaskTracker::token));
    }
}

impl ReplicaSession {
    pub fn new(
        node: Arc<Node>,
        connection: Connection,
        arrival: Arrival,
        users: Option<TaskTracker>,
    ) -> Self {
        let local = guard::broker_session(node.clone(), connection.clone(), arrival);
        let Arrival { peer: address, store_host, is_encrypted, .. } = arrival;
        let origin = Origin::of_socket(connection, Relayed { address, store_host, is_encrypted });
        Self::around(node, Box::new(local), origin, users)
    }

    pub(crate) fn around(
        node: Arc<Node>,
        local: Box<dyn Service>,
        origin: Origin,
        users: Option<TaskTracker>,
    ) -> Self {
        let shared = Arc::new(Shared {
            local: local.into(),
            peer: origin.relayed.address.ip(),
            heartbeat: Mutex::default(),
            users,
            use_of_member: OnceLock::new(),
            is_home: node.is_leader().into(),
            waiting: 0.into(),
            node,
        });
        let (jobs, inbox) = mpsc::unbounded_channel();
        let group = shared.node.replica_group();
        let leader = group.as_ref().map_or_else(|| watch::channel(None).1, |group| group.leader());
        if let Some(group) = group {
            tokio::spawn(Courier::new(shared.clone(), group, origin).run(inbox));
        }
        Self { shared, leader, jobs }
    }

    #[inline]
    fn route(&self, request: Command) -> Reply {
        let Shared { local, heartbeat, .. } = &*self.shared;
        match request.code {
            HEARTBEAT => *heartbeat.lock() = Some(request.clone()),
            UNREGISTER_CLIENT => *heartbeat.lock() = None,
            _ => {}
        }
        if self.shared.serves_here() {
            return local.lock().request(request);
        }
        self.as_follower(request)
    }

    fn as_follower(&self, request: Command) -> Reply {
        let Shared { node, local, .. } = &*self.shared;
        let (has_leader, is_used) = (self.leader.borrow().is_some(), self.shared.is_used());
        match request.code {
            cluster::code::STATUS => local.lock().request(request),
            UNREGISTER_CLIENT => {
                let here = local.lock().request(request.clone());
                if is_used { pass_on(&self.shared, &self.jobs, request) } else { here }
            }
            HEARTBEAT if !is_used => {
                Reply::Now(match node.authenticate(Proof::Classic(&request), self.shared.peer) {
                    Ok(_) => Command::success(),
                    Err(denied) => Failure::new(response::NO_PERMISSION, denied).into(),
                })
            }
            PULL | LITE_PULL | MIN_OFFSET | MAX_OFFSET | SEARCH_OFFSET | VIEW_MESSAGE
            | QUERY_MESSAGE
                if !has_leader =>
            {
                local.lock().request(request)
            }
            // A member that gets no log would say "nothing new" for ever.
            PULL | LITE_PULL
                if !brings_offset(&request)
                    && node.replica_group().is_some_and(|group| group.is_current()) =>
            {
                self.pull_here_first(request)
            }
            _ => pass_on(&self.shared, &self.jobs, request),
        }
    }

    /// A refusal may only mean that this member has not heard of the group or the topic yet.
    fn pull_here_first(&self, request: Command) -> Reply {
        let here = self.shared.local.lock().request(request.clone());
        let (shared, jobs) = (self.shared.clone(), self.jobs.clone());
        Reply::Later(Box::pin(async move {
            let answer = here.response().await;
            match answer.code {
                response::SUCCESS | response::PULL_NOT_FOUND | response::PULL_RETRY_IMMEDIATELY => {
                    answer
                }
                _ => pass_on(&shared, &jobs, request).response().await,
            }
        }))
    }
}

impl Service for ReplicaSession {
    fn request(&mut self, request: Command) -> Reply {
        if !offset_queries::is_query(&request) {
            return self.route(request);
        }
        let (shared, jobs) = (self.shared.clone(), self.jobs.clone());
        let first = self.route(request.clone());
        offset_queries::insist(first, move || pass_on(&shared, &jobs, request.clone()))
    }

    fn burst(&mut self, requests: &[Command]) -> Taken {
        match requests.first().is_some_and(|it| burst::suits(it.code)) && self.shared.serves_here()
        {
            true => self.shared.local.lock().burst(requests),
            false => Taken::default(),
        }
    }

    fn congestion(&mut self) -> Option<BoxFuture<'static, ()>> {
        self.shared.local.lock().congestion()
    }

    fn room(&self) -> Option<Room> {
        self.shared.local.lock().room()
    }
}

fn pass_on(shared: &Shared, jobs: &mpsc::UnboundedSender<Job>, request: Command) -> Reply {
    shared.note_use();
    shared.waiting.fetch_add(1, Ordering::AcqRel);
    let (started, reply) = oneshot::channel();
    let _ = jobs.send(Job { request, arrived: Instant::now(), started });
    let stopped = || Reply::Now(Failure::from(Error::Stopping).into());
    Reply::Later(reply.then(move |reply| reply.unwrap_or_else(|_| stopped()).response()).boxed())
}

fn brings_offset(pull: &Command) -> bool {
    pull.header()
        .is_ok_and(|header: PullRequest| header.system_flag & pull_flag::COMMIT_OFFSET != 0)
}
