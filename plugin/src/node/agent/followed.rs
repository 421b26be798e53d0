//! A step that the agent follows: its note, its processes and its figures.

use std::{
    fs::{self, File, TryLockError},
    io::{ErrorKind, Read},
    path::Path,
    time::Duration,
};

use prost::Message;
use spulse_proto::ingest::{StepUsage, step_usage::State};

use crate::{
    node::{
        cgroup::Cgroup,
        gpu::{self, Device},
        meter::Meter,
        namespace,
        note::Note,
        processes::{self, Family},
    },
    slurm::spank::Slurmd,
    status::{self, now_ms},
};

/// Reports come at a step's start and each time that its age has doubled, within these bounds.
const REPORT_PERIODS_MS: (i64, i64) = (5_000, 60_000);
/// A note that still says nothing after this long was cut short by a crash or a full disk.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);
const SAVED: &str = "meter";

pub struct Followed {
    /// Open until the step is over.
    file: Option<File>,
    bytes: Vec<u8>,
    note: Note,
    cgroup: Option<Cgroup>,
    pub family: Family,
    pub meter: Meter,
}

impl Followed {
    /// `None` while the note does not say whose step it is.
    pub fn open(path: &Path, slurmd: &Slurmd) -> Option<Self> {
        let file = File::open(path).ok()?;
        let age = file
            .metadata()
            .and_then(|file| file.modified())
            .ok()?
            .elapsed()
            .unwrap_or_default();
        let mut step = Self {
            file: Some(file),
            bytes: Vec::new(),
            note: Note::default(),
            cgroup: None,
            family: Family::default(),
            meter: Meter::default(),
        };
        step.read();
        if step.note.stepd_pid == 0 {
            status::DROPPED.add(u64::from(age > ABANDONED_AFTER && remove(path)));
            return None;
        }
        let saved = fs::read(path.with_extension(SAVED))
            .ok()
            .and_then(|bytes| Meter::decode(&*bytes).ok());
        step.meter = saved
            .filter(|meter| meter.usage.start_ms == step.note.step.start_ms)
            .unwrap_or_else(|| {
                let StepUsage { job_cpus, .. } = step.note.step;
                let job_cpus = if job_cpus > 0 {
                    job_cpus
                } else {
                    step.note.cores * slurmd.threads_per_core
                };
                Meter::new(StepUsage {
                    node: slurmd.node.clone(),
                    job_cpus,
                    ..step.note.step.clone()
                })
            });
        (step.family.stepd_pid, step.family.session) = step.stepd_on_host().unwrap_or((0, 0));
        step.family.is_extern = step.note.step.step_id == StepUsage::EXTERN;
        step.family.orphaned = step.meter.orphaned;
        step.refresh();
        Some(step)
    }

    /// slurmstepd's pid and session, in the host's numbers. `None` if it was in a PID namespace and has gone.
    fn stepd_on_host(&self) -> Option<(i32, i32)> {
        if self.note.session != 0 {
            return Some((self.note.stepd_pid, self.note.session));
        }
        let pid = namespace::host_pid(self.file.as_ref()?, self.note.stepd_pid)?;
        Some((pid, processes::session_of(pid)?))
    }

    /// Reads what slurmstepd has added, and learns whether it is still there.
    pub fn refresh(&mut self) {
        // Tested first, so that its last words are not missed.
        let alive = self
            .file
            .as_ref()
            .is_some_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)));
        self.read();
        if !alive || self.note.step.state() == State::Ended {
            self.file = None;
        } else if self.cgroup.is_none() {
            self.cgroup = Cgroup::find(&self.note.cgroups);
            self.family.cgroups.clone_from(&self.note.cgroups);
        }
    }

    fn read(&mut self) {
        if self.file.as_mut().is_some_and(|file| {
            file.read_to_end(&mut self.bytes)
                .is_ok_and(|count| count > 0)
        }) {
            // A part that a full disk cut short leaves the parts before it.
            self.note = Note::default();
            let _ = self.note.merge(&*self.bytes);
        }
    }

    pub fn is_over(&self) -> bool {
        self.file.is_none()
    }

    /// Whether the driver should be asked on this step's account. Slurm tells an extern step nothing of the job's
    /// GPUs, though the ssh sessions in it can use them.
    pub fn may_use_gpus(&self) -> bool {
        self.note.has_gpus || self.meter.usage.gpu.is_some() || self.family.has_adopted()
    }

    pub fn sample_gpus(&mut self, devices: &[Device]) {
        let share = gpu::share(devices, |pid| self.family.contains(pid));
        if self.note.has_gpus {
            self.meter.gpu(share, now_ms());
        } else {
            self.meter.unexpected_gpu(share, now_ms());
        }
    }

    pub fn sample(&mut self) {
        if self.family.has_adopted() && !self.meter.has_adopted {
            self.meter.has_adopted = true;
            // From Slurm 25.05, some of an extern step's version 1 cgroups are made only for its first process.
            self.cgroup = Cgroup::find(&self.note.cgroups);
        }
        let Self { meter, family, .. } = self;
        let reading = self.cgroup.as_ref().map(Cgroup::read).unwrap_or_default();
        meter.cgroup(reading);
        meter.consumed(family.sample());
        meter.mapped(family.mapped_bytes());
        if reading.memory.is_none() {
            meter.memory(family.memory_bytes(meter.usage.peak_memory_bytes));
        }
        meter.usage.time_ms = meter.usage.time_ms.max(now_ms());
    }

    pub fn is_due(&self) -> bool {
        let Meter {
            usage, reported_ms, ..
        } = &self.meter;
        let period = (reported_ms - usage.start_ms).clamp(REPORT_PERIODS_MS.0, REPORT_PERIODS_MS.1);
        usage.time_ms - reported_ms >= period
    }

    /// Its figures so far, which are saved for the next agent.
    pub fn report(&mut self, path: &Path) -> StepUsage {
        let report = self.figures();
        self.meter.orphaned = self.family.orphaned;
        if report.consumed.is_some() {
            let _ = fs::write(path.with_extension(SAVED), self.meter.encode_to_vec());
        }
        report
    }

    pub fn finish(&mut self) -> StepUsage {
        self.meter
            .consumed(self.family.finish(self.note.reaped.unwrap_or_default()));
        self.meter.finish(&self.note);
        self.figures()
    }

    fn figures(&mut self) -> StepUsage {
        let mut usage = self.meter.report();
        // From Slurm 25.05 an empty extern step may have no cgroup that counts CPU time. Its other cgroups show that
        // nothing ran in it, so there is nothing that sampling could have missed.
        let is_known_empty = self.family.is_extern
            && !self.note.cgroups.is_empty()
            && !self.meter.has_adopted
            && usage.state() != State::Lost;
        if is_known_empty {
            usage.sampled = false;
        }
        usage
    }
}

/// Deletes a note, and returns whether it is gone.
pub fn remove(path: &Path) -> bool {
    let _ = fs::remove_file(path.with_extension(SAVED));
    fs::remove_file(path)
        .err()
        .is_none_or(|error| error.kind() == ErrorKind::NotFound)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a step that ended in this state, with only a freezer cgroup, is reported as a lower bound.
    fn is_lower_bound(step_id: u32, state: State, has_adopted: bool) -> bool {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("1.step");
        let note = Note {
            step: StepUsage {
                step_id,
                state: state.into(),
                ..StepUsage::default()
            },
            stepd_pid: i32::MAX,
            session: i32::MAX,
            cgroups: vec!["/slurm/uid_5/job_7/step_extern".into()],
            ..Note::default()
        };
        fs::write(&path, note.encode_to_vec()).unwrap();
        let slurmd = Slurmd {
            node: "n1".into(),
            spool_folder: folder.path().into(),
            threads_per_core: 1,
        };
        let mut step = Followed::open(&path, &slurmd).unwrap();
        step.meter.has_adopted = has_adopted;
        step.finish().sampled
    }

    #[test]
    fn an_empty_extern_step_does_not_make_its_job_a_lower_bound() {
        assert!(!is_lower_bound(StepUsage::EXTERN, State::Ended, false));
        assert!(is_lower_bound(StepUsage::EXTERN, State::Ended, true));
        assert!(
            is_lower_bound(StepUsage::EXTERN, State::Running, false),
            "it was lost"
        );
        assert!(is_lower_bound(StepUsage::BATCH, State::Ended, false));
    }
}
