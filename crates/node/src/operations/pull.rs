use std::ops::Range;
use std::time::Duration;

use apogee_broker::figures::Tally;
use apogee_broker::{
    Attempt, Consumer, Directions, Fronts, Hold, PullPlan, PullStatus, Quota, Selection,
};
use apogee_protocol::Language;
use apogee_protocol::body::MessageModel;
use apogee_protocol::body::system::TOOLS_GROUP;
use tokio::time::Instant;

use super::LOOK_INTERVAL;
use super::allowance::Allowance;
use super::pace::ReadTurn;
use super::scan::{Budget, Stretch, limits, scan};
use crate::clock::wait_of;
use crate::reading::record;
use crate::{Caller, Error, Node};

/// A pull that waits for other consumers looks again this often, since their leaving wakes nobody.
const PATIENCE: Duration = Duration::from_millis(500);
/// A pull that is held briefly waits this part of the time since its consumer last got messages.
const BRIEF_PART: i64 = 8;
const BRIEF: Range<Duration> = Duration::from_millis(1)..Duration::from_millis(200);

pub struct Pull<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue: i32,
    pub offset: i64,
    pub messages_max: usize,
    pub bytes_max: usize,
    /// The group's offset, which comes along with the pull.
    pub commit: Option<u64>,
    /// How long to wait if the consumer is at the end of the queue.
    pub hold: Duration,
    pub selection: Selection,
}

pub struct Pulled {
    pub plan: PullPlan,
    pub records: bytes::Bytes,
}

#[derive(Default)]
struct Read {
    records: Vec<u8>,
    count: u64,
    /// From the first message to past the last.
    taken: Option<Range<u64>>,
    next: u64,
    is_stopped: bool,
}

impl Node {
    /// Never waits for a write: it reads only what is committed, and its offset is logged later.
    pub async fn pull(&self, caller: &Caller, pull: Pull<'_>) -> Result<Pulled, Error> {
        let Pull { group, topic, queue, offset, commit, .. } = pull;
        let mut deadline = Instant::now() + pull.hold.min(self.settings().hold_max);
        let selection = &pull.selection;
        let mut attempt =
            Attempt { queue, offset, commit, selection, first_look: None, ticket: None };
        let (mut was_held, mut allowance) = (false, Allowance::default());
        let mut may_be_deposed = self.config.replica.is_some();
        let (mut turn, mut rate) = (ReadTurn::default(), None);
        loop {
            let interests = self.interests(group, caller);
            let who =
                Consumer { group, topic, session: caller.session, interests: interests.as_deref() };
            let may_broadcast =
                who.interests.is_none_or(|it| it.style.message_model == MessageModel::Broadcasting);
            let (directions, wait, deliveries) = self.with_core_in_any_role(|core, now| {
                let mut directions = core.broker.plan_pull(&who, &mut attempt, now)?;
                rate = core.broker.quota(caller.user(), Quota::ReadRate);
                let queue = directions.plan.range.queue;
                let last = caller.habits.note_pull(group, queue, offset.max(0) as u64, now);
                if may_broadcast {
                    self.usher(&mut core.broker, &who, last, &mut directions)?;
                }
                let Directions { plan, hold, .. } = &directions;
                if directions.has_released {
                    core.waiters.wake_topic_watchers(queue.topic);
                }
                if directions.fronts.as_ref().is_some_and(Fronts::crosses_brokers) {
                    self.demand_clearance(group, topic);
                }
                let look = match hold {
                    Hold::Idle => LOOK_INTERVAL,
                    Hold::Behind => PATIENCE,
                    Hold::Briefly => {
                        let brief = wait_of((now.uptime - last.since) / BRIEF_PART);
                        deadline =
                            deadline.min(Instant::now() + brief.clamp(BRIEF.start, BRIEF.end));
                        BRIEF.end
                    }
                    Hold::No => return Ok((directions, None, None)),
                };
                // A reading may be stopped, and must not miss what happens meanwhile.
                let may_wait = plan.status == PullStatus::NothingNew
                    || plan.status == PullStatus::Found && (*hold != Hold::Idle || was_held);
                let watched = directions.fronts.is_none().then_some(queue.queue);
                let wait = (may_wait && !pull.hold.is_zero() && Instant::now() < deadline)
                    .then(|| core.waiters.wait((queue.topic, watched)))
                    .transpose()?;
                let deliveries = core.broker.note_pull(group, plan, now);
                Ok((directions, wait.map(|wait| (wait, look)), deliveries))
            })?;
            let mut plan = directions.plan;
            // The C++ client follows a reset, but goes on reporting the offset that it had before.
            if (plan.status, plan.next as i64, caller.language)
                == (PullStatus::Reset, offset, Language::CPP)
                && attempt.commit.take().is_some()
            {
                attempt.first_look = None;
                continue;
            }
            // A leader that does not know of its successor yet would send the consumer back.
            if plan.status == PullStatus::TooLarge && std::mem::take(&mut may_be_deposed) {
                let _ = self.vouch(self.witness()).await;
                continue;
            }
            let mut read = Read { next: plan.next, ..Read::default() };
            if plan.status == PullStatus::Found {
                if turn.take((self, caller), rate, deadline).await? {
                    continue;
                }
                let has_expired = || {
                    self.inspect(|broker| broker.range_of(plan.range.queue))
                        .is_none_or(|range| range.min > plan.next)
                };
                let bytes_max = turn.bound(allowance.bytes_max);
                read = match self.read_pull(caller, &pull, directions, bytes_max).await {
                    Err(_) if has_expired() => continue,
                    read => read?,
                };
                if !allowance.covers(&mut read.records, &self.memory).await {
                    continue;
                }
                if let Some(ticket) = attempt.ticket {
                    let (ticket, report) =
                        ((plan.range.queue, ticket), (read.taken.clone(), read.next));
                    if !self.with_core(|core, now| {
                        Ok(core.broker.finish_pull(&who, ticket, report, now))
                    })? {
                        continue;
                    }
                }
                plan.next = read.next;
            }
            turn.end((self, caller), read.count, &read.records);
            let tally = Tally { messages: read.count, bytes: read.records.len() as u64 };
            deliveries.inspect(|deliveries| deliveries.add(tally));
            if read.count == 0 {
                // A held pull sleeps on through what its filter rejects.
                let is_through =
                    plan.next == plan.range.end && (was_held || attempt.ticket.is_some());
                let is_idle = plan.status == PullStatus::NothingNew || read.is_stopped;
                if let Some((wait, look)) = wait.filter(|_| is_idle || is_through) {
                    allowance = Allowance::default();
                    wait.until(deadline.min(Instant::now() + look), None).await;
                    (attempt.offset, was_held) = (plan.next as i64, true);
                    continue;
                }
                if matches!(plan.status, PullStatus::Found | PullStatus::NothingNew) {
                    let has_skipped = plan.next as i64 != offset;
                    plan.status =
                        if has_skipped { PullStatus::NoMatch } else { PullStatus::NothingNew };
                }
            }
            // An operator who looks at messages is not to see that as traffic.
            if group != TOOLS_GROUP {
                self.metrics.note_read(tally);
            }
            return Ok(Pulled { plan, records: allowance.attach(read.records) });
        }
    }

    async fn read_pull(
        &self,
        caller: &Caller,
        pull: &Pull<'_>,
        Directions { plan, sieve, fronts, .. }: Directions,
        bytes_max: usize,
    ) -> Result<Read, Error> {
        let (topic, store_host) = (pull.topic.to_owned(), caller.store_host);
        let budget = Budget::new(pull.messages_max, pull.bytes_max.min(bytes_max));
        let expected = pull.messages_max.min((plan.range.end - plan.next) as usize);
        self.read(Some(caller), move |store, patience| {
            let (source, mut read) = ((store, patience), Read::default());
            let stretch = Stretch {
                limit: limits(source, fronts.as_ref())?(plan.range.queue),
                ..Stretch::new(plan.range.queue, plan.next..plan.range.end, plan.has_holes)
            };
            let scanned = scan(source, stretch, &sieve, &mut { budget }, |slot, message| {
                if read.records.is_empty() {
                    // The messages of a queue tend to be alike, so this spares regrowing the reply.
                    let each = slot.length as usize + topic.len() + 64;
                    read.records.reserve(each.saturating_mul(expected).min(Budget::REPLY_BYTES));
                }
                record(&topic, store_host, slot.position, message).encode(&mut read.records);
                read.count += 1;
                read.taken.get_or_insert(slot.offset..0).end = slot.offset + 1;
                true
            })?;
            Ok(Read { next: scanned.next, is_stopped: scanned.is_stopped, ..read })
        })
        .await
    }
}
