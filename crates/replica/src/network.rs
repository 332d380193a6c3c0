//! openraft's calls to one other member.

use std::future::Future;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use apogee_store::replication::Cursor;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use openraft::error::{Fatal, RaftError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetwork, RaftNetworkFactory, Snapshot, Vote};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::entry::Types;
use crate::group::Shared;
use crate::identity::Ballot;
use crate::roster::{BatchId, LogId, Member, MemberId, node_of};
use crate::storage::Storage;
use crate::wire::{Answer, Call, Line, Request, unexpected};
use crate::{copy, handshake};

const APPEND_BYTES: usize = 2 << 20;
/// A call gets this long, and a second more for each so many bytes.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const BYTES_PER_SECOND_MIN: usize = 1 << 20;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

type CallError = openraft::error::RPCError<MemberId, Member, RaftError<MemberId>>;
type Appended = io::Result<AppendEntriesResponse<MemberId>>;

/// Dials when it has to.
pub struct Link {
    pub shared: Arc<Shared>,
    pub target: MemberId,
    line: Option<Line>,
    cursor: Cursor,
}

impl Link {
    pub fn new(shared: Arc<Shared>, target: MemberId) -> Self {
        Self { shared, target, line: None, cursor: Cursor::default() }
    }

    pub async fn call(&mut self, call: Call, body: &[u8]) -> io::Result<Answer> {
        let allowance = Duration::from_secs((body.len() / BYTES_PER_SECOND_MIN) as u64);
        timeout(CALL_TIMEOUT + allowance, self.call_patiently(call, body)).await?
    }

    /// The line is put back only after a whole exchange, so none is used out of step.
    pub async fn call_patiently(&mut self, call: Call, body: &[u8]) -> io::Result<Answer> {
        let mut line = match self.line.take() {
            Some(line) => line,
            None => {
                let address = self.shared.address_of(node_of(self.target));
                handshake::dial(&self.shared.config, &address.ok_or(io::ErrorKind::NotFound)?)
                    .await?
            }
        };
        let request =
            Request::ToMember { group: self.shared.identity.group, member: self.target, call };
        let answer = line.call(&request, body).await?;
        self.line = Some(line);
        Ok(answer)
    }

    async fn append(&mut self, request: AppendEntriesRequest<Types>) -> Appended {
        let ids: Vec<BatchId> = request.entries.iter().map(|entry| entry.id.into()).collect();
        let batches = match ids.first().zip(ids.last()) {
            Some((first, last)) => {
                let read =
                    self.shared.read(&mut self.cursor, first.index..last.index + 1, APPEND_BYTES);
                read.await.map_err(|error| self.shared.unreadable(first.index, error))?
            }
            None => Default::default(),
        };
        let sent: Vec<_> = batches.ids().map(|(index, term)| BatchId { term, index }).collect();
        if !ids.starts_with(&sent) {
            return Err(io::Error::other("another leader has changed the log"));
        }
        let call = Call::Append {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            committed: request.leader_commit.map(Into::into),
        };
        let response = match self.call(call, batches.as_bytes()).await? {
            Answer::HigherVote(vote) if Vote::from(vote) > request.vote => {
                return Ok(AppendEntriesResponse::HigherVote(vote.into()));
            }
            Answer::Conflict if request.prev_log_id.is_some() => AppendEntriesResponse::Conflict,
            Answer::Done => AppendEntriesResponse::PartialSuccess(
                sent.last().map(|id| LogId::from(*id)).or(request.prev_log_id),
            ),
            _ => return Err(unexpected()),
        };
        self.shared.note_answer(self.target);
        Ok(response)
    }
}

/// openraft gives an append no longer than one heartbeat, then drops it and asks again. A large
/// batch or a slow disk would never get through, so the exchange outlives the call that began it.
pub struct Network {
    shared: Arc<Shared>,
    target: MemberId,
    /// These two are never locked. openraft merely asks for a type that could be shared.
    idle: Mutex<Option<Link>>,
    unfinished: Mutex<Option<BoxFuture<'static, (Link, Appended)>>>,
    /// How far the target confirmed an append that openraft had given up on.
    confirmed_late: Option<LogId>,
}

impl Network {
    fn link(&mut self) -> Link {
        self.idle.get_mut().take().unwrap_or_else(|| Link::new(self.shared.clone(), self.target))
    }

    async fn finish(&mut self) -> Option<Appended> {
        let (link, appended) = self.unfinished.get_mut().as_mut()?.await;
        (*self.idle.get_mut(), *self.unfinished.get_mut()) = (Some(link), None);
        Some(appended)
    }

    async fn append(&mut self, request: AppendEntriesRequest<Types>) -> Appended {
        match self.finish().await.transpose()? {
            Some(AppendEntriesResponse::PartialSuccess(last)) => {
                self.confirmed_late = self.confirmed_late.max(last)
            }
            Some(higher @ AppendEntriesResponse::HigherVote(_)) => return Ok(higher),
            _ => {}
        }
        if let Some(last) = request.entries.last()
            && let Some(confirmed) =
                self.confirmed_late.take().filter(|it| Some(*it) > request.prev_log_id)
        {
            return Ok(AppendEntriesResponse::PartialSuccess(Some(confirmed.min(last.id))));
        }
        let mut link = self.link();
        *self.unfinished.get_mut() = Some(
            async move {
                let appended = link.append(request).await;
                (link, appended)
            }
            .boxed(),
        );
        self.finish().await.unwrap_or_else(|| Err(unexpected()))
    }
}

impl RaftNetworkFactory<Types> for Storage {
    type Network = Network;

    async fn new_client(&mut self, target: MemberId, _: &Member) -> Network {
        Network {
            shared: self.0.clone(),
            target,
            idle: None.into(),
            unfinished: None.into(),
            confirmed_late: None,
        }
    }
}

impl RaftNetwork<Types> for Network {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<MemberId>, CallError> {
        self.append(request).await.map_err(|error| Unreachable::new(&error).into())
    }

    async fn vote(
        &mut self,
        request: VoteRequest<MemberId>,
        _: RPCOption,
    ) -> Result<VoteResponse<MemberId>, CallError> {
        let call =
            Call::Vote { vote: request.vote.into(), last: request.last_log_id.map(Into::into) };
        match self.link().call(call, &[]).await {
            Ok(Answer::Voted { vote, is_granted, last }) => {
                Ok(VoteResponse::new(Vote::from(vote), last.map(Into::into), is_granted))
            }
            other => Err(Unreachable::new(&other.err().unwrap_or_else(unexpected)).into()),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote<MemberId>,
        _: Snapshot<Types>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<MemberId>, StreamingError<Types, Fatal<MemberId>>> {
        let mut link = self.link();
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = copy::send(&mut link, Ballot::from(vote)) => match sent {
                Ok(vote) => Ok(SnapshotResponse::new(vote.into())),
                Err(error) => Err(Unreachable::new(&error).into()),
            },
        }
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(std::iter::repeat(PAUSE_AFTER_FAILURE))
    }
}
