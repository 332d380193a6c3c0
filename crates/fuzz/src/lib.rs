//! What must hold for any input to Apogee's parsers. The fuzzer in `fuzz/` and this crate's seeded
//! tests run the same checks.

#![expect(clippy::expect_used, clippy::panic, reason = "a panic is how a check reports a finding")]

pub mod frames;
pub mod headers;
pub mod json;
pub mod records;
pub mod segments;
pub mod sql;

pub struct Target {
    pub name: &'static str,
    /// Panics on a finding.
    pub check: fn(&[u8]),
    /// Well-formed inputs, for mutation to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 6] =
    [frames::TARGET, headers::TARGET, json::TARGET, records::TARGET, sql::TARGET, segments::TARGET];
