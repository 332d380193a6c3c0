//! Between gRPC messages and stored ones, so that each protocol's clients read the other's.

mod gzip;
mod incoming;
mod outgoing;

pub use gzip::plain_bodies;
pub use incoming::properties;
pub use outgoing::delivered;
