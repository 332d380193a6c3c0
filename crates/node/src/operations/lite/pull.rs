//! Pulls, offsets and searches of a light queue that a client names.

use apogee_broker::lite::{Child, Standing};
use apogee_broker::{Broker, PullPlan, PullStatus, QueueRange, Quota, Refusal, Selection};
use apogee_filter::Filter;
use apogee_protocol::{Properties, Record};
use apogee_store::{Millis, Store};
use tokio::time::Instant;

use super::reading::{Reader, names_place, placed_at};
use crate::operations::allowance::Allowance;
use crate::operations::pace::ReadTurn;
use crate::operations::{Budget, LOOK_INTERVAL};
use crate::reading::record;
use crate::{Caller, Durable, Error, Node, Pull, Pulled};

/// Each takes a lookup of its own.
const MESSAGES_MAX: u64 = 256;
/// A group with no offset replays a queue whose very first message is younger.
const YOUNG: Millis = 3_600_000;

impl Node {
    /// Its records are as they are in their own topics. Only a leader serves it.
    pub async fn pull_light_queue(&self, caller: &Caller, pull: Pull<'_>) -> Result<Pulled, Error> {
        let deadline = Instant::now() + pull.hold.min(self.settings().hold_max);
        let (mut commit, mut allowance, mut turn) =
            (pull.commit, Allowance::default(), ReadTurn::default());
        let presence = &caller.habits.presence;
        loop {
            self.await_row(pull.topic).await;
            let (standing, filter, rate, wait) = self.with_core(|core, _| {
                commit
                    .take()
                    .map(|it| core.broker.commit_child(pull.group, pull.topic, it))
                    .transpose()?;
                let standing = core.broker.standing(pull.group, pull.topic)?;
                let (address, child) = (&standing.address, standing.child);
                let asked = u64::try_from(pull.offset).ok();
                if let Some(offset) = asked.filter(|offset| *offset <= child.end) {
                    core.broker.note_child_pull((address, pull.group), offset..offset, presence);
                }
                core.broker.check_served(pull.group, address)?;
                let open = asked.map(|offset| core.broker.pullable(address, pull.group, offset));
                let (signal, merges) = (address.signal(), core.broker.merges(address));
                let wait = (pull.offset == child.end as i64 && Instant::now() < deadline)
                    .then(|| core.waiters.wait((signal.topic, Some(signal.queue))));
                let rate = core.broker.quota(caller.user(), Quota::ReadRate);
                let filter = filter_of(&core.broker, &pull)?;
                Ok((
                    self.once_readable((standing, merges, open), [child]),
                    filter,
                    rate,
                    wait.transpose()?,
                ))
            })?;
            if let Some(wait) = wait {
                wait.until(deadline.min(Instant::now() + LOOK_INTERVAL), None).await;
                continue;
            }
            let (Standing { address, child, .. }, merges, open) = standing.await?;
            let range = QueueRange { queue: address.signal(), min: child.min, end: child.end };
            let answer = |status, next, records| {
                Ok(Pulled { plan: PullPlan { range, status, next, has_holes: false }, records })
            };
            let Some(open) = open.filter(|open| open.start >= child.min) else {
                return answer(PullStatus::TooSmall, child.min, Default::default());
            };
            let first = match open.start {
                // Its client keeps what it has in hand, as it would not after an illegal offset.
                it if it.cast_signed() != pull.offset => {
                    return answer(PullStatus::NoMatch, it, Default::default());
                }
                it if it == child.end => {
                    return answer(PullStatus::NothingNew, it, Default::default());
                }
                // The child has expired and begun anew, so all of it is unread.
                it if it > child.end && address.is_child() => {
                    return answer(PullStatus::TooLarge, child.min, Default::default());
                }
                it if it > child.end => {
                    return answer(PullStatus::TooLarge, child.end, Default::default());
                }
                offset => offset,
            };
            if turn.take((self, caller), rate, deadline).await? {
                continue;
            }
            let offsets = first
                ..child.end.min(open.end).min(first + MESSAGES_MAX.min(pull.messages_max as u64));
            let bytes =
                turn.bound(allowance.bytes_max).min(pull.bytes_max).min(Budget::REPLY_BYTES);
            let own = address.clone();
            let read = move |store: &Store, patience| {
                Reader { store, patience, address: &own, child, merges: merges.clone() }
                    .read(offsets.clone(), &mut { bytes })
            };
            let found = self.read(Some(caller), read).await?;
            let topics = self.inspect(|broker| {
                let kept = found.iter().map(|it| it.home()).take_while(|home| broker.keeps(*home));
                Vec::from_iter(
                    kept.map_while(|home| Some(broker.topic_by_id(home.0.topic)?.0.to_owned())),
                )
            });
            if topics.is_empty() {
                let next = self.pass_expired(caller, (&address, child), first).await?;
                return answer(PullStatus::NoMatch, next, Default::default());
            }
            let (mut records, mut count) = (Vec::new(), 0);
            for (found, topic) in found.iter().zip(&topics) {
                let message = found.message.get();
                if filter.matches(message.properties) {
                    let placed = (!names_place(&message, &address, found.offset))
                        .then(|| placed_at(&message, &address, found.offset));
                    let properties = placed.as_deref().map_or(message.properties, Properties);
                    let record = record(topic, caller.store_host, found.position, &message);
                    Record { properties, ..record }.encode(&mut records);
                    count += 1;
                }
            }
            if allowance.covers(&mut records, &self.memory).await {
                let next = first + topics.len() as u64;
                self.with_core(|core, _| {
                    core.broker.check_served(pull.group, &address)?;
                    core.broker.note_child_pull((&address, pull.group), first..next, presence);
                    Ok(())
                })?;
                turn.end((self, caller), count, &records);
                self.metrics.note_read(apogee_broker::figures::Tally {
                    messages: count,
                    bytes: records.len() as u64,
                });
                let status = if count == 0 { PullStatus::NoMatch } else { PullStatus::Found };
                return answer(status, next, allowance.attach(records));
            }
        }
    }

    /// With no offset of its own, a group starts at the front of a queue that is young. Otherwise, or if
    /// the client `chooses`, there is none.
    pub async fn light_offset(
        &self,
        caller: &Caller,
        (group, queue): (&str, &str),
        chooses: bool,
    ) -> Result<Option<u64>, Error> {
        let (address, child, merges) = self.committed_child(queue).await?;
        let own = self.decide(|broker, _| Ok(broker.child_offset(&address, group)))?.await?;
        if own.is_some() || chooses || child.min > 0 && !merges.begin_at(child.min) {
            return Ok(own);
        }
        let time = self.light_store_time(caller, queue, child.min).await?;
        Ok((child.end == 0 || time.is_some_and(|it| self.clock.time() - it < YOUNG))
            .then_some(child.min))
    }

    pub fn commit_light_offset(
        &self,
        (group, queue): (&str, &str),
        offset: u64,
    ) -> Result<Durable<()>, Error> {
        self.decide(|broker, _| {
            broker.check_commit(group, queue, offset)?;
            broker.commit_child(group, queue, offset)
        })
    }

    /// Its `min` may be that of a message which has expired, unless it is to be `exact`.
    pub async fn light_queue(
        &self,
        caller: &Caller,
        queue: &str,
        is_exact: bool,
    ) -> Result<Child, Error> {
        let (address, child, _) = self.committed_child(queue).await?;
        match is_exact && child.min < child.end {
            true => {
                Ok(Child { min: self.pass_expired(caller, (&address, child), 0).await?, ..child })
            }
            false => Ok(child),
        }
    }

    pub async fn light_store_time(
        &self,
        caller: &Caller,
        queue: &str,
        offset: u64,
    ) -> Result<Option<Millis>, Error> {
        let (address, child, merges) = self.committed_child(queue).await?;
        if !(child.min..child.end).contains(&offset) {
            return Ok(None);
        }
        let read = move |store: &Store, patience| {
            Reader { store, patience, address: &address, child, merges: merges.clone() }
                .look(offset, |it| it.store_time)
        };
        Ok(self.read(Some(caller), read).await?.map(|(_, time)| time))
    }

    /// The first offset that was stored at or after the time, or else the end.
    pub async fn child_offset_at(
        &self,
        caller: &Caller,
        queue: &str,
        time: Millis,
    ) -> Result<u64, Error> {
        let (address, child, merges) = self.committed_child(queue).await?;
        let view = self.inspect(Broker::view);
        let search = move |store: &Store| {
            let merges = merges.clone();
            Reader { child, merges, ..Reader::in_view(store, &view, &address) }
                .offset_at(&view, 0, time)
        };
        self.read_slowly(Some(caller), search).await
    }
}

/// A light queue is in no route, so few clients register a subscription to it.
fn filter_of(broker: &Broker, pull: &Pull) -> Result<Filter, Refusal> {
    if let Selection::Inline(filter, _) = &pull.selection {
        return Ok(filter.clone());
    }
    Ok(broker.stored_filter(pull.group, pull.topic).transpose()?.unwrap_or_else(Filter::all))
}
