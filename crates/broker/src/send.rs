//! Storing what producers send.

use std::net::SocketAddr;

use apogee_protocol::body::permission;
use apogee_protocol::record::system_flag;
use apogee_protocol::{Properties, name};
use apogee_store::{Message, Millis, Origin, Placement, QueueKey, TopicId};

use crate::draft::Delay;
use crate::repeats::{Findings, Inquiry, stamp};
use crate::state::fingerprint;
use crate::topics::check_open_to_clients;
use crate::{Broker, Draft, Now, Refusal, Stored, TopicSettings};

/// As many as have room for their ids in the reply.
const BATCH_MESSAGES_MAX: usize = 65_536;
const UNDECIDED_MAX: usize = 1_000_000;
/// The other bits are the broker's to set, or would make clients misread the record.
const PRODUCER_FLAGS: i32 =
    system_flag::COMPRESSED | system_flag::MULTIPLE_TAGS | system_flag::CODEC_MASK;

/// One message, or a batch that is stored whole and in order.
pub struct Send<'a> {
    pub topic: &'a str,
    /// `None` lets the broker choose.
    pub queue: Option<u32>,
    pub template: Option<Template<'a>>,
    pub system_flag: i32,
    pub born_time: Millis,
    pub born_host: SocketAddr,
    pub reconsume_times: i32,
    pub reconsume_times_max: Option<i32>,
    pub drafts: &'a [Draft<'a>],
}

/// How to create the topic if it is missing.
#[derive(Clone, Copy)]
pub struct Template<'a> {
    pub topic: &'a str,
    pub queues: u32,
}

impl Broker {
    /// Reports each message in turn. A refusal stores none. Nor does an inquiry, whose findings go
    /// with the next try.
    pub fn send(
        &mut self,
        send: &Send,
        findings: Option<&Findings>,
        now: Now,
        mut report: impl FnMut(Stored),
    ) -> Result<Option<Inquiry>, Refusal> {
        self.check_drafts(send, now)?;
        if send.drafts.iter().any(|draft| draft.is_light) {
            self.check_dispatch(send.topic, send.drafts)?;
        }
        let (queue, is_dead_letter) = match send.topic.strip_prefix(name::RETRY_PREFIX) {
            Some(group) => self.route_retry(group, send, now)?,
            None => (self.route(send)?, false),
        };
        self.take_space(queue.topic, send.drafts)?;
        let delay_of = |draft: &Draft| if is_dead_letter { Delay::None } else { draft.delay };
        let window =
            self.state.topics.get(&queue.topic).and_then(|topic| topic.settings.deduplication);
        let Some(window) = window else {
            for draft in send.drafts {
                let message = self.message(send, draft, queue, now);
                report(match is_dead_letter && !is_half(send, draft) {
                    true => self.store_given_up(message),
                    false => self.store(message, delay_of(draft)),
                });
            }
            return Ok(None);
        };

        // A key that the broker made up has no earlier send.
        let identify = |draft: &Draft| {
            draft.unique_key.and_then(|_| fingerprint(&self.message(send, draft, queue, now)))
        };
        let fingerprints: Vec<_> = send.drafts.iter().map(identify).collect();
        let drafts = || send.drafts.iter().zip(fingerprints.iter().copied());
        let identified = drafts().filter_map(|(draft, fingerprint)| {
            Some((fingerprint?, draft.unique_key?, is_half(send, draft)))
        });
        // All are settled first, since storing one can push another's first send out of the table.
        let mut firsts = match self.first_sends((queue.topic, window), identified, findings, now) {
            Ok(firsts) => firsts,
            Err(inquiry) => return Ok(Some(inquiry)),
        };
        if let Some(topic) = self.state.topics.get(&queue.topic)
            && fingerprints.iter().flatten().any(|it| {
                !firsts.contains_key(it)
                    && topic.recent.is_late_try(*it, send.born_time, window.start(now.time))
            })
        {
            let cause = "this message was recalled after the born time of this send";
            return Err(Refusal::IllegalMessage(cause.into()));
        }
        for (draft, fingerprint) in drafts() {
            let mut store =
                || self.store_stamped(self.message(send, draft, queue, now), delay_of(draft));
            report(match fingerprint {
                Some(fingerprint) => *firsts.entry(fingerprint).or_insert_with(store),
                None => store(),
            });
        }
        Ok(None)
    }

    #[inline]
    fn message<'a>(&self, send: &Send, draft: &'a Draft, queue: QueueKey, now: Now) -> Message<'a> {
        let (placement, prepared) = match is_half(send, draft) {
            true => {
                (Placement::Half { sequence: self.state.next_half_sequence }, system_flag::PREPARED)
            }
            false => (Placement::Queued { offset: 0 }, 0),
        };
        let light = if draft.is_light { Message::LIGHT } else { 0 };
        Message {
            queue,
            placement,
            origin: Origin::Producer,
            store_time: now.time,
            born_time: send.born_time,
            born_host: send.born_host,
            flag: draft.flag,
            system_flag: send.system_flag & PRODUCER_FLAGS | prepared | light,
            reconsume_times: send.reconsume_times,
            body_crc: draft.body_crc,
            properties: Properties(&draft.properties),
            body: draft.body,
        }
    }

    #[inline]
    fn store(&mut self, message: Message, delay: Delay) -> Stored {
        match message.placement {
            Placement::Half { .. } => self.log_message(&message),
            _ => self.place(message, delay),
        }
    }

    fn store_stamped(&mut self, message: Message, delay: Delay) -> Stored {
        let waits = matches!(message.placement, Placement::Half { .. })
            || delay.due(message.store_time, &self.settings).is_some();
        if !waits {
            return self.store(message, delay);
        }
        let properties = stamp(self.batch.next_position(), &message);
        self.store(Message { properties: Properties(&properties), ..message }, delay)
    }

    /// Logs a message as queued, or as scheduled if its delay has yet to run.
    #[inline]
    pub(crate) fn place(&mut self, mut message: Message, delay: Delay) -> Stored {
        if let Origin::Copy(_) = message.origin {
            message.system_flag &= !Message::LIGHT;
        }
        if let Some(due) = delay.due(message.store_time, &self.settings) {
            return self.schedule(message, delay, due);
        }
        let offset = self.state.queue(message.queue).map_or(0, |queue| queue.end);
        message.placement = Placement::Queued { offset };
        match message.system_flag & Message::LIGHT {
            0 => self.log_message(&message),
            _ => self.dispatch(message),
        }
    }

    /// The queue for a message that has waited, during which its topic may have shrunk.
    pub(crate) fn readable_queue(&self, key: QueueKey) -> Option<QueueKey> {
        let count = self.state.topics.get(&key.topic)?.settings.lasting_queues();
        Some(QueueKey { queue: key.queue.checked_rem(count).unwrap_or(key.queue), ..key })
    }

    /// Picks a queue of a topic that may be written.
    #[inline]
    pub(crate) fn writable_queue(
        &mut self,
        id: TopicId,
        wanted: Option<u32>,
    ) -> Result<QueueKey, Refusal> {
        let topic = self
            .state
            .topics
            .get(&id)
            .ok_or_else(|| Refusal::NoTopic(format!("number {}", id.0)))?;
        let TopicSettings { write_queues, permission, .. } = topic.settings;
        if permission & permission::WRITE == 0 || write_queues == 0 {
            return Err(Refusal::Forbidden(format!("topic {} is not writable", topic.name)));
        }
        let queue = wanted.unwrap_or_else(|| {
            self.rotation = self.rotation.wrapping_add(1);
            let hosted = topic.settings.hosting.as_ref().map(|hosting| &hosting.queues);
            let turn = self.rotation % write_queues;
            hosted.and_then(|it| it.range(turn..).next().or(it.first()).copied()).unwrap_or(turn)
        });
        topic.settings.check_hosted(queue)?;
        match write_queues.max(topic.settings.lasting_queues()) {
            count if queue < count => Ok(QueueKey { topic: id, queue }),
            count => Err(Refusal::NoQueue {
                topic: topic.name.clone(),
                queue: queue.into(),
                count: count as usize,
            }),
        }
    }

    #[inline]
    fn check_drafts(&self, send: &Send, now: Now) -> Result<(), Refusal> {
        if self.is_disk_full {
            return Err(Refusal::DiskFull);
        }
        let illegal = |cause: &str| Err(Refusal::IllegalMessage(cause.into()));
        match send.drafts {
            [] => illegal("the batch is empty"),
            [draft] if is_half(send, draft) => {
                Refusal::check_limit(
                    self.state.halves.len() + 1,
                    UNDECIDED_MAX,
                    "undecided transactions",
                )?;
                draft.delay.check(now.time, &self.settings)
            }
            [draft] => draft.delay.check(now.time, &self.settings),
            batch if batch.len() > BATCH_MESSAGES_MAX => {
                illegal(&format!("the batch is over the limit of {BATCH_MESSAGES_MAX} messages"))
            }
            _ if send.topic.starts_with(name::RETRY_PREFIX) => {
                illegal("a retry topic takes no batch")
            }
            batch => {
                let is_plain = |draft: &Draft| {
                    draft.delay == Delay::None
                        && draft.transaction_group.is_none()
                        && draft.recalled_key.is_none()
                };
                if batch.iter().all(is_plain) {
                    Ok(())
                } else {
                    illegal("a batch takes no delay and no transaction")
                }
            }
        }
    }

    #[inline]
    fn route(&mut self, send: &Send) -> Result<QueueKey, Refusal> {
        check_open_to_clients(send.topic)?;
        let id = match self.topic(send.topic) {
            Ok((id, _)) => id,
            Err(missing) => {
                let settings =
                    send.template.and_then(|template| self.inherit(template)).ok_or(missing)?;
                self.ensure_topic(send.topic, settings)?
            }
        };
        let by_priority = match send.drafts {
            [Draft { priority: Some(priority), .. }] => self.queue_of_priority(id, *priority),
            _ => None,
        };
        self.writable_queue(id, by_priority.or(send.queue))
    }

    /// `None` on a topic that is for another kind of message.
    fn queue_of_priority(&self, id: TopicId, priority: u32) -> Option<u32> {
        let settings = &self.state.topics.get(&id)?.settings;
        let highest = settings.write_queues.checked_sub(1)?;
        settings.takes_priorities().then_some(priority.min(highest))
    }

    fn inherit(&self, template: Template) -> Option<TopicSettings> {
        let parent = &self.state.topic(template.topic)?.1.settings;
        let is_allowed = self.settings.auto_create_topics || template.topic != name::TEMPLATE_TOPIC;
        let queues = template.queues.min(parent.write_queues).max(1);
        (is_allowed && parent.permission & permission::INHERIT != 0)
            .then(|| TopicSettings::new(queues, queues, parent.permission & !permission::INHERIT))
    }
}

/// A consumer that sends a message back by hand may have left the transaction's mark on it.
fn is_half(send: &Send, draft: &Draft) -> bool {
    draft.transaction_group.is_some() && send.reconsume_times == 0
}
