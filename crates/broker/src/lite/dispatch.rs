//! Putting a message into its light queues.

use std::collections::BTreeSet;

use apogee_protocol::lite::{self, Name};
use apogee_protocol::{Properties, name, property};
use apogee_store::{Message, TopicId};

use super::signal;
use crate::state::lite::PLAIN;
use crate::{Broker, Draft, Event, Refusal, Stored};

pub const CHILDREN_MAX: u64 = 20_000_000;
const QUEUES_PER_MESSAGE_MAX: usize = 1000;
/// With its comma.
const OFFSET_BYTES_MAX: usize = 21;

/// Returns how many bytes a dispatch may add to the properties.
pub(crate) fn check_wishes(child: Option<&str>, queues: Option<&str>) -> Result<usize, Refusal> {
    let illegal = |cause: &dyn ToString| Refusal::IllegalMessage(cause.to_string());
    if let Some(child) = child {
        lite::check_child(child).map_err(|error| illegal(&error))?;
        return Ok(2 * name::TOPIC_BYTES_MAX + child.len());
    }
    let mut seen = BTreeSet::new();
    for queue in queues.unwrap_or_default().split(',') {
        lite::check_light(queue).map_err(|error| illegal(&error))?;
        if !seen.insert(queue) {
            return Err(illegal(&format_args!("the light queue {queue:?} is named twice")));
        }
        if seen.len() > QUEUES_PER_MESSAGE_MAX {
            let limit = QUEUES_PER_MESSAGE_MAX;
            return Err(illegal(&format_args!("a message goes to at most {limit} light queues")));
        }
    }
    Ok(seen.len() * OFFSET_BYTES_MAX)
}

/// A child comes before any list, which a consumer that forwards the message may have left on it.
fn wished<'a>(topic: &'a str, properties: Properties<'a>) -> impl Iterator<Item = Name<'a>> {
    wished_with(topic, properties.get(property::LITE_TOPIC), properties)
}

#[inline]
fn wished_with<'a>(
    topic: &'a str,
    child: Option<&'a str>,
    properties: Properties<'a>,
) -> impl Iterator<Item = Name<'a>> {
    let listed = child.is_none().then(|| properties.get(property::MULTI_DISPATCH)).flatten();
    let listed = listed.into_iter().flat_map(lite::listed).filter_map(Name::parse);
    child.map(|child| Name::Child { parent: topic, child }).into_iter().chain(listed)
}

/// Messages there are copies, whose properties say where the original went.
pub(crate) fn never_dispatches(topic: &str) -> bool {
    [name::RETRY_PREFIX, name::DEAD_LETTER_PREFIX, "rmq_sys_"]
        .iter()
        .any(|it| topic.starts_with(it))
}

impl Draft<'_> {
    #[inline]
    pub(super) fn wishes<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = Name<'a>> {
        wished_with(topic, self.child, self.properties())
    }

    /// The light queues without a parent that it is to go to.
    pub fn plain_queues<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = String> {
        let names = (self.is_light && self.child.is_none() && !never_dispatches(topic))
            .then(|| self.wishes(topic));
        names
            .into_iter()
            .flatten()
            .filter(|it| matches!(it, Name::Plain(_)))
            .map(|it| it.to_string())
    }
}

impl Broker {
    pub(crate) fn check_dispatch(&self, topic: &str, drafts: &[Draft]) -> Result<(), Refusal> {
        if never_dispatches(topic) {
            return Ok(());
        }
        self.require_level_2("a send to a light queue")?;
        let is_full = self.state.lite.children >= CHILDREN_MAX;
        let drafts =
            drafts.iter().filter(|draft| draft.is_light && (is_full || draft.child.is_none()));
        for name in drafts.flat_map(|draft| draft.wishes(topic)) {
            if matches!(name, Name::Child { parent, .. } if parent != topic) {
                let cause = format!("{name} is a child of another topic than {topic}");
                return Err(Refusal::IllegalMessage(cause));
            }
            // It may have seen that no such queue stands in the way, and be about to close.
            if matches!(name, Name::Plain(_)) && self.is_retiring() && self.child_count(PLAIN) == 0
            {
                return Err(self.retiring());
            }
            let is_new =
                || self.address(&name.to_string()).map_or(true, |it| self.child(&it).end == 0);
            if is_full && is_new() {
                return Err(Refusal::ChildLimit(CHILDREN_MAX));
            }
        }
        Ok(())
    }

    /// Logs a queued message with its offsets in the light queues that it asks for.
    pub(crate) fn dispatch(&mut self, message: Message) -> Stored {
        let id = message.queue.topic;
        let topic = self.state.topics.get(&id).map_or("", |topic| &topic.name);
        let (mut queues, mut offsets) = (String::with_capacity(128), String::with_capacity(24));
        for name in wished(topic, message.properties).filter(|_| !never_dispatches(topic)) {
            let (family, own) = locate(id, name);
            let end = self.state.family(family).and_then(|it| it.child(own)).map_or(0, |it| it.end);
            let comma = if queues.is_empty() { "" } else { "," };
            queues.extend([comma].into_iter().chain(name.parts()));
            offsets.extend([comma, itoa::Buffer::new().format(end)]);
        }
        if queues.is_empty() {
            let system_flag = message.system_flag & !Message::LIGHT;
            return self.log_message(&Message { system_flag, ..message });
        }
        let properties = lite::with_dispatch(message.properties, &queues, &offsets);
        let stored = self.log_message(&Message { properties: Properties(&properties), ..message });
        for name in lite::listed(&queues).filter_map(Name::parse) {
            let (family, own) = locate(id, name);
            self.announce(Event::Released(signal(family, own)));
            if let Name::Child { parent, child } = name {
                self.rouse((parent, None), child, None);
            }
        }
        stored
    }
}

pub(super) fn locate(topic: TopicId, name: Name<'_>) -> (TopicId, &str) {
    match name {
        Name::Child { child, .. } => (topic, child),
        Name::Plain(name) => (PLAIN, name),
    }
}
