//! The first reading of the log: where it ends, what each queue spans, and what is still pending.

use std::ops::Range;

use apogee_broker::import::Import;
use apogee_protocol::Record;
use apogee_protocol::name::UNDECIDED_TOPIC;
use apogee_protocol::record::system_flag::{COMMIT, PREPARED, TRANSACTION_MASK};
use apogee_store::{Millis, Position, QueueKey};
use rustc_hash::FxHashMap;

use crate::apache::Source;
use crate::catalog::{Address, Catalog, Role};
use crate::meter::Meter;
use crate::pops::Pops;
use crate::timers::Timers;
use crate::transactions::Transactions;
use crate::{ImportError, Left, Report};

pub struct Survey<'a> {
    pub end: Position,
    /// About what the copy will take.
    pub kept_bytes: u64,
    pub timers: Timers<'a>,
    pub transactions: Transactions,
    pub pops: Pops,
    queues: FxHashMap<QueueKey, Span>,
    /// The store times of the first record and of the last.
    times: Option<(Millis, Millis)>,
}

/// The messages of a queue since it was last created.
struct Span {
    first_position: Position,
    offsets: Range<u64>,
    holes: Vec<(u64, u64)>,
}

/// Apache keeps prepared and rolled back records out of its queues.
pub fn is_visible(record: &Record) -> bool {
    record.system_flag & PREPARED == 0
}

impl<'a> Survey<'a> {
    pub fn take(
        source: &'a Source,
        catalog: &Catalog,
        report: &mut Report,
        meter: Meter,
    ) -> Result<Self, ImportError> {
        let (log, room, dispatched) = (&source.log, source.log.room(), source.dispatched_end());
        if dispatched > room.end {
            return Err(log.missing(room.end));
        }
        let mut survey = Self {
            end: 0,
            kept_bytes: 0,
            timers: Timers::new(source),
            transactions: Transactions::default(),
            pops: Pops::default(),
            queues: FxHashMap::default(),
            times: None,
        };
        meter.begin("reading", dispatched.saturating_sub(room.start));
        let stop = log.read(meter, |record, bytes| survey.note(source, catalog, record, bytes))?;
        survey.pops.conclude();
        (survey.end, report.log_bytes) = (stop.position, stop.position - room.start);

        let damaged = |proof| log.damaged(stop.position, format!("{}, but {proof}", stop.reason));
        if source.is_clean && dispatched > stop.position {
            return Err(damaged(format!("the consume queues reach to {dispatched}")));
        }
        if !source.is_clean || dispatched < stop.position {
            let last_time = survey.times.map_or(0, |(_, last)| last);
            if let Some(intact) = log.find_after(stop.position, last_time)? {
                return Err(damaged(format!("an intact record follows at {intact}")));
            }
            report
                .left
                .extend(stop.is_torn().then_some(Left::TornTail { position: stop.position }));
        }
        Ok(survey)
    }

    /// Gives each queue its offsets. One whose messages have all expired goes on where it ended.
    pub fn add_queues(
        &mut self,
        source: &Source,
        catalog: &Catalog,
        state: &mut Import,
    ) -> Result<(), ImportError> {
        let names: FxHashMap<_, _> = catalog.topics().map(|(topic, id)| (id, topic)).collect();
        // Deleting a topic removes its consume queues. After a crash they may just be behind.
        if source.is_clean && source.dispatched_end() > 0 {
            let tails = |key: &QueueKey| source.tails.get(names[&key.topic]);
            self.queues.retain(|key, _| tails(key).is_some_and(|it| it.contains_key(&key.queue)));
        }
        for (&id, &topic) in &names {
            for (&queue, &tail) in source.tails.get(topic).into_iter().flatten() {
                let tail = match tail.log_end > self.end {
                    true => source.consume_queue(topic, queue)?.tail_before(self.end)?,
                    false => tail,
                };
                let key = QueueKey { topic: id, queue };
                let end = self.queues.get(&key).map_or(0, |span| span.offsets.end);
                if tail.end > end && tail.log_end > source.log.room().start {
                    let reason = format!("queue {queue} of topic {topic} lacks its last message");
                    return Err(source.log.damaged(tail.log_end - 1, reason));
                }
                let offsets = tail.end..tail.end;
                let expired = Span { first_position: self.end, offsets, holes: Vec::new() };
                self.queues.entry(key).or_insert(expired);
            }
        }
        self.queues.iter_mut().try_for_each(|(key, span)| {
            let added =
                state.add_queue(*key, span.offsets.clone(), std::mem::take(&mut span.holes));
            added.map_err(|cause| ImportError::Topic { topic: names[&key.topic].into(), cause })
        })
    }

    /// False for a message of an earlier topic of the same name.
    #[inline]
    pub fn is_in_queue(&self, queue: QueueKey, position: Position) -> bool {
        self.queues.get(&queue).is_some_and(|span| span.first_position <= position)
    }

    #[inline]
    fn note(
        &mut self,
        source: &Source,
        catalog: &Catalog,
        record: &Record,
        bytes: u64,
    ) -> Result<(), ImportError> {
        let first_time = self.times.map_or(record.store_time, |(first, _)| first);
        self.times = Some((first_time, record.store_time));
        if !is_visible(record) {
            return Ok(());
        }
        let role = catalog.role(record.topic);
        let address = match role {
            Role::Queues(_) | Role::PopRetries | Role::Revive => Address::of(record),
            Role::Delays | Role::Timers | Role::Halves => real_address(source, record)?,
            Role::Decisions => {
                self.transactions.note_decisions(record);
                return Ok(());
            }
            Role::Idle | Role::Left => return Ok(()),
        };
        if role == Role::Revive
            || role == Role::Timers && catalog.role(address.topic) == Role::Revive
        {
            self.pops.note(record, &source.config, first_time);
            return Ok(());
        }
        self.kept_bytes += bytes;
        if record.system_flag & TRANSACTION_MASK == COMMIT {
            self.transactions.note_commit(record, address);
        }
        match role {
            Role::Queues(topic) => {
                self.note_offset(source, QueueKey { topic, queue: address.queue }, record)?;
                self.timers.note_queued(record);
                if record.topic == UNDECIDED_TOPIC {
                    self.transactions.note_given_up(record);
                }
            }
            Role::Delays => {
                let wait = self.timers.delay(record)?;
                self.timers.note_waiting(record, address, &wait);
            }
            Role::Timers => self.timers.note_waiting(record, address, &self.timers.timer(record)?),
            Role::Halves => self.transactions.note_half(record, address),
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn note_offset(
        &mut self,
        source: &Source,
        queue: QueueKey,
        record: &Record,
    ) -> Result<(), ImportError> {
        let (offset, position) = (record.queue_offset, record.physical_offset);
        // A queue that starts again from zero belongs to a topic that was deleted and created anew.
        let Some(span) = self.queues.get_mut(&queue).filter(|_| offset > 0) else {
            let offsets = offset..offset + 1;
            self.queues
                .insert(queue, Span { first_position: position, offsets, holes: Vec::new() });
            return Ok(());
        };
        let end = std::mem::replace(&mut span.offsets.end, offset + 1);
        if offset < end {
            let (topic, queue) = (record.topic, queue.queue);
            let reason = format!("queue {queue} of topic {topic} goes back from {end} to {offset}");
            return Err(source.log.damaged(position, reason));
        }
        span.holes.extend((offset > end).then_some((end, offset)));
        Ok(())
    }
}

pub fn real_address<'a>(source: &Source, record: &Record<'a>) -> Result<Address<'a>, ImportError> {
    let reason = "a waiting message does not name its topic and queue";
    Address::real(record).ok_or_else(|| source.log.damaged(record.physical_offset, reason))
}
