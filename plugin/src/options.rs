//! The options of `JobCompParams` and of the plugstack.conf line.

use std::path::PathBuf;

use spulse_client::{Credentials, https_address};
use tonic::transport::Uri;

/// Room for about five million jobs' events, or ten million job ends in the second half.
const DEFAULT_SPOOL_LIMIT: u64 = 4 << 30;
const MIN_SPOOL_LIMIT: u64 = 64 << 10;
const KEYS: &str = "server, ca, token_file, munge_socket, spool, spool_limit, sacctmgr or next";

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// `None` if it was given wrongly: events then wait in the spool rather than go somewhere unintended.
    pub server: Option<Server>,
    /// For a server that is reached over TLS.
    pub credentials: Credentials,
    /// `None` for the role's default.
    pub spool: Option<PathBuf>,
    pub spool_limit: u64,
    /// The program with which the controller asks slurmdbd; `None` to look for it.
    pub sacctmgr: Option<PathBuf>,
    /// The jobcomp plugin that gets every call after us.
    pub next: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Server {
    Unix(PathBuf),
    Https(Uri),
}

impl Options {
    /// Reads `key=value` words. It never fails, since Slurm has to start anyway: the second value says what is wrong.
    pub fn parse<'a>(words: impl IntoIterator<Item = &'a str>) -> (Self, Vec<String>) {
        let mut options = Self {
            server: Some(Server::Unix(spulse_proto::DEFAULT_SOCKET.into())),
            credentials: Credentials::default(),
            spool: None,
            spool_limit: DEFAULT_SPOOL_LIMIT,
            sacctmgr: None,
            next: None,
        };
        let (mut problems, mut unknown) = (Vec::new(), Vec::new());
        for word in words
            .into_iter()
            .map(str::trim)
            .filter(|word| !word.is_empty())
        {
            let (key, value) = word.split_once('=').unwrap_or((word, ""));
            match options.set(&key.trim().to_ascii_lowercase(), value.trim()) {
                Ok(true) => {}
                Ok(false) => unknown.push(format!("{word:?} is not an option; use {KEYS}")),
                Err(expected) => problems.push(format!("{word:?} is wrong; it takes {expected}")),
            }
        }
        // The next plugin reads the same line, so words that we don't know may be its own.
        if options.next.is_none() {
            problems.append(&mut unknown);
        }
        (options, problems)
    }

    /// Returns whether the key is ours, or what its value should have been.
    fn set(&mut self, key: &str, value: &str) -> Result<bool, &'static str> {
        match key {
            "server" => {
                let local = value
                    .strip_prefix("unix:")
                    .and_then(absolute)
                    .map(Server::Unix);
                self.server = local.or_else(|| https_address(value).map(Server::Https));
                self.server
                    .as_ref()
                    .ok_or("unix: and an absolute path, or https://HOST:PORT")?;
            }
            "ca" => self.credentials.ca = Some(absolute(value).ok_or("an absolute path")?),
            "token_file" => {
                self.credentials.token_file = Some(absolute(value).ok_or("an absolute path")?)
            }
            "munge_socket" => {
                self.credentials.munge_socket = Some(absolute(value).ok_or("an absolute path")?)
            }
            "spool" => self.spool = Some(absolute(value).ok_or("an absolute path")?),
            "sacctmgr" => self.sacctmgr = Some(absolute(value).ok_or("an absolute path")?),
            "spool_limit" => {
                let limit = size(value).filter(|&limit| limit >= MIN_SPOOL_LIMIT);
                self.spool_limit = limit.ok_or("a size of 64K or more, such as 500M or 4G")?;
            }
            "next" => {
                let name = value.strip_prefix("jobcomp/").unwrap_or(value);
                let plain = name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
                if !plain || matches!(name, "" | "spulse") {
                    return Err("the name of another jobcomp plugin, such as filetxt");
                }
                self.next = Some(name.to_owned());
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// Daemons change their working directory, so a relative path would mean nothing.
fn absolute(path: &str) -> Option<PathBuf> {
    path.starts_with('/').then(|| path.into())
}

fn size(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let power = ["", "K", "M", "G", "T"]
        .iter()
        .position(|known| known.eq_ignore_ascii_case(unit))?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> (Options, Vec<String>) {
        Options::parse(line.split(','))
    }

    #[test]
    fn reads_every_key() {
        let (options, problems) =
            parse("Server=unix:/a/b, spool=/c,spool_limit=2m,next=jobcomp/kafka,flush_timeout=9");
        assert_eq!(problems, [""; 0]);
        assert_eq!(options.server, Some(Server::Unix("/a/b".into())));
        assert_eq!(
            (options.spool, options.spool_limit),
            (Some("/c".into()), 2 << 20)
        );
        assert_eq!(options.next.as_deref(), Some("kafka"));
    }

    #[test]
    fn names_each_wrong_word() {
        for word in [
            "spol=/a",
            "spool=a",
            "spool",
            "spool_limit=9",
            "spool_limit=99999999999T",
            "next=../x",
            "next=spulse",
        ] {
            let (options, problems) = parse(word);
            assert_eq!(options, parse("").0);
            assert!(
                matches!(&problems[..], [problem] if problem.contains(word)),
                "{problems:?}"
            );
        }
    }

    #[test]
    fn a_wrong_server_is_not_replaced_by_the_default() {
        assert_eq!(parse("server=/a/b").0.server, None);
    }
}
