//! Questions about this host's files and programs.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use nix::unistd::{Uid, User, geteuid};
use spulse_proto::v1::Finding;
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};
use x509_cert::{Certificate, der::Decode};

use crate::model::{
    finding::{error, warning},
    now_ms,
};

const EXPIRY_NOTICE_DAYS: i64 = 30;

pub fn find_program(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

/// Whether commands can be run with this user's rights.
pub fn can_be(user: &User) -> bool {
    geteuid().is_root() || geteuid() == user.uid
}

/// Runs as the user, groups included, where that is possible, and otherwise as the caller.
pub fn command_as(user: &User, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(&program);
    if geteuid().is_root() && !user.uid.is_root() {
        command = Command::new("setpriv");
        command.args([
            format!("--reuid={}", user.uid),
            format!("--regid={}", user.gid),
            "--init-groups".into(),
        ]);
        command.arg(program);
    }
    command.stdin(Stdio::null());
    command
}

/// Whether the kernel is known to deny the user `-r` or `-w` on the path. Modes alone would miss ACLs and mounts.
pub fn denies(user: &User, access: &str, path: &Path) -> bool {
    can_be(user)
        && command_as(user, "test")
            .arg(access)
            .arg(path)
            .status()
            .is_ok_and(|status| !status.success())
}

pub fn user(uid: u32) -> Option<User> {
    User::from_uid(Uid::from_raw(uid)).ok()?
}

/// A finding if the first certificate in the file has expired or soon will.
pub fn expiry(file: &Path) -> Option<Finding> {
    let der = CertificateDer::from_pem_slice(&fs::read(file).ok()?).ok()?;
    let end = Certificate::from_der(&der)
        .ok()?
        .tbs_certificate()
        .validity()
        .not_after;
    let left_seconds = end.to_unix_duration().as_secs() as i64 - now_ms() / 1000;
    let fix = "renew it, or run `spulse certificate --force` on the daemon's host and copy the new one to every caller";
    match left_seconds.div_euclid(86_400) {
        ..0 => Some(error(
            "certificate",
            format!("{} expired at {end}", file.display()),
            fix,
        )),
        0..EXPIRY_NOTICE_DAYS => Some(warning(
            "certificate",
            format!("{} expires at {end}", file.display()),
            fix,
        )),
        _ => None,
    }
}
