use super::Statistics;
use super::group::Running;
use crate::{Error, Filter, Queue};

/// Calls a handler for each message of its share of the queues.
///
/// It runs until it is drained. Dropping it begins a drain that nobody waits for.
///
/// ```no_run
/// # use apogee_client::{Client, Filter, Received};
/// # async fn post(entry: &[u8]) -> std::io::Result<()> { Ok(()) }
/// # async fn example(client: Client) -> Result<(), apogee_client::Error> {
/// let books = client
///     .push_consumer("books")
///     .subscribe("orders", Filter::sql("amount > 100"))
///     .orderly()
///     .start(|order: Received| async move { Ok(post(order.body()).await?) })
///     .await?;
/// // ...
/// books.drain().await
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a consumer stops when it is dropped"]
pub struct PushConsumer(pub(super) Running);

impl PushConsumer {
    /// Adds a topic, or changes its filter. Messages that were already pulled are still handled.
    pub async fn subscribe(&self, topic: impl Into<String>, filter: Filter) -> Result<(), Error> {
        self.0.group.subscribe(topic.into(), filter).await
    }

    /// Lets go of a topic's queues. Handlers that are running finish in the background.
    pub async fn unsubscribe(&self, topic: &str) -> Result<(), Error> {
        self.0.group.unsubscribe(topic).await
    }

    /// This member's share of the subscribed topics' queues.
    pub fn assignment(&self) -> Vec<Queue> {
        self.0.group.assignment()
    }

    /// What the consumer has done so far.
    pub fn statistics(&self) -> Statistics {
        self.0.group.statistics()
    }

    /// Starts no more handlers, waits for those that run, saves the offsets, and leaves the group.
    ///
    /// After an error, some messages will be delivered again. None is lost.
    pub async fn drain(self) -> Result<(), Error> {
        self.0.drain().await
    }
}
