//! Asks the members of broadcasting groups how far they are, since no request of theirs says so.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use apogee_broker::members::{Member, SessionId};
use apogee_broker::{Broker, Consumer, Directions, Inquiry, Puller, Refusal};
use apogee_protocol::body::{ConsumerStatus, FormerQueue, MessageQueue};
use apogee_protocol::code::{request, response};
use apogee_protocol::header::{ConsumerStatusRequest, RunningInfoRequest};
use apogee_protocol::json::QueueTable;
use apogee_protocol::{Command, Language};
use apogee_store::{Millis, QueueKey};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::{Caller, LastPull, Node};

const PATIENCE: Duration = Duration::from_secs(2);
/// As often as stock clients save their offsets.
const INTERVAL: Duration = Duration::from_secs(5);
pub const PARALLEL_QUESTIONS: usize = 64;
/// Stock clients send a heartbeat every 30 s.
const HEARTBEAT_WAIT: Millis = 35_000;

/// A group, a topic, and the session of a member.
type Subject = (String, String, SessionId);

#[derive(Default)]
pub struct Inquiries {
    progress: Agenda,
    former_offsets: Agenda,
}

#[derive(Default)]
struct Agenda {
    subjects: Mutex<BTreeSet<Subject>>,
    grown: Notify,
}

/// What a member has pulled of a queue, and not finished.
pub struct Arrears {
    pub last: LastPull,
    /// Otherwise the member's offset may never pass what its filter rejects.
    pub will_end: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RunningInfo {
    mq_table: QueueTable<QueueInfo>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QueueInfo {
    commit_offset: i64,
}

impl Agenda {
    fn add(&self, subject: Subject) {
        if self.subjects.lock().insert(subject) {
            self.grown.notify_one();
        }
    }

    async fn work<Done: Future<Output = ()>>(&self, rest: Duration, ask: impl Fn(Subject) -> Done) {
        loop {
            while self.subjects.lock().is_empty() {
                self.grown.notified().await;
            }
            sleep(rest).await;
            let subjects = std::mem::take(&mut *self.subjects.lock());
            stream::iter(subjects).for_each_concurrent(PARALLEL_QUESTIONS, &ask).await;
        }
    }
}

pub async fn run(node: &Node) {
    let Inquiries { progress, former_offsets } = &node.cluster.inquiries;
    let follow = |subject: Subject| async move {
        if let Some(member) = node.member_of(&subject)
            && !node.ask_for_progress(&member, (&subject.0, &subject.1)).await.is_empty()
        {
            progress.add(subject);
        }
    };
    let receive = |subject: Subject| async move {
        if let Some(member) = node.member_of(&subject) {
            node.ask_for_former_offsets(&member, (&subject.0, &subject.1)).await;
        }
    };
    tokio::join!(progress.work(INTERVAL, follow), former_offsets.work(Duration::ZERO, receive));
}

impl Node {
    /// For a pull that may be a broadcasting member's.
    pub(crate) fn usher(
        &self,
        broker: &mut Broker,
        &Consumer { group, topic, session, .. }: &Consumer,
        last: LastPull,
        directions: &mut Directions,
    ) -> Result<(), Refusal> {
        let clients = self.clients.lock();
        let puller = match clients.consumers.get(group, session) {
            // Other clients keep their offsets in a file that is named after their id.
            Some(member) => {
                Puller::Member(&member.client_id, member.way.language == Language::RUST)
            }
            None if last.uptime - last.since < HEARTBEAT_WAIT => Puller::Newcomer,
            None => Puller::Stranger,
        };
        let inquiry = broker.usher((group, puller), (last.first, last.offset), directions)?;
        let agenda = match inquiry.filter(|_| super::has_name_servers(&self.config)) {
            Some(Inquiry::Progress) => &self.cluster.inquiries.progress,
            Some(Inquiry::FormerOffsets) => &self.cluster.inquiries.former_offsets,
            None => return Ok(()),
        };
        agenda.add((group.into(), topic.into(), session));
        Ok(())
    }

    /// Notes the member's places in the topic. One that does not answer has no arrears.
    pub(super) async fn ask_for_progress(
        &self,
        member: &Member<Arc<Caller>>,
        (group, topic): (&str, &str),
    ) -> Vec<Arrears> {
        let pulled = self.pulled_by(member, (group, topic));
        if pulled.is_empty() {
            return Vec::new();
        }
        let mut offsets = saved_offsets(&member.way, (group, topic), &[]).await;
        let will_end = !offsets.is_empty();
        // Java's lite pull consumer and the C++ client say it only here.
        if offsets.is_empty() {
            let header =
                RunningInfoRequest { group, client_id: &member.client_id, with_stacks: false };
            let question = Command::new(request::RUNNING_INFO).with_header(&header);
            let queues = answer::<RunningInfo>(&member.way, question).await.mq_table.0;
            offsets.extend(queues.into_iter().map(|(queue, it)| (queue, it.commit_offset)));
        }
        let noted = self.with_core(|core, _| {
            let arrears = pulled.into_iter().filter_map(|(key, last)| {
                let (topic, broker_name) = (topic.into(), self.name().clone());
                let queue = MessageQueue { topic, broker_name, queue_id: key.queue.cast_signed() };
                let finished = u64::try_from(*offsets.get(&queue)?).ok()?;
                core.broker.note_listener((group, &member.client_id), key, finished);
                (finished < last.offset).then_some(Arrears { last, will_end })
            });
            Ok(arrears.collect())
        });
        noted.unwrap_or_default()
    }

    /// A client that has restarted still has the offsets that it saved for a retired broker.
    async fn ask_for_former_offsets(
        &self,
        member: &Member<Arc<Caller>>,
        (group, topic): (&str, &str),
    ) {
        let (who, mut asked) = ((group, &*member.client_id), Vec::new());
        for (key, last) in self.pulled_by(member, (group, topic)) {
            let names = self.inspect(|broker| broker.former_queues(who, topic, key));
            asked.extend((!names.is_empty()).then_some((key, last.first, names)));
        }
        if asked.is_empty() {
            return;
        }
        let names = Vec::from_iter(asked.iter().flat_map(|(.., names)| names.iter().cloned()));
        let offsets = saved_offsets(&member.way, (group, topic), &names).await;
        let corrected = self.decide(|broker, _| {
            for (key, first, names) in asked {
                // A queue keeps its offsets through every move, so the greatest is the latest.
                let saved = names.iter().filter_map(|it| offsets.get(&it.former)).max();
                broker.correct_bookmark(
                    who,
                    key,
                    saved.and_then(|it| u64::try_from(*it).ok()),
                    first,
                );
            }
            Ok(())
        });
        // Only a leader that has gone fails, and the next one asks again.
        corrected.into_iter().for_each(|corrected| corrected.detach());
    }

    fn pulled_by(
        &self,
        member: &Member<Arc<Caller>>,
        (group, topic): (&str, &str),
    ) -> Vec<(QueueKey, LastPull)> {
        let queues = self.queue_ranges(topic).unwrap_or_default().into_iter().map(|it| it.queue);
        queues.filter_map(|queue| Some((queue, member.way.last_pull(group, queue)?))).collect()
    }

    fn member_of(&self, (group, _, session): &Subject) -> Option<Member<Arc<Caller>>> {
        self.clients.lock().consumers.get(group, *session).cloned()
    }
}

/// Stock clients ignore the list of `former` queues, and tell all that they have.
async fn saved_offsets(
    member: &Caller,
    (group, topic): (&str, &str),
    former: &[FormerQueue],
) -> BTreeMap<MessageQueue, i64> {
    let header = ConsumerStatusRequest { topic, group, client_id: None };
    let question = Command::new(request::CONSUMER_STATUS).with_header(&header).with_json(&former);
    answer::<ConsumerStatus>(member, question).await.message_queue_table.0
}

/// Empty if the member does not say.
async fn answer<T: DeserializeOwned + Default>(member: &Caller, question: Command) -> T {
    let answer = timeout(PATIENCE, member.way_back.relay(question)).await.ok().and_then(Result::ok);
    let answer = answer.filter(|answer| answer.code == response::SUCCESS);
    answer.and_then(|answer| answer.json().ok()).unwrap_or_default()
}
