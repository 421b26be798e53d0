//! The daemon's settings. Each has a default, so no file is needed.

use std::{
    fs, io,
    net::SocketAddr,
    num::NonZeroU32,
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
};

use anyhow::Context;
use serde::Deserialize;
pub use spulse_proto::private_data::Private;

pub use crate::prices::CloudConfig;

use crate::site::ReportsConfig;

pub const DEFAULT_PATH: &str = "/etc/spulse/spulse.toml";

/// The settings in force. Every clone sees a reload, so take them anew for each piece of work.
#[derive(Clone)]
pub struct SharedConfig(Arc<RwLock<Arc<Config>>>);

impl SharedConfig {
    pub fn new(config: Config) -> Self {
        SharedConfig(Arc::new(RwLock::new(Arc::new(config))))
    }

    pub fn get(&self) -> Arc<Config> {
        let current = self.0.read().unwrap_or_else(PoisonError::into_inner);
        current.clone()
    }

    pub fn replace(&self, config: Config) {
        let mut current = self.0.write().unwrap_or_else(PoisonError::into_inner);
        *current = Arc::new(config);
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub data_dir: PathBuf,
    pub socket: PathBuf,
    pub http: SocketAddr,
    /// For gRPC over TLS.
    pub listen: Option<SocketAddr>,
    /// SlurmUser, who may send events.
    pub slurm_user: String,
    pub access: AccessConfig,
    pub tls: TlsConfig,
    pub limits: LimitsConfig,
    pub store: StoreConfig,
    pub metrics: MetricsConfig,
    pub cloud: CloudConfig,
    pub reports: ReportsConfig,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AccessConfig {
    /// Holds besides slurm.conf's PrivateData.
    pub private_data: Vec<Private>,
    /// Holds for the history besides slurmdbd's answer, and stands in for one that has not come.
    pub slurmdbd_private_data: Option<Vec<Private>>,
    /// Clusters that anyone may see, for as long as no controller says otherwise.
    pub public_clusters: Vec<String>,
    /// libmunge's own default if absent.
    pub munge_socket: Option<PathBuf>,
    /// Names that HTTP's Host header may have, besides this machine's own and any address.
    pub http_hosts: Vec<String>,
    /// The header in which a login proxy names its user.
    pub user_header: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TlsConfig {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Whether HTTP uses TLS too. Unless set, it does so off loopback.
    pub http: Option<bool>,
}

/// docs/security.md says what each limits.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LimitsConfig {
    pub sender_connections: u32,
    pub reader_connections: u32,
    pub unidentified_connections: u32,
    pub http_connections: u32,
    pub connections_per_user: u32,
    pub calls_per_user: u32,
    pub running_queries: NonZeroU32,
    pub waiting_queries: u32,
    pub exports: u32,
    pub unread_answers_mib: NonZeroU32,
    pub unread_answer_seconds: NonZeroU32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreConfig {
    /// Ingest pauses when less than this is free, since the disk may be Slurm's too.
    pub min_free_mib: u64,
    /// How long events, and with them past moments, are kept.
    pub keep_events_days: NonZeroU32,
    /// How long ended jobs are kept; for ever if absent.
    pub keep_history_days: Option<NonZeroU32>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MetricsConfig {
    pub per_user: bool,
    pub per_node: bool,
}

impl Config {
    /// Whether only this machine can reach HTTP.
    pub fn http_is_local(&self) -> bool {
        self.http.ip().to_canonical().is_loopback()
    }

    /// Off loopback every request carries a token, which must not cross the network in the clear.
    pub fn http_wants_tls(&self) -> bool {
        self.tls.http.unwrap_or(!self.http_is_local())
    }

    /// Reads the named file, or else the default one if there is one.
    pub fn load(path: Option<&Path>) -> anyhow::Result<Self> {
        let file = path.unwrap_or(Path::new(DEFAULT_PATH));
        match fs::read_to_string(file) {
            Err(error) if path.is_none() && error.kind() == io::ErrorKind::NotFound => {
                Ok(Self::default())
            }
            text => {
                let parsed = (|| anyhow::Ok(toml::from_str::<Self>(&text?)?))();
                let mut config =
                    parsed.with_context(|| format!("cannot read {}", file.display()))?;
                for path in &mut config.reports.hierarchy {
                    *path = file.parent().unwrap_or(file).join(&path);
                }
                config
                    .reports
                    .site()
                    .with_context(|| format!("cannot use {}", file.display()))?;
                Ok(config)
            }
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Config {
            data_dir: "/var/lib/spulse".into(),
            socket: spulse_proto::DEFAULT_SOCKET.into(),
            http: ([127, 0, 0, 1], 10341).into(),
            listen: None,
            slurm_user: "slurm".into(),
            access: AccessConfig::default(),
            tls: TlsConfig::default(),
            limits: LimitsConfig::default(),
            store: StoreConfig::default(),
            metrics: MetricsConfig::default(),
            cloud: CloudConfig::default(),
            reports: ReportsConfig::default(),
        }
    }
}

impl Default for AccessConfig {
    fn default() -> Self {
        AccessConfig {
            private_data: Vec::new(),
            slurmdbd_private_data: None,
            public_clusters: Vec::new(),
            munge_socket: None,
            http_hosts: Vec::new(),
            user_header: "X-Forwarded-User".into(),
        }
    }
}

impl Default for TlsConfig {
    fn default() -> Self {
        let certificate = spulse_client::DEFAULT_CERTIFICATE.into();
        TlsConfig {
            certificate,
            key: "/etc/spulse/server.key".into(),
            http: None,
        }
    }
}

impl Default for LimitsConfig {
    fn default() -> Self {
        LimitsConfig {
            sender_connections: 12_288,
            reader_connections: 1024,
            unidentified_connections: 2048,
            http_connections: 1024,
            connections_per_user: 64,
            calls_per_user: 128,
            running_queries: NonZeroU32::new(4).expect("not zero"),
            waiting_queries: 1024,
            exports: 8,
            unread_answers_mib: NonZeroU32::new(512).expect("not zero"),
            unread_answer_seconds: NonZeroU32::new(300).expect("not zero"),
        }
    }
}

impl Default for StoreConfig {
    fn default() -> Self {
        StoreConfig {
            min_free_mib: 512,
            keep_events_days: NonZeroU32::new(90).expect("not zero"),
            keep_history_days: None,
        }
    }
}

impl Default for MetricsConfig {
    fn default() -> Self {
        MetricsConfig {
            per_user: true,
            per_node: true,
        }
    }
}
