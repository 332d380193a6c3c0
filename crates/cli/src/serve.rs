//! `apogee serve`: runs a node until it is told to stop.

use std::io::{IsTerminal, Write};

use apogee_server::{ErrorKind, Server};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

pub use crate::config::Options;
use crate::config::{Configuration, LogFormat, Role, Settings};

pub fn run(options: &Options) -> anyhow::Result<()> {
    let configuration = options.load()?;
    let settings = &configuration.settings;
    start_logging(settings);
    configuration.warn();
    match (serve(&configuration), settings.log_format) {
        // Whatever collects the log could not read the usual last words.
        (Err(error), LogFormat::Json) => {
            tracing::error!("{error:#}");
            std::process::exit(1)
        }
        (result, _) => result,
    }
}

fn serve(configuration: &Configuration) -> anyhow::Result<()> {
    raise_descriptor_limit();
    tokio::runtime::Runtime::new()?.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let server =
            configuration.builder()?.start().await.map_err(|error| match error.kind() {
                ErrorKind::Settings => configuration.locate(error.into()),
                _ => error.into(),
            })?;
        // Nobody needs to be listening for this line.
        let _ = writeln!(std::io::stdout(), "{}", ready_line(&configuration.settings, &server));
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

fn start_logging(settings: &Settings) {
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(settings.log_level)
        .with_target(false);
    match settings.log_format {
        LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

fn ready_line(settings: &Settings, server: &Server) -> String {
    let name_server = format!("name server {}", server.namesrv_address());
    let broker = format!("broker {} {}", settings.broker_name, server.broker_address());
    let parts = match settings.role {
        Role::All => format!("{name_server}, {broker}"),
        Role::Namesrv => name_server,
        Role::Broker => broker,
    };
    format!(
        "Apogee {} boot success: {parts}, console http://{}, data {}",
        env!("CARGO_PKG_VERSION"),
        server.http_address(),
        settings.data.display()
    )
}

/// The usual soft limit of 1,024 is far too few connections. If it cannot be raised, fewer are taken.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
