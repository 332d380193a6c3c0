use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::sign::SingleCertAndKey;
use tokio_rustls::rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use super::expiry::Renewed;
use super::{Identity, authorities, certificates, provider};
use crate::{Socket, Stream, Watched};

/// Which servers to believe. One that shows this end's own certificate always is.
#[derive(Clone, Debug, Default)]
pub enum Trust {
    /// Those signed by an authority that the operating system trusts.
    #[default]
    System,
    /// Those signed by a certificate in this file, or that show one of them itself.
    File(PathBuf),
    Anybody,
}

/// The dialing end of TLS.
#[derive(Clone)]
pub struct Connector {
    config: Arc<Watched<ClientConfig>>,
    server_name: Option<ServerName<'static>>,
}

impl Connector {
    /// Certificates must name `server_name`, or else the host that is dialed.
    pub fn new(
        trust: Trust,
        identity: Option<Identity>,
        server_name: Option<&str>,
    ) -> io::Result<Self> {
        let mut paths = identity.as_ref().map(Identity::paths).unwrap_or_default();
        if let Trust::File(path) = &trust {
            paths.push(path.clone());
        }
        let identity = identity.map(Renewed::new);
        Ok(Self {
            config: Watched::new(paths, move || configure(&trust, identity.as_ref()))?.into(),
            server_name: server_name.map(parse_name).transpose()?,
        })
    }

    pub(crate) async fn secure(&self, address: &str, socket: TcpStream) -> io::Result<Stream> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = self.server_name.clone().map_or_else(|| parse_name(host), Ok)?;
        self.config.refresh();
        let stream =
            TlsConnector::from(self.config.get()).connect(name, Socket::from(socket)).await;
        let stream =
            stream.map_err(|cause| io::Error::new(cause.kind(), format!("TLS failed: {cause}")))?;
        Ok(Stream::Right(Box::new(stream.into())))
    }
}

fn parse_name(host: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
        .map_err(|_| io::Error::other(format!("{host:?} is no name that a certificate can have")))
}

fn configure(trust: &Trust, identity: Option<&Renewed>) -> io::Result<ClientConfig> {
    let own = identity.map(Renewed::load).transpose()?;
    let (roots, mut pinned) = match trust {
        Trust::System => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            (Some(roots), Vec::new())
        }
        Trust::File(path) => (Some(authorities(path)?), certificates(path)?),
        Trust::Anybody => (None, Vec::new()),
    };
    pinned.extend(own.as_ref().and_then(|own| own.cert.first().cloned()));
    let algorithms = provider().signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { roots, pinned, algorithms }));
    Ok(match own {
        Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
        None => builder.with_no_client_auth(),
    })
}

/// The usual checks, except for a certificate that is known byte for byte. That is what lets a node
/// dial itself by any address, and a client trust a self-signed certificate.
#[derive(Debug)]
struct Verifier {
    /// `None` believes anybody.
    roots: Option<RootCertStore>,
    pinned: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots
            && !self.pinned.iter().any(|pinned| pinned[..] == certificate[..])
        {
            let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
