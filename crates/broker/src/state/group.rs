use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use apogee_filter::{Filter, FilterError};
use apogee_store::{Millis, QueueKey};
use minicbor::{Decode, Encode};

use super::redriven::Redriven;
use super::{GroupChange, Leased};
use crate::Backoff;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct GroupSettings {
    #[n(0)]
    pub may_consume: bool,
    #[n(1)]
    pub may_broadcast: bool,
    #[n(2)]
    pub orderly: bool,
    #[n(3)]
    pub notify_of_members: bool,
    #[n(4)]
    pub retry_queues: u32,
    #[n(5)]
    pub retries_max: u32,
    #[n(6)]
    pub attributes: BTreeMap<String, String>,
    #[n(7)]
    pub backoff: Option<Backoff>,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            may_consume: true,
            may_broadcast: true,
            orderly: false,
            notify_of_members: true,
            retry_queues: 1,
            retries_max: 16,
            attributes: BTreeMap::new(),
            backoff: None,
        }
    }
}

/// A group's push consumers pop this topic rather than pull it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct PopMode {
    /// With how many other members each one shares its queues. Zero means with all.
    #[n(0)]
    pub share: u32,
}

#[derive(Clone, Encode, Decode)]
pub(crate) struct Subscription {
    #[n(0)]
    pub expression_type: String,
    #[n(1)]
    pub expression: String,
    /// When the client made it.
    #[n(2)]
    pub version: Millis,
    #[cbor(skip)]
    pub filter: OnceLock<Result<Filter, FilterError>>,
}

impl Subscription {
    pub fn filter(&self) -> Result<Filter, FilterError> {
        self.filter.get_or_init(|| Filter::parse(&self.expression_type, &self.expression)).clone()
    }
}

#[derive(Default, Encode, Decode)]
pub(crate) struct Group {
    /// `None` for a deleted group whose offsets were kept.
    #[n(0)]
    pub settings: Option<GroupSettings>,
    /// By topic name, since a consumer may subscribe before the topic exists.
    #[n(1)]
    pub subscriptions: BTreeMap<String, Subscription>,
    #[n(2)]
    pub broadcast: bool,
    #[n(3)]
    pub pop_modes: BTreeMap<String, PopMode>,
    #[n(4)]
    pub progress: BTreeMap<QueueKey, Progress>,
    /// How many messages have expired that the group had not consumed.
    #[n(5)]
    pub expired_unconsumed: u64,
    #[n(6)]
    #[cbor(default)]
    pub redriven: Redriven,
}

/// A group's place in one queue.
#[derive(Default, Encode, Decode)]
pub(crate) struct Progress {
    /// Everything below is consumed, or out on a lease.
    #[n(0)]
    pub next: Option<u64>,
    /// An operator set `next`, and no pull has been told yet.
    #[n(1)]
    pub reset_pending: bool,
    #[n(2)]
    pub lock_owner: Option<String>,
    #[n(3)]
    pub leases: Leases,
    /// Of the last pop, which an ordered consumer may repeat if it lost the reply.
    #[n(4)]
    pub attempt_id: Option<String>,
    /// The group last took messages from here by popping.
    #[n(5)]
    #[cbor(default)]
    pub is_popped: bool,
    /// An uptime. Renewals are not logged, so a restart gives every owner a full term.
    #[cbor(skip)]
    pub lock_renewed: Millis,
}

impl Progress {
    /// The offset from which a consumer would miss nothing.
    pub fn committed(&self) -> Option<u64> {
        self.leases.by_offset.keys().next().copied().or(self.next)
    }
}

#[derive(Clone, Copy, Encode, Decode)]
pub(crate) struct Lease {
    /// Tells this delivery's receipt from an earlier one's. Zero for a redriven message, which is
    /// on offer without having been out.
    #[n(0)]
    pub pop_time: Millis,
    #[n(1)]
    pub deadline: Millis,
    #[n(2)]
    pub earlier_deliveries: u32,
    /// Fewer than the earlier deliveries if the message only waited behind one that failed.
    #[n(3)]
    pub failures: u32,
    /// The least pop time of any of its receipts.
    #[n(4)]
    pub first_pop_time: Option<Millis>,
}

#[derive(Default, Encode, Decode)]
pub(crate) struct Leases {
    #[n(0)]
    by_offset: BTreeMap<u64, Lease>,
    #[cbor(skip)]
    by_deadline: BTreeSet<(Millis, u64)>,
}

impl Leases {
    pub fn by_offset(&self) -> &BTreeMap<u64, Lease> {
        &self.by_offset
    }

    pub fn by_deadline(&self) -> &BTreeSet<(Millis, u64)> {
        &self.by_deadline
    }

    fn insert(&mut self, offset: u64, lease: Lease) {
        self.remove(offset);
        self.by_offset.insert(offset, lease);
        self.by_deadline.insert((lease.deadline, offset));
    }

    fn remove(&mut self, offset: u64) -> Option<Lease> {
        let lease = self.by_offset.remove(&offset)?;
        self.by_deadline.remove(&(lease.deadline, offset));
        Some(lease)
    }

    /// Returns how many there were.
    pub fn remove_below(&mut self, offset: u64) -> u64 {
        let below = self.by_offset.extract_if(..offset, |_, _| true);
        below
            .map(|(offset, lease)| u64::from(self.by_deadline.remove(&(lease.deadline, offset))))
            .sum()
    }

    pub fn rebuild_index(&mut self) {
        self.by_deadline =
            self.by_offset.iter().map(|(offset, lease)| (lease.deadline, *offset)).collect();
    }
}

impl Group {
    pub fn apply(&mut self, change: GroupChange) {
        match change {
            GroupChange::Subscribed { subscriptions, broadcast } => {
                (self.subscriptions, self.broadcast) = (subscriptions, broadcast);
            }
            GroupChange::Offsets { offsets } => self.set_offsets(offsets, false),
            GroupChange::Reset { offsets } => self.set_offsets(offsets, true),
            GroupChange::ResetAnnounced { queue } => self.at(queue).reset_pending = false,
            GroupChange::Locked { queues, owner } => {
                queues.into_iter().for_each(|queue| self.at(queue).lock_owner = owner.clone());
            }
            GroupChange::Mode { topic, mode: Some(mode) } => _ = self.pop_modes.insert(topic, mode),
            GroupChange::Mode { topic, mode: None } => _ = self.pop_modes.remove(&topic),
            GroupChange::Leased(Leased {
                queue,
                next,
                pop_time,
                deadline,
                messages,
                attempt_id,
            }) => {
                let progress = self.at(queue);
                (progress.next, progress.attempt_id, progress.reset_pending) =
                    (Some(next), attempt_id, false);
                progress.is_popped = true;
                for (offset, earlier_deliveries, failures) in messages {
                    let earlier = progress
                        .leases
                        .by_offset
                        .get(&offset)
                        .and_then(|lease| lease.first_pop_time);
                    let first_pop_time = Some(earlier.unwrap_or(pop_time).min(pop_time));
                    progress.leases.insert(
                        offset,
                        Lease { pop_time, deadline, earlier_deliveries, failures, first_pop_time },
                    );
                }
            }
            GroupChange::Redriven { queue, offset, min } => self.redriven.add(queue, offset, min),
            GroupChange::Settled { queue, offsets } => {
                let leases = &mut self.at(queue).leases;
                offsets.into_iter().for_each(|offset| _ = leases.remove(offset));
            }
            GroupChange::Extended { queue, offset, pop_time, deadline } => {
                let progress = self.at(queue);
                if let Some(lease) = progress.leases.remove(offset) {
                    let first_pop_time = lease.first_pop_time.min(Some(pop_time));
                    progress
                        .leases
                        .insert(offset, Lease { pop_time, deadline, first_pop_time, ..lease });
                }
                // The consumer evidently got its reply, so a repeat must not undo this deadline.
                progress.attempt_id = None;
            }
        }
    }

    /// Whoever sets an offset answers for what lies below it, so no lease is left.
    fn set_offsets(&mut self, offsets: BTreeMap<QueueKey, u64>, is_reset: bool) {
        for (queue, offset) in offsets {
            let progress = self.at(queue);
            (progress.next, progress.reset_pending) = (Some(offset), is_reset);
            progress.leases = Leases::default();
            progress.is_popped &= is_reset;
        }
    }

    fn at(&mut self, queue: QueueKey) -> &mut Progress {
        self.progress.entry(queue).or_default()
    }
}
