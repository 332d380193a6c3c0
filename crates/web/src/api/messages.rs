//! Sending and finding messages.

use apogee_client::Message;
use axum::http::StatusCode;
use axum::response::IntoResponse;

use super::json;
use crate::call::{Answer, Call, duration};
use crate::failure::Failure;

const SEND_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

/// The request's body is the message's, and the query says the rest.
pub async fn send(call: &Call) -> Answer {
    let mut message = Message::new(&call.name, call.body.clone());
    for (name, value) in &call.query {
        message = match name.as_str() {
            "tag" => message.tag(value),
            "key" => value.split_whitespace().fold(message, Message::key),
            "order_key" => message.order_key(value),
            "id" => message.id(value),
            "delay" => message.deliver_after(duration(name, value)?),
            // The route takes no other parameter.
            _ => message.property(name.strip_prefix("property.").unwrap_or(name), value),
        };
    }
    let producer = call.client().await?.producer().timeout(SEND_TIMEOUT).start().await?;
    Ok((StatusCode::CREATED, json(&producer.send(message).await?)).into_response())
}

pub async fn browse(call: &Call) -> Answer {
    Ok(json(&call.admin().await?.browse(&call.name, call.before()?, call.limit()?).await?))
}

pub async fn find(call: &Call) -> Answer {
    let key = call.text("key").ok_or_else(|| Failure::invalid("give a key"))?;
    let (topic, since, before) = (call.text("topic"), call.time("since")?, call.before()?);
    Ok(json(&call.admin().await?.find(key, topic, since, before, call.limit()?).await?))
}

pub async fn get(call: &Call) -> Answer {
    Ok(json(&call.admin().await?.message(&call.name, call.text("topic")).await?))
}

pub async fn trace(call: &Call) -> Answer {
    Ok(json(&call.admin().await?.trace(&call.name, call.text("topic")).await?))
}
