//! The two switches in the spool folder that stop all reading: `disable`, and the record of crashes.

use std::{
    fs::{self, File},
    path::Path,
    sync::atomic::Ordering::Relaxed,
    thread,
    time::Duration,
};

use super::Side;
use crate::{
    slurm::{self, Controller, crash, os},
    spool::segment,
    status::{self, Topic},
};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// How long slurmctld's start waits for the first look. Only a hung disk takes this long, and it must not blind us.
const PATIENCE: Duration = Duration::from_millis(500);
/// Two crashes within this many seconds are a pattern.
const CRASH_WINDOW: i64 = 24 * 3600;

/// Returns once the switches have been read, so that not even the first hook runs against them.
pub fn start(side: &'static Side, controller: &'static Controller) {
    controller.allow(true);
    let (looked, first_look) = crossbeam_channel::bounded::<()>(0);
    os::spawn("spulse-guard", move || {
        let folder = side.spool.folder();
        let (host_switch, spool_switch) = (slurm::switch::host_switch(), folder.join("disable"));
        let crashes = folder.join("crashes");
        let mut crashed = keeps_crashing(&fs::read_to_string(&crashes).unwrap_or_default());
        let (mut looked, mut watching) = (Some(looked), false);
        loop {
            crashed &= crashes.exists();
            let disable = host_switch
                .as_ref()
                .filter(|switch| switch.exists())
                .unwrap_or(&spool_switch);
            let disabled = disable.exists();
            report(
                crashed,
                Topic::Crashes,
                "slurmctld has crashed twice inside this plugin",
                &crashes,
            );
            report(disabled, Topic::Disabled, "the plugin is disabled", disable);
            controller.allow(!crashed && !disabled);
            if side.stopped.swap(crashed || disabled, Relaxed) && !crashed && !disabled {
                slurm::log_info("reading again");
                side.snapshots.demand();
            }
            if !watching && !crashed {
                let record = segment::create_folder(folder)
                    .and_then(|()| File::options().append(true).create(true).open(&crashes));
                watching = record.map(crash::watch).is_ok();
            }
            looked.take();
            thread::sleep(LOOK_EVERY);
        }
    });
    let _ = first_look.recv_timeout(PATIENCE);
}

fn report(stopped: bool, topic: Topic, why: &str, file: &Path) {
    if stopped {
        status::raise(
            topic,
            format!(
                "{why}, so it reads nothing. Remove {} to resume",
                file.display()
            ),
        );
    } else {
        status::clear(topic);
    }
}

/// The record has one line for each crash, with its time.
fn keeps_crashing(record: &str) -> bool {
    let mut latest_first = record
        .lines()
        .rev()
        .filter_map(|line| line.parse::<i64>().ok());
    latest_first
        .next()
        .zip(latest_first.next())
        .is_some_and(|(last, before)| last - before < CRASH_WINDOW)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_crashes_close_together_are_a_pattern() {
        let records = [
            "",
            "1800000000\n",
            "1700000000\n1800000000\n",
            "1700000000\n1800000000\n1800000060\n",
        ];
        assert_eq!(
            records.map(super::keeps_crashing),
            [false, false, false, true]
        );
    }
}
