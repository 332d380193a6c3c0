//! A program that depends on the client alone. It sends a message to `NAMESRV_ADDR`, and reads it back.

use apogee_client::{ClientBuilder, Error, Filter, Message, Position};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let client = ClientBuilder::from_env().connect().await?;
    client.producer().start().await?.send(Message::new("charges", "c-9 booked")).await?;

    let books = client.pull_consumer("books").subscribe("charges", Filter::all());
    let books = books.start_from(Position::Earliest).start().await?;
    println!("{}", String::from_utf8_lossy(books.recv().await?.body()));
    client.close().await
}
