use std::time::{Duration, SystemTime};

use apogee_store::Millis;

/// The wall clock. Waits and uptimes use tokio's clock, which tests can pause.
pub trait Clock: Send + Sync {
    fn time(&self) -> Millis;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn time(&self) -> Millis {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as Millis)
    }
}

/// A time that has passed is no wait.
pub(crate) fn wait_of(millis: Millis) -> Duration {
    Duration::from_millis(millis.max(0) as u64)
}
