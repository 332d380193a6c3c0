use crate::BYTES_MAX;
use crate::sql::DEPTH_MAX;

/// Why an expression was refused. A position counts characters, from 1.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    #[error("unknown expression type {0:?}: use TAG or SQL92")]
    UnknownType(String),
    #[error("the expression has {bytes} bytes, and may not go past position {BYTES_MAX}")]
    TooLong { bytes: usize },
    #[error("at position {position}: nested more than {DEPTH_MAX} deep")]
    TooDeep { position: usize },
    #[error("at position {position}: expected {expected}, found {found}")]
    Unexpected { position: usize, expected: &'static str, found: String },
    #[error("at position {position}: {reason}")]
    Invalid { position: usize, reason: &'static str },
}

/// The start of a peer's text, short enough for a reply or a log line.
pub(crate) fn excerpt(text: &str) -> String {
    text.chars().take(32).collect()
}
