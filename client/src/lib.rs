//! Reaching an aggregator at `https://HOST:PORT`: whom the caller trusts, and how it proves who it is.

#[allow(unsafe_code)]
pub mod munge;

use std::{
    error::Error,
    fs,
    path::{Path, PathBuf},
};

use tonic::{
    metadata::AsciiMetadataValue,
    transport::{Certificate, ClientTlsConfig, Endpoint, Uri},
};

/// Where `spulse certificate` puts the certificate, and where callers look for their copy of it.
pub const DEFAULT_CERTIFICATE: &str = "/etc/spulse/server.crt";

pub type Failure = Box<dyn Error + Send + Sync>;

/// The files are read anew for each connection, so replacing one needs no restart.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Credentials {
    /// The aggregator's certificate, or that of the authority that signed it. Nothing else is trusted.
    pub ca: Option<PathBuf>,
    /// Without a token, MUNGE vouches for the caller's uid.
    pub token_file: Option<PathBuf>,
    pub munge_socket: Option<PathBuf>,
}

/// Accepts `https://HOST:PORT` and nothing else.
pub fn https_address(text: &str) -> Option<Uri> {
    let uri: Uri = text.parse().ok()?;
    let plain = uri.path_and_query()? == "/" && !uri.host()?.is_empty() && !text.contains('@');
    (uri.scheme_str() == Some("https") && uri.port_u16().is_some() && plain).then_some(uri)
}

impl Credentials {
    pub fn endpoint(&self, address: &Uri) -> Result<Endpoint, Failure> {
        let ca = self.ca.as_deref().unwrap_or(Path::new(DEFAULT_CERTIFICATE));
        let pem = read(ca, "a copy of the aggregator's certificate")?;
        if !pem.contains("-----BEGIN CERTIFICATE-----") {
            return Err(format!("{} holds no certificate in PEM form", ca.display()).into());
        }
        // An IPv6 address has brackets in a URL, but not in a certificate.
        let host = address.host().unwrap_or_default().trim_matches(['[', ']']);
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(pem))
            .domain_name(host);
        Ok(Endpoint::from(address.clone()).tls_config(tls)?)
    }

    /// The `authorization` header for one call. It may wait for munged.
    pub fn authorization(&self) -> Result<AsciiMetadataValue, Failure> {
        let text = match &self.token_file {
            Some(file) => format!("Bearer {}", read(file, "the token")?.trim()),
            None => match munge::encode(self.munge_socket.as_deref()) {
                Ok(credential) => format!("Munge {}", credential.trim()),
                Err(cause) => {
                    return Err(format!("no token is given, and MUNGE failed: {cause}").into());
                }
            },
        };
        let mut value: AsciiMetadataValue = text
            .parse()
            .map_err(|_| "the token file must hold the token alone")?;
        value.set_sensitive(true);
        Ok(value)
    }
}

/// Editors on Windows put a byte order mark first.
fn read(file: &Path, what: &str) -> Result<String, Failure> {
    let text = fs::read_to_string(file)
        .map_err(|error| format!("cannot read {what} in {}: {error}", file.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_has_tls_a_host_and_a_port() {
        for good in [
            "https://head:10342",
            "https://10.0.0.1:1/",
            "https://[::1]:443",
        ] {
            assert!(super::https_address(good).is_some(), "{good}");
        }
        for bad in [
            "",
            "head:1",
            "http://head:1",
            "https://head",
            "https://:1",
            "https://a@b:1",
            "https://a:1/b",
        ] {
            assert_eq!(super::https_address(bad), None, "{bad}");
        }
    }
}
