//! The heir's side of a topic's move. Every step may come twice, or late from a deposed leader.

use std::collections::BTreeMap;

use apogee_protocol::body::permission::{READ, WRITE};
use apogee_protocol::name;
use apogee_protocol::roll::Part;
use apogee_store::{Millis, Placement, QueueKey, TopicId};
use minicbor::{Decode, Encode};

use super::Parcel;
use crate::draft::Delay;
use crate::lite::CHILDREN_MAX;
use crate::state::{Change, Legacy, Shifts};
use crate::topics::QUEUES_PER_TOPIC_MAX;
use crate::{Broker, Draft, Now, Refusal, Send, TopicSettings};

/// What a retiring broker says of a topic before it copies.
#[derive(Clone, Encode, Decode)]
#[rustfmt::skip]
pub struct Testament {
    #[n(0)] pub(super) settings: TopicSettings,
    #[n(1)] pub(super) starts: Vec<u64>,
    #[n(2)] pub(super) retention: Millis,
    #[n(3)] pub(super) children: u64,
}

/// And what it says when it has sealed the topic.
#[derive(Clone, Encode, Decode)]
#[rustfmt::skip]
pub struct Opening {
    #[n(0)] pub(super) settings: TopicSettings,
    /// The least offset and the end of each queue.
    #[n(1)] pub(super) ranges: Vec<(u64, u64)>,
    /// Whether the heir adds its write queues to its own, so that no key moves to a third broker.
    #[n(2)] pub(super) takes_sends: bool,
    /// Keys have moved among its queues, so only the order of its log is known to be right.
    #[n(3)] pub(super) has_fences: bool,
    #[n(4)] pub(super) shifts: Option<Shifts>,
}

/// The retiring broker, the topic and the attempt.
pub type Source<'a> = (&'a str, &'a str, u64);

impl Broker {
    /// Returns how far each queue is copied, or `None` if they are open. The last pair is the broker's
    /// own retention, and whether its log has a size limit.
    pub fn begin_legacy(
        &mut self,
        source @ (from, topic, attempt): Source,
        Testament { settings, starts, retention: needed, children }: Testament,
        (retention, is_log_limited): (Millis, bool),
    ) -> Result<Option<Vec<u64>>, Refusal> {
        self.check_testator(from)?;
        let known = self.state.topic(topic).map(|(_, topic)| topic);
        if known.and_then(|it| it.legacy.as_ref()).is_some_and(|it| it.attempt >= attempt) {
            return self.legacy_ends(source);
        }
        let own = known.map_or(&settings, |topic| &topic.settings);
        if own.hosting.is_some() {
            return Err(Refusal::Forbidden(format!("topic {topic} is static here")));
        }
        if own.retention.unwrap_or(retention) < needed && !self.is_closing(from) {
            return Err(Refusal::Forbidden(format!(
                "it keeps topic {topic} less long than {from} does; give the topic one retention"
            )));
        }
        let is_limited = own.limits.as_ref().is_some_and(|it| it.bytes.is_some() && !it.refuses);
        if (is_limited || is_log_limited) && !self.holds_expiry() && !self.is_closing(from) {
            return Err(Refusal::Forbidden(format!(
                "with both shares of topic {topic} it may expire unread messages for their size; \
                 run `apogee cluster hold-expiry {}`, and release it when they are read",
                self.name()
            )));
        }
        if self.state.lite.children.saturating_add(children) > CHILDREN_MAX
            && !self.is_closing(from)
        {
            return Err(Refusal::ChildLimit(CHILDREN_MAX));
        }
        // The broker itself writes to the other topics, so those need queues of their own at once.
        let queues = u32::from(!self.takes_producers(topic));
        let new =
            TopicSettings { read_queues: queues, write_queues: queues, cut_to: None, ..settings };
        let id = self.ensure_topic(topic, new)?;
        let base = self.topic(topic)?.1.queues.len();
        Refusal::check_limit(
            base + starts.len(),
            QUEUES_PER_TOPIC_MAX as usize,
            "queues per topic",
        )?;
        let (from, base, position) = (from.into(), base as u32, self.appended());
        let legacy = Legacy {
            from,
            attempt,
            base,
            starts,
            position,
            is_open: false,
            is_whole: false,
            last_child: None,
        };
        self.log(Change::Inherited { topic: id, legacy: Some(legacy) });
        self.legacy_ends(source)
    }

    /// Takes messages with their offsets, and returns what [`begin_legacy`](Self::begin_legacy) does.
    pub fn inherit_messages(
        &mut self,
        source: Source,
        messages: &[(u64, Parcel)],
    ) -> Result<Option<Vec<u64>>, Refusal> {
        let (topic, legacy) = self.legacy(source)?;
        if self.is_disk_full {
            return Err(Refusal::DiskFull);
        }
        for (offset, parcel) in messages {
            let queue = QueueKey { topic, queue: legacy.base.saturating_add(parcel.queue) };
            if legacy.hides(queue.queue) && self.skip_to(queue, *offset) {
                self.log_parcel(parcel, queue, Placement::Queued { offset: *offset });
            }
        }
        self.legacy_ends(source)
    }

    /// Puts the queues into the route. Producers may move keys among this broker's queues when they
    /// hear of that, which a fence keeps in order.
    pub fn open_legacy(
        &mut self,
        source: Source,
        opening: Opening,
        now: Now,
    ) -> Result<(), Refusal> {
        let ((id, legacy), topic) = (self.legacy(source)?, source.1);
        if legacy.is_open {
            return Ok(());
        }
        let own = self.topic_settings(topic)?.clone();
        let settings = merged(own, &opening, legacy.queues().end, topic);
        let is_draining = settings.cut_to.is_some();
        self.log_topic(topic, settings)?;
        self.resizes.draining.extend(is_draining.then_some(id));
        let mut mins = BTreeMap::new();
        for (queue, (min, end)) in legacy.queues().zip(opening.ranges) {
            let queue = QueueKey { topic: id, queue };
            self.skip_to(queue, end);
            mins.insert(queue, min);
        }
        mins.retain(|queue, min| self.state.queue(*queue).is_some_and(|it| it.min < *min));
        while !mins.is_empty() {
            self.expire_some(&mut mins, now);
        }
        if opening.takes_sends && legacy.base > 0 || opening.has_fences {
            self.raise_fence(id, (0, 0), opening.has_fences.then_some(legacy.position), now);
        }
        opening.shifts.into_iter().for_each(|shifts| self.inherit_shifts(id, shifts, now));
        self.dismiss_sibling(topic, &legacy.from, now);
        self.log(Change::Inherited { topic: id, legacy: Some(Legacy { is_open: true, ..legacy }) });
        Ok(())
    }

    /// The topic's timers and transactions are all here.
    pub fn complete_legacy(&mut self, from: &str, topic: &str) {
        if let Some((id, topic)) = self.state.topic(topic)
            && let Some(known) =
                topic.legacy.as_deref().filter(|it| it.from == from && !it.is_whole)
        {
            let legacy = Legacy { is_whole: true, ..known.clone() };
            self.log(Change::Inherited { topic: id, legacy: Some(legacy) });
        }
    }

    /// A send that waits may repeat one that is still on its way here.
    #[inline]
    pub fn check_repeats_known(&self, send: &Send) -> Result<(), Refusal> {
        let waits = |it: &Draft| it.delay != Delay::None || it.transaction_group.is_some();
        if self.state.cluster.is_some()
            && send.drafts.first().is_some_and(waits)
            && let Some((_, topic)) = self.state.topic(send.topic)
            && let Some(legacy) = topic.legacy.as_ref().filter(|it| it.is_open && !it.is_whole)
            && topic.settings.deduplication.is_some()
        {
            return Err(Refusal::Retiring(legacy.from.clone()));
        }
        Ok(())
    }

    pub(crate) fn legacy(
        &self,
        (from, topic, attempt): Source,
    ) -> Result<(TopicId, Legacy), Refusal> {
        let (id, known) = self.topic(topic)?;
        let legacy = known.legacy.as_deref().filter(|it| it.from == from && it.attempt == attempt);
        let outdated = || Refusal::Invalid(format!("this copy of topic {topic} was given up"));
        Ok((id, legacy.ok_or_else(outdated)?.clone()))
    }

    /// What a retiring broker found at another `version` of the cluster's log may be of a topic or a
    /// group that is deleted here, or is about to be.
    pub fn check_in_step(&self, version: u64) -> Result<(), Refusal> {
        let is_in_step = self.charter().is_some_and(|charter| charter.version == version);
        let apart = || Refusal::Invalid("the two have yet to make the same changes".into());
        is_in_step.then_some(()).ok_or_else(apart)
    }

    pub(crate) fn check_testator(&self, from: &str) -> Result<(), Refusal> {
        let is_known = self.roll().and_then(|it| it.part_of(from)).is_some_and(Part::is_leaving);
        let unheard = || Refusal::Invalid(format!("it has not heard that {from} retires"));
        is_known.then_some(()).ok_or_else(unheard)
    }

    fn is_closing(&self, broker: &str) -> bool {
        self.roll().and_then(|roll| roll.part_of(broker)) == Some(Part::Closing)
    }

    fn legacy_ends(&self, source: Source) -> Result<Option<Vec<u64>>, Refusal> {
        let (topic, legacy) = self.legacy(source)?;
        let queues =
            legacy.queues().filter_map(|queue| self.state.queue(QueueKey { topic, queue }));
        Ok((!legacy.is_open).then(|| queues.map(|queue| queue.end).collect()))
    }

    /// Makes this the queue's next offset, unless it is past it.
    fn skip_to(&mut self, queue: QueueKey, to: u64) -> bool {
        let end = self.state.queue(queue).map_or(u64::MAX, |queue| queue.end);
        if end < to {
            self.log(Change::Skipped { queue, to });
            self.announce(crate::Event::Arrived(queue, to));
        }
        end <= to
    }
}

/// The heir's settings once it has `count` queues. Those that take no sends go when they are read.
fn merged(own: TopicSettings, opening: &Opening, count: u32, topic: &str) -> TopicSettings {
    let given = &opening.settings;
    let mut settings = match (own.queue_count(), given.keyed_queues()) {
        (0, _) => given.clone(),
        (_, added @ 1..) if opening.takes_sends => {
            let write_queues = own.keyed_queues() + added;
            let read_queues = own.lasting_queues().max(write_queues);
            let permission = own.permission | WRITE;
            TopicSettings { read_queues, write_queues, permission, cut_to: None, ..own.clone() }
        }
        _ => own.clone(),
    };
    // Nothing drains dead letters.
    let floor = if topic.starts_with(name::DEAD_LETTER_PREFIX) { count } else { 0 };
    let lasting = settings.lasting_queues().max(floor);
    settings.permission |= given.permission & READ;
    settings.read_queues = lasting.max(count);
    settings.cut_to = (lasting < count).then_some(lasting);
    settings
}
