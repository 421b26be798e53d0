//! The plugin's answer to `spulse doctor`, which loads it through `sacct --completion`. That way the options have
//! one parser, and what is tested is the very file that slurmctld will load.

use std::path::PathBuf;

use crate::{options::Options, slurm::Release, uplink};

/// Prints lines of `key=value` if the doctor is asking, and returns whether it is.
pub fn answer() -> bool {
    let Ok(words) = std::env::var("SPULSE_DOCTOR") else {
        return false;
    };
    let (options, problems) = Options::parse(words.split(','));
    let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
    let settings = [
        ("built_for", Some(Release::BUILT.to_string())),
        ("server", options.server.as_ref().map(uplink::address)),
        ("ca", path(&options.credentials.ca)),
        ("token_file", path(&options.credentials.token_file)),
        ("munge_socket", path(&options.credentials.munge_socket)),
        ("spool", path(&options.spool)),
        ("next", options.next),
    ];
    let settings = settings
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)));
    for (key, value) in settings.chain(problems.into_iter().map(|problem| ("problem", problem))) {
        println!("{key}={value}");
    }
    true
}
