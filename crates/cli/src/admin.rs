//! What the operator's commands have in common.

use apogee_client::admin::Admin;

use crate::output::Format;
use crate::session::{Globals, is_broken_pipe};

impl Globals {
    /// A reader that has had enough of the output, as `head` has, is no failure.
    pub fn with_admin(
        &self,
        command: impl AsyncFnOnce(&Admin, Format) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let result = self.with_client(async |client| command(&client.admin(), self.output).await);
        result.or_else(|error| if is_broken_pipe(&error) { Ok(()) } else { Err(error) })
    }
}
