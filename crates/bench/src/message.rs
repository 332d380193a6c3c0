//! Send requests with the fields and JSON header of the Java client's.
//!
//! They are spliced from text prepared once. Going through the general encoder would cost the
//! generator about as much for each message as a fast broker spends on it.

use std::time::{Duration, SystemTime};

use apogee_protocol::code::request;
use apogee_protocol::{VERSION, name, property};

use super::options::SendOptions;
use super::orders::order;
use super::target::Names;

/// A body starts with the run's id, and the nanoseconds into the run at which it was due: to be
/// sent, or if it has a timer, to be delivered.
pub const STAMP_BYTES: usize = 16;
/// Of all different orders: more than a compressor looks back.
const ORDER_BYTES: u32 = 4 << 20;

pub const CHILD_PREFIX: &str = "session-";
/// A prime above any number of children, so that its multiples meet each of them once.
const SCATTER: u64 = 2_654_435_761;

pub struct Template {
    run_id: u64,
    queues: u64,
    topics: Option<u64>,
    /// How many children or order keys there are.
    names: Option<u64>,
    is_ordered: bool,
    timer: Option<Timer>,
    /// The header around its topic number, queue id, birth time, key, unique key, child or order
    /// key, delivery time and opaque.
    pieces: [String; 9],
    /// They take turns, and have one size.
    paddings: Vec<Vec<u8>>,
    start_time: Duration,
}

#[derive(Clone, Copy)]
enum Timer {
    After(Duration),
    /// Since the Unix epoch.
    At(Duration),
}

impl Template {
    pub fn new(names: &Names, run_id: u64, queues: u32, load: &SendOptions) -> Self {
        let start_time = since_epoch(SystemTime::now());
        let instant = load.deliver_at.map(|time| Timer::At(since_epoch(time)));
        let timer = load.delay.map(Timer::After).or(instant);
        let timer_name = timer.map(|_| format!(r"\u0002{}\u0001", property::DELIVER_AT));
        let child_name =
            load.children.map(|_| format!(r"\u0002{}\u0001{CHILD_PREFIX}", property::LITE_TOPIC));
        let key_name =
            load.order_keys.map(|_| format!(r"\u0002{}\u0001order-", property::ORDER_KEY));
        // A valid topic name needs no escaping.
        let topic = format!("{}{}", names.topic, if load.topics.is_some() { "-" } else { "" });
        let [group, broker] =
            [&names.group, &names.broker].map(|name| serde_json::Value::from(name.as_str()));
        let (code, template) = (request::SEND_COMPACT, name::TEMPLATE_TOPIC);
        let pieces = [
            format!(r#"{{"code":{code},"extFields":{{"a":{group},"b":"{topic}"#),
            format!(r#"","c":"{template}","d":"4","e":""#),
            r#"","f":"0","g":""#.to_owned(),
            r#"","h":"0","i":"KEYS\u0001key-"#.to_owned(),
            format!(r"\u0002UNIQ_KEY\u0001{run_id:016X}"),
            child_name.or(key_name).unwrap_or_default(),
            timer_name.unwrap_or_default(),
            format!(
                r#"\u0002WAIT\u0001true\u0002TAGS\u0001bench\u0002","j":"0","k":"false","m":"false","n":{broker}}},"flag":0,"language":"RUST","opaque":"#
            ),
            format!(r#","serializeTypeCurrentRPC":"JSON","version":{VERSION}}}"#),
        ];
        let (bytes, mut random) = (load.size as usize - STAMP_BYTES, fastrand::Rng::new());
        let paddings = match load.orders {
            // An odd number, so that each queue gets all of them.
            true => Vec::from_iter(
                (0..(ORDER_BYTES / load.size) | 1).map(|_| order(&mut random, bytes)),
            ),
            false => vec![std::iter::repeat_with(|| random.u8(..)).take(bytes).collect()],
        };
        let [topics, names] =
            [load.topics, load.children.or(load.order_keys)].map(|count| count.map(u64::from));
        Self {
            run_id,
            queues: queues.into(),
            topics,
            names,
            is_ordered: load.order_keys.is_some(),
            timer,
            pieces,
            paddings,
            start_time,
        }
    }

    /// When consumers may have the message that is due to be sent at `due`. Both count from the
    /// start of the run.
    pub fn delivery(&self, due: Duration) -> Duration {
        let since_start = |millis| Duration::from_millis(millis).saturating_sub(self.start_time);
        self.timer_millis(due).map_or(due, since_start)
    }

    fn timer_millis(&self, due: Duration) -> Option<u64> {
        let time = match self.timer? {
            Timer::After(delay) => self.start_time + due + delay,
            Timer::At(time) => time,
        };
        Some(time.as_millis() as u64)
    }

    pub fn body_bytes(&self) -> usize {
        STAMP_BYTES + self.paddings[0].len()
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
        splice(self.topics.map_or("", |topics| decimal.format(sequence % topics)));
        let name = self.names.map(|count| sequence % count * SCATTER % count);
        let turn = name.filter(|_| self.is_ordered).unwrap_or(sequence / self.topics.unwrap_or(1));
        splice(decimal.format(turn % self.queues));
        splice(decimal.format(born_time));
        splice(decimal.format(sequence));
        splice(const_hex::Buffer::<8>::new().format_upper(&sequence.to_be_bytes()));
        splice(name.map_or("", |name| decimal.format(name)));
        splice(self.timer_millis(due).map_or("", |millis| decimal.format(millis)));
        splice(decimal.format(opaque));
        splice("");
        let header_bytes = output.len() - start - 8;
        let frame_bytes = 4 + header_bytes + self.body_bytes();
        output[start..start + 4].copy_from_slice(&(frame_bytes as u32).to_be_bytes());
        output[start + 4..start + 8].copy_from_slice(&(header_bytes as u32).to_be_bytes());
        output.extend_from_slice(&self.run_id.to_be_bytes());
        output.extend_from_slice(&(self.delivery(due).as_nanos() as u64).to_be_bytes());
        output.extend_from_slice(&self.paddings[sequence as usize % self.paddings.len()]);
        opaque
    }
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

pub fn now_millis() -> i64 {
    since_epoch(SystemTime::now()).as_millis() as i64
}

/// When a message was due, if it belongs to this run.
pub fn due(body: &[u8], run_id: u64) -> Option<Duration> {
    let nanoseconds = body.strip_prefix(&run_id.to_be_bytes())?.first_chunk()?;
    Some(Duration::from_nanos(u64::from_be_bytes(*nanoseconds)))
}

#[cfg(test)]
mod tests {
    use apogee_protocol::header::SendRequest;
    use apogee_protocol::{Encoding, Properties, frame};

    use super::*;

    #[test]
    fn frames_decode_as_sends() {
        let names = Names { group: "g".into(), topic: "t".into(), broker: "quoted \"b\"".into() };
        let load = SendOptions { size: 100, ..SendOptions::default() };
        let template = Template::new(&names, 0xAB, 16, &load);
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

    fn command(template: &Template, sequence: u64, due: Duration) -> apogee_protocol::Command {
        let mut output = Vec::new();
        template.write(sequence, due, &mut output);
        frame::decode(&mut output[..].into()).unwrap().unwrap()
    }

    #[test]
    fn every_queue_of_every_topic_gets_its_turn() {
        let names = Names { topic: "t".into(), ..Names::default() };
        let load = SendOptions { size: 16, topics: Some(2), ..SendOptions::default() };
        let template = Template::new(&names, 1, 2, &load);
        let turns = [("t-0", 0), ("t-1", 0), ("t-0", 1), ("t-1", 1), ("t-0", 0)];
        for (sequence, turn) in (0..).zip(turns) {
            let command = command(&template, sequence, Duration::ZERO);
            let header: SendRequest = command.header().unwrap();
            assert_eq!((header.topic, header.queue_id), turn);
        }
    }

    #[test]
    fn lateness_counts_from_the_time_that_the_broker_was_given() {
        let delay = Some(Duration::from_secs(2));
        let load = SendOptions { size: 16, delay, ..SendOptions::default() };
        let template = Template::new(&Names::default(), 1, 1, &load);
        let command = command(&template, 0, Duration::from_micros(1500));
        let header: SendRequest = command.header().unwrap();
        let asked = Properties(header.properties.unwrap()).get(property::DELIVER_AT).unwrap();
        assert_eq!(asked.parse(), Ok(header.born_time + 2000));
        let stamped = template.start_time + due(&command.body, 1).unwrap();
        assert_eq!(stamped, Duration::from_millis(asked.parse().unwrap()));
    }
}
