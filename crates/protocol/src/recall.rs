use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;

use crate::DecodeError;

/// Names a pending timer. Clients decode it to find the broker, so its form is fixed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecallHandle {
    pub topic: String,
    pub broker_name: String,
    pub due_time: i64,
    pub unique_key: String,
}

impl fmt::Display for RecallHandle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, broker_name, due_time, unique_key } = self;
        let plain = format!("v1 {topic} {broker_name} {due_time} {unique_key}");
        formatter.write_str(&URL_SAFE.encode(plain))
    }
}

impl FromStr for RecallHandle {
    type Err = DecodeError;

    fn from_str(text: &str) -> Result<Self, DecodeError> {
        let parse = || {
            let plain = String::from_utf8(URL_SAFE.decode(text).ok()?).ok()?;
            let mut parts = plain.strip_prefix("v1 ")?.splitn(4, ' ');
            Some(Self {
                topic: parts.next()?.into(),
                broker_name: parts.next()?.into(),
                due_time: parts.next()?.parse().ok()?,
                unique_key: parts.next()?.into(),
            })
        };
        parse().ok_or(DecodeError::Malformed("recall handle"))
    }
}
