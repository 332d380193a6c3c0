//! Finds the members of broadcasting groups that have to hear of a topic's new queues.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;

use super::wire::Question;
use crate::Node;

const PATIENCE: Duration = Duration::from_secs(1);

/// Groups and client ids.
pub type Audience = BTreeSet<(String, String)>;

impl Node {
    /// Those that have read the topic on this broker, or were awaited here.
    pub(super) fn audience_here(&self, topic: &str) -> Audience {
        self.inspect(|it| it.topic_id(topic).map(|id| it.audience(id))).unwrap_or_default()
    }

    /// A member reads all of a topic's brokers, so one that does not answer hides nobody.
    pub(super) async fn audience_on(&self, brokers: &BTreeSet<String>, topic: &str) -> Audience {
        let question = Question::Audience { topic: topic.into() };
        let asks = brokers.iter().map(|broker| self.ask::<Audience>(broker, &question, PATIENCE));
        join_all(asks).await.into_iter().flatten().flatten().collect()
    }
}
