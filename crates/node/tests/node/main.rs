#![cfg(test)]

mod consuming;
mod deferred;
mod rig;
mod simulation;
mod storage;
