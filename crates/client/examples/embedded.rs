//! Starts a node inside this process, sends to it, and consumes from it. Needs nothing else.
//!
//!     cargo run -p apogee-client --example embedded

use apogee_client::{Client, Filter, Message, Received};
use apogee_server::Server;
use tokio::sync::mpsc;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    let node = Server::builder(directory.path()).free_ports().start().await?;
    let client = Client::builder(node.namesrv_address().to_string()).connect().await?;

    let (inbox, mut arrivals) = mpsc::channel(16);
    let handler = move |order: Received| {
        let inbox = inbox.clone();
        async move { Ok(inbox.send(order).await?) }
    };
    let mailer = client.push_consumer("mailer").subscribe("orders", Filter::tags(["paid"]));
    let mailer = mailer.start(handler).await?;

    let producer = client.producer().start().await?;
    producer.send(Message::new("orders", "o-16").tag("cancelled")).await?;
    producer.send(Message::new("orders", "o-17").tag("paid")).await?;
    if let Some(order) = arrivals.recv().await {
        println!("{} is paid, says {}", str::from_utf8(order.body())?, order.queue());
    }

    mailer.drain().await?;
    client.close().await?;
    Ok(node.stop().await?)
}
