use std::fmt;
use std::ops::Deref;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use super::Group;
use super::handler::Observation;
use super::lease::{Hiding, Lease};
use super::send_back::Destination;
use super::statistics::Meter;
use crate::error::check_duration;
use crate::hook::Outcome;
use crate::{Error, Received};

/// A [`Received`] message that is hidden from the rest of the group. Dropping it lets the lease run
/// out, and the message is then delivered again.
#[must_use = "a message that is not acknowledged is delivered again"]
pub struct Leased {
    group: Arc<Group>,
    meter: Arc<Meter>,
    observation: Observation,
    lease: Lease,
}

impl Leased {
    pub(super) fn new(group: &Arc<Group>, meter: &Arc<Meter>, lease: Lease) -> Self {
        let observation = Observation::begin(group, slice::from_ref(&lease.message));
        Self { group: group.clone(), meter: meter.clone(), observation, lease }
    }

    /// Says that the message is consumed. If the lease had run out, it may come again all the same.
    pub async fn ack(self) -> Result<(), Error> {
        self.end(Outcome::Succeeded)?;
        self.lease.ack(&self.group).await
    }

    /// Acknowledges several messages, with one request for each run of them from one topic and
    /// broker. After an error, some may be acknowledged and the others come again.
    pub async fn ack_all(messages: impl IntoIterator<Item = Self>) -> Result<(), Error> {
        let messages: Vec<_> = messages.into_iter().collect();
        let go_together = |left: &Self, right: &Self| {
            let (one, other) = (left.lease.message.queue(), right.lease.message.queue());
            Arc::ptr_eq(&left.group, &right.group)
                && (one.topic(), one.broker()) == (other.topic(), other.broker())
        };
        for run in messages.chunk_by(go_together) {
            run.iter().try_for_each(|message| message.end(Outcome::Succeeded))?;
            let leases: Vec<_> = run.iter().map(|message| &message.lease).collect();
            Lease::ack_together(&leases, &run[0].group).await?;
        }
        Ok(())
    }

    /// Gives the message back, to be delivered again after a delay of a millisecond to a day.
    pub async fn retry_after(mut self, delay: Duration) -> Result<(), Error> {
        self.end(Outcome::Failed)?;
        self.hide(delay, Hiding::GivenBack).await
    }

    /// Moves the message to the topic `%DLQ%group`.
    pub async fn dead_letter(self) -> Result<(), Error> {
        self.end(Outcome::Failed)?;
        self.group.send_back(&self.lease.message, Destination::DeadLetters).await?;
        self.lease.ack(&self.group).await
    }

    /// Makes the lease run out this long from now, at most a day.
    pub async fn extend(&mut self, duration: Duration) -> Result<(), Error> {
        self.hide(duration, Hiding::Kept).await
    }

    async fn hide(&mut self, duration: Duration, hiding: Hiding) -> Result<(), Error> {
        self.group.client().check_open()?;
        check_duration("the duration", duration)?;
        self.lease.hide_for(&self.group, duration, hiding).await
    }

    fn end(&self, outcome: Outcome) -> Result<(), Error> {
        self.group.client().check_open()?;
        let (batch, handled) =
            (slice::from_ref(&self.lease.message), outcome == Outcome::Succeeded);
        self.observation.end(&self.group, &self.meter, batch, outcome, handled.into());
        Ok(())
    }
}

impl Deref for Leased {
    type Target = Received;

    fn deref(&self) -> &Received {
        &self.lease.message
    }
}

impl fmt::Debug for Leased {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Leased").field(&self.lease.message).finish()
    }
}
