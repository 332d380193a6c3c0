//! `apogee message`

use apogee_client::RecallHandle;
use clap::Subcommand;
use serde_json::json;

use crate::session::Globals;

#[derive(Subcommand)]
pub enum Command {
    /// Take back a delayed message that is not yet due.
    Recall {
        /// What `apogee produce` printed for the message.
        handle: RecallHandle,
    },
}

pub fn run(globals: &Globals, command: &Command) -> anyhow::Result<()> {
    let Command::Recall { handle } = command;
    globals.with_client(async |client| {
        client.producer().start().await?.recall(handle).await?;
        let id = handle.message_id();
        Ok(globals.output.print(format!("recalled {id}"), || json!({ "id": id }))?)
    })
}
