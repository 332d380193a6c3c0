use std::borrow::Cow;

use apogee_protocol::name::{DEAD_LETTER_PREFIX, RETRY_PREFIX, TEMPLATE_TOPIC, TRACE_TOPIC};

/// A prefix on the names that brokers see. Everywhere else in the client, names are without it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Namespace {
    /// Ends in `%`, unless it is empty.
    prefix: String,
}

impl Namespace {
    pub fn new(name: &str) -> Self {
        Self { prefix: format!("{name}%") }
    }

    pub fn wrap<'a>(&self, name: &'a str) -> Cow<'a, str> {
        if self.prefix.is_empty() || is_shared(name) {
            return name.into();
        }
        match split(name) {
            (_, rest) if rest.starts_with(&self.prefix) => name.into(),
            (kind, rest) => format!("{kind}{}{rest}", self.prefix).into(),
        }
    }

    pub fn strip(&self, name: &str) -> String {
        let (kind, rest) = split(name);
        [kind, rest.strip_prefix(&self.prefix).unwrap_or(rest)].concat()
    }
}

fn split(name: &str) -> (&str, &str) {
    [RETRY_PREFIX, DEAD_LETTER_PREFIX]
        .into_iter()
        .find_map(|kind| Some((kind, name.strip_prefix(kind)?)))
        .unwrap_or(("", name))
}

/// Names that belong to the cluster rather than to a tenant.
fn is_shared(name: &str) -> bool {
    matches!(name, TEMPLATE_TOPIC | TRACE_TOPIC)
        || name.ends_with("_REPLY_TOPIC")
        || name.starts_with("rmq_sys_")
        || name.starts_with("CID_RMQ_SYS_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prefix_goes_behind_the_kind_and_only_once() {
        let namespace = Namespace::new("shop");
        for (plain, wrapped) in [
            ("orders", "shop%orders"),
            ("%RETRY%mailer", "%RETRY%shop%mailer"),
            ("%DLQ%mailer", "%DLQ%shop%mailer"),
            ("TBW102", "TBW102"),
        ] {
            assert_eq!(namespace.wrap(plain), wrapped);
            assert_eq!(namespace.wrap(wrapped), wrapped);
            assert_eq!(namespace.strip(wrapped), plain);
        }
    }
}
