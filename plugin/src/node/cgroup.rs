//! Reads the cgroups that Slurm made for a step, of either version.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use spulse_proto::ingest::{Consumed, StepUsage};

use super::{field, read};

/// A step's folders. Which of them exist depends on Slurm's plugins.
pub struct Cgroup {
    unified: Option<PathBuf>,
    cpuacct: Option<PathBuf>,
    memory: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Reading {
    /// Absent if no cgroup counts CPU time.
    #[prost(message, optional, tag = "1")]
    pub consumed: Option<Consumed>,
    #[prost(message, optional, tag = "2")]
    pub memory: Option<Memory>,
}

/// In bytes.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Memory {
    /// Anonymous and shared memory.
    #[prost(uint64, tag = "1")]
    pub used: u64,
    /// The page cache and the kernel's own.
    #[prost(uint64, tag = "2")]
    pub other: u64,
    /// Of both together. Version 2 has it from Linux 5.19.
    #[prost(uint64, optional, tag = "3")]
    pub peak: Option<u64>,
    #[prost(uint32, tag = "4")]
    pub oom_kills: u32,
}

/// The step's paths, which may differ between hierarchies, given the `/proc/PID/cgroup` of one of its tasks or of its slurmstepd.
pub fn of_step(memberships: &str, job_id: u32, step_id: u32) -> Vec<String> {
    let job = format!("job_{job_id}");
    let plain_step = format!("step_{}", StepUsage::step_name(step_id));
    // A component of a heterogeneous step has its number added, as in `step_0+1`.
    let is_step = |folder: &str| folder.split('+').next() == Some(&*plain_step);

    let mut job_paths = BTreeSet::new();
    let mut step = &*plain_step;
    for line in memberships.lines() {
        let path = line.splitn(3, ':').nth(2).unwrap_or_default();
        let parts: Vec<_> = path.split('/').collect();
        let step_below = |index: usize| parts.get(index + 1).copied().filter(|next| is_step(next));
        // From 26.05 a job's folder is named by its SLUID. The whole cluster may be running inside another's job.
        let is_job = |index: usize| {
            let is_sluid = parts[index].len() == 14 && parts[index].starts_with('s');
            parts[index] == job || is_sluid && step_below(index).is_some()
        };
        if let Some(index) = (0..parts.len()).rfind(|&index| is_job(index)) {
            job_paths.insert(parts[..=index].join("/"));
            step = step_below(index).unwrap_or(step);
        }
    }
    job_paths
        .iter()
        .map(|job| format!("{job}/{step}"))
        .collect()
}

impl Cgroup {
    /// `None` if there are no paths.
    pub fn find(paths: &[String]) -> Option<Self> {
        (!paths.is_empty()).then(|| Self::under(&read("/proc/self/mountinfo"), paths))
    }

    fn under(mounts: &str, paths: &[String]) -> Self {
        let folder = |kind: &str, controller: Option<&str>| {
            mounts.lines().find_map(|line| {
                let (mount, source) = line.split_once(" - ")?;
                let (mut mount, mut source) = (mount.split(' ').skip(3), source.split(' '));
                let (found, mut options) = (source.next()?, source.nth(1)?.split(','));
                let fits = found == kind
                    && controller.is_none_or(|name| options.any(|option| option == name));
                let (root, point) = (mount.next().filter(|_| fits)?, Path::new(mount.next()?));
                let inside = paths
                    .iter()
                    .filter_map(|path| Path::new(path).strip_prefix(root).ok());
                inside
                    .map(|inside| point.join(inside))
                    .find(|folder| folder.is_dir())
            })
        };
        Self {
            // Its sibling holds slurmstepd.
            unified: folder("cgroup2", None).map(|step| step.join("user")),
            cpuacct: folder("cgroup", Some("cpuacct")),
            memory: folder("cgroup", Some("memory")),
        }
    }

    pub fn read(&self) -> Reading {
        let unified = self.unified.as_deref();
        Reading {
            consumed: unified
                .and_then(consumed_v2)
                .or_else(|| consumed_v1(self.cpuacct.as_ref()?)),
            memory: unified
                .and_then(memory_v2)
                .or_else(|| memory_v1(self.memory.as_ref()?)),
        }
    }
}

fn number(path: PathBuf) -> Option<u64> {
    read(path).trim().parse().ok()
}

fn consumed_v2(folder: &Path) -> Option<Consumed> {
    let (cpu, io) = (read(folder.join("cpu.stat")), read(folder.join("io.stat")));
    // A stacked device is listed beside the disks under it, so adding them up would count bytes twice.
    let most = |key: &str| {
        io.split_whitespace()
            .filter_map(|word| word.strip_prefix(key)?.parse().ok())
            .max()
    };
    Some(Consumed {
        user_us: field(&cpu, "user_usec")?,
        system_us: field(&cpu, "system_usec")?,
        read_bytes: most("rbytes=").unwrap_or(0),
        write_bytes: most("wbytes=").unwrap_or(0),
    })
}

/// The total is exact, but its split is only counted at timer ticks.
fn consumed_v1(folder: &Path) -> Option<Consumed> {
    let (total_us, ticks) = (
        number(folder.join("cpuacct.usage"))? / 1000,
        read(folder.join("cpuacct.stat")),
    );
    let (user, system) = (field(&ticks, "user")?, field(&ticks, "system")?);
    let system_us =
        (u128::from(total_us) * u128::from(system) / u128::from((user + system).max(1))) as u64;
    Some(Consumed {
        user_us: total_us - system_us,
        system_us,
        ..Consumed::default()
    })
}

fn memory_v2(folder: &Path) -> Option<Memory> {
    let stat = read(folder.join("memory.stat"));
    let used = field(&stat, "anon")? + field(&stat, "shmem")?;
    Some(Memory {
        used,
        other: number(folder.join("memory.current"))?.saturating_sub(used),
        peak: number(folder.join("memory.peak")),
        oom_kills: field(&read(folder.join("memory.events")), "oom_kill").unwrap_or(0) as u32,
    })
}

fn memory_v1(folder: &Path) -> Option<Memory> {
    let stat = read(folder.join("memory.stat"));
    let used = field(&stat, "total_rss")? + field(&stat, "total_shmem").unwrap_or(0);
    // A kill is counted in the victim's own folder only.
    let tasks = fs::read_dir(folder)
        .ok()?
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let folders = tasks.map(|entry| entry.path()).chain([folder.to_owned()]);
    let kills =
        folders.filter_map(|folder| field(&read(folder.join("memory.oom_control")), "oom_kill"));
    Some(Memory {
        used,
        other: number(folder.join("memory.usage_in_bytes"))?.saturating_sub(used),
        peak: number(folder.join("memory.max_usage_in_bytes")),
        oom_kills: kills.sum::<u64>() as u32,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_step_in_each_of_slurms_layouts() {
        let scope = "/system.slice/slurmstepd.scope";
        for (memberships, step, expected) in [
            (
                format!("0::{scope}/job_7/step_0/user/task_1"),
                0,
                Some(format!("{scope}/job_7/step_0")),
            ),
            (
                format!("0::{scope}/job_7/step_extern/slurm"),
                StepUsage::EXTERN,
                Some(format!("{scope}/job_7/step_extern")),
            ),
            (
                format!("0::{scope}/sEKNKTV3WPV500/step_2/user"),
                2,
                Some(format!("{scope}/sEKNKTV3WPV500/step_2")),
            ),
            (
                "4:memory:/\n6:freezer:/slurm/uid_5/job_7\n0::/".into(),
                1,
                Some("/slurm/uid_5/job_7/step_1".into()),
            ),
            (
                format!("0::{scope}/job_7/step_0+1/user/task_0"),
                0,
                Some(format!("{scope}/job_7/step_0+1")),
            ),
            (
                "4:memory:/slurm/uid_5/job_7\n6:freezer:/slurm/uid_5/job_7/step_3+0".into(),
                3,
                Some("/slurm/uid_5/job_7/step_3+0".into()),
            ),
            ("0::/system.slice/slurmd.service".into(), 0, None),
            (format!("0::{scope}/job_70/step_0/user/task_0"), 0, None),
        ] {
            assert_eq!(of_step(&memberships, 7, step), Vec::from_iter(expected));
        }
        assert_eq!(
            of_step("6:freezer:/job_7/step_0\n4:memory:/box/job_7/step_0", 7, 0),
            ["/box/job_7/step_0", "/job_7/step_0"]
        );
    }

    #[test]
    fn reads_version_2_without_the_page_cache_or_slurmstepd() {
        let root = tempfile::tempdir().unwrap();
        let user = root.path().join("job_7/step_0/user");
        fs::create_dir_all(&user).unwrap();
        for (name, text) in [
            (
                "../cpu.stat",
                "usage_usec 99\nuser_usec 90\nsystem_usec 9\n",
            ),
            ("cpu.stat", "usage_usec 12\nuser_usec 10\nsystem_usec 2\n"),
            (
                "io.stat",
                "253:0 rbytes=500 wbytes=70 rios=1 wios=1\n8:0 rbytes=500 wbytes=70 rios=1 wios=1\n",
            ),
            (
                "memory.stat",
                "anon_thp 1\nanon 4000\nfile 9000\nshmem 1000\nshmem_thp 0\n",
            ),
            ("memory.current", "13500\n"),
            ("memory.peak", "20000\n"),
            (
                "memory.events",
                "low 0\noom 3\noom_kill 2\noom_group_kill 0\n",
            ),
        ] {
            fs::write(user.join(name), text).unwrap();
        }
        // As in a container, where the mount shows a part of the hierarchy.
        let mounts = format!(
            "30 25 0:26 /pod {} rw shared:4 - cgroup2 cgroup2 rw\n",
            root.path().display()
        );
        let reading = Cgroup::under(&mounts, &["/pod/job_7/step_0".into()]).read();
        assert_eq!(
            reading.consumed,
            Some(Consumed {
                user_us: 10,
                system_us: 2,
                read_bytes: 500,
                write_bytes: 70
            })
        );
        assert_eq!(
            reading.memory,
            Some(Memory {
                used: 5000,
                other: 8500,
                peak: Some(20000),
                oom_kills: 2
            })
        );
        assert_eq!(
            Cgroup::under(&mounts, &["/pod/job_8/step_0".into()]).read(),
            Reading::default()
        );
    }
}
