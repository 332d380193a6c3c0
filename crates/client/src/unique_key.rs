//! Message ids in the Java client's layout: ten bytes that name the process, the milliseconds since
//! the start of the month, and a counter.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

const DAY_MILLIS: i64 = 86_400_000;

/// Seeded by the operating system. An address and a process id repeat from container to container.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(())
}

pub(crate) fn generate(now_millis: i64) -> const_hex::Buffer<16> {
    static PROCESS: LazyLock<u128> =
        LazyLock::new(|| (u128::from(random()) << 64 | u128::from(random())) << 48);
    static COUNTER: AtomicU16 = AtomicU16::new(0);
    let count = COUNTER.fetch_add(1, Ordering::Relaxed);
    let key = *PROCESS | u128::from(millis_into_month(now_millis)) << 16 | u128::from(count);
    let mut text = const_hex::Buffer::new();
    text.format_upper(&key.to_be_bytes());
    text
}

/// In UTC. Counts years from March, which puts the leap day last.
fn millis_into_month(now_millis: i64) -> u32 {
    let day_of_era = (now_millis / DAY_MILLIS + 719_468) % 146_097;
    let year = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year + year / 4 - year / 100);
    let month = (5 * day_of_year + 2) / 153;
    let day_of_month = day_of_year - (153 * month + 2) / 5;
    (day_of_month * DAY_MILLIS + now_millis % DAY_MILLIS) as u32
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_time_counts_from_the_first_of_the_month() {
        let march_2024 = 1_709_251_200_000;
        assert_eq!(millis_into_month(march_2024), 0);
        assert_eq!(i64::from(millis_into_month(march_2024 - 1)), 29 * DAY_MILLIS - 1);
    }

    #[test]
    fn keys_of_one_millisecond_differ() {
        let keys: HashSet<_> = (0..10_000).map(|_| generate(5).as_str().to_owned()).collect();
        assert_eq!(keys.len(), 10_000);
        assert!(keys.iter().all(|key| key.len() == 32 && &key[20..28] == "00000005"));
    }
}
