//! Brokers and their health.

use apogee_client::admin::{Admin, Broker};
use apogee_protocol::insight::Vitals;
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::json;

use super::json;
use crate::call::{Answer, Call};
use crate::failure::Failure;

#[derive(Serialize)]
pub struct Status {
    #[serde(flatten)]
    pub broker: Broker,
    /// `None` for an Apache broker, and for one that does not answer.
    pub vitals: Option<Vitals>,
    pub error: Option<String>,
}

/// One broker that is down must not hide the others.
pub async fn statuses(admin: &Admin) -> Result<Vec<Status>, Failure> {
    let status = |broker: Broker| async move {
        let vitals = admin.vitals(&broker.name).await;
        let error = vitals.as_ref().err().map(ToString::to_string);
        Status { broker, vitals: vitals.ok().flatten(), error }
    };
    Ok(join_all(admin.brokers().await?.into_iter().map(status)).await)
}

pub async fn brokers(call: &Call) -> Answer {
    Ok(json(&json!({ "items": statuses(&call.admin().await?).await? })))
}

pub async fn findings(call: &Call) -> Answer {
    Ok(json(&json!({ "items": call.admin().await?.findings().await? })))
}
