//! Learns the `PrivateData` of slurmdbd.conf, which decides who may see the history, and which slurmctld does not know.
//!
//! A thread runs `sacctmgr show config` once a minute, and the sweeper sends the outcome in the cluster's row. It has
//! to be another process: a second connection to slurmdbd from inside slurmctld stops Slurm's own accounting agent.
//! It has to be on this host: the daemon's may have no Slurm, and may serve clusters with different slurmdbds.

use std::{
    env,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use spulse_proto::{
    ingest::{Slurmdbd, slurmdbd::Kind},
    private_data::Private,
};

use super::Side;
use crate::{
    slurm::{self, Controller, Release, Settings, command, os},
    status,
};

const ASK_EVERY: Duration = Duration::from_secs(60);
/// The wait after a failure. It doubles with each further one, up to `ASK_EVERY`.
const FIRST_RETRY_AFTER: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(20);
const TICK: Duration = Duration::from_millis(100);
const MAX_COMPLAINT_CHARS: usize = 200;

/// From this release on, slurmdbd no longer sends its `PrivateData`. sacctmgr prints that of slurm.conf in its place,
/// under slurmdbd's heading, so its answer would open a history that slurmdbd keeps private.
const FIRST_RELEASE_THAT_DOES_NOT_TELL: Release = Release(26 << 16 | 5 << 8);

/// What is known of slurmdbd at present.
pub struct Knowledge(Mutex<Slurmdbd>);

impl Knowledge {
    pub fn new(settings: &Settings) -> Self {
        let kind = if !settings.has_slurmdbd {
            Kind::Absent
        } else if Release::running().0 >= FIRST_RELEASE_THAT_DOES_NOT_TELL.0 {
            Kind::DoesNotTell
        } else {
            Kind::Asked
        };
        Knowledge(Mutex::new(Slurmdbd {
            kind: kind.into(),
            private_data: None,
            trouble: String::new(),
        }))
    }

    pub fn get(&self) -> Slurmdbd {
        status::lock(&self.0).clone()
    }

    /// A failure leaves the last answer in place.
    fn record(&self, outcome: Result<u32, String>) {
        let mut known = status::lock(&self.0);
        match outcome {
            Ok(private_data) => {
                known.private_data = Some(private_data);
                known.trouble.clear();
            }
            Err(trouble) => known.trouble = trouble,
        }
    }
}

/// Starts asking, if there is a slurmdbd that can tell. `program` is the plugin's `sacctmgr` option.
pub fn start(
    side: &'static Side,
    controller: &'static Controller,
    settings: &Settings,
    program: Option<PathBuf>,
) {
    if side.slurmdbd.get().kind() == Kind::Asked {
        let sacctmgr = Sacctmgr::new(program, &settings.conf_file);
        os::spawn("spulse-dbd", move || {
            keep_asking(&side.slurmdbd, controller, &sacctmgr)
        });
    }
}

fn keep_asking(knowledge: &Knowledge, controller: &Controller, sacctmgr: &Sacctmgr) {
    let mut next_time = Instant::now();
    let mut retry_after = FIRST_RETRY_AFTER;
    loop {
        // No process is started while slurmctld stands by or stops, or while the plugin is disabled.
        if controller.term().is_none() || Instant::now() < next_time {
            thread::sleep(TICK);
            continue;
        }
        let outcome = sacctmgr.private_data();
        if let Err(trouble) = &outcome {
            if retry_after == FIRST_RETRY_AFTER {
                slurm::log_info(&format!("cannot learn slurmdbd's PrivateData: {trouble}"));
            }
            next_time = Instant::now() + retry_after;
            retry_after = ASK_EVERY.min(2 * retry_after);
        } else {
            next_time = Instant::now() + ASK_EVERY;
            retry_after = FIRST_RETRY_AFTER;
        }
        knowledge.record(outcome);
    }
}

struct Sacctmgr {
    /// The paths at which the program may be, best first.
    places: Vec<PathBuf>,
    environment: Vec<(OsString, OsString)>,
}

impl Sacctmgr {
    /// Copies the environment now, since slurmctld's other threads may change it later.
    fn new(program: Option<PathBuf>, conf_file: &Path) -> Self {
        let mut environment: Vec<_> = env::vars_os().collect();
        environment.retain(|(name, _)| name != "SLURM_CONF");
        environment.push(("SLURM_CONF".into(), conf_file.into()));
        Sacctmgr {
            places: program.map_or_else(usual_places, |program| vec![program]),
            environment,
        }
    }

    /// slurmdbd's `PRIVATE_DATA_*` bits, or why they could not be had.
    fn private_data(&self) -> Result<u32, String> {
        let Some(program) = self.places.iter().find(|place| place.is_file()) else {
            return Err(
                "sacctmgr was not found; give its path as sacctmgr= in JobCompParams".into(),
            );
        };
        let outcome = command::run(program, &["show", "config"], &self.environment, TIMEOUT);
        let output = outcome.map_err(|error| {
            if error.kind() == io::ErrorKind::TimedOut {
                format!("sacctmgr got no answer in {} s", TIMEOUT.as_secs())
            } else {
                format!("cannot run {}: {error}", program.display())
            }
        })?;
        parse(&output.stdout).ok_or_else(|| match output.stderr.lines().next() {
            Some(complaint) => complaint.chars().take(MAX_COMPLAINT_CHARS).collect(),
            None => "sacctmgr shows no PrivateData for slurmdbd".into(),
        })
    }
}

/// The `bin` beside slurmctld's `sbin` comes first, since it holds the same release. Then comes `PATH`.
fn usual_places() -> Vec<PathBuf> {
    let slurmctld = env::current_exe().unwrap_or_default();
    let own_folder = slurmctld
        .ancestors()
        .nth(2)
        .map(|prefix| prefix.join("bin"));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = own_folder.into_iter().chain(env::split_paths(&path));
    folders
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join("sacctmgr"))
        .collect()
}

/// Reads `PrivateData` from what `sacctmgr show config` printed.
///
/// The first part of that has a `PrivateData` too, which is slurm.conf's. When slurmdbd is down, sacctmgr prints only
/// that part, and still reports success.
fn parse(output: &str) -> Option<u32> {
    let (_, slurmdbds_part) = output.split_once("\nSlurmDBD configuration:\n")?;
    let words = slurmdbds_part.split_inclusive('\n').find_map(|line| {
        // A line that was cut short may have lost a word.
        let (name, value) = line.strip_suffix('\n')?.split_once('=')?;
        (name.trim() == "PrivateData").then(|| value.trim())
    })?;
    // Words such as "none" and "cloud" hide nothing.
    let flags: Vec<_> = words.split(',').filter_map(Private::named).collect();
    (!words.is_empty()).then(|| Private::bits(&flags))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLURM_CONFS_PART: &str =
        "Configuration data as of today\nPrivateData            = nodes\n";

    fn parse_slurmdbds(lines: &str) -> Option<u32> {
        parse(&format!(
            "{SLURM_CONFS_PART}\nSlurmDBD configuration:\nDbdPort = 1\n{lines}"
        ))
    }

    #[test]
    fn reads_slurmdbds_words_and_not_those_of_slurm_conf() {
        assert_eq!(parse_slurmdbds("PrivateData   = none\n"), Some(0));
        assert_eq!(
            parse_slurmdbds("PrivateData   = events,jobs,usage\n"),
            Some(0x109)
        );
    }

    #[test]
    fn an_incomplete_answer_is_none() {
        assert_eq!(parse(SLURM_CONFS_PART), None);
        assert_eq!(parse_slurmdbds(""), None);
        assert_eq!(parse_slurmdbds("PrivateData   = \n"), None);
        assert_eq!(parse_slurmdbds("PrivateData   = events,jo"), None);
    }
}
