//! Rules for the names of topics and groups, and the names that RocketMQ gives a meaning.

pub const RETRY_PREFIX: &str = "%RETRY%";
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";
/// The template from which a first send creates its topic.
pub const TEMPLATE_TOPIC: &str = "TBW102";
pub const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";
/// Lists the transactions that ran out of checks.
pub const UNDECIDED_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";
pub const DEFAULT_REGION: &str = "DefaultRegion";

pub const TOPIC_BYTES_MAX: usize = 127;
/// The longest group whose retry topic still fits the record that 4.x and Go clients read.
pub const GROUP_BYTES_MAX: usize = TOPIC_BYTES_MAX - RETRY_PREFIX.len();

pub fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}

pub fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}

/// The topic that carries the answers to a cluster's request messages.
pub fn reply_topic(cluster: &str) -> String {
    format!("{cluster}_REPLY_TOPIC")
}

/// Topics that Apache keeps for itself, and that no client may send to.
pub fn is_reserved_topic(topic: &str) -> bool {
    matches!(
        topic,
        "SCHEDULE_TOPIC_XXXX"
            | "RMQ_SYS_TRANS_HALF_TOPIC"
            | "RMQ_SYS_TRANS_OP_HALF_TOPIC"
            | UNDECIDED_TOPIC
            | "SELF_TEST_TOPIC"
            | "OFFSET_MOVED_EVENT"
    )
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("the {0} name is empty")]
    Empty(&'static str),
    #[error("the {kind} name has {length} bytes, over the limit of {limit}")]
    TooLong { kind: &'static str, length: usize, limit: usize },
    #[error("the {kind} name {name:?} is illegal: use only letters, digits and the signs _ - % |")]
    IllegalCharacter { kind: &'static str, name: String },
}

pub fn check_topic(topic: &str) -> Result<(), NameError> {
    check("topic", topic, TOPIC_BYTES_MAX)
}

pub fn check_group(group: &str) -> Result<(), NameError> {
    check("group", group, GROUP_BYTES_MAX)
}

pub fn check(kind: &'static str, name: &str, limit: usize) -> Result<(), NameError> {
    let is_legal =
        |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'%' | b'|');
    if name.is_empty() {
        Err(NameError::Empty(kind))
    } else if name.len() > limit {
        Err(NameError::TooLong { kind, length: name.len(), limit })
    } else if !name.bytes().all(is_legal) {
        Err(NameError::IllegalCharacter { kind, name: name.to_owned() })
    } else {
        Ok(())
    }
}
