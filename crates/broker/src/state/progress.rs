//! A group's place in one queue.

use std::collections::BTreeMap;

use apogee_store::{Millis, Position};
use minicbor::{Decode, Encode};

use super::leases::{Lease, Leases, attempt_of};
use super::ledger::Ledger;
use super::{Leased, Past};
use crate::members::SessionId;
use crate::pages::Page;

#[derive(Clone, Default, Encode, Decode)]
pub(crate) struct Progress {
    /// Everything below is consumed, out on a lease, or wanted by nobody.
    #[n(0)]
    pub next: Option<u64>,
    /// An operator set `next`, and no pull has been told yet.
    #[n(1)]
    pub reset_pending: bool,
    /// Of a client whose cohort is not known.
    #[n(2)]
    pub lock: Option<Lock>,
    #[n(3)]
    pub leases: Leases,
    /// Of the last pop, which an ordered consumer may repeat if it lost the reply.
    #[n(4)]
    pub attempt_id: Option<String>,
    /// The group last took messages from here by popping.
    #[n(5)]
    #[cbor(default)]
    pub is_popped: bool,
    /// By the fingerprint of their owners' subscriptions.
    #[n(6)]
    #[cbor(default)]
    pub cohort_locks: BTreeMap<u64, Lock>,
    /// What is done beyond `next`, while the queue is divided among cohorts.
    #[n(7)]
    pub ledger: Option<Ledger>,
    #[n(8)]
    pub past: Option<Page<Past>>,
}

/// The log holds only its owner.
#[derive(Clone, Default)]
pub(crate) struct Lock {
    pub owner: String,
    /// An uptime. A restart gives every owner a full term.
    pub renewed: Millis,
    pub session: Option<SessionId>,
}

impl Progress {
    /// The offset from which a consumer would miss nothing.
    pub fn committed(&self) -> Option<u64> {
        self.leases.by_offset().first().map(|(offset, _)| offset).or(self.next)
    }

    /// Nothing from here on has been handed out by a pop.
    pub fn examined(&self) -> Option<u64> {
        self.next.max(self.ledger.as_ref().map(Ledger::reach))
    }

    /// Each with its cohort. Their terms may be over.
    pub fn locks(&self) -> impl Iterator<Item = (Option<u64>, &Lock)> {
        let of_cohorts = self.cohort_locks.iter().map(|(cohort, lock)| (Some(*cohort), lock));
        self.lock.iter().map(|lock| (None, lock)).chain(of_cohorts)
    }

    pub fn has_lock(&self) -> bool {
        self.locks().next().is_some()
    }

    pub fn locks_mut(&mut self) -> impl Iterator<Item = (Option<u64>, &mut Lock)> {
        let of_cohorts = self.cohort_locks.iter_mut().map(|(cohort, lock)| (Some(*cohort), lock));
        self.lock.iter_mut().map(|lock| (None, lock)).chain(of_cohorts)
    }

    /// Without its locks, and with each lease's position replaced by its index among `positions`.
    pub fn for_heir(&self, positions: &[Position]) -> Self {
        let mut leases = Leases::default();
        for (offset, lease) in self.leases.by_offset().iter() {
            let index = |position| positions.partition_point(|it| *it < position) as Position;
            let rank = lease.rank.map(|(key, position)| (key, index(position)));
            leases.insert(offset, Lease { rank, ..*lease });
        }
        Self { leases, lock: None, cohort_locks: BTreeMap::new(), ..self.clone() }
    }

    pub(super) fn rebuild_index(&mut self) {
        self.leases.rebuild_index(self.attempt_id.as_deref().map(attempt_of));
    }

    pub(super) fn set_lock(&mut self, cohort: Option<u64>, owner: Option<String>) {
        match (cohort, owner.map(|owner| Lock { owner, ..Lock::default() })) {
            (None, lock) => self.lock = lock,
            (Some(cohort), Some(lock)) => _ = self.cohort_locks.insert(cohort, lock),
            (Some(cohort), None) => _ = self.cohort_locks.remove(&cohort),
        }
    }

    /// Whoever sets an offset answers for what lies below it, so no lease is left.
    pub(super) fn set_offset(&mut self, offset: u64, is_reset: bool) {
        (self.next, self.reset_pending) = (Some(offset), is_reset);
        self.leases = Leases::default();
        self.is_popped &= is_reset;
        self.ledger = self.ledger.take().map(|_| Ledger::default());
    }

    pub(super) fn lend(&mut self, leased: Leased) {
        let Leased { next, pop_time, deadline, messages, attempt_id, ranks, stand_in, .. } = leased;
        let attempt = attempt_id.as_deref().filter(|_| pop_time > 0).map(attempt_of);
        (self.next, self.attempt_id, self.reset_pending) = (Some(next), attempt_id, false);
        self.is_popped = true;
        let mut ranks = ranks.into_iter().flatten();
        for (offset, earlier_deliveries, failures) in messages {
            let earlier = self.leases.by_offset().get(offset);
            let pop_times = [earlier.and_then(|it| it.first_pop_time), Some(pop_time)];
            let lease = Lease {
                pop_time,
                deadline,
                earlier_deliveries,
                failures,
                first_pop_time: pop_times.into_iter().flatten().filter(|time| *time > 0).min(),
                rank: ranks.next().or(earlier.and_then(|it| it.rank)),
                stand_in: stand_in.or(earlier.and_then(|it| it.stand_in)),
                was_extended: None,
                is_given_back: None,
                attempt,
            };
            self.leases.insert(offset, lease);
        }
    }

    pub(super) fn extend(
        &mut self,
        offset: u64,
        (pop_time, deadline): (Millis, Millis),
        (was_extended, is_given_back): (Option<bool>, Option<bool>),
    ) {
        if let Some(lease) = self.leases.remove(offset) {
            let first_pop_time = lease.first_pop_time.min(Some(pop_time));
            // A repeat of the pop must not undo this deadline.
            let attempt = None;
            self.leases.insert(
                offset,
                Lease {
                    pop_time,
                    deadline,
                    first_pop_time,
                    was_extended,
                    is_given_back,
                    attempt,
                    ..lease
                },
            );
        }
        self.attempt_id = None;
    }
}

impl<C> Encode<C> for Lock {
    fn encode<W: minicbor::encode::Write>(
        &self,
        encoder: &mut minicbor::Encoder<W>,
        context: &mut C,
    ) -> Result<(), minicbor::encode::Error<W::Error>> {
        self.owner.encode(encoder, context)
    }
}

impl<'b, C> Decode<'b, C> for Lock {
    fn decode(
        decoder: &mut minicbor::Decoder<'b>,
        context: &mut C,
    ) -> Result<Self, minicbor::decode::Error> {
        Ok(Self { owner: decoder.decode_with(context)?, ..Self::default() })
    }
}
