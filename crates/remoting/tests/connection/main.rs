#![cfg(test)]

mod bursts;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use apogee_protocol::{Command, frame};
use apogee_remoting::{CallError, Closed, Connection, NoService, Reply, Service};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::io::{AsyncWriteExt, duplex};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

const IDLE: Duration = Duration::from_secs(120);
const PATIENCE: Duration = Duration::from_secs(60);

/// Echoes the body after as many milliseconds as the code says; in order if that is negative.
#[derive(Clone, Default)]
struct Echo(Arc<AtomicUsize>);

impl Service for Echo {
    fn request(&mut self, request: Command) -> Reply {
        self.0.fetch_add(1, Ordering::Relaxed);
        let response = Command::success().with_body(request.body);
        let delay = sleep(Duration::from_millis(request.code.unsigned_abs().into()));
        match request.code {
            0 => Reply::Now(response),
            ..0 => Reply::InOrder(delay.map(|()| response).boxed()),
            _ => Reply::Later(delay.map(|()| response).boxed()),
        }
    }
}

fn pair(
    near: impl Service + Unpin + 'static,
    far: Echo,
) -> (Connection, Connection, JoinHandle<Closed>) {
    let (near_stream, far_stream) = duplex(4096);
    let (near_end, far_end) = (Connection::new(), Connection::new());
    tokio::spawn(near_end.drive(near_stream, near, 2 * IDLE));
    let far_driver = tokio::spawn(far_end.drive(far_stream, far, IDLE));
    (near_end, far_end, far_driver)
}

#[tokio::test(start_paused = true)]
async fn both_ends_keep_many_requests_in_flight() {
    let (near, far, _) = pair(Echo::default(), Echo::default());
    let calls = (0..400).map(|number: i32| {
        let end = if number % 2 == 0 { &near } else { &far };
        let body = vec![number as u8; number as usize * 37 % 9000];
        let request = Command::new(number % 7 - 3).with_body(body.clone());
        async move { assert_eq!(end.call(request, PATIENCE).await.unwrap().body, body) }
    });
    join_all(calls).await;
}

#[tokio::test(start_paused = true)]
async fn a_sender_far_ahead_of_the_socket_still_reads_its_responses() {
    let (near, _, _) = pair(NoService, Echo::default());
    let calls = (0..64).map(|_| near.call(Command::new(0).with_body(vec![7; 200_000]), PATIENCE));
    assert!(join_all(calls).await.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_slow_reply_holds_up_no_other() {
    let (near, _, _) = pair(NoService, Echo::default());
    let slow = near.start(Command::new(50_000)).unwrap();
    let start = Instant::now();
    near.call(Command::new(-1), PATIENCE).await.unwrap();
    assert!(start.elapsed() < Duration::from_secs(1));
    assert!(slow.await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn errors_say_whether_the_request_may_have_arrived() {
    let (near, far, _) = pair(NoService, Echo::default());
    assert_eq!(near.call(Command::new(70_000), PATIENCE).await, Err(CallError::TimedOut));
    let pending = near.start(Command::new(1000)).unwrap();
    far.close();
    assert_eq!(pending.await, Err(CallError::Interrupted));
    assert_eq!(near.call(Command::new(0), PATIENCE).await, Err(CallError::Closed));
}

#[tokio::test(start_paused = true)]
async fn draining_writes_what_is_promised() {
    let echo = Echo::default();
    let (near, far, far_driver) = pair(NoService, echo.clone());
    near.oneway(Command::new(0)).unwrap();
    let pending = near.start(Command::new(-5000)).unwrap();
    sleep(Duration::from_secs(1)).await;
    far.drain();
    assert!(pending.await.is_ok());
    assert!(matches!(far_driver.await.unwrap(), Closed::Locally));
    assert_eq!(echo.0.load(Ordering::Relaxed), 2);
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_is_closed() {
    let (near, _, far_driver) = pair(NoService, Echo::default());
    sleep(IDLE - Duration::from_secs(1)).await;
    near.call(Command::new(0), PATIENCE).await.unwrap();
    let start = Instant::now();
    assert!(matches!(far_driver.await.unwrap(), Closed::Idle));
    assert!((IDLE..IDLE + IDLE / 4).contains(&start.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_stops_reading_is_no_longer_read() {
    let (mut peer, stream) = duplex(4096);
    let echo = Echo::default();
    tokio::spawn(Connection::new().drive(stream, echo.clone(), IDLE));
    let mut wire = Vec::new();
    (0..100).for_each(|_| frame::encode(&Command::new(0).with_body(vec![0; 100_000]), &mut wire));
    assert!(tokio::time::timeout(PATIENCE, peer.write_all(&wire)).await.is_err());
    assert!((10..15).contains(&echo.0.load(Ordering::Relaxed)));
}

#[tokio::test(start_paused = true)]
async fn garbage_closes_the_connection() {
    let (mut peer, stream) = duplex(4096);
    peer.write_all(b"GET / HTTP/1.1\r\n").await.unwrap();
    assert!(matches!(Connection::new().drive(stream, NoService, IDLE).await, Closed::Protocol(_)));
}

#[tokio::test(start_paused = true)]
async fn each_callback_is_called_once_by_its_own_deadline() {
    let ((near, _, _), undriven) = (pair(NoService, Echo::default()), Connection::new());
    let (began, (results, mut ended)) = (Instant::now(), tokio::sync::mpsc::unbounded_channel());
    let start = |end: &Connection, delay: i32, limit: u64| {
        let results = results.clone();
        end.start_then(Command::new(delay), began + Duration::from_millis(limit), move |result| {
            results.send((began.elapsed().as_millis(), result.err())).unwrap();
        });
    };
    for (delay, limit) in [(9000, 5000), (100, 300), (700, 500), (9000, 200), (9000, 2000)] {
        start(&near, delay, limit);
    }
    start(&undriven, 0, 1000);
    sleep(Duration::from_secs(3)).await;
    near.close();
    start(&near, 0, 5000);
    drop(results);
    let late = Some(CallError::TimedOut);
    for expected in [
        (100, None),
        (200, late),
        (500, late),
        (1000, late),
        (2000, late),
        (3000, Some(CallError::Interrupted)),
        (3000, Some(CallError::Closed)),
    ] {
        assert_eq!(ended.recv().await, Some(expected));
    }
    assert_eq!(ended.recv().await, None);
}

struct Roomed(Echo, apogee_remoting::Room);

impl Service for Roomed {
    fn request(&mut self, request: Command) -> Reply {
        self.0.request(request)
    }

    fn room(&self) -> Option<apogee_remoting::Room> {
        Some(self.1.clone())
    }
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_stalls_in_a_large_frame_or_before_its_reply_is_dropped() {
    let mut bytes = Vec::new();
    frame::encode(&Command::new(0).with_body(vec![0; 200_000]), &mut bytes);
    for sent in [bytes.len() - 1, bytes.len()] {
        let (room, began) = (apogee_remoting::Room::new(300_000), Instant::now());
        let (mut peer, stream) = duplex(4096);
        let service = Roomed(Echo::default(), room.clone());
        let driver = tokio::spawn(Connection::new().drive(stream, service, IDLE));
        peer.write_all(&bytes[..sent]).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        assert_eq!(room.try_grow(&mut Default::default(), 300_000), sent == bytes.len());
        assert!(matches!(driver.await.unwrap(), Closed::Slow));
        assert!(began.elapsed() <= IDLE / 4);
        assert!(room.try_grow(&mut Default::default(), 300_000));
    }
}
