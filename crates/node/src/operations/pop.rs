use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use apogee_broker::{Fronts, Hiding, Pop, PopPlan, Popper, Quota, Refusal, Setback, Settle};
use apogee_filter::Filter;
use apogee_protocol::body::ConsumeType;
use apogee_protocol::{Language, OffsetId};
use apogee_store::{Millis, Store};
use tokio::time::Instant;

use super::LOOK_INTERVAL;
use super::allowance::Allowance;
use super::harvest::{Harvest, Hopeless, harvest, message_in};
use super::pace::ReadTurn;
use super::start::Wish;
use crate::clock::wait_of;
use crate::waiters::Standing;
use crate::{Caller, Durable, Error, Node};

/// Even a pop that will not wait may spend this long passing over what its filter rejects.
pub(super) const EFFORT_MIN: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Popped {
    pub pop_time: Millis,
    /// Grouped by queue. Their reconsume times include their earlier deliveries.
    pub records: bytes::Bytes,
    /// The queue and offset of each record, in order.
    pub offsets: Vec<(u32, u64)>,
    /// How many messages the group has not been handed yet.
    pub backlog: u64,
}

impl Node {
    /// Leases messages to the caller, waiting up to `hold` for some.
    pub async fn pop(
        &self,
        caller: &Caller,
        pop: &Pop,
        filter: &Filter,
        hold: Duration,
    ) -> Result<Popped, Error> {
        let deadline = Instant::now() + hold.min(self.settings().hold_max);
        let mut last_attempt = deadline.max(Instant::now() + EFFORT_MIN);
        let mut popper =
            Popper { pop, session: caller.session, filter: Some(filter), is_new: true };
        let (mut standing, mut allowance) = (None, Allowance::default());
        let mut turn = ReadTurn::default();
        loop {
            let PopPlan { offers, fronts, backlog, .. } = self
                .await_offers(
                    caller,
                    &mut popper,
                    deadline,
                    (&mut standing, &mut allowance, &mut turn),
                )
                .await?;
            if offers.is_empty() || Instant::now() > last_attempt {
                return Ok(Popped { pop_time: self.clock.time(), backlog, ..Popped::default() });
            }
            let rate = caller
                .user()
                .and_then(|user| self.inspect(|it| it.quota(Some(user), Quota::ReadRate)));
            // Those behind it in the line may be another user's, and must not wait for this one's rate.
            if rate.is_some() {
                standing = None;
            }
            if turn.take((self, caller), rate, deadline).await? {
                last_attempt = last_attempt.max(Instant::now() + EFFORT_MIN);
                continue;
            }
            let (request, store_host) = (pop.clone(), caller.store_host);
            let bytes_max = turn.bound(allowance.bytes_max);
            let gather = move |store: &Store, patience| {
                harvest(
                    (store, patience),
                    (&request, bytes_max),
                    (&offers, fronts.as_ref()),
                    store_host,
                )
            };
            let Harvest { claims, mut reply, hopeless } = self.read(Some(caller), gather).await?;
            if !allowance.covers(&mut reply.records, &self.memory).await {
                continue;
            }
            if let Some(Hopeless { at, is_exhausted, found }) = hopeless {
                let setback = found.as_ref().map_or(Setback::Lost, |(position, message)| {
                    let id = OffsetId { store_host, physical_offset: *position };
                    let setback = if is_exhausted { Setback::Exhausted } else { Setback::Unwanted };
                    setback(id, message.get())
                });
                self.decide(|broker, now| broker.give_up(&popper, at, setback, now))?.detach();
            } else {
                let mut pop_time = None;
                let leased = self.decide(|broker, now| {
                    pop_time = broker.lease(&popper, &claims, now)?.then_some(now.time);
                    Ok(())
                })?;
                if let Some(pop_time) = pop_time.filter(|_| !reply.offsets.is_empty()) {
                    drop(standing);
                    turn.end((self, caller), reply.offsets.len() as u64, &reply.records);
                    leased.await?;
                    let (count, bytes) = (reply.offsets.len(), reply.records.len());
                    self.count_delivery(&pop.group, &pop.topic, count, bytes);
                    let examined: u64 =
                        claims.iter().map(|claim| claim.examined.end - claim.examined.start).sum();
                    let backlog = backlog.saturating_sub(examined);
                    let (records, offsets) = (allowance.attach(reply.records), reply.offsets);
                    return Ok(Popped { pop_time, records, offsets, backlog });
                }
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Whether a pop would find something, waiting up to `hold` for that. It takes nothing.
    pub async fn await_message(
        &self,
        caller: &Caller,
        pop: &Pop,
        filter: Option<&Filter>,
        hold: Duration,
    ) -> Result<bool, Error> {
        let mut popper = Popper { pop, session: caller.session, filter, is_new: true };
        let deadline = Instant::now() + hold.min(self.settings().hold_max);
        let held = (&mut None, &mut Allowance::default(), &mut ReadTurn::default());
        Ok(!self.await_offers(caller, &mut popper, deadline, held).await?.offers.is_empty())
    }

    /// Ends the leases in turn, up to the first that is refused.
    pub fn acknowledge<'a>(
        &self,
        leases: impl IntoIterator<Item = (Settle<'a>, Vec<u64>)>,
    ) -> Result<Durable<()>, Error> {
        self.decide(|broker, _| {
            leases.into_iter().try_for_each(|(settle, offsets)| broker.acknowledge(settle, offsets))
        })
    }

    /// Resolves to the pop time and the invisible time of the new receipt.
    pub fn change_invisible_time(
        &self,
        settle: Settle,
        offset: u64,
        invisible_for: Millis,
        hiding: Hiding,
    ) -> Result<Durable<(Millis, Millis)>, Error> {
        let change = (invisible_for, hiding);
        self.decide(|broker, now| broker.change_invisible_time(settle, offset, change, now))
    }

    /// For a consumer that does not say why it hides a message. Java's push consumer does so only after
    /// a failure, and any other may be a proxy.
    pub fn implied_hiding(&self, caller: &Caller, group: &str) -> Hiding {
        let is_pushed = self
            .interests(group, caller)
            .is_some_and(|it| it.style.consume_type == ConsumeType::Push);
        if is_pushed && caller.language == Language::JAVA {
            Hiding::GivenBack
        } else {
            Hiding::Kept
        }
    }

    /// Makes a dead letter of a leased message. Doing so twice makes one, and is no error.
    pub async fn abandon(
        &self,
        caller: &Caller,
        settle: Settle<'_>,
        offset: u64,
    ) -> Result<(), Error> {
        let abandoned = async {
            let at = self.decide(|broker, _| broker.leased_message(settle, offset))?.await?;
            let read = move |store: &Store, patience| message_in((store, patience), at, false);
            let found = self.read(Some(caller), read).await?;
            let (physical_offset, message) = found.ok_or(Refusal::NoLease(offset))?;
            let failed =
                (OffsetId { store_host: caller.store_host, physical_offset }, &message.get());
            self.decide(|broker, now| broker.abandon(settle, offset, failed, now))?.await
        };
        match abandoned.await {
            Err(Error::Refused(Refusal::NoLease(_))) => {
                self.acknowledge([(settle, vec![offset])])?.await
            }
            done => done,
        }
    }

    /// A plan that has offers, or the last one before the deadline.
    async fn await_offers(
        &self,
        caller: &Caller,
        popper: &mut Popper<'_>,
        deadline: Instant,
        (standing, allowance, turn): (&mut Option<Standing>, &mut Allowance, &mut ReadTurn),
    ) -> Result<PopPlan, Error> {
        let (pop, mut kind) = (popper.pop, None);
        loop {
            let (plan, wait) = self.with_core(|core, now| {
                let plan = core.broker.plan_pop(popper, now)?;
                if plan.fronts.as_ref().is_some_and(Fronts::crosses_brokers) {
                    self.demand_clearance(&pop.group, &pop.topic);
                }
                if plan.is_unstarted || !plan.offers.is_empty() || Instant::now() >= deadline {
                    return Ok((plan, None));
                }
                let change = plan.next_deadline.map(|at| Instant::now() + wait_of(at - now.time));
                // Another queue may hold this one back.
                let queue = pop.queue.filter(|_| plan.fronts.is_none()).map(|queue| queue as u32);
                let wait = if plan.is_sidelined {
                    *standing = None;
                    core.waiters.wait((plan.topic, queue))?
                } else {
                    let kind = *kind.get_or_insert_with(|| kind_of(pop, popper.filter));
                    core.waiters.wait_in_line(((plan.topic, queue), kind), change, standing)?
                };
                Ok((plan, Some((wait, change))))
            })?;
            popper.is_new = false;
            match wait {
                Some((wait, change)) => {
                    (*allowance, *turn) = Default::default();
                    let _poll = self.polls.enter(pop);
                    wait.until(deadline.min(Instant::now() + LOOK_INTERVAL), change).await;
                }
                None if plan.is_unstarted => {
                    tokio::task::coop::consume_budget().await;
                    let wish = if pop.from_oldest { Wish::Oldest } else { Wish::Newest };
                    let first = self.queue_range(&pop.topic, 0)?;
                    let names = (&*pop.group, &*pop.topic);
                    Box::pin(self.start_group(caller, names, first, (wish, true))).await?;
                }
                None => return Ok(plan),
            }
        }
    }
}

/// Equal for pops that are offered the same.
pub(super) fn kind_of(pop: &Pop, filter: Option<&Filter>) -> u64 {
    let kind = (&pop.group, &pop.topic, pop.queue, pop.ordered, filter.map(Filter::text));
    BuildHasherDefault::<DefaultHasher>::default().hash_one(kind)
}
