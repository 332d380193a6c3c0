//! Send requests with the fields and JSON header of the Java client's.
//!
//! They are spliced from text prepared once. Going through the general encoder would cost the
//! generator about as much for each message as a fast broker spends on it.

use std::time::{Duration, SystemTime};

use apogee_protocol::code::request;
use apogee_protocol::{VERSION, name};

use super::target::Names;

/// A body starts with the run's id, and the nanoseconds into the run at which it was due.
pub const STAMP_BYTES: usize = 16;

pub struct Template {
    run_id: u64,
    queues: u64,
    /// The header around its queue id, birth time, key, unique key and opaque.
    pieces: [String; 6],
    padding: Vec<u8>,
    start_time: Duration,
}

impl Template {
    pub fn new(names: &Names, run_id: u64, queues: u32, body_bytes: usize) -> Self {
        let [group, topic, broker] = [&names.group, &names.topic, &names.broker]
            .map(|name| serde_json::Value::from(name.as_str()));
        let (code, template) = (request::SEND_COMPACT, name::TEMPLATE_TOPIC);
        let pieces = [
            format!(
                r#"{{"code":{code},"extFields":{{"a":{group},"b":{topic},"c":"{template}","d":"4","e":""#
            ),
            r#"","f":"0","g":""#.to_owned(),
            r#"","h":"0","i":"KEYS\u0001key-"#.to_owned(),
            format!(r"\u0002UNIQ_KEY\u0001{run_id:016X}"),
            format!(
                r#"\u0002WAIT\u0001true\u0002TAGS\u0001bench\u0002","j":"0","k":"false","m":"false","n":{broker}}},"flag":0,"language":"RUST","opaque":"#
            ),
            format!(r#","serializeTypeCurrentRPC":"JSON","version":{VERSION}}}"#),
        ];
        let mut padding = vec![0; body_bytes - STAMP_BYTES];
        fastrand::fill(&mut padding);
        let start_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { run_id, queues: queues.into(), pieces, padding, start_time }
    }

    pub fn body_bytes(&self) -> usize {
        STAMP_BYTES + self.padding.len()
    }

    /// Appends the frame of the run's message of this number, and returns its opaque.
    pub fn write(&self, sequence: u64, due: Duration, output: &mut Vec<u8>) -> i32 {
        let opaque = sequence as i32 & i32::MAX;
        let born_time = (self.start_time + due).as_millis() as u64;
        let start = output.len();
        output.extend_from_slice(&[0; 8]);
        let mut pieces = self.pieces.iter();
        let mut splice = |value: &str| {
            output.extend_from_slice(pieces.next().map_or(&[], String::as_bytes));
            output.extend_from_slice(value.as_bytes());
        };
        let mut decimal = itoa::Buffer::new();
        splice(decimal.format(sequence % self.queues));
        splice(decimal.format(born_time));
        splice(decimal.format(sequence));
        splice(const_hex::Buffer::<8>::new().format_upper(&sequence.to_be_bytes()));
        splice(decimal.format(opaque));
        splice("");
        let header_bytes = output.len() - start - 8;
        let frame_bytes = 4 + header_bytes + self.body_bytes();
        output[start..start + 4].copy_from_slice(&(frame_bytes as u32).to_be_bytes());
        output[start + 4..start + 8].copy_from_slice(&(header_bytes as u32).to_be_bytes());
        output.extend_from_slice(&self.run_id.to_be_bytes());
        output.extend_from_slice(&(due.as_nanos() as u64).to_be_bytes());
        output.extend_from_slice(&self.padding);
        opaque
    }
}

/// When a message was due, if it belongs to this run.
pub fn due(body: &[u8], run_id: u64) -> Option<Duration> {
    let nanoseconds = body.strip_prefix(&run_id.to_be_bytes())?.first_chunk()?;
    Some(Duration::from_nanos(u64::from_be_bytes(*nanoseconds)))
}

#[cfg(test)]
mod tests {
    use apogee_protocol::header::SendRequest;
    use apogee_protocol::{Encoding, Properties, frame, property};

    use super::*;

    #[test]
    fn frames_decode_as_sends() {
        let names = Names { group: "g".into(), topic: "t".into(), broker: "quoted \"b\"".into() };
        let template = Template::new(&names, 0xAB, 16, 100);
        let mut output = Vec::new();
        let late = Duration::from_micros(1500);
        let opaques =
            [7, (1 << 31) + 18].map(|sequence| template.write(sequence, late, &mut output));
        assert_eq!(opaques, [7, 18]);

        let mut input = output[..].into();
        for (opaque, queue_id, key, unique_key) in [
            (7, 7, "key-7", "00000000000000AB0000000000000007"),
            (18, 2, "key-2147483666", "00000000000000AB0000000080000012"),
        ] {
            let command = frame::decode(&mut input).unwrap().unwrap();
            assert_eq!((command.code, command.encoding), (request::SEND_COMPACT, Encoding::Json));
            assert_eq!((command.opaque, command.body.len()), (opaque, 100));
            let header: SendRequest = command.header().unwrap();
            assert_eq!((header.topic, header.queue_id), ("t", queue_id));
            assert_eq!(header.broker_name, Some("quoted \"b\""));
            let properties = Properties(header.properties.unwrap());
            assert_eq!(properties.get(property::TAGS), Some("bench"));
            assert_eq!(properties.get(property::KEYS), Some(key));
            assert_eq!(properties.get(property::UNIQUE_KEY), Some(unique_key));
            assert_eq!((due(&command.body, 0xAB), due(&command.body, 1)), (Some(late), None));
        }
        assert!(input.is_empty());
    }
}
