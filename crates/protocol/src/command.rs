use bytes::Bytes;

use crate::code::response;
use crate::{DecodeError, Fields, Header, VERSION};

const RESPONSE_FLAG: i32 = 1;
const ONEWAY_FLAG: i32 = 2;

/// How a frame's header is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json,
    Binary,
}

/// The language that a peer says it is written in, by its code in the binary header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Language(pub u8);

impl Language {
    pub const JAVA: Self = Self(0);
    pub const CPP: Self = Self(1);
    pub const OTHER: Self = Self(7);
    pub const GO: Self = Self(9);
    pub const RUST: Self = Self(12);

    const NAMES: [&str; 14] = [
        "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO",
        "PHP", "OMS", "RUST", "NODE_JS",
    ];

    pub fn from_name(name: &str) -> Self {
        let code = Self::NAMES.iter().position(|known| known.eq_ignore_ascii_case(name));
        code.map_or(Self::OTHER, |code| Self(code as u8))
    }

    #[inline]
    pub fn name(self) -> &'static str {
        Self::NAMES.get(usize::from(self.0)).unwrap_or(&"OTHER")
    }
}

/// One request or response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    pub code: i32,
    pub language: Language,
    pub version: i32,
    /// Pairs a response with its request.
    pub opaque: i32,
    pub flag: i32,
    pub remark: String,
    pub fields: Fields,
    pub body: Bytes,
    pub encoding: Encoding,
}

impl Command {
    /// A request, or a response once a connection has tied it to a request.
    #[inline]
    pub fn new(code: i32) -> Self {
        Self {
            code,
            language: Language::RUST,
            version: VERSION,
            opaque: 0,
            flag: 0,
            remark: String::new(),
            fields: Fields::default(),
            body: Bytes::new(),
            encoding: Encoding::Json,
        }
    }

    #[inline]
    pub fn success() -> Self {
        Self::new(response::SUCCESS)
    }

    pub fn not_supported(code: i32) -> Self {
        Self::new(response::NOT_SUPPORTED)
            .with_remark(format!("request code {code} is not supported"))
    }

    #[inline]
    pub fn with_header<'a>(mut self, header: &impl Header<'a>) -> Self {
        header.write(&mut self.fields);
        self
    }

    #[inline]
    pub fn with_body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self
    }

    pub fn with_json(self, body: &impl serde::Serialize) -> Self {
        self.with_body(crate::json::encode(body))
    }

    pub fn with_remark(mut self, remark: impl Into<String>) -> Self {
        self.remark = remark.into();
        self
    }

    #[inline]
    pub fn header<'a, H: Header<'a>>(&'a self) -> Result<H, DecodeError> {
        H::read(&self.fields)
    }

    pub fn json<T: serde::de::DeserializeOwned>(&self) -> Result<T, DecodeError> {
        crate::json::decode(&self.body)
    }

    #[inline]
    pub fn is_response(&self) -> bool {
        self.flag & RESPONSE_FLAG != 0
    }

    #[inline]
    pub fn is_oneway(&self) -> bool {
        self.flag & ONEWAY_FLAG != 0
    }

    #[inline]
    pub fn mark_response(&mut self) {
        self.flag = RESPONSE_FLAG;
    }

    pub fn mark_oneway(&mut self) {
        self.flag = ONEWAY_FLAG;
    }
}
