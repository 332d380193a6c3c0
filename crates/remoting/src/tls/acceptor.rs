use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::sign::SingleCertAndKey;

use super::expiry::Renewed;
use super::{Identity, authorities, provider};
use crate::{Socket, Stream, Watched};

/// The listening end of TLS.
#[derive(Clone)]
pub struct Acceptor {
    config: Arc<Watched<ServerConfig>>,
    identity: Arc<Renewed>,
}

impl Acceptor {
    /// With a `client_authority`, every client must show a certificate that it signed.
    pub fn new(identity: Identity, client_authority: Option<PathBuf>) -> io::Result<Self> {
        let paths = identity.paths().into_iter().chain(client_authority.clone()).collect();
        let identity = Arc::new(Renewed::new(identity));
        let own = identity.clone();
        let config = Watched::new(paths, move || configure(&own, client_authority.as_deref()))?;
        Ok(Self { config: config.into(), identity })
    }

    /// Of the certificate that a new connection would get, in seconds since the Unix epoch.
    pub fn expiry(&self) -> Option<i64> {
        self.config.refresh();
        self.identity.expiry()
    }

    pub async fn secure(&self, socket: TcpStream) -> io::Result<Stream> {
        self.config.refresh();
        let stream = TlsAcceptor::from(self.config.get()).accept(Socket::from(socket)).await?;
        Ok(Stream::Right(Box::new(stream.into())))
    }
}

fn configure(identity: &Renewed, client_authority: Option<&Path>) -> io::Result<ServerConfig> {
    let verifier = match client_authority {
        Some(path) => {
            WebPkiClientVerifier::builder_with_provider(authorities(path)?.into(), provider())
                .build()
                .map_err(io::Error::other)?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.load()?)));
    // Browsers offer both and get the first. The gRPC SDKs offer only the second.
    config.alpn_protocols = vec![b"http/1.1".into(), b"h2".into()];
    Ok(config)
}
