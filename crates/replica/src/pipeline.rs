//! A leader's appends to one member. The next leaves before the last is answered.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use apogee_store::replication::{Batches, Cursor, Written};
use futures_util::{Stream, StreamExt};
use openraft::raft::{AppendEntriesRequest, AppendError, AppendResult, ConflictHint};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::entry::Types;
use crate::identity::Vote;
use crate::link::{Link, patience};
use crate::roster::{BatchId, LogId};
use crate::wire::{Answer, Call, Line, unexpected};

const APPEND_BYTES: usize = 2 << 20;
const PAUSE_AFTER_DAMAGE: Duration = Duration::from_millis(50);
/// An append without batches only tells of a commit, which the next one with batches does too.
const NOTICE_DELAY: Duration = Duration::from_millis(2);
pub const UNANSWERED_MAX: usize = 8;

struct Sent {
    vote: Vote,
    previous: Option<LogId>,
    last: Option<LogId>,
    bytes: usize,
}

pub struct Pipeline<'a, S> {
    link: &'a mut Link,
    cursor: &'a mut Cursor,
    line: Line,
    /// `None` once no more is to be sent.
    requests: Option<S>,
    /// An append without batches, and when it goes unless another has come.
    notice: Option<(AppendEntriesRequest<Types>, Instant)>,
    unanswered: VecDeque<Sent>,
    /// When the oldest of those has to be answered.
    deadline: Instant,
}

impl<'a, S: Stream<Item = AppendEntriesRequest<Types>> + Unpin> Pipeline<'a, S> {
    pub async fn open(link: &'a mut Link, cursor: &'a mut Cursor, requests: S) -> io::Result<Self> {
        let is_new = link.line.is_none();
        let line = link.take_line().await?;
        if is_new && link.peer.is_stuck {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let (requests, unanswered) = (Some(requests), VecDeque::new());
        Ok(Self {
            link,
            cursor,
            line,
            requests,
            notice: None,
            unanswered,
            deadline: Instant::now(),
        })
    }

    /// The next answer, and the pipeline if more can follow it.
    pub async fn advance(mut self) -> io::Result<(Option<AppendResult<Types>>, Option<Self>)> {
        let answer = self.next_answer().await?;
        if matches!(answer, Some(Ok(_))) && !self.is_finished() {
            return Ok((answer, Some(self)));
        }
        self.link.line = self.unanswered.is_empty().then_some(self.line);
        Ok((answer, None))
    }

    fn is_finished(&self) -> bool {
        self.requests.is_none() && self.unanswered.is_empty()
    }

    /// Answers are small, so the peer never waits for them to be read while this writes.
    async fn next_answer(&mut self) -> io::Result<Option<AppendResult<Types>>> {
        while !self.is_finished() {
            let requests =
                self.requests.as_mut().filter(|_| self.unanswered.len() < UNANSWERED_MAX);
            let request = async {
                match requests {
                    Some(requests) => requests.next().await,
                    None => std::future::pending().await,
                }
            };
            let notice_due = self.notice.as_ref().map(|(_, due)| *due);
            tokio::select! {
                biased;
                arrived = self.line.readable() => return arrived.and(self.receive().await).map(Some),
                () = sleep_until(self.deadline), if !self.unanswered.is_empty() => {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                request = request => match request {
                    Some(request) if request.entries.is_empty() => {
                        let due = notice_due.unwrap_or_else(|| Instant::now() + NOTICE_DELAY);
                        self.notice = Some((request, due));
                    }
                    Some(request) => {
                        self.notice = None;
                        self.send(request).await?;
                    }
                    None => {
                        self.requests = None;
                        self.send_notice().await?;
                    }
                },
                () = sleep_until(notice_due.unwrap_or(self.deadline)), if notice_due.is_some() => {
                    self.send_notice().await?;
                }
            }
        }
        Ok(None)
    }

    async fn send_notice(&mut self) -> io::Result<()> {
        match self.notice.take() {
            Some((request, _)) => self.send(request).await,
            None => Ok(()),
        }
    }

    async fn send(&mut self, request: AppendEntriesRequest<Types>) -> io::Result<()> {
        let ids: Vec<BatchId> = request.entries.iter().map(|entry| entry.log_id.into()).collect();
        let batches = self.read(&ids).await?;
        let read: Vec<_> = batches.ids().map(|(index, term)| BatchId { term, index }).collect();
        if !ids.starts_with(&read) {
            return Err(io::Error::other("another leader has changed the log"));
        }
        if read.len() < ids.len() {
            // The next request would follow batches that were not sent.
            self.requests = None;
        }
        let AppendEntriesRequest { vote, prev_log_id: previous, leader_commit, .. } = request;
        let call = Call::Append {
            vote: vote.into(),
            previous: previous.map(Into::into),
            committed: leader_commit.map(Into::into),
        };
        let (head, bytes) = (self.link.request(call), batches.bytes());
        let body: Vec<_> = batches.0.iter().map(Written::as_bytes).collect();
        timeout(patience(bytes), self.line.send_pieces(&head, &body)).await??;
        if self.unanswered.is_empty() {
            self.deadline = Instant::now() + patience(bytes);
        }
        let last = read.last().map(|id| LogId::from(*id)).or(previous);
        self.unanswered.push_back(Sent { vote, previous, last, bytes });
        Ok(())
    }

    /// Without the batches an append still shows where the logs meet, and the member may have them.
    async fn read(&mut self, ids: &[BatchId]) -> io::Result<Batches> {
        let Some((first, last)) = ids.first().zip(ids.last()) else {
            return Ok(Batches::default());
        };
        let shared = &self.link.shared;
        match shared.read(self.cursor, first.index..last.index + 1, APPEND_BYTES).await {
            Ok(batches) => Ok(batches),
            // Only after a failure does openraft think again, and send a copy.
            Err(error) if first.index < shared.store.floor() => Err(io::Error::other(error)),
            // The store has noted any damage, and the node mends it if anybody can.
            Err(_) => {
                sleep(PAUSE_AFTER_DAMAGE).await;
                Ok(Batches::default())
            }
        }
    }

    async fn receive(&mut self) -> io::Result<AppendResult<Types>> {
        let sent = self.unanswered.pop_front().ok_or(io::ErrorKind::ConnectionAborted)?;
        let (answer, _) = timeout_at(Instant::now() + patience(0), self.line.answer()).await??;
        self.deadline = Instant::now() + patience(self.unanswered.front().map_or(0, |it| it.bytes));
        let result = match (answer, sent.previous) {
            (Answer::HigherVote(higher), _) if Vote::from(higher) > sent.vote => {
                return Ok(Err(AppendError::HigherVote(higher.into())));
            }
            (Answer::Done, _) => Ok(sent.last),
            (Answer::Conflict, Some(log_id)) => Err(AppendError::Conflict { log_id, hint: None }),
            (Answer::ConflictAmong(ids), Some(log_id)) if ids.is_sorted() => {
                let hint = Some(ConflictHint::new(ids.into_iter().map(Into::into).collect()));
                Err(AppendError::Conflict { log_id, hint })
            }
            _ => return Err(unexpected()),
        };
        self.link.shared.note_answer(self.link.target);
        Ok(result)
    }
}
