//! Who is calling, and what they may do. What they may see is the query layer's business.

mod tls;
mod tokens;

use std::{fmt, path::PathBuf, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use nix::unistd::{User, geteuid, gethostname};
use spulse_client::munge;
pub use tls::Tls;
pub use tokens::{Allow, Token, Tokens};
use tokio::sync::Semaphore;
use tonic::Status;

use crate::{
    config::Config,
    limit::{Call, Lane, Limits, Seat},
    query::Viewer,
};

/// munged has few threads, and Slurm needs it too.
const MUNGE_CALLS: usize = 4;
/// Each machine hands out the uids below this by itself, so the daemon's own may be someone else's elsewhere.
const FIRST_SITE_UID: u32 = 1000;

#[derive(Clone, Debug)]
pub enum Caller {
    /// Root, SlurmUser or the daemon's own user.
    Admin,
    User(u32),
    /// With the uid of the user for whom a login proxy asks.
    Token(Arc<Token>, Option<u32>),
    Anonymous,
}

/// What every listener shares.
pub struct Gate {
    pub tokens: Tokens,
    pub limits: Limits,
    slurm_user: Option<u32>,
    munge_socket: Option<PathBuf>,
    munge_calls: Arc<Semaphore>,
}

impl Gate {
    pub fn new(config: &Config) -> Arc<Self> {
        let slurm_user = config
            .slurm_user
            .parse()
            .ok()
            .or_else(|| uid_of(&config.slurm_user));
        Arc::new(Gate {
            tokens: Tokens::load(&config.data_dir),
            limits: Limits::new(&config.limits),
            slurm_user,
            munge_socket: config.access.munge_socket.clone(),
            munge_calls: Arc::new(Semaphore::new(MUNGE_CALLS)),
        })
    }

    /// A caller on this machine.
    pub fn by_uid(&self, uid: u32) -> Caller {
        if uid == geteuid().as_raw() {
            Caller::Admin
        } else {
            self.by_site_uid(uid)
        }
    }

    fn by_site_uid(&self, uid: u32) -> Caller {
        if uid == 0 || Some(uid) == self.slurm_user {
            Caller::Admin
        } else {
            Caller::User(uid)
        }
    }

    /// MUNGE accepts each credential once.
    pub async fn by_munge(&self, credential: &str) -> Result<Caller, Status> {
        let turn = self.munge_calls.clone().acquire_owned().await;
        let (socket, credential) = (self.munge_socket.clone(), credential.to_owned());
        let decoded = tokio::task::spawn_blocking(move || {
            (munge::decode(socket.as_deref(), &credential), turn).0
        });
        match decoded.await.unwrap_or_else(|error| Err(error.to_string())) {
            Ok(uid @ ..FIRST_SITE_UID) => Ok(self.by_site_uid(uid)),
            Ok(uid) => Ok(self.by_uid(uid)),
            Err(cause) => Err(Status::unauthenticated(format!(
                "the aggregator's MUNGE refuses the caller: {cause}"
            ))),
        }
    }

    /// The token in an `authorization` header. Browsers send it as a password, under any name.
    pub fn token(&self, header: &str) -> Result<Arc<Token>, Status> {
        let password = |encoded| {
            let text = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
            Some(text.split_once(':')?.1.trim().to_owned())
        };
        let secret = in_scheme("Bearer", header)
            .map(str::to_owned)
            .or_else(|| password(in_scheme("Basic", header)?));
        let form = "send a token as `Authorization: Bearer TOKEN`, or as the password";
        self.tokens
            .find(&secret.ok_or_else(|| Status::unauthenticated(form))?)
    }

    /// Counts an export against the limits, which administrators are not held to.
    pub fn export(&self, caller: &Caller) -> Result<Option<Seat>, Status> {
        (!caller.is_sender())
            .then(|| self.limits.export(&caller.to_string()))
            .transpose()
    }

    /// Counts a call against its caller's limits. `lane` is where its queries wait, unless an administrator calls.
    pub fn call(&self, caller: &Caller, lane: Lane) -> Result<Call, Status> {
        let call = if caller.is_sender() {
            Call::unlimited()
        } else if matches!(caller.viewer(), Ok(Viewer::Admin)) {
            // The link that `spulse serve` prints on a terminal.
            let name = caller.to_string();
            self.limits.call(&name, Lane::Administrators)?
        } else {
            self.limits.call(&caller.to_string(), lane)?
        };
        Ok(match caller {
            Caller::Token(token, _) => call.until(token.clone().revoked()),
            _ => call,
        })
    }
}

impl Caller {
    pub fn viewer(&self) -> Result<Viewer, Status> {
        match self {
            Caller::Admin => Ok(Viewer::Admin),
            Caller::User(uid) => Ok(Viewer::User(*uid)),
            Caller::Anonymous => Ok(Viewer::Anonymous),
            Caller::Token(token, user) => match (token.allow, *user) {
                (Allow::Send, _) => Err(Status::permission_denied(format!(
                    "{self} may only send events"
                ))),
                (Allow::Proxy, None) => Err(Status::permission_denied(format!(
                    "{self} is a login proxy's, and the request names no user"
                ))),
                _ if token.clusters.is_empty() => Ok(Viewer::Admin),
                (_, user) => Ok(Viewer::Token {
                    clusters: token.clusters.clone(),
                    user,
                }),
            },
        }
    }

    pub fn require_admin(&self) -> Result<(), Status> {
        match self {
            Caller::Admin => Ok(()),
            _ => Err(Status::permission_denied(format!(
                "only root, the daemon's own user and SlurmUser (slurm_user in spulse.toml) may do this, not {self}"
            ))),
        }
    }

    /// Whether the caller may send events for any cluster at all.
    pub fn is_sender(&self) -> bool {
        matches!(self, Caller::Admin)
            || matches!(self, Caller::Token(token, _) if token.allow == Allow::Send)
    }

    /// `None` asks about any cluster at all.
    pub fn require_sender(&self, cluster: Option<&str>) -> Result<(), Status> {
        match (self, cluster) {
            (Caller::Token(..), _) if !self.is_sender() => {
                Err(Status::permission_denied(format!("{self} may only read")))
            }
            (Caller::Token(token, _), Some(cluster))
                if !token.clusters.iter().any(|own| own == cluster) =>
            {
                Err(Status::permission_denied(format!(
                    "{self} does not hold for the cluster {cluster:?}"
                )))
            }
            (Caller::Token(..), _) => Ok(()),
            _ => self.require_admin(),
        }
    }
}

/// Also the name under which limits are counted, so a user has one share however they come in.
impl fmt::Display for Caller {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Caller::Admin => write!(out, "an administrator"),
            Caller::User(uid) | Caller::Token(_, Some(uid)) => write!(out, "uid {uid}"),
            Caller::Token(token, None) => write!(out, "the token {}", token.name),
            Caller::Anonymous => write!(out, "HTTP without a token"),
        }
    }
}

/// What follows the scheme in an `authorization` header, if the scheme is this one.
pub fn in_scheme<'a>(scheme: &str, header: &'a str) -> Option<&'a str> {
    header
        .split_once(' ')
        .filter(|(word, _)| word.eq_ignore_ascii_case(scheme))
        .map(|(_, rest)| rest.trim())
}

/// It may wait for a directory service.
pub fn uid_of(name: &str) -> Option<u32> {
    Some(User::from_name(name).ok()??.uid.as_raw())
}

/// The names by which this machine calls itself.
pub fn own_names() -> Vec<String> {
    let host = gethostname()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    let mut names = vec![
        host.clone(),
        host.split('.').next().unwrap_or_default().into(),
        "localhost".into(),
    ];
    names.retain(|name| !name.is_empty());
    names.dedup();
    names
}
