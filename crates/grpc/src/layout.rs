//! Where a topic's queues are across the cluster, and what kind of message it is for.

mod lookup;

use std::sync::{Arc, OnceLock};

use apogee_protocol::body::{MASTER_ID, Route, TopicConfig, permission};
use apogee_protocol::property::Kind;
use apogee_protocol::{java_hash, lite};
pub use lookup::{Layouts, PLAN_LIFE};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::broker::Broker;
use crate::client::Client;
use crate::failure::{Cause, Failure, Result};
use crate::ring::Ring;
use crate::wire::Code;

pub struct Layout {
    topic: String,
    /// Sorted by name, and never empty.
    pub sites: Vec<Site>,
    /// `None` means every kind.
    pub kind: Option<Kind>,
    /// The topic does not exist. This is what a first send will make of it.
    pub is_planned: bool,
    ring: Ring,
    /// When it was fetched, if that was for a call that had been turned away.
    checked: OnceLock<Instant>,
    /// What such calls found in its place, if that is different. They share one refresh.
    successor: OnceCell<Option<Arc<Layout>>>,
}

/// One broker's share of a topic. The counts are zero where the permission is missing.
#[derive(Clone, PartialEq, Eq)]
pub struct Site {
    pub name: String,
    pub address: String,
    pub read_queues: u32,
    pub write_queues: u32,
}

impl Site {
    /// This node's own broker needs no address.
    fn of(name: &str, address: &str, config: &TopicConfig) -> Self {
        Self {
            name: name.into(),
            address: address.into(),
            read_queues: allowed(config.perm & permission::READ, config.read_queue_nums),
            write_queues: allowed(config.perm & permission::WRITE, config.write_queue_nums),
        }
    }
}

impl Layout {
    fn new(topic: &str, sites: Vec<Site>) -> Self {
        let writable = sites.iter().filter(|site| site.write_queues > 0);
        let ring = Ring::new(writable.map(|site| (site.name.clone(), site.write_queues)).collect());
        let (checked, successor) = Default::default();
        Self { topic: topic.into(), sites, kind: None, is_planned: false, ring, checked, successor }
    }

    /// Puts a question to each broker until one answers, this node's own first.
    pub async fn ask<T, Answer: Future<Output = Result<T>>>(
        &self,
        client: &Client,
        question: impl Fn(Broker) -> Answer,
    ) -> Result<T> {
        let mut sites: Vec<_> = self.sites.iter().collect();
        sites.sort_by_key(|site| !client.is_own(&site.name));
        let mut answer = Err(self.forbids("asked"));
        for site in sites {
            answer = question(client.reach(site)).await;
            if answer.is_ok() {
                break;
            }
        }
        answer
    }

    /// Classic clients may send any kind to any topic, as they may with Apache RocketMQ.
    pub fn check_kind(&self, kind: impl FnOnce() -> Kind) -> Result<()> {
        match self.kind.map(|declared| (declared, kind())) {
            Some((declared, kind)) if declared != kind => Err(Failure::new(
                Code::ConflictWithType,
                format_args!("topic {} is for the messageType {declared}, not {kind}", self.topic),
            )),
            _ => Ok(()),
        }
    }

    pub fn readable(&self) -> Result<Vec<&Site>> {
        let sites: Vec<_> = self.sites.iter().filter(|site| site.read_queues > 0).collect();
        if sites.is_empty() { Err(self.forbids("read")) } else { Ok(sites) }
    }

    /// The queue that Apache's proxy would choose, so that order holds while both are in use.
    pub fn queue_of(&self, order_key: &str) -> Result<(&Site, u32)> {
        let shares = self.heard_ring()?.shares.iter().map(|(broker, count)| (broker, *count));
        let (broker, queue) = self.choose(shares, |count| bucket(order_key, count))?;
        Ok((self.site_of_key(broker)?, queue))
    }

    /// Its broker does not depend on the number of queues.
    pub fn queue_of_child(&self, child: &str) -> Result<(&Site, u32)> {
        let brokers = self.heard_ring()?.shares.keys().map(String::as_str);
        let site =
            self.site_of_key(lite::home(child, brokers).ok_or_else(|| self.forbids("written"))?)?;
        self.choose([(site, site.write_queues)].into_iter(), |count| bucket(child, count))
    }

    fn heard_ring(&self) -> Result<&Ring> {
        if self.ring.is_unheard {
            let cause = format!("no broker has said in time which others have {}", self.topic);
            return Err(Failure::internal(cause));
        }
        Ok(&self.ring)
    }

    fn site_of_key(&self, broker: &str) -> Result<&Site> {
        self.sites.iter().find(|site| site.name == broker).ok_or_else(|| {
            Failure::internal(format_args!(
                "broker {broker} is down or has no master, and message groups and children of \
                 topic {} do not move off it; if it is gone for good, retire it as lost",
                self.topic
            ))
            .because(Cause::Unreachable)
        })
    }

    pub fn any_queue(&self, avoided: &[&str]) -> Result<(&Site, u32)> {
        let sites = self.sites.iter().filter(|site| !avoided.contains(&site.name.as_str()));
        self.choose(sites.map(|site| (site, site.write_queues)), |count| fastrand::u32(..count))
    }

    pub fn lacks(&self, broker: &str) -> Failure {
        let code = if self.is_planned { Code::TopicNotFound } else { Code::InternalError };
        Failure::new(code, format_args!("broker {broker:?} is not serving topic {}", self.topic))
            .because(Cause::Unreachable)
    }

    /// Picks among the queues of owners that each have so many.
    fn choose<Owner>(
        &self,
        mut owners: impl Iterator<Item = (Owner, u32)> + Clone,
        pick: impl FnOnce(u32) -> u32,
    ) -> Result<(Owner, u32)> {
        let count = Some(owners.clone().map(|(_, queues)| queues).sum()).filter(|count| *count > 0);
        let found = count.map(pick).and_then(|mut number| {
            owners.find_map(|(owner, queues)| match number.checked_sub(queues) {
                None => Some((owner, number)),
                Some(rest) => {
                    number = rest;
                    None
                }
            })
        });
        found.ok_or_else(|| self.forbids("written"))
    }

    fn forbids(&self, verb: &str) -> Failure {
        Failure::new(
            Code::Forbidden,
            format_args!("no queue of topic {} may be {verb}", self.topic),
        )
    }
}

fn sites(route: &Route) -> Vec<Site> {
    let site = |data: &apogee_protocol::body::QueueData| {
        let broker =
            route.broker_datas.iter().find(|broker| broker.broker_name == data.broker_name)?;
        Some(Site {
            name: data.broker_name.clone(),
            address: broker.broker_addrs.get(&MASTER_ID)?.clone(),
            read_queues: allowed(data.perm & permission::READ, data.read_queue_nums),
            write_queues: allowed(data.perm & permission::WRITE, data.write_queue_nums),
        })
    };
    let mut sites: Vec<_> = route.queue_datas.iter().filter_map(site).collect();
    sites.sort_by(|left, right| left.name.cmp(&right.name));
    sites
}

fn allowed(permission: u32, queues: u32) -> u32 {
    if permission == 0 { 0 } else { queues.min(u16::MAX.into()) }
}

/// Lamping and Veach's jump hash over the key's Java hash, in the arithmetic of Guava.
fn bucket(key: &str, count: u32) -> u32 {
    let (mut state, mut bucket) = (i64::from(java_hash(key)) as u64, 0);
    loop {
        state = state.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        let draw = f64::from(((state >> 33) as i32).wrapping_add(1)) / f64::from(1u32 << 31);
        match u32::try_from((f64::from(bucket + 1) / draw) as i32) {
            Ok(next) if next < count => bucket = next,
            _ => return bucket,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::bucket;

    #[test]
    fn a_new_queue_takes_keys_only_for_itself() {
        let mut shares = [0; 9];
        for key in (0..9000).map(|number| format!("order-{number}")) {
            let (before, after) = (bucket(&key, 8), bucket(&key, 9));
            assert!(after == before || after == 8);
            shares[after as usize] += 1;
        }
        assert!(shares.iter().all(|share| (800..1200).contains(share)), "{shares:?}");
    }
}
