//! Where a topic's queues are across the cluster, and what kind of message it is for.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use apogee_protocol::body::{MASTER_ID, Route, TopicConfig, permission};
use apogee_protocol::property::Kind;
use apogee_protocol::spread::{self, Shares};
use apogee_protocol::{java_hash, lite, name};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};

use crate::broker::Broker;
use crate::client::Client;
use crate::failure::{Cause, Failure, Result};
use crate::ring::Ring;
use crate::wire::Code;

const LIFE: Duration = Duration::from_secs(1);
/// How soon a topic that does not exist yet is looked for again.
pub const PLAN_LIFE: Duration = Duration::from_millis(200);
/// A call goes on with the last layout if a new one takes longer than this.
const REFRESH_TIMEOUT: Duration = Duration::from_millis(300);
/// While a broker is down, its calls fail at once, and only one in so long asks where it is.
const TRUST: Duration = Duration::from_millis(100);
const LAYOUTS_MAX: usize = 100_000;
/// As many as a classic producer asks for.
const CREATED_QUEUES: u32 = 4;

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

/// Each with the time until which it is good.
#[derive(Default)]
pub struct Layouts(Mutex<HashMap<String, (Arc<Layout>, Instant)>>);

impl Client {
    pub async fn layout(&self, topic: &str) -> Result<Arc<Layout>> {
        let now = Instant::now();
        let last = match self.door.layouts.0.lock().get_mut(topic) {
            Some((layout, good_until)) if now < *good_until => return Ok(layout.clone()),
            Some((layout, good_until)) => {
                // One call refreshes it, and the others do not wait.
                *good_until = now + PLAN_LIFE;
                Some(layout.clone())
            }
            None => None,
        };
        match last {
            Some(last) => self.refresh(topic).await.unwrap_or(Ok(last)),
            None => Box::pin(self.fresh_layout(topic)).await,
        }
    }

    /// The layout to try again with, if a call was turned away and the topic has moved. An SDK's own
    /// retries come at once, so they would all be over before `stale` expires.
    pub async fn successor(&self, stale: &Layout, failure: Failure) -> Result<Arc<Layout>> {
        let is_trusted = stale.checked.get().is_some_and(|time| time.elapsed() < TRUST);
        if is_trusted || !failure.is_turned_away() {
            return Err(failure);
        }
        let find = async || {
            let fresh = self.refresh(&stale.topic).await?.ok()?;
            fresh.checked.get_or_init(Instant::now);
            (fresh.sites != stale.sites || fresh.ring.shares != stale.ring.shares).then_some(fresh)
        };
        Box::pin(stale.successor.get_or_init(find)).await.clone().ok_or(failure)
    }

    /// `None` if it takes too long. It outlives the wait, or a broker that hangs would keep the
    /// layout stale for ever.
    async fn refresh(&self, topic: &str) -> Option<Result<Arc<Layout>>> {
        let (this, topic) = (self.this.upgrade()?, topic.to_owned());
        let refresh = tokio::spawn(async move { this.fresh_layout(&topic).await });
        timeout(REFRESH_TIMEOUT, refresh).await.ok()?.ok()
    }

    pub async fn fresh_layout(&self, topic: &str) -> Result<Arc<Layout>> {
        let last = self.door.layouts.0.lock().get(topic).map(|(layout, _)| layout.clone());
        let found =
            self.find_layout(topic, last.filter(|last| !last.is_planned)).await.map(Arc::new);
        let (mut layouts, now) = (self.door.layouts.0.lock(), Instant::now());
        if layouts.len() >= LAYOUTS_MAX {
            layouts.clear();
        }
        match &found {
            Ok(layout) => {
                let life = if layout.is_planned { PLAN_LIFE } else { LIFE };
                layouts.insert(topic.into(), (layout.clone(), now + life))
            }
            Err(_) => layouts.remove(topic),
        };
        found
    }

    /// Does `work`, and does it again wherever the topic has moved if it is turned away.
    pub async fn follow<T, Work: Future<Output = Result<T>>>(
        &self,
        layout: &mut Arc<Layout>,
        work: impl Fn(Arc<Layout>) -> Work,
    ) -> Result<T> {
        loop {
            match work(layout.clone()).await {
                Err(failure) => *layout = self.successor(layout, failure).await?,
                done => return done,
            }
        }
    }

    /// Does `work` at the broker that a receipt names.
    pub async fn at_broker<T, Work: Future<Output = Result<T>>>(
        &self,
        (topic, name): (&str, &str),
        work: impl Fn(Broker) -> Work,
    ) -> Result<T> {
        if self.is_own(name) {
            return work(self.own_broker()).await;
        }
        let work = &work;
        let at_site = |layout: Arc<Layout>| async move {
            let site = layout.sites.iter().find(|site| site.name == name);
            work(self.reach(site.ok_or_else(|| layout.lacks(name))?)).await
        };
        // Boxed, so that calls to the node's own broker do not carry its size.
        Box::pin(async { self.follow(&mut self.layout(topic).await?, at_site).await }).await
    }

    async fn find_layout(&self, topic: &str, last: Option<Arc<Layout>>) -> Result<Layout> {
        let route = self.node().route_of(topic).await.unwrap_or_default();
        // With no route, the name servers may only be down. The brokers say whether the topic is gone.
        let routed = Some(sites(&route)).filter(|sites| !sites.is_empty());
        let Some(sites) = routed.or_else(|| Some(last.as_ref()?.sites.clone())) else {
            return self.plan(topic).await;
        };
        let mut layout = Layout::new(topic, sites);
        match (layout.ask(self, |broker| broker.topic_config(topic)).await, &last) {
            (Err(failure), _) if failure.code == Code::TopicNotFound => {
                return self.plan(topic).await;
            }
            (Err(_), Some(last)) => layout.kind = last.kind,
            (config, _) => layout.kind = Kind::declared(&config?.attributes),
        }
        Ok(self.with_whole_ring(layout, spread::routed(&route), last.as_deref()).await)
    }

    async fn with_whole_ring(
        &self,
        layout: Layout,
        mut routed: Shares,
        last: Option<&Layout>,
    ) -> Layout {
        if !matches!(layout.kind, None | Some(Kind::Fifo | Kind::Lite)) {
            return layout;
        }
        routed.extend(layout.ring.shares.clone());
        let last = last.map(|last| &last.ring);
        Layout {
            ring: Ring::ask(self, &layout.topic, &layout.sites, &routed, last).await,
            ..layout
        }
    }

    /// Every node picks the same broker, so that order holds from the first message.
    async fn plan(&self, topic: &str) -> Result<Layout> {
        let route = self.node().route_of(name::TEMPLATE_TOPIC).await.unwrap_or_default();
        // Routes prove no absence. A follower's are behind its leader, and a new follower has none.
        let own = &self.node().settings().broker_name;
        let mut able = sites(&route);
        if able.is_empty() && self.node().settings().auto_create_topics {
            let template = self.own_broker().topic_config(name::TEMPLATE_TOPIC).await?;
            able.push(Site::of(own, "", &template));
        }
        able.retain(|site| site.write_queues > 0);
        let creator = able.get(bucket(topic, able.len() as u32) as usize).cloned();
        let (broker, name, address) = match &creator {
            Some(site) => (self.reach(site), &site.name, site.address.as_str()),
            None => (self.own_broker(), own, ""),
        };
        let site = match (broker.topic_config(topic).await, &creator) {
            (Ok(config), _) => {
                let layout = Layout {
                    kind: Kind::declared(&config.attributes),
                    ..Layout::new(topic, vec![Site::of(name, address, &config)])
                };
                return Ok(self.with_whole_ring(layout, Shares::new(), None).await);
            }
            (Err(_), Some(creator)) => creator.clone(),
            (Err(failure), None) if failure.code != Code::TopicNotFound => return Err(failure),
            (Err(_), None) => {
                let cause = format_args!("topic {topic} does not exist");
                return Err(Failure::new(Code::TopicNotFound, cause));
            }
        };
        let queues = site.write_queues.min(CREATED_QUEUES);
        let sites = vec![Site { read_queues: queues, write_queues: queues, ..site }];
        let mut layout = Layout { is_planned: true, ..Layout::new(topic, sites) };
        // The topic may only seem new, and have all its queues on a broker that is away.
        let creators =
            Ring::ask(self, name::TEMPLATE_TOPIC, &able, &spread::routed(&route), None).await;
        if let Some(absentee) = creators.absentee(&able) {
            layout.ring = Ring::new([(absentee.clone(), queues)].into());
        }
        layout.ring.is_unheard = creators.is_unheard;
        Ok(layout)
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
