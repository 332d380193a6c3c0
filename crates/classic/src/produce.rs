//! Sends, replies, transaction decisions, recalls, and where order keys go.

use std::sync::Arc;
use std::time::Duration;

use apogee_broker::{Draft, HalfId, Refusal, Send, Stored, Template};
use apogee_node::{Admitted, Hindrance, Outcome, PATIENCE, Turn, acting};
use apogee_protocol::batch::BatchItem;
use apogee_protocol::code::response;
use apogee_protocol::header::{
    EndTransactionRequest, RecallRequest, RecallResponse, SendRequest, SendResponse, TopicRequest,
};
use apogee_protocol::record::system_flag;
use apogee_protocol::{Command, OffsetId, Properties, RecallHandle, name};
use apogee_remoting::{Answers, Reply, Taken};
use futures_util::FutureExt;
use smallvec::SmallVec;

use super::broker::Session;
use super::burst::Burst;
use super::{Failure, Response, start};

/// Nobody waits for a oneway send, and a refusal would lose it unseen.
const ONEWAY_PATIENCE: Duration = Duration::from_secs(60);
const PATIENCE_MAX: Duration = Duration::from_secs(10);

type Drafts<'a> = SmallVec<[Draft<'a>; 1]>;
type Results = SmallVec<[Stored; 1]>;

/// The hot path. Nothing of the requests is kept while their answers wait for the log.
pub fn send_all(session: &Arc<Session>, burst: Burst) -> Option<Taken> {
    let Burst { requests, is_unrestricted, .. } = burst;
    let mut headers = SmallVec::<[(SendRequest, usize); 1]>::with_capacity(requests.len());
    let mut drafts = Drafts::with_capacity(requests.len());
    for request in requests {
        let (Ok(header), start) = (request.header::<SendRequest>(), drafts.len()) else { break };
        let is_alike = headers.first().is_none_or(|(first, _)| {
            (is_unrestricted || header.topic == first.topic)
                && patience(request, &header) == patience(&requests[0], first)
        });
        if !is_alike
            || add_drafts(session, &header, &request.body, &mut drafts).is_err()
            || drafts[start..].iter().any(|draft| draft.recalled_key.is_some())
        {
            break;
        }
        headers.push((header, drafts.len() - start));
    }
    let (patience, mut rest) = (patience(requests.first()?, &headers.first()?.0), &drafts[..]);
    let sends: SmallVec<[Send; 1]> = (headers.iter())
        .map(|(header, count)| {
            to_send(session, header, rest.split_off(..*count).unwrap_or_default())
        })
        .collect();
    let mut stored = Results::with_capacity(drafts.len());
    let admitted = session.node.admit(&session.caller, &sends, patience, |one| stored.push(one));
    let Admitted { count, stored: durable, hindrance } = admitted.ok()?;

    let (mut answers, mut ids, mut rest) =
        (Answers::with_capacity(count), String::new(), &stored[..]);
    for ((request, (header, _)), send) in requests.iter().zip(&headers).zip(&sends[..count]) {
        let own = rest.split_off(..send.drafts.len()).unwrap_or_default();
        let (unique_key, handle) = tokens(session, header, send.drafts, own);
        answers.push(request, &receipt(session, own, (unique_key, handle.as_deref()), &mut ids));
    }
    let reply = hindrance.map(|it| overcome(session, &requests[count], it, patience));
    Some(Taken { promise: burst.promise(&session.node, answers, durable), reply })
}

/// For a send that is large or unusual, or comes through another door.
pub fn send(session: &Arc<Session>, request: &Command) -> Result<Reply, Failure> {
    let header: SendRequest = request.header()?;
    let drafts = drafts(session, &header, &request.body)?;
    if let [Draft { recalled_key: Some(key), .. }] = &drafts[..] {
        let (session, topic, key) = (session.clone(), header.topic.to_owned(), (*key).to_owned());
        let actor = session.caller.actor.clone();
        return Ok(start(acting(
            actor,
            async move { recall_by_send(&session, &topic, &key).await },
        )));
    }
    let (mut stored, patience) = (Results::new(), patience(request, &header));
    let sends = [to_send(session, &header, &drafts)];
    let admitted = session.node.admit(&session.caller, &sends, patience, |one| stored.push(one))?;
    if let Some(hindrance) = admitted.hindrance {
        return Ok(overcome(session, request, hindrance, patience));
    }
    let response = response_to(session, &header, &drafts, &stored);
    let answer = |outcome: Result<(), _>| {
        outcome.map_or_else(|error| Failure::from(error).into(), |()| response)
    };
    Ok(Reply::InOrder(admitted.stored.map(answer).boxed()))
}

#[inline]
fn patience(request: &Command, header: &SendRequest) -> Duration {
    match header.patience_millis {
        _ if request.is_oneway() => ONEWAY_PATIENCE,
        Some(millis) => Duration::from_millis(millis.into()).min(PATIENCE_MAX),
        None => PATIENCE,
    }
}

fn overcome(
    session: &Arc<Session>,
    request: &Command,
    hindrance: Hindrance,
    patience: Duration,
) -> Reply {
    match hindrance {
        Hindrance::Refused(refusal) => Reply::Now(Failure::from(refusal).into()),
        Hindrance::TooLate(refusal) => {
            let node = session.node.clone();
            start(async move {
                node.pause(patience).await;
                Err(refusal.into())
            })
        }
        // It ends with its connection: a sender that has hung up will send again, and this copy
        // would land behind that one, and behind what followed it.
        Hindrance::Waiting(turn) if !request.is_oneway() => {
            start(send_in_turn(session.clone(), request.clone(), turn))
        }
        Hindrance::Waiting(turn) => {
            // A task, so that a oneway send is stored even if its connection ends right after it.
            let task = tokio::spawn(send_in_turn(session.clone(), request.clone(), turn));
            start(async { task.await.map_err(|_| apogee_node::Error::Stopping)? })
        }
    }
}

async fn send_in_turn(session: Arc<Session>, request: Command, turn: Turn) -> Response {
    let header: SendRequest = request.header()?;
    let (drafts, mut stored) = (drafts(&session, &header, &request.body)?, Results::new());
    let send = to_send(&session, &header, &drafts);
    session.node.send_in_turn(turn, &send, |one| stored.push(one)).await?;
    Ok(response_to(&session, &header, &drafts, &stored))
}

pub async fn send_reply(session: &Session, request: &Command) -> Response {
    let header: SendRequest = request.header()?;
    let drafts = drafts(session, &header, &request.body)?;
    let group = header.producer_group.unwrap_or_default();
    let (send, mut stored) = (to_send(session, &header, &drafts), Results::new());
    let delivered = session.node.deliver_reply(group, &send).await;
    delivered.map_err(|error| {
        Failure::from(error).recode(response::CONSUME_TIMEOUT, response::SYSTEM_ERROR)
    })?;
    session.node.send(&session.caller, &send, |one| stored.push(one)).await?;
    Ok(response_to(session, &header, &drafts, &stored))
}

pub async fn end_transaction(session: &Session, request: &Command) -> Response {
    let header: EndTransactionRequest = request.header()?;
    let outcome = match header.decision {
        system_flag::COMMIT => Outcome::Commit,
        system_flag::ROLLBACK => Outcome::Rollback,
        _ if header.from_check => Outcome::Unknown,
        // The producer leaves the decision to a later check.
        _ => return Ok(Command::success()),
    };
    let id = HalfId {
        group: header.producer_group,
        position: header.physical_offset,
        sequence: header.half_offset,
    };
    session.node.end_transaction(&session.caller, id, outcome).await?;
    Ok(Command::success())
}

pub async fn recall(session: &Session, request: &Command) -> Response {
    let header: RecallRequest = request.header()?;
    let illegal = |cause| Failure::new(response::ILLEGAL_OPERATION, cause);
    let handle: RecallHandle =
        header.recall_handle.parse().map_err(|_| illegal("the recall handle is malformed"))?;
    let Session { node, caller, .. } = session;
    let is_own = handle.broker_name == node.settings().broker_name;
    if handle.topic != header.topic || !is_own && !node.has_retired(&handle.broker_name) {
        return Err(illegal("the recall handle is for another topic or broker"));
    }
    match is_own {
        true => {
            _ = node
                .recall_as(caller, header.producer_group, header.topic, &handle.unique_key)
                .await?
        }
        false => node.recall_anywhere(header.topic, &handle.unique_key).await?,
    }
    Ok(Command::success().with_header(&RecallResponse { message_id: &handle.unique_key }))
}

pub async fn spread(session: &Session, request: &Command) -> Response {
    let TopicRequest { topic } = request.header()?;
    // A producer asks this before its keys move, and they must not overtake its earlier sends.
    if let Some(backlog) = session.caller.backlog() {
        backlog.await;
    }
    Ok(Command::success().with_json(&session.node.spread(topic, request.json()?).await?))
}

/// The key is `topic+key`, or in older releases the bare key.
async fn recall_by_send(session: &Session, topic: &str, key: &str) -> Response {
    let key = key.strip_prefix(topic).and_then(|rest| rest.strip_prefix('+')).unwrap_or(key);
    let stored = session.node.recall(&session.caller, topic, key).await?;
    Ok(Command::success().with_header(&receipt(
        session,
        &[stored],
        (None, None),
        &mut String::new(),
    )))
}

fn drafts<'a>(
    session: &Session,
    header: &SendRequest<'a>,
    body: &'a [u8],
) -> Result<Drafts<'a>, Refusal> {
    let mut drafts = Drafts::new();
    add_drafts(session, header, body, &mut drafts).map(|()| drafts)
}

#[inline]
fn add_drafts<'a>(
    session: &Session,
    header: &SendRequest<'a>,
    body: &'a [u8],
    drafts: &mut Drafts<'a>,
) -> Result<(), Refusal> {
    let (settings, user) = (session.node.settings(), session.node.sender(&session.caller));
    let mut add = |flag, body, properties| {
        let draft = Draft::new(flag, body, properties, settings)?;
        drafts.push(draft.sent_by(header.producer_group).signed_by(user)?);
        Ok(())
    };
    if !header.batch {
        return add(header.flag, body, Properties(header.properties.unwrap_or_default()));
    }
    if body.len() > settings.body_bytes_max {
        let cause = format!(
            "the batch has {} bytes, over the limit of {}",
            body.len(),
            settings.body_bytes_max
        );
        return Err(Refusal::IllegalMessage(cause));
    }
    let items =
        BatchItem::decode_all(body).map_err(|error| Refusal::IllegalMessage(error.to_string()))?;
    items.into_iter().try_for_each(|item| add(item.flag, item.body, item.properties))
}

#[inline]
fn to_send<'a>(session: &Session, header: &SendRequest<'a>, drafts: &'a [Draft<'a>]) -> Send<'a> {
    let queues = header.default_queue_count.and_then(|count| count.try_into().ok()).unwrap_or(0);
    Send {
        topic: header.topic,
        queue: header.queue_id.try_into().ok(),
        template: header.default_topic.map(|topic| Template { topic, queues }),
        system_flag: header.system_flag,
        born_time: header.born_time,
        born_host: session.caller.address,
        reconsume_times: header.reconsume_times.unwrap_or(0),
        reconsume_times_max: header.max_reconsume_times,
        drafts,
    }
}

fn response_to(
    session: &Session,
    header: &SendRequest,
    drafts: &[Draft],
    stored: &[Stored],
) -> Command {
    let ((unique_key, handle), ids) = (tokens(session, header, drafts, stored), &mut String::new());
    Command::success().with_header(&receipt(session, stored, (unique_key, handle.as_deref()), ids))
}

/// The unique key and the recall handle.
#[inline]
fn tokens<'a>(
    session: &Session,
    header: &SendRequest,
    drafts: &[Draft<'a>],
    stored: &[Stored],
) -> (Option<&'a str>, Option<String>) {
    match (drafts, stored) {
        ([draft], [stored]) if !header.batch => {
            (draft.unique_key, draft.recall_handle(header.topic, stored, session.node.settings()))
        }
        _ => (None, None),
    }
}

#[inline]
fn receipt<'a>(
    session: &Session,
    stored: &[Stored],
    (unique_key, recall_handle): (Option<&'a str>, Option<&'a str>),
    offset_ids: &'a mut String,
) -> SendResponse<'a> {
    offset_ids.clear();
    offset_ids.reserve(stored.len() * 57);
    for one in stored {
        OffsetId { store_host: session.caller.store_host, physical_offset: one.position }
            .append_to(offset_ids);
        offset_ids.push(',');
    }
    offset_ids.pop();
    let (queue_id, queue_offset) =
        stored.first().map_or((0, 0), |first| (first.queue as i32, first.offset));
    SendResponse {
        offset_ids,
        queue_id,
        queue_offset,
        transaction_id: unique_key,
        recall_handle,
        region: Some(name::DEFAULT_REGION),
        trace_on: Some(true),
    }
}
