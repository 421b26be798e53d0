//! Reading the settings: at the start, and again at each SIGHUP.
//!
//! A reload takes effect whole or not at all. If the file or a certificate is wrong, the old ones stay in force.
//! Settings that only a restart can change keep their old values, and are named in the log and by `spulse doctor`.

use std::{mem, path::Path, sync::Arc};

use anyhow::Result;
use spulse_proto::v1::Finding;

use super::{
    Args,
    listeners::{Certificates, Listeners},
};
use crate::{
    config::{AccessConfig, Config, DEFAULT_PATH, TlsConfig},
    model::finding,
    query::Query,
};

impl Args {
    /// The file's settings, overridden by the command line's.
    pub(super) fn load(&mut self) -> Result<Config> {
        // A file that has been read once must be there at the next reload too. The defaults would drop what it hides.
        if self.config.is_none() && Path::new(DEFAULT_PATH).exists() {
            self.config = Some(DEFAULT_PATH.into());
        }
        let mut config = Config::load(self.config.as_deref())?;
        config.data_dir = self.data_dir.clone().unwrap_or(config.data_dir);
        config.socket = self.socket.clone().unwrap_or(config.socket);
        config.http = self.http.unwrap_or(config.http);
        config.listen = self.listen.or(config.listen);
        Ok(config)
    }
}

pub struct Reloader {
    pub args: Args,
    /// The settings as they were read at the start.
    pub started_with: Config,
    pub query: Arc<Query>,
    pub listeners: Listeners,
}

impl Reloader {
    pub async fn reload(&mut self) {
        let outcome = match self.try_reload().await {
            Ok(unchanged) if unchanged.is_empty() => None,
            Ok(unchanged) => {
                let detail = format!(
                    "these settings have changed, but need a restart: {}",
                    unchanged.join(", ")
                );
                Some(finding::warning(
                    "reload",
                    detail,
                    "run `systemctl restart spulse`",
                ))
            }
            Err(error) => {
                let cause = format!("{error:#}");
                let cause = Vec::from_iter(cause.split_whitespace()).join(" ");
                let detail = format!("the old settings stay in force: {cause}");
                Some(finding::error(
                    "reload",
                    detail,
                    "mend that, and reload again",
                ))
            }
        };
        self.announce(outcome);
        tracing::info!("the reload is over");
    }

    /// Logs what is amiss with the settings in force, and keeps it for `spulse doctor`.
    pub fn announce(&self, of_reload: Option<Finding>) {
        let findings: Vec<_> = of_reload
            .into_iter()
            .chain(self.listeners.trouble())
            .collect();
        for finding in &findings {
            tracing::warn!("{}. To mend it, {}", finding.detail, finding.fix);
        }
        self.query.set_daemon_findings(findings);
    }

    /// Gives the names of the settings that wait for a restart.
    async fn try_reload(&mut self) -> Result<Vec<&'static str>> {
        let (config, certificates, unchanged) = tokio::task::block_in_place(|| {
            let mut config = self.args.load()?;
            let unchanged = keep_fixed_settings(&mut config, &self.started_with);
            let certificates = Certificates::load(&config)?;
            anyhow::Ok((config, certificates, unchanged))
        })?;
        self.listeners.renew(certificates).await?;
        self.query.reconfigure(config);
        tracing::info!("the new settings are in force");
        Ok(unchanged)
    }
}

/// Puts back the running value of each setting that only a restart can change, and names those that differed.
///
/// The patterns list every setting, so that whoever adds one has to decide which kind it is.
fn keep_fixed_settings(new: &mut Config, running: &Config) -> Vec<&'static str> {
    let Config {
        data_dir,
        socket,
        http,
        listen,
        slurm_user,
        access,
        tls,
        limits,
        store: _,
        metrics: _,
        cloud: _,
        reports: _,
    } = new;
    let AccessConfig {
        munge_socket,
        private_data: _,
        slurmdbd_private_data: _,
        public_clusters: _,
        http_hosts: _,
        user_header: _,
    } = access;
    let TlsConfig {
        http: http_tls,
        certificate: _,
        key: _,
    } = tls;

    fn put_back<T: Clone + PartialEq>(new: &mut T, running: &T) -> bool {
        mem::replace(new, running.clone()) != *running
    }
    let differences = [
        ("data_dir", put_back(data_dir, &running.data_dir)),
        ("socket", put_back(socket, &running.socket)),
        ("http", put_back(http, &running.http)),
        ("listen", put_back(listen, &running.listen)),
        // These two say who a caller is, which an open connection is not asked again.
        ("slurm_user", put_back(slurm_user, &running.slurm_user)),
        (
            "access.munge_socket",
            put_back(munge_socket, &running.access.munge_socket),
        ),
        ("tls.http", put_back(http_tls, &running.tls.http)),
        ("[limits]", put_back(limits, &running.limits)),
    ];
    let differing = differences.into_iter().filter(|(_, differs)| *differs);
    differing.map(|(name, _)| name).collect()
}
