//! What a consumer does about a message that it has received.

use std::sync::Arc;

use apogee_broker::{Backoff, Hiding};
use futures_util::future::join_all;

use super::{done, group_name, topic_name};
use crate::call::Call;
use crate::client::Client;
use crate::failure::{Failure, Result};
use crate::ticket::{Handle, Lease};
use crate::wire::{AckRequest, AckResponse, AckResult, ChangeRequest, ChangeResponse, Code};
use crate::wire::{DeadLetterRequest, Status, StatusResponse};

const ENTRIES_MAX: usize = 4096;

pub async fn acknowledge(
    call: &Call,
    client: &Arc<Client>,
    request: AckRequest,
) -> Result<AckResponse> {
    let names = (group_name(&request.group)?, topic_name(&request.topic)?);
    if request.entries.len() > ENTRIES_MAX {
        let cause = format!("a call acknowledges at most {ENTRIES_MAX} messages");
        return Err(Failure::new(Code::PayloadTooLarge, cause));
    }
    let entries = join_all(request.entries.into_iter().map(|entry| async move {
        let settled = async {
            let lease = take_over(call, client, names, &entry.receipt_handle)?;
            client.at_broker(lease.home(), |broker| broker.acknowledge(lease)).await
        };
        let status =
            settled.await.map_or_else(|failure| failure.of_lease().into(), |()| Status::ok());
        AckResult { message_id: entry.message_id, receipt_handle: entry.receipt_handle, status }
    }))
    .await;
    Ok(AckResponse { status: Status::summary(entries.iter().map(|entry| &entry.status)), entries })
}

pub async fn change_invisible_time(
    call: &Call,
    client: &Arc<Client>,
    request: ChangeRequest,
) -> Result<ChangeResponse> {
    let changed = async {
        let names = (group_name(&request.group)?, topic_name(&request.topic)?);
        let invisible_for = check_invisible_time(request.invisible_time.millis(), 0)?;
        let lease = take_over(call, client, names, &request.receipt_handle)?;
        let hiding = match lease.handle.expiry {
            _ if request.suspend() => Hiding::Unseen,
            // The door renews a push consumer's leases, so such a one calls only after a failure.
            None => Hiding::GivenBack,
            Some(_) => Hiding::Kept,
        };
        let pop_time = client
            .at_broker(lease.home(), |broker| broker.hide(lease, invisible_for, hiding))
            .await?;
        let expiry = Some(call.node().now().time + invisible_for);
        Ok(Handle { pop_time, expiry, ..lease.handle }.to_string())
    };
    // The Java SDK keeps the handle of a response before it reads the status.
    Ok(match changed.await.map_err(Failure::of_lease) {
        Ok(receipt_handle) => ChangeResponse { status: Status::ok(), receipt_handle },
        Err(failure) => {
            ChangeResponse { status: failure.into(), receipt_handle: request.receipt_handle }
        }
    })
}

/// A FIFO push consumer retries by itself, and makes this call when it gives up.
pub async fn dead_letter(
    call: &Call,
    client: &Arc<Client>,
    request: DeadLetterRequest,
) -> Result<StatusResponse> {
    let names = (group_name(&request.group)?, topic_name(&request.topic)?);
    let forwarded = async {
        let lease = take_over(call, client, names, &request.receipt_handle)?;
        client.at_broker(lease.home(), |broker| broker.dead_letter(lease)).await
    };
    forwarded.await.map_err(Failure::of_lease)?;
    done()
}

pub fn check_invisible_time(millis: i64, least: i64) -> Result<i64> {
    if (least..=Backoff::WAIT_MAX).contains(&millis) {
        return Ok(millis);
    }
    let cause =
        format!("invisibleDuration (invisibleTime) must be from {} s to 12 h", least / 1000);
    Err(Failure::new(Code::IllegalInvisibleTime, cause))
}

/// The consumer has finished with the message, so its lease is renewed no more.
fn take_over<'a>(
    call: &Call,
    client: &Client,
    (group, topic): (&'a str, &'a str),
    receipt_handle: &'a str,
) -> Result<Lease<'a>> {
    let handle = Handle::parse(receipt_handle)?;
    match handle.expiry {
        None => client.stop_renewing(receipt_handle),
        Some(expiry) if expiry < call.node().now().time => {
            return Err(Failure::new(
                Code::InvalidReceiptHandle,
                "the invisibleDuration of this receiptHandle has run out",
            ));
        }
        Some(_) => {}
    }
    Ok(Lease { group, topic, handle })
}
