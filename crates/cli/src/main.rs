//! The `apogee` command.

mod bench;
mod config;
mod consume;
mod message;
mod output;
mod produce;
mod serve;
mod session;
mod store;
mod topic;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// With many requests in flight, the system's allocator takes an eighth of a send's CPU.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A message broker that speaks Apache RocketMQ's protocol.
#[derive(Parser)]
#[command(name = "apogee", version)]
struct Arguments {
    #[command(flatten)]
    globals: session::Globals,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node: a name server and a broker.
    Serve(serve::Options),
    /// Check a node's settings.
    #[command(subcommand)]
    Config(config::Command),
    /// Send a message, or one for each line of standard input.
    Produce(produce::Options),
    /// Print a topic's messages as they come.
    Consume(consume::Options),
    /// Manage topics.
    #[command(subcommand)]
    Topic(topic::Command),
    /// Act on single messages.
    #[command(subcommand)]
    Message(message::Command),
    /// Inspect, verify, repair or back up a data directory.
    Store(store::Options),
    /// Measure the rate and latency of any RocketMQ broker.
    Bench(bench::Options),
}

/// Exits with 1 on a failure. Misuse exits with 2, from the argument parser.
fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("apogee: {}", output::escape(format!("{error:#}").as_bytes()));
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: Arguments) -> anyhow::Result<()> {
    match arguments.command {
        Command::Serve(options) => serve::run(&options),
        Command::Config(command) => config::run(arguments.globals.output, &command),
        Command::Produce(options) => produce::run(&arguments.globals, &options),
        Command::Consume(options) => consume::run(&arguments.globals, &options),
        Command::Topic(command) => topic::run(&arguments.globals, &command),
        Command::Message(command) => message::run(&arguments.globals, &command),
        Command::Store(options) => store::run(arguments.globals.output, &options),
        Command::Bench(options) => bench::run(&arguments.globals.name_servers(), &options),
    }
}
