use std::collections::HashSet;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const PERIOD: Duration = Duration::from_secs(60);
const LINES_PER_PERIOD: usize = 500;

/// Keeps a client that retries for ever from filling the log, and from drowning out the others.
pub struct LogLimit(Mutex<(Instant, HashSet<u64>)>);

impl Default for LogLimit {
    fn default() -> Self {
        Self(Mutex::new((Instant::now(), HashSet::new())))
    }
}

impl LogLimit {
    /// Whether a line about this is due. Each subject gets one a minute.
    pub fn admits(&self, subject: impl Hash) -> bool {
        let (since, seen) = &mut *self.0.lock();
        if since.elapsed() >= PERIOD {
            *since = Instant::now();
            seen.clear();
        }
        seen.len() < LINES_PER_PERIOD && seen.insert(seen.hasher().hash_one(subject))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn admits_each_subject_once_a_minute() {
        let limit = LogLimit::default();
        assert_eq!(["a", "a", "b"].map(|subject| limit.admits(subject)), [true, false, true]);
        assert_eq!((0..1000).filter(|number| limit.admits(number)).count(), LINES_PER_PERIOD - 2);
        tokio::time::advance(PERIOD).await;
        assert!(limit.admits("a"));
    }
}
