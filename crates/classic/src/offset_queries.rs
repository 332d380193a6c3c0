//! A consumer's question for its offset never gets a passing error while the consumer listens.
//!
//! The Java 4.9 and C++ clients take any error for "no offset", and skip the backlog. Java takes a
//! timeout for what it is. C++ does not, so a replica also asks again for as long as it waits.

use std::time::Duration;

use apogee_protocol::Command;
use apogee_protocol::code::request::QUERY_CONSUMER_OFFSET;
use apogee_protocol::code::response::{SERVICE_NOT_AVAILABLE, SYSTEM_BUSY, SYSTEM_ERROR};
use apogee_protocol::header::QueryConsumerOffsetRequest;
use apogee_remoting::{Reply, Service};
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep, sleep_until};

const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
const SILENCE: Duration = Duration::from_secs(6);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

#[inline]
pub fn is_query(request: &Command) -> bool {
    request.code == QUERY_CONSUMER_OFFSET && request.header::<QueryConsumerOffsetRequest>().is_ok()
}

fn may_pass(answer: &Command) -> bool {
    matches!(answer.code, SERVICE_NOT_AVAILABLE | SYSTEM_BUSY | SYSTEM_ERROR)
}

/// Asks again until there is a real answer, or the client has given up.
pub fn insist(first: Reply, again: impl Fn() -> Reply + Send + 'static) -> Reply {
    let asked = Instant::now();
    Reply::Later(Box::pin(async move {
        let mut answer = first.response().await;
        while may_pass(&answer) && asked.elapsed() < CLIENT_TIMEOUT {
            sleep(RETRY_PAUSE).await;
            answer = again().response().await;
        }
        answer
    }))
}

/// Stands around every session of a broker's ports.
pub struct Reticent<S>(pub S);

impl<S: Service> Service for Reticent<S> {
    #[inline]
    fn request(&mut self, request: Command) -> Reply {
        if !is_query(&request) {
            return self.0.request(request);
        }
        let (asked, reply) = (Instant::now(), self.0.request(request));
        Reply::Later(Box::pin(async move {
            let answer = reply.response().await;
            if may_pass(&answer) {
                sleep_until(asked + SILENCE).await;
            }
            answer
        }))
    }

    #[inline]
    fn burst(&mut self, requests: &[Command]) -> apogee_remoting::Taken {
        self.0.burst(requests)
    }

    fn congestion(&mut self) -> Option<BoxFuture<'static, ()>> {
        self.0.congestion()
    }

    fn room(&self) -> Option<apogee_remoting::Room> {
        self.0.room()
    }
}

#[cfg(test)]
mod tests {
    use apogee_node::Error;
    use apogee_protocol::code::response::{NO_PERMISSION, QUERY_NOT_FOUND, SUCCESS};

    use super::*;
    use crate::Failure;

    struct Answers(Command);

    impl Service for Answers {
        fn request(&mut self, _: Command) -> Reply {
            Reply::Now(self.0.clone())
        }
    }

    async fn silence(request: &Command, answer: Command) -> Duration {
        let asked = Instant::now();
        Reticent(Answers(answer)).request(request.clone()).response().await;
        asked.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_passing_error_waits_until_the_client_has_given_up() {
        let header = QueryConsumerOffsetRequest {
            group: "g",
            topic: "t",
            queue_id: 0,
            zero_if_not_found: None,
        };
        let malformed = Command::new(QUERY_CONSUMER_OFFSET);
        let query = malformed.clone().with_header(&header);
        let halted = apogee_store::StoreError::Halted.into();
        for error in [Error::NotLeader, Error::Deposed, Error::Stopping, Error::Overloaded, halted]
        {
            assert!(silence(&query, Failure::from(error).into()).await > CLIENT_TIMEOUT);
        }
        for code in [SUCCESS, QUERY_NOT_FOUND, NO_PERMISSION] {
            assert_eq!(silence(&query, Command::new(code)).await, Duration::ZERO);
        }
        assert_eq!(silence(&malformed, Command::new(SYSTEM_ERROR)).await, Duration::ZERO);
    }
}
