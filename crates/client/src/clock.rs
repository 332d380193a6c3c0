//! Times and durations as they travel: in milliseconds.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(crate) fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// For times before which something must not happen.
pub(crate) fn millis_rounded_up(duration: Duration) -> i64 {
    millis(duration.saturating_add(Duration::from_nanos(999_999)))
}

pub(crate) fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub(crate) fn now_millis() -> i64 {
    millis(since_epoch(SystemTime::now()))
}

pub(crate) fn time_of(millis: i64) -> SystemTime {
    let elapsed = Duration::from_millis(millis.try_into().unwrap_or_default());
    UNIX_EPOCH.checked_add(elapsed).unwrap_or(UNIX_EPOCH)
}
