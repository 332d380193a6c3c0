//! Publishes a charge only if it is booked, even if this process dies in between.
//!
//!     NAMESRV_ADDR=127.0.0.1:9876 cargo run -p apogee-client --example transaction

use std::path::PathBuf;

use apogee_client::{ClientBuilder, Decision, Message, Received};

/// A file for each booking stands in for a database.
fn booking(id: &str) -> PathBuf {
    std::env::temp_dir().join(format!("booking-{}", id.replace(|c: char| !c.is_alphanumeric(), "")))
}

async fn check(half: Received) -> Decision {
    match tokio::fs::try_exists(booking(half.id())).await {
        Ok(true) => Decision::Commit,
        Ok(false) => Decision::Rollback,
        Err(_) => Decision::Unknown,
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = ClientBuilder::from_env().connect().await?;
    let billing = client.transactional_producer("billing", check).start().await?;

    let transaction = billing.prepare(Message::new("charges", "9.90")).await?;
    let id = transaction.receipt().id().to_owned();
    // An error here drops the transaction, and the broker later asks `check`.
    tokio::fs::write(booking(&id), "9.90").await?;
    transaction.commit().await?;
    println!("booked and published {id}");
    Ok(client.close().await?)
}
