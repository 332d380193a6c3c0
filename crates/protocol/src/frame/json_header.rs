use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, Visitor};

use super::compact_json;
use crate::header::Sink;
use crate::{Command, DecodeError, Fields, Language, search};

#[derive(Deserialize)]
struct Incoming {
    code: i32,
    #[serde(default)]
    language: String,
    #[serde(default)]
    version: i32,
    #[serde(default)]
    opaque: i32,
    #[serde(default)]
    flag: i32,
    remark: Option<String>,
    #[serde(rename = "extFields")]
    fields: Option<Fields>,
}

pub fn decode(header: &[u8]) -> Result<Command, DecodeError> {
    let compact = simdutf8::basic::from_utf8(header).ok().and_then(compact_json::decode);
    compact.map_or_else(|| decode_any(header), Ok)
}

fn decode_any(header: &[u8]) -> Result<Command, DecodeError> {
    let header: Incoming = crate::json::decode(header)?;
    Ok(Command {
        language: header
            .language
            .parse()
            .map_or_else(|_| Language::from_name(&header.language), Language),
        version: header.version,
        opaque: header.opaque,
        flag: header.flag,
        remark: header.remark.unwrap_or_default(),
        fields: header.fields.unwrap_or_default(),
        ..Command::new(header.code)
    })
}

pub fn encode(command: &Command, output: &mut Vec<u8>) {
    encode_with(command, output, |members| match command.fields.as_json() {
        Some(ready) => members.0.extend_from_slice(ready.as_bytes()),
        None => command.fields.iter().for_each(|(name, value)| {
            write_string(name, members.0);
            members.0.push(b':');
            write_string(value, members.0);
            members.0.push(b',');
        }),
    });
}

/// Each ends in a comma.
pub struct Output<'a>(&'a mut Vec<u8>);

impl Sink for Output<'_> {
    #[inline(always)]
    fn plain(&mut self, name: &str, value: &str) {
        self.0.push(b'"');
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b"\":\"");
        self.0.extend_from_slice(value.as_bytes());
        self.0.extend_from_slice(b"\",");
    }

    #[inline(always)]
    fn text(&mut self, name: &str, value: &str) {
        if search::json_special(value.as_bytes()).is_none() {
            return self.plain(name, value);
        }
        write_string(name, self.0);
        self.0.push(b':');
        write_string(value, self.0);
        self.0.push(b',');
    }
}

#[inline(always)]
pub fn encode_with(command: &Command, output: &mut Vec<u8>, fields: impl FnOnce(&mut Output)) {
    write_number(b"{\"code\":", command.code, output);
    write_number(b",\"flag\":", command.flag, output);
    write_number(b",\"opaque\":", command.opaque, output);
    write_number(b",\"version\":", command.version, output);
    output.extend_from_slice(b",\"language\":\"");
    output.extend_from_slice(command.language.name().as_bytes());
    output.push(b'"');
    if !command.remark.is_empty() {
        output.extend_from_slice(b",\"remark\":");
        write_string(&command.remark, output);
    }
    output.extend_from_slice(b",\"extFields\":{");
    fields(&mut Output(output));
    output.pop_if(|last| *last == b',');
    output.extend_from_slice(b"}}");
}

#[inline(always)]
fn write_number<const N: usize>(lead: &[u8; N], number: i32, output: &mut Vec<u8>) {
    output.extend_from_slice(lead);
    match number {
        0..10 => output.push(b'0' + number as u8),
        _ => output.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
    }
}

fn write_string(text: &str, output: &mut Vec<u8>) {
    if search::json_special(text.as_bytes()).is_some() {
        return crate::json::write(&text, output);
    }
    output.push(b'"');
    output.extend_from_slice(text.as_bytes());
    output.push(b'"');
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members)
    }
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Fields;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object of header fields")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields, A::Error> {
        let (mut text, mut spans) = (String::with_capacity(384), Vec::with_capacity(16));
        let mut start = 0;
        while map.next_key_seed(Append(&mut text))?.is_some() {
            let middle = text.len() as u32;
            map.next_value_seed(Append(&mut text))?;
            spans.push([start, middle, middle, text.len() as u32]);
            start = text.len() as u32;
        }
        Ok(Fields::pointing_into(text, spans))
    }
}

/// Appends a JSON scalar as text. The C++ client leaves some numbers unquoted.
struct Append<'a>(&'a mut String);

impl<'de> DeserializeSeed<'de> for Append<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl Visitor<'_> for Append<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        self.0.push_str(value);
        Ok(())
    }

    fn visit_i64<E: serde::de::Error>(self, value: i64) -> Result<(), E> {
        self.visit_str(itoa::Buffer::new().format(value))
    }

    fn visit_u64<E: serde::de::Error>(self, value: u64) -> Result<(), E> {
        self.visit_str(itoa::Buffer::new().format(value))
    }

    fn visit_bool<E: serde::de::Error>(self, value: bool) -> Result<(), E> {
        self.visit_str(if value { "true" } else { "false" })
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const JAVA: &str = concat!(
        r#"{"code":310,"extFields":{"a":"é","i":"TAGS\u0001a\\\"\/\u0002","j":""},"flag":0,"#,
        r#""language":"JAVA","opaque":107,"remark":"r","serializeTypeCurrentRPC":"JSON","version":479}"#
    );

    #[test]
    fn a_stock_header_takes_the_short_way() {
        assert_eq!(compact_json::decode(JAVA), Some(decode_any(JAVA.as_bytes()).unwrap()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 10_000, ..Default::default() })]

        #[test]
        fn both_parsers_agree(at: usize, removed in 0..12usize, inserted in r#"[{}:,"\\u0129 é\n-]{0,2}|"flag":1,"#) {
            let mut characters: Vec<_> = JAVA.chars().collect();
            let at = at % characters.len();
            characters.splice(at..characters.len().min(at + removed), inserted.chars());
            let text = String::from_iter(characters);
            if let Some(command) = compact_json::decode(&text) {
                prop_assert_eq!(Some(command), decode_any(text.as_bytes()).ok());
            }
        }
    }
}
