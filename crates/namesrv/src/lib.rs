//! What a name server knows: which brokers are alive, and which queues each has. It learns all of
//! it from registrations, so it stores nothing and talks to no other name server.
//!
//! This crate is internal to Apogee, and its API may change in any release.

mod compressed;
mod routes;

pub use compressed::decode_compressed;
pub use routes::{Address, Registrant, Routes, RoutesFull};
