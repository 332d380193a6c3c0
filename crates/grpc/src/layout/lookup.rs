//! Finds a topic's layout, and keeps it until it expires or proves stale.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use apogee_protocol::name;
use apogee_protocol::property::Kind;
use apogee_protocol::spread::{self, Shares};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{Layout, Site, bucket, sites};
use crate::broker::Broker;
use crate::client::Client;
use crate::failure::{Failure, Result};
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
