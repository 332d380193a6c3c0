//! Clients of a lite group choose their children while they run.

use std::collections::BTreeSet;

use apogee_protocol::lite::attribute::{REWIND_IF_DISPLACED, REWIND_IF_REMOVED};
use apogee_protocol::lite::{self, Action, Name, Start, Subscription};
use apogee_store::{Millis, QueueKey, TopicId};

use super::listeners::EVERYBODY;
use super::{Address, Displaced, LISTENERS};
use crate::state::lite::Step;
use crate::{Broker, GroupSettings, Now, Refusal};

const LISTENERS_MAX: usize = 200_000;
const SUBSCRIPTIONS_MAX: usize = 5_000_000;
const CLIENT_ID_BYTES_MAX: usize = 255;
/// Clients repeat their subscriptions every 30 s.
const SILENCE_MAX: Millis = 180_000;

impl Broker {
    /// The id of the topic, and the settings of a group that is bound to it.
    pub(super) fn lite_group(
        &self,
        group: &str,
        topic: &str,
    ) -> Result<(TopicId, &GroupSettings), Refusal> {
        self.require_level_2("a lite group")?;
        let (id, settings) = (self.topic_id(topic)?, self.group(group)?.1);
        match settings.parent() == Some(topic) {
            true => Ok((id, settings)),
            false => Err(Refusal::Invalid(format!(
                "group {group} is not bound to topic {topic}; set its attribute lite.bind.topic"
            ))),
        }
    }

    /// `timed` has an offset for each child if the start is a time. Returns what the client's pops
    /// wait on unless it has left, and the clients that have to be told that they lost a child.
    pub fn subscribe_to_children(
        &mut self,
        (request, can_resubscribe): (&Subscription, bool),
        timed: &[u64],
        now: Now,
    ) -> Result<(Option<QueueKey>, Vec<Displaced>), Refusal> {
        let Subscription { action, client_id: client, group, topic, children, .. } = request;
        let names = (&**topic, &**group);
        if *action == Action::Leave {
            let known = self.listeners.find(names, client).filter(|_| client != EVERYBODY);
            known.into_iter().for_each(|number| self.listeners.drop_listener(number));
            return Ok((None, Vec::new()));
        }
        let (id, settings) = self.lite_group(group, topic).map(|(id, it)| (id, it.clone()))?;
        self.check_subscription(request, &settings)?;
        if request.start.is_some() {
            self.check_unsealed(id)?;
        }
        let client = listener_id(&settings, client)?;
        let (number, mut displaced) =
            (self.hear(names, (client, can_resubscribe), now)?, Vec::new());
        let address = |child| Address::new(id, Name::Child { parent: topic, child });
        match action {
            _ if settings.is_wildcard() => {}
            Action::Add => {
                for (index, child) in children.iter().enumerate() {
                    let before = displaced.len();
                    if settings.is_exclusive() {
                        self.displace(names, (number, child), &mut displaced);
                    }
                    if displaced.len() > before && settings.has_flag(REWIND_IF_DISPLACED) {
                        self.seek_child(&address(child), group, Start::FIRST);
                    }
                    let start = timed.get(index).copied().map(Start::Offset).or(request.start);
                    start
                        .into_iter()
                        .for_each(|start| self.seek_child(&address(child), group, start));
                    self.listeners.all[number as usize].displaced.remove(&**child);
                    self.listeners.add(number, child);
                }
            }
            Action::Remove => {
                for child in children {
                    if self.listeners.remove(number, child) && settings.has_flag(REWIND_IF_REMOVED)
                    {
                        self.seek_child(&address(child), group, Start::FIRST);
                    }
                }
            }
            Action::Replace | Action::Leave => {
                self.replace_children(number, children, &mut displaced)
            }
        }
        Ok((Some(QueueKey { topic: LISTENERS, queue: number }), displaced))
    }

    /// Forgets one client that has long been silent. Returns whether there was one.
    pub fn drop_silent_listener(&mut self, now: Now) -> bool {
        self.listeners.drop_one_silent_since(now.uptime - SILENCE_MAX)
    }

    pub(super) fn hear(
        &mut self,
        names: (&str, &str),
        (client, can_resubscribe): (&str, bool),
        now: Now,
    ) -> Result<u32, Refusal> {
        if self.listeners.find(names, client).is_none() {
            if can_resubscribe && client != EVERYBODY {
                return Err(Refusal::NoSubscription);
            }
            Refusal::check_limit(self.listeners.all.len() + 1, LISTENERS_MAX, "lite consumers")?;
        }
        Ok(self.listeners.hear(names, client, now))
    }

    fn check_subscription(
        &self,
        request: &Subscription,
        settings: &GroupSettings,
    ) -> Result<(), Refusal> {
        let Subscription { action, client_id: client, group, topic, children, start } = request;
        if settings.is_wildcard() {
            let cause = format!("group {group} is a wildcard group, and reads every child");
            return if *action == Action::Add { Err(Refusal::Subscription(cause)) } else { Ok(()) };
        }
        if *action == Action::Add && !settings.may_consume {
            return Err(Refusal::Subscription(format!("group {group} may not consume")));
        }
        if matches!(start, Some(Start::Policy(policy)) if !(0..=2).contains(policy)) {
            return Err(Refusal::Invalid("the policy of a start is 0, 1 or 2".into()));
        }
        children.iter().try_for_each(|child| lite::check_child(child))?;
        let known = self.listeners.find((topic, group), client);
        let held = known.map(|number| &self.listeners.all[number as usize].children);
        let is_new = |child: &&String| held.is_none_or(|held| !held.contains(&***child));
        let new = children.iter().filter(is_new).collect::<BTreeSet<_>>().len();
        let count = match action {
            Action::Add => new + held.map_or(0, BTreeSet::len),
            Action::Replace => children.len(),
            Action::Remove | Action::Leave => return Ok(()),
        };
        let quota = lite::quota(&settings.attributes);
        if count > quota && new > 0 {
            let cause = format!("a client of group {group} holds at most {quota} children");
            return Err(Refusal::SubscriptionLimit(cause));
        }
        if self.listeners.subscriptions + new > SUBSCRIPTIONS_MAX {
            let cause = format!("this broker holds its limit of {SUBSCRIPTIONS_MAX} subscriptions");
            return Err(Refusal::SubscriptionLimit(cause));
        }
        start.map_or(Ok(()), |_| self.check_room_for_place(None))
    }

    fn displace(
        &mut self,
        names: (&str, &str),
        (taker, child): (u32, &str),
        told: &mut Vec<Displaced>,
    ) {
        for number in self.listeners.holders(names, child) {
            if number != taker && self.listeners.remove(number, child) {
                let loser = &mut self.listeners.all[number as usize];
                loser.displaced.insert(child.into());
                told.push(Displaced {
                    listener: number,
                    client: loser.client.clone(),
                    child: child.into(),
                });
            }
        }
    }

    /// A client that still lists a child that it lost has missed the notice, and gets another.
    fn replace_children(&mut self, number: u32, children: &[String], told: &mut Vec<Displaced>) {
        let wanted: BTreeSet<_> = children.iter().map(String::as_str).collect();
        let listener = &mut self.listeners.all[number as usize];
        listener.displaced.retain(|child| wanted.contains(&**child));
        let (client, lost) = (listener.client.clone(), listener.displaced.clone());
        let dropped = listener.children.iter().filter(|child| !wanted.contains(&***child));
        for child in dropped.cloned().collect::<Vec<_>>() {
            self.listeners.remove(number, &child);
        }
        for child in wanted {
            match lost.contains(child) {
                true => told.push(Displaced {
                    listener: number,
                    client: client.clone(),
                    child: child.into(),
                }),
                false => self.listeners.add(number, child),
            }
        }
    }

    /// What is in flight is forgotten.
    fn seek_child(&mut self, address: &Address, group: &str, start: Start) {
        let (child, old) = (self.child(address), self.child_offset(address, group));
        let mut keeps_ahead = None;
        let offset = match start {
            Start::FIRST | Start::Offset(0) => 0,
            Start::END => child.end,
            Start::Offset(named) => {
                let offset = self.renumbered(address, group, named);
                keeps_ahead = (offset != named && Some(offset) >= old).then_some(true);
                offset.min(child.end)
            }
            Start::TailN(count) => old.unwrap_or(child.end).saturating_sub(count),
            Start::Policy(_) | Start::Timestamp(_) => return,
        };
        // With no place it reads all that is kept, and misses nothing that has expired before.
        let next = Some(offset.max(child.min)).filter(|offset| *offset > child.min);
        if next.is_some() || old.is_some() {
            self.log_step(
                address,
                Step { next, is_seek: true, keeps_ahead, ..address.step(group) },
            );
        }
    }
}

pub(super) fn listener_id<'a>(group: &GroupSettings, client: &'a str) -> Result<&'a str, Refusal> {
    if !(1..=CLIENT_ID_BYTES_MAX).contains(&client.len()) || client == EVERYBODY {
        let cause = format!("a client id has 1 to {CLIENT_ID_BYTES_MAX} bytes, and is not *");
        return Err(Refusal::Invalid(cause));
    }
    Ok(if group.is_wildcard() { EVERYBODY } else { client })
}
