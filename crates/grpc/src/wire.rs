//! The messages of `apache.rocketmq.v2.MessagingService`, with the fields that Apogee uses.

mod calls;
mod model;
mod telemetry;

pub use calls::*;
pub use model::*;
pub use telemetry::*;

/// The path of every method begins with this.
pub const SERVICE: &str = "/apache.rocketmq.v2.MessagingService/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum Code {
    Unspecified = 0,
    Ok = 20000,
    MultipleResults = 30000,
    BadRequest = 40000,
    IllegalAccessPoint = 40001,
    IllegalTopic = 40002,
    IllegalGroup = 40003,
    IllegalTag = 40004,
    IllegalKey = 40005,
    IllegalMessageGroup = 40006,
    IllegalProperty = 40007,
    InvalidTransactionId = 40008,
    IllegalMessageId = 40009,
    IllegalFilter = 40010,
    IllegalInvisibleTime = 40011,
    IllegalDeliveryTime = 40012,
    InvalidReceiptHandle = 40013,
    ConflictWithType = 40014,
    UnrecognizedClientType = 40015,
    MessageCorrupted = 40016,
    ClientIdRequired = 40017,
    Unauthorized = 40100,
    Forbidden = 40300,
    MessageNotFound = 40401,
    TopicNotFound = 40402,
    GroupNotFound = 40403,
    PayloadTooLarge = 41300,
    BodyTooLarge = 41301,
    BodyEmpty = 41302,
    TooManyRequests = 42900,
    PropertiesTooLarge = 43101,
    InternalError = 50001,
    NotImplemented = 50100,
    ProxyTimeout = 50400,
}

macro_rules! enumerations {
    ($($name:ident { $($variant:ident = $number:literal),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
        #[repr(i32)]
        pub enum $name { Unspecified = 0, $($variant = $number),* }
    )*};
}

enumerations! {
    Scheme { V4 = 1, V6 = 2, DomainName = 3 }
    Permission { None = 1, Read = 2, Write = 3, ReadWrite = 4 }
    FilterType { Tag = 1, Sql = 2 }
    DigestType { Crc32 = 1, Md5 = 2, Sha1 = 3 }
    Encoding { Identity = 1, Gzip = 2 }
    MessageType { Normal = 1, Fifo = 2, Delay = 3, Transaction = 4, Lite = 5, Priority = 6 }
    ClientType { Producer = 1, PushConsumer = 2, SimpleConsumer = 3 }
    Resolution { Commit = 1, Rollback = 2 }
    Source { Client = 1, ServerCheck = 2 }
}
