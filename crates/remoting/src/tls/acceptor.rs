use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::sign::SingleCertAndKey;

use super::{Identity, authorities, provider};
use crate::{Stream, Watched};

/// The listening end of TLS.
pub struct Acceptor(Watched<ServerConfig>);

impl Acceptor {
    /// With a `client_authority`, every client must show a certificate that it signed.
    pub fn new(identity: Identity, client_authority: Option<PathBuf>) -> io::Result<Self> {
        let paths = identity.paths().into_iter().chain(client_authority.clone()).collect();
        Watched::new(paths, move || configure(&identity, client_authority.as_deref())).map(Self)
    }

    pub async fn secure(&self, socket: TcpStream) -> io::Result<Stream> {
        self.0.refresh();
        let stream = TlsAcceptor::from(self.0.get()).accept(socket).await?;
        Ok(Stream::Right(Box::new(stream.into())))
    }
}

fn configure(identity: &Identity, client_authority: Option<&Path>) -> io::Result<ServerConfig> {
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
