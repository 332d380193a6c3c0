#![cfg(test)]

mod consuming;
mod deferred;
mod metrics;
mod rig;
mod simulation;
mod storage;
