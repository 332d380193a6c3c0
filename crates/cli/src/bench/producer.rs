//! One sending connection. It owns its socket, to spare each message a future and a channel.

use std::rc::Rc;
use std::time::{Duration, Instant};

use apogee_client::raw::Failure;
use apogee_protocol::code::response;
use apogee_protocol::frame;
use apogee_remoting::CallError;
use bytes::BytesMut;
use rustc_hash::FxHashMap;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::message::Template;
use super::schedule::Schedule;
use super::tally::{Fault, Tally};

/// Enough to make a system call's cost small, and little enough to stay in the cache.
const BUFFER_BYTES: usize = 128 << 10;

pub struct Producer {
    pub schedule: Rc<Schedule>,
    pub template: Rc<Template>,
    pub tally: Tally,
    /// The most requests in flight.
    pub window: usize,
}

/// The due time of each request in flight, by opaque.
type InFlight = FxHashMap<i32, Duration>;

impl Producer {
    pub async fn run(self, stream: TcpStream, timeout: Duration) -> Result<(), Failure> {
        let mut requests = InFlight::default();
        let outcome = self.exchange(stream, &mut requests, timeout).await;
        outcome.inspect_err(|_| self.tally.fail(Fault::Unanswered, requests.len() as u64))
    }

    async fn exchange(
        &self,
        mut stream: TcpStream,
        requests: &mut InFlight,
        timeout: Duration,
    ) -> Result<(), Failure> {
        let (mut reader, mut writer) = stream.split();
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
            tokio::select! {
                biased;
                bytes = writer.write(&output[written..]), if !output.is_empty() => {
                    written += bytes.map_err(|_| CallError::Interrupted)?;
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
            requests.insert(self.template.write(sequence, due, output), due);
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
