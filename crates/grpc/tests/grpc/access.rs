//! Every method, tried by a user with its rights and by each who lacks one.

use apogee_protocol::Command;
use apogee_protocol::access::Credentials;
use apogee_protocol::code::request;
use apogee_protocol::header::PutTopicRequest;
use apogee_server::AuthMode;
use prost::Message as _;

use crate::cluster::pair;
use crate::rig::*;

const USERS: &str = "
accounts:
  - { accessKey: publisher, secretKey: secret-1, topicPerms: [t=PUB] }
  - { accessKey: subscriber, secretKey: secret-1, topicPerms: [t=SUB], groupPerms: [workers=SUB] }
  - { accessKey: topic-only, secretKey: secret-1, topicPerms: [t=SUB] }
  - { accessKey: group-only, secretKey: secret-1, groupPerms: [workers=SUB] }
  - { accessKey: outsider, secretKey: secret-1, topicPerms: [u=PUB|SUB], groupPerms: [others=SUB] }
";

#[tokio::test]
async fn every_method_needs_its_rights() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, USERS).unwrap();
    let (near, far) = pair(|builder| {
        builder.auth(AuthMode::Enforce).admin("admin", "secret-0").acl_file(file.path())
    })
    .await;
    // The topic is on the other broker, where the node's own rights would allow anything.
    let header = PutTopicRequest {
        topic: "t",
        read_queues: 1,
        write_queues: 1,
        permission: 6,
        ..Default::default()
    };
    let mut put = Command::new(request::PUT_TOPIC).with_header(&header);
    Credentials { user: "admin".into(), secret: "secret-0".into() }.sign(&mut put);
    far.classic().await.call(put).await.unwrap();

    let sdk = near.sdk().await;
    let admin = sdk.signed("admin", "secret-0");
    let transaction_id = admin.send(half("t", "half")).await.transaction_id;
    let timer =
        admin.send(edited(message("t", "timer"), |it| it.delivery_time = in_an_hour())).await;
    let mut leased = Vec::new();
    for _ in 0..3 {
        admin.send(message("t", "x")).await;
        leased.push(admin.receive_one(at_once("t")).await);
    }
    let (topic, group) = (|| named("t"), || named(GROUP));
    let telemetry = |settings| {
        TelemetryCommand { settings: Some(settings), ..Default::default() }.encode_to_vec()
    };
    let everybody = ["publisher", "subscriber", "topic-only", "group-only", "outsider"];
    let (publisher, subscriber, members) =
        (&everybody[..1], &everybody[1..2], &["subscriber", "group-only"][..]);
    let table = [
        (
            "QueryRoute",
            RouteRequest { topic: topic(), ..Default::default() }.encode_to_vec(),
            &everybody[..3],
        ),
        (
            "SendMessage",
            SendRequest { messages: vec![message("t", "x")] }.encode_to_vec(),
            publisher,
        ),
        (
            "SendMessage",
            SendRequest { messages: vec![message("t", "x"), message("u", "x")] }.encode_to_vec(),
            &[],
        ),
        (
            "EndTransaction",
            EndTransactionRequest { topic: topic(), transaction_id, resolution: 2, source: 1 }
                .encode_to_vec(),
            publisher,
        ),
        (
            "RecallMessage",
            RecallRequest { topic: topic(), recall_handle: timer.recall_handle }.encode_to_vec(),
            publisher,
        ),
        (
            "QueryAssignment",
            AssignmentRequest { topic: topic(), group: group(), ..Default::default() }
                .encode_to_vec(),
            subscriber,
        ),
        ("ReceiveMessage", at_once("t").encode_to_vec(), subscriber),
        ("AckMessage", ack_of(&leased[0]).encode_to_vec(), subscriber),
        ("ChangeInvisibleDuration", change_of(&leased[1], 60_000).encode_to_vec(), subscriber),
        ("ForwardMessageToDeadLetterQueue", dead_letter_of(&leased[2]).encode_to_vec(), subscriber),
        ("Telemetry", telemetry(producer_of("t")), publisher),
        ("Telemetry", telemetry(consumer_of(GROUP, "t")), subscriber),
        ("Heartbeat", HeartbeatRequest::default().encode_to_vec(), &everybody),
        (
            "Heartbeat",
            HeartbeatRequest { group: Some(group()), client_type: 2 }.encode_to_vec(),
            members,
        ),
        (
            "NotifyClientTermination",
            TerminationRequest { group: Some(group()) }.encode_to_vec(),
            members,
        ),
    ];
    for (method, request, allowed) in table {
        let frame = [&[0][..], &(request.len() as u32).to_be_bytes(), &request].concat();
        for stranger in
            [sdk.clone(), sdk.signed("admin", "wrong"), sdk.signed("nobody", "secret-0")]
        {
            assert_eq!(
                stranger.code_of_bytes(method, frame.clone()).await,
                Code::Unauthorized,
                "{method}"
            );
        }
        for user in everybody {
            let expected = if allowed.contains(&user) { Code::Ok } else { Code::Unauthorized };
            let code = sdk.signed(user, "secret-1").code_of_bytes(method, frame.clone()).await;
            assert_eq!(code, expected, "{method} by {user}");
        }
    }
}
