//! `apogee serve`: runs a node until it is told to stop.

use std::io::{IsTerminal, Write};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use apogee_server::{Builder, Server};
use bytesize::ByteSize;
use clap::{ArgAction, Args, ValueEnum};
use humantime::parse_duration;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Args)]
pub struct Options {
    /// Where the node keeps everything.
    #[arg(long, value_name = "DIR", default_value = "apogee-data")]
    data: PathBuf,
    /// What a success reply promises.
    #[arg(long, default_value = "sync")]
    flush: Flush,
    /// What to run.
    #[arg(long, default_value = "all")]
    role: Role,
    /// The address to listen on.
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,
    /// The broker's address for clients [default: the one through which each reached this node].
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<String>,
    /// Listen off loopback although anybody who can connect can do anything.
    #[arg(long)]
    insecure: bool,
    /// The name server's port.
    #[arg(long, value_name = "PORT", default_value_t = 9876)]
    namesrv_port: u16,
    /// The broker's port. The port two below it is opened too, for the VIP channel.
    #[arg(long, value_name = "PORT", default_value_t = 10911)]
    broker_port: u16,
    /// The port for the gRPC SDKs.
    #[arg(long, value_name = "PORT", default_value_t = 8081)]
    grpc_port: u16,
    /// The port for the console and metrics.
    #[arg(long, value_name = "PORT", default_value_t = 8082)]
    http_port: u16,
    /// Other name servers for the broker to register with.
    #[arg(id = "namesrv", short = 'n', long = "namesrv", value_name = "HOST:PORT;...")]
    register_with: Option<String>,
    /// The cluster that the broker belongs to.
    #[arg(long, value_name = "NAME", default_value = "DefaultCluster")]
    cluster: String,
    /// The broker's name, unique among those that share a name server.
    #[arg(long, value_name = "NAME", default_value = "broker-a")]
    broker_name: String,
    /// How long a message is kept, consumed or not, unless its topic has a retention of its own.
    #[arg(long, value_name = "DURATION", default_value = "72h", value_parser = parse_duration)]
    retention: Duration,
    /// Expire the oldest messages early, consumed or not, to keep the log near this size, such as
    /// 500GiB [default: no limit; a full disk refuses sends].
    #[arg(long, value_name = "SIZE")]
    retention_size: Option<ByteSize>,
    /// The largest message body, or batch of messages.
    #[arg(long, value_name = "SIZE", default_value = "4MiB")]
    max_message_size: ByteSize,
    /// Whether a first send creates its topic.
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    auto_create_topics: bool,
    /// Whether a first consumer creates its group.
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    auto_create_groups: bool,
    /// The delay of level 1, 2, and so on.
    #[arg(long, value_name = "DURATIONS", value_parser = parse_levels)]
    #[arg(default_value = "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h")]
    delay_levels: Box<[Duration]>,
    /// How long a transaction may stay undecided before its first check.
    #[arg(long, value_name = "DURATION", default_value = "6s", value_parser = parse_duration)]
    transaction_timeout: Duration,
    /// The time between the checks of a transaction.
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    transaction_check_interval: Duration,
    /// After how many answers of "unknown" a transaction is left to an operator.
    #[arg(long, value_name = "COUNT", default_value_t = 15)]
    transaction_check_limit: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Flush {
    /// The message is on disk.
    Sync,
    /// The message survives a crash of the process, and after half a second a power cut.
    Async,
}

#[derive(Clone, Copy, ValueEnum)]
enum Role {
    /// A name server and a broker.
    All,
    /// Only a name server.
    Namesrv,
    /// Only a broker, which needs --namesrv.
    Broker,
}

fn parse_levels(text: &str) -> Result<Box<[Duration]>, String> {
    text.split_whitespace()
        .map(|level| parse_duration(level).map_err(|error| format!("{level}: {error}")))
        .collect()
}

impl Options {
    fn builder(&self) -> Builder {
        let builder = Server::builder(&self.data)
            .flush(match self.flush {
                Flush::Sync => apogee_server::Flush::Sync,
                Flush::Async => apogee_server::Flush::Async,
            })
            .role(match self.role {
                Role::All => apogee_server::Role::All,
                Role::Namesrv => apogee_server::Role::NameServer,
                Role::Broker => apogee_server::Role::Broker,
            })
            .bind(self.bind)
            .insecure(self.insecure)
            .namesrv_port(self.namesrv_port)
            .broker_port(self.broker_port)
            .grpc_port(self.grpc_port)
            .http_port(self.http_port)
            .name_servers(self.register_with.as_deref().unwrap_or_default())
            .cluster(&self.cluster)
            .broker_name(&self.broker_name)
            .retention(self.retention)
            .max_message_size(self.max_message_size.0.try_into().unwrap_or(usize::MAX))
            .auto_create_topics(self.auto_create_topics)
            .auto_create_groups(self.auto_create_groups)
            .delay_levels(self.delay_levels.iter().copied())
            .transaction_timeout(self.transaction_timeout)
            .transaction_check_interval(self.transaction_check_interval)
            .transaction_check_limit(self.transaction_check_limit);
        let builder = self
            .retention_size
            .iter()
            .fold(builder, |builder, size| builder.retention_size(size.0));
        self.advertise.iter().fold(builder, Builder::advertise)
    }

    fn ready_line(&self, server: &Server) -> String {
        let name_server = format!("name server {}", server.namesrv_address());
        let broker = format!("broker {} {}", self.broker_name, server.broker_address());
        let parts = match self.role {
            Role::All => format!("{name_server}, {broker}"),
            Role::Namesrv => name_server,
            Role::Broker => broker,
        };
        format!(
            "Apogee {} boot success: {parts}, data {}",
            env!("CARGO_PKG_VERSION"),
            self.data.display()
        )
    }
}

/// The usual soft limit of 1,024 is far too few connections. If it cannot be raised, fewer are taken.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .init();
    raise_descriptor_limit();

    tokio::runtime::Runtime::new()?.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let server = options.builder().start().await?;
        // Nobody needs to be listening for this line.
        let _ = writeln!(std::io::stdout(), "{}", options.ready_line(&server));
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = server.failed() => {}
        }
        server.stop().await?;
        tracing::info!("stopped cleanly");
        Ok(())
    })
}
