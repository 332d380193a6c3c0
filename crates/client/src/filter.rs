use apogee_protocol::body::Subscription;
use apogee_protocol::java_hash;

use crate::Error;

/// Keeps a pull's header, which repeats the expression, well inside a frame's limit.
const EXPRESSION_BYTES_MAX: usize = 32 << 10;

/// Which of a topic's messages a consumer wants. The broker does the filtering.
///
/// ```
/// # use apogee_client::Filter;
/// let settled = Filter::tags(["paid", "refunded"]);
/// let large = Filter::sql("amount > 100 AND region IN ('eu', 'us')");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter(Kind);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Kind {
    #[default]
    All,
    Tags {
        tags: Vec<String>,
        expression: String,
    },
    Sql(String),
}

impl Filter {
    /// Every message.
    pub fn all() -> Self {
        Self(Kind::All)
    }

    /// Messages with one of these tags. There must be at least one.
    pub fn tags(tags: impl IntoIterator<Item: Into<String>>) -> Self {
        let tags: Vec<String> = tags.into_iter().map(Into::into).collect();
        Self(Kind::Tags { expression: tags.join("||"), tags })
    }

    /// Messages whose properties satisfy an SQL92 expression, of up to 32 KiB. The tag is `TAGS`.
    /// A broker checks the expression when the subscription is made.
    pub fn sql(expression: impl Into<String>) -> Self {
        Self(Kind::Sql(expression.into()))
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.expression().trim().is_empty() {
            return Err(Error::invalid("the filter is empty; `Filter::all` takes every message"));
        }
        if self.expression().len() > EXPRESSION_BYTES_MAX {
            return Err(Error::invalid(format!("the filter is over {EXPRESSION_BYTES_MAX} bytes")));
        }
        match self.listed_tags().iter().find(|tag| !is_selectable_tag(tag)) {
            Some(tag) => Err(Error::invalid(format!("a filter cannot name the tag {tag:?}"))),
            None => Ok(()),
        }
    }

    pub(crate) fn is_sql(&self) -> bool {
        matches!(self.0, Kind::Sql(_))
    }

    pub(crate) fn expression_type(&self) -> &'static str {
        if self.is_sql() { "SQL92" } else { "TAG" }
    }

    pub(crate) fn expression(&self) -> &str {
        match &self.0 {
            Kind::All => "*",
            Kind::Tags { expression, .. } | Kind::Sql(expression) => expression,
        }
    }

    /// Apache compares only the hashes of tags, so what it sends has to be checked again.
    pub(crate) fn admits(&self, message: &crate::Received) -> bool {
        let tags = self.listed_tags();
        tags.is_empty() || message.tag().is_some_and(|tag| tags.iter().any(|wanted| wanted == tag))
    }

    pub(crate) fn to_wire(&self, topic: &str, version: i64) -> Subscription {
        Subscription {
            topic: topic.to_owned(),
            sub_string: self.expression().to_owned(),
            expression_type: self.expression_type().to_owned(),
            sub_version: version,
            tags_set: self.listed_tags().to_vec(),
            code_set: self.listed_tags().iter().map(|tag| java_hash(tag)).collect(),
        }
    }

    fn listed_tags(&self) -> &[String] {
        match &self.0 {
            Kind::Tags { tags, .. } => tags,
            Kind::All | Kind::Sql(_) => &[],
        }
    }
}

/// Brokers split an expression at `||`, trim the parts, and take `*` for everything.
fn is_selectable_tag(tag: &str) -> bool {
    !tag.is_empty() && tag != "*" && tag.trim() == tag && !tag.contains("||")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_that_a_broker_would_misread_are_refused() {
        let tags = |tags: &[&str]| Filter::tags(tags.iter().copied());
        for filter in [tags(&[]), tags(&["a||b"]), tags(&["*"]), tags(&[" b"]), Filter::sql(" ")] {
            assert!(filter.check().is_err(), "{filter:?}");
        }
        assert!(tags(&["a", "b c"]).check().is_ok());
    }
}
