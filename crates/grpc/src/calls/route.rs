//! Routes and assignments. Every queue is given the address that the client dialled.

use std::sync::Arc;
use std::time::Duration;

use apogee_protocol::Language;
use apogee_protocol::property::Kind;

use super::{group_name, topic_name};
use crate::call::Call;
use crate::client::{Client, Manner};
use crate::failure::{Failure, Result};
use crate::layout::{Layout, Site};
use crate::wire::*;

const ADDRESSES_MAX: usize = 32;
const NAME_BYTES_MAX: usize = 255;
const EVERY_QUEUE: i32 = -1;
/// A push consumer keeps one call open for each assignment. A FIFO batch may be a single message, so
/// it gets several. They all take from every queue.
const FIFO_CALLS: i32 = 8;
/// A client that was running before this door knew it repeats its receives each second.
const RECEIVE_WAIT: Duration = Duration::from_millis(1500);

/// A consumer that works on a batch side by side is assigned only negative numbers. It names them in
/// its receives, so a door that has restarted learns it again.
pub fn marks_concurrent(queue: &Queue) -> bool {
    queue.id < 0
}

pub async fn route(
    call: &Call,
    client: &Arc<Client>,
    request: RouteRequest,
) -> Result<RouteResponse> {
    client.note_routed();
    let layout = client.fresh_layout(topic_name(&request.topic)?).await?;
    let model = model(call, request.topic, request.endpoints, &layout)?;
    let queues = layout.sites.iter().flat_map(|site| {
        (0..site.read_queues.max(site.write_queues).max(1)).map(|id| queue(&model, site, id as i32))
    });
    Ok(RouteResponse { status: Status::ok(), queues: queues.collect() })
}

/// Every member gets the same answer, since leases keep them apart.
pub async fn assignment(
    call: &Call,
    client: &Arc<Client>,
    request: AssignmentRequest,
) -> Result<AssignmentResponse> {
    let mut layout = client.layout(topic_name(&request.topic)?).await?;
    let Manner { is_ordered: is_fifo, parent } =
        client.manner(group_name(&request.group)?, &mut layout).await?;
    let may_be_starting = parent.is_some() && call.language() == Language::from_name("JAVA");
    let first = if may_be_starting { client.assignment_round() * FIFO_CALLS } else { 0 };
    let model = model(call, request.topic, request.endpoints, &layout)?;
    if is_fifo && !client.is_manner_known() {
        tokio::time::sleep(RECEIVE_WAIT).await;
    }
    let ids = match (is_fifo, client.is_concurrent()) {
        (false, _) => EVERY_QUEUE..0,
        (true, true) => -first - FIFO_CALLS..-first,
        (true, false) => first..first + FIFO_CALLS,
    };
    let mut assignments = Vec::new();
    for site in layout.readable()? {
        let model = queue(&model, site, EVERY_QUEUE);
        assignments
            .extend(ids.clone().map(|id| Assignment { queue: Queue { id, ..model.clone() } }));
    }
    Ok(AssignmentResponse { status: Status::ok(), assignments })
}

/// What all queues of a response have in common.
fn model(call: &Call, topic: Resource, mut endpoints: Endpoints, layout: &Layout) -> Result<Queue> {
    let texts = endpoints.addresses.iter().map(|address| &address.host).chain([&topic.namespace]);
    if endpoints.addresses.len() > ADDRESSES_MAX || { texts }
        .any(|text| text.len() > NAME_BYTES_MAX)
    {
        return Err(Failure::new(
            Code::IllegalAccessPoint,
            format_args!(
                "the limit is {ADDRESSES_MAX} addresses, and {NAME_BYTES_MAX} bytes for a host or a namespace"
            ),
        ));
    }
    if endpoints.addresses.is_empty() {
        let local = call.channel.arrival.local;
        endpoints.set_scheme(if local.is_ipv4() { Scheme::V4 } else { Scheme::V6 });
        endpoints
            .addresses
            .push(Address { host: local.ip().to_string(), port: local.port().into() });
    }
    let is_listed = |kind: &Kind| match layout.kind {
        Some(declared) => *kind == declared,
        None if *kind == Kind::Lite => false,
        None => *kind != Kind::Priority || knows_priorities(call),
    };
    let accepted = Kind::ALL.into_iter().filter(is_listed);
    Ok(Queue {
        topic,
        broker: Broker { name: String::new(), endpoints },
        accepted_types: accepted.map(|kind| MessageType::from(kind).into()).collect(),
        ..Queue::default()
    })
}

/// These two SDKs fail on a route with a type that they do not know. The others pass over it.
fn knows_priorities(call: &Call) -> bool {
    match call.language().name() {
        "JAVA" => call.version() >= Some([5, 2, 0]),
        "DOTNET" => call.version() >= Some([5, 2, 1]),
        _ => true,
    }
}

fn queue(model: &Queue, site: &Site, id: i32) -> Queue {
    let has = |count: u32| id.max(0) < count as i32;
    let mut queue = Queue { id, ..model.clone() };
    queue.broker.name.clone_from(&site.name);
    queue.set_permission(match (has(site.read_queues), has(site.write_queues)) {
        (true, true) => Permission::ReadWrite,
        (true, false) => Permission::Read,
        (false, true) => Permission::Write,
        (false, false) => Permission::None,
    });
    queue
}
