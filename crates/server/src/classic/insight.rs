//! The requests that only Apogee answers.

use std::sync::Arc;

use apogee_protocol::Command;
use apogee_remoting::Reply;

use super::broker::Session;

pub fn dispatch(_session: &Arc<Session>, request: Command) -> Reply {
    Reply::Now(Command::not_supported(request.code))
}
