use apogee_protocol::batch::BatchItem;
use apogee_protocol::pop::{BatchAck, Receipt};
use apogee_protocol::{OffsetId, Properties, RecallHandle, Record, java_hash, name, property};

fn record(topic: &str, host: std::net::SocketAddr) -> Record<'_> {
    Record {
        topic,
        queue_id: 3,
        queue_offset: 9,
        physical_offset: 4096,
        flag: -1,
        system_flag: 0x301,
        born_time: 1,
        born_host: host,
        store_time: 2,
        store_host: host,
        reconsume_times: 4,
        prepared_offset: 5,
        body_crc: 6,
        body: b"body",
        properties: Properties("TAGS\u{1}a\u{2}"),
    }
}

#[test]
fn records_have_apaches_sizes_and_refuse_any_truncation() {
    let long = "t".repeat(200);
    for (topic, host, overhead) in
        [("t", "10.0.0.1:9", 91), ("t", "[::1]:9", 115), (&long, "10.0.0.1:9", 92)]
    {
        let record = record(topic, host.parse().unwrap());
        let mut wire = Vec::new();
        record.encode(&mut wire);
        assert_eq!(wire.len(), overhead + 4 + topic.len() + 7);
        assert_eq!(Record::decode(&mut &wire[..]).unwrap(), record);
        assert!((0..wire.len()).all(|length| Record::decode(&mut &wire[..length]).is_err()));
    }
}

#[test]
fn batches_round_trip() {
    let item = BatchItem { flag: 7, body: b"abc", properties: Properties("k\u{1}v") };
    let mut wire = Vec::new();
    item.encode(&mut wire);
    assert_eq!(wire[..4], (wire.len() as u32).to_be_bytes());
    item.encode(&mut wire);
    assert_eq!(BatchItem::decode_all(&wire).unwrap(), [item, item]);
    assert!(BatchItem::decode_all(&wire[..wire.len() - 1]).is_err());
}

#[test]
fn properties_skip_empty_pairs_and_need_no_final_separator() {
    let mut text = "a\u{1}1\u{2}\u{1}x\u{2}b\u{1}\u{2}junk\u{2}a\u{1}é".to_owned();
    property::push(&mut text, "c", "3");
    let properties = Properties(&text);
    assert_eq!(properties.iter().collect::<Vec<_>>(), [("a", "1"), ("a", "é"), ("c", "3")]);
    assert_eq!(properties.get("a"), Some("é"));
    assert_eq!(properties.without(&["a"]), "c\u{1}3\u{2}");
}

#[test]
fn handles_have_the_forms_that_clients_parse() {
    let id = OffsetId { store_host: "127.0.0.1:10911".parse().unwrap(), physical_offset: 255 };
    assert_eq!(id.to_string(), "7F00000100002A9F00000000000000FF");
    let wide = OffsetId { store_host: "[::1]:1".parse().unwrap(), ..id };
    assert_eq!(wide.to_string().parse::<OffsetId>().unwrap(), wide);
    assert!("7F00".parse::<OffsetId>().is_err());

    let handle: RecallHandle = "djEgdCBiIDEyIGs=".parse().unwrap();
    assert_eq!((handle.due_time, handle.unique_key.as_str()), (12, "k"));
    assert_eq!(handle.to_string(), "djEgdCBiIDEyIGs=");

    let receipt = "40 1700 60000 3 0 broker-a 2 42";
    assert_eq!(receipt.parse::<Receipt>().unwrap().to_string(), receipt);
    let ack = BatchAck { start_offset: 40, bits: "BQE=".into(), ..BatchAck::default() };
    assert_eq!(ack.offsets().unwrap().collect::<Vec<_>>(), [40, 42, 48]);
}

#[test]
fn hashes_text_as_java_does() {
    assert_eq!([java_hash("Aa"), java_hash("BB"), java_hash("订单")], [2112, 2112, 1_129_459]);
    assert_eq!(java_hash("polygenelubricants"), i32::MIN);
}

#[test]
fn checks_names() {
    assert!(name::check_topic("ns%Orders_1-a|b").is_ok());
    for illegal in ["", "a.b", "a b", "订单", &"t".repeat(128)] {
        assert!(name::check_topic(illegal).is_err(), "{illegal}");
    }
}
