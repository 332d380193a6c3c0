//! Pops, their leases, and assignment by the broker.

use apogee_broker::lite::ChildPop;
use apogee_broker::{Hiding, Pop, PopMode, Popping, Settle, Shape};
use apogee_filter::Filter;
use apogee_node::access::Resource;
use apogee_node::{ChildrenPopped, Popped};
use apogee_protocol::Command;
use apogee_protocol::body::{
    AssignmentResponse, BatchAckRequest, RequestMode, RequestModes, SetRequestMode,
};
use apogee_protocol::code::response;
use apogee_protocol::header::*;
use apogee_protocol::pop::{ORDERED_REVIVE_QUEUE, Receipt};
use apogee_remoting::{Answers, Taken};

use super::broker::Session;
use super::burst::Burst;
use super::{Failure, Response, duration_of, lite};

/// More than a group can have out on one queue.
const ACKNOWLEDGEMENTS_MAX: usize = 1 << 17;

fn revive_queue(ordered: bool) -> i32 {
    if ordered { ORDERED_REVIVE_QUEUE } else { 0 }
}

/// The wait counts from the request's arrival, so a client's clock does not matter.
pub async fn pop(session: &Session, request: &Command) -> Response {
    let header: PopRequest = request.header()?;
    let filter =
        Filter::parse(header.expression_type.unwrap_or(""), header.expression.unwrap_or(""))?;
    let pop = Pop {
        group: header.group.into(),
        topic: header.topic.into(),
        queue: Some(header.queue_id).filter(|queue| *queue >= 0),
        count: header.max_count.try_into().unwrap_or(0),
        invisible_for: header.invisible_millis,
        ordered: header.ordered,
        shape: Shape::from_name(header.shape)?,
        attempt_id: header.attempt_id.map(Into::into),
        from_oldest: header.initial_mode == 0,
    };
    let (code, Popped { pop_time, records, offsets, backlog }) =
        take(session, &pop, &filter, header.poll_millis).await?;
    // Clients build each message's receipt from these. The marker 0 says "from the topic itself".
    let (mut starts, mut lists) = (Vec::new(), Vec::new());
    for of_queue in offsets.chunk_by(|left, right| left.0 == right.0) {
        let (queue, start) = of_queue[0];
        let list: Vec<_> = of_queue.iter().map(|(_, offset)| offset.to_string()).collect();
        starts.push(format!("0 {queue} {start}"));
        lists.push(format!("0 {queue} {}", list.join(",")));
    }
    let (starts, lists) = (starts.join(";"), lists.join(";"));
    let header = PopResponse {
        pop_time,
        invisible_millis: pop.invisible_for,
        revive_queue_id: revive_queue(pop.ordered),
        remaining: backlog as i64,
        start_offsets: Some(&starts),
        message_offsets: Some(&lists),
        order_counts: None,
    };
    Ok(Command::new(code).with_header(&header).with_body(records))
}

/// With the code of the response.
async fn take(
    session: &Session,
    pop: &Pop,
    filter: &Filter,
    poll_millis: i64,
) -> Result<(i32, Popped), Failure> {
    if session.node.is_light(&pop.topic) {
        let request = ChildPop { pop, client: None, can_resubscribe: false };
        let (code, ChildrenPopped { pop_time, records, deliveries }) =
            Box::pin(lite::take(session, &request, filter, poll_millis)).await?;
        let offsets = deliveries.into_iter().map(|(offset, _)| (0, offset)).collect();
        return Ok((code, Popped { pop_time, records, offsets, backlog: 0 }));
    }
    Ok(match session.node.pop(&session.caller, pop, filter, duration_of(poll_millis)).await {
        Err(apogee_node::Error::TooManyWaiting) => (response::POLLING_FULL, Popped::default()),
        Ok(popped) if popped.offsets.is_empty() => (response::POLLING_TIMEOUT, popped),
        popped => (response::SUCCESS, popped?),
    })
}

pub async fn notification(session: &Session, request: &Command) -> Response {
    let header: NotificationRequest = request.header()?;
    let LiteWatcher { is_lite, client_id, can_resubscribe } = request.header()?;
    let pop = Pop {
        group: header.group.into(),
        topic: header.topic.into(),
        queue: Some(header.queue_id).filter(|queue| *queue >= 0),
        count: 1,
        invisible_for: 0,
        ordered: header.ordered || is_lite,
        shape: Shape::Any,
        attempt_id: header.attempt_id.map(Into::into),
        // A node that waits for a gRPC client says where the pop that follows would start.
        from_oldest: request.fields.get("initMode") != Some("1"),
    };
    let filter =
        header.expression.map(|it| Filter::parse(header.expression_type.unwrap_or(""), it));
    let (filter, hold) = (filter.transpose()?, duration_of(header.poll_millis));
    let found = if is_lite || session.node.is_light(header.topic) {
        let client = is_lite.then(|| client_id.unwrap_or_default());
        let request = ChildPop { pop: &pop, client, can_resubscribe };
        Box::pin(session.node.await_child_message(&request, hold)).await
    } else {
        session.node.await_message(&session.caller, &pop, filter.as_ref(), hold).await
    };
    let header = match found {
        Err(apogee_node::Error::TooManyWaiting) => {
            NotificationResponse { has_message: false, polling_full: true }
        }
        found => NotificationResponse { has_message: found?, polling_full: false },
    };
    Ok(Command::success().with_header(&header))
}

pub async fn peek(session: &Session, request: &Command) -> Response {
    let PeekRequest { group, topic, queue_id, max_count } = request.header()?;
    let (queue, count) =
        (Some(queue_id).filter(|queue| *queue >= 0), max_count.unwrap_or(0).max(0));
    let (records, rest) =
        session.node.peek(&session.caller, (group, topic), queue, count as usize).await?;
    let code = if records.is_empty() { response::PULL_NOT_FOUND } else { response::SUCCESS };
    let header = PopResponse { remaining: rest as i64, ..PopResponse::default() };
    Ok(Command::new(code).with_header(&header).with_body(records))
}

pub async fn polling_info(session: &Session, request: &Command) -> Response {
    let PeekRequest { group, topic, queue_id, .. } = request.header()?;
    let waiting =
        session.node.held_pops((group, topic), Some(queue_id).filter(|queue| *queue >= 0))?;
    Ok(Command::success().with_header(&PollingInfoResponse { waiting }))
}

pub async fn acknowledge(session: &Session, request: &Command) -> Response {
    let header: LeaseRequest = request.header()?;
    let topic = lite::subject(request, header.topic)?;
    let (settle, offset) = lease(&header, &topic)?;
    session.node.acknowledge([(settle, vec![offset])]).map_err(lease_failure)?.await?;
    Ok(Command::success())
}

/// Logs one entry for each pop. After a refusal it takes none, since acknowledging twice is no error.
pub fn acknowledge_all(session: &Session, burst: Burst) -> Option<Taken> {
    let mut answers = Answers::with_capacity(burst.requests.len());
    let mut leases = Vec::<(Settle, Vec<u64>)>::new();
    for request in burst.requests {
        let Ok(ChildOf { child: None }) = request.header() else { break };
        let Ok(header) = request.header::<LeaseRequest>() else { break };
        let Ok((settle, offset)) = lease(&header, header.topic) else { break };
        let is_alike =
            |(first, _): &(Settle, _)| (first.group, first.topic) == (settle.group, settle.topic);
        if !burst.is_unrestricted && !leases.first().is_none_or(is_alike) {
            break;
        }
        match leases.iter_mut().rfind(|(known, _)| *known == settle) {
            Some((_, offsets)) if offsets.contains(&offset) => {}
            Some((_, offsets)) => offsets.push(offset),
            None => leases.push((settle, vec![offset])),
        }
        answers.push(request, &());
    }
    let ended = (!leases.is_empty()).then(|| session.node.acknowledge(leases))?.ok()?;
    Some(Taken { promise: burst.promise(&session.node, answers, ended), reply: None })
}

pub async fn abandon(session: &Session, request: &Command) -> Response {
    let header: LeaseRequest = request.header()?;
    let topic = lite::subject(request, header.topic)?;
    let (settle, offset) = lease(&header, &topic)?;
    session.node.abandon(&session.caller, settle, offset).await.map_err(lease_failure)?;
    Ok(Command::success())
}

pub async fn acknowledge_batch(session: &Session, request: &Command) -> Response {
    let BatchAckRequest { acks, .. } = request.json()?;
    let (mut leases, mut room) = (Vec::new(), ACKNOWLEDGEMENTS_MAX);
    for ack in &acks {
        let ordered = ack.revive_queue_id == ORDERED_REVIVE_QUEUE;
        let settle = Settle {
            group: &ack.group,
            topic: &ack.topic,
            queue: ack.queue_id,
            pop_time: ack.pop_time,
            ordered,
        };
        let offsets: Vec<_> = ack.offsets()?.take(room + 1).collect();
        let too_many = || {
            Failure::invalid(&format!(
                "a batch acknowledges at most {ACKNOWLEDGEMENTS_MAX} messages"
            ))
        };
        room = room.checked_sub(offsets.len()).ok_or_else(too_many)?;
        leases.push((settle, offsets));
    }
    if leases.is_empty() {
        return Err(Failure::new(response::NO_MESSAGE, "the batch acknowledges nothing"));
    }
    session.node.acknowledge(leases).map_err(lease_failure)?.await?;
    Ok(Command::success())
}

pub async fn change_invisible_time(session: &Session, request: &Command) -> Response {
    let header: LeaseRequest = request.header()?;
    let topic = lite::subject(request, header.topic)?;
    let (settle, offset) = lease(&header, &topic)?;
    let invisible_for =
        header.invisible_millis.ok_or_else(|| Failure::invalid("the invisible time is missing"))?;
    let hiding = match (header.is_suspended, header.is_given_back) {
        (Some(true), _) => Hiding::Unseen,
        (_, Some(true)) => Hiding::GivenBack,
        (_, Some(false)) => Hiding::Kept,
        (_, None) => session.node.implied_hiding(&session.caller, header.group),
    };
    let changed = session.node.change_invisible_time(settle, offset, invisible_for, hiding);
    let (pop_time, invisible_millis) = changed.map_err(lease_failure)?.await?;
    let revive_queue_id = revive_queue(settle.ordered);
    Ok(Command::success().with_header(&ChangeInvisibleTimeResponse {
        pop_time,
        invisible_millis,
        revive_queue_id,
    }))
}

pub async fn assignment(session: &Session, request: &Command) -> Response {
    let message_queue_assignments =
        session.node.assignment(&session.caller, &request.json()?).await?;
    Ok(Command::success().with_json(&AssignmentResponse { message_queue_assignments }))
}

pub async fn set_request_mode(session: &Session, request: &Command) -> Response {
    let SetRequestMode { topic, consumer_group, mode, pop_share_queue_num } = request.json()?;
    let mode =
        (mode == RequestMode::Pop).then_some(PopMode { share: pop_share_queue_num.max(0) as u32 });
    session.node.set_pop_mode(&consumer_group, &topic, mode).await?;
    Ok(Command::success())
}

pub async fn request_modes(session: &Session, _: &Command) -> Response {
    let (mut modes, sees) = (RequestModes::default(), session.caller.rights().sees());
    let all = session.node.pop_modes().await?.into_iter();
    for Popping { group, topic, mode: PopMode { share } } in
        all.filter(|it| sees(Resource::Group(&it.group)))
    {
        let mode = SetRequestMode {
            topic: topic.clone(),
            consumer_group: group.clone(),
            mode: RequestMode::Pop,
            pop_share_queue_num: share.cast_signed(),
        };
        modes.message_request_mode_map.entry(topic).or_default().insert(group, mode);
    }
    Ok(Command::success().with_json(&modes))
}

fn lease<'a>(header: &LeaseRequest<'a>, topic: &'a str) -> Result<(Settle<'a>, u64), Failure> {
    let receipt: Receipt = header.receipt.parse()?;
    let settle = Settle {
        group: header.group,
        topic,
        queue: header.queue_id,
        pop_time: receipt.pop_time,
        ordered: receipt.revive_queue_id == ORDERED_REVIVE_QUEUE,
    };
    Ok((
        settle,
        header
            .offset
            .try_into()
            .map_err(|_| Failure::new(response::NO_MESSAGE, "the offset is negative"))?,
    ))
}

fn lease_failure(error: apogee_node::Error) -> Failure {
    Failure::from(error).recode(response::INVALID_PARAMETER, response::MESSAGE_ILLEGAL)
}
