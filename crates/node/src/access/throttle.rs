//! Slows the guessing of a user's secret.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Each failure takes this long to be forgiven.
const PENALTY: Duration = Duration::from_millis(100);
const FAILURES_MAX: u32 = 100;
/// How long an address is known to have the secret, once it has signed with it.
const FAMILIARITY: Duration = Duration::from_mins(10);
/// More pairs of address and user than this go unwatched.
const RECORDS_MAX: usize = 1 << 16;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// One request's claim to be a user who exists.
#[derive(Clone, Copy, Hash)]
pub struct Attempt<'a> {
    pub address: IpAddr,
    pub user: &'a str,
    /// It comes from a browser or a script, and not from a RocketMQ client.
    pub is_login: bool,
}

#[derive(Default)]
pub struct Throttle(Mutex<Records>);

#[derive(Default)]
struct Records {
    by_hash: HashMap<u64, Record>,
    swept: Option<Instant>,
}

struct Record {
    forgiven_at: Instant,
    familiar_until: Instant,
}

impl Throttle {
    /// Whether the attempt may be judged at all. A guesser learns nothing from one that may not.
    ///
    /// Services that share an address and a user keep working while one of them has an old secret.
    pub fn admits(&self, mut attempt: Attempt, is_right: bool) -> bool {
        // One IPv6 host commonly has a whole /64.
        if let IpAddr::V6(address) = &mut attempt.address {
            *address = Ipv6Addr::from_bits(address.to_bits() >> 64 << 64);
        }
        let (now, records) = (Instant::now(), &mut *self.0.lock());
        let Some(record) = records.find(attempt, now) else { return true };
        let is_exhausted = record.forgiven_at + PENALTY > now + PENALTY * FAILURES_MAX;
        if is_exhausted && record.familiar_until <= now {
            return false;
        }
        if !is_right && !is_exhausted {
            record.forgiven_at = record.forgiven_at.max(now) + PENALTY;
        } else if is_right && !attempt.is_login {
            record.familiar_until = now + FAMILIARITY;
        }
        true
    }
}

impl Records {
    fn find(&mut self, attempt: Attempt, now: Instant) -> Option<&mut Record> {
        let hash = self.by_hash.hasher().hash_one(attempt);
        if self.by_hash.len() >= RECORDS_MAX {
            if self.swept.is_none_or(|swept| now - swept >= SWEEP_INTERVAL) {
                self.swept = Some(now);
                self.by_hash.retain(|_, it| it.forgiven_at.max(it.familiar_until) > now);
            }
            return self.by_hash.get_mut(&hash);
        }
        Some(self.by_hash.entry(hash).or_insert(Record { forgiven_at: now, familiar_until: now }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from(address: &str) -> Attempt<'static> {
        Attempt { address: address.parse().unwrap(), user: "billing", is_login: false }
    }

    fn guesses(throttle: &Throttle, attempt: Attempt) -> usize {
        (0..1000).filter(|_| throttle.admits(attempt, false)).count()
    }

    #[tokio::test(start_paused = true)]
    async fn a_guesser_gets_a_hundred_tries_and_then_ten_a_second() {
        let (throttle, guesser) = (Throttle::default(), from("2001:db8::1"));
        assert_eq!(guesses(&throttle, guesser), 100);
        assert!(!throttle.admits(from("2001:db8::2"), true));
        for other in [from("2001:db8:1::1"), Attempt { user: "mailer", ..guesser }] {
            assert!(throttle.admits(other, true));
        }
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(guesses(&throttle, guesser), 10);
        tokio::time::advance(PENALTY).await;
        assert!(throttle.admits(guesser, true));
    }

    #[tokio::test(start_paused = true)]
    async fn a_running_service_is_not_locked_out_by_its_neighbour() {
        let (throttle, service) = (Throttle::default(), from("192.0.2.1"));
        let login = Attempt { is_login: true, ..service };
        assert!(throttle.admits(service, true) && throttle.admits(login, true));
        assert_eq!([guesses(&throttle, service), guesses(&throttle, login)], [1000, 100]);
        assert!(throttle.admits(service, true));
        tokio::time::advance(FAMILIARITY).await;
        assert_eq!(guesses(&throttle, service), 100);
    }

    #[tokio::test(start_paused = true)]
    async fn old_records_make_room() {
        let throttle = Throttle::default();
        for number in 0..RECORDS_MAX as u32 + 10 {
            throttle.admits(Attempt { address: number.to_be_bytes().into(), ..from("::1") }, false);
        }
        assert_eq!(throttle.0.lock().by_hash.len(), RECORDS_MAX);
        tokio::time::advance(SWEEP_INTERVAL).await;
        // The attempt that starts a sweep is itself unwatched.
        assert_eq!(guesses(&throttle, from("192.0.2.1")), 101);
    }
}
