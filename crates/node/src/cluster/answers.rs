//! Answers the other brokers of the cluster.

use apogee_broker::{Json, Refusal};
use apogee_store::encode_cbor;

use super::seal::{answer_context, question_context};
use super::shifting::NOTICES_PER_STEP;
use super::wire::{Greeting, Question, Step};
use crate::trail::by_broker;
use crate::{Error, Node, acting};

impl Node {
    /// Both the question and the answer are sealed.
    pub async fn answer_peer(&self, sealed: &[u8]) -> Result<Vec<u8>, Error> {
        let invalid = |cause: &str| Error::from(Refusal::Invalid(cause.into()));
        let context = question_context(&self.settings().cluster, self.name());
        if self.seals().is_empty() {
            return Err(invalid("it checks credentials, and has no admin secret"));
        }
        let mut seals = self.seals().iter();
        let opened = seals.find_map(|seal| Some((seal.open(&context, sealed)?, seal)));
        let (bytes, seal) = opened.ok_or_else(|| {
            invalid("it has another admin secret, or another broker has its address")
        })?;
        let question = minicbor::decode(&bytes).map_err(|_| invalid("its release is too old"))?;
        if self.format_level() < 2 {
            return Err(invalid("its log is at format level 1"));
        }
        let answer = acting(by_broker(), self.answer(question)).await?;
        seal.close(&answer_context(sealed), answer).ok_or_else(|| invalid("it has no randomness"))
    }

    async fn answer(&self, question: Question) -> Result<Vec<u8>, Error> {
        Ok(match question {
            Question::Hello => {
                let charter = self.committed_charter().await?;
                encode_cbor(&Greeting {
                    version: charter.as_ref().map_or(0, |charter| charter.version),
                    roll: charter.map(|charter| Json(charter.roll.0)),
                    weight: self.weight(),
                })
            }
            Question::Follow(follow) => encode_cbor(&self.news_for(follow).await?),
            Question::Share { after } => {
                self.study_committed(move |view| Ok(encode_cbor(&view.inventory(&after)))).await?
            }
            Question::Offer { items } => encode_cbor(&self.take_offer(items).await?),
            Question::Advance { broker, is_done } => {
                encode_cbor(&self.advance(&broker, is_done).await?)
            }
            Question::Inherit { from, topic, attempt, step, version } => {
                encode_cbor(&self.inherit((&from, &topic, attempt), step, version).await?)
            }
            Question::Ship { from, number, items, version } => {
                let taken = self.decide(|broker, now| {
                    broker.check_in_step(version)?;
                    broker.receive_shipment((&from, number), &items, now)
                });
                encode_cbor(&taken?.await?)
            }
            Question::Shipped { from, topics } => {
                let noted = self.decide(|broker, _| {
                    topics.iter().for_each(|topic| broker.complete_legacy(&from, topic));
                    Ok(())
                });
                encode_cbor(&noted?.await?)
            }
            Question::Recall { topic, unique_key, actor } => {
                let actor = actor.map_or_else(by_broker, Into::into);
                encode_cbor(&acting(actor, self.recall_if_here(&topic, &unique_key)).await?)
            }
            Question::Shift { notices } => encode_cbor(&self.take_notices(notices).await?),
            Question::Missed { broker } => {
                let missed =
                    self.decide(|it, now| Ok(it.notices_for(&broker, NOTICES_PER_STEP, now)));
                encode_cbor(&missed?.await?)
            }
            Question::Told { broker, topics } => {
                encode_cbor(&self.note_told(&broker, &topics).await?)
            }
            Question::Audience { topic } => encode_cbor(&self.audience_here(&topic)),
            Question::Time => encode_cbor(&self.with_core(|_, now| Ok(now.time))?),
            Question::Oldest { topic, group, known } => {
                encode_cbor(&self.tell_oldest((&topic, group.as_deref()), known).await?)
            }
            Question::Fronts { topic, group, children } => {
                encode_cbor(&self.tell_fronts((&topic, &group), children).await?)
            }
            Question::Trail { from, records } => {
                encode_cbor(&self.decide(|it, now| it.inherit_trail(&from, records.0, now))?.await?)
            }
        })
    }

    async fn inherit(
        &self,
        source: apogee_broker::retirement::Source<'_>,
        mut step: Step,
        version: u64,
    ) -> Result<Option<Vec<u64>>, Error> {
        let (retention, opens) = (self.retention_millis(), matches!(step, Step::Open(_)));
        if let Step::Children(pieces) = &mut step {
            self.adopt(source, std::mem::take(pieces)).await?;
        }
        let ends = self.decide(|broker, now| {
            // The rest goes only into queues that were made in step, so a long copy outlasts other changes.
            if matches!(step, Step::Begin(_) | Step::Groups(_) | Step::Open(_)) {
                broker.check_in_step(version)?;
            }
            match step {
                Step::Begin(testament) => {
                    let is_log_limited = self.config.retention_bytes.is_some();
                    broker.begin_legacy(source, testament, (retention, is_log_limited))
                }
                Step::Messages(messages) => broker.inherit_messages(source, &messages),
                Step::Groups(groups) => {
                    groups.into_iter().try_for_each(|group| broker.inherit_group(source, group))?;
                    broker.inherit_messages(source, &[])
                }
                Step::Listeners(bookmarks) => {
                    broker.inherit_listeners(source, bookmarks)?;
                    broker.inherit_messages(source, &[])
                }
                Step::Namesakes(children) => broker.namesakes(source, &children).map(Some),
                Step::Children(_) => broker.inherit_messages(source, &[]),
                Step::Open(opening) => broker.open_legacy(source, opening, now).map(|()| None),
            }
        });
        let ends = ends?.await?;
        if opens || ends.is_none() {
            self.registrar.settled().await;
        }
        Ok(ends)
    }
}
