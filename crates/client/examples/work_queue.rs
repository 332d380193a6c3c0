//! Queues ten jobs, and works them off under leases. Any number of workers may share the topic.
//!
//!     NAMESRV_ADDR=127.0.0.1:9876 cargo run -p apogee-client --example work_queue

use std::time::Duration;

use apogee_client::admin::Topic;
use apogee_client::{ClientBuilder, Error, Filter, Message, Position};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let client = ClientBuilder::from_env().connect().await?;
    client.admin().create_topic(Topic::new("jobs").queues(1)).await?;
    let jobs = (1..=10).map(|number| Message::new("jobs", format!("job {number}")));
    client.producer().start().await?.send_batch(jobs).await?;

    let worker = client.pop_consumer("workers").subscribe("jobs", Filter::all());
    let worker = worker.start_from(Position::Earliest).start().await?;
    loop {
        let jobs = worker.receive().max(4).wait(Duration::from_secs(1)).await?;
        if jobs.is_empty() {
            return client.close().await;
        }
        for job in jobs {
            println!("{:?}", job.body());
            job.ack().await?;
        }
    }
}
