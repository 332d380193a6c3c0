//! `apogee probe`: the health check of an image that has no other program.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use apogee_remoting::tls::Connector;
use clap::Args;
use http_body_util::{BodyExt, Limited};
use hyper::{Request, header};
use hyper_util::rt::TokioIo;

const ANSWER_BYTES_MAX: usize = 4096;

#[derive(Args)]
pub struct Options {
    /// Ask only whether the node runs, and not whether it is ready for clients.
    #[arg(long)]
    live: bool,
    #[command(flatten)]
    node: crate::config::Options,
}

pub fn run(patience: Duration, options: &Options) -> anyhow::Result<()> {
    let (bound, tls) = options.node.load()?.settings.http_endpoint()?;
    ensure!(bound.port() != 0, "http-port is 0, so pass the one that the node picked");
    let address = match bound {
        _ if !bound.ip().is_unspecified() => bound,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, bound.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, bound.port()).into(),
    };
    let path = if options.live { "/healthz" } else { "/readyz" };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let answer = runtime.block_on(async {
        // A node that is recovering its log, or waiting for its first peers, accepts and is silent.
        tokio::time::timeout(patience, get(&address.to_string(), tls.as_ref(), path))
            .await
            .map_err(|_| anyhow!("no answer; it may still be starting"))?
    });
    answer.with_context(|| format!("the node at {address}"))
}

async fn get(address: &str, tls: Option<&Connector>, path: &str) -> anyhow::Result<()> {
    let stream = apogee_remoting::dial(address, tls).await?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::get(path).header(header::HOST, address).body(String::new())?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, ANSWER_BYTES_MAX).collect().await.map_err(|it| anyhow!(it))?;
    ensure!(head.status.is_success(), "{}", String::from_utf8_lossy(&body.to_bytes()).trim());
    Ok(())
}
