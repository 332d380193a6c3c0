//! What monitoring tools read.

use std::collections::BTreeMap;

use super::{ConsumeStats, MessageQueue, Subscription};

bodies! {
    #[derive(Default)]
    pub struct Statistics {
        pub stats_minute: Statistic,
        pub stats_hour: Statistic,
        pub stats_day: Statistic,
    }

    #[derive(Default)]
    pub struct Statistic {
        pub sum: u64,
        pub tps: f64,
    }

    #[derive(Default)]
    pub struct AllConsumeStats {
        /// One map for each group, with one entry that has the group's topics.
        pub consume_stats_list: Vec<BTreeMap<String, Vec<ConsumeStats>>>,
        pub broker_addr: String,
        pub total_diff: u64,
        pub total_inflight_diff: u64,
    }

    #[derive(Default)]
    pub struct TimeSpans {
        pub consume_time_span_set: Vec<TimeSpan>,
    }

    /// A time is -1 if there is no such message.
    #[derive(Default)]
    pub struct TimeSpan {
        pub message_queue: MessageQueue,
        pub min_time_stamp: i64,
        pub max_time_stamp: i64,
        pub consume_time_stamp: i64,
        pub delay_time: i64,
    }

    #[derive(Default)]
    pub struct AllProducers {
        pub data: BTreeMap<String, Vec<ProducerInfo>>,
    }

    #[derive(Default)]
    pub struct ProducerInfo {
        pub client_id: String,
        #[serde(rename = "remoteIP")]
        pub remote_ip: String,
        pub language: String,
        pub version: i32,
        pub last_update_timestamp: i64,
    }

    #[derive(Default)]
    pub struct QueueIndex {
        pub min_queue_index: u64,
        pub max_queue_index: u64,
        pub queue_data: Vec<QueueIndexRow>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub subscription_data: Option<Subscription>,
    }

    #[derive(Default)]
    pub struct QueueIndexRow {
        pub physic_offset: u64,
        pub physic_size: u32,
        pub tags_code: i64,
    }
}
