use std::collections::BTreeMap;

use super::{
    ConsumeFrom, ConsumeType, DataVersion, MessageModel, MessageQueue, Subscription, TopicConfig,
};
use crate::json::QueueTable;

bodies! {
    #[derive(Default)]
    pub struct TopicConfigList {
        pub topic_config_list: Vec<TopicConfig>,
    }

    pub struct GroupConfig {
        pub group_name: String,
        pub consume_enable: bool,
        pub consume_broadcast_enable: bool,
        pub consume_message_orderly: bool,
        pub notify_consumer_ids_changed_enable: bool,
        pub retry_queue_nums: i32,
        pub retry_max_times: i32,
        pub group_retry_policy: crate::pop::RetryPolicy,
        pub attributes: BTreeMap<String, String>,
    }

    #[derive(Default)]
    pub struct GroupConfigList {
        pub group_config_list: Vec<GroupConfig>,
    }

    #[derive(Default)]
    pub struct GroupTable {
        pub data_version: DataVersion,
        pub subscription_group_table: BTreeMap<String, GroupConfig>,
        /// By group and topic: the bits of the permissions that are withheld.
        pub forbidden_table: BTreeMap<String, BTreeMap<String, u32>>,
    }

    #[derive(Default)]
    pub struct GroupBan {
        pub group: String,
        pub topic: String,
        pub readable: bool,
    }

    #[derive(Default)]
    pub struct GroupSubscription {
        pub group: String,
        pub topic: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub subscription_data: Option<Subscription>,
    }

    #[derive(Default)]
    pub struct AllOffsets {
        /// By `topic@group`, and then by queue.
        pub offset_table: BTreeMap<String, BTreeMap<u32, u64>>,
    }

    #[derive(Default)]
    pub struct GroupList {
        pub group_list: Vec<String>,
    }

    #[derive(Default)]
    pub struct TopicStats {
        pub offset_table: QueueTable<QueueStats>,
        pub topic_put_tps: f64,
    }

    #[derive(Default)]
    pub struct QueueStats {
        pub min_offset: u64,
        pub max_offset: u64,
        pub last_update_timestamp: i64,
    }

    #[derive(Default)]
    pub struct ConsumeStats {
        pub offset_table: QueueTable<QueueProgress>,
        pub consume_tps: f64,
    }

    #[derive(Default)]
    pub struct QueueProgress {
        pub broker_offset: u64,
        pub consumer_offset: u64,
        pub pull_offset: u64,
        pub last_timestamp: i64,
    }

    #[derive(Default)]
    pub struct ClientConnection {
        pub client_id: String,
        pub client_addr: String,
        pub language: String,
        pub version: i32,
    }

    #[derive(Default)]
    pub struct ProducerConnections {
        pub connection_set: Vec<ClientConnection>,
    }

    #[derive(Default)]
    pub struct ConsumerConnections {
        pub connection_set: Vec<ClientConnection>,
        pub subscription_table: BTreeMap<String, Subscription>,
        pub consume_type: ConsumeType,
        pub message_model: MessageModel,
        pub consume_from_where: ConsumeFrom,
    }

    /// The offsets that a reset sets.
    #[derive(Default)]
    pub struct OffsetTable {
        pub offset_table: QueueTable<i64>,
    }

    /// A client fills in the first table, and a broker gathers those into the second.
    #[derive(Default)]
    pub struct ConsumerStatus {
        pub message_queue_table: QueueTable<i64>,
        pub consumer_table: BTreeMap<String, QueueTable<i64>>,
    }

    /// Apogee's. An heir lists these when it asks a client for its status.
    #[derive(Default)]
    pub struct FormerQueue {
        /// On a broker that has retired.
        pub former: MessageQueue,
        /// What it is now, if the client is to answer only where it had saved no offset under that name.
        pub unless_saved: Option<MessageQueue>,
    }
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self {
            group_name: String::new(),
            consume_enable: true,
            consume_broadcast_enable: true,
            consume_message_orderly: false,
            notify_consumer_ids_changed_enable: true,
            retry_queue_nums: 1,
            retry_max_times: 16,
            group_retry_policy: Default::default(),
            attributes: BTreeMap::new(),
        }
    }
}

/// Apogee's own key among a broker's settings: whether it keeps what is past its retention.
pub const HOLD_EXPIRY: &str = "holdExpiry";
