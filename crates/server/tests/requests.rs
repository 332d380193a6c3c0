//! Requests of tools and proxies, and what a consumer finds on a message.
#![cfg(test)]

use std::time::Duration;

use apogee_protocol::body::*;
use apogee_protocol::code::request::*;
use apogee_protocol::code::response;
use apogee_protocol::insight::Finding;
use apogee_protocol::insight::code::FINDINGS;
use apogee_protocol::{Command, Language, OffsetId, Record};
use apogee_remoting::{Connection, Reply, Service};
use apogee_server::{Builder, Role, Server};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::sync::mpsc;

const PATIENCE: Duration = Duration::from_secs(60);
const SOON: Duration = Duration::from_millis(20);
const QUEUES: &str = "readQueueNums=1 writeQueueNums=1 perm=6";

/// A connection, and the requests that the node has sent on it.
struct Peer(Connection, mpsc::UnboundedReceiver<Command>);

struct Inbox(mpsc::UnboundedSender<Command>);

impl Service for Inbox {
    fn request(&mut self, request: Command) -> Reply {
        let _ = self.0.send(request);
        Reply::Now(Command::success())
    }
}

/// In a value, `:` and `;` stand for the separators of properties.
fn request(code: i32, fields: &str) -> Command {
    let mut request = Command::new(code);
    for (name, value) in fields.split_whitespace().filter_map(|field| field.split_once('=')) {
        request.fields.push(name, &value.replace(':', "\u{1}").replace(';', "\u{2}"));
    }
    request
}

impl Peer {
    async fn of(address: std::net::SocketAddr) -> Self {
        let (connection, (sender, inbox)) = (Connection::new(), mpsc::unbounded_channel());
        tokio::spawn(connection.drive(
            TcpStream::connect(address).await.unwrap(),
            Inbox(sender),
            PATIENCE,
        ));
        Self(connection, inbox)
    }

    async fn call(&self, request: Command) -> Command {
        self.0.call(request, PATIENCE).await.unwrap()
    }

    async fn ok(&self, code: i32, fields: &str) -> Command {
        let answer = self.call(request(code, fields)).await;
        assert_eq!(answer.code, response::SUCCESS, "{code}: {}", answer.remark);
        answer
    }

    async fn send(&self, fields: &str) -> Command {
        self.call(request(SEND, &format!("a=p b=t e=0 f=0 g=0 h=0 {fields}")).with_body("body"))
            .await
    }

    async fn pull(&self, topic: &str, offset: u64) -> Command {
        let fixed = "consumerGroup=g queueId=0 maxMsgNums=1 sysFlag=6 commitOffset=0 subVersion=0";
        let fields =
            format!("{fixed} suspendTimeoutMillis=50000 topic={topic} queueOffset={offset}");
        self.call(request(PULL, &fields)).await
    }

    /// Answers the next transaction check.
    async fn decide(&mut self, decision: i32) {
        let check = tokio::time::timeout(PATIENCE, self.1.recv()).await.unwrap().unwrap();
        let mut answer = request(END_TRANSACTION, "producerGroup=p fromTransactionCheck=true");
        check.fields.iter().for_each(|(name, value)| answer.fields.push(name, value));
        answer.fields.push("commitOrRollback", &decision.to_string());
        self.call(answer).await;
    }
}

async fn start(settings: impl Fn(Builder) -> Builder) -> (TempDir, Server, Peer) {
    let directory = tempfile::tempdir().unwrap();
    let server = settings(Server::builder(directory.path()).free_ports()).start().await.unwrap();
    let peer = Peer::of(server.broker_address()).await;
    peer.ok(PUT_TOPIC, &format!("topic=t {QUEUES}")).await;
    (directory, server, peer)
}

fn properties<const N: usize>(pulled: &Command, names: [&str; N]) -> [String; N] {
    let record = Record::decode(&mut &pulled.body[..]).unwrap();
    names.map(|name| record.properties.get(name).unwrap_or("none").into())
}

#[tokio::test]
async fn a_delay_and_a_commit_leave_their_marks_and_a_forwarded_commit_is_no_transaction() {
    let (_directory, _server, mut peer) =
        start(|it| it.delay_levels([SOON]).transaction_timeout(SOON)).await;
    peer.send("i=DELAY:1").await;
    let marks = properties(&peer.pull("t", 0).await, ["DELAY", "REAL_TOPIC", "REAL_QID"]);
    assert_eq!(marks, ["1", "t", "0"]);
    peer.send("i=TRAN_MSG:true;PGROUP:p;UNIQ_KEY:key").await;
    peer.decide(8).await;
    assert_eq!(
        properties(&peer.pull("t", 1).await, ["TRAN_MSG", "__transactionId__"]),
        ["true", "key"]
    );
    peer.send("a=bridge i=TRAN_MSG:true;PGROUP:p;__transactionId__:key").await;
    assert_eq!(peer.ok(MAX_OFFSET, "topic=t queueId=0").await.fields.get("offset"), Some("3"));
}

#[tokio::test]
async fn checks_go_to_a_connection_that_sent_a_heartbeat() {
    let (_directory, server, mut listener) =
        start(|it| it.transaction_timeout(SOON).transaction_check_interval(PATIENCE * 2)).await;
    let heartbeat = r#"{"clientID":"proxy","producerDataSet":[{"groupName":"p"}]}"#;
    listener.call(Command::new(HEARTBEAT).with_body(heartbeat)).await;
    let sender = Peer::of(server.broker_address()).await;
    for offset in 0..20 {
        sender.send("i=TRAN_MSG:true;PGROUP:p").await;
        listener.decide(8).await;
        assert_eq!(sender.pull("t", offset).await.code, response::SUCCESS);
    }
}

#[tokio::test]
async fn a_parked_transaction_is_checked_again_on_request() {
    let quick = |it: Builder| it.transaction_timeout(SOON).transaction_check_interval(SOON * 10);
    let (_directory, server, mut peer) = start(|it| quick(it).transaction_check_limit(1)).await;
    peer.send("i=TRAN_MSG:true;PGROUP:p").await;
    peer.decide(0).await;
    let parked = loop {
        match peer.pull("TRANS_CHECK_MAX_TIME_TOPIC", 0).await {
            missing if missing.code == response::TOPIC_NOT_EXIST => tokio::time::sleep(SOON).await,
            parked => break parked,
        }
    };
    let physical_offset = Record::decode(&mut &parked.body[..]).unwrap().physical_offset;
    while peer.1.try_recv().is_ok() {}
    let id = OffsetId { store_host: server.broker_address(), physical_offset };
    peer.ok(RESUME_CHECKS, &format!("msgId={id}")).await;
    peer.decide(8).await;
    assert_eq!(peer.pull("t", 0).await.code, response::SUCCESS);
}

#[tokio::test]
async fn offsets_are_listed_cloned_peeked_at_and_moved_forward_only_by_force() {
    let (_directory, _server, peer) = start(|it| it).await;
    for key in ["first", "second", "third"] {
        peer.send(&format!("i=KEYS:{key}")).await;
    }
    peer.ok(UPDATE_CONSUMER_OFFSET, "consumerGroup=g topic=t queueId=0 commitOffset=1").await;
    peer.ok(CLONE_OFFSETS, "srcGroup=g destGroup=twin").await;
    let peeked = peer.ok(PEEK, "consumerGroup=g topic=t queueId=-1 maxMsgNums=1").await;
    assert_eq!(properties(&peeked, ["KEYS"]), ["second"]);
    assert_eq!(peeked.fields.get("restNum"), Some("1"));
    for (force, offset) in [(false, 1), (true, 3)] {
        peer.ok(RESET_OFFSET, &format!("group=g topic=t timestamp=-1 isForce={force}")).await;
        let AllOffsets { offset_table } = peer.ok(ALL_CONSUMER_OFFSETS, "").await.json().unwrap();
        assert_eq!((offset_table["t@g"][&0], offset_table["t@twin"][&0]), (offset, 1));
    }
}

#[tokio::test]
async fn a_ban_outlasts_changes_and_what_would_have_no_effect_is_refused() {
    let (_directory, _server, peer) = start(|it| it).await;
    let GroupTable { subscription_group_table, .. } =
        peer.ok(ALL_GROUP_CONFIGS, "").await.json().unwrap();
    assert!(!subscription_group_table.is_empty(), "the dashboard needs a group");
    peer.send("").await;
    peer.ok(GROUP_BAN, "group=g topic=t readable=false").await;
    for (attribute, code) in [
        (r#""+priority.factor":"50","+canary.property":"env","-old":"""#, response::SUCCESS),
        (r#""+priority.factor":"101""#, response::INVALID_PARAMETER),
        (r#""+nonsense":"1""#, response::INVALID_PARAMETER),
    ] {
        let body = format!(r#"{{"groupName":"g","attributes":{{{attribute}}}}}"#);
        assert_eq!(peer.call(Command::new(PUT_GROUP).with_body(body)).await.code, code);
    }
    assert_eq!(peer.pull("t", 0).await.code, response::NO_PERMISSION);
    peer.ok(GROUP_BAN, "group=g topic=t readable=true").await;
    assert_eq!(peer.pull("t", 0).await.code, response::SUCCESS);
}

#[tokio::test]
async fn a_field_that_is_not_obeyed_is_refused() {
    let (_directory, _server, peer) = start(|it| it).await;
    assert_eq!(peer.pull("t requestSource=1", 0).await.code, response::NOT_SUPPORTED);
}

#[tokio::test]
async fn a_child_and_a_light_queue_are_read_by_their_names() {
    let (_directory, _server, peer) = start(|it| it).await;
    for properties in ["i=INNER_MULTI_DISPATCH:%LMQ%a.b,%LMQ%c", "i=__LITE_TOPIC:child"] {
        assert_eq!(peer.send(properties).await.code, response::SUCCESS);
    }
    for (name, offset) in [("t liteTopic=child", 1), ("%LMQ%$t$child", 1), ("%LMQ%a.b", 0)] {
        let pulled = peer.pull(name, 0).await;
        let mut body = &pulled.body[..];
        let record = apogee_protocol::Record::decode(&mut body).unwrap();
        assert_eq!((record.topic, record.queue_offset, record.system_flag), ("t", offset, 0));
        assert_eq!((pulled.fields.get("nextBeginOffset"), body.len()), (Some("1"), 0));
    }
    assert_eq!(peer.pull("t liteTopic=other", 0).await.code, response::PULL_NOT_FOUND);
    let end = peer.ok(MAX_OFFSET, "topic=%LMQ%c queueId=0").await;
    assert_eq!(end.fields.get("offset"), Some("1"));
}

#[tokio::test]
async fn a_name_server_without_a_broker_reports_what_it_did_not_understand() {
    let directory = tempfile::tempdir().unwrap();
    let server = Server::builder(directory.path()).role(Role::NameServer);
    let server = server.free_ports().start().await.unwrap();
    let peer = Peer::of(server.namesrv_address()).await;
    assert_eq!(peer.call(Command::new(9999)).await.code, response::NOT_SUPPORTED);
    let findings: Vec<Finding> = peer.ok(FINDINGS, "").await.json().unwrap();
    assert_eq!(Vec::from_iter(findings.iter().map(|it| &*it.kind)), ["unsupported_request"]);
}

#[tokio::test]
async fn a_static_topic_takes_only_its_own_queues_and_never_moves_one() {
    let (directory, server, peer) = start(|it| it).await;
    let put = async |total_queues, hosted: &[u32], r#gen| {
        let stays =
            hosted.iter().map(|queue| (*queue, vec![QueueStay { r#gen, ..Default::default() }]));
        let (bname, scope, hosted_queues) =
            ("broker-a".into(), "__global__".into(), stays.collect());
        let mapping =
            QueueMapping { bname, scope, total_queues, hosted_queues, ..Default::default() };
        peer.call(request(PUT_STATIC_TOPIC, &format!("topic=s {QUEUES}")).with_json(&mapping))
            .await
            .code
    };
    assert_eq!([put(2, &[1], 0).await, put(4, &[1, 3], 0).await], [response::SUCCESS; 2]);
    assert_eq!([put(4, &[1], 0).await, put(4, &[1, 3], 1).await], [response::NOT_SUPPORTED; 2]);
    let resize = peer.call(request(PUT_TOPIC, &format!("topic=s {QUEUES}"))).await;
    assert_eq!(resize.code, response::INVALID_PARAMETER);
    server.stop().await.unwrap();

    let server = Server::builder(directory.path()).free_ports().start().await.unwrap();
    let route: Route =
        Peer::of(server.namesrv_address()).await.ok(ROUTE, "topic=s").await.json().unwrap();
    let mapping = &route.topic_queue_mapping_by_broker["broker-a"];
    assert_eq!((mapping.total_queues, &mapping.curr_id_map), (4, &[(1, 1), (3, 3)].into()));
    let peer = Peer::of(server.broker_address()).await;
    assert_eq!(peer.send("b=s e=2").await.code, response::NOT_LEADER_FOR_QUEUE);
    for _ in 0..4 {
        assert!(matches!(peer.send("b=s e=-1").await.fields.get("queueId"), Some("1" | "3")));
    }
}

#[tokio::test]
async fn nothing_of_level_2_is_logged_while_the_format_is_held() {
    let (_directory, _server, peer) = start(|it| it.hold_format(true)).await;
    let static_topic = request(PUT_STATIC_TOPIC, &format!("topic=s {QUEUES}")).with_body("{}");
    for request in [static_topic, request(GROUP_BAN, "group=g topic=t readable=false")] {
        assert!(peer.call(request).await.remark.contains("needs format level 2"));
    }
}

#[tokio::test]
async fn the_cpp_client_gets_its_batch_unpacked_and_gets_past_a_reset() {
    let (_directory, server, peer) = start(|it| it).await;
    let item = [&[0, 0, 0, 23][..], &[0; 12], &[0, 0, 0, 1, b'x', 0, 0]].concat();
    peer.call(request(SEND, "topic=t e=0 f=0 g=0 h=0 batch=1").with_body(item.repeat(2))).await;
    peer.ok(UPDATE_CONSUMER_OFFSET, "consumerGroup=g topic=t queueId=0 commitOffset=2").await;
    peer.ok(RESET_OFFSET, "group=g topic=t timestamp=0 isForce=true").await;
    let consumer = Peer::of(server.broker_address()).await;
    let fixed =
        "consumerGroup=g topic=t queueId=0 maxMsgNums=9 sysFlag=5 commitOffset=2 subVersion=0";
    for (offset, code, next) in [(2, response::PULL_OFFSET_MOVED, "0"), (0, response::SUCCESS, "2")]
    {
        let pull = request(PULL, &format!("{fixed} suspendTimeoutMillis=0 queueOffset={offset}"));
        let answer = consumer.call(Command { language: Language::CPP, ..pull }).await;
        assert_eq!((answer.code, answer.fields.get("nextBeginOffset")), (code, Some(next)));
    }
}

#[tokio::test]
async fn the_metrics_count_each_send_of_a_burst_and_each_refusal_among_them() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let (_directory, server, peer) = start(|it| it).await;
    let fields =
        |number| format!("a=p b={} e=0 f=0 g=0 h=0", if number % 40 == 39 { "none" } else { "t" });
    let sends =
        (0..200).map(|number| peer.0.start(request(SEND, &fields(number)).with_body("body")));
    for pending in Vec::from_iter(sends) {
        pending.unwrap().await.unwrap();
    }
    let (mut http, mut page) =
        (TcpStream::connect(server.http_address()).await.unwrap(), String::new());
    http.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").await.unwrap();
    http.read_to_string(&mut page).await.unwrap();
    let counts =
        page.lines().filter(|it| it.starts_with("rocketmq_rpc_latency_milliseconds_count"));
    let count = |response| counts.clone().find(|it| it.contains(response))?.rsplit(' ').next();
    let responses = ["response_code=\"success\"", "response_code=\"topic_not_exist\""];
    assert_eq!(responses.map(count), [Some("195"), Some("5")], "{page}");
}
