//! An async client for Apogee and Apache RocketMQ.

#![warn(missing_docs)]

#[doc(hidden)]
pub mod raw;
