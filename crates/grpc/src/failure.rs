use apogee_broker::Refusal;
use apogee_node::Error;
use apogee_node::access::Denied;
use apogee_protocol::code::response;
use apogee_protocol::name::NameError;
use apogee_protocol::{Command, DecodeError};

use crate::wire::{Code, Status};

/// A message may quote a client's text, but never at any length.
const MESSAGE_BYTES_MAX: usize = 1024;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// A status that is not a success. It has the code that Apache's proxy gives.
#[derive(Clone, Debug)]
pub struct Failure {
    pub code: Code,
    pub cause: Cause,
    message: String,
}

/// What the door itself acts on, and a code does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Other,
    /// The request never left, so another broker may be asked.
    Unreachable,
    /// The broker takes no sends at the moment, so another may be asked.
    Declined,
    /// Its bytes are no request.
    Unreadable,
    NoLease,
    /// A rate held it for as long as it could wait.
    Rate,
    /// The receipt, timer or transaction is out of date.
    Outdated,
    /// The broker does not know which children the client holds.
    Unsubscribed,
}

impl Failure {
    pub fn new(code: Code, message: impl ToString) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES_MAX));
        Self { code, cause: Cause::Other, message }
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(Code::InternalError, message)
    }

    pub fn because(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    /// Nothing was done, so the request may go to another broker.
    pub fn is_turned_away(&self) -> bool {
        matches!(self.cause, Cause::Unreachable | Cause::Declined)
    }

    /// The Java push consumer gives up on an invalid handle, and retries all else for ever.
    pub fn of_lease(self) -> Self {
        let is_hopeless = matches!(self.cause, Cause::NoLease | Cause::Outdated)
            || matches!(self.code, Code::BadRequest | Code::TopicNotFound);
        Self { code: if is_hopeless { Code::InvalidReceiptHandle } else { self.code }, ..self }
    }

    /// A broker's refusal.
    pub fn of_response(refusal: Command) -> Self {
        let (code, cause) = match refusal.code {
            response::INVALID_PARAMETER | response::MESSAGE_ILLEGAL => {
                (Code::BadRequest, Cause::Other)
            }
            response::TOPIC_NOT_EXIST => (Code::TopicNotFound, Cause::Other),
            response::GROUP_NOT_EXIST => (Code::GroupNotFound, Cause::Other),
            response::SYSTEM_BUSY | response::POLLING_FULL => (Code::TooManyRequests, Cause::Other),
            response::FLOW_CONTROL => (Code::TooManyRequests, Cause::Rate),
            response::NOT_SUPPORTED => (Code::NotImplemented, Cause::Other),
            // It has no leader or no room, or is retiring, and has stored nothing.
            response::SERVICE_NOT_AVAILABLE => (Code::InternalError, Cause::Declined),
            response::LIGHT_QUEUE_QUOTA => (Code::LiteTopicQuota, Cause::Other),
            response::LITE_SUBSCRIPTION_QUOTA => (Code::LiteSubscriptionQuota, Cause::Other),
            response::SUBSCRIPTION_NOT_EXIST => (Code::InternalError, Cause::Unsubscribed),
            response::NO_MESSAGE => (Code::InternalError, Cause::NoLease),
            response::ILLEGAL_OPERATION => (Code::InternalError, Cause::Outdated),
            _ => (Code::InternalError, Cause::Other),
        };
        Self::new(code, refusal.remark).because(cause)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} (status {})", self.message, self.code as i32)
    }
}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        let message = format!("{}: {}", failure.code.name(), failure.message);
        Self { code: failure.code.into(), message }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::Name(
                NameError::Empty(kind)
                | NameError::TooLong { kind, .. }
                | NameError::IllegalCharacter { kind, .. },
            ) => match kind {
                "topic" => Code::IllegalTopic,
                _ => Code::IllegalGroup,
            },
            Refusal::Invalid(_) | Refusal::NoQueue { .. } | Refusal::IllegalMessage(_) => {
                Code::BadRequest
            }
            Refusal::LightName(_) => Code::IllegalLiteTopic,
            Refusal::Unsupported(_) => Code::NotImplemented,
            Refusal::Quota(_) => Code::TooManyRequests,
            Refusal::NoTopic(_) => Code::TopicNotFound,
            Refusal::NoGroup(_) => Code::GroupNotFound,
            Refusal::BodySize { bytes: 0, .. } => Code::BodyEmpty,
            Refusal::BodySize { .. } => Code::BodyTooLarge,
            Refusal::DelayTooLong { .. } => Code::IllegalDeliveryTime,
            _ => Code::InternalError,
        };
        let cause = match refusal {
            Refusal::NoLease(_) => Cause::NoLease,
            Refusal::StaleReceipt | Refusal::NoTimer | Refusal::NoTransaction => Cause::Outdated,
            _ => Cause::Other,
        };
        // Callers look for the name that their SDK has for what is wrong.
        match code {
            Code::IllegalDeliveryTime => {
                Self::new(code, format_args!("deliveryTimestamp: {refusal}"))
            }
            Code::IllegalGroup | Code::GroupNotFound => {
                Self::new(code, format_args!("consumerGroup: {refusal}"))
            }
            _ => Self::new(code, refusal).because(cause),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal.into(),
            Error::TooManyWaiting | Error::Overloaded => Self::new(Code::TooManyRequests, error),
            _ => Self::internal(error),
        }
    }
}

impl From<Denied> for Failure {
    fn from(denied: Denied) -> Self {
        Self::new(Code::Unauthorized, denied)
    }
}

impl From<DecodeError> for Failure {
    fn from(error: DecodeError) -> Self {
        Self::internal(format_args!("a broker's response makes no sense: {error}"))
    }
}
