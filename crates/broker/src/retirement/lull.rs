//! What a closed broker still does for a topic that it has yet to seal.

use std::collections::BTreeSet;

use apogee_protocol::name;
use apogee_store::{Millis, TopicId};

use crate::{Broker, Now};

/// Only a leader knows it.
#[derive(Default)]
pub(crate) struct Lull {
    /// Its consumers are through, so only its producers' transactions are waited for.
    bars_sends: bool,
    /// The groups that have held messages for long. While there are any, the others are served.
    awaited: BTreeSet<String>,
    /// The uptime at which that last was so.
    served: Option<Millis>,
}

impl Broker {
    /// Whether the group gets nothing of the topic, since an heir would hand it out again.
    #[inline]
    pub(crate) fn withholds(&self, group: &str, topic: TopicId) -> bool {
        let serves = |lull: &Lull| !lull.awaited.is_empty() && !lull.awaited.contains(group);
        self.is_closed() && !self.lulls.get(&topic).is_some_and(serves)
    }

    /// A handler may be unable to finish until its own send succeeds. And an orderly consumer confirms
    /// what it gives up by a send to its retry topic.
    #[cold]
    pub(crate) fn still_takes_sends(&self, topic: &str) -> bool {
        let dead_letters = topic.strip_prefix(name::RETRY_PREFIX).map(name::dead_letter_topic);
        let is_barred =
            |id| self.is_sealed(id) || self.lulls.get(&id).is_some_and(|it| it.bars_sends);
        self.topic_id(topic).is_ok_and(|id| !is_barred(id))
            && dead_letters.is_none_or(|topic| !self.has_sealed(&topic))
    }

    pub fn bar_sends(&mut self, topic: TopicId, bars: bool) {
        self.lulls.entry(topic).or_default().bars_sends = bars;
    }

    /// These groups hold messages of the topic for long. Returns how long ago others were last served.
    pub fn linger(&mut self, topic: TopicId, groups: BTreeSet<String>, now: Now) -> Option<Millis> {
        let lull = self.lulls.entry(topic).or_default();
        if !lull.awaited.is_empty() || !groups.is_empty() {
            lull.served = Some(now.uptime);
        }
        // One that is through is not served again, or two could take turns for ever.
        match groups.is_empty() {
            true => lull.awaited.clear(),
            false => lull.awaited.extend(groups),
        }
        lull.served.map(|served| now.uptime - served)
    }
}
