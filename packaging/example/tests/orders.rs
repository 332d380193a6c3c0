use apogee_client::{Client, Filter, Message, Position};
use apogee_server::Server;

#[tokio::test]
async fn an_order_arrives() -> Result<(), Box<dyn std::error::Error>> {
    let data = tempfile::tempdir()?;
    let node = Server::builder(data.path()).free_ports().start().await?;
    let client = Client::builder(node.namesrv_address().to_string()).connect().await?;

    client.producer().start().await?.send(Message::new("orders", "o-17 paid")).await?;
    let audit = client.pull_consumer("audit").subscribe("orders", Filter::all());
    let audit = audit.start_from(Position::Earliest).start().await?;
    assert_eq!(&audit.recv().await?.body()[..], b"o-17 paid");
    Ok(())
}
