//! Sends, transaction decisions and recalls.

use std::sync::Arc;

use apogee_broker::{Draft, Refusal};
use apogee_node::Outcome;
use apogee_node::metrics::Request;
use apogee_protocol::code::response;
use apogee_protocol::property::Kind;
use apogee_protocol::{Properties, RecallHandle, header, name};
use bytes::Bytes;
use futures_util::future::join_all;

use super::{done, status, topic_name};
use crate::call::Call;
use crate::client::Client;
use crate::failure::{Failure, Result};
use crate::layout::Layout;
use crate::message;
use crate::ticket::TransactionId;
use crate::wire::*;

/// Each message is stored by itself, in the order of the request, and has its own result.
pub async fn send(call: &Call, client: &Arc<Client>, request: SendRequest) -> Result<SendResponse> {
    let watch = call.node().metrics().stopwatch(Request::GrpcSend);
    let messages = &request.messages;
    let topic = match messages.split_first() {
        _ if messages.len() > SendRequest::MESSAGES_MAX => {
            let cause = format!("a send takes at most {} messages", SendRequest::MESSAGES_MAX);
            return Err(Failure::new(Code::PayloadTooLarge, cause));
        }
        Some((first, rest)) if rest.iter().all(|other| other.topic == first.topic) => {
            topic_name(&first.topic)?
        }
        _ => {
            return Err(Failure::new(
                Code::MessageCorrupted,
                "a send needs messages, all of one topic",
            ));
        }
    };
    let mut layout = client.layout(topic).await?;
    client.note_publishing(topic);
    if let Some(congestion) = call.node().congestion() {
        congestion.await;
    }
    let bytes_max = call.node().settings().body_bytes_max;
    let (bodies, _share) = message::plain_bodies(messages, bytes_max, &call.channel.budget).await?;
    let outcomes = loop {
        let stores = messages.iter().zip(&bodies);
        let outcomes =
            join_all(stores.map(|(message, body)| store(call, client, &layout, message, body)))
                .await;
        // All go again or none, so that none is stored twice or overtakes another.
        let is_turned_away =
            |outcome: &Result<_>| outcome.as_ref().is_err_and(Failure::is_turned_away);
        match outcomes.first() {
            Some(Err(failure)) if outcomes.iter().all(is_turned_away) => {
                match client.successor(&layout, failure.clone()).await {
                    Ok(successor) => layout = successor,
                    Err(_) => break outcomes,
                }
            }
            _ => break outcomes,
        }
    };
    let entries = Vec::from_iter(outcomes.into_iter().zip(messages).map(|(outcome, message)| {
        outcome.unwrap_or_else(|failure| SendResult {
            status: status(call, failure),
            message_id: message.system.message_id.clone(),
            ..SendResult::default()
        })
    }));
    let status = Status::summary(entries.iter().map(|entry| &entry.status));
    if let Some(watch) = watch {
        watch.stop(if status.code() == Code::Ok {
            response::SUCCESS
        } else {
            response::SYSTEM_ERROR
        });
    }
    Ok(SendResponse { status, entries })
}

async fn store(
    call: &Call,
    client: &Arc<Client>,
    layout: &Layout,
    message: &Message,
    body: &Result<Bytes>,
) -> Result<SendResult> {
    let (node, peer, system) = (call.node(), call.channel.arrival.peer, &message.system);
    let (topic, now) = (&message.topic.name, node.now().time);
    let properties = message::properties(message, peer)?;
    let body = body.as_ref().map_err(Failure::clone)?;
    Draft::check_body(body, node.settings())?;
    if let Some(due) = system.delivery_time {
        Draft::check_due(due.millis(), now, node.settings())?;
    }
    layout.check_kind(|| Kind::of(Properties(&properties)))?;
    let mut unreachable = Vec::new();
    let (site, sent) = loop {
        let (site, queue) = match &system.message_group {
            _ if !system.lite_topic().is_empty() => layout.queue_of_child(system.lite_topic())?,
            Some(order_key) if !order_key.is_empty() => layout.queue_of(order_key)?,
            _ => layout.any_queue(&unreachable)?,
        };
        let header = header::SendRequest {
            topic,
            default_topic: layout.is_planned.then_some(name::TEMPLATE_TOPIC),
            default_queue_count: layout.is_planned.then_some(site.write_queues as i32),
            queue_id: queue as i32,
            born_time: system.born_time.map_or(now, Time::millis),
            properties: Some(&properties),
            // The answer has to be back by the deadline.
            patience_millis: call
                .patience()
                .map(|left| (left - left / 6).as_millis().try_into().unwrap_or(u32::MAX)),
            ..Default::default()
        };
        match client.reach(site).send(&header, body.clone()).await {
            Err(failure)
                if failure.is_turned_away()
                    && system.message_group().is_empty()
                    && system.lite_topic().is_empty() =>
            {
                unreachable.push(site.name.as_str());
                layout.any_queue(&unreachable).map_err(|_| failure)?;
            }
            sent => break (site, sent?),
        }
    };
    let header = sent.header()?;
    let mut result = SendResult {
        status: Status::ok(),
        message_id: system.message_id.clone(),
        offset: header.queue_offset,
        recall_handle: header.recall_handle.unwrap_or_default().into(),
        ..SendResult::default()
    };
    if system.message_type() == MessageType::Transaction {
        client.note_transaction();
        let id = TransactionId {
            position: sent.position()?,
            sequence: result.offset,
            broker: &site.name,
        };
        result.transaction_id = id.to_string();
    }
    Ok(result)
}

pub async fn end_transaction(
    _: &Call,
    client: &Arc<Client>,
    request: EndTransactionRequest,
) -> Result<StatusResponse> {
    let topic = topic_name(&request.topic)?;
    let id = TransactionId::parse(&request.transaction_id)?;
    client.note_transaction();
    let outcome = match request.resolution() {
        Resolution::Commit => Outcome::Commit,
        Resolution::Rollback => Outcome::Rollback,
        // A check has counted when it was sent.
        Resolution::Unspecified => return done(),
    };
    client.at_broker((topic, id.broker), |it| it.end_transaction(topic, id, outcome)).await?;
    done()
}

pub async fn recall(
    _: &Call,
    client: &Arc<Client>,
    request: RecallRequest,
) -> Result<RecallResponse> {
    let topic = topic_name(&request.topic)?;
    client.layout(topic).await?.check_kind(|| Kind::Delay)?;
    let handle = request.recall_handle.parse::<RecallHandle>().ok();
    let handle = handle.filter(|handle| handle.topic == topic).ok_or(Refusal::NoTimer)?;
    let broker = match client.node().has_retired(&handle.broker_name) {
        true => &client.node().settings().broker_name,
        false => &handle.broker_name,
    };
    client.at_broker((topic, broker), |it| it.recall(&handle)).await?;
    Ok(RecallResponse { status: Status::ok(), message_id: handle.unique_key })
}
