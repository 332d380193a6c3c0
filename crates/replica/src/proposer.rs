//! The log as a leader sees it, for one tenure.

use std::collections::VecDeque;

use apogee_store::{Batch, Log, StoreError, Term};
use openraft::raft::ClientWriteResult;
use tokio::sync::oneshot::Receiver;

use crate::entry::{Prepared, Raft, Types};

/// openraft syncs each batch by itself, so more of them would only be smaller. With two, the leader
/// writes one while its followers write the other.
const BATCHES_IN_FLIGHT: usize = 2;

pub struct Proposer {
    raft: Raft,
    term: Term,
    in_flight: VecDeque<Receiver<ClientWriteResult<Types>>>,
}

impl Proposer {
    pub(crate) fn new(raft: Raft, term: Term) -> Self {
        Self { raft, term, in_flight: VecDeque::new() }
    }
}

impl Log for Proposer {
    /// A batch that consensus turns down means that the tenure is over, which the machine is told.
    async fn propose(&mut self, batch: &mut Batch) -> Result<(), StoreError> {
        let prepared = Prepared { term: self.term, batch: Some(batch.take()) };
        self.in_flight.extend(self.raft.client_write_ff(prepared).await);
        if self.in_flight.len() >= BATCHES_IN_FLIGHT
            && let Some(oldest) = self.in_flight.pop_front()
        {
            let _ = oldest.await;
        }
        Ok(())
    }
}
