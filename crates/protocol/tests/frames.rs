use apogee_protocol::header::SendRequest;
use apogee_protocol::{Command, DecodeError, Encoding, Language, frame};
use bytes::BytesMut;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn json_frame(header: &[u8]) -> BytesMut {
    let length = header.len() as u32;
    [&(length + 4).to_be_bytes(), &length.to_be_bytes(), header].concat()[..].into()
}

#[test]
fn reads_a_java_send_header() {
    let header = br#"{"code":310,"extFields":{"a":"g","b":"orders","c":"TBW102","d":"4","e":"2",
        "f":"0","g":"1700000000000","h":"0","i":"TAGS\u0001paid\u0002","j":"0","k":"false",
        "m":"false"},"flag":0,"language":"JAVA","opaque":7,"serializeTypeCurrentRPC":"JSON",
        "version":479}"#;
    let command = frame::decode(&mut json_frame(header)).unwrap().unwrap();
    assert_eq!((command.code, command.opaque, command.language.name()), (310, 7, "JAVA"));
    let send: SendRequest = command.header().unwrap();
    assert_eq!((send.topic, send.queue_id, send.batch), ("orders", 2, false));
    assert_eq!(send.properties, Some("TAGS\u{1}paid\u{2}"));
}

#[test]
fn reads_unquoted_values_and_null_fields() {
    let header = br#"{"code":11,"extFields":{"queueId":-3,"order":true},"remark":null}"#;
    let command = frame::decode(&mut json_frame(header)).unwrap().unwrap();
    assert_eq!(command.fields.iter().collect::<Vec<_>>(), [("queueId", "-3"), ("order", "true")]);
    let bare = frame::decode(&mut json_frame(br#"{"code":106,"extFields":null}"#)).unwrap();
    assert_eq!(bare.unwrap().fields.iter().count(), 0);
}

#[test]
fn refuses_a_bad_prefix_before_the_rest_arrives() {
    let decode = |prefix: &[u8]| frame::decode(&mut prefix.into());
    assert!(matches!(decode(b"GET "), Err(DecodeError::FrameTooLarge(_))));
    assert!(matches!(decode(&[0, 0, 0, 3]), Err(DecodeError::Malformed(_))));
    assert!(matches!(decode(&[0, 0, 1, 0, 7, 0, 0, 1]), Err(DecodeError::UnknownEncoding(7))));
    assert!(matches!(decode(&[0, 0, 0, 9, 0, 0, 0, 6]), Err(DecodeError::Malformed(_))));
    assert!(matches!(decode(&[0, 99, 0, 0, 0, 80, 0, 0]), Err(DecodeError::HeaderTooLarge(_))));
}

#[test]
fn a_code_too_wide_for_the_binary_header_travels_as_json() {
    let mut wire = Vec::new();
    frame::encode(&Command { encoding: Encoding::Binary, ..Command::new(200_050) }, &mut wire);
    assert_eq!(frame::decode(&mut wire[..].into()).unwrap().unwrap().code, 200_050);
}

prop_compose! {
    fn commands()(
        (code, version, opaque, flag) in any::<(i16, i16, i32, i32)>(),
        (language, binary) in (0..14u8, any::<bool>()),
        remark in any::<String>(),
        pairs in prop::collection::vec(("(?s).{0,8}", "(?s).{0,40}"), 0..6),
        body in any::<Vec<u8>>(),
    ) -> Command {
        let mut command = Command {
            language: Language(language),
            version: version.into(),
            opaque,
            flag,
            encoding: if binary { Encoding::Binary } else { Encoding::Json },
            ..Command::new(code.into()).with_remark(remark).with_body(body)
        };
        pairs.iter().for_each(|(name, value)| command.fields.push(name, value));
        command
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn frames_survive_any_split(sent in prop::collection::vec(commands(), 1..4), step in 1..99usize) {
        let mut wire = Vec::new();
        sent.iter().for_each(|command| frame::encode(command, &mut wire));
        let (mut input, mut received) = (BytesMut::new(), Vec::new());
        for piece in wire.chunks(step) {
            input.extend_from_slice(piece);
            while let Some(command) = frame::decode(&mut input).unwrap() {
                received.push(command);
            }
        }
        prop_assert_eq!(received, sent);
    }

    #[test]
    fn a_damaged_frame_is_refused_or_reads_as_a_valid_one(sent in commands(), at: usize, byte: u8) {
        let mut wire = Vec::new();
        frame::encode(&sent, &mut wire);
        let at = at % wire.len();
        wire[at] = byte;
        if let Ok(Some(command)) = frame::decode(&mut wire[..].into()) {
            let mut again = Vec::new();
            frame::encode(&command, &mut again);
            prop_assert_eq!(frame::decode(&mut again[..].into()).unwrap().unwrap().fields, command.fields);
        }
    }
}

#[test]
fn a_header_may_have_capitals_and_ordinals() {
    let header = br#"{"Code":34,"Language":2,"Opaque":"9","Remark":null,"ExtFields":{"a":1}}"#;
    let command = frame::decode(&mut json_frame(header)).unwrap().unwrap();
    let found = (command.code, command.language.name(), command.opaque, command.fields.get("a"));
    assert_eq!(found, (34, "DOTNET", 9, Some("1")));
}

#[test]
fn a_success_that_is_written_directly_is_that_of_a_command() {
    for encoding in [Encoding::Json, Encoding::Binary] {
        let request = Command { opaque: 71, encoding, ..Command::new(10) };
        let header = apogee_protocol::header::SendResponse {
            offset_ids: "7F00,7F01",
            queue_offset: u64::MAX,
            transaction_id: Some("a \"key\" \\ \u{1}é"),
            trace_on: Some(true),
            ..Default::default()
        };
        let mut bytes = Vec::new();
        frame::encode_success(&request, &header, &mut bytes);
        frame::encode_success(&request, &(), &mut bytes);
        let mut input = BytesMut::from(&bytes[..]);
        for expected in [Command::success().with_header(&header), Command::success()] {
            let expected = Command { opaque: 71, flag: 1, encoding, ..expected };
            assert_eq!(frame::decode(&mut input).unwrap(), Some(expected));
        }
    }
}
