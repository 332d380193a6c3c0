//! The input is a frame's header fields, one `name=value` to a line.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use apogee_protocol::header::*;
use apogee_protocol::pop::Receipt;
use apogee_protocol::{Fields, OffsetId, RecallHandle};

use crate::Target;

pub const TARGET: Target = Target { name: "headers", check, seeds };

/// Calls a generic function once for each type of header, and gathers the results.
macro_rules! for_each_header {
    ($function:ident $arguments:tt) => {
        for_each_header!($function $arguments:
            TopicRequest PutTopicRequest GroupConfigRequest DeleteGroupRequest ConsumeStatsRequest
            ProducerGroupRequest ResetOffsetRequest ConsumerStatusRequest RunningInfoRequest
            ConsumeDirectlyRequest QueryMessageRequest QueryMessageResponse ViewMessageRequest
            PullRequest PullResponse QueryConsumerOffsetRequest UpdateConsumerOffsetRequest
            QueueRequest SearchOffsetRequest OffsetResponse TimeResponse SendBackRequest
            GroupRequest UnregisterClientRequest BrokerRequest RegisterBrokerResponse
            DataVersionResponse BrokerNameRequest WritePermissionResponse ClusterRequest
            DeleteRouteRequest NamespaceRequest KeyRequest KeyValue PopRequest PopResponse
            LeaseRequest ChangeInvisibleTimeResponse NotificationRequest NotificationResponse
            SendRequest SendResponse RecallRequest RecallResponse EndTransactionRequest
            CheckTransactionRequest PushReplyRequest
        )
    };
    ($function:ident $arguments:tt: $($header:ident)*) => {
        [$($function::<$header> $arguments),*]
    };
}

fn check(input: &[u8]) {
    let mut fields = Fields::default();
    for (name, value) in
        String::from_utf8_lossy(input).lines().filter_map(|line| line.split_once('='))
    {
        fields.push(name, value);
        assert_eq!(fields.get(name), Some(value), "the later of two fields counts");
        check_text::<OffsetId>(value);
        check_text::<Receipt>(value);
        check_text::<RecallHandle>(value);
    }
    // Headers borrow from their fields, so each step's results must outlive the next step.
    let written = for_each_header!(rewrite(&fields));
    let mut written = written.iter();
    for_each_header!(compare(&fields, written.next().expect("each type was rewritten")));
}

/// What we would send for the header in `fields`, plus a field from some later release.
fn rewrite<'a, H: Header<'a>>(fields: &'a Fields) -> Option<Fields> {
    let header = H::read(fields).ok()?;
    let mut written = Fields::default();
    header.write(&mut written);
    written.push("unheardOf", "1");
    Some(written)
}

fn compare<'a, H: Header<'a> + Debug + PartialEq>(
    original: &'a Fields,
    written: &'a Option<Fields>,
) {
    if let Some(written) = written {
        assert_eq!(H::read(written).ok(), H::read(original).ok());
    }
}

/// For the values that have a structure of their own.
fn check_text<T: FromStr + Display + Debug + PartialEq>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let handle = RecallHandle {
        topic: "orders".into(),
        broker_name: "broker-a".into(),
        due_time: 1_700_000_000_000,
        unique_key: "AC11".into(),
    };
    let structured = [
        format!("topic=orders\nrecallHandle={handle}"),
        "msgId=7F00000100002A9F0000000000000044\nextraInfo=5 1700 60000 0 0 broker-a 3 7".into(),
        "topic=t\nqueueId=-1\nsysFlag=0\nbornTimestamp=1\nflag=0\nbatch=TRUE\nj=2\ni=".into(),
    ];
    for_each_header!(default_lines()).into_iter().chain(structured).map(Vec::from).collect()
}

fn default_lines<'a, H: Header<'a> + Default>() -> String {
    let mut fields = Fields::default();
    H::default().write(&mut fields);
    fields.iter().map(|(name, value)| format!("{name}={value}\n")).collect()
}
