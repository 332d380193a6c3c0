//! What single SDKs need of the door when they read children.

use apogee_protocol::body::GroupConfig;

use crate::rig::*;

pub const ADD: i32 = 0;
const REMOVE: i32 = 1;
const LIST: i32 = 2;

async fn start() -> Rig {
    let rig = Rig::start(|it| it).await;
    rig.put_topic("chat", 2, "+message.type=LITE").await;
    let attributes = [("+lite.bind.topic".into(), "chat".into())].into();
    rig.put_group(GroupConfig { attributes, ..fifo_group() }).await;
    rig
}

pub async fn sync(sdk: &Sdk, action: i32, children: &[&str]) {
    let children = children.iter().map(|child| child.to_string()).collect();
    let request = SyncRequest {
        topic: named("chat"),
        group: named(GROUP),
        action,
        children,
        ..Default::default()
    };
    assert_eq!(sdk.code("SyncLiteSubscription", request).await, Code::Ok);
}

#[tokio::test]
async fn go_gets_one_message_of_a_child_at_a_time() {
    let rig = start().await;
    let sdk = rig.sdk().await.with("x-mq-language", "GO");
    for (child, body) in [("a", "a0"), ("a", "a1"), ("b", "b0")] {
        sdk.send(edited(message("chat", body), |it| it.lite_topic = Some(child.into()))).await;
    }
    sync(&sdk, ADD, &["a", "b"]).await;

    let first = sdk.receive(at_once("chat")).await;
    assert_eq!(bodies(&first), ["a0", "b0"]);
    assert_eq!(sdk.acknowledge(&first[0]).await, Code::Ok);
    assert_eq!(bodies(&sdk.receive(at_once("chat")).await), ["a1"]);
}

#[tokio::test]
async fn java_gets_new_assignments_until_it_receives() {
    let rig = start().await;
    let sdk = rig.sdk().await.with("x-mq-language", "JAVA");
    let queues = async || {
        let request =
            AssignmentRequest { topic: named("chat"), group: named(GROUP), ..Default::default() };
        let response: AssignmentResponse = sdk.call("QueryAssignment", request).await;
        Vec::from_iter(response.assignments.iter().map(|it| it.queue.id))
    };

    let (missed, second) = (queues().await, queues().await);
    assert!(second.len() == 8 && second.iter().all(|id| !missed.contains(id)));
    assert!(sdk.receive(at_once("chat")).await.is_empty());
    assert_eq!(queues().await, second);
}

#[tokio::test]
async fn a_list_does_not_undo_the_changes_that_overtook_it() {
    let rig = start().await;
    let sdk = rig.sdk().await;
    for child in ["added", "kept", "removed", "unlisted"] {
        sdk.send(edited(message("chat", child), |it| it.lite_topic = Some(child.into()))).await;
    }
    sync(&sdk, LIST, &["kept", "removed", "unlisted"]).await;

    sync(&sdk, ADD, &["added"]).await;
    sync(&sdk, REMOVE, &["removed"]).await;
    sync(&sdk, LIST, &["kept", "removed"]).await;

    assert_eq!(bodies(&sdk.receive(at_once("chat")).await), ["added", "kept"]);
}

#[tokio::test]
async fn a_message_of_a_child_can_be_forwarded_with_its_properties() {
    let rig = start().await;
    rig.put_topic("audit", 1, "+message.type=NORMAL").await;
    let sdk = rig.sdk().await;
    let mut sent = edited(message("chat", "x"), |it| it.lite_topic = Some("a".into()));
    sent.properties.insert("region".into(), "east".into());
    sdk.send(sent.clone()).await;
    sync(&sdk, ADD, &["a"]).await;

    let properties = sdk.receive_one(at_once("chat")).await.properties;

    assert_eq!(properties, sent.properties);
    sdk.send(Message { properties, ..message("audit", "x") }).await;
}
