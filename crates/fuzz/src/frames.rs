//! The input is what a peer sends on a connection.

use apogee_protocol::{Command, Encoding, frame};
use bytes::BytesMut;

use crate::Target;

pub const TARGET: Target = Target { name: "frames", check, seeds };

fn check(input: &[u8]) {
    let whole = receive([input].into_iter());
    for piece_bytes in [1, 13] {
        assert_eq!(receive(input.chunks(piece_bytes)), whole, "packet boundaries matter");
    }
    check_json_header(input.get(8..).unwrap_or_default());
    for command in whole.commands {
        let mut encoded = Vec::new();
        frame::encode(&command, &mut encoded);
        let mut buffer = BytesMut::from(&encoded[..]);
        assert_eq!(frame::decode(&mut buffer).expect("our own frame decodes"), Some(command));
        assert!(buffer.is_empty(), "part of our own frame was left over");
    }
}

/// A space in front keeps a header from the fast parser, and means nothing to the general one.
/// The header ends at the first zero byte, so that a mutation need not keep a length right.
fn check_json_header(bytes: &[u8]) {
    let header = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
    let [fast, general] = [header, &[b" ", header].concat()]
        .map(|header| frame::decode(&mut json_frame(header)[..].into()).ok());
    assert_eq!(fast, general);
}

fn json_frame(header: &[u8]) -> Vec<u8> {
    let lengths = [header.len() as u32 + 4, header.len() as u32].map(u32::to_be_bytes);
    [lengths.as_flattened(), header].concat()
}

#[derive(Debug, Default, PartialEq)]
struct Received {
    commands: Vec<Command>,
    error: Option<String>,
}

fn receive<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> Received {
    let (mut received, mut buffer) = (Received::default(), BytesMut::new());
    for piece in pieces {
        buffer.extend_from_slice(piece);
        loop {
            let (length, capacity) = (buffer.len(), buffer.capacity());
            let announced = buffer.first_chunk().map(|prefix| u32::from_be_bytes(*prefix) as usize);
            match frame::decode(&mut buffer) {
                Ok(Some(command)) => {
                    assert_eq!(announced, Some(length - buffer.len() - 4), "lost the frame's end");
                    received.commands.push(command);
                }
                Ok(None) => {
                    assert_eq!(buffer.len(), length, "took part of an unfinished frame");
                    assert_eq!(buffer.capacity(), capacity, "reserved for announced bytes");
                    break;
                }
                Err(error) => return Received { error: Some(error.to_string()), ..received },
            }
        }
    }
    received
}

fn seeds() -> Vec<Vec<u8>> {
    let mut send = Command::new(310).with_remark("née \"x\"\n").with_body("body");
    send.fields.push("b", "orders");
    send.fields.push("i", "TAGS\u{1}paid\u{2}");
    let pipelined = [Encoding::Json, Encoding::Binary].map(|encoding| {
        let mut bytes = Vec::new();
        frame::encode(&Command { encoding, ..send.clone() }, &mut bytes);
        frame::encode(&Command { encoding, ..Command::success() }, &mut bytes);
        bytes
    });
    let headers = [
        r#"{"code":11,"remark":null,"extFields":{"a":-1,"b":true,"c":null,"d":"\u00e9"}}"#,
        concat!(
            r#"{"code":310,"extFields":{"b":"é","i":"A\u0001\"\\\/\u0002"},"flag":0,"remark":"r","#,
            r#""language":"JAVA","opaque":7,"serializeTypeCurrentRPC":"JSON","version":479}"#
        ),
    ];
    pipelined.into_iter().chain(headers.map(|header| json_frame(header.as_bytes()))).collect()
}
