use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use crate::{Command, DecodeError, Fields, Language};

#[derive(Deserialize)]
struct Incoming<'a> {
    code: i32,
    #[serde(borrow, default)]
    language: Cow<'a, str>,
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

#[derive(Serialize)]
struct Outgoing<'a> {
    code: i32,
    #[serde(rename = "extFields")]
    fields: &'a Fields,
    flag: i32,
    language: &'a str,
    opaque: i32,
    #[serde(skip_serializing_if = "str::is_empty")]
    remark: &'a str,
    version: i32,
}

pub fn decode(header: &[u8]) -> Result<Command, DecodeError> {
    let text = str::from_utf8(header).map_err(|_| DecodeError::NotText("JSON header"))?;
    let header: Incoming = serde_json::from_str(text)?;
    Ok(Command {
        language: Language::from_name(&header.language),
        version: header.version,
        opaque: header.opaque,
        flag: header.flag,
        remark: header.remark.unwrap_or_default(),
        fields: header.fields.unwrap_or_default(),
        ..Command::new(header.code)
    })
}

pub fn encode(command: &Command, output: &mut Vec<u8>) {
    let header = Outgoing {
        code: command.code,
        fields: &command.fields,
        flag: command.flag,
        language: command.language.name(),
        opaque: command.opaque,
        remark: &command.remark,
        version: command.version,
    };
    crate::json::write(&header, output);
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields::with_capacity(16, 384))
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Fields;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object of header fields")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Fields, A::Error> {
        while map.next_key_seed(Append(&mut self.text))?.is_some() {
            let name_end = self.text.len() as u32;
            map.next_value_seed(Append(&mut self.text))?;
            self.ends.push((name_end, self.text.len() as u32));
        }
        Ok(self)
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
