//! Light queues, and the children of lite topics, which are light queues with a parent.

mod body;

pub use body::*;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{Properties, name, property, search};

/// Of a light queue, and of a group that exists without being made.
pub const PREFIX: &str = "%LMQ%";
pub const CHILD_BYTES_MAX: usize = 64;
/// For the name of a light queue or a device's group, with its prefix.
pub const NAME_BYTES_MAX: usize = 1024;

pub mod attribute {
    /// Of a topic: after how many minutes without a message a child goes.
    pub const EXPIRATION: &str = "lite.topic.expiration";
    /// The rest are a group's. This one makes it a lite group.
    pub const PARENT: &str = "lite.bind.topic";
    pub const MODEL: &str = "lite.sub.model";
    pub const WILDCARD: &str = "lite.sub.wildcard";
    pub const QUOTA: &str = "lite.sub.client.quota";
    pub const REWIND_IF_DISPLACED: &str = "lite.sub.reset.offset.exclusive";
    pub const REWIND_IF_REMOVED: &str = "lite.sub.reset.offset.unsubscribe";
    /// Sizes a buffer that only Apache has.
    pub const EVENTS: &str = "lite.sub.client.max.event.cnt";
}

/// How many children one client may hold, by its group's attributes.
pub fn quota(attributes: &std::collections::BTreeMap<String, String>) -> usize {
    const MAX: usize = 20_000;
    attributes.get(attribute::QUOTA).map_or(2000, |quota| quota.parse().unwrap_or(MAX).min(MAX))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name<'a> {
    Child {
        parent: &'a str,
        child: &'a str,
    },
    /// Without its prefix.
    Plain(&'a str),
}

impl<'a> Name<'a> {
    /// `None` for the name of an ordinary topic.
    #[inline]
    pub fn parse(queue: &'a str) -> Option<Self> {
        let rest = queue.strip_prefix(PREFIX)?;
        Some(match rest.strip_prefix('$').and_then(|pair| search::split_once(pair, b'$')) {
            Some((parent, child)) if name::check_topic(parent).is_ok() && is_child(child) => {
                Self::Child { parent, child }
            }
            _ => Self::Plain(rest),
        })
    }

    /// Together they are its whole name.
    #[inline]
    pub fn parts(self) -> [&'a str; 5] {
        match self {
            Self::Child { parent, child } => [PREFIX, "$", parent, "$", child],
            Self::Plain(rest) => [PREFIX, rest, "", "", ""],
        }
    }
}

impl std::fmt::Display for Name<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.parts().iter().try_for_each(|part| formatter.write_str(part))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error(
        "a lite topic's name must be 1 to {CHILD_BYTES_MAX} letters, digits, - or _, not {0:?}"
    )]
    Child(String),
    #[error(
        "a light queue's or a device group's name must be {PREFIX} and more, in {NAME_BYTES_MAX} \
         bytes at most and with no control character, not {0:?}"
    )]
    Light(String),
}

#[inline]
fn is_child(child: &str) -> bool {
    (1..=CHILD_BYTES_MAX).contains(&child.len())
        && child.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

#[inline]
pub fn check_child(child: &str) -> Result<(), NameError> {
    if is_child(child) { Ok(()) } else { Err(NameError::Child(quoted(child))) }
}

/// MQTT's topics and client ids are in these names, so nearly any character is.
pub fn check_light(name: &str) -> Result<(), NameError> {
    let is_legal = name.strip_prefix(PREFIX).is_some_and(|rest| !rest.is_empty())
        && name.len() <= NAME_BYTES_MAX
        && !name.contains(char::is_control);
    if is_legal { Ok(()) } else { Err(NameError::Light(quoted(name))) }
}

fn quoted(name: &str) -> String {
    name[..name.floor_char_boundary(2 * CHILD_BYTES_MAX)].into()
}

/// The light queues of a stored message, each with its offset there. A broker writes the two
/// properties last, so they are found without reading the others.
#[inline]
pub fn dispatched(properties: Properties<'_>) -> impl Iterator<Item = (&str, u64)> {
    let mut rest = properties.0.strip_suffix('\u{2}').unwrap_or(properties.0);
    let mut last = |name| {
        let start = memchr::memrchr(2, rest.as_bytes()).map_or(0, |end| end + 1);
        let pair = &rest[start..];
        rest = &rest[..start.saturating_sub(1)];
        pair.strip_prefix(name)?.strip_prefix('\u{1}')
    };
    let (offsets, queues) = (last(property::MULTI_OFFSET), last(property::MULTI_DISPATCH));
    let pairs = listed(queues.unwrap_or_default()).zip(listed(offsets.unwrap_or_default()));
    pairs.filter_map(|(queue, offset)| Some((queue, offset.parse().ok()?)))
}

/// What lies between commas.
#[inline]
pub fn listed(list: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(list);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let Some((item, more)) = search::split_once(text, b',') else { return Some(text) };
        rest = Some(more);
        Some(item)
    })
}

/// A copy of the properties that [`dispatched`] reads these lists from.
pub fn with_dispatch(properties: Properties, queues: &str, offsets: &str) -> String {
    let mut copy = String::with_capacity(properties.0.len() + queues.len() + offsets.len() + 64);
    match properties.0.contains("INNER_MULTI_") {
        true => copy += &properties.without(&[property::MULTI_DISPATCH, property::MULTI_OFFSET]),
        false => copy += properties.0,
    }
    property::push(&mut copy, property::MULTI_DISPATCH, queues);
    property::push(&mut copy, property::MULTI_OFFSET, offsets);
    copy
}

/// The broker that has a child. It depends on the brokers' names alone, so no change in the number of
/// queues moves a child, and a new broker takes children only for itself.
pub fn home<'a>(child: &str, brokers: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let seed = xxh3_64(child.as_bytes());
    brokers.into_iter().max_by_key(|broker| xxh3_64_with_seed(broker.as_bytes(), seed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_topic_and_a_legal_child_make_a_child() {
        let child = Name::Child { parent: "chat", child: "user-7" };
        assert_eq!(Name::parse("%LMQ%$chat$user-7"), Some(child));
        assert_eq!(child.to_string(), "%LMQ%$chat$user-7");
        for rest in ["$SYS%load", "$a.b$c", "$chat$", "$chat$a$b", "home%+%#"] {
            assert_eq!(Name::parse(&format!("{PREFIX}{rest}")), Some(Name::Plain(rest)));
        }
        assert_eq!(Name::parse("chat"), None);
    }

    #[test]
    fn a_dispatch_replaces_what_a_forwarded_message_had() {
        let first = with_dispatch(Properties("a\u{1}b"), "%LMQ%x", "9");
        let second = with_dispatch(Properties(&first), "%LMQ%y,%LMQ%z", "0,12");
        assert_eq!(
            Vec::from_iter(dispatched(Properties(&second))),
            [("%LMQ%y", 0), ("%LMQ%z", 12)]
        );
        assert_eq!(Properties(&second).iter().count(), 3);
        assert_eq!(dispatched(Properties("a\u{1}b\u{2}")).count(), 0);
    }

    #[test]
    fn a_new_broker_takes_children_only_for_itself() {
        let moved = (0..3000).map(|number| format!("user-{number}")).filter(|child| {
            let (before, after) = (home(child, ["a", "b"]), home(child, ["a", "b", "c"]));
            assert!(after == before || after == Some("c"));
            after != before
        });
        assert!((900..1100).contains(&moved.count()));
    }
}
