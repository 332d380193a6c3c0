//! What an operator and a misbehaving peer see of a node. Stock clients have their own suites.
#![cfg(test)]

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use apogee_protocol::body::Route;
use apogee_protocol::code::{request, response};
use apogee_protocol::header::*;
use apogee_protocol::{Command, OffsetId, frame};
use apogee_remoting::{Connection, NoService};
use apogee_server::{Builder, ErrorKind, Role, Server};
use tempfile::{TempDir, tempdir};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const PATIENCE: Duration = Duration::from_secs(60);

fn builder(directory: &TempDir) -> Builder {
    Server::builder(directory.path()).free_ports()
}

async fn connect(address: SocketAddr) -> Connection {
    let connection = Connection::new();
    tokio::spawn(connection.drive(TcpStream::connect(address).await.unwrap(), NoService, PATIENCE));
    connection
}

async fn call(address: SocketAddr, request: Command) -> Command {
    connect(address).await.call(request, PATIENCE).await.unwrap()
}

fn send(topic: &str, body_bytes: usize) -> Command {
    let header = SendRequest {
        topic,
        default_topic: Some("TBW102"),
        default_queue_count: Some(1),
        ..Default::default()
    };
    Command::new(request::SEND_COMPACT).with_header(&header).with_body(vec![7; body_bytes])
}

async fn brokers_of(name_server: SocketAddr, topic: &str) -> Vec<String> {
    let reply =
        call(name_server, Command::new(request::ROUTE).with_header(&TopicRequest { topic })).await;
    let route: Route = if reply.code == response::TOPIC_NOT_EXIST {
        Route::default()
    } else {
        reply.json().unwrap()
    };
    route.broker_datas.into_iter().flat_map(|broker| broker.broker_addrs.into_values()).collect()
}

#[tokio::test]
async fn bad_bytes_end_only_their_own_connection() {
    let directory = tempdir().unwrap();
    let server = builder(&directory).start().await.unwrap();
    let bystander = connect(server.broker_address()).await;
    let inputs: [&[u8]; 4] = [
        b"GET / HTTP/1.1\r\n\r\n",
        &[0, 0, 0, 6, 0, 0, 0, 2, b'{', b'x'],
        &[0, 0, 0, 5, 1, 0, 0, 1, 9],
        &[0x7F; 4],
    ];
    for address in [server.broker_address(), server.namesrv_address()] {
        for input in inputs {
            let mut stream = TcpStream::connect(address).await.unwrap();
            stream.write_all(input).await.unwrap();
            assert_eq!(stream.read(&mut [0]).await.unwrap_or(0), 0);
        }
    }
    let mut truncated = Vec::new();
    frame::encode(&send("t", 100), &mut truncated);
    truncated.pop();
    TcpStream::connect(server.broker_address()).await.unwrap().write_all(&truncated).await.unwrap();

    let reply = bystander.call(send("t", 1), PATIENCE).await.unwrap();
    assert_eq!(reply.header::<SendResponse>().unwrap().queue_offset, 0);
}

#[tokio::test]
async fn bad_requests_get_their_code_and_their_cause() {
    let directory = tempdir().unwrap();
    let server = builder(&directory).max_message_size(1000).start().await.unwrap();
    for (request, code, cause) in [
        (send("a.b", 1), response::INVALID_PARAMETER, "\"a.b\" is illegal"),
        (send("t", 0), response::MESSAGE_ILLEGAL, "0 bytes"),
        (send("t", 1001), response::MESSAGE_ILLEGAL, "1 to 1000"),
        (send("SCHEDULE_TOPIC_XXXX", 1), response::NO_PERMISSION, "reserved"),
        (Command::new(request::PULL), response::SYSTEM_ERROR, "`group` is missing"),
        (Command::new(request::HEARTBEAT).with_body("{"), response::SYSTEM_ERROR, "invalid JSON"),
        (Command::new(8888), response::NOT_SUPPORTED, "8888"),
    ] {
        let reply = call(server.broker_address(), request).await;
        assert!(reply.code == code && reply.remark.contains(cause), "{reply:?}");
    }
    assert!(brokers_of(server.namesrv_address(), "t").await.is_empty());
}

#[tokio::test]
async fn every_request_code_survives_hostile_numbers() {
    let directory = tempdir().unwrap();
    let server = builder(&directory).start().await.unwrap();
    let texts = [
        "topic",
        "b",
        "consumerGroup",
        "group",
        "groupName",
        "producerGroup",
        "key",
        "brokerName",
        "namespace",
    ];
    let numbers = [
        "queueId",
        "queueOffset",
        "offset",
        "maxMsgNums",
        "maxNum",
        "sysFlag",
        "commitOffset",
        "subVersion",
        "timestamp",
        "beginTimestamp",
        "endTimestamp",
        "delayLevel",
        "maxReconsumeTimes",
        "reconsumeTimes",
        "bornTimestamp",
        "bornTime",
        "flag",
        "invisibleTime",
        "initMode",
        "commitLogOffset",
        "tranStateTableOffset",
        "commitOrRollback",
        "maxMsgBytes",
    ];
    let extremes = [0, 0, 0, 1, 4, -1, i32::MAX.into(), i32::MIN.into(), i64::MAX, i64::MIN];
    let mut random = fastrand::Rng::with_seed(1);
    let broker = connect(server.broker_address()).await;
    assert_eq!(broker.call(send("t", 1), PATIENCE).await.unwrap().code, response::SUCCESS);
    for code in (0..410).chain(200_050..200_056).filter(|code| *code != request::DELETE_TOPIC) {
        for _ in 0..100 {
            let mut request = Command::new(code).with_body("{}");
            let fixed = [
                ("suspendTimeoutMillis", "0"),
                ("pollTime", "0"),
                ("extraInfo", "0 1 1 0 0 b 0 0"),
            ];
            fixed
                .into_iter()
                .chain(texts.map(|name| (name, "t")))
                .for_each(|(name, value)| request.fields.push(name, value));
            for name in numbers {
                let extreme = if random.u8(..5) == 0 {
                    extremes[random.usize(..extremes.len())]
                } else {
                    (name == "maxMsgNums").into()
                };
                request.fields.push(name, &extreme.to_string());
            }
            // A panic in a handler would end the connection.
            if broker.call(request, PATIENCE).await.unwrap().code == response::NOT_SUPPORTED {
                break;
            }
        }
    }
    server.stop().await.unwrap();
}

#[tokio::test]
async fn a_start_that_fails_names_cause_and_remedy() {
    let (directory, other) = (tempdir().unwrap(), tempdir().unwrap());
    let server = builder(&directory).start().await.unwrap();
    std::fs::write(other.path().join("file"), "").unwrap();
    for (builder, kind, remedy) in [
        (
            builder(&other).namesrv_port(server.namesrv_address().port()),
            ErrorKind::Listen,
            "choose another port",
        ),
        (builder(&directory), ErrorKind::Storage, "choose another data directory"),
        (
            Server::builder(other.path().join("file")).free_ports(),
            ErrorKind::Storage,
            "must be writable",
        ),
        (builder(&other).bind(Ipv4Addr::UNSPECIFIED.into()), ErrorKind::Settings, "--insecure"),
        (builder(&other).role(Role::Broker), ErrorKind::Settings, "--namesrv"),
        (builder(&other).name_servers("a:1,b:2"), ErrorKind::Settings, "separate several with ';'"),
    ] {
        let error = builder.start().await.err().unwrap();
        assert!(
            error.kind() == kind
                && error.to_string().contains(remedy)
                && !error.to_string().contains('\n'),
            "{error}"
        );
    }
}

#[tokio::test]
async fn routes_and_ids_carry_the_advertised_address() {
    let directory = tempdir().unwrap();
    let server = builder(&directory).advertise("127.0.0.9:1234").start().await.unwrap();
    let reply = call(server.broker_address(), send("t", 1)).await;
    let id: OffsetId = reply.header::<SendResponse>().unwrap().offset_ids.parse().unwrap();
    assert_eq!(id.store_host.to_string(), "127.0.0.9:1234");
    assert_eq!(brokers_of(server.namesrv_address(), "t").await, ["127.0.0.9:1234"]);
}

#[tokio::test]
async fn a_topic_that_the_broker_still_has_gets_its_route_back() {
    let directory = tempdir().unwrap();
    let server = builder(&directory).start().await.unwrap();
    call(server.broker_address(), send("t", 1)).await;
    let delete = DeleteRouteRequest { topic: "t", cluster: None };
    call(server.namesrv_address(), Command::new(request::DELETE_ROUTE).with_header(&delete)).await;
    let returned = async {
        while brokers_of(server.namesrv_address(), "t").await.is_empty() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    assert!(tokio::time::timeout(PATIENCE, returned).await.is_ok());
}

#[tokio::test]
async fn a_stop_answers_what_is_in_flight_and_frees_everything() {
    let directory = tempdir().unwrap();
    let server = builder(&directory).start().await.unwrap();
    let broker = connect(server.broker_address()).await;
    broker.call(send("t", 1), PATIENCE).await.unwrap();
    let system_flag = pull_flag::MAY_HOLD | pull_flag::INLINE_SUBSCRIPTION;
    let pull = PullRequest {
        group: "g",
        topic: "TBW102",
        max_count: 1,
        system_flag,
        hold_millis: 90_000,
        ..Default::default()
    };
    let held = broker.start(Command::new(request::PULL).with_header(&pull)).unwrap();
    let sends: Vec<_> = (0..20).map(|_| broker.start(send("t", 10)).unwrap()).collect();
    // This reply needs no write, so it shows that the requests before it have been read.
    broker.call(Command::new(25), PATIENCE).await.unwrap();
    server.stop().await.unwrap();

    assert_eq!(held.await.unwrap().code, response::SERVICE_NOT_AVAILABLE);
    for reply in sends {
        assert_eq!(reply.await.unwrap().code, response::SUCCESS);
    }
    let again = builder(&directory).start().await.unwrap();
    assert_eq!(
        call(again.broker_address(), send("t", 1))
            .await
            .header::<SendResponse>()
            .unwrap()
            .queue_offset,
        21
    );
}
