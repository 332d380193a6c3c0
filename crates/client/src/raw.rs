//! Typed calls on one connection, with no routing and no retries. The rest of the client and
//! Apogee's own tools are built on these. They are not public API, and may change in any release.
//!
//! A call queues its request at once and returns the response as a separate future, so calls made
//! in a row leave in that order, and in few writes.

mod calls;
mod link;

pub(crate) use calls::send_request;
pub use calls::{Pulled, Sent};
pub use link::{Call, Failure, Interceptor, Link};

pub use crate::compression::unpack;
