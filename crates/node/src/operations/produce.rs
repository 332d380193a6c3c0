//! What producers do about their messages after a send. That is traffic, and stays out of the audit
//! trail.

use std::sync::Arc;

use apogee_broker::repeats::Recall;
use apogee_broker::{Decision, HalfId, Refusal, Send, Stored};
use apogee_protocol::body::system::TOOLS_GROUP;
use apogee_protocol::{Properties, Record, audit, property};
use apogee_store::mend::Proof;
use apogee_store::{KeySpace, Millis, Origin, Patience, Placement, Position, TimerKey};

use crate::{Caller, Error, Node, OwnedMessage, Turn};

/// A producer's retries can leave several timers with one key. A recall cancels them all.
const TIMERS_PER_KEY_MAX: usize = 64;

/// What a producer says of its transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Commit,
    Rollback,
    /// As the answer to a check.
    Unknown,
}

impl Node {
    /// Hands the answer to a request message to the client that waits for it.
    pub async fn deliver_reply(&self, producer_group: &str, send: &Send<'_>) -> Result<(), Error> {
        let [draft] = send.drafts else {
            return Err(Refusal::IllegalMessage("a reply cannot be a batch".into()).into());
        };
        let client_id = draft.properties().get(property::REPLY_TO_CLIENT);
        let client_id = client_id
            .ok_or_else(|| Refusal::IllegalMessage("a reply needs REPLY_TO_CLIENT".into()))?;
        let offline = || Error::Offline(format!("the requester {client_id:?}"));
        let requester =
            self.clients.lock().requester(client_id, draft.properties()).ok_or_else(offline)?;
        let mut properties = draft.properties().0.to_owned();
        property::push_if_room(
            &mut properties,
            property::REPLIED_AT,
            &self.clock.time().to_string(),
        );
        let reply = Record {
            topic: send.topic,
            queue_id: send.queue.unwrap_or(0) as i32,
            queue_offset: 0,
            physical_offset: 0,
            flag: draft.flag,
            system_flag: send.system_flag,
            born_time: send.born_time,
            born_host: send.born_host,
            store_time: self.clock.time(),
            store_host: requester.store_host,
            reconsume_times: send.reconsume_times,
            prepared_offset: 0,
            body_crc: draft.body_crc,
            body: draft.body,
            properties: Properties(&properties),
        };
        if requester.way_back.deliver_reply(producer_group, &reply).await? {
            Ok(())
        } else {
            Err(offline())
        }
    }

    pub async fn end_transaction(
        &self,
        caller: &Caller,
        id: HalfId<'_>,
        outcome: Outcome,
    ) -> Result<(), Error> {
        if !self.inspect(|broker| broker.is_undecided(id.position)) {
            return Err(Refusal::NoTransaction.into());
        }
        let is_member = self.clients.lock().producers.get(id.group, caller.session).is_some();
        let half = match outcome {
            Outcome::Commit => Some(self.message_at(Some(caller), id.position).await?),
            // One that cannot be read must still be rolled back.
            Outcome::Rollback if !is_member || caller.user().is_some() => {
                self.message_at(Some(caller), id.position).await.ok()
            }
            Outcome::Rollback | Outcome::Unknown => None,
        };
        let decided = self.administer(|broker, now| {
            let half = half.as_ref().map(OwnedMessage::get);
            let property = |name| half.and_then(|half| half.properties.get(name));
            let (decision, action, state) = match (outcome, &half) {
                (Outcome::Commit, Some(half)) => {
                    (Decision::Commit(half), "transaction.commit", "committed")
                }
                (Outcome::Rollback, _) => {
                    (Decision::Rollback, "transaction.rollback", "rolled_back")
                }
                _ => return broker.decide(id, Decision::Unknown, now),
            };
            let is_own = is_member && property(property::SENDER) == self.sender(caller);
            let record = broker.topic_of_half(id.position).filter(|_| !is_own).map(|topic| {
                let record = audit::Record::new(action, "Topic", topic)
                    .of_message(property(property::UNIQUE_KEY))
                    .at(id.position);
                record.change("state", Some("undecided".into()), Some(state.into()))
            });
            broker.decide(id, decision, now)?;
            record.into_iter().for_each(|record| broker.audit(record));
            Ok(())
        });
        drop(half);
        decided?.await
    }

    /// `position` is that of a half message, or of the copy that was made when it was parked.
    pub async fn resume_checks(&self, caller: &Caller, position: Position) -> Result<(), Error> {
        let half = match self.message_at(Some(caller), position).await?.get().origin {
            Origin::Copy(half) => half,
            _ => position,
        };
        self.decide(|broker, _| broker.resume_checks(half))?.await
    }

    /// Cancels the pending timer with this unique key.
    pub async fn recall(
        &self,
        caller: &Arc<Caller>,
        topic: &str,
        unique_key: &str,
    ) -> Result<Stored, Error> {
        self.recall_as(caller, None, topic, unique_key).await
    }

    /// The same for a request that names its producer group, by which tools make themselves known.
    pub async fn recall_as(
        &self,
        caller: &Arc<Caller>,
        producer_group: Option<&str>,
        topic: &str,
        unique_key: &str,
    ) -> Result<Stored, Error> {
        // The timer may have come just ahead on the same connection, and not be in the index yet.
        drop(Turn::take(caller).come().await);
        if self.inspect(|broker| broker.has_sealed(topic)) {
            let elsewhere = Stored { position: 0, queue: 0, offset: 0, due: None };
            return Box::pin(self.recall_at_heir(topic, unique_key)).await.map(|()| elsewhere);
        }
        let is_producer = producer_group != Some(TOOLS_GROUP)
            && self.clients.lock().producers.is_in_any(caller.session);
        self.cancel_timers(Some(caller), is_producer, topic, unique_key).await
    }

    /// It is recorded, unless a producer takes back its own message.
    pub(crate) async fn cancel_timers(
        &self,
        caller: Option<&Caller>,
        is_producer: bool,
        topic_name: &str,
        unique_key: &str,
    ) -> Result<Stored, Error> {
        let topic = self.decide(|broker, _| broker.topic_id(topic_name))?.await?;
        let key = unique_key.to_owned();
        let find = move |store: &apogee_store::Store| {
            if store.has_blind_spot(Proof::Timers, Millis::MIN) {
                return Err(store.missing_segment().into());
            }
            let (mut timers, mut recalls, mut senders) = (Vec::new(), Vec::new(), Vec::new());
            // Timers that can still be recalled never leave the log.
            for position in store.find_local_key(
                KeySpace::Scheduled,
                topic,
                &key,
                0..=Millis::MAX,
                TIMERS_PER_KEY_MAX,
            )? {
                store.message_at(position, Patience::Blocking, |message| {
                    if let Placement::Scheduled { lane, due } = message.placement
                        && message.queue.topic == topic
                        && message.properties.get(property::UNIQUE_KEY) == Some(&key)
                    {
                        timers.push(TimerKey { lane, due, position });
                        recalls.extend(Recall::of(message));
                        senders.push(message.properties.get(property::SENDER).map(String::from));
                    }
                })?;
            }
            Ok((timers, recalls, senders))
        };
        let (timers, recalls, senders) = self.read_slowly(caller, find).await?;
        let own = caller.and_then(|caller| self.sender(caller));
        let is_own = is_producer && senders.iter().all(|sender| sender.as_deref() == own);
        self.administer(|broker, now| {
            let stored = broker.recall(topic, &timers, now)?;
            recalls.into_iter().for_each(|recall| broker.bar_late_tries(topic, recall, now));
            if !is_own {
                let record = audit::Record::new("timer.cancel", "Topic", topic_name)
                    .of_message(Some(unique_key));
                broker.audit(record.change(
                    "state",
                    Some("scheduled".into()),
                    Some("cancelled".into()),
                ));
            }
            Ok(stored)
        })?
        .await
    }
}
