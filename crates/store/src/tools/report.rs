//! What the tools say about a data directory.

use std::ops::Range;
use std::path::PathBuf;

use serde::Serialize;

use crate::{Millis, Position};

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub format_version: u16,
    pub log_id: String,
    pub segments: Vec<FileSummary>,
    pub checkpoints: Vec<FileSummary>,
    pub index_files: Vec<FileSummary>,
    /// The least and the greatest store time.
    pub times: Option<(Millis, Millis)>,
    pub topics: Vec<TopicSummary>,
    pub findings: Vec<Finding>,
    pub losses: Vec<Loss>,
}

impl Report {
    pub fn is_damaged(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity != Severity::TornTail)
    }
}

#[derive(Debug, Serialize)]
pub struct FileSummary {
    pub name: String,
    pub bytes: u64,
    /// The part of the log that it holds or covers.
    pub positions: Range<Position>,
}

#[derive(Debug, Serialize)]
pub struct TopicSummary {
    pub name: String,
    /// The offsets of each queue.
    pub queues: Vec<Range<u64>>,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub path: PathBuf,
    /// `None` for a file that is missing.
    pub bytes: Option<Range<u64>>,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// A write that nothing proves to have been synced. The next start cuts it off.
    TornTail,
    /// An index file or a checkpoint, which holds no message.
    Derived,
    Damage,
}

/// What damage has cost.
#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Loss {
    /// No message is left at these offsets.
    Messages { topic: String, queue: u32, offsets: Range<u64> },
    /// Lost bytes may have held these offsets, so they are never given out.
    Skipped { topic: String, queue: u32, offsets: Range<u64> },
    /// The topic's creation or growth is lost. Its messages are kept under this name.
    TopicSettings { topic: String },
    /// The group's creation is lost. Its offsets are kept.
    GroupSettings { group: String },
    /// The half message of an undecided transaction.
    Transaction { topic: String, group: String, position: Position },
    /// Scheduled messages that had yet to fire.
    Timers { count: u64 },
}
