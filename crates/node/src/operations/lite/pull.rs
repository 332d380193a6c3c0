//! Pulls, offsets and searches of a light queue that a client names.

use apogee_broker::lite::{Child, Standing};
use apogee_broker::{Broker, PullPlan, PullStatus, QueueRange, Quota, Refusal, Selection};
use apogee_filter::Filter;
use apogee_store::{Millis, Patience, Store};
use tokio::time::Instant;

use super::reading::Reader;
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
        loop {
            let (standing, filter, rate, wait) = self.with_core(|core, _| {
                commit
                    .take()
                    .map(|it| core.broker.commit_child(pull.group, pull.topic, it))
                    .transpose()?;
                let standing = core.broker.standing(pull.group, pull.topic)?;
                core.broker.check_served(pull.group, &standing.address)?;
                let (signal, child) = (standing.address.signal(), standing.child);
                let wait = (pull.offset == child.end as i64 && Instant::now() < deadline)
                    .then(|| core.waiters.wait((signal.topic, Some(signal.queue))));
                let rate = core.broker.quota(caller.user(), Quota::ReadRate);
                let filter = filter_of(&core.broker, &pull)?;
                Ok((self.once_readable(standing, [child]), filter, rate, wait.transpose()?))
            })?;
            if let Some(wait) = wait {
                wait.until(deadline.min(Instant::now() + LOOK_INTERVAL), None).await;
                continue;
            }
            let Standing { address, child, .. } = standing.await?;
            let range = QueueRange { queue: address.signal(), min: child.min, end: child.end };
            let answer = |status, next, records| {
                Ok(Pulled { plan: PullPlan { range, status, next, has_holes: false }, records })
            };
            let first = match u64::try_from(pull.offset).ok().filter(|it| *it >= child.min) {
                None => return answer(PullStatus::TooSmall, child.min, Default::default()),
                Some(it) if it == child.end => {
                    return answer(PullStatus::NothingNew, it, Default::default());
                }
                // The child has expired and begun anew, so all of it is unread.
                Some(it) if it > child.end && address.is_child() => {
                    return answer(PullStatus::TooLarge, child.min, Default::default());
                }
                Some(it) if it > child.end => {
                    return answer(PullStatus::TooLarge, child.end, Default::default());
                }
                Some(offset) => offset,
            };
            if turn.take((self, caller), rate, deadline).await? {
                continue;
            }
            let offsets = first..child.end.min(first + MESSAGES_MAX.min(pull.messages_max as u64));
            let bytes =
                turn.bound(allowance.bytes_max).min(pull.bytes_max).min(Budget::REPLY_BYTES);
            let own = address.clone();
            let read = move |store: &Store, patience| {
                Reader { store, patience, address: &own, child: &child }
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
                    record(topic, caller.store_host, found.position, &message).encode(&mut records);
                    count += 1;
                }
            }
            if allowance.covers(&mut records, &self.memory).await {
                turn.end((self, caller), count, &records);
                self.metrics.note_read(apogee_broker::figures::Tally {
                    messages: count,
                    bytes: records.len() as u64,
                });
                let status = if count == 0 { PullStatus::NoMatch } else { PullStatus::Found };
                return answer(status, first + topics.len() as u64, allowance.attach(records));
            }
        }
    }

    /// With no offset of its own, a group starts at zero in a queue that is young. Otherwise, or if
    /// the client `chooses`, there is none.
    pub async fn light_offset(
        &self,
        caller: &Caller,
        (group, queue): (&str, &str),
        chooses: bool,
    ) -> Result<Option<u64>, Error> {
        let (address, child) = self.committed_child(queue).await?;
        let own = self.decide(|broker, _| Ok(broker.child_offset(&address, group)))?.await?;
        if own.is_some() || chooses || child.min > 0 {
            return Ok(own);
        }
        let time = self.light_store_time(caller, queue, 0).await?;
        Ok((child.end == 0 || time.is_some_and(|it| self.clock.time() - it < YOUNG)).then_some(0))
    }

    pub fn commit_light_offset(
        &self,
        (group, queue): (&str, &str),
        offset: u64,
    ) -> Result<Durable<()>, Error> {
        self.decide(|broker, _| broker.commit_child(group, queue, offset))
    }

    /// Its `min` may be that of a message which has expired, unless it is to be `exact`.
    pub async fn light_queue(
        &self,
        caller: &Caller,
        queue: &str,
        is_exact: bool,
    ) -> Result<Child, Error> {
        let (address, child) = self.committed_child(queue).await?;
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
        let (address, child) = self.committed_child(queue).await?;
        if !(child.min..child.end).contains(&offset) {
            return Ok(None);
        }
        let read = move |store: &Store, patience| {
            Reader { store, patience, address: &address, child: &child }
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
        let (address, child) = self.committed_child(queue).await?;
        let view = self.inspect(Broker::view);
        let search = move |store: &Store| {
            let reader =
                Reader { store, patience: Patience::Blocking, address: &address, child: &child };
            let mut found = (child.min, None);
            while found.1.is_none() && found.0 < child.end {
                found = reader.first_kept(&view, found.0, time)?;
            }
            Ok(found.0)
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
