//! The keeper's side of the cluster's log: its roll, and its members' questions.

use std::time::Duration;

use apogee_broker::{Broker, Charter, DecreeText, Item, Json, Now, Refusal};
use apogee_protocol::decree::{Decree, RetireRequest, RetireStep};
use apogee_protocol::roll::{Part, Roll};
use tokio::time::{Instant, timeout};

use super::gate::UNSURE;
use super::joining::adopt_all;
use super::sight::Sight;
use super::wire::{Dispatch, Follow, News};
use crate::{Durable, Error, Node};

/// How long a member's question is held if there is nothing new.
const HOLD: Duration = Duration::from_secs(2);
/// A member that runs has asked within this time.
const RECENTLY: Duration = Duration::from_secs(5);
const USER_BYTES_PER_PAGE: usize = 1 << 20;

pub struct Follower {
    /// It has carried out all up to here.
    pub version: u64,
    pub refusals: Vec<(u64, String)>,
    pub heard: Instant,
    has_replicas: bool,
}

impl Node {
    /// Any member answers from its copy. The keeper also puts the asker on the roll.
    pub(super) async fn news_for(&self, follow: Follow) -> Result<News, Error> {
        if follow.founding.is_none() && self.charter().is_none() {
            self.found(None).await?;
        }
        self.cluster.gate.await_opening(UNSURE).await?;
        let mut grown = self.cluster.grown.subscribe();
        let charter = self.charter().ok_or(Error::NotKeeper)?;
        let is_same = follow.founding == Some(charter.roll.0.founding);
        if charter.is_keeper() && follow.founding <= Some(charter.roll.0.founding) {
            self.admit_follower(&follow, is_same.then_some(follow.version))?;
        }
        let has_news =
            |it: Charter| it.version > follow.version || it.roll.0.revision > follow.revision;
        if is_same && follow.waits && !self.charter().is_some_and(has_news) {
            let _ = self.stopping.run_until_cancelled(timeout(HOLD, grown.changed())).await;
        }
        let news = self.decide(|broker, now| Ok(news(broker, &follow, now)));
        news?.await?.ok_or(Error::NotKeeper)
    }

    /// `version` is `None` for a broker that joins.
    fn admit_follower(&self, follow: &Follow, version: Option<u64>) -> Result<(), Error> {
        let Some(charter) = self.charter() else { return Ok(()) };
        // This log has gone back in time, as with a backup, and the numbers mean other decrees.
        let past = version.filter(|version| *version > charter.version);
        let follower = Follower {
            version: version.filter(|_| past.is_none()).unwrap_or(0),
            refusals: follow.refusals.clone(),
            heard: Instant::now(),
            has_replicas: follow.has_replicas,
        };
        self.cluster.followers.send_modify(|all| _ = all.insert(follow.broker.clone(), follower));
        let part = charter.roll.0.part_of(&follow.broker);
        // There is no way back from a closing, even if this log has missed it.
        let has_closed = follow.part.0 == Part::Closing
            && (part == Some(Part::Retiring) || part == Some(Part::Member) && past.is_some());
        let is_new = match part {
            None | Some(Part::Guest) => true,
            // A blank broker may take the name again.
            Some(part) => part == Part::Retired && follow.founding.is_none(),
        };
        if past.is_some() {
            tracing::error!(
                broker = follow.broker,
                "this keeper is older than that broker's copy of the cluster's log: the two may \
                 differ in topics, groups and users"
            );
        }
        if is_new || has_closed || past.is_some() {
            let enrol = |roll: &mut Roll| {
                let seat = roll.seats.entry(follow.broker.clone()).or_default();
                seat.part = if is_new || has_closed { follow.part.0 } else { seat.part };
                Ok(())
            };
            self.amend_roll(past, enrol)?.detach();
        }
        Ok(())
    }

    fn amend_roll(
        &self,
        past: Option<u64>,
        amend: impl FnOnce(&mut Roll) -> Result<(), Refusal>,
    ) -> Result<Durable<()>, Error> {
        let amended = self.as_keeper(|broker, charter, now| {
            let mut roll = Roll::clone(&charter.roll.0);
            amend(&mut roll)?;
            broker.revise_roll(roll, past, now)
        })?;
        self.cluster.grown.send_replace(());
        self.cluster.look.notify_one();
        Ok(amended)
    }

    pub(super) fn as_keeper<T>(
        &self,
        operation: impl FnOnce(&mut Broker, Charter, Now) -> Result<T, Refusal>,
    ) -> Result<Durable<T>, Error> {
        let mut is_keeper = true;
        let decided = self.decide(|broker, now| match broker.charter().cloned() {
            Some(charter) if charter.is_keeper() && !self.cluster.gate.is_closed_by(UNSURE) => {
                operation(broker, charter, now)
            }
            _ => {
                is_keeper = false;
                Err(Refusal::Unsupported("a change of the cluster"))
            }
        });
        if is_keeper { decided } else { Err(Error::NotKeeper) }
    }

    /// Puts every registered broker on the roll, with its address.
    pub(super) fn note_brokers(&self, sight: &Sight) -> Result<(), Error> {
        let Some(Charter { roll: Json(roll), .. }) = self.charter().filter(Charter::is_keeper)
        else {
            return Ok(());
        };
        let others = sight.brokers.iter().filter_map(|(name, all)| Some((name, all.first()?)));
        let seen = others.chain(sight.own_address.as_ref().map(|address| (self.name(), address)));
        let is_news = |(name, address): &(&String, &String)| {
            roll.seats
                .get(*name)
                .is_none_or(|it| it.part != Part::Retired && it.address != **address)
        };
        let news = Vec::from_iter(seen.filter(is_news));
        // The name servers may know that another broker has taken over.
        if !news.is_empty() && sight.roll.as_ref().is_none_or(|it| it.rank() <= roll.rank()) {
            let note = |roll: &mut Roll| {
                for (name, address) in news {
                    roll.seats.entry(name.clone()).or_default().address.clone_from(address);
                }
                Ok(())
            };
            self.amend_roll(None, note)?.detach();
        }
        Ok(())
    }

    /// The users and groups of a broker that joins.
    pub(super) async fn take_offer(&self, items: Vec<Item>) -> Result<(), Error> {
        let adopt = |broker: &mut Broker, _| {
            Ok(adopt_all(broker, items, false)?.has_taken.then(|| DecreeText::of(&Decree::Adopted)))
        };
        self.enact(adopt)?.await.map(drop)
    }

    pub async fn retire(&self, request: RetireRequest) -> Result<(), Error> {
        let RetireRequest { broker, step, roll } = request;
        if step == RetireStep::GiveUp && broker == *self.name() {
            return Err(Refusal::Invalid(format!("broker {broker} is running")).into());
        }
        if step == RetireStep::GiveUp && roll.keeper == broker {
            self.take_over(roll).await?;
        }
        let amend = |roll: &mut Roll| {
            match (step, seat_of(roll, &broker)?) {
                (RetireStep::Begin, _) => self.begin_retirement(roll, &broker)?,
                (RetireStep::Cancel, part @ (Part::Retiring | Part::Member)) => {
                    *part = Part::Member
                }
                (RetireStep::Cancel, _) => {
                    return Err(Refusal::Forbidden(format!("it is too late: {broker} has closed")));
                }
                (RetireStep::GiveUp, Part::Guest) => _ = roll.seats.remove(&broker),
                (RetireStep::GiveUp, part) => *part = Part::Retired,
            }
            Ok(())
        };
        self.amend_roll(None, amend)?.await
    }

    fn begin_retirement(&self, roll: &mut Roll, broker: &str) -> Result<(), Refusal> {
        let refuse = |cause: String| Err(Refusal::Forbidden(cause));
        match seat_of(roll, broker)? {
            Part::Member => {}
            Part::Guest => return refuse(format!("{broker} does not follow the cluster's log")),
            _ => return Ok(()),
        }
        if let Some((other, _)) = roll.seats.iter().find(|(_, seat)| seat.part.is_leaving()) {
            return refuse(format!("{other} is retiring, and only one broker can at a time"));
        }
        let followers = self.cluster.followers.borrow();
        let fitness = |name: &String| {
            let follower = followers.get(name).filter(|it| it.heard.elapsed() < RECENTLY)?;
            Some((follower.has_replicas, follower.version, name.clone()))
        };
        if roll.keeper == broker {
            let successor = roll.members().filter(|name| *name != broker).filter_map(fitness).max();
            let Some((.., successor)) = successor else {
                return refuse(format!("no other member is there to take over from {broker}"));
            };
            roll.keeper = successor;
        }
        *seat_of(roll, broker)? = Part::Retiring;
        Ok(())
    }

    /// The keeper decides between a closing and a cancellation that cross.
    pub(super) async fn advance(&self, broker: &str, is_done: bool) -> Result<(), Error> {
        let amend = |roll: &mut Roll| {
            match (seat_of(roll, broker)?, is_done) {
                (part @ Part::Retiring, false) => *part = Part::Closing,
                (part @ Part::Closing, true) => *part = Part::Retired,
                _ => {}
            }
            Ok(())
        };
        self.amend_roll(None, amend)?.await
    }

    /// From a keeper that is lost. `published` is the name servers' roll.
    async fn take_over(&self, published: Roll) -> Result<(), Error> {
        let own = self.inspect(|broker| broker.roll());
        if own.as_ref().is_none_or(|own| own.founding < published.founding) {
            return self.found(Some(published)).await;
        }
        self.catch_up_without_keeper().await?;
        let taken = self.decide(|broker, now| {
            let Some(own) = broker.roll().filter(|own| own.keeper != *self.name()) else {
                return Ok(());
            };
            let latest = if published.rank() > own.rank() { &published } else { &own };
            if latest.keeper != published.keeper {
                return Ok(());
            }
            let roll = Roll { keeper: self.name().clone(), ..latest.clone() };
            broker.revise_roll(roll, Some(latest.revision), now)
        });
        taken?.await
    }
}

fn seat_of<'a>(roll: &'a mut Roll, broker: &str) -> Result<&'a mut Part, Refusal> {
    let unknown = || Refusal::Invalid(format!("the cluster has no broker {broker}"));
    roll.seats.get_mut(broker).map(|seat| &mut seat.part).ok_or_else(unknown)
}

fn news(broker: &Broker, follow: &Follow, now: Now) -> Option<News> {
    let charter = broker.charter()?;
    let is_same = follow.founding == Some(charter.roll.0.founding);
    let (page, mut is_last) =
        charter.decrees_after(if is_same { follow.version } else { u64::MAX });
    let (mut decrees, mut bytes) = (Vec::new(), 0);
    for (number, filed) in page {
        if bytes >= USER_BYTES_PER_PAGE {
            is_last = false;
            break;
        }
        let user = filed.decree.user().and_then(|name| broker.whole_user(&name));
        bytes += user.as_ref().map_or(0, |user| apogee_store::encode_cbor(user).len());
        let age = now.time.saturating_sub(filed.time).max(0);
        decrees.push(Dispatch { number, decree: filed.decree, user, actor: filed.actor, age });
    }
    let has_roll = is_same && follow.revision >= charter.roll.0.revision;
    Some(News {
        roll: (!has_roll).then(|| charter.roll.clone()),
        version: charter.version,
        floor: charter.floor,
        decrees,
        is_last,
    })
}
