use std::sync::Arc;

use apogee_protocol::decree::Decree;
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

/// The keeper writes a decree's JSON once, and every log and member gets those bytes.
#[derive(Clone)]
pub struct DecreeText(Arc<str>);

impl DecreeText {
    pub fn of(decree: &Decree) -> Self {
        // Not the peers' dialect, whose numbers as keys are no JSON.
        Self(serde_json::to_string(decree).unwrap_or_default().into())
    }

    /// `None` if this release does not know it.
    pub fn parse(&self) -> Option<Decree> {
        serde_json::from_str(&self.0).ok()
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    /// The one that it is about.
    pub fn user(&self) -> Option<String> {
        match self.0.starts_with(r#"{"user":"#).then(|| self.parse())?? {
            Decree::User { user, .. } => Some(user),
            _ => None,
        }
    }
}

impl<C> Encode<C> for DecreeText {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        encoder.str(&self.0)?.ok()
    }
}

impl<'b, C> Decode<'b, C> for DecreeText {
    fn decode(decoder: &mut Decoder<'b>, _: &mut C) -> Result<Self, decode::Error> {
        decoder.str().map(|text| Self(text.into()))
    }
}
