//! How a client proves who it is, and checks whom it talks to.

use std::fmt;
use std::path::PathBuf;

use apogee_protocol::access;
use apogee_remoting::tls::{Connector, Identity, Trust};

use crate::Error;

/// A user's name and secret, which RocketMQ 4 calls the access key and the secret key. Requests
/// carry a signature made with the secret, and never the secret.
#[derive(Clone)]
pub struct Credentials(pub(crate) access::Credentials);

impl Credentials {
    /// Credentials for [`ClientBuilder::credentials`](crate::ClientBuilder::credentials).
    pub fn new(user: impl Into<String>, secret: impl Into<String>) -> Self {
        Self(access::Credentials { user: user.into(), secret: secret.into() })
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// TLS to name servers and brokers. Its files are PEM, and are read again when they change.
///
/// ```
/// # use apogee_client::Tls;
/// let mutual = Tls::new().authority("ca.pem").certificate("billing.pem", "billing.key");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Tls {
    trust: Trust,
    certificate: Option<(PathBuf, PathBuf)>,
    server_name: Option<String>,
}

impl Tls {
    /// Believes the servers that the operating system's authorities vouch for.
    pub fn new() -> Self {
        Self::default()
    }

    /// Believes only servers signed by a certificate in this file, or that show one of them.
    pub fn authority(self, file: impl Into<PathBuf>) -> Self {
        Self { trust: Trust::File(file.into()), ..self }
    }

    /// Believes any server, as RocketMQ's own clients do by default. Whoever can intercept the
    /// connection can then read and change it.
    pub fn unverified(self) -> Self {
        Self { trust: Trust::Anybody, ..self }
    }

    /// The certificate chain and private key to show to a server that asks for mutual TLS.
    pub fn certificate(self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { certificate: Some((chain.into(), key.into())), ..self }
    }

    /// The name that servers' certificates must have, in place of the host that is dialed. Routes
    /// often give brokers by IP address.
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self { server_name: Some(name.into()), ..self }
    }

    pub(crate) fn load(self) -> Result<Connector, Error> {
        let identity =
            self.certificate.map(|(certificate, key)| Identity::Files { certificate, key });
        Connector::new(self.trust, identity, self.server_name.as_deref())
            .map_err(|cause| Error::invalid(format!("cannot set up TLS: {cause}")))
    }
}
