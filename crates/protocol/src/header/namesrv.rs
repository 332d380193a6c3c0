headers! {
    /// Names a broker: to register or unregister it, or to say that it is alive.
    BrokerRequest<'a> {
        cluster: &'a str = "clusterName",
        broker_name: &'a str = "brokerName",
        address: &'a str = "brokerAddr",
        broker_id: Option<u64> = "brokerId",
        replication_address: Option<&'a str> = "haServerAddr",
        compressed: bool = "compressed",
        body_crc: Option<u32> = "bodyCrc32",
        timeout_millis: Option<u64> = "heartbeatTimeoutMillis",
    }

    RegisterBrokerResponse<'a> {
        master_address: Option<&'a str> = "masterAddr",
        replication_address: Option<&'a str> = "haServerAddr",
    }

    DataVersionResponse {
        changed: bool = "changed",
    }

    BrokerNameRequest<'a> {
        broker_name: &'a str = "brokerName",
    }

    WritePermissionResponse {
        wiped: Option<u32> = "wipeTopicCount",
        added: Option<u32> = "addTopicCount",
    }

    ClusterRequest<'a> {
        cluster: &'a str = "cluster",
    }

    DeleteRouteRequest<'a> {
        topic: &'a str = "topic",
        cluster: Option<&'a str> = "clusterName",
    }

    NamespaceRequest<'a> {
        namespace: &'a str = "namespace",
    }

    KeyRequest<'a> {
        namespace: &'a str = "namespace",
        key: &'a str = "key",
    }

    /// What a put adds to a [`KeyRequest`], and what a get returns.
    KeyValue<'a> {
        value: &'a str = "value",
    }
}
