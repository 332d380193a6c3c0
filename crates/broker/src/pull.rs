//! What a pull may read. The reading itself needs no lock, and is the caller's.

use apogee_filter::Filter;
use apogee_protocol::body::permission;
use apogee_store::{QueueKey, TopicId};

use crate::cohorts::{Manner, Step, Visit};
use crate::groups::version_in_millis;
use crate::state::{GroupChange, Queue, Topic};
use crate::{Broker, Consumer, Fronts, Now, Refusal, Role, Sieve, Ticket, locks};

/// The offsets of a queue that consumers can see: from `min` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueRange {
    pub queue: QueueKey,
    pub min: u64,
    pub end: u64,
}

impl QueueRange {
    pub(crate) fn of(topic: TopicId, number: u32, queue: &Queue) -> Self {
        // An expiry counts before it is committed, and may pass the visible end for that moment.
        Self {
            queue: QueueKey { topic, queue: number },
            min: queue.min.min(queue.visible_end),
            end: queue.visible_end,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullStatus {
    Found,
    /// There were messages, but the filter took none.
    NoMatch,
    /// The consumer is at the end.
    NothingNew,
    /// The consumer's offset has expired.
    TooSmall,
    /// The consumer's offset is past the end.
    TooLarge,
    /// An operator has moved the group's offset.
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PullPlan {
    pub range: QueueRange,
    /// `Found` means that there is something to read.
    pub status: PullStatus,
    /// Where to read, or where the consumer should go on.
    pub next: u64,
    pub has_holes: bool,
}

pub enum Selection {
    /// With the version of the consumer's subscription, or zero.
    Inline(Filter, i64),
    /// What heartbeats registered, provided that it is as new as this version.
    Registered(i64),
}

/// A pull, through all of its looks at the queue.
pub struct Attempt<'a> {
    pub queue: i32,
    pub offset: i64,
    /// The group's offset, which comes along with the pull.
    pub commit: Option<u64>,
    pub selection: &'a Selection,
    /// What the consumer subscribed to at the first look, if there has been one.
    pub first_look: Option<Option<u64>>,
    /// Set while it reads a divided queue, and has to [report](Broker::finish_pull) what it took.
    pub ticket: Option<Ticket>,
}

/// How to go about a pull.
pub struct Directions {
    pub plan: PullPlan,
    pub sieve: Sieve,
    /// Where the group stands in the other queues, if that may hold this one back.
    pub fronts: Option<Fronts>,
    pub hold: Hold,
    /// The offset that came with it may let other queues of the topic go on.
    pub has_released: bool,
}

/// What a pull does if it gets nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// It waits for a message.
    Idle,
    /// It waits for that, or for other consumers.
    Behind,
    /// Others may be waiting for what its consumer is at work on. It is answered soon, since the
    /// next pull brings the consumer's offset.
    Briefly,
    /// It is answered at once.
    No,
}

impl Broker {
    #[inline]
    pub fn plan_pull(
        &mut self,
        who: &Consumer,
        attempt: &mut Attempt,
        now: Now,
    ) -> Result<Directions, Refusal> {
        let mut directions = self.direct_pull(who, attempt, now)?;
        if self.is_closed() {
            let Directions { plan, hold, .. } = &mut directions;
            if plan.status == PullStatus::Found && self.withholds(who.group, plan.range.queue.topic)
            {
                (plan.status, plan.next) = (PullStatus::NothingNew, attempt.offset.max(0) as u64);
            }
            *hold = match self.is_sealed(plan.range.queue.topic) {
                true => Hold::Idle,
                false => Hold::Briefly,
            };
        }
        Ok(directions)
    }

    #[inline]
    fn direct_pull(
        &mut self,
        who: &Consumer,
        attempt: &mut Attempt,
        now: Now,
    ) -> Result<Directions, Refusal> {
        let (id, readable) = self.readable_topic(who.group, who.topic)?;
        let range = range_in(id, readable, attempt.queue, readable.settings.read_queues as usize)?;
        let queue = range.queue;
        let has_fences = self.state.topics.get(&id).is_some_and(|it| self.may_hold_back(it));
        let fingerprint = who.interests.map(|interests| interests.fingerprint);
        let mut visit = Visit { is_new: attempt.first_look.is_none(), ..who.visit() };
        let has_changed = *attempt.first_look.get_or_insert(fingerprint) != fingerprint;
        let offset = u64::try_from(attempt.offset).unwrap_or(0);
        let empty = |status, next, hold| {
            let plan = PullPlan { range, status, next, has_holes: false };
            Ok(Directions {
                plan,
                sieve: Filter::all().into(),
                fronts: None,
                hold,
                has_released: false,
            })
        };
        // Clients filter a reply again, by the tags that they had when they asked.
        let filter = self.filter_for(&mut visit, who, attempt.selection);
        if has_changed || matches!(filter, Ok(None)) {
            return empty(PullStatus::NothingNew, offset, Hold::No);
        }
        let cohort = self.attend(&visit, Some(queue.queue), now)?;
        if cohort.is_some() && self.committed_offset(who.group, queue).is_none() {
            self.start_at_pull((who.group, who.topic), queue, offset.min(range.end), now);
        }
        let (state, settings) = self.group(who.group)?;
        let progress = state.progress.get(&queue);
        let is_ordered = !state.broadcast
            && (progress.is_some_and(|it| locks::held(it, now).next().is_some())
                || cohort.is_some() && (settings.orderly || self.has_locked_lately(&visit, now)));
        if self.role != Role::Leader {
            let is_special = progress.is_some_and(|it| it.ledger.is_some())
                || state.readings.get(who.topic).is_some_and(|it| it.is_divided())
                || state.broadcast && matches!(attempt.selection, Selection::Registered(_))
                || has_fences && (settings.orderly || progress.is_some_and(|it| it.has_lock()));
            if is_special {
                return Err(Refusal::Invalid("only the leader can serve this group".into()));
            }
        }
        let is_divided = self.role == Role::Leader && self.divide_if_needed(&visit, queue, now);
        if is_divided && cohort.is_none() {
            match (visit.manner, attempt.selection) {
                (Manner::Pulling(_), _) => return empty(PullStatus::NothingNew, offset, Hold::No),
                (_, Selection::Registered(_)) if who.interests.is_none() => {
                    return Err(Refusal::NoSubscription);
                }
                _ => {}
            }
        }
        // A held pull may be that of a member which has since dropped the queue.
        let has_heard = visit.is_new && attempt.commit.is_none_or(|commit| commit == offset);
        let plan = self.place_pull(who.group, range, (attempt.offset, has_heard), is_divided)?;
        // Nothing may come between a reset and the reply that announces it.
        if plan.status == PullStatus::Reset {
            return empty(plan.status, plan.next, Hold::No);
        }
        let sieve = filter?.unwrap_or_else(Filter::all).into();
        let mut directions =
            Directions { plan, sieve, fronts: None, hold: Hold::Idle, has_released: false };
        // A consumer past the end may be thinking of a topic that has since been deleted.
        let commit = attempt.commit.take().filter(|_| plan.status != PullStatus::TooLarge);
        let is_placed = matches!(plan.status, PullStatus::Found | PullStatus::NothingNew);
        let mut is_working = false;
        let is_news =
            has_fences && commit.is_some() && commit != self.committed_offset(who.group, queue);
        match cohort.filter(|_| is_divided) {
            Some(cohort) => {
                commit.map(|offset| self.confirm(&visit, queue, offset, now));
                if !is_placed {
                    return Ok(directions);
                }
                let step;
                (step, is_working) = self.step(
                    &visit,
                    (cohort, range),
                    (offset, is_ordered),
                    &mut attempt.ticket,
                    now,
                );
                directions.hold = if is_working { Hold::Briefly } else { Hold::Behind };
                match step {
                    Step::Read(from, sieve) => {
                        let has_more = from < range.end;
                        let status =
                            if has_more { PullStatus::Found } else { PullStatus::NothingNew };
                        (directions.plan, directions.sieve) =
                            (PullPlan { status, next: from, ..plan }, sieve);
                    }
                    Step::Move(to) => return empty(PullStatus::Reset, to, Hold::No),
                    Step::Wait => return empty(PullStatus::NothingNew, offset, directions.hold),
                    Step::End => return empty(PullStatus::NothingNew, offset, Hold::No),
                }
            }
            None if is_divided => {}
            None => {
                attempt.ticket = None;
                commit.map(|offset| self.note_offset(who.group, queue, offset));
                if let Some(cohort) = cohort.filter(|_| visit.is_new) {
                    self.note_puller(&visit, cohort, queue);
                }
            }
        }
        if has_fences && is_ordered {
            directions.fronts = self.fronts(who.group, id, now);
            is_working |= !is_divided && self.committed_offset(who.group, queue) < Some(offset);
            if directions.fronts.is_some() {
                directions.has_released = is_news && !is_divided;
                directions.hold = if is_working { Hold::Briefly } else { Hold::Behind };
            }
        }
        Ok(directions)
    }

    /// For a pull that has a ticket: it has looked as far as `examined`, and its messages are
    /// among `taken`. Returns false if it must not deliver them after all.
    pub fn finish_pull(
        &mut self,
        who: &Consumer,
        ticket: (QueueKey, Ticket),
        read: (Option<std::ops::Range<u64>>, u64),
        now: Now,
    ) -> bool {
        self.hand_out(&who.visit(), ticket, read, now)
    }

    /// `None` if the consumer has a new filter, and its heartbeat is on the way. A consumer that
    /// pulls by another filter than it subscribes with is in no cohort.
    #[inline]
    fn filter_for(
        &self,
        visit: &mut Visit,
        who: &Consumer,
        selection: &Selection,
    ) -> Result<Option<Filter>, Refusal> {
        let own = who.interests.and_then(|it| it.filter(who.topic).zip(it.version(who.topic)));
        match (selection, own) {
            (Selection::Inline(filter, version), Some((own, known)))
                if own.as_ref().ok() != Some(&filter) =>
            {
                visit.manner = Manner::Apart;
                Ok((known == 0 || *version <= known).then(|| filter.clone()))
            }
            (Selection::Inline(filter, _), _) => Ok(Some(filter.clone())),
            (Selection::Registered(version), Some((own, known))) => {
                let is_current = version_in_millis(*version) <= version_in_millis(known);
                is_current.then_some(own).ok_or(Refusal::StaleSubscription)?.cloned().map(Some)
            }
            (Selection::Registered(version), None) => {
                self.registered_filter(who.group, who.topic, *version).map(Some)
            }
        }
    }

    /// Where an offset lies in its queue. A reset is told to every pull until one starts from it. A
    /// divided queue does that by itself.
    #[inline]
    fn place_pull(
        &mut self,
        group: &str,
        range: QueueRange,
        (offset, has_heard): (i64, bool),
        is_divided: bool,
    ) -> Result<PullPlan, Refusal> {
        let reset =
            self.state.progress(group, range.queue).filter(|it| it.reset_pending && !is_divided);
        let mut reset = reset.and_then(|progress| progress.next);
        if has_heard
            && self.role == Role::Leader
            && reset.take_if(|it| *it as i64 == offset).is_some()
        {
            self.log_for_group(group, GroupChange::ResetAnnounced { queue: range.queue });
        }
        let (status, next) = match (reset, u64::try_from(offset)) {
            (Some(_), _) if self.role != Role::Leader => {
                return Err(Refusal::Invalid(
                    "the offset was reset, which only the leader can tell".into(),
                ));
            }
            // A follower may lag, and "offset moved" would send its consumer back.
            (_, Ok(offset)) if offset > range.end && self.role != Role::Leader => {
                (PullStatus::NothingNew, offset)
            }
            (Some(target), _) => (PullStatus::Reset, target),
            (_, Ok(offset)) if offset > range.end => (PullStatus::TooLarge, range.end),
            (_, Ok(offset)) if offset == range.end => (PullStatus::NothingNew, offset),
            (_, Ok(offset)) if offset >= range.min => (PullStatus::Found, offset),
            _ => (PullStatus::TooSmall, range.min),
        };
        Ok(PullPlan { range, status, next, has_holes: self.has_holes(range.queue) })
    }

    /// The group's filter, for a consumer that has sent no heartbeat on this connection.
    fn registered_filter(&self, group: &str, topic: &str, version: i64) -> Result<Filter, Refusal> {
        let subscription =
            self.group(group)?.0.subscriptions.get(topic).ok_or(Refusal::NoSubscription)?;
        if subscription.version < version_in_millis(version) {
            return Err(Refusal::StaleSubscription);
        }
        Ok(subscription.filter()?)
    }

    pub fn queue_range(&self, topic: &str, queue: i32) -> Result<QueueRange, Refusal> {
        let (id, topic) = self.topic(topic)?;
        range_in(id, topic, queue, topic.queues.len())
    }

    pub fn queue_ranges(&self, topic: &str) -> Result<Vec<QueueRange>, Refusal> {
        let (id, topic) = self.topic(topic)?;
        let queues = (0..topic.settings.queue_count()).zip(&topic.queues);
        Ok(queues.map(|(number, queue)| QueueRange::of(id, number, queue)).collect())
    }

    pub fn range_of(&self, key: QueueKey) -> Option<QueueRange> {
        let queue = self.state.topics.get(&key.topic)?.queues.get(key.queue as usize)?;
        Some(QueueRange::of(key.topic, key.queue, queue))
    }

    /// Whether a repair has left offsets of this queue without a message.
    pub fn has_holes(&self, queue: QueueKey) -> bool {
        self.state.holes.as_ref().is_some_and(|holes| holes.contains_key(&queue))
    }

    /// A topic that this group may read.
    pub(crate) fn readable_topic(
        &mut self,
        group: &str,
        topic: &str,
    ) -> Result<(TopicId, &Topic), Refusal> {
        self.check_readable()?;
        self.check_may_consume(group, topic)?;
        self.topic_open_to_readers(topic)
    }

    #[inline]
    pub(crate) fn check_may_consume(&mut self, group: &str, topic: &str) -> Result<(), Refusal> {
        self.ensure_group(group)?;
        let (state, settings) = self.group(group)?;
        if !settings.may_consume || state.broadcast && !settings.may_broadcast {
            return Err(Refusal::Forbidden(format!("group {group} may not consume in this way")));
        }
        if settings.is_banned_from(topic) {
            return Err(Refusal::Forbidden(format!("group {group} may not read topic {topic}")));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn topic_open_to_readers(&self, topic: &str) -> Result<(TopicId, &Topic), Refusal> {
        let (id, found) = self.topic(topic)?;
        if found.settings.permission & permission::READ == 0 {
            return Err(Refusal::Forbidden(format!("topic {topic} is not readable")));
        }
        Ok((id, found))
    }
}

/// One of the topic's first `count` queues.
pub(crate) fn range_in(
    id: TopicId,
    topic: &Topic,
    number: i32,
    count: usize,
) -> Result<QueueRange, Refusal> {
    let queue = usize::try_from(number).ok().and_then(|number| topic.queues[..count].get(number));
    let missing = || Refusal::NoQueue { topic: topic.name.clone(), queue: number.into(), count };
    Ok(QueueRange::of(id, number as u32, queue.ok_or_else(missing)?))
}
