/// Why a peer's bytes could not be understood.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the {0} is cut short")]
    Truncated(&'static str),
    #[error("the {0} is not UTF-8")]
    NotText(&'static str),
    #[error("the {0} is malformed")]
    Malformed(&'static str),
    #[error("a frame of {0} bytes is over the limit of {limit}", limit = crate::frame::FRAME_BYTES_MAX)]
    FrameTooLarge(usize),
    #[error("a frame header of {0} bytes is over the limit of {limit}", limit = crate::frame::HEADER_BYTES_MAX)]
    HeaderTooLarge(usize),
    #[error("header encoding {0} is neither JSON (0) nor binary (1)")]
    UnknownEncoding(u8),
    #[error("the header field `{0}` is missing")]
    MissingField(&'static str),
    #[error("the header field `{0}` has a value that does not fit its type")]
    InvalidField(&'static str),
    #[error("invalid JSON: {0}")]
    Json(#[from] serde_json::Error),
}
