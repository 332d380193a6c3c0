//! Answers peers. It opens before the log does, since a new node needs its peers to find one.

use std::io;
use std::pin::pin;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, FuturesOrdered};
use tokio::sync::watch;
use tokio::task::coop::unconstrained;
use tokio::time::timeout;

use crate::identity::GroupId;
use crate::mend::Mending;
use crate::pipeline::UNANSWERED_MAX;
use crate::survey::{HOLD, Survey};
use crate::wire::{self, Answer, FIRST_LEVEL, Line, Relayed, Request, Status};
use crate::{Config, Group, NodeId, Stream, handshake};

const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Door {
    pub(crate) config: Arc<Config>,
    pub(crate) survey: Arc<Survey>,
    /// `None` until the disk has been looked at.
    pub(crate) status: watch::Sender<Option<Status>>,
    pub(crate) group: OnceLock<Weak<Group>>,
    pub(crate) mending: Mending,
}

impl Door {
    pub fn new(config: Config) -> Arc<Self> {
        let config = Arc::new(config);
        let survey = Arc::new(Survey::new(config.clone()));
        let (status, mending) = (watch::Sender::new(None), Mending::default());
        Arc::new(Self { config, survey, status, group: OnceLock::new(), mending })
    }

    pub fn node_id(&self) -> NodeId {
        self.config.node_id
    }

    /// It holds the format, since only a running member can say that it does not.
    pub(crate) fn blank_status(&self) -> Status {
        let (node, broker_address) = (self.config.node_id, self.config.broker_address.clone());
        let format = self.config.format_level;
        Status { node, broker_address, format, holds_format: true, ..Status::default() }
    }

    /// Serves a connection to its end, or until a peer turns it over to one of its clients.
    pub async fn serve(&self, stream: Stream) -> io::Result<(Stream, Relayed)> {
        let mut line = handshake::accept(&self.config, stream).await?;
        match timeout(IDLE_TIMEOUT, line.receive()).await?? {
            (Request::Relay { group, client }, _) if self.own(group).is_some() => {
                line.send(&Answer::Done, &[]).await?;
                Ok((line.into_stream(), client))
            }
            first => self.converse(line, first).await.and(Err(io::ErrorKind::BrokenPipe.into())),
        }
    }

    /// Reads on while an append waits for the disk, so that one sync can cover several.
    async fn converse(&self, line: Line, first: (Request, Vec<u8>)) -> io::Result<()> {
        let (from, mut to) = line.split();
        let mut requests = pin!(stream::unfold(from, |mut from| async {
            Some((timeout(IDLE_TIMEOUT, wire::receive(&mut from)).await, from))
        }));
        let seen = tokio::sync::Mutex::new(self.status.subscribe());
        // A yield that the runtime forces could let an append overtake the one before.
        let answer = |(request, body)| unconstrained(self.answer(request, body, &seen));
        let mut answers = FuturesOrdered::from_iter([answer(first)]);
        loop {
            tokio::select! {
                biased;
                Some(answered) = answers.next() => {
                    let refused = |error: io::Error| (Answer::Refused(error.to_string()), Vec::new());
                    let (head, body) = answered.unwrap_or_else(refused);
                    wire::send(&mut to, &head, &[&body]).await?;
                }
                Some(request) = requests.next(), if answers.len() <= UNANSWERED_MAX => {
                    match request? {
                        Ok(request) => answers.push_back(answer(request)),
                        // Work such as installing a copy must not be dropped half done.
                        Err(error) => {
                            answers.count().await;
                            return Err(error);
                        }
                    }
                }
            }
        }
    }

    async fn answer(
        &self,
        request: Request,
        body: Vec<u8>,
        seen: &tokio::sync::Mutex<watch::Receiver<Option<Status>>>,
    ) -> io::Result<(Answer, Vec<u8>)> {
        match request {
            Request::Status { waits, format } => {
                // Without its peers' word, a member that is too old can neither lead nor found.
                self.admit(format)?;
                let mut status = seen.lock().await;
                if waits {
                    let _ = timeout(HOLD, status.changed()).await;
                }
                let status = status.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
                Ok((Answer::Status(status.ok_or_else(stranger)?), Vec::new()))
            }
            Request::ToMember { group, member, call, format } => {
                let group = self.own(group).filter(|group| group.shared.identity.member == member);
                let (group, format) = (group.ok_or_else(stranger)?, self.admit(format)?);
                group.answer(call, body, format).await
            }
            Request::Mend { group, ask } => {
                Ok((Answer::Done, self.answer_mender(group, ask).await?))
            }
            Request::Relay { .. } => Err(stranger()),
        }
    }

    fn own(&self, id: GroupId) -> Option<Arc<Group>> {
        self.group.get()?.upgrade().filter(|group| group.shared.identity.group == id)
    }

    fn admit(&self, format: Option<u32>) -> io::Result<u32> {
        let (format, group) =
            (format.unwrap_or(FIRST_LEVEL), self.group.get().and_then(Weak::upgrade));
        let checked = group.map_or(Ok(()), |group| group.shared.check_format(format));
        let refusal = |too_old| io::Error::other(format!("this node is refused: {too_old}"));
        checked.map(|()| format).map_err(refusal)
    }
}

fn stranger() -> io::Error {
    io::Error::other("this node is not the member of the group that was meant")
}
