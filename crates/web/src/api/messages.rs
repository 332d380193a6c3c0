//! Sending and finding messages.

use apogee_client::Message;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::json;

use super::json;
use crate::call::{Answer, Call, duration};
use crate::failure::Failure;

const SEND_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

/// The request's body is the message's, and the query says the rest.
pub async fn send(call: &Call) -> Answer {
    let mut message = Message::new(&call.name, call.body.clone());
    for (name, value) in &call.query {
        message = match (name.as_str(), name.strip_prefix("property.")) {
            ("tag", _) => message.tag(value),
            ("key", _) => value.split_whitespace().fold(message, Message::key),
            ("order_key", _) => message.order_key(value),
            ("id", _) => message.unique_key(value),
            ("delay", _) => message.deliver_after(duration(name, value)?),
            (_, Some(property)) => message.property(property, value),
            _ => return Err(Failure::invalid(format!("there is no parameter {name:?}"))),
        };
    }
    let producer = call.client().await?.producer().timeout(SEND_TIMEOUT).start().await?;
    let receipt = producer.send(message).await?;
    let receipt = json!({
        "id": receipt.id(),
        "offset_id": receipt.offset_id(),
        "broker": receipt.queue().broker(),
        "queue": receipt.queue().id(),
        "offset": receipt.offset(),
    });
    Ok((StatusCode::CREATED, json(&receipt)).into_response())
}

pub async fn browse(call: &Call) -> Answer {
    Ok(json(&call.admin().await?.browse(&call.name, call.before()?, call.limit()?).await?))
}

pub async fn find(call: &Call) -> Answer {
    let key = call.text("key").ok_or_else(|| Failure::invalid("give a key"))?;
    let found = call.admin().await?.find(key, call.text("topic"), call.time("since")?).await?;
    Ok(json(&json!({ "items": found })))
}

pub async fn get(call: &Call) -> Answer {
    Ok(json(&call.admin().await?.message(&call.name, call.text("topic")).await?))
}

pub async fn trace(call: &Call) -> Answer {
    Ok(json(&call.admin().await?.trace(&call.name, call.text("topic")).await?))
}
