//! Checks the daemon: its files if they are on this host, and then the daemon itself.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use spulse_client::munge;
use spulse_history::{describe_ties, state};
use spulse_proto::v1::{ExamineRequest, Finding, admin_client::AdminClient};

use super::host;
use crate::{
    auth::Tls,
    cli::connect::Client,
    config::Config,
    model::{
        finding::{CLOCK_FIX, CLOCK_TOLERANCE_MS, error, ok, warning},
        now_ms,
    },
    store::Mode,
};

const PATIENCE: Duration = Duration::from_secs(30);

/// These checks need no running daemon, so they explain one that won't start.
pub fn examine_host(file: Option<&Path>, findings: &mut Vec<Finding>) -> Option<Config> {
    let config = Config::load(file).map_err(|cause| {
        let detail = format!("{cause:#}")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        findings.push(error(
            "spulse.toml",
            detail,
            "mend the file: the daemon will not start or reload with it",
        ));
    });
    let config = config.ok()?;
    examine_prices(&config, findings);
    let owner = fs::metadata(&config.data_dir)
        .ok()
        .and_then(|folder| host::user(folder.uid()));
    if let Some(owner) = owner.as_ref().filter(|owner| !owner.uid.is_root())
        && let Some(file) = foreign_file(&config.data_dir, owner.uid.as_raw())
    {
        let fix = format!("chown -R {}: {}", owner.name, config.data_dir.display());
        findings.push(error(
            "store",
            format!("{} is not the daemon's own", file.display()),
            fix,
        ));
    }
    if !config.http_is_local() && !config.http_wants_tls() {
        let fix = "remove http = false from [tls] in spulse.toml, or keep HTTP on loopback behind a proxy";
        findings.push(warning(
            "spulse.toml",
            "HTTP is off loopback, and its tokens cross the network in the clear",
            fix,
        ));
    }
    if (config.listen.is_some() || config.http_wants_tls())
        && owner.as_ref().is_none_or(host::can_be)
    {
        let key = config.tls.key.display();
        findings.push(match Tls::load(&config.tls, "h2") {
            Err(cause) => error(
                "certificate",
                format!("{cause:#}"),
                "run `spulse certificate --force` as root",
            ),
            Ok(_) if fs::metadata(&config.tls.key).is_ok_and(|key| key.mode() & 0o004 != 0) => {
                error(
                    "certificate",
                    format!("everyone can read the key {key}"),
                    format!("chmod 600 {key}"),
                )
            }
            Ok(_) => match owner
                .filter(|owner| host::denies(owner, "-r", &config.tls.key))
                .map(|owner| owner.name)
            {
                Some(name) => error(
                    "certificate",
                    format!("{name} cannot read {key}"),
                    format!("chown {name} {key}"),
                ),
                None => host::expiry(&config.tls.certificate).unwrap_or_else(|| {
                    ok(
                        "certificate",
                        format!("{} fits its key", config.tls.certificate.display()),
                    )
                }),
            },
        });
    }
    if config.listen.is_some()
        && let Err(cause) = munge::encode(config.access.munge_socket.as_deref())
    {
        let fix = "run munged here with the cluster's key";
        findings.push(warning(
            "munge",
            format!("only callers with a token can come in over TCP: {cause}"),
            fix,
        ));
    }
    Some(config)
}

/// The daemon runs with any of these faults, so nothing else shows them before somebody asks for a bill.
fn examine_prices(config: &Config, findings: &mut Vec<Finding>) {
    for remark in config.cloud.hidden_prices() {
        findings.push(warning(
            "prices",
            remark,
            "put the narrower price first, or remove one",
        ));
    }
    let Ok(site) = config.reports.site() else {
        return;
    };
    if let Some(ties) = describe_ties(&site.prices, true) {
        findings.push(error(
            "prices",
            ties,
            "mend [[reports.price]] in spulse.toml",
        ));
    }
    for typed in &site.uncharged_states {
        if state::full_name(typed).is_none() && !typed.eq_ignore_ascii_case(state::LOST) {
            let detail =
                format!("reports.uncharged_states has {typed:?}, which is no state of Slurm's");
            findings.push(warning(
                "prices",
                detail,
                "write it as sacct does, like NODE_FAIL or NF",
            ));
        }
    }
}

/// Root leaves such files by working on the store directly, and the daemon can then not open it.
fn foreign_file(folder: &Path, uid: u32) -> Option<PathBuf> {
    fs::read_dir(folder)
        .ok()?
        .flatten()
        .filter(|entry| entry.file_name() != "lost+found")
        .find_map(|entry| {
            let metadata = entry.metadata().ok()?;
            if metadata.uid() != uid {
                return Some(entry.path());
            }
            metadata
                .is_dir()
                .then(|| foreign_file(&entry.path(), uid))?
        })
}

pub async fn ask(client: &Client, request: ExamineRequest) -> Vec<Finding> {
    let server = client.server.as_deref().unwrap_or("the daemon");
    let answer = tokio::time::timeout(PATIENCE, examine(client, request))
        .await
        .context("it does not answer");
    let cause = match answer.flatten() {
        Ok(findings) => {
            return [ok("daemon", format!("{server} answers"))]
                .into_iter()
                .chain(findings)
                .collect();
        }
        Err(cause) => cause,
    };
    let cause = cause
        .downcast_ref::<tonic::Status>()
        .map_or(format!("{cause:#}"), |status| status.message().into());
    let fix = if !server.starts_with("https:") {
        "start it with `systemctl enable --now spulse`; if it is on another host, name it with server=https://HOST:PORT"
    } else if cause.contains("certificate") {
        "copy /etc/spulse/server.crt from the daemon's host, and call that host by a name that the certificate has"
    } else if cause.contains("MUNGE") || cause.contains("token") {
        "run munged with the same key here and on the daemon's host, or give a valid token"
    } else {
        "set `listen` in spulse.toml on the daemon's host, restart the daemon, and open that port in the firewall"
    };
    vec![error("daemon", format!("{server}: {cause}"), fix)]
}

async fn examine(client: &Client, request: ExamineRequest) -> Result<Vec<Finding>> {
    let mut admin = AdminClient::new(client.connect(Mode::Read).await?);
    let asked_ms = now_ms();
    let mut answer = admin.examine(request).await?.into_inner();
    let ahead_ms = answer.time_ms.clamp(asked_ms, now_ms().max(asked_ms)) - answer.time_ms;
    if ahead_ms.abs() > CLOCK_TOLERANCE_MS {
        let detail = format!(
            "this host's differs from the daemon's by {:+} s",
            ahead_ms / 1000
        );
        answer.findings.push(warning("clock", detail, CLOCK_FIX));
    }
    Ok(answer.findings)
}
