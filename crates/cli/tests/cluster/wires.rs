//! The network between real processes: a proxy for each way from one node to another, and a load
//! balancer for the shared address.

use std::collections::BTreeSet;
use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

type Way = (usize, usize);

/// Bytes on a blocked way wait, as they do in TCP while a link is down.
#[derive(Clone, Default)]
pub struct Wires(watch::Sender<BTreeSet<Way>>);

async fn listen<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> u16
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            tokio::spawn(serve(stream));
        }
    });
    port
}

async fn dial(port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(("127.0.0.1", port)).await?;
    stream.set_nodelay(true).map(|()| stream)
}

impl Wires {
    /// Returns the port at which the first node finds the second's `target`.
    pub async fn lay(&self, (from, to): Way, target: u16) -> u16 {
        let wires = self.clone();
        listen(move |mut near| {
            let wires = wires.clone();
            async move {
                let mut far = dial(target).await?;
                let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
                tokio::select! {
                    ended = wires.carry((from, to), from_near, to_far) => ended,
                    ended = wires.carry((to, from), from_far, to_near) => ended,
                }
            }
        })
        .await
    }

    async fn carry(
        &self,
        way: Way,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
    ) -> io::Result<()> {
        let (mut bytes, mut blocked) = (vec![0; 64 << 10], self.0.subscribe());
        loop {
            let count = from.read(&mut bytes).await.unwrap_or(0);
            let _ = blocked.wait_for(|ways| !ways.contains(&way)).await.map(drop);
            match count {
                0 => return Ok(()),
                _ => to.write_all(&bytes[..count]).await?,
            }
        }
    }

    pub fn block(&self, ways: impl IntoIterator<Item = Way>) {
        self.0.send_modify(|blocked| blocked.extend(ways));
    }

    pub fn heal(&self) {
        self.0.send_modify(BTreeSet::clear);
    }
}

/// Returns a port that leads to any of `targets` that takes connections.
pub async fn balance(targets: Vec<u16>) -> u16 {
    listen(move |mut client| {
        let mut targets = targets.clone();
        fastrand::shuffle(&mut targets);
        async move {
            for target in targets {
                if let Ok(mut node) = dial(target).await {
                    // A balancer that forwards packets passes on the reset of a killed process.
                    let copied = copy_bidirectional(&mut client, &mut node).await;
                    return copied.map(drop).or_else(|_| client.set_zero_linger());
                }
            }
            Ok(())
        }
    })
    .await
}
