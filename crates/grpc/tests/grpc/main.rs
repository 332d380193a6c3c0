//! What no stock SDK would send, and what needs several nodes. The SDKs are in `interop/grpc`.
#![cfg(test)]

mod access;
mod cluster;
mod consuming;
mod keys;
mod lite;
mod moving;
mod refusals;
mod rig;
