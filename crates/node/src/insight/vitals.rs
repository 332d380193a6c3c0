//! A node's own figures, for the console's overview.

use std::time::Duration;

use apogee_protocol::insight::{Sample, Vitals};

use crate::Node;

impl Node {
    pub fn vitals(&self) -> Vitals {
        let millis = |latency: Option<Duration>| latency.map(|it| it.as_secs_f64() * 1e3);
        let history = self.metrics().history().into_iter().map(|point| Sample {
            time: point.time,
            in_per_second: point.in_per_second,
            out_per_second: point.out_per_second,
            send_p50_millis: millis(point.send_p50),
            send_p99_millis: millis(point.send_p99),
            lag: point.lag,
            log_bytes: point.log_bytes,
        });
        Vitals {
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_millis: self.now().uptime,
            log_bytes: self.store.log_bytes(),
            free_bytes: self.store.free_bytes().unwrap_or(0),
            disk_bytes: self.store.capacity().unwrap_or(0),
            retention_millis: self.retention_millis(),
            history: history.collect(),
            replicas: Vec::new(),
        }
    }

    /// Why clients should not be sent here now. A full disk is no reason: consumers are served.
    pub fn hindrance(&self) -> Option<&'static str> {
        self.stopping.is_cancelled().then_some("the node is stopping")
    }
}
