use std::collections::BTreeSet;
use std::sync::Arc;

use apogee_client::ErrorKind;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::support::*;

/// With an external broker, `APOGEE_TEST_RESTART` names a program that restarts it.
#[tokio::test]
async fn a_restart_under_load_loses_nothing() {
    if let Some(name_server) = external_name_server() {
        let program = std::env::var("APOGEE_TEST_RESTART").unwrap();
        let restart =
            move || assert!(std::process::Command::new(program).status().unwrap().success());
        return survive(name_server, async { tokio::task::spawn_blocking(restart).await.unwrap() })
            .await;
    }
    let directory = tempfile::tempdir().unwrap();
    let start = |port| node(&directory).namesrv_port(port).broker_port(port + 3).start();
    // Below the range that the system hands out, so nothing takes the ports during the restart.
    let (mut port, mut server) = (0, None);
    for _ in 0..20 {
        port = fastrand::u16(12_000..19_000);
        server = start(port).await.ok();
        if server.is_some() {
            break;
        }
    }
    let restart = async {
        server.take().unwrap().stop().await.unwrap();
        tokio::time::sleep(SECOND).await;
        server = Some(start(port).await.unwrap());
    };
    survive(format!("127.0.0.1:{port}"), restart).await;
}

async fn survive(name_server: String, restart: impl Future<Output = ()>) {
    let fixture = Fixture::on(name_server, 4).await;
    let (concurrent, orderly) = (Seen::default(), Seen::default());
    let _first = fixture.push(&fixture.client).start(concurrent.handler()).await.unwrap();
    let second = fixture.client.push_consumer(unique("orderly")).orderly();
    let second = second.subscribe(&fixture.topic, apogee_client::Filter::all());
    let _second = second.start(orderly.handler()).await.unwrap();

    let (confirmed, stop) = (Arc::new(Mutex::new(BTreeSet::new())), CancellationToken::new());
    let sender = async |first: u32| {
        for number in (first..).step_by(8).take_while(|_| !stop.is_cancelled()) {
            let mut message = fixture.message(number);
            while let Err(error) = fixture.producer.send(message).await {
                let kind = error.kind();
                assert!(!matches!(kind, ErrorKind::Invalid | ErrorKind::Closed), "{error}");
                message = error.into_message().unwrap();
            }
            confirmed.lock().insert(number);
        }
    };
    let disturb = async {
        until(true, async || confirmed.lock().len() > 300).await;
        restart.await;
        let before = confirmed.lock().len();
        until(true, async || confirmed.lock().len() > before + 300).await;
        stop.cancel();
    };
    tokio::join!(futures_util::future::join_all((0..8).map(sender)), disturb);
    let confirmed = confirmed.lock().clone();
    concurrent.wait_for(confirmed.clone()).await;
    orderly.wait_for(confirmed).await;
}
