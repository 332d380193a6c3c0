//! Sends, of which those that come together take the lock once.

use std::sync::Arc;
use std::time::Duration;

use apogee_broker::{Broker, Now, Refusal, Send, Stored, weight_of};
use apogee_store::Millis;

use super::PATIENCE;
use crate::clock::wait_of;
use crate::{Caller, Durable, Error, Node, Turn};

/// How far sends got without waiting.
pub struct Admitted {
    /// How many of the first are decided.
    pub count: usize,
    pub stored: Durable<()>,
    /// Why the next is not. Those after it have not been looked at.
    pub hindrance: Option<Hindrance>,
}

pub enum Hindrance {
    Refused(Refusal),
    /// A rate or a shift holds it, it needs the disk, or it is behind such a one. It goes on in
    /// [`Node::send_in_turn`].
    Waiting(Turn),
    /// Its turn would come too late. The sender is told only when its patience is over, since it
    /// would try again at once.
    TooLate(Refusal),
}

/// How long a send has to wait, and how much of that is for a rate.
#[derive(Default)]
struct Wait {
    whole: Duration,
    paced: Duration,
}

impl Node {
    /// A caller's sends are stored in the order in which these are first polled. `report` hears of
    /// each message under the node's lock, which may be passed on only after success.
    pub async fn send(
        &self,
        caller: &Arc<Caller>,
        send: &Send<'_>,
        mut report: impl FnMut(Stored),
    ) -> Result<(), Error> {
        let admitted = self.admit(caller, std::slice::from_ref(send), PATIENCE, &mut report)?;
        match admitted.hindrance {
            None => admitted.stored.await,
            Some(Hindrance::Refused(refusal)) => Err(refusal.into()),
            Some(Hindrance::TooLate(refusal)) => {
                self.pause(PATIENCE).await;
                Err(refusal.into())
            }
            Some(Hindrance::Waiting(turn)) => Box::pin(self.send_in_turn(turn, send, report)).await,
        }
    }

    /// The part of [`send`](Self::send) that fixes the order, and is usually all of it.
    #[inline]
    pub fn admit(
        &self,
        caller: &Arc<Caller>,
        sends: &[Send],
        patience: Duration,
        mut report: impl FnMut(Stored),
    ) -> Result<Admitted, Error> {
        let forbidden =
            (0..).zip(sends).find_map(|(at, it)| Some((at, check_rights(caller, it).err()?)));
        let (allowed, mut stop) =
            forbidden.map_or((sends.len(), None), |(at, it)| (at, Some(Err(it))));
        let (is_behind, mut count) = (caller.line.is_occupied(), 0);
        let mut attempt = |broker: &mut Broker, send, is_absent: bool, now| {
            check_open(broker, send)?;
            if is_behind && caller.line.delay() > patience {
                return Err(Refusal::Rate("a rate holds this connection's earlier sends".into()));
            }
            let paced = broker.pace(send, patience.as_millis() as Millis, now)?;
            let whole = paced.max(broker.clock_wait(send.topic));
            if whole > 0 || is_behind || is_absent {
                return Ok(Some(Wait { whole: wait_of(whole), paced: wait_of(paced) }));
            }
            Ok(broker.send(send, None, now, &mut report)?.map(|_inquiry| Wait::default()))
        };
        let stored = self.decide(|broker, now: Now| {
            broker.act_for(caller.actor.clone(), now);
            let present = broker.summon_rows(&sends[..allowed]);
            for send in &sends[..allowed] {
                match attempt(broker, send, count == present, now).transpose() {
                    None => count += 1,
                    stopped => {
                        stop = stopped;
                        break;
                    }
                }
            }
            Ok(())
        })?;
        self.note_stored(caller, &sends[..count]);
        let hindrance = stop.map(|stop| self.hinder(caller, stop, patience));
        Ok(Admitted { count, stored, hindrance })
    }

    #[cold]
    fn hinder(
        &self,
        caller: &Arc<Caller>,
        stop: Result<Wait, Refusal>,
        patience: Duration,
    ) -> Hindrance {
        let throttle = |wait| self.access().tenants.of(caller.user()).sent.throttle(wait);
        match stop.inspect_err(|refusal| self.note_refusal(caller.user(), refusal)) {
            Err(refusal @ Refusal::Rate(_)) => {
                throttle(patience);
                Hindrance::TooLate(refusal)
            }
            Err(refusal) => Hindrance::Refused(refusal),
            Ok(Wait { whole, paced }) => {
                let mut turn = Turn::take(caller);
                if !paced.is_zero() {
                    throttle(paced);
                }
                if !whole.is_zero() {
                    turn.hold(whole);
                }
                Hindrance::Waiting(turn)
            }
        }
    }

    pub async fn send_in_turn(
        &self,
        turn: Turn,
        send: &Send<'_>,
        mut report: impl FnMut(Stored),
    ) -> Result<(), Error> {
        let (turn, mut findings) = (turn.come().await, None);
        self.await_rows(|broker| broker.absent_for_send(send)).await;
        let stored = loop {
            let mut inquiry = None;
            let stored = self.decide(|broker, now| {
                broker.act_for(turn.caller().actor.clone(), now);
                check_open(broker, send)?;
                inquiry = broker.send(send, findings.as_ref(), now, &mut report)?;
                Ok(())
            })?;
            let Some(inquiry) = inquiry else { break stored };
            findings = Some(self.inquire(turn.caller(), inquiry).await?);
        };
        self.note_stored(turn.caller(), std::slice::from_ref(send));
        drop(turn);
        stored.await
    }

    #[inline]
    fn note_stored(&self, caller: &Arc<Caller>, sends: &[Send]) {
        for group in sends.iter().filter_map(|send| send.drafts.first()?.transaction_group) {
            // Its first heartbeat may be half a minute away.
            self.note_producer(caller, group);
        }
        let Some(tenant) = &caller.tenant else { return };
        let drafts = sends.iter().flat_map(|send| send.drafts);
        let bytes = drafts.clone().map(|it| weight_of(it.properties(), it.body)).sum();
        tenant.sent.add(drafts.count() as u64, bytes);
        for send in sends.iter().filter(|send| send.reconsume_times == 0) {
            if let [request] = send.drafts
                && request.names_requester
            {
                self.clients.lock().requesters.note(request.properties(), &caller.actor);
            }
        }
    }
}

#[inline]
fn check_open(broker: &Broker, send: &Send) -> Result<(), Refusal> {
    broker.check_writable(send.topic)?;
    broker.check_repeats_known(send)
}

/// A right to a topic covers its children, but not the plain light queues, which all topics share.
#[inline]
fn check_rights(caller: &Caller, send: &Send) -> Result<(), Refusal> {
    if !send.drafts.iter().any(|draft| draft.is_light) {
        return Ok(());
    }
    let rights = caller.rights();
    let mut queues = send.drafts.iter().flat_map(|draft| draft.plain_queues(send.topic));
    match rights.is_unrestricted() {
        true => Ok(()),
        false => queues.try_for_each(|queue| rights.authorize_publishing(&queue)),
    }
    .map_err(|denied| Refusal::Forbidden(denied.to_string()))
}
