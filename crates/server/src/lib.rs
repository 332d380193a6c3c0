//! Runs an Apogee node, a name server and a broker for RocketMQ clients, inside your process.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let directory = tempfile::tempdir()?;
//! let node = apogee_server::Server::builder(directory.path()).free_ports().start().await?;
//! println!("point clients at {}", node.namesrv_address());
//! node.stop().await?;
//! # Ok(()) }
//! ```
#![warn(missing_docs, missing_debug_implementations, unnameable_types)]

mod access;
mod archive;
mod builder;
mod error;
mod event_loop;
mod listen;
mod replication;
mod server;
mod tls;

pub use access::AuthMode;
#[doc(hidden)]
pub use apogee_insight::note_logged_error;
pub use builder::{Builder, Flush, Role};
pub use error::{Error, ErrorKind};
#[doc(hidden)]
pub use event_loop::{further_loops, run_event_loop};
pub use server::Server;
pub use tls::TlsMode;
