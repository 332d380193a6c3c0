//! A call follows a topic that has moved since the door last looked.

use apogee_client::Client;
use apogee_client::admin::RetirementStage;
use apogee_protocol::body::GroupConfig;
use apogee_server::{Role, Server};

use crate::cluster::pair;
use crate::lite::{ADD, sync};
use crate::rig::*;

/// One for each kind of call, so that none gains from what another has found out.
const TOPICS: [&str; 6] = ["plain", "keyed", "child", "chat", "read", "assigned"];

/// Every topic is on `broker-b` alone, and the other's door knows that.
async fn start() -> (Rig, Rig, Sdk) {
    let (near, far) = pair(|builder| builder).await;
    for topic in TOPICS {
        let is_lite = matches!(topic, "child" | "chat");
        far.put_topic(topic, 2, if is_lite { "+message.type=LITE" } else { "" }).await;
    }
    let attributes = [("+lite.bind.topic".into(), "chat".into())].into();
    for rig in [&near, &far] {
        rig.put_group(GroupConfig { attributes: Clone::clone(&attributes), ..fifo_group() }).await;
    }
    let sdk = near.sdk().await;
    (near, far, sdk)
}

async fn look(sdk: &Sdk) {
    for topic in TOPICS {
        assert_eq!(sdk.route(topic).await.queues[0].broker.name, "broker-b");
    }
}

async fn assert_served(sdk: &Sdk) {
    sdk.send(message("plain", "x")).await;
    sdk.send(edited(message("child", "x"), |it| it.lite_topic = Some("a".into()))).await;
    let keyed = |body| edited(message("keyed", body), |it| it.message_group = Some("a".into()));
    let messages = ["0", "1", "2"].map(keyed).to_vec();
    let sent: SendResponse = sdk.call("SendMessage", SendRequest { messages }).await;
    assert_eq!(sent.status, Status::ok());
    assert_eq!(Vec::from_iter(sent.entries.iter().map(|entry| entry.offset)), [0, 1, 2]);

    sync(&sdk.with("x-mq-client-id", "gateway"), ADD, &["a"]).await;
    let (group, topic) = (named("readers"), named("assigned"));
    let request = AssignmentRequest { topic, group: group.clone(), ..Default::default() };
    assert_eq!(sdk.code("QueryAssignment", request).await, Code::Ok);
    assert!(sdk.receive(ReceiveRequest { group, ..at_once("read") }).await.is_empty());
}

#[tokio::test]
async fn calls_follow_a_broker_to_another_address() {
    let (near, far, sdk) = start().await;
    for topic in ["leased", "timed", "undecided"] {
        far.put_topic(topic, 1, "").await;
    }
    sdk.send(message("leased", "x")).await;
    let leased =
        sdk.receive_one(ReceiveRequest { group: named("payers"), ..at_once("leased") }).await;
    let timer = sdk.send(edited(message("timed", "x"), |it| it.delivery_time = in_an_hour())).await;
    let undecided = sdk.send(half("undecided", "x")).await.transaction_id;
    look(&sdk).await;

    far.server.stop().await.unwrap();
    let back = Server::builder(far.directory.path()).free_ports().role(Role::Broker);
    let back = back.broker_name("broker-b").name_servers(near.server.namesrv_address().to_string());
    let back = back.start().await.unwrap();
    back.ready().await;

    let ack = AckRequest { group: named("payers"), ..ack_of(&leased) };
    assert_eq!(sdk.code("AckMessage", ack).await, Code::Ok);
    let recall = RecallRequest { topic: named("timed"), recall_handle: timer.recall_handle };
    assert_eq!(sdk.code("RecallMessage", recall).await, Code::Ok);
    assert_eq!(sdk.end("undecided", &undecided, Resolution::Commit).await, Code::Ok);
    assert_served(&sdk).await;
}

#[tokio::test]
async fn calls_follow_topics_to_their_heir() {
    for is_stopped in [false, true] {
        let (near, far, sdk) = start().await;
        let client = Client::builder(near.server.namesrv_address().to_string());
        let client = client.connect().await.unwrap();
        let admin = client.admin();
        let stage = async || admin.retirement("broker-b").await.ok().map(|left| left.stage);
        eventually(async || stage().await.is_some()).await;
        look(&sdk).await;

        admin.retire("broker-b").await.unwrap();
        eventually(async || stage().await == Some(RetirementStage::Retired)).await;
        if is_stopped {
            far.server.stop().await.unwrap();
        }

        assert_served(&sdk).await;
    }
}
