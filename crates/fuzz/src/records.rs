//! The input is read as each of: a pull's records, a batch send's body, and properties.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use apogee_protocol::batch::BatchItem;
use apogee_protocol::{Properties, Record, property};

use crate::Target;

pub const TARGET: Target = Target { name: "records", check, seeds };

fn check(input: &[u8]) {
    check_records(input);
    check_batch(input);
    check_properties(Properties(&String::from_utf8_lossy(input)));
}

fn check_records(mut rest: &[u8]) {
    let mut length = rest.len();
    while let Ok(record) = Record::decode(&mut rest) {
        let mut encoded = Vec::new();
        record.encode(&mut encoded);
        assert_eq!(encoded[..4], (encoded.len() as u32).to_be_bytes(), "clients trust this size");
        let mut unread = &encoded[..];
        assert_eq!(Record::decode(&mut unread).expect("our own record decodes"), record);
        assert!(unread.is_empty(), "part of our own record was left over");
        assert!(Record::decode(&mut &encoded[..encoded.len() - 1]).is_err());
        length = rest.len();
    }
    assert_eq!(rest.len(), length, "a refused record was consumed");
}

fn check_batch(input: &[u8]) {
    let Ok(items) = BatchItem::decode_all(input) else { return };
    let mut encoded = Vec::new();
    items.iter().for_each(|item| item.encode(&mut encoded));
    assert_eq!(encoded.len(), input.len(), "bytes of the batch were skipped");
    assert_eq!(BatchItem::decode_all(&encoded).expect("our own batch decodes"), items);
}

fn check_properties(properties: Properties) {
    let pairs = properties.0.split('\u{2}').filter_map(|pair| pair.split_once('\u{1}'));
    let mut pairs: Vec<_> = pairs.filter(|pair| !pair.0.is_empty() && !pair.1.is_empty()).collect();
    assert_eq!(properties.iter().collect::<Vec<_>>(), pairs);

    let name = pairs.first().map_or(property::TAGS, |pair| pair.0);
    let mut extended = properties.0.to_owned();
    property::push(&mut extended, name, "newer");
    assert_eq!(Properties(&extended).get(name), Some("newer"));

    pairs.retain(|pair| pair.0 != name);
    let others = Properties(&extended).without(&[name]);
    assert_eq!(Properties(&others).iter().collect::<Vec<_>>(), pairs);
}

fn seeds() -> Vec<Vec<u8>> {
    let properties = Properties("TAGS\u{1}paid\u{2}KEYS\u{1}é 2\u{2}TAGS\u{1}late");
    let record = Record {
        topic: "orders",
        queue_id: 1,
        queue_offset: 2,
        physical_offset: 3,
        flag: 4,
        system_flag: 1,
        born_time: 5,
        born_host: SocketAddr::from((Ipv4Addr::LOCALHOST, 6)),
        store_time: 7,
        store_host: SocketAddr::from((Ipv6Addr::LOCALHOST, 8)),
        reconsume_times: 9,
        prepared_offset: 10,
        body_crc: 11,
        body: b"body",
        properties,
    };
    let (mut records, mut batch) = (Vec::new(), Vec::new());
    record.encode(&mut records);
    Record { topic: &"t".repeat(128), ..record }.encode(&mut records);
    BatchItem { flag: 1, body: b"first", properties }.encode(&mut batch);
    BatchItem { flag: 2, body: b"", properties: Properties("") }.encode(&mut batch);
    vec![records, batch, properties.0.into()]
}
