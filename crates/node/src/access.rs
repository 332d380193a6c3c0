//! Who may do what on this node.

mod log_limit;

pub use log_limit::LogLimit;
