//! Timers and undecided transactions.

use apogee_client::Received;
use apogee_client::admin::Admin;

use super::{done, json};
use crate::call::{Answer, Call};
use crate::failure::Failure;

pub async fn timers(call: &Call) -> Answer {
    let admin = call.admin().await?;
    Ok(json(&admin.timers(call.text("topic"), call.parsed("after")?, call.limit()?).await?))
}

pub async fn transactions(call: &Call) -> Answer {
    let admin = call.admin().await?;
    Ok(json(&admin.transactions(call.text("topic"), call.parsed("after")?, call.limit()?).await?))
}

pub async fn cancel(call: &Call) -> Answer {
    let (admin, timer) = named(call).await?;
    admin.cancel_timer(&timer).await?;
    done()
}

pub async fn commit(call: &Call) -> Answer {
    let (admin, half) = named(call).await?;
    admin.commit_transaction(&half).await?;
    done()
}

pub async fn rollback(call: &Call) -> Answer {
    let (admin, half) = named(call).await?;
    admin.rollback_transaction(&half).await?;
    done()
}

async fn named(call: &Call) -> Result<(Admin, Received), Failure> {
    let admin = call.admin().await?;
    let message = admin.message(&call.name, call.text("topic")).await?;
    Ok((admin, message))
}
