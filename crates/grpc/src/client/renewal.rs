//! A push consumer never says how long it needs, so its leases are renewed while it is alive.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use apogee_broker::Hiding;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::Client;
use crate::broker::Wish;
use crate::failure::{Failure, Result};
use crate::ticket::{Handle, Lease};
use crate::wire::Code;

/// The invisible time of a lease that is renewed, in ms.
pub const RENEWED_FOR: i64 = 60_000;
const RENEW_AFTER: Duration = Duration::from_secs(20);
/// A handler that takes longer is stuck, and its message goes to somebody else.
const HELD_MAX: Duration = Duration::from_secs(3 * 3600);
/// Leaves time for the acknowledgements that a departing client still has in flight.
const RELEASED_FOR: i64 = 1000;
const RENEWALS_MAX: usize = 100_000;

/// By receipt handle.
pub type Renewals = HashMap<String, Renewal>;

pub struct Renewal {
    wish: Arc<Wish>,
    received: Instant,
    renewed: Instant,
}

impl Client {
    pub fn check_room_to_renew(&self) -> Result<()> {
        if self.renewals.lock().len() < RENEWALS_MAX {
            return Ok(());
        }
        let cause = format!("this consumer holds its limit of {RENEWALS_MAX} messages");
        Err(Failure::new(Code::TooManyRequests, cause))
    }

    pub(super) fn start_renewing(&self, handle: String, wish: Arc<Wish>, received: Instant) {
        self.renewals.lock().insert(handle, Renewal { wish, received, renewed: received });
    }

    pub fn stop_renewing(&self, handle: &str) {
        self.renewals.lock().remove(handle);
    }

    /// One that fails for now is tried again at the next tick.
    pub(super) async fn renew_due(&self) {
        let now = Instant::now();
        let mut due = Vec::new();
        self.renewals.lock().retain(|handle, renewal| {
            if now - renewal.renewed >= RENEW_AFTER {
                due.push((handle.clone(), renewal.wish.clone()));
            }
            now - renewal.received < HELD_MAX
        });
        let renewals = due.iter().map(|(handle, wish)| async move {
            match self
                .reschedule(handle, wish, RENEWED_FOR, Hiding::Kept)
                .await
                .map_err(Failure::of_lease)
            {
                Ok(()) => {
                    _ = self.renewals.lock().get_mut(handle).map(|renewal| renewal.renewed = now)
                }
                Err(failure) if failure.code == Code::InvalidReceiptHandle => {
                    self.stop_renewing(handle)
                }
                Err(_) => {}
            }
        });
        join_all(renewals).await;
    }

    /// A lease that cannot be released runs out by itself.
    pub(super) async fn release_all(&self) {
        let held = std::mem::take(&mut *self.renewals.lock());
        join_all(held.iter().map(|(handle, renewal)| {
            self.reschedule(handle, &renewal.wish, RELEASED_FOR, Hiding::Kept)
        }))
        .await;
    }

    pub(super) async fn reschedule(
        &self,
        handle: &str,
        wish: &Wish,
        invisible_for: i64,
        hiding: Hiding,
    ) -> Result<()> {
        let lease = Lease {
            group: &wish.pop.group,
            topic: &wish.pop.topic,
            handle: Handle::parse(handle)?,
        };
        self.at_broker(lease.home(), |broker| broker.renew(lease, invisible_for, hiding)).await
    }
}
