//! `apogee serve`: runs a node until it is told to stop.

mod errors;

use std::io::{IsTerminal, Write};

use apogee_server::{ErrorKind, Server};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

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
    let loops = apogee_server::further_loops()?;
    apogee_server::run_event_loop(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut signalled = async || {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        // Files are read again when they change, so a hangup asks for nothing.
        let _ignored = signal(SignalKind::hangup())?;
        let builder =
            configuration.builder()?.loops(loops.iter().map(Runtime::handle).cloned().collect());
        // A blank replica waits for its peers, for as long as that takes.
        let started = tokio::select! {
            started = builder.start() => started,
            () = signalled() => return Ok(()),
        };
        let server = started.map_err(|error| match error.kind() {
            ErrorKind::Settings => configuration.locate(error.into()),
            _ => error.into(),
        })?;
        let announce = async {
            server.ready().await;
            // Nobody needs to be listening for this line.
            let _ = writeln!(std::io::stdout(), "{}", ready_line(&configuration.settings, &server));
            std::future::pending::<()>().await
        };
        tokio::select! {
            () = signalled() => {}
            () = announce => {}
            _ = server.failed() => {}
        }
        tokio::select! {
            () = server.leave() => {}
            () = signalled() => {}
        }
        server.stop().await?;
        tracing::info!("stopped cleanly");
        Ok(())
    })?
}

fn start_logging(settings: &Settings) {
    // openraft reports each failed call and each step of an election. The group tells what matters.
    let consensus =
        if settings.log_level >= Level::DEBUG { LevelFilter::INFO } else { LevelFilter::OFF };
    let filter = Targets::new().with_default(settings.log_level).with_target("openraft", consensus);
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(settings.log_level)
        .with_target(false);
    match settings.log_format {
        LogFormat::Text => log
            .with_ansi(std::io::stderr().is_terminal())
            .finish()
            .with(filter)
            .with(errors::ToDoctor)
            .init(),
        LogFormat::Json => {
            log.json().flatten_event(true).finish().with(filter).with(errors::ToDoctor).init()
        }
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
    let scheme = if settings.requires_tls() { "https" } else { "http" };
    format!(
        "Apogee {} boot success: {parts}, console {scheme}://{}, data {}",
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
