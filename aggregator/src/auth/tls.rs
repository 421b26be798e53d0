//! The daemon's side of TLS.

use std::{io, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig, crypto,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
    server::TlsStream,
};

use crate::config::TlsConfig;

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// `protocol` is the one spoken inside, by its ALPN name.
    pub fn load(
        TlsConfig {
            certificate, key, ..
        }: &TlsConfig,
        protocol: &str,
    ) -> Result<Self> {
        let chain = CertificateDer::pem_file_iter(certificate)
            .and_then(Iterator::collect)
            .with_context(|| {
                format!(
                    "cannot read the certificate {} (`spulse certificate` makes one)",
                    certificate.display()
                )
            })?;
        let secret = PrivateKeyDer::from_pem_file(key)
            .with_context(|| format!("cannot read the key {}", key.display()))?;
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but it is what the clients use too"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, secret)
            .with_context(|| {
                format!(
                    "{} is no certificate for the key {}",
                    certificate.display(),
                    key.display()
                )
            })?;
        config.alpn_protocols = vec![protocol.into()];
        Ok(Tls(Arc::new(config).into()))
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        timeout(HANDSHAKE_PATIENCE, self.0.accept(stream)).await?
    }
}
