//! Requests that a service takes together.

use std::sync::Arc;
use std::time::Duration;

use apogee_protocol::{Command, Encoding, frame};
use apogee_remoting::{Answers, Closed, Connection, Promise, Reply, Service, Taken};
use bytes::BytesMut;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

const IDLE: Duration = Duration::from_secs(120);
const STORED: i32 = 1;
const LOST: i32 = 2;
const ALONE: i32 = 3;
const REFUSED: i32 = 4;

/// Takes bursts up to a request with a body, which it refuses. It notes all that it is offered.
#[derive(Clone, Default)]
struct Store(Arc<Mutex<Vec<usize>>>);

impl Service for Store {
    fn request(&mut self, _: Command) -> Reply {
        Reply::Now(Command::new(ALONE))
    }

    fn burst(&mut self, requests: &[Command]) -> Taken {
        let (code, mut answers) = (requests[0].code, Answers::with_capacity(0));
        assert!(requests.iter().all(|request| request.code == code));
        if code == ALONE {
            return Taken::default();
        }
        self.0.lock().push(requests.len());
        requests.iter().take_while(|it| it.body.is_empty()).for_each(|it| answers.push(it, &()));
        let reply = requests.get(answers.count()).map(|_| Reply::Now(Command::new(REFUSED)));
        let outcome = if code == LOST { Err(Command::new(LOST).into()) } else { Ok(()) };
        let outcome = tokio::time::sleep(Duration::from_millis(1)).map(|()| outcome).boxed();
        Taken { promise: Some(Promise { answers, outcome }), reply }
    }
}

/// Returns the answers by opaque, the sizes of the bursts, and how the connection ended.
async fn exchange(requests: &[Command], tail: &[u8]) -> (Vec<Command>, Vec<usize>, Closed) {
    let (mut bytes, store) = (Vec::new(), Store::default());
    for (opaque, request) in (0..).zip(requests) {
        frame::encode(&Command { opaque, ..request.clone() }, &mut bytes);
    }
    let (mut peer, stream) = duplex(1 << 20);
    peer.write_all(&[&bytes, tail].concat()).await.unwrap();
    let closed = Connection::new().drive(stream, store.clone(), IDLE).await;
    let mut input = BytesMut::new();
    while peer.read_buf(&mut input).await.unwrap() > 0 {}
    let mut answers = Vec::from_iter(std::iter::from_fn(|| frame::decode(&mut input).unwrap()));
    answers.sort_by_key(|answer| answer.opaque);
    (answers, store.0.lock().clone(), closed)
}

#[tokio::test(start_paused = true)]
async fn each_request_gets_its_own_answer_once_however_they_are_grouped() {
    let (mut requests, mut expected) = (Vec::new(), Vec::new());
    for opaque in 0..3000 {
        let code = [STORED, LOST, ALONE, STORED][opaque as usize / 170 % 4];
        let (mut request, mut answer) = (Command::new(code), if code == STORED { 0 } else { code });
        if opaque % 97 == 0 && code != ALONE {
            (request.body, answer) = ("no".into(), REFUSED);
        }
        request.encoding = if opaque % 3 == 0 { Encoding::Binary } else { Encoding::Json };
        match opaque % 11 {
            0 => request.mark_oneway(),
            _ => expected.push((opaque, answer, request.encoding, true)),
        }
        requests.push(request);
    }
    let (answers, bursts, _) = exchange(&requests, &[]).await;
    let found = answers.iter().map(|it| (it.opaque, it.code, it.encoding, it.is_response()));
    assert_eq!(Vec::from_iter(found), expected);
    assert!(bursts.len() < 400, "{bursts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_service_that_takes_few_is_offered_few() {
    let refused = Command::new(STORED).with_body("no");
    let requests = [vec![Command::new(STORED); 500], vec![refused; 500]].concat();
    let (answers, bursts, _) = exchange(&requests, &[]).await;
    assert_eq!((answers.len(), bursts.iter().max()), (1000, Some(&64)));
    assert!(bursts.iter().sum::<usize>() < 1000 + 2 * 64);
}

#[tokio::test(start_paused = true)]
async fn what_came_before_a_bad_frame_is_handled() {
    let (_, bursts, closed) = exchange(&vec![Command::new(STORED); 20], &[0xFF; 8]).await;
    assert_eq!(bursts.iter().sum::<usize>(), 20);
    assert!(matches!(closed, Closed::Protocol(_)));
}
