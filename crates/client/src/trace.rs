//! RocketMQ's message trace: entries of text, gathered into messages to a topic.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use apogee_protocol::{Properties, property};
use tokio::sync::mpsc;

use crate::client::Shared;
use crate::hook::Outcome;
use crate::producer::Sender;
use crate::{Decision, Message, Receipt, Received, clock};

/// Past this many unwritten entries new ones are dropped: a trace never slows its subject.
const BACKLOG_ENTRIES_MAX: usize = 4096;
const GATHERING_TIME: Duration = Duration::from_millis(200);
/// A message is closed once its keys or its text have reached these sizes.
const KEY_BYTES_ENOUGH: usize = 16 << 10;
const TEXT_BYTES_ENOUGH: usize = 128 << 10;
/// Longer keys of the user's are in the entry's text, but cannot be searched for.
const ENTRY_KEY_BYTES_MAX: usize = 8 << 10;
const REGION: &str = "DefaultRegion";
/// Java's decoder needs a word where there is no tag or key.
const ABSENT: &str = "null";
pub(crate) const PRODUCER_GROUP: &str = "_INNER_TRACE_PRODUCER";

/// Joins fields with the byte 1, and ends them with the byte 2.
macro_rules! fields {
    ($($field:expr),*) => { [$($field.to_string()),*].join("\u{1}") + "\u{2}" };
}

struct Entry {
    text: String,
    /// The ids and keys by which the entry is found, joined by spaces.
    keys: String,
}

pub(crate) struct Tracer(mpsc::Sender<Entry>);

pub(crate) struct Backlog {
    topic: String,
    entries: mpsc::Receiver<Entry>,
}

/// What entries say of a message.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub id: &'a str,
    pub topic: &'a str,
    tag: &'a str,
    keys: &'a str,
}

impl<'a> Subject<'a> {
    pub fn new(id: &'a str, topic: &'a str, properties: Properties<'a>) -> Self {
        let word = |name| properties.get(name).unwrap_or(ABSENT);
        Self { id, topic, tag: word(property::TAGS), keys: word(property::KEYS) }
    }

    pub fn of(message: &'a Received) -> Self {
        Self::new(message.id(), message.topic(), message.all_properties())
    }
}

impl Tracer {
    pub fn new(topic: String) -> (Self, Backlog) {
        let (sender, entries) = mpsc::channel(BACKLOG_ENTRIES_MAX);
        (Self(sender), Backlog { topic, entries })
    }

    pub fn sent(
        &self,
        group: &str,
        message: &Message,
        receipt: &Receipt,
        host: &str,
        cost: Duration,
    ) {
        let Subject { id, topic, tag, keys } =
            Subject::new(receipt.id(), message.topic(), Properties(&message.properties));
        let is_half = message.get_property(property::TRANSACTION).is_some();
        let kind = if is_half { 1 } else { 3 * u8::from(message.is_delayed()) };
        let (cost, bytes, place) = (clock::millis(cost), message.body().len(), receipt.offset_id());
        let time = clock::now_millis() - cost;
        let text = fields![
            "Pub", time, REGION, group, topic, id, tag, keys, host, bytes, cost, kind, place, true
        ];
        self.push(id, keys, text);
    }

    pub fn delivering(&self, group: &str, delivery: &str, message: &Received) {
        let Subject { id, keys, .. } = Subject::of(message);
        let (time, retries) = (clock::now_millis(), message.retries());
        self.push(id, keys, fields!["SubBefore", time, REGION, group, delivery, id, retries, keys]);
    }

    pub fn delivered(
        &self,
        group: &str,
        delivery: &str,
        message: &Received,
        outcome: Outcome,
        cost: Duration,
    ) {
        let Subject { id, keys, .. } = Subject::of(message);
        let code = match outcome {
            Outcome::Succeeded => 0,
            Outcome::TimedOut => 1,
            Outcome::Panicked => 2,
            Outcome::Failed => 4,
        };
        let (time, cost, success) = (clock::now_millis(), clock::millis(cost), code == 0);
        let text = fields!["SubAfter", delivery, id, cost, success, keys, code, time, group];
        self.push(id, keys, text);
    }

    pub fn decided(
        &self,
        group: &str,
        subject: Subject,
        host: &str,
        decision: Decision,
        from_check: bool,
    ) {
        let Subject { id, topic, tag, keys } = subject;
        let state = match decision {
            Decision::Commit => "COMMIT_MESSAGE",
            Decision::Rollback => "ROLLBACK_MESSAGE",
            Decision::Unknown => "UNKNOW",
        };
        let (time, kind) = (clock::now_millis(), 2);
        let text = fields![
            "EndTransaction",
            time,
            REGION,
            group,
            topic,
            id,
            tag,
            keys,
            host,
            kind,
            id,
            state,
            from_check
        ];
        self.push(id, keys, text);
    }

    pub fn recalled(&self, group: &str, topic: &str, id: &str, success: bool) {
        let time = clock::now_millis();
        self.push(id, ABSENT, fields!["Recall", time, REGION, group, topic, id, success]);
    }

    fn push(&self, id: &str, keys: &str, text: String) {
        let keys = if keys == ABSENT || keys.len() > ENTRY_KEY_BYTES_MAX { "" } else { keys };
        if self.0.try_send(Entry { text, keys: format!("{id} {keys}") }).is_err() {
            tracing::debug!("the message trace is behind, and an entry was dropped");
        }
    }
}

/// Writes entries until the client closes, and then those that are left.
pub(crate) async fn write(client: &Arc<Shared>, backlog: Option<Backlog>) {
    let Some(Backlog { topic, mut entries }) = backlog else { return };
    let sender = Sender::for_trace(client.clone());
    loop {
        let first = client.closed.run_until_cancelled(entries.recv()).await;
        let Some(first) = first.unwrap_or_else(|| entries.try_recv().ok()) else { return };
        if entries.len() < BACKLOG_ENTRIES_MAX / 32 {
            client.closed.run_until_cancelled(tokio::time::sleep(GATHERING_TIME)).await;
        }
        let (mut text, mut keys) = (first.text, first.keys);
        while text.len() < TEXT_BYTES_ENOUGH
            && keys.len() < KEY_BYTES_ENOUGH
            && let Ok(entry) = entries.try_recv()
        {
            text.push_str(&entry.text);
            keys.extend([" ", &entry.keys]);
        }
        let keys: BTreeSet<_> = keys.split(' ').filter(|key| !key.is_empty()).collect();
        let mut message = Message::new(&*topic, text);
        message.set(property::KEYS, &Vec::from_iter(keys).join(" "));
        if let Err(error) = sender.send_unobserved(message).await {
            tracing::warn!(%error, "entries of the message trace were lost");
            if client.closed.is_cancelled() {
                return;
            }
        }
    }
}
