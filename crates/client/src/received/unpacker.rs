use std::sync::{Arc, OnceLock};

use apogee_protocol::name::RETRY_PREFIX;
use apogee_protocol::record::system_flag;
use apogee_protocol::{OffsetId, Record, property};
use bytes::Bytes;

use super::{Label, Received, Shipment};
use crate::namespace::Namespace;
use crate::{Queue, compression};

const USUAL_PROPERTY_BYTES: usize = 128;

/// Turns the records of one queue into messages.
pub(crate) struct Unpacker<'a> {
    /// The buffer that the records borrow from.
    frame: &'a Bytes,
    namespace: &'a Namespace,
    shipment: Shipment,
    bodies_and_retries: Vec<(Bytes, u32)>,
}

impl<'a> Unpacker<'a> {
    pub fn new(frame: &'a Bytes, queue: Queue, namespace: &'a Namespace, capacity: usize) -> Self {
        let properties = String::with_capacity(capacity * USUAL_PROPERTY_BYTES);
        let shipment = Shipment { queue, properties, labels: Vec::with_capacity(capacity) };
        Self { frame, namespace, shipment, bodies_and_retries: Vec::with_capacity(capacity) }
    }

    /// Returns the size of the unpacked body.
    pub fn add(&mut self, record: &Record) -> usize {
        let Shipment { queue, properties, labels } = &mut self.shipment;
        let (mut body, mut packing) = (self.frame.slice_ref(record.body), 0);
        if record.system_flag & system_flag::COMPRESSED != 0 {
            match compression::unpack(record.body, record.system_flag) {
                Ok(unpacked) => body = unpacked.into(),
                Err(error) => {
                    let offset = record.queue_offset;
                    tracing::warn!(%queue, offset, %error, "a body cannot be decompressed");
                    packing =
                        record.system_flag & (system_flag::COMPRESSED | system_flag::CODEC_MASK);
                }
            }
        }
        let is_retry = queue.topic().starts_with(RETRY_PREFIX);
        let first_topic = is_retry.then(|| record.properties.get(property::RETRY_TOPIC)).flatten();
        let start = properties.len();
        properties.push_str(record.properties.0);
        labels.push(Label {
            offset: record.queue_offset,
            first_topic: first_topic.map(|topic| self.namespace.strip(topic)),
            packing,
            properties: start..properties.len(),
            flag: record.flag,
            born_time: record.born_time,
            born_host: record.born_host,
            store_time: record.store_time,
            location: OffsetId {
                store_host: record.store_host,
                physical_offset: record.physical_offset,
            },
            offset_id: OnceLock::new(),
        });
        let bytes = body.len();
        self.bodies_and_retries.push((body, record.reconsume_times.try_into().unwrap_or(0)));
        bytes
    }

    pub fn finish(self) -> Vec<Received> {
        let shipment = Arc::new(self.shipment);
        let message = |((body, retries), index)| Received {
            shipment: shipment.clone(),
            index,
            retries,
            body,
        };
        self.bodies_and_retries.into_iter().zip(0..).map(message).collect()
    }
}
