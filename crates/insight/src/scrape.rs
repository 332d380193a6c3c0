//! All metrics, under the names and labels of Apache RocketMQ 5. Those it lacks start with `apogee_`.

mod exposition;
mod groups;
mod soundness;
mod topics;
mod users;

use std::collections::BTreeMap;

use apogee_node::Caller;
use apogee_node::gaps::Fault;
use apogee_node::metrics::{BOUNDS, Latency, Request, Status};
use apogee_protocol::body::ConsumeType;
use apogee_protocol::body::system::{self, version_name};

pub(crate) use exposition::Exposition;
use exposition::Labels;

use crate::Insight;
use crate::ailment::KINDS;

/// The label for all that is past a limit of cardinality. No topic or group can have this name.
const OTHERS: &str = "(other)";
const CONNECTION_SERIES_MAX: usize = 5000;
const STORAGE: &Labels = &[("storage_medium", "disk"), ("storage_type", "local")];

type Roster = apogee_broker::members::Members<std::sync::Arc<Caller>>;

/// A client's protocol, language and version.
type Kind = (&'static str, &'static str, i32);
const OTHER_KINDS: Kind = (OTHERS, OTHERS, 0);

impl Insight<'_> {
    /// An empty text, whose samples will have this node's labels.
    fn exposition(&self) -> Exposition {
        let settings = self.node.settings();
        Exposition::new(&[
            ("cluster", &settings.cluster),
            ("node_id", &settings.broker_name),
            ("node_type", "broker"),
        ])
    }

    /// What cannot be read from the disk is left out, since the rest matters all the more then.
    pub async fn metrics_text(&self) -> String {
        let mut text = self.exposition();
        if let Ok(status) = self.node.status().await {
            write_status(&mut text, &status);
        }
        self.write_timings(&mut text);
        self.write_replication(&mut text);
        self.write_soundness(&mut text);
        self.write_findings(&mut text);
        self.write_secrets(&mut text);
        let tenants = self.node.access().tenants.all();
        text.counter("apogee_misunderstood_requests_total", "Requests that were not understood.");
        for (cause, fault) in
            [("unreadable", Fault::Unreadable), ("unsupported", Fault::Unsupported)]
        {
            text.sample(&[("cause", cause)], self.node.gaps().total(fault));
        }
        let (is_leader, time) = (self.node.is_leader(), self.node.now().time);
        let members = (self.node.producers(), self.node.consumers());
        let rest = self.node.study(move |view, store| {
            topics::write(&mut text, view, is_leader);
            // Followers would repeat these, and each sum over a cluster would count them again.
            if is_leader {
                groups::write_backlogs(&mut text, (view, store), time);
                groups::write_losses(&mut text, view);
                crate::lite::write_metrics(&mut text, view);
            }
            groups::write_deliveries(&mut text, view);
            users::write(&mut text, view, &tenants);
            write_connections(&mut text, members);
            text.finish()
        });
        rest.await.unwrap_or_default()
    }

    fn write_timings(&self, text: &mut Exposition) {
        text.counter("apogee_ordering_seconds_total", "Time in the stages that use only one core.");
        for (stage, time) in ["decide", "write"].into_iter().zip(self.node.ordering_time()) {
            text.sample(&[("stage", stage)], time.as_secs_f64());
        }
        text.histogram("apogee_fsync_duration_seconds", "Time that a sync of the log takes.");
        write_latency(text, &[], &self.node.metrics().fsyncs(), 1e6);
        text.histogram("rocketmq_rpc_latency_milliseconds", "Time from a request to its response.");
        for (request, response, is_held, latency) in
            self.node.metrics().timings().filter(|it| it.3.count() > 0)
        {
            let protocol = if request == Request::GrpcSend { "grpc" } else { "remoting" };
            let labels = [
                ("is_long_polling", flag(is_held)),
                ("protocol_type", protocol),
                ("request_code", request.name()),
                ("response_code", response),
                ("result", "success"),
            ];
            write_latency(text, &labels, &latency, 1e3);
        }
    }

    fn write_findings(&self, text: &mut Exposition) {
        let findings = self.node.findings();
        text.gauge("apogee_findings", "What the doctor found at its last examination.");
        for &kind in KINDS {
            for (severity, is_critical) in [("warning", false), ("critical", true)] {
                let found =
                    findings.iter().filter(|it| it.kind == kind && it.is_critical == is_critical);
                text.sample(&[("kind", kind), ("severity", severity)], found.count());
            }
        }
    }

    fn write_replication(&self, text: &mut Exposition) {
        text.gauge("apogee_format_level", "The level that a release must read to open the data.")
            .sample(&[], u64::from(self.node.view().format_level()));
        let Some(replication) = self.node.metrics().replication() else { return };
        text.gauge("apogee_replication_role", "One, with this node's role as a label.")
            .sample(&[("role", replication.role)], 1);
        text.gauge("apogee_replication_term", "The election term.").sample(&[], replication.term);
        text.gauge("apogee_replication_lag_bytes", "How far a replica is behind this leader.");
        for (replica, bytes) in replication.lag_bytes {
            text.sample(&[("replica", &replica.to_string())], bytes);
        }
    }
}

fn write_connections(text: &mut Exposition, (sending, consuming): (Roster, Roster)) {
    let (mut producers, mut consumers) = (BTreeMap::new(), BTreeMap::new());
    for (_, member) in sending.everyone() {
        count(&mut producers, kind_of(&member.way));
    }
    for (group, member) in consuming.everyone() {
        let mode = match member.interests.style.consume_type {
            ConsumeType::Pull => "pull",
            ConsumeType::Push => "push",
            ConsumeType::Pop => "pop",
        };
        count(&mut consumers, (group.to_owned(), mode, kind_of(&member.way)));
    }
    let sample = |text: &mut Exposition,
                  more: &Labels,
                  (protocol, language, version): Kind,
                  count| {
        let (language, version) = (language.to_lowercase(), version_name(version).to_lowercase());
        let own = [("language", &*language), ("protocol_type", protocol), ("version", &version)];
        text.sample(&[more, &own].concat(), count);
    };
    text.gauge("rocketmq_producer_connections", "Members of producer groups.");
    for (key, count) in producers {
        sample(text, &[], key.unwrap_or(OTHER_KINDS), count);
    }
    text.gauge("rocketmq_consumer_connections", "Members of consumer groups.");
    for (key, count) in consumers {
        let (group, mode, kind) = key.unwrap_or((OTHERS.into(), OTHERS, OTHER_KINDS));
        let is_system = flag(system::is_group(&group));
        let labels = [("consume_mode", mode), ("consumer_group", &group), ("is_system", is_system)];
        sample(text, &labels, kind, count);
    }
}

fn write_status(text: &mut Exposition, status: &Status) {
    let age = status.oldest_message.map_or(0, |oldest| (status.counts.at.time - oldest).max(0));
    let mut gauge = |name, labels, value: u64, help| text.gauge(name, help).sample(labels, value);
    gauge(
        "rocketmq_broker_permission",
        &[],
        status.permission.into(),
        "4 to read plus 2 to write.",
    );
    gauge("rocketmq_topic_number", &[], status.topics as u64, "Topics.");
    gauge("rocketmq_consumer_group_number", &[], status.groups as u64, "Consumer groups.");
    gauge("rocketmq_storage_size_bytes", STORAGE, status.log_bytes, "The size of the log.");
    gauge("rocketmq_storage_flush_behind_bytes", STORAGE, status.unsynced_bytes, "Not yet synced.");
    gauge(
        "rocketmq_storage_message_reserve_time_milliseconds",
        STORAGE,
        age as u64,
        "The age of the oldest message.",
    );
    gauge("rocketmq_timing_messages", STORAGE, status.timers, "Messages that wait for their time.");
    gauge(
        "rocketmq_timer_dequeue_latency_milliseconds",
        STORAGE,
        status.timer_lateness as u64,
        "How late the next timer is.",
    );
    gauge("apogee_disk_free_bytes", &[], status.free_bytes, "Free space on the log's disk.");
    gauge("apogee_disk_size_bytes", &[], status.disk_bytes, "The size of the log's disk.");
}

fn write_latency(text: &mut Exposition, labels: &Labels, latency: &Latency, micros_per_unit: f64) {
    let scale = |micros: u64| micros as f64 / micros_per_unit;
    text.buckets(labels, BOUNDS.map(scale), &latency.counts, scale(latency.sum_micros));
}

fn kind_of(caller: &Caller) -> Kind {
    (caller.way_back.protocol(), caller.language.name(), caller.version)
}

/// Past the limit of series, new keys are counted under `None`.
fn count<K: Ord>(counts: &mut BTreeMap<Option<K>, u64>, key: K) {
    let key = Some(key);
    let has_room = counts.len() < CONNECTION_SERIES_MAX || counts.contains_key(&key);
    *counts.entry(key.filter(|_| has_room)).or_default() += 1;
}

fn flag(value: bool) -> &'static str {
    if value { "true" } else { "false" }
}
