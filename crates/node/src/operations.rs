//! What front doors can ask of a node. Messages come back as RocketMQ records, one after another.

mod admin;
mod allowance;
mod cancel;
mod harvest;
mod lite;
mod lookup;
mod membership;
mod offsets;
mod pace;
mod peek;
mod pop;
mod produce;
mod pull;
mod redrive;
mod repeats;
mod replies;
mod scan;
mod send;
mod start;

pub use apogee_broker::Selection;
pub(crate) use harvest::message_in;
pub use lite::ChildrenPopped;
pub(crate) use lite::{ChildReader, Subscribers, expire_children, stow_children};
pub use lookup::Boundary;
pub(crate) use membership::Clients;
pub use offsets::ResetTo;
pub use pace::PATIENCE;
pub(crate) use peek::Polls;
pub use pop::Popped;
pub use produce::Outcome;
pub use pull::{Pull, Pulled};
pub(crate) use scan::{Budget, Stretch, scan, slots_at};
pub use send::{Admitted, Hindrance};

/// A held pull or pop looks again this often, which shows that its cohort is still there.
const LOOK_INTERVAL: std::time::Duration = std::time::Duration::from_secs(30);
