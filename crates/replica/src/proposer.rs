//! The log as a leader sees it, for one tenure.

use std::collections::VecDeque;
use std::time::Duration;

use apogee_store::{Batch, Log, StoreError, Term};
use openraft::ReadPolicy;
use openraft::impls::ProgressResponder;
use openraft::raft::ClientWriteResult;
use openraft::type_config::alias::OneshotReceiverOf;
use tokio::time::sleep;

use crate::entry::{Content, Loan, Payload, Raft, Types};
use crate::roster::leader_id;

/// With two, one is written while the other is synced. More of them would only be smaller.
const BATCHES_IN_FLIGHT: usize = 2;
/// A round of consensus costs as much as storing this, so nothing follows a smaller batch before it is
/// committed. What arrives meanwhile then makes one batch, and would have waited for its sync anyway.
const SMALL_BYTES: u64 = 128 << 10;
const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub struct Proposer {
    office: Office,
    in_flight: VecDeque<OneshotReceiverOf<Types, ClientWriteResult<Types>>>,
}

/// A member's claim to lead in one term.
#[derive(Clone)]
pub struct Office {
    raft: Raft,
    term: Term,
}

impl Proposer {
    pub(crate) fn new(raft: Raft, term: Term) -> Self {
        Self { office: Office { raft, term }, in_flight: VecDeque::new() }
    }

    pub fn office(&self) -> Office {
        self.office.clone()
    }
}

impl Office {
    /// Resolves once a majority has accepted the claim after this call, which may be never.
    pub async fn confirm(&self) {
        loop {
            match self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await {
                Ok(read) if *read.committed_leader_id() == leader_id(self.term) => return,
                _ => sleep(RETRY_PAUSE).await,
            }
        }
    }
}

impl Log for Proposer {
    /// Consensus turns batches down while a majority is late. Each was decided on top of the one
    /// before, so none is offered until that one is in the log. In a later term none is taken, and
    /// the end of the tenure ends the wait.
    async fn propose(&mut self, batch: &mut Batch) -> Result<(), StoreError> {
        let Office { raft, term } = &self.office;
        let most = if batch.end() - batch.start() < SMALL_BYTES { 1 } else { BATCHES_IN_FLIGHT };
        let mut batch = Box::new(batch.take());
        loop {
            let ((loan, returned), (responder, applied)) =
                (Loan::new(batch), ProgressResponder::complete_only());
            let payload = Payload { content: Content::Proposed(loan), membership: None };
            let _ = raft.write(payload).with_leader(leader_id(*term)).responder(responder).await;
            match returned.await {
                Ok(refused) => batch = refused,
                Err(_) => break self.in_flight.push_back(applied),
            }
            sleep(RETRY_PAUSE).await;
        }
        while self.in_flight.len() >= most
            && let Some(oldest) = self.in_flight.pop_front()
        {
            let _ = oldest.await;
        }
        Ok(())
    }
}
