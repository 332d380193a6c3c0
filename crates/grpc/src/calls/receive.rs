//! A receive waits on the topic's brokers without taking anything, and then pops from one that has
//! a message. So nothing is leased for a call that has been answered or abandoned.

use std::sync::Arc;
use std::time::Duration;

use apogee_broker::{Pop, Shape};
use apogee_filter::Filter;
use apogee_node::Error;
use apogee_protocol::Language;
use futures_util::future::select_all;
use futures_util::stream;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::consume::check_invisible_time;
use super::lite::check_parent;
use super::route::marks_concurrent;
use super::{group_name, topic_name};
use crate::broker::Wish;
use crate::call::{Call, Response, respond};
use crate::client::{Client, Delivery, Manner, RENEWED_FOR};
use crate::failure::{Cause, Failure, Result};
use crate::layout::{Layout, PLAN_LIFE, Site};
use crate::wire::*;

const INVISIBLE_MIN: i64 = 10_000;
pub const POLLING_DEFAULT: Duration = Duration::from_secs(20);
const POLLING_MAX: Duration = Duration::from_secs(100);
/// The response must be back before the client's deadline, which may equal its polling time.
const DEADLINE_MARGIN: Duration = Duration::from_secs(1);

pub async fn receive(
    call: &Call,
    client: &Arc<Client>,
    request: ReceiveRequest,
) -> Result<Response> {
    let deadline = Instant::now() + polling_time(call, &request);
    let (group, topic) = (group_name(&request.group)?, topic_name(&request.queue.topic)?);
    check_filter(&request.filter)?;
    let invisible_for = match request.auto_renew {
        true => client.check_room_to_renew().map(|()| RENEWED_FOR),
        false => {
            check_invisible_time(request.invisible_time.unwrap_or_default().millis(), INVISIBLE_MIN)
        }
    }?;
    let mut layout = client.layout(topic).await?;
    let Manner { is_ordered: ordered, parent } = client.manner(group, &mut layout).await?;
    parent.iter().try_for_each(|parent| check_parent((group, parent), topic))?;
    client.note_receive(request.auto_renew && marks_concurrent(&request.queue));
    client.note_consuming(group, topic, &request.filter, request.auto_renew);
    parent.iter().for_each(|_| client.note_lite_receive());
    // Go's only lite consumer is a push consumer, which sets an invisible time of its own.
    let is_pushed = request.auto_renew || parent.is_some() && call.language() == Language::GO;
    let pop = Pop {
        group: group.into(),
        topic: topic.into(),
        // Leases keep consumers apart, so no call has to wait on an empty or a blocked queue.
        queue: None,
        count: (request.batch_size.max(0) as usize).min(Pop::COUNT_MAX),
        invisible_for,
        ordered,
        shape: if is_pushed { shape_for(call, client) } else { Shape::Any },
        attempt_id: request.attempt_id.filter(|id| !id.is_empty()),
        from_oldest: false,
    };
    let ReceiveRequest {
        queue: Queue { topic, broker, .. }, filter: expression, auto_renew, ..
    } = request;
    let lite_client = parent.map(|_| client.id().into());
    let wish = Arc::new(Wish { pop, expression, topic, auto_renew, lite_client });
    let delivery = loop {
        match client
            .follow(&mut layout, |it| search(client, it, &wish, &broker.name, deadline))
            .await
        {
            Err(failure) if layout.is_planned && failure.code == Code::TopicNotFound => {}
            found => break found?,
        }
        sleep_until(deadline.min(Instant::now() + PLAN_LIFE)).await;
        if Instant::now() >= deadline || client.gone.is_cancelled() {
            break None;
        }
        layout = client.layout(&wish.pop.topic).await?;
    };
    let status = match delivery {
        Some(_) => Status::ok(),
        None => Failure::new(Code::MessageNotFound, "no new message").into(),
    };
    let first = ReceiveResponse { status: Some(status), ..Default::default() };
    let messages = delivery.into_iter().flatten();
    let messages =
        messages.map(|message| ReceiveResponse { message: Some(message), ..Default::default() });
    let now = Time::from_millis(call.node().now().time);
    let last = ReceiveResponse { delivery_time: Some(now), ..Default::default() };
    Ok(respond(stream::iter([first].into_iter().chain(messages).chain([last]).map(Ok))))
}

/// A push consumer works through a FIFO batch in sequence. Go's goes on while a failed message waits
/// for its retry, and the others stop. One that started before its topic was FIFO has no sequence.
fn shape_for(call: &Call, client: &Client) -> Shape {
    match call.language() == Language::GO || client.is_concurrent() {
        true => Shape::OnePerKey,
        false => Shape::OneKey,
    }
}

/// Apache's proxy checks only tags. For bad SQL it passes on its broker's general refusal.
fn check_filter(filter: &FilterExpression) -> Result<()> {
    let code = if filter.filter_type() == FilterType::Sql {
        Code::InternalError
    } else {
        Code::IllegalFilter
    };
    Filter::parse(filter.type_name(), &filter.expression).map(drop).map_err(|error| {
        Failure::new(code, format_args!("the filterExpression is invalid: {error}"))
    })
}

/// Starts at the broker that the client named, so that its rotation keeps the brokers fair. One
/// that fails is left out, and the search fails with the last of them.
async fn search(
    client: &Arc<Client>,
    layout: Arc<Layout>,
    wish: &Arc<Wish>,
    named: &str,
    deadline: Instant,
) -> Result<Option<Delivery>> {
    // A push consumer has a call open for each broker.
    let mut sites = layout.readable()?;
    sites.retain(|site| !wish.auto_renew || site.name == named);
    let mut next = sites.iter().position(|site| site.name == named).unwrap_or(0);
    let mut woken = Ok(());
    loop {
        let site = *sites.get(next).ok_or_else(|| layout.lacks(named))?;
        let taken = match woken {
            Ok(()) => take(client, site, wish).await,
            Err(failure) => Err(failure),
        };
        let taken = match taken {
            Err(failure) if failure.cause == Cause::Unsubscribed => {
                client.resubscribe(site, &wish.pop).await.map(|()| None)
            }
            taken => taken,
        };
        match taken {
            Ok(Some(delivery)) => return Ok(Some(delivery)),
            Ok(None) if Instant::now() >= deadline => return Ok(None),
            Ok(None) => {}
            Err(failure) if sites.len() == 1 => return Err(failure),
            Err(_) => drop(sites.remove(next)),
        }
        let first = first_with_message(client, &sites, wish);
        match client.gone.run_until_cancelled(timeout_at(deadline, first)).await {
            Some(Ok(first)) => (woken, next) = first,
            None if client.door.closing.is_cancelled() => return Err(Error::Stopping.into()),
            _ => return Ok(None),
        }
    }
}

/// Also resolves if a wait fails. The number is that of the site.
async fn first_with_message(client: &Client, sites: &[&Site], wish: &Wish) -> (Result<()>, usize) {
    let mut waits = Vec::new();
    for site in sites {
        waits.push(Box::pin(client.reach(site).await_message(wish)));
    }
    let (woken, number, _) = select_all(waits).await;
    (woken, number)
}

/// The pop has a task of its own, so that if the call is abandoned its messages are given back.
async fn take(client: &Arc<Client>, site: &Site, wish: &Arc<Wish>) -> Result<Option<Delivery>> {
    let (client, site, wish) = (client.clone(), site.clone(), wish.clone());
    let taking = tokio::spawn(async move {
        let (pop_time, records) = match client.reach(&site).pop(&wish).await {
            // The receive may have time left, and tries again.
            Err(failure) if failure.cause == Cause::Rate => return Ok(None),
            popped => popped?,
        };
        Ok((!records.is_empty()).then(|| Delivery::new(client, wish, site.name, pop_time, records)))
    });
    taking.await.map_err(|_| Error::Stopping)?
}

/// Older SDKs, and Go's simple consumer, say it only through their deadline.
fn polling_time(call: &Call, request: &ReceiveRequest) -> Duration {
    let asked = request.polling_time.map(|time| Duration::from_millis(time.millis().max(0) as u64));
    let allowed = call.patience().map(|left| left - DEADLINE_MARGIN.min(left / 4));
    asked.into_iter().chain(allowed).min().unwrap_or(POLLING_DEFAULT).min(POLLING_MAX)
}
