//! Answers the requests that brokers send to a client.

use std::sync::{Arc, Weak};

use apogee_protocol::body::{ConsumerStatus, FormerQueue, OffsetTable};
use apogee_protocol::code::{request, response};
use apogee_protocol::header::{
    CheckTransactionRequest, ConsumeDirectlyRequest, ConsumerStatusRequest, DisplacedRequest,
    GroupRequest, PushReplyRequest, ResetOffsetRequest, RunningInfoRequest,
};
use apogee_protocol::{Command, DecodeError, Properties, Record, property};
use apogee_remoting::{Reply, Service};

use super::Peer;
use super::registry::Registry;
use crate::consumer::Group;
use crate::received::NO_HOST;
use crate::{Queue, Received};

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(transparent)]
    Garbled(#[from] DecodeError),
    #[error("this client has no such member of the group {0}")]
    NoMember(String),
    #[error("this client no longer uses the broker")]
    NoPeer,
}

pub(super) struct BrokerRequests {
    registry: Arc<Registry>,
    peer: Weak<Peer>,
}

impl Service for BrokerRequests {
    fn request(&mut self, request: Command) -> Reply {
        self.answer(&request).unwrap_or_else(|refusal| {
            tracing::debug!(code = request.code, %refusal, "a broker's request was refused");
            Reply::Now(Command::new(response::SYSTEM_ERROR).with_remark(refusal.to_string()))
        })
    }
}

impl BrokerRequests {
    pub fn new(registry: Arc<Registry>, peer: Weak<Peer>) -> Self {
        Self { registry, peer }
    }

    fn answer(&self, request: &Command) -> Result<Reply, Refusal> {
        let namespace = &self.registry.namespace;
        let mut response = Command::success();
        match request.code {
            request::MEMBERS_CHANGED => {
                self.group(request.header::<GroupRequest>()?.group)?.rebalance_wanted.notify_one();
            }
            request::RESET_CLIENT_OFFSET => {
                let group = self.group(request.header::<ResetOffsetRequest>()?.group)?;
                for (queue, offset) in request.json::<OffsetTable>()?.offset_table.0 {
                    let lane = group.lane(&Queue::from_wire(&queue, namespace));
                    if let (Ok(lane), Ok(offset)) = (lane, offset.try_into()) {
                        lane.reset(offset);
                    }
                }
            }
            request::CONSUMER_STATUS => {
                let header: ConsumerStatusRequest = request.header()?;
                let (group, topic) = (self.group(header.group)?, namespace.strip(header.topic));
                // The heir of a retired broker lists that one's queues.
                let former: Vec<FormerQueue> = request.json().unwrap_or_default();
                return Ok(Reply::Later(Box::pin(async move {
                    let message_queue_table = group.offset_table(&topic, former).await;
                    response
                        .with_json(&ConsumerStatus { message_queue_table, ..Default::default() })
                })));
            }
            request::RUNNING_INFO => {
                let group = self.group(request.header::<RunningInfoRequest>()?.group)?;
                response = response.with_json(&group.running_info());
            }
            request::CONSUME_DIRECTLY => {
                let group = self.group(request.header::<ConsumeDirectlyRequest>()?.group)?;
                // In a task of its own, so that a handler cannot hold up the connection.
                let report = tokio::spawn(group.consume_directly(self.carried_message(request)?));
                return Ok(Reply::Later(Box::pin(async move {
                    match report.await {
                        Ok(Some(report)) => response.with_json(&report),
                        _ => Command::new(response::SYSTEM_ERROR)
                            .with_remark("the consumer has no handler"),
                    }
                })));
            }
            request::CHECK_TRANSACTION => {
                let header: CheckTransactionRequest = request.header()?;
                let half = self.carried_message(request)?;
                let group = half.property(property::PRODUCER_GROUP).unwrap_or_default();
                let checker =
                    self.registry.checker(group).ok_or_else(|| Refusal::NoMember(group.into()))?;
                checker.check(half, &header, self.peer()?);
            }
            request::LITE_DISPLACED => {
                let DisplacedRequest { group, child, .. } = request.header()?;
                self.group(group)?.children.lose(child);
            }
            request::PUSH_REPLY => self.deliver_reply(request)?,
            code => response = Command::not_supported(code),
        }
        Ok(Reply::Now(response))
    }

    fn group(&self, name: &str) -> Result<Arc<Group>, Refusal> {
        self.registry.group(name).ok_or_else(|| Refusal::NoMember(name.to_owned()))
    }

    fn peer(&self) -> Result<Arc<Peer>, Refusal> {
        self.peer.upgrade().ok_or(Refusal::NoPeer)
    }

    fn carried_message(&self, request: &Command) -> Result<Received, Refusal> {
        self.receive(&Record::decode(&mut &request.body[..])?, request)
    }

    fn receive(&self, record: &Record, request: &Command) -> Result<Received, Refusal> {
        let namespace = &self.registry.namespace;
        let (topic, id) = (namespace.strip(record.topic), record.queue_id.cast_unsigned());
        let queue = Queue::new(topic, &self.peer()?.broker, id);
        Ok(Received::from_record(record, &request.body, queue, namespace))
    }

    /// A reply that comes after its request has timed out is dropped.
    fn deliver_reply(&self, request: &Command) -> Result<(), Refusal> {
        let header: PushReplyRequest = request.header()?;
        let properties = Properties(header.properties.unwrap_or_default());
        let id = properties.get(property::CORRELATION_ID).unwrap_or_default();
        let Some(requester) = self.registry.replies.lock().remove(id) else { return Ok(()) };
        let host = |text: &str| text.parse().unwrap_or(NO_HOST);
        let record = Record {
            topic: header.topic,
            queue_id: header.queue_id,
            queue_offset: 0,
            physical_offset: 0,
            flag: header.flag,
            system_flag: header.system_flag,
            born_time: header.born_time,
            born_host: host(header.born_host),
            store_time: header.store_time,
            store_host: host(header.store_host),
            reconsume_times: 0,
            prepared_offset: 0,
            body_crc: 0,
            body: &request.body,
            properties,
        };
        let _ = requester.send(self.receive(&record, request)?);
        Ok(())
    }
}
