//! The `apogee` command.

mod bench;
mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A message broker that speaks Apache RocketMQ's protocol.
#[derive(Parser)]
#[command(name = "apogee", version)]
struct Arguments {
    /// Name servers, as HOST:PORT, separated by semicolons.
    #[arg(short, long, global = true, env = "NAMESRV_ADDR", default_value = "127.0.0.1:9876")]
    name_server: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node: a name server and a broker.
    Serve(serve::Options),
    /// Measure the rate and latency of any RocketMQ broker.
    Bench(bench::Options),
}

/// Exits with 1 on a failure. Misuse exits with 2, from the argument parser.
fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("apogee: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: Arguments) -> anyhow::Result<()> {
    match arguments.command {
        Command::Serve(options) => serve::run(&options),
        Command::Bench(options) => bench::run(&arguments.name_server, &options),
    }
}
