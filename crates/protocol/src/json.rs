//! Bodies in the JSON dialect of RocketMQ's Java serialiser, which has bare integer keys, objects
//! as keys, and `$ref` links to a value that appeared earlier.

mod references;

use std::collections::BTreeMap;
use std::io;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::DecodeError;
use crate::body::MessageQueue;

/// Following links takes a tree of the whole body, which is many times its size.
const LINKED_VALUES_MAX: usize = 500_000;

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, DecodeError> {
    let text = str::from_utf8(body).map_err(|_| DecodeError::NotText("JSON body"))?;
    let standard = quote_keys(text);
    if standard.contains("\"$ref\"") {
        if memchr::memchr2_iter(b'{', b',', body).count() > LINKED_VALUES_MAX {
            return Err(DecodeError::Malformed(
                "JSON body, which is too large to have `$ref` links,",
            ));
        }
        return Ok(serde_json::from_value(references::resolve(serde_json::from_str(&standard)?)?)?);
    }
    Ok(serde_json::from_str(&standard)?)
}

/// The output is compact, which the Go client's hand-made parsers depend on.
pub fn encode(body: &impl Serialize) -> Vec<u8> {
    let mut output = Vec::new();
    write(body, &mut output);
    output
}

#[expect(clippy::expect_used, reason = "a vector takes any write, and our keys are all scalars")]
pub(crate) fn write(value: &impl Serialize, output: &mut Vec<u8>) {
    let mut serializer = serde_json::Serializer::with_formatter(output, Dialect);
    value.serialize(&mut serializer).expect("a wire type has a JSON form");
}

/// Writes byte arrays verbatim, which is how a [`QueueTable`] gets past the rule for keys.
struct Dialect;

impl serde_json::ser::Formatter for Dialect {
    fn write_byte_array<W: io::Write + ?Sized>(
        &mut self,
        to: &mut W,
        raw: &[u8],
    ) -> io::Result<()> {
        to.write_all(raw)
    }
}

/// Turns each key that is a number or a flat object into a string holding its text.
fn quote_keys(text: &str) -> String {
    let mut output = String::with_capacity(text.len());
    let mut copied = 0;
    let mut containers = Vec::new();
    let mut expects_key = false;
    let bytes = text.as_bytes();
    let mut index = 0;
    while let Some(&byte) = bytes.get(index) {
        let start = index;
        index += 1;
        match byte {
            b'"' => index = string_end(bytes, index),
            b'{' | b'-' | b'0'..=b'9' if expects_key => {
                index = key_end(bytes, start);
                output.push_str(&text[copied..start]);
                output.push_str(&serde_json::Value::from(&text[start..index]).to_string());
                copied = index;
            }
            b'{' | b'[' => containers.push(byte),
            b'}' | b']' => drop(containers.pop()),
            _ if byte.is_ascii_whitespace() => continue,
            _ => {}
        }
        let opens_member = byte == b',' || (byte == b'{' && !expects_key);
        expects_key = opens_member && containers.last() == Some(&b'{');
    }
    output + &text[copied..]
}

/// The index after the quote that closes a string whose content starts at `index`.
fn string_end(bytes: &[u8], mut index: usize) -> usize {
    while let Some(&byte) = bytes.get(index) {
        index += if byte == b'\\' { 2 } else { 1 };
        if byte == b'"' {
            break;
        }
    }
    index.min(bytes.len())
}

fn key_end(bytes: &[u8], start: usize) -> usize {
    let mut index = start + 1;
    if bytes[start] != b'{' {
        return index + bytes[index..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    }
    while let Some(&byte) = bytes.get(index) {
        index += 1;
        match byte {
            b'"' => index = string_end(bytes, index),
            b'}' => break,
            _ => {}
        }
    }
    index
}

/// A map whose keys travel as objects: `{{"brokerName":"b","queueId":0,"topic":"t"}:5}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueTable<V>(pub BTreeMap<MessageQueue, V>);

impl<V> Default for QueueTable<V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<V> FromIterator<(MessageQueue, V)> for QueueTable<V> {
    fn from_iter<I: IntoIterator<Item = (MessageQueue, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl<V: Serialize> Serialize for QueueTable<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut raw = vec![b'{'];
        for (index, (queue, value)) in self.0.iter().enumerate() {
            if index > 0 {
                raw.push(b',');
            }
            write(queue, &mut raw);
            raw.push(b':');
            write(value, &mut raw);
        }
        raw.push(b'}');
        serializer.serialize_bytes(&raw)
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for QueueTable<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::<String, V>::deserialize(deserializer)?
            .into_iter()
            .map(|(key, value)| Ok((serde_json::from_str(&key).map_err(D::Error::custom)?, value)))
            .collect()
    }
}
