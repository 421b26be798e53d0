//! Tokens. Each is a file with its hash, so that revoking one works on a full disk. They are kept out of the store, so
//! that restoring a backup revives none.

use std::{
    collections::HashMap,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::{digest, rand};
use serde::{Deserialize, Serialize};
use spulse_proto::v1;
use tokio::sync::watch;
use tonic::Status;

use crate::{model::now_ms, query::internal};

const MAX_NAME_BYTES: usize = 64;
/// No stored token can have this name.
const TERMINAL: &str = "(terminal)";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Allow {
    /// Read everything about the cluster, whatever PrivateData says
    Read,
    /// Send events, as the plugin does
    Send,
    /// Read as the user that each request names, as a login proxy does
    Proxy,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub allow: Allow,
    /// Empty only for the terminal's token, which holds for all.
    pub clusters: Vec<String>,
    create_time: i64,
    sha256: String,
    #[serde(skip)]
    revoked: watch::Sender<bool>,
}

pub struct Tokens {
    dir: PathBuf,
    by_hash: Mutex<HashMap<String, Arc<Token>>>,
}

impl Allow {
    pub fn word(self) -> &'static str {
        match self {
            Allow::Read => "read",
            Allow::Send => "send",
            Allow::Proxy => "proxy",
        }
    }
}

impl Token {
    /// A token and its secret.
    fn new(name: String, allow: Allow, clusters: Vec<String>) -> Result<(Self, String)> {
        let random = rand::generate::<[u8; 32]>(&rand::SystemRandom::new());
        let random = random.map_err(|_| anyhow!("the system gives no random numbers"))?;
        let secret = format!("spulse_{}", BASE64_URL_SAFE_NO_PAD.encode(random.expose()));
        let (create_time, sha256) = (now_ms() / 1000, hash(&secret));
        Ok((
            Token {
                name,
                allow,
                clusters,
                create_time,
                sha256,
                revoked: watch::Sender::default(),
            },
            secret,
        ))
    }

    /// Returns once the token is revoked.
    pub async fn revoked(self: Arc<Self>) -> Status {
        let _ = self.revoked.subscribe().wait_for(|revoked| *revoked).await;
        Status::unauthenticated(format!("the token {} has been revoked", self.name))
    }
}

impl Tokens {
    /// A token that cannot be read is not in force, which is no reason to keep the daemon down.
    pub fn load(data_dir: &Path) -> Self {
        let dir = data_dir.join("tokens");
        let mut by_hash = HashMap::new();
        let entries = fs::read_dir(&dir).inspect_err(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!(
                    "no token is in force, since {} cannot be read: {error}",
                    dir.display()
                );
            }
        });
        for file in entries
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
        {
            match fs::read(&file).and_then(|text| Ok(serde_json::from_slice::<Token>(&text)?)) {
                // A copy under another name would outlive its token's revocation.
                Ok(token) if file.ends_with(&token.name) => {
                    drop(by_hash.insert(token.sha256.clone(), Arc::new(token)))
                }
                Ok(_) => tracing::warn!("ignoring {}, which is a copy of a token", file.display()),
                Err(error) => tracing::warn!("ignoring {}: {error}", file.display()),
            }
        }
        Tokens {
            dir,
            by_hash: Mutex::new(by_hash),
        }
    }

    pub fn find(&self, secret: &str) -> Result<Arc<Token>, Status> {
        let token = self.lock().get(&hash(secret)).cloned();
        token.ok_or_else(|| Status::unauthenticated("that token is not known, or has been revoked"))
    }

    pub fn list(&self) -> Vec<v1::Token> {
        let describe = |token: &Arc<Token>| v1::Token {
            name: token.name.clone(),
            allow: token.allow.word().into(),
            clusters: token.clusters.clone(),
            create_time: token.create_time,
        };
        let mut tokens: Vec<_> = self.lock().values().map(describe).collect();
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        tokens
    }

    /// Returns the secret.
    pub fn create(
        &self,
        v1::Token {
            name,
            allow,
            clusters,
            ..
        }: v1::Token,
    ) -> Result<String, Status> {
        let plain = name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if !plain || name.len() > MAX_NAME_BYTES || !name.starts_with(char::is_alphanumeric) {
            return Err(Status::invalid_argument(format!(
                "a token's name is a letter or digit, then more of those or - _ . up to {MAX_NAME_BYTES} in all"
            )));
        }
        let allow = clap::ValueEnum::from_str(&allow, false)
            .map_err(|_| Status::invalid_argument("a token allows one of read, send and proxy"))?;
        if clusters.is_empty() || clusters.iter().any(String::is_empty) {
            return Err(Status::invalid_argument(
                "a token must name the cluster that it holds for",
            ));
        }
        let (token, secret) = Token::new(name, allow, clusters).map_err(internal)?;
        let mut by_hash = self.lock();
        if by_hash.values().any(|other| other.name == token.name) {
            return Err(Status::already_exists(format!(
                "there is a token named {} already",
                token.name
            )));
        }
        self.write(&token)
            .with_context(|| format!("cannot write to {}", self.dir.display()))
            .map_err(internal)?;
        by_hash.insert(token.sha256.clone(), Arc::new(token));
        Ok(secret)
    }

    /// The secret of a token for whoever started the daemon by hand. It reads everything, and ends with the process.
    pub fn for_terminal(&self) -> Result<String> {
        let (token, secret) = Token::new(TERMINAL.into(), Allow::Read, Vec::new())?;
        self.lock().insert(token.sha256.clone(), Arc::new(token));
        Ok(secret)
    }

    pub fn revoke(&self, name: &str) -> Result<(), Status> {
        let mut by_hash = self.lock();
        let Some((_, token)) = by_hash.extract_if(|_, token| token.name == name).next() else {
            return Err(Status::not_found(format!(
                "there is no token named {name:?}"
            )));
        };
        token.revoked.send_replace(true);
        if name == TERMINAL {
            return Ok(());
        }
        let file = self.dir.join(name);
        let removed = fs::remove_file(&file).and_then(|()| File::open(&self.dir)?.sync_all());
        removed
            .with_context(|| format!("revoked only until a restart: remove {}", file.display()))
            .map_err(internal)
    }

    fn write(&self, token: &Token) -> io::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.dir)?;
        let mut file = File::create(self.dir.join(&token.name))?;
        file.write_all(&serde_json::to_vec(token)?)?;
        file.sync_all()?;
        File::open(&self.dir)?.sync_all()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Arc<Token>>> {
        self.by_hash.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A secret is 256 random bits, so it needs neither salt nor a slow hash.
fn hash(secret: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest::digest(&digest::SHA256, secret.as_bytes()))
}
