//! The credentials of each protocol, behind one face.

use apogee_protocol::Command;
use apogee_protocol::access::{GrpcSignature, RELAYED_FIELD, is_signed_with, signer};
use subtle::ConstantTimeEq;

/// What a request offers to show who sent it.
#[derive(Clone, Copy)]
pub enum Proof<'a> {
    None,
    Classic(&'a Command),
    /// The values of the headers `authorization` and `x-mq-date-time`.
    Grpc {
        authorization: &'a str,
        date_time: &'a str,
    },
    Password {
        user: &'a str,
        password: &'a str,
    },
}

impl<'a> Proof<'a> {
    pub(super) fn claimed_user(self) -> Option<&'a str> {
        match self {
            Self::None => None,
            Self::Classic(request) => signer(request),
            Self::Grpc { authorization, .. } => Some(GrpcSignature::parse(authorization)?.user),
            Self::Password { user, .. } => Some(user),
        }
    }

    pub(super) fn shows(self, secret: &str) -> bool {
        match self {
            Self::None => false,
            Self::Classic(request) => is_signed_with(request, secret),
            Self::Grpc { authorization, date_time } => GrpcSignature::parse(authorization)
                .is_some_and(|signature| signature.is_made_with(date_time, secret)),
            Self::Password { password, .. } => password.as_bytes().ct_eq(secret.as_bytes()).into(),
        }
    }

    pub(super) fn is_relayed(self) -> bool {
        matches!(self, Self::Classic(request) if request.fields.get(RELAYED_FIELD).is_some())
    }
}
