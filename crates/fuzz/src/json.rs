//! The input is a body in the JSON dialect.

use std::fmt::Debug;

use apogee_protocol::body::*;
use apogee_protocol::json;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Target;

pub const TARGET: Target = Target { name: "json", check, seeds };

fn check(input: &[u8]) {
    let ours = json::decode::<Value>(input);
    if let Ok(standard) = serde_json::from_slice::<Value>(input)
        && !has_reference(input)
    {
        assert_eq!(ours.expect("standard JSON is part of the dialect"), standard);
    }
    // Between them, these have every shape of field that any body has.
    round_trip::<Heartbeat>(input);
    round_trip::<Route>(input);
    round_trip::<Registration>(input);
    round_trip::<ConsumerStatus>(input);
    round_trip::<ConsumeStats>(input);
    round_trip::<LockRequest>(input);
    let acks = round_trip::<BatchAckRequest>(input).unwrap_or_default().acks;
    for ack in &acks {
        let Ok(offsets) = ack.offsets() else { continue };
        assert!([ack.start_offset].into_iter().chain(offsets).is_sorted());
    }
}

fn round_trip<T: DeserializeOwned + Serialize + PartialEq + Debug>(input: &[u8]) -> Option<T> {
    let body = json::decode::<T>(input).ok()?;
    let encoded = json::encode(&body);
    // The dialect has no way to write a map key named `$ref`.
    if !has_reference(&encoded) {
        assert_eq!(json::decode::<T>(&encoded).expect("our own body decodes"), body);
    }
    Some(body)
}

fn has_reference(body: &[u8]) -> bool {
    String::from_utf8_lossy(body).contains("\"$ref\"")
}

fn seeds() -> Vec<Vec<u8>> {
    [
        r#"{"clientID":"c","producerDataSet":null,"consumerDataSet":[{"groupName":"g",
            "consumeType":"CONSUME_POP","messageModel":"BroadCasting","consumeFromWhere":"X",
            "subscriptionDataSet":[{"topic":"t","subString":"a","codeSet":["97"],"subVersion":1}]},
            {"subscriptionDataSet":[{"$ref":"$.consumerDataSet[0].subscriptionDataSet[0]"}]}]}"#,
        r#"{"brokerDatas":[{"brokerAddrs":{0:"h:1", 12:"{1:"},"brokerName":"b"}],
            "queueDatas":[{"perm":6}],"filterServerTable":{"a":["b"]},"orderTopicConf":"b:4"}"#,
        r#"{"topicConfigSerializeWrapper":{"dataVersion":{"counter":1},
            "topicConfigTable":{"t":{"order":true,"attributes":{"+a":"\u00e9\"\\"}}}}}"#,
        r#"{"messageQueueTable":{{"topic":"t}","brokerName":"b","queueId":0}:5},
            "consumerTable":{"c":{{"topic":"t","queueId":1}:-1,{"queueId":2}:0}}}"#,
        r#"{"offsetTable":{{"topic":"t","queueId":0}:{"brokerOffset":9}},"consumeTps":1.5e3}"#,
        r#"{"consumerGroup":"g","clientId":"c","mqSet":[{"topic":"t","queueId":3}]}"#,
        r#"{"brokerName":"b","acks":[{"c":"g","t":"t","r":"0","so":7,"q":1,"b":"BQE="}]}"#,
    ]
    .map(Vec::from)
    .into()
}
