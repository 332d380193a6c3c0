//! The permission of the broker as a whole, with which an operator drains it.

use apogee_protocol::body::permission::{INHERIT, PRIORITY, READ, WRITE};
use apogee_protocol::name;

use crate::state::Change;
use crate::{Broker, Event, Refusal};

impl Broker {
    pub fn permission(&self) -> u32 {
        self.state.permission.unwrap_or(READ | WRITE)
    }

    /// The bits of a topic's permission that routes may show.
    pub fn route_mask(&self, topic: &str) -> u32 {
        if self.has_handed_over(topic) { 0 } else { self.permission() | INHERIT | PRIORITY }
    }

    pub fn set_permission(&mut self, permission: u32) -> Result<(), Refusal> {
        if permission & !(READ | WRITE | INHERIT) != 0 {
            return Err(Refusal::Invalid(format!(
                "{permission} is no broker permission: use 6, 4 (read only), 2 (write only) or 0"
            )));
        }
        if permission != self.permission() {
            self.log(Change::PermissionSet { permission });
            let topics = self.topics().filter_map(|(topic, _)| self.topic_id(topic).ok());
            for id in topics.collect::<Vec<_>>() {
                self.announce(Event::TopicChanged(id));
            }
        }
        Ok(())
    }

    /// Consumers' retries still go through, or a broker could never be drained.
    #[inline]
    pub fn check_writable(&self, topic: &str) -> Result<(), Refusal> {
        if self.is_closed() && !self.still_takes_sends(topic) {
            return Err(self.retiring());
        }
        match self.permission() & WRITE != 0 {
            _ if topic.starts_with(name::RETRY_PREFIX) => Ok(()),
            true => self.settings.check_may_change(),
            false => Err(self.closed_to("sends")),
        }
    }

    #[inline]
    pub(crate) fn check_readable(&self) -> Result<(), Refusal> {
        if self.permission() & READ != 0 { Ok(()) } else { Err(self.closed_to("consumers")) }
    }

    #[cold]
    fn closed_to(&self, what: &str) -> Refusal {
        Refusal::Forbidden(format!(
            "broker {} is closed to {what}: its brokerPermission is {}",
            self.settings.broker_name,
            self.permission()
        ))
    }
}
