//! Lite consumers, each of which holds its share of the children.

use std::rc::Rc;
use std::time::{Duration, Instant};

use apogee_client::raw::{Failure, Link};
use apogee_protocol::body::GroupConfig;
use apogee_protocol::code::request;
use apogee_protocol::header::LitePopRequest;
use apogee_protocol::lite::{self, Action, Start, Subscription, SubscriptionSet};
use apogee_protocol::{Command, Record, property};

use super::message::{self, CHILD_PREFIX};
use super::popper::{INVISIBLE_MILLIS, Lease, MESSAGES_PER_POP, answer};
use super::tally::Tally;
use super::target::Target;

const HOLD: Duration = Duration::from_secs(20);

pub struct Gateway {
    target: Rc<Target>,
    link: Link,
    group: String,
    client_id: String,
}

impl Gateway {
    /// Their group is the run's with `-lite` added, and is bound to the topic.
    pub async fn start_all(
        target: &Rc<Target>,
        count: u32,
        children: u32,
    ) -> anyhow::Result<Vec<Self>> {
        let group = format!("{}-lite", target.names.group);
        let attributes =
            [(lite::attribute::PARENT, &*target.names.topic), (lite::attribute::QUOTA, "-1")];
        let attributes =
            attributes.map(|(name, value)| (format!("+{name}"), value.to_owned())).into();
        let config =
            GroupConfig { group_name: group.clone(), attributes, ..GroupConfig::default() };
        target
            .broker
            .call(Command::new(request::PUT_GROUP).with_json(&config))
            .within(target.timeout)
            .await?;
        let mut gateways = Vec::new();
        for number in 0..count {
            let (link, client_id) = (target.link().await?, format!("bench-{number}"));
            let own = (number..children).step_by(count as usize);
            let subscription = Subscription {
                action: Action::Add,
                client_id: client_id.clone(),
                group: group.clone(),
                topic: target.names.topic.clone(),
                children: own.map(|child| format!("{CHILD_PREFIX}{child}")).collect(),
                start: Some(Start::KEEP),
            };
            let body =
                SubscriptionSet { subscription_set: vec![subscription], can_resubscribe: false };
            link.call(Command::new(request::LITE_SUBSCRIBE).with_json(&body))
                .within(target.timeout)
                .await?;
            let gateway = Self { target: target.clone(), link, group: group.clone(), client_id };
            // A broker looks at each new subscription once, which is no part of the run.
            while gateway.receive(Duration::ZERO, |_| {}).await? {}
            gateways.push(gateway);
        }
        Ok(gateways)
    }

    /// Long-polls for ever. Latency runs from when a message of this run was due.
    pub async fn follow(self, tally: Tally, run_id: u64, start: Instant) -> Result<(), Failure> {
        loop {
            let count = |body: &[u8]| {
                if let (Some(due), now) = (message::due(body, run_id), Instant::now()) {
                    tally.succeed(1, body.len(), (now - start).saturating_sub(due), now);
                }
            };
            self.receive(HOLD, count).await?;
        }
    }

    /// Acknowledges what it gets, and returns whether there was any.
    async fn receive(&self, hold: Duration, take: impl Fn(&[u8])) -> Result<bool, Failure> {
        let (group, topic, timeout) =
            (&*self.group, &*self.target.names.topic, self.target.timeout);
        let header = LitePopRequest {
            client_id: &self.client_id,
            group,
            topic,
            max_count: MESSAGES_PER_POP,
            invisible_millis: INVISIBLE_MILLIS,
            poll_millis: hold.as_millis() as i64,
            born_time: message::now_millis(),
            ..LitePopRequest::default()
        };
        let pop = self.link.start(Command::new(request::LITE_POP).with_header(&header), Ok);
        let Some(popped) = answer(pop, hold + timeout).await? else { return Ok(false) };
        let (header, mut records, mut acknowledgements) =
            (popped.header()?, &popped.body[..], Vec::new());
        while !records.is_empty() {
            let Record { body, properties, .. } = Record::decode(&mut records)?;
            take(body);
            let offset =
                properties.get(property::MULTI_OFFSET).and_then(|it| it.parse().ok()).unwrap_or(0);
            let child = properties.get(property::LITE_TOPIC);
            let lease = Lease { queue_id: 0, start_offset: offset, offset, child };
            acknowledgements.push(self.link.call(lease.end(&self.target, group, &header)));
        }
        for acknowledgement in acknowledgements {
            acknowledgement.within(timeout).await?;
        }
        Ok(true)
    }
}
