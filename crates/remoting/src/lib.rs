//! One multiplexed connection of RocketMQ's classic protocol. Both ends are alike: each sends
//! requests through a [`Connection`] and answers the other's through a [`Service`].
//!
//! This crate is internal to Apogee, and its API may change in any release.

pub mod address;
mod burst;
mod connection;
mod driver;
mod inbound;
mod outbound;
mod owed;
mod room;
mod service;
mod socket;
mod stream;
pub mod tls;
mod watched;

pub use burst::{Answers, Promise, Taken};
pub use connection::{CallError, Connection, PendingResponse};
pub use driver::{Closed, Driver};
pub use room::{Room, Share};
pub use service::{NoService, Reply, Service};
pub use socket::{Socket, name_event_loop};
pub use stream::{Stream, dial, socket};
pub use watched::{Watched, file_error, files_below, read_small_file};
