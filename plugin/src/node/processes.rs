//! Finds each step's processes in /proc, and adds up what they use.

use std::{
    fs,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use spulse_proto::ingest::Consumed;

use super::{field, namespace, read};
use crate::slurm::process::thread_time;

/// /proc counts in hundredths of a second, whatever the kernel's own tick.
const TICK_US: u64 = 10_000;

/// The node's processes that belong to no step, so that each is looked at only once.
#[derive(Default)]
pub struct Census {
    /// Their sessions, by pid.
    strangers: HashMap<i32, i32>,
}

/// One step's processes.
#[derive(Default)]
pub struct Family {
    /// On the host. 0 if it is not known.
    pub stepd_pid: i32,
    /// slurmstepd starts a session, which orphans stay in. 0 if it is not known.
    pub session: i32,
    /// The extern step holds the job's namespaces, and the ssh sessions that pam_slurm_adopt moves into it.
    pub is_extern: bool,
    pub cgroups: Vec<String>,
    /// Parents before their children.
    members: Vec<Process>,
    /// By processes that ended with no parent in the step to inherit their totals.
    pub orphaned: Consumed,
    /// The own CPU time of every process that has ended, for parents that don't wait for their children.
    departed: Consumed,
    /// When shared pages may be apportioned again.
    apportion_at: Option<Instant>,
    apportioned: u64,
}

#[derive(Clone, Copy, Default)]
struct Process {
    pid: i32,
    parent: i32,
    session: i32,
    started: u64,
    own: Consumed,
    /// With the children that it has waited for.
    total: Consumed,
    /// Anonymous and shared memory.
    used_bytes: u64,
    mapped_bytes: u64,
}

impl Census {
    /// Hands new processes to their families.
    pub fn take(&mut self, families: &mut [&mut Family]) {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids: HashSet<i32> = entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect();
        let (mut by_pid, mut by_session) = (HashMap::default(), HashMap::default());
        for (index, family) in families.iter().enumerate() {
            by_pid.extend(
                family
                    .members
                    .iter()
                    .map(|member| member.pid)
                    .chain([family.stepd_pid])
                    .map(|pid| (pid, index)),
            );
            by_session.extend(
                family
                    .members
                    .iter()
                    .map(|member| member.session)
                    .chain([family.session])
                    .map(|id| (id, index)),
            );
        }
        // 0 means unknown here, but it is also the session of every kernel thread and the parent of init.
        by_pid.remove(&0);
        by_session.remove(&0);
        // A step's first processes may have been seen before its note.
        self.strangers
            .retain(|pid, session| pids.contains(pid) && !by_session.contains_key(session));
        let new = pids
            .iter()
            .filter(|pid| !by_pid.contains_key(pid) && !self.strangers.contains_key(pid));
        let mut new: Vec<_> = new.filter_map(|&pid| Process::read(pid)).collect();
        new.sort_by_key(|process| (process.started, process.pid));
        for process in new {
            let related = by_pid
                .get(&process.parent)
                .or(by_session.get(&process.session))
                .copied();
            let family = related
                .or_else(|| by_cgroup(&process, families))
                .filter(|&index| !families[index].is_namespace_init(&process));
            match family {
                Some(index) => {
                    by_pid.insert(process.pid, index);
                    families[index].members.push(process);
                }
                None => drop(self.strangers.insert(process.pid, process.session)),
            }
        }
    }
}

fn by_cgroup(process: &Process, families: &[&mut Family]) -> Option<usize> {
    // Kernel threads have no session.
    if process.session == 0 || families.iter().all(|family| family.cgroups.is_empty()) {
        return None;
    }
    let memberships = read(format!("/proc/{}/cgroup", process.pid));
    let holds = |cgroup: &str| {
        ['/', '\n']
            .iter()
            .any(|end| memberships.contains(&format!(":{cgroup}{end}")))
    };
    families
        .iter()
        .position(|family| family.cgroups.iter().any(|cgroup| holds(cgroup)))
}

/// The session of a process on the host.
pub fn session_of(pid: i32) -> Option<i32> {
    Process::read(pid).map(|process| process.session)
}

impl Family {
    /// Whether this is the first process of the job's PID namespace, which the extern step starts. It reaps every other
    /// step's slurmstepd, so its totals would count those steps a second time.
    fn is_namespace_init(&self, process: &Process) -> bool {
        self.is_extern && process.parent == self.stepd_pid && namespace::is_init(process.pid)
    }

    /// Whether this is an extern step with processes besides those that slurmstepd starts to hold it open.
    pub fn has_adopted(&self) -> bool {
        let is_adopted = |member: &Process| member.parent != self.stepd_pid;
        self.is_extern && self.members.iter().any(is_adopted)
    }

    pub fn contains(&self, pid: i32) -> bool {
        self.members.iter().any(|member| member.pid == pid)
    }

    /// Reads every process again, and returns a lower bound on what the step has consumed.
    pub fn sample(&mut self) -> Consumed {
        // A child that ends meanwhile is missed this once. Read before its parent, it would count twice.
        let reaped = Process::read(self.stepd_pid)
            .filter(|stepd| stepd.session == self.session)
            .map(|stepd| Consumed {
                user_us: stepd.total.user_us - stepd.own.user_us,
                system_us: stepd.total.system_us - stepd.own.system_us,
                ..Consumed::default()
            });
        self.update(|before| {
            Process::read(before.pid)
                .filter(|now| now.started == before.started)?
                .with_details()
        });
        self.consumed(reaped.unwrap_or_default())
    }

    /// The step is over, and slurmstepd's children had consumed this much.
    pub fn finish(&mut self, reaped: Consumed) -> Consumed {
        self.update(|_| None);
        self.consumed(reaped)
    }

    fn update(&mut self, read: impl Fn(&Process) -> Option<Process>) {
        let parents: HashSet<_> = self
            .members
            .iter()
            .map(|member| member.pid)
            .chain([self.stepd_pid])
            .collect();
        self.members.retain_mut(|member| {
            let now = read(member);
            if now.is_none() {
                self.departed = self.departed + member.own;
                if !parents.contains(&member.parent) {
                    self.orphaned = self.orphaned + member.total;
                }
            }
            now.map(|now| *member = now).is_some()
        });
    }

    fn consumed(&self, reaped: Consumed) -> Consumed {
        let inherited = self
            .members
            .iter()
            .fold(reaped + self.orphaned, |sum, member| sum + member.total);
        inherited.max(
            self.members
                .iter()
                .fold(self.departed, |sum, member| sum + member.own),
        )
    }

    /// The most that any one process has mapped of files.
    pub fn mapped_bytes(&self) -> u64 {
        self.members
            .iter()
            .map(|member| member.mapped_bytes)
            .max()
            .unwrap_or(0)
    }

    /// Anonymous and shared memory, with each page counted once.
    ///
    /// Apportioning pages walks a process's page tables, so it is done only when `peak` may have been passed, and for
    /// at most a fiftieth of the time.
    pub fn memory_bytes(&mut self, peak: u64) -> u64 {
        let sizes = || self.members.iter().map(|member| member.used_bytes);
        let (largest, sum) = (sizes().max().unwrap_or(0), sizes().sum::<u64>());
        if sum - largest <= sum / 50 {
            return largest;
        }
        if sum > peak + peak / 50 && self.apportion_at.is_none_or(|at| at <= Instant::now()) {
            let began = thread_time();
            self.apportioned = self.members.iter().map(Process::share_bytes).sum();
            self.apportion_at =
                Some(Instant::now() + (thread_time() - began).min(Duration::from_secs(2)) * 50);
        }
        self.apportioned.clamp(largest, sum)
    }
}

impl Process {
    fn read(pid: i32) -> Option<Self> {
        Self::parse(pid, &read(format!("/proc/{pid}/stat")))
    }

    fn parse(pid: i32, stat: &str) -> Option<Self> {
        // The name is the process's to choose, and may hold anything.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').take(20).collect();
        // Numbered as in proc(5).
        let number = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let time = |user, system| {
            Some(Consumed {
                user_us: number(user)? * TICK_US,
                system_us: number(system)? * TICK_US,
                ..Consumed::default()
            })
        };
        let own = time(14, 15)?;
        Some(Self {
            pid,
            parent: number(4)? as i32,
            session: number(6)? as i32,
            started: number(22)?,
            own,
            total: own + time(16, 17)?,
            ..Self::default()
        })
    }

    fn with_details(mut self) -> Option<Self> {
        let [status, io] = ["status", "io"].map(|name| read(format!("/proc/{}/{name}", self.pid)));
        let bytes = |name| field(&status, name).unwrap_or(0) << 10;
        (self.used_bytes, self.mapped_bytes) =
            (bytes("RssAnon") + bytes("RssShmem"), bytes("RssFile"));
        self.total.read_bytes = field(&io, "read_bytes").unwrap_or(0);
        self.total.write_bytes = field(&io, "write_bytes").unwrap_or(0);
        (!status.is_empty()).then_some(self)
    }

    fn share_bytes(&self) -> u64 {
        let maps = read(format!("/proc/{}/smaps_rollup", self.pid));
        let bytes = |name| Some(field(&maps, name)? << 10);
        // Kernels before 5.3 give only the total.
        let exact = || Some(bytes("Pss_Anon")? + bytes("Pss_Shmem")?);
        exact()
            .or_else(|| Some(bytes("Pss")?.saturating_sub(self.mapped_bytes)))
            .unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const STEPD: i32 = 10;

    fn cpu(user_us: u64) -> Consumed {
        Consumed {
            user_us,
            ..Consumed::default()
        }
    }

    #[test]
    fn a_process_cannot_name_itself_into_other_figures() {
        let stat = "77 (a) R 1 1 1 0\n) S 5 77 42 0 -1 0 0 0 0 0 300 20 4 1 20 0 1 0 9000 1 1";
        let process = Process::parse(77, stat).unwrap();
        assert_eq!(
            (process.parent, process.session, process.started),
            (5, 42, 9000)
        );
        assert_eq!(
            (process.own.cpu_us(), process.total.cpu_us()),
            (3_200_000, 3_250_000)
        );
    }

    #[test]
    fn a_step_of_unknown_pid_and_session_gets_no_kernel_threads() {
        let mut family = Family::default();
        Census::default().take(&mut [&mut family]);
        assert_eq!(family.members.len(), 0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        /// Processes fork, work and exit in any order, and are sampled after some of those events.
        #[test]
        fn nothing_is_counted_twice(events in prop::collection::vec((0..3, any::<usize>(), any::<bool>()), 0..80), always: bool) {
            let mut family = Family { stepd_pid: STEPD, ..Family::default() };
            let (mut alive, mut reaped, mut truth, mut best) = (Vec::<Process>::new(), cpu(0), 0, 0);
            for (pid, (kind, choice, sampled)) in (100..).zip(events) {
                let index = choice % alive.len().max(1);
                if kind == 0 || alive.is_empty() {
                    alive.push(Process { pid, parent: alive.get(index).map_or(STEPD, |parent| parent.pid), ..Process::default() });
                } else if kind == 1 {
                    let process = &mut alive[index];
                    (process.own, process.total, truth) = (process.own + cpu(7), process.total + cpu(7), truth + 7);
                } else {
                    let gone = alive.remove(index);
                    alive.iter_mut().filter(|child| child.parent == gone.pid).for_each(|child| child.parent = 1);
                    alive.iter_mut().filter(|parent| parent.pid == gone.parent).for_each(|parent| parent.total = parent.total + gone.total);
                    reaped = reaped + if gone.parent == STEPD { gone.total } else { cpu(0) };
                }
                if sampled || always {
                    let new: Vec<_> = alive.iter().filter(|process| !family.contains(process.pid)).copied().collect();
                    family.members.extend(new);
                    family.update(|before| alive.iter().find(|process| process.pid == before.pid).copied());
                    best = best.max(family.consumed(reaped).cpu_us());
                }
            }
            best = best.max(family.finish(reaped).cpu_us());
            prop_assert!(best <= truth && (!always || best == truth), "{best} of {truth}");
        }
    }
}
