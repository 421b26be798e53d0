//! The part that runs in slurmstepd.
//!
//! With `contain_spank` the task callbacks run in short-lived clones, which share memory and inherit descriptors, but
//! have other mounts and no children. So the note is opened in `begin`, and the children's totals are read in `end`.

use std::{
    ffi::CStr,
    fs::File,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    sync::Mutex,
};

use prost::Message;
use spulse_proto::ingest::{Asked, StepUsage, step_usage::State};

use super::{
    cgroup::{self, Cgroup, Reading},
    note::{self, Note},
    read,
};
use crate::{
    slurm::{
        self, os, process,
        spank::{Slurmd, Spank},
    },
    spool::segment::create_folder,
    status::{lock, now_ms},
};

/// With no agent, notes pile up. They must never be what fills Slurm's disk.
const FREE_FLOOR: u64 = 256 << 20;
/// Slurm's "no value".
const NO_TASK: u32 = 0xffff_fffe;

static STEP: Mutex<Option<Step>> = Mutex::new(None);

struct Step {
    file: File,
    job_id: u32,
    step_id: u32,
    tasks_left: u32,
    /// Known once the first task has been forked.
    cgroups: Option<Vec<String>>,
    exit_status: u32,
    last: Option<(i64, Option<Reading>)>,
}

pub fn begin(spank: &Spank, slurmd: &Slurmd) {
    let Some(note) = describe(spank) else { return };
    let StepUsage {
        job_id,
        step_id,
        tasks,
        ..
    } = note.step;
    match create(slurmd, &note) {
        Ok(file) => {
            *lock(&STEP) = Some(Step {
                file,
                job_id,
                step_id,
                tasks_left: tasks,
                cgroups: None,
                exit_status: 0,
                last: None,
            })
        }
        // An error would go to the user's terminal.
        Err(error) => slurm::log_info(&format!(
            "this step is not measured: {}: {error}",
            note::folder(slurmd).display()
        )),
    }
}

fn describe(spank: &Spank) -> Option<Note> {
    let mut step = StepUsage {
        job_id: spank.job_id()?,
        step_id: spank.step_id()?,
        uid: spank.uid()?,
        start_ms: now_ms(),
        tasks: spank.tasks()?,
        job_memory_mib: spank.job_memory_mib().unwrap_or(0),
        ..StepUsage::default()
    };
    if step.step_id == StepUsage::BATCH {
        step.job_cpus = spank.step_cpus().unwrap_or(0).into();
        step.array_task_id = spank.array_task_id().filter(|&task| task < NO_TASK);
        step.array_job_id = step.array_task_id.and(spank.array_job_id()).unwrap_or(0);
        step.asked = Some(asked(spank));
    }
    Some(Note {
        step,
        stepd_pid: std::process::id().cast_signed(),
        session: process::session(),
        cores: count(&spank.job_cores()),
        has_gpus: [c"SLURM_GPUS_ON_NODE", c"SLURM_SHARDS_ON_NODE"]
            .iter()
            .any(|name| spank.variable(name).is_some()),
        ..Note::default()
    })
}

/// SPANK has no items for these. Its `S_STEP_CPUS_PER_TASK` is all of the node's CPUs in a batch step.
fn asked(spank: &Spank) -> Asked {
    let number = |name: &CStr| -> u32 {
        let text = spank.variable(name).unwrap_or_default();
        text.parse().unwrap_or(0)
    };
    Asked {
        tasks: number(c"SLURM_NTASKS"),
        cpus_per_task: number(c"SLURM_CPUS_PER_TASK"),
        memory_per_cpu_mib: number(c"SLURM_MEM_PER_CPU").into(),
    }
}

/// The length of a list such as `0-3,8`.
fn count(list: &str) -> u32 {
    let length = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    list.split(',').filter_map(length).sum()
}

fn create(slurmd: &Slurmd, note: &Note) -> io::Result<File> {
    let (free, total) = os::disk_space(&slurmd.spool_folder)?;
    if free < FREE_FLOOR.min(total / 20) {
        return Err(io::Error::other("its disk is nearly full"));
    }
    let folder = note::folder(slurmd);
    // Two jobs' slurmstepd can have the same pid, each in its own PID namespace.
    let path = folder.join(format!(
        "{}-{}-{}.{}",
        note.step.start_ms,
        note.step.job_id,
        note.stepd_pid,
        note::EXTENSION
    ));
    let open = || {
        File::options()
            .append(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)
    };
    let mut file = open().or_else(|_| create_folder(&folder).and_then(|()| open()))?;
    // The agent tests the lock only once there is something to read.
    file.try_lock()?;
    file.write_all(&note.encode_to_vec())?;
    Ok(file)
}

/// The task has not run yet, so it is in the cgroup where Slurm put it.
pub fn task_forked(spank: &Spank) {
    let mut step = lock(&STEP);
    let Some(step) = step.as_mut().filter(|step| step.cgroups.is_none()) else {
        return;
    };
    // The extern step has no task.
    let process = spank
        .task_pid()
        .map_or("self".into(), |pid| pid.to_string());
    let cgroups = cgroup::of_step(
        &read(format!("/proc/{process}/cgroup")),
        step.job_id,
        step.step_id,
    );
    if !cgroups.is_empty() {
        let _ = step.file.write_all(
            &Note {
                cgroups: cgroups.clone(),
                ..Note::default()
            }
            .encode_to_vec(),
        );
    }
    step.cgroups = Some(cgroups);
}

/// Slurm removes the cgroups before `end`.
pub fn task_exited(spank: &Spank) {
    let mut step = lock(&STEP);
    let Some(step) = step.as_mut() else { return };
    step.exit_status = step
        .exit_status
        .max(spank.task_status().unwrap_or(0).cast_unsigned());
    step.tasks_left = step.tasks_left.saturating_sub(1);
    if step.tasks_left == 0 {
        step.last = Some(step.read_cgroup());
    }
}

pub fn end() {
    let Some(mut step) = lock(&STEP).take() else {
        return;
    };
    let (time_ms, last_reading) = step.last.take().unwrap_or_else(|| step.read_cgroup());
    let (reaped, largest_process_bytes) = process::children();
    let ended = StepUsage {
        time_ms,
        state: State::Ended.into(),
        exit_status: step.exit_status,
        ..StepUsage::default()
    };
    let note = Note {
        step: ended,
        last_reading,
        reaped: Some(reaped),
        largest_process_bytes,
        ..Note::default()
    };
    let _ = step.file.write_all(&note.encode_to_vec());
}

impl Step {
    fn read_cgroup(&self) -> (i64, Option<Reading>) {
        (
            now_ms(),
            self.cgroups
                .as_deref()
                .and_then(Cgroup::find)
                .map(|cgroup| cgroup.read()),
        )
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn counts_cores() {
        assert_eq!(
            ["0-3,8", "5", "", "0-1,4-7,9"].map(super::count),
            [5, 1, 0, 7]
        );
    }
}
