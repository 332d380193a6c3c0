//! The tables, held against what a running node really serves.

use std::net::SocketAddr;
use std::time::Duration;

use apogee_protocol::access::{Credentials, code};
use apogee_protocol::code::{request, response};
use apogee_protocol::decree::{self, Decree};
use apogee_protocol::{Command, OffsetId};
use apogee_remoting::{Connection, NoService, Reply, Service};
use apogee_server::Server;
use futures_util::future::join_all;
use serde_json::json;
use tokio::sync::mpsc;

use super::{Need, table, users};

const PATIENCE: Duration = Duration::from_secs(60);

/// RocketMQ's codes and Apogee's own lie in these two ranges.
fn all_codes() -> impl Iterator<Item = i32> {
    (0..10_000).chain(200_000..201_000)
}

async fn connect(address: SocketAddr) -> Connection {
    connect_serving(address, NoService).await
}

async fn connect_serving(
    address: SocketAddr,
    service: impl Service + Unpin + 'static,
) -> Connection {
    let connection = Connection::new();
    let stream = apogee_remoting::dial(&address.to_string(), None).await.unwrap();
    tokio::spawn(connection.drive(stream, service, PATIENCE));
    connection
}

async fn call(connection: &Connection, user: Option<&str>, mut request: Command) -> Command {
    if let Some(user) = user {
        Credentials { user: user.into(), secret: "secret".into() }.sign(&mut request);
    }
    connection.call(request, PATIENCE).await.unwrap()
}

fn with_fields(code: i32, fields: &str) -> Command {
    let mut request = Command::new(code);
    for (name, value) in fields.split_whitespace().filter_map(|pair| pair.split_once('=')) {
        request.fields.push(name, value);
    }
    request
}

/// A request that names topic `t`, group `g` and the message at `position` in every way there is.
fn naming_everything(code: i32, position: u64) -> Command {
    let id = OffsetId { store_host: ([127, 0, 0, 1], 1).into(), physical_offset: position };
    let fields = format!(
        "topic=t consumerGroup=g group=g groupName=g producerGroup=p queueId=0 sysFlag=0 flag=0 \
         bornTimestamp=0 queueOffset=0 maxMsgNums=1 commitOffset=0 suspendTimeoutMillis=0 \
         subVersion=0 offset={position} delayLevel=0 msgId={id} tranStateTableOffset=0 \
         commitLogOffset={position} commitOrRollback=0 statsName=TOPIC_PUT_NUMS statsKey=t \
         srcGroup=g destGroup=g parentTopic=t liteTopic=c"
    );
    let ack = json!({ "c": "g", "t": "t", "r": "0", "so": 0, "q": 0, "rq": 0, "pt": 0, "it": 0, "b": "AQ==" });
    if code == decree::code::DECLARE {
        return Command::new(code).with_json(&Decree::GroupDeleted { group: "g".into() });
    }
    with_fields(code, &fields).with_json(&json!({
        "consumerGroup": "g", "groupName": "g", "topic": "t", "acks": [ack],
        "consumerDataSet": [{ "groupName": "g" }],
        "subscriptionSet": [{ "action": "PARTIAL_ADD", "clientId": "c", "group": "g", "topic": "t" }],
        "topicConfigList": [{ "topicName": "t" }], "groupConfigList": [{ "groupName": "g" }],
    }))
}

/// Creates the users `nothing` and `everything`, and a half message of group `p` in topic `t`.
async fn populate(server: &Server) -> (Connection, u64) {
    let broker = connect(server.broker_address()).await;
    let as_admin = async |request| {
        let response = call(&broker, Some("admin"), request).await;
        assert_eq!(response.code, response::SUCCESS, "{}", response.remark);
        response
    };
    for user in ["nothing", "everything"] {
        let create = with_fields(code::CREATE_USER, &format!("username={user}"));
        as_admin(create.with_json(&json!({ "password": "secret" }))).await;
    }
    let entry = json!({ "resource": "*", "actions": ["All"], "decision": "Allow" });
    let allow = with_fields(code::CREATE_ACL, "subject=User:everything");
    as_admin(allow.with_json(&json!({ "policies": [{ "entries": [entry] }] }))).await;
    let mut half = with_fields(request::SEND, "topic=t defaultTopic=TBW102 d=1 e=0 f=4 g=0 h=0");
    half.fields.push("properties", "TRAN_MSG\u{1}true\u{2}PGROUP\u{1}p\u{2}");
    let sent = as_admin(half.with_body("half")).await;
    let position = sent.fields.get("msgId").unwrap().parse::<OffsetId>().unwrap().physical_offset;
    (broker, position)
}

#[tokio::test]
async fn every_code_that_is_served_has_a_row() {
    let directory = tempfile::tempdir().unwrap();
    let server = Server::builder(directory.path()).free_ports().start().await.unwrap();
    // Only a superuser may speak as another broker.
    let on_broker =
        |code| table::broker(code).is_some() || users::serves(code) || code == decree::code::PEER;
    let on_name_server = |code| table::name_server(code).is_some();
    type Test = fn(i32) -> bool;
    let doors: [(_, Test); 2] =
        [(server.broker_address(), on_broker), (server.namesrv_address(), on_name_server)];
    for (address, has_row) in doors {
        let connection = connect(address).await;
        let calls = all_codes().map(|code| call(&connection, None, Command::new(code)));
        let served = all_codes()
            .zip(join_all(calls).await)
            .filter(|(_, response)| response.code != response::NOT_SUPPORTED);
        let (with_row, without): (Vec<_>, Vec<_>) =
            served.map(|(code, _)| code).partition(|code| has_row(*code));
        assert!(
            with_row.len() > 10 && without.is_empty(),
            "add rows to guard/table.rs for {without:?}"
        );
    }
    server.stop().await.unwrap();
}

#[tokio::test]
async fn every_code_needs_a_user_and_its_rights() {
    let directory = tempfile::tempdir().unwrap();
    let server = Server::builder(directory.path()).free_ports().admin("admin", "secret");
    let server = server.start().await.unwrap();
    let (broker, position) = populate(&server).await;
    let name_server = connect(server.namesrv_address()).await;
    let has_row = |code: &i32| table::broker(*code).or(table::name_server(*code)).is_some();
    let codes: Vec<_> =
        all_codes().filter(|code| has_row(code) || users::serves(*code)).chain([9999]).collect();
    // The one who may delete the topic comes last.
    for user in [None, Some("unknown"), Some("nothing"), Some("everything")] {
        for &code in &codes {
            let is_refused = async |connection| {
                let response = call(connection, user, naming_everything(code, position)).await;
                response.code == response::NO_PERMISSION
                    && (user != Some("everything") || response.remark.starts_with("user "))
            };
            let is_due = |needs: Option<&[_]>| match user {
                Some("everything") => needs.is_none(),
                Some("nothing") => !matches!(needs, Some([] | [Need::AnyUser])),
                _ => true,
            };
            assert_eq!(
                is_refused(&broker).await,
                is_due(table::broker(code))
                    && ![request::ROUTE, request::CLUSTER_INFO].contains(&code),
                "{user:?}, code {code}"
            );
            let needs = table::name_server(code);
            let is_due = is_due(needs) && !needs.is_some_and(<[_]>::is_empty);
            assert_eq!(
                is_refused(&name_server).await,
                is_due,
                "{user:?}, name server, code {code}"
            );
        }
    }
    server.stop().await.unwrap();
}

/// Reports its name for each transaction check.
struct Checked(&'static str, mpsc::UnboundedSender<&'static str>);

impl Service for Checked {
    fn request(&mut self, _: Command) -> Reply {
        let _ = self.1.send(self.0);
        Reply::Now(Command::success())
    }
}

#[tokio::test]
async fn joining_a_producer_group_shows_none_of_its_messages() {
    let directory = tempfile::tempdir().unwrap();
    let soon = Duration::from_millis(20);
    let server = Server::builder(directory.path()).free_ports().admin("admin", "secret");
    let server = server.transaction_timeout(soon).transaction_check_interval(soon);
    let server = server.start().await.unwrap();
    populate(&server).await.0.close();
    let (sender, mut checks) = mpsc::unbounded_channel();
    for user in ["nothing", "everything"] {
        let connection =
            connect_serving(server.broker_address(), Checked(user, sender.clone())).await;
        let body = json!({ "clientID": user, "producerDataSet": [{ "groupName": "p" }] });
        let joined =
            call(&connection, Some(user), Command::new(request::HEARTBEAT).with_json(&body));
        assert_eq!(joined.await.code, response::SUCCESS);
    }
    for _ in 0..3 {
        assert_eq!(tokio::time::timeout(PATIENCE, checks.recv()).await, Ok(Some("everything")));
    }
    server.stop().await.unwrap();
}

#[tokio::test]
async fn no_request_of_a_burst_goes_on_the_rights_or_the_signature_of_another() {
    let directory = tempfile::tempdir().unwrap();
    let server = Server::builder(directory.path()).free_ports().admin("admin", "secret");
    let server = server.start().await.unwrap();
    let (broker, _) = populate(&server).await;
    let entry = |name| json!({ "resource": name, "actions": ["Pub", "Sub"], "decision": "Allow" });
    let allow = with_fields(code::CREATE_ACL, "subject=User:nothing")
        .with_json(&json!({ "policies": [{ "entries": [entry("Topic:t"), entry("Group:g")] }] }));
    assert_eq!(call(&broker, Some("admin"), allow).await.code, response::SUCCESS);

    let mut offsets = Vec::new();
    for code in [request::SEND, request::ACK] {
        let start = |number: usize| {
            let (user, secret, topic, is_allowed) = match number % 200 {
                70 => ("nothing", "wrong", "t", false),
                110 => ("nothing", "secret", "other", false),
                150 => ("unknown", "secret", "t", false),
                190 => ("everything", "secret", "t", true),
                _ => ("nothing", "secret", "t", true),
            };
            let fields = format!(
                "topic={topic} defaultTopic=TBW102 d=1 queueId=0 f=0 g=0 h=0 consumerGroup=g offset=0"
            );
            let mut request = with_fields(code, &fields).with_body("body");
            request.fields.push("extraInfo", "0 0 0 0 0 broker-a 0 0");
            Credentials { user: user.into(), secret: secret.into() }.sign(&mut request);
            (number, is_allowed, broker.start(request).unwrap())
        };
        for (number, is_allowed, pending) in Vec::from_iter((0..600).map(start)) {
            let answer = pending.await.unwrap();
            assert_eq!(answer.code != response::NO_PERMISSION, is_allowed, "{code}, {number}");
            offsets.extend(answer.fields.get("queueOffset").map(|it| it.parse::<u64>().unwrap()));
        }
        // Two acknowledgements make a burst only if the first succeeds.
        let pop = "topic=t consumerGroup=g queueId=0 maxMsgNums=1 invisibleTime=60000 pollTime=0 \
                   bornTime=0 initMode=0";
        let popped = call(&broker, Some("nothing"), with_fields(request::POP, pop)).await;
        let time = popped.fields.get("popTime").unwrap();
        let mut ack = with_fields(request::ACK, "topic=t consumerGroup=g queueId=0 offset=0");
        ack.fields.push("extraInfo", &format!("0 {time} 60000 0 0 broker-a 0 0"));
        assert_eq!(call(&broker, Some("nothing"), ack).await.code, response::SUCCESS);
    }
    assert_eq!(offsets, Vec::from_iter(0..591));
    server.stop().await.unwrap();
}
