//! One sending connection. It owns its socket, to spare each message a future and a channel.

use std::rc::Rc;
use std::time::{Duration, Instant};

use apogee_client::raw::Failure;
use apogee_protocol::code::response;
use apogee_protocol::frame;
use apogee_remoting::{CallError, Stream};
use bytes::BytesMut;
use rustc_hash::FxHashMap;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Access;
use super::message::Template;
use super::schedule::Schedule;
use super::tally::Tally;

/// Enough to make a system call's cost small, and little enough to stay in the cache.
const BUFFER_BYTES: usize = 128 << 10;

pub struct Producer {
    pub schedule: Rc<Schedule>,
    pub template: Rc<Template>,
    pub tally: Tally,
    pub access: Access,
    /// The most requests in flight.
    pub window: usize,
}

/// The due time of each request in flight, by opaque.
type InFlight = FxHashMap<i32, Duration>;

impl Producer {
    pub async fn run(self, stream: Stream, timeout: Duration) -> Result<(), Failure> {
        let requests = &mut InFlight::default();
        // TLS keeps back what the socket has no room for.
        let (buffers, mut is_unflushed) = (matches!(stream, Stream::Right(_)), false);
        let (mut reader, mut writer) = tokio::io::split(stream);
        let (mut input, mut output, mut written) = (BytesMut::new(), Vec::new(), 0);
        let mut watchdog = tokio::time::interval((timeout / 4).max(Duration::from_millis(1)));
        let mut waiting_since = Duration::ZERO;
        loop {
            let now = self.schedule.start.elapsed();
            if requests.is_empty() {
                waiting_since = now;
            }
            if written == output.len() {
                written = 0;
                output.clear();
                self.fill(requests, now, &mut output);
            }
            let is_over = self.schedule.is_over(now);
            if is_over && requests.is_empty() {
                return Ok(());
            }
            let has_room = output.is_empty() && requests.len() < self.window;
            input.reserve(BUFFER_BYTES / 2);
            let transmit = async {
                match &output[written..] {
                    [] => writer.flush().await.map(|()| 0),
                    unwritten => writer.write(unwritten).await,
                }
            };
            tokio::select! {
                biased;
                bytes = transmit, if !output.is_empty() || is_unflushed => {
                    written += bytes.map_err(|_| CallError::Interrupted)?;
                    is_unflushed = buffers && !output.is_empty();
                }
                bytes = reader.read_buf(&mut input) => {
                    bytes.ok().filter(|bytes| *bytes > 0).ok_or(CallError::Interrupted)?;
                    let (now, before) = (Instant::now(), requests.len());
                    self.settle(requests, now, &mut input)?;
                    if requests.len() < before {
                        waiting_since = now - self.schedule.start;
                    }
                }
                () = self.schedule.changed(), if has_room && !is_over => {}
                _ = watchdog.tick() => {
                    if !requests.is_empty() && self.schedule.start.elapsed() > waiting_since + timeout {
                        return Err(CallError::TimedOut.into());
                    }
                }
            }
        }
    }

    fn fill(&self, requests: &mut InFlight, now: Duration, output: &mut Vec<u8>) {
        while requests.len() < self.window
            && output.len() < BUFFER_BYTES
            && let Some((sequence, due)) = self.schedule.take(now)
        {
            let start = output.len();
            requests.insert(self.template.write(sequence, due, output), due);
            self.access.sign_frame(output, start);
        }
        if !output.is_empty() {
            self.schedule.pass_on(now);
        }
    }

    /// Only code 0 is a success, though a stock client also takes a flush timeout for one.
    fn settle(
        &self,
        requests: &mut InFlight,
        now: Instant,
        input: &mut BytesMut,
    ) -> Result<(), Failure> {
        let elapsed = now - self.schedule.start;
        while let Some(reply) = frame::decode(input)? {
            if reply.is_response()
                && let Some(due) = requests.remove(&reply.opaque)
            {
                if reply.code == response::SUCCESS {
                    self.tally.succeed(1, self.template.body_bytes(), elapsed - due, now);
                } else {
                    self.tally.refused(reply.code, reply.remark);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use apogee_protocol::Command;
    use tokio::net::{TcpListener, TcpStream};

    use super::super::options::SendOptions;
    use super::super::tally::Fault;
    use super::super::target::Names;
    use super::*;

    /// Answers each window of 4 backwards and twice over, with every fourth request refused.
    async fn answer(listener: TcpListener, windows: usize) -> TcpStream {
        let (mut stream, _) = listener.accept().await.unwrap();
        let mut input = BytesMut::new();
        for _ in 0..windows {
            let mut opaques = Vec::new();
            while opaques.len() < 4 {
                match frame::decode(&mut input).unwrap() {
                    Some(request) => opaques.push(request.opaque),
                    None => assert!(stream.read_buf(&mut input).await.unwrap() > 0),
                }
            }
            assert!(input.is_empty(), "more than a window was in flight");
            let mut output = Vec::new();
            for &opaque in opaques.iter().rev().chain(&opaques) {
                let code = if opaque % 4 == 0 { response::FLUSH_DISK_TIMEOUT } else { 0 };
                let mut reply = Command { opaque, ..Command::new(code) };
                reply.mark_response();
                frame::encode(&reply, &mut output);
            }
            stream.write_all(&output).await.unwrap();
        }
        stream
    }

    async fn send_twelve(windows: usize, timeout: Duration) -> (Result<(), Failure>, Tally) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let load = SendOptions { count: Some(12), size: 16, ..SendOptions::default() };
        let (start, names) = (Instant::now(), Names::default());
        let tally = Tally::new(start).unwrap();
        let producer = Producer {
            schedule: Rc::new(Schedule::start(start, &load)),
            template: Rc::new(Template::new(&names, 1, 1, &load)),
            tally: tally.clone(),
            access: Access::default(),
            window: 4,
        };
        (
            tokio::join!(
                producer.run(Stream::Left(stream.into()), timeout),
                answer(listener, windows)
            )
            .0,
            tally,
        )
    }

    #[tokio::test]
    async fn each_request_counts_once_and_only_code_zero_succeeds() {
        let (outcome, tally) = send_twelve(3, Duration::from_secs(60)).await;
        outcome.unwrap();
        assert_eq!((tally.counts().messages, tally.counts().errors()), (9, 3));
        assert_eq!(tally.counts().faults[&Fault::Code(response::FLUSH_DISK_TIMEOUT)], 3);
    }

    #[tokio::test]
    async fn a_silent_broker_ends_the_run() {
        let (outcome, tally) = send_twelve(0, Duration::from_millis(20)).await;
        assert!(matches!(outcome, Err(Failure::Call(CallError::TimedOut))));
        assert_eq!(tally.counts().messages, 0);
    }
}
