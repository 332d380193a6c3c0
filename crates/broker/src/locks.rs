//! Queue locks, which give an orderly consumer a queue to itself.

use apogee_store::{Millis, QueueKey};

use crate::state::{GroupChange, Progress};
use crate::{Broker, Now, Refusal};

/// Clients renew every 20 s, and trust a lock for 30 s.
const TERM: Millis = 60_000;

pub(crate) fn owner(progress: &Progress, now: Now) -> Option<&str> {
    progress.lock_owner.as_deref().filter(|_| now.uptime - progress.lock_renewed < TERM)
}

impl Broker {
    /// Takes or renews what it can, and returns the queues that the client now holds.
    pub fn lock(
        &mut self,
        group: &str,
        client: &str,
        queues: &[QueueKey],
        now: Now,
    ) -> Result<Vec<QueueKey>, Refusal> {
        crate::members::check_client_id(client)?;
        self.ensure_group(group)?;
        let is_free = |queue: &&QueueKey| {
            let progress = self.state.progress(group, **queue);
            progress.and_then(|progress| owner(progress, now)).is_none_or(|owner| owner == client)
        };
        let granted: Vec<_> = queues.iter().filter(is_free).copied().collect();
        let queues: Vec<_> = granted
            .iter()
            .copied()
            .filter(|queue| !self.is_logged_owner(group, client, *queue))
            .collect();
        if !queues.is_empty() {
            self.log_for_group(group, GroupChange::Locked { queues, owner: Some(client.into()) });
        }
        for queue in &granted {
            if let Some(progress) =
                self.state.groups.get_mut(group).and_then(|group| group.progress.get_mut(queue))
            {
                progress.lock_renewed = now.uptime;
            }
        }
        Ok(granted)
    }

    pub fn unlock(&mut self, group: &str, client: &str, queues: &[QueueKey]) {
        let queues: Vec<_> = queues
            .iter()
            .copied()
            .filter(|queue| self.is_logged_owner(group, client, *queue))
            .collect();
        if !queues.is_empty() {
            // Otherwise a crash could show the next owner an offset from before this one's work.
            self.log_offsets_of(group);
            self.log_for_group(group, GroupChange::Locked { queues, owner: None });
        }
    }

    pub(crate) fn holds_any_lock(&self, group: &str, now: Now) -> bool {
        let mut progress =
            self.state.groups.get(group).into_iter().flat_map(|group| group.progress.values());
        progress.any(|progress| owner(progress, now).is_some())
    }

    fn is_logged_owner(&self, group: &str, client: &str, queue: QueueKey) -> bool {
        self.state
            .progress(group, queue)
            .is_some_and(|progress| progress.lock_owner.as_deref() == Some(client))
    }
}
