//! One client of the cluster for each user who has asked lately.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use apogee_client::{Client, Credentials, Error};
use apogee_node::Host;
use parking_lot::Mutex;

/// Past this many, a request has a client of its own.
const CLIENTS_MAX: usize = 64;
const LIFETIME: Duration = Duration::from_secs(120);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Login {
    pub user: String,
    pub secret: String,
}

#[derive(Default)]
pub struct Clients(Mutex<HashMap<Option<Login>, Client>>);

impl Clients {
    pub async fn get(
        self: &Arc<Self>,
        host: &Host,
        login: Option<&Login>,
    ) -> Result<Client, Error> {
        let login = login.cloned();
        if let Some(client) = self.0.lock().get(&login) {
            return Ok(client.clone());
        }
        let mut builder = Client::builder(host.name_servers.join(";"))
            .request_timeout(REQUEST_TIMEOUT)
            .relaying(host.access.connector());
        if let Some(Login { user, secret }) = &login {
            builder = builder.credentials(Credentials::new(user, secret));
        }
        let client = builder.connect().await?;
        let mut clients = self.0.lock();
        if clients.len() < CLIENTS_MAX && clients.insert(login.clone(), client.clone()).is_none() {
            let (this, closing) = (self.clone(), host.closing.clone());
            // A client closes when the last request that uses it is done.
            tokio::spawn(async move {
                closing.run_until_cancelled(tokio::time::sleep(LIFETIME)).await;
                this.0.lock().remove(&login);
            });
        }
        Ok(client)
    }

    /// A client with bad credentials would keep knocking at every broker.
    pub fn forget(&self, login: &Login) {
        self.0.lock().remove(&Some(login.clone()));
    }
}
