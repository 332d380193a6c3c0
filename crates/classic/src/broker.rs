//! One client's connection to the broker, and which handler each request code has.

use std::net::SocketAddr;
use std::sync::Arc;

use apogee_broker::Refusal;
use apogee_node::access::Identity;
use apogee_node::metrics::{Request, Stopwatch};
use apogee_node::{Caller, Error, Node, acting};
use apogee_protocol::Command;
use apogee_protocol::body::MessageQueue;
use apogee_protocol::code::request::*;
use apogee_remoting::{Connection, Reply, Taken};
use apogee_store::QueueKey;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::burst::Burst;
use super::way_back::{ClassicWayBack, Holder};
use super::{
    Failure, admin, configuration, consume, insight, inspect, lite, lookup, pop, produce, progress,
    start, statistics,
};

const USERS_PER_CONNECTION_MAX: usize = 64;

/// What every handler needs.
pub struct Session {
    pub node: Arc<Node>,
    pub caller: Arc<Caller>,
}

impl Session {
    pub fn queue(&self, topic: &str, key: QueueKey) -> MessageQueue {
        let broker_name = self.node.settings().broker_name.clone();
        MessageQueue { topic: topic.into(), broker_name, queue_id: key.queue as i32 }
    }
}

pub struct BrokerSession {
    node: Arc<Node>,
    connection: Connection,
    peer: SocketAddr,
    store_host: SocketAddr,
    /// One for each user who has signed on this connection, which is nearly always one in all.
    seats: Vec<Seat>,
    /// Its last request put a message in the log. Only such connections wait for a slow disk.
    is_writing: bool,
    /// The seat of the last request, if nobody waits for its answer. Then only not reading slows it.
    oneway: Option<usize>,
}

struct Seat {
    who: Identity,
    holder: Holder,
    session: Arc<Session>,
}

impl BrokerSession {
    pub fn new(
        node: Arc<Node>,
        connection: Connection,
        peer: SocketAddr,
        store_host: SocketAddr,
    ) -> Self {
        Self {
            node,
            connection,
            peer,
            store_host,
            seats: Vec::new(),
            is_writing: false,
            oneway: None,
        }
    }

    /// The number of the sender's seat. Its first request says what kind of client it is.
    #[inline]
    pub fn seat(&mut self, who: &Identity, request: &Command) -> Result<usize, Error> {
        match self.seats.iter().position(|seat| seat.who.is_same(who)) {
            Some(number) => Ok(number),
            None => self.seat_anew(who, request),
        }
    }

    #[cold]
    fn seat_anew(&mut self, who: &Identity, request: &Command) -> Result<usize, Error> {
        if let Some(number) = self.seats.iter().position(|seat| seat.who.user() == who.user()) {
            let seat = &mut self.seats[number];
            seat.session.caller.follow(who);
            (*seat.holder.lock(), seat.who) = (who.clone(), who.clone());
            return Ok(number);
        }
        if self.seats.len() == USERS_PER_CONNECTION_MAX {
            let (what, limit) = ("users on one connection", USERS_PER_CONNECTION_MAX);
            return Err(Refusal::Limit { what, limit }.into());
        }
        let holder = Holder::new(who.clone().into());
        let way_back = Box::new(ClassicWayBack {
            holder: holder.clone(),
            connection: self.connection.clone(),
            broker_name: self.node.settings().broker_name.clone(),
        });
        let caller =
            Caller::new(self.peer, self.store_host, (request.language, request.version), way_back);
        let actor = self.node.access().actor_of(request, who, self.peer.ip());
        let caller = self.node.seat(caller, actor, who)?;
        let session = Arc::new(Session { node: self.node.clone(), caller });
        self.seats.push(Seat { who: who.clone(), holder, session });
        Ok(self.seats.len() - 1)
    }

    pub fn caller(&self, seat: usize) -> Arc<Caller> {
        self.seats[seat].session.caller.clone()
    }

    pub fn request(&mut self, seat: usize, request: Command) -> Reply {
        let stopwatch = self.stopwatch(request.code);
        self.note_kind(seat, &request);
        timed(self.seats[seat].session.handle(request), stopwatch)
    }

    #[inline]
    pub fn burst(&mut self, seat: usize, burst: Burst) -> Taken {
        let Some(first) = burst.requests.first() else { return Taken::default() };
        self.note_kind(seat, first);
        let Taken { promise, reply } = burst.handle(&self.seats[seat].session);
        Taken { promise, reply: reply.map(|reply| timed(reply, self.stopwatch(first.code))) }
    }

    fn stopwatch(&self, code: i32) -> Option<(Request, Stopwatch)> {
        Request::of_classic(code)
            .and_then(|kind| Some((kind, self.node.metrics().stopwatch(kind)?)))
    }

    pub fn congestion(&mut self) -> Option<BoxFuture<'static, ()>> {
        let backlog = || self.seats[self.oneway?].session.caller.backlog();
        self.is_writing.then(|| self.node.congestion().or_else(backlog))?
    }

    #[inline]
    fn note_kind(&mut self, seat: usize, request: &Command) {
        self.oneway = request.is_oneway().then_some(seat);
        self.is_writing = matches!(
            request.code,
            SEND | SEND_COMPACT
                | SEND_BATCH
                | SEND_BACK
                | END_TRANSACTION
                | SEND_REPLY
                | SEND_REPLY_COMPACT
        );
    }
}

impl Session {
    #[inline]
    pub fn handle(self: &Arc<Self>, request: Command) -> Reply {
        let session = self;
        macro_rules! run {
            ($handler:path) => {{
                let (session, actor) = (session.clone(), session.caller.actor.clone());
                start(acting(actor, async move { $handler(&session, &request).await }))
            }};
        }
        if let Some(wish) = unsupported_wish(&request) {
            return Reply::Now(Failure::from(Refusal::Unsupported(wish)).into());
        }
        match request.code {
            SEND | SEND_COMPACT | SEND_BATCH => produce::send(session, &request)
                .unwrap_or_else(|failure| Reply::Now(failure.into())),
            SEND_REPLY | SEND_REPLY_COMPACT => run!(produce::send_reply),
            END_TRANSACTION => run!(produce::end_transaction),
            RECALL => run!(produce::recall),
            apogee_protocol::spread::CODE => run!(produce::spread),

            HEARTBEAT => run!(consume::heartbeat),
            UNREGISTER_CLIENT => run!(consume::unregister),
            CHECK_CLIENT_CONFIG => run!(consume::check_subscription),
            CONSUMER_LIST => run!(consume::members),
            PULL | LITE_PULL => run!(consume::pull),
            QUERY_CONSUMER_OFFSET => run!(consume::query_offset),
            UPDATE_CONSUMER_OFFSET => run!(consume::update_offset),
            LOCK_QUEUES => run!(consume::lock),
            UNLOCK_QUEUES => run!(consume::unlock),
            SEND_BACK => run!(consume::send_back),

            POP => run!(pop::pop),
            NOTIFICATION => run!(pop::notification),
            PEEK => run!(pop::peek),
            POLLING_INFO => run!(pop::polling_info),
            ACK => run!(pop::acknowledge),
            ABANDON => run!(pop::abandon),
            BATCH_ACK => run!(pop::acknowledge_batch),
            CHANGE_INVISIBLE_TIME => run!(pop::change_invisible_time),
            QUERY_ASSIGNMENT => run!(pop::assignment),
            SET_REQUEST_MODE => run!(pop::set_request_mode),
            ALL_REQUEST_MODES => run!(pop::request_modes),

            LITE_POP => run!(lite::pop),
            LITE_SUBSCRIBE => run!(lite::subscribe),
            LITE_BROKER_INFO..=LITE_DISPATCH | CHILDREN => run!(lite::inspect),

            MIN_OFFSET | MAX_OFFSET => run!(lookup::queue_end),
            SEARCH_OFFSET => run!(lookup::offset_at),
            EARLIEST_STORE_TIME => run!(lookup::earliest_time),
            VIEW_MESSAGE => run!(lookup::by_id),
            QUERY_MESSAGE => run!(lookup::by_key),

            PUT_TOPIC => run!(admin::put_topic),
            PUT_TOPICS => run!(admin::put_topics),
            PUT_STATIC_TOPIC => run!(admin::put_static_topic),
            DELETE_TOPIC => run!(admin::delete_topic),
            TOPIC_CONFIG => run!(admin::topic),
            ALL_TOPIC_CONFIGS => run!(admin::topics),
            PUT_GROUP => run!(admin::put_group),
            PUT_GROUPS => run!(admin::put_groups),
            DELETE_GROUP => run!(admin::delete_group),
            GROUP_CONFIG => run!(admin::group),
            ALL_GROUP_CONFIGS => run!(admin::groups),
            GROUP_BAN => run!(admin::group_ban),
            CLONE_OFFSETS => run!(admin::clone_offsets),
            RESUME_CHECKS => run!(admin::resume_checks),
            RESET_OFFSET => run!(admin::reset_offsets),
            BROKER_SYSTEM_TOPICS => run!(admin::system_topics),
            CLEAN_EXPIRED_QUEUES | CLEAN_UNUSED_TOPICS | DELETE_EXPIRED_LOG => {
                run!(admin::clean_up)
            }

            TOPIC_STATS => run!(progress::topic_offsets),
            GROUPS_OF_TOPIC => run!(progress::groups_of_topic),
            CONSUME_STATS => run!(progress::group_offsets),
            TOPICS_OF_GROUP => run!(progress::topics_of_group),
            ALL_CONSUME_STATS => run!(progress::all_group_offsets),
            ALL_CONSUMER_OFFSETS => run!(progress::all_offsets),
            SUBSCRIPTION => run!(progress::subscription),
            CONSUME_TIME_SPAN => run!(progress::time_spans),
            QUEUE_INDEX => run!(progress::queue_index),

            RUNTIME_INFO => run!(statistics::runtime_info),
            STATISTICS => run!(statistics::statistics),
            BROKER_CONFIG => run!(configuration::get),
            UPDATE_BROKER_CONFIG => run!(configuration::update),

            ALL_PRODUCERS => run!(inspect::all_producers),
            CONSUMER_CONNECTIONS => run!(inspect::consumers),
            PRODUCER_CONNECTIONS => run!(inspect::producers),
            CLIENT_OFFSETS => run!(inspect::client_offsets),
            RUNNING_INFO => run!(inspect::running_info),
            CONSUME_DIRECTLY => run!(inspect::consume_directly),

            _ => insight::dispatch(session, request),
        }
    }
}

fn timed(reply: Reply, stopwatch: Option<(Request, Stopwatch)>) -> Reply {
    let Some((kind, watch)) = stopwatch else { return reply };
    let watch = watch.held(kind.may_be_held() && matches!(reply, Reply::Later(_)));
    let stop = |response: Command| {
        watch.stop(response.code);
        response
    };
    match reply {
        Reply::Now(response) => Reply::Now(stop(response)),
        Reply::InOrder(response) => Reply::InOrder(response.map(stop).boxed()),
        Reply::Later(response) => Reply::Later(response.map(stop).boxed()),
    }
}

/// Fields that make a request mean something else, which a success would claim to have done.
#[inline]
fn unsupported_wish(request: &Command) -> Option<&'static str> {
    let field = |name| request.fields.get(name).filter(|value| !value.is_empty());
    match request.code {
        PULL | LITE_PULL if field("requestSource") == Some("1") => {
            Some("a pull whose broadcast offset the broker is to keep for a proxy's client")
        }
        QUERY_MESSAGE if field("indexType").is_some_and(|index| !matches!(index, "K" | "U")) => {
            Some("a search by anything but a key or a unique key")
        }
        QUERY_MESSAGE => field("lastKey").map(|_| "a search that goes on from lastKey"),
        _ => None,
    }
}

impl Drop for BrokerSession {
    fn drop(&mut self) {
        self.seats.iter().for_each(|seat| self.node.disconnect(&seat.session.caller));
    }
}
