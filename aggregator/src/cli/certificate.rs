//! `spulse certificate`

use std::{
    fs::{self, File, Permissions},
    io::Write,
    net::IpAddr,
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use tokio_rustls::rustls::pki_types::DnsName;

use crate::{auth, config::Config};

#[derive(clap::Args)]
pub struct Args {
    /// The names and addresses by which callers reach this machine, besides its host name and loopback
    #[arg(value_name = "HOST")]
    hosts: Vec<String>,
    /// The configuration, whose [tls] says where the files go [default: /etc/spulse/spulse.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Replace an existing certificate. Every caller then needs a copy of the new one
    #[arg(long)]
    force: bool,
}

pub fn run(
    Args {
        mut hosts,
        config,
        force,
    }: Args,
) -> Result<()> {
    let Config { tls, data_dir, .. } = Config::load(config.as_deref())?;
    for host in &hosts {
        let valid = host.parse::<IpAddr>().is_ok() || DnsName::try_from(host.as_str()).is_ok();
        ensure!(
            valid,
            "{host:?} is no host name or address; write it with no scheme or port"
        );
    }
    for file in [&tls.certificate, &tls.key] {
        ensure!(
            force || !file.exists(),
            "{} exists, and callers may trust it; --force replaces it",
            file.display()
        );
    }
    hosts.extend(
        auth::own_names()
            .into_iter()
            .chain(["127.0.0.1".into(), "::1".into()]),
    );
    hosts.sort();
    hosts.dedup();

    // It never expires: callers trust this one file, so a date would only be a day on which they all stop.
    let mut params = CertificateParams::new(hosts.clone())?;
    params.distinguished_name.push(DnType::CommonName, "Spulse");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate()?;
    let certificate = params.self_signed(&key)?;

    // The daemon runs as whoever owns its data, and has to read the key.
    let daemon = fs::metadata(data_dir)
        .ok()
        .map(|dir| dir.uid())
        .filter(|_| geteuid().is_root());
    write(&tls.key, &key.serialize_pem(), 0o600, daemon)?;
    write(&tls.certificate, &certificate.pem(), 0o644, None)?;
    let (certificate, key) = (tls.certificate.display(), tls.key.display());
    println!(
        "Made {certificate} for {}, and its key {key}.",
        hosts.join(", ")
    );
    println!(
        "Copy the certificate, never the key, to each machine that calls this one. Then set `listen` or `http`, or reload the daemon if that is done."
    );
    Ok(())
}

fn write(path: &Path, text: &str, mode: u32, owner: Option<u32>) -> Result<()> {
    let write = || {
        path.parent().map(fs::create_dir_all).transpose()?;
        // Whoever has the old file open must not get to read the new key.
        let _ = fs::remove_file(path);
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(path)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        fchown(&file, owner, None)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
