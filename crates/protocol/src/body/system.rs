//! What tools take for RocketMQ's own, and how they name its releases.

use crate::name;

/// Tools list these apart from users' topics.
pub const TOPICS: [&str; 3] = [name::TEMPLATE_TOPIC, name::TRACE_TOPIC, name::UNDECIDED_TOPIC];

/// The group in whose name `mqadmin`, the dashboard and the exporter read messages.
pub const TOOLS_GROUP: &str = "TOOLS_CONSUMER";

pub fn is_topic(topic: &str) -> bool {
    TOPICS.contains(&topic) || topic.starts_with("rmq_sys_")
}

pub fn is_group(group: &str) -> bool {
    group.starts_with("CID_RMQ_SYS_")
}

/// Every Apache broker makes these groups for itself and its tools.
pub fn is_built_in_group(group: &str) -> bool {
    is_group(group)
        || ["CID_ONSAPI_", "CID_DefaultHeartBeatSyncerTopic"].iter().any(|it| group.starts_with(it))
        || matches!(
            group,
            TOOLS_GROUP | "FILTERSRV_CONSUMER" | "SELF_TEST_C_GROUP" | "CID_ONS-HTTP-PROXY"
        )
}

/// Brokers and proxies make these topics for themselves and their tools.
pub fn is_built_in_topic(topic: &str, cluster: &str, broker: &str) -> bool {
    is_topic(topic)
        || name::is_reserved_topic(topic)
        || topic.starts_with("RMQ_SYS_")
        || matches!(topic, "BenchmarkTest" | "CHECKPOINT_TOPIC" | "DefaultHeartBeatSyncerTopic")
        || [cluster, broker, &name::reply_topic(cluster)].contains(&topic)
}

/// Such as `V5_3_3`. Since 4.0.0 every number of three digits has a snapshot and then a release.
pub fn version_name(version: i32) -> String {
    match version {
        212..=611 => {
            let (number, suffix) = (version / 2 + 294, ["_SNAPSHOT", ""][version as usize % 2]);
            format!("V{}_{}_{}{suffix}", number / 100, number / 10 % 10, number % 10)
        }
        _ => "UNKNOWN".into(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_have_apaches_names() {
        let names = [317, 401, 412, 479, -1].map(super::version_name);
        assert_eq!(names, ["V4_5_2", "V4_9_4", "V5_0_0_SNAPSHOT", "V5_3_3", "UNKNOWN"]);
    }
}
