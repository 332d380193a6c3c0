//! Between gRPC messages and stored ones, so that each protocol's clients read the other's.

mod incoming;
mod outgoing;

pub use incoming::{plain_body, properties};
pub use outgoing::delivered;
