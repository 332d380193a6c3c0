//! Consumer groups, their offsets and their dead letters.

use apogee_client::admin::{Group, Redrive, SeekPlan};
use serde::Deserialize;
use serde_json::json;

use super::{Names, done, json};
use crate::call::{Answer, Call, moment, parse};
use crate::failure::Failure;

/// A redrive is answered when it is done, so one request does at most this many seconds of it.
const REDRIVE_SECONDS_MAX: u64 = 10;
const REDRIVE_RATE_DEFAULT: u32 = 100;
const REDRIVEN_MAX: u64 = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    max_retries: Option<u16>,
    orderly: Option<bool>,
    paused: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seek {
    pub topic: String,
    pub to: String,
    pub broker: Option<String>,
    pub queue: Option<u32>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Selection {
    id: Option<String>,
    topic: Option<String>,
    tag: Option<String>,
    key: Option<String>,
    since: Option<String>,
    limit: Option<u64>,
    rate: Option<u32>,
    #[serde(default)]
    dry_run: bool,
}

fn group(call: &Call) -> Result<Group, Failure> {
    let Settings { max_retries, orderly, paused } = call.json()?;
    let group = max_retries.into_iter().fold(Group::new(&call.name), Group::max_retries);
    Ok(paused.into_iter().fold(orderly.into_iter().fold(group, Group::orderly), Group::paused))
}

pub async fn list(call: &Call) -> Answer {
    Ok(json(&Names::select(call, &call.admin().await?.groups().await?)?))
}

pub async fn describe(call: &Call) -> Answer {
    Ok(json(&call.admin().await?.describe_group(&call.name).await?))
}

pub async fn create(call: &Call) -> Answer {
    call.admin().await?.create_group(group(call)?).await?;
    done()
}

pub async fn update(call: &Call) -> Answer {
    call.admin().await?.update_group(group(call)?).await?;
    done()
}

pub async fn delete(call: &Call) -> Answer {
    call.admin().await?.delete_group(&call.name).await?;
    done()
}

pub async fn plan(call: &Call, seek: &Seek) -> Result<SeekPlan, Failure> {
    let plan =
        call.admin().await?.plan_seek(&call.name, &seek.topic, parse("to", &seek.to)?).await?;
    Ok(plan.only(seek.broker.as_deref(), seek.queue)?)
}

pub async fn seek(call: &Call) -> Answer {
    let seek: Seek = call.json()?;
    let plan = plan(call, &seek).await?;
    if !seek.dry_run {
        call.admin().await?.seek(&plan).await?;
    }
    Ok(json(&plan))
}

pub async fn dead_letters(call: &Call) -> Answer {
    Ok(json(&call.admin().await?.dead_letters(&call.name, call.before()?, call.limit()?).await?))
}

pub async fn redrive(call: &Call) -> Answer {
    let Selection { id, topic, tag, key, since, limit, rate, dry_run } = call.json()?;
    let rate = rate.unwrap_or(REDRIVE_RATE_DEFAULT);
    let room = (u64::from(rate) * REDRIVE_SECONDS_MAX).min(REDRIVEN_MAX);
    let limit = limit.unwrap_or(u64::MAX);
    let mut which =
        id.into_iter().fold(Redrive::new().rate(rate).limit(limit.min(room)), Redrive::id);
    which = topic.into_iter().fold(which, Redrive::topic);
    which = tag.into_iter().fold(which, Redrive::tag);
    which = key.into_iter().fold(which, Redrive::key);
    let since = since.map(|since| moment("since", &since)).transpose()?;
    which = since.into_iter().fold(which, Redrive::since);
    if dry_run {
        which = which.dry_run();
    }
    let (admin, mut ids) = (call.admin().await?, Vec::new());
    let count =
        admin.redrive(&call.name, &which, |it| ids.push(it.message.id().to_owned())).await?;
    Ok(json(&json!({ "count": count, "ids": ids, "more": count == room && room < limit })))
}
