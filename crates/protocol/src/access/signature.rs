use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;

use crate::Command;

const USER_FIELD: &str = "AccessKey";
const SIGNATURE_FIELD: &str = "Signature";
/// Marks a request that a node makes for somebody else, so that its address earns no trust.
pub const RELAYED_FIELD: &str = "ApogeeRelayed";
/// In such a request, a node's word for whom it is made.
pub const VOUCHER_FIELD: &str = "ApogeeFor";
/// Go sends the first without signing it, and older Java clients the second.
const OPTIONALLY_SIGNED: [&str; 2] = ["SecurityToken", "_UNIQUE_KEY_QUERY"];

/// RocketMQ 4 calls these the access key and the secret key.
#[derive(Clone)]
pub struct Credentials {
    pub user: String,
    pub secret: String,
}

impl Credentials {
    /// Nothing may change in the fields or the body afterwards.
    pub fn sign(&self, request: &mut Command) {
        // A request that is passed on may bear its first sender's signature.
        if signer(request).is_some() {
            let fields = std::mem::take(&mut request.fields);
            let others =
                fields.iter().filter(|(name, _)| ![USER_FIELD, SIGNATURE_FIELD].contains(name));
            others.for_each(|(name, value)| request.fields.push(name, value));
        }
        request.fields.push(USER_FIELD, &self.user);
        let signature = digest(request, keyed(&self.secret), &[]).finalize().into_bytes();
        request.fields.push(SIGNATURE_FIELD, &BASE64_STANDARD.encode(signature));
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

/// The user that a request claims to come from.
pub fn signer(request: &Command) -> Option<&str> {
    request.fields.get(USER_FIELD).filter(|user| !user.is_empty())
}

pub fn is_signed_with(request: &Command, secret: &str) -> bool {
    SigningKey::new(secret).has_signed(request)
}

/// A secret, made ready for any number of requests.
pub struct SigningKey(Hmac<Sha1>);

impl SigningKey {
    pub fn new(secret: &str) -> Self {
        Self(keyed(secret))
    }

    pub fn has_signed(&self, request: &Command) -> bool {
        let (text, mut signature) = (request.fields.get(SIGNATURE_FIELD), [0; 24]);
        let Ok(length) = BASE64_STANDARD.decode_slice(text.unwrap_or_default(), &mut signature)
        else {
            return false;
        };
        let matches = |unsigned| {
            digest(request, self.0.clone(), unsigned).verify_slice(&signature[..length]).is_ok()
        };
        let is_present = |name: &&str| request.fields.get(name).is_some();
        matches(&[])
            || [&OPTIONALLY_SIGNED[..1], &OPTIONALLY_SIGNED[1..], &OPTIONALLY_SIGNED]
                .into_iter()
                .any(|unsigned| unsigned.iter().all(is_present) && matches(unsigned))
    }
}

/// Shows that two ends mean the same secret, and is no signature for any request.
pub fn secret_proof(secret: &str) -> String {
    BASE64_STANDARD.encode(keyed(secret).chain_update([0xFF]).finalize().into_bytes())
}

/// Covers the values of the fields, in the order of their names, and the body.
fn digest(request: &Command, mut digest: Hmac<Sha1>, unsigned: &[&str]) -> Hmac<Sha1> {
    let mut fields = Vec::with_capacity(request.fields.iter().len());
    fields.extend(
        request
            .fields
            .iter()
            .filter(|(name, _)| *name != SIGNATURE_FIELD && !unsigned.contains(name)),
    );
    // Most names differ in their first letter, which spares a call for each comparison.
    fields.sort_by_key(|(name, _)| (name.as_bytes().first(), *name));
    fields.iter().for_each(|(_, value)| digest.update(value.as_bytes()));
    digest.chain_update(&request.body)
}

#[expect(clippy::expect_used, reason = "HMAC takes a key of any length")]
fn keyed(secret: &str) -> Hmac<Sha1> {
    Hmac::new_from_slice(secret.as_bytes()).expect("a key of any length")
}

/// The `authorization` header of a gRPC call.
pub struct GrpcSignature<'a> {
    pub user: &'a str,
    hex: &'a str,
}

impl<'a> GrpcSignature<'a> {
    /// `None` if the header names no user, which is how Python sends it without credentials.
    pub fn parse(header: &'a str) -> Option<Self> {
        let (_scheme, parts) = header.split_once(' ')?;
        let part = |name| parts.split(',').find_map(|part| part.trim().strip_prefix(name));
        // Go appends a region and a service.
        let user = part("Credential=")?.split('/').next().filter(|user| !user.is_empty())?;
        Some(Self { user, hex: part("Signature=").unwrap_or_default() })
    }

    pub fn is_made_with(&self, date_time: &str, secret: &str) -> bool {
        const_hex::decode(self.hex).is_ok_and(|signature| {
            keyed(secret).chain_update(date_time).verify_slice(&signature).is_ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// HMAC-SHA1 of "what do ya want for nothing?" with the key "Jefe", from RFC 2202.
    const HEX: &str = "effcdf6ae5eb2fa2d27416d5f184df9c259a7c79";

    fn signed() -> Command {
        let mut request = Command::new(10).with_body("for nothing?");
        request.fields.push("topic", "want ");
        request.fields.push("a", "do ya ");
        Credentials { user: "what ".into(), secret: "Jefe".into() }.sign(&mut request);
        request
    }

    #[test]
    fn signs_sorted_values_and_body() {
        let expected = BASE64_STANDARD.encode(const_hex::decode(HEX).unwrap());
        assert_eq!(signed().fields.get("Signature"), Some(expected.as_str()));
        assert!(is_signed_with(&signed(), "Jefe"));
        assert!(!is_signed_with(&signed(), "jefe"));
        assert!(!is_signed_with(&signed().with_body("for nothing!"), "Jefe"));
    }

    #[test]
    fn only_two_fields_may_be_left_unsigned() {
        for (name, is_valid) in
            [("SecurityToken", true), ("_UNIQUE_KEY_QUERY", true), ("topic", false), ("b", false)]
        {
            let mut request = signed();
            request.fields.push(name, "added");
            assert_eq!(is_signed_with(&request, "Jefe"), is_valid, "{name}");
        }
    }

    #[test]
    fn signing_again_replaces_the_signature() {
        let mut request = signed();
        Credentials { user: "node".into(), secret: "other".into() }.sign(&mut request);
        assert_eq!((signer(&request), request.fields.iter().count()), (Some("node"), 4));
        assert!(is_signed_with(&request, "other"));
    }

    #[test]
    fn reads_each_sdks_header() {
        for (credential, hex) in [("app", HEX.to_uppercase()), ("app//Rocketmq", HEX.into())] {
            let header = format!(
                "MQv2-HMAC-SHA1 Credential={credential}, SignedHeaders=x-mq-date-time, Signature={hex}"
            );
            let signature = GrpcSignature::parse(&header).unwrap();
            assert_eq!(signature.user, "app");
            assert!(signature.is_made_with("what do ya want for nothing?", "Jefe"));
            assert!(!signature.is_made_with("another time", "Jefe"));
        }
        assert!(GrpcSignature::parse("MQv2-HMAC-SHA1 Credential=, Signature=00").is_none());
    }
}
