//! Checks that the running Slurm's records are laid out as in our headers. They change even in micro releases.
//!
//! Sizes come first, from Slurm's allocator. Equal size is no proof, so a sample's numbers are then compared with what
//! the public API says of it. Only after that is a pointer followed, to compare its text.

use std::{
    ffi::c_void,
    mem::MaybeUninit,
    ptr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{
    Controller, Halt, Lock, Release,
    job::{Job, Jobs},
    memory::{array, text},
    symbols::Symbols,
    sys,
};

pub struct Layout {
    /// Whether slurmctld's own settings, which say when it is stopping, have the size that we expect.
    pub(super) daemon_fits: bool,
    jobs_checked: AtomicBool,
    nodes_checked: AtomicBool,
    partitions_checked: AtomicBool,
    wrong: AtomicBool,
}

impl Layout {
    pub(super) fn new(symbols: &Symbols) -> Self {
        let daemon_fits =
            symbol_size(symbols.daemon.cast()) == Some(size_of::<sys::slurmctld_config_t>());
        let no = AtomicBool::default;
        Self {
            daemon_fits,
            jobs_checked: no(),
            nodes_checked: no(),
            partitions_checked: no(),
            wrong: no(),
        }
    }

    /// False from the first mismatch on.
    pub fn ok(&self) -> bool {
        !self.wrong.load(Relaxed)
    }

    pub fn condemn(&self) {
        self.wrong.store(true, Relaxed);
    }
}

fn symbol_size(address: *const c_void) -> Option<usize> {
    const RTLD_DL_SYMENT: i32 = 1;
    let (mut info, mut symbol) = (MaybeUninit::uninit(), ptr::null_mut());
    // SAFETY: with this flag, dladdr1 points `symbol` at the loader's own entry.
    unsafe {
        libc::dladdr1(address, info.as_mut_ptr(), &mut symbol, RTLD_DL_SYMENT);
        symbol
            .cast::<libc::Elf64_Sym>()
            .as_ref()
            .map(|symbol| symbol.st_size as usize)
    }
}

fn expect(holds: bool, what: &str) -> Result<(), Halt> {
    if holds {
        Ok(())
    } else {
        Err(Halt::Layout(format!(
            "its {what} are not where they should be"
        )))
    }
}

/// The record and its public form name these fields alike, and none of them changes as a job runs.
macro_rules! job_numbers {
    ($job:expr) => {
        [
            $job.job_id,
            $job.user_id,
            $job.group_id,
            $job.array_job_id,
            $job.array_task_id,
            $job.het_job_id,
            $job.assoc_id,
        ]
    };
}

impl Controller {
    /// The job that the end hook was given, if it is safe to read.
    ///
    /// A restarting controller ends and requeues jobs before it answers the API. So on the very release that we were
    /// built for, the checks that need no API are enough. Otherwise the sweep picks such ends up later.
    ///
    /// # Safety
    /// `record` must be a job record, and the job lock held.
    #[inline]
    pub(super) unsafe fn hooked(&self, record: *const sys::job_record_t) -> Option<Job<'_>> {
        let layout = &self.layout;
        // SAFETY: passed on to the caller.
        unsafe {
            let plausible =
                || Release::running() == Release::BUILT && self.plausible(record).is_ok();
            let readable =
                self.allowed() && layout.ok() && (layout.jobs_checked.load(Relaxed) || plausible());
            record.as_ref().filter(|_| readable).map(|record| Job {
                controller: self,
                record,
            })
        }
    }

    /// Checks all that can be checked without following a pointer.
    ///
    /// # Safety
    /// As for [`Self::hooked`].
    unsafe fn plausible(
        &self,
        record: *const sys::job_record_t,
    ) -> Result<&sys::job_record_t, Halt> {
        // SAFETY: passed on to the caller. No field is read before the size is known.
        unsafe {
            let job = self.sized(record)?.ok_or(Halt::Pause)?;
            expect(
                job.magic == sys::JOB_MAGIC
                    && ptr::eq((self.symbols.find_job_record)(job.job_id), job),
                "job ids",
            )?;
            // A pointer that has moved is most likely to be read as small numbers, or as two halves.
            let pointers = [
                job.details.addr(),
                job.step_list.addr(),
                job.partition.addr(),
            ];
            expect(
                pointers
                    .iter()
                    .all(|&address| address >= 4096 && address % 8 == 0),
                "jobs' pointers",
            )?;
            let details = self.sized(job.details)?;
            expect(
                details.is_some_and(|details| details.magic == sys::DETAILS_MAGIC),
                "job details",
            )?;
            Ok(job)
        }
    }

    /// Whether jobs may be read. False while there is none to check the layout on.
    pub fn check_jobs(&self) -> Result<bool, Halt> {
        if self.layout.jobs_checked.load(Relaxed) {
            return Ok(true);
        }
        if self.job_count()? == 0 {
            return Ok(false);
        }
        // The job may change between our read and the API's, so only a difference that lasts is a mismatch.
        settled(|| self.compare_job())?;
        self.layout.jobs_checked.store(true, Relaxed);
        Ok(true)
    }

    fn first_job<'a>(&self, _: &'a Lock<Jobs>) -> Result<&'a sys::job_record_t, Halt> {
        // SAFETY: the job lock is held, and the list has just been seen to have jobs.
        unsafe {
            self.sized((self.symbols.list_peek)(*self.symbols.jobs).cast::<sys::job_record_t>())?
                .ok_or(Halt::Pause)
        }
    }

    fn compare_job(&self) -> Result<(), Halt> {
        let id = {
            let lock = self.lock_jobs()?;
            let job = self.first_job(&lock)?;
            expect(
                lock.find(job.job_id)
                    .is_some_and(|found| ptr::eq(found.record, job)),
                "job ids",
            )?;
            job.job_id
        };
        let answer = self.load_job(id)?;
        // SAFETY: the answer has as many jobs as it says.
        let public = unsafe { array(answer.job_array, answer.record_count) }
            .iter()
            .find(|job| job.job_id == id)
            .ok_or(Halt::Pause)?;
        let lock = self.lock_jobs()?;
        let job = lock.find(id).ok_or(Halt::Pause)?.record;
        expect(
            job_numbers!(job) == job_numbers!(public),
            "jobs' owners and array indexes",
        )?;
        let state = |state: u32| state & !sys::JOB_UPDATE_DB;
        expect(
            (
                state(job.job_state),
                job.priority,
                job.restart_cnt,
                job.exit_code,
                job.suspend_time,
                job.resize_time,
            ) == (
                state(public.job_state),
                public.priority,
                public.restart_cnt,
                public.exit_code,
                public.suspend_time,
                public.resize_time,
            ),
            "jobs' states and times",
        )?;
        // SAFETY: the job lock is held, and numbers on both sides of these pointers are where they should be.
        unsafe {
            let details = &*self.plausible(job)?.details;
            expect(
                (details.submit_time, details.pn_min_memory, details.nice)
                    == (public.submit_time, public.pn_min_memory, public.nice),
                "job details",
            )?;
            self.sized(job.array_recs)?;
            let ours =
                [job.name, job.account, job.wckey, job.tres_fmt_req_str].map(|string| text(string));
            expect(
                ours == [
                    public.name,
                    public.account,
                    public.wckey,
                    public.tres_req_str,
                ]
                .map(|string| text(string)),
                "jobs' names",
            )
        }
    }

    /// Whether nodes may be read. False while there is none to check the layout on.
    pub fn check_nodes(&self) -> Result<bool, Halt> {
        expect(self.layout.daemon_fits, "daemon settings")?;
        if !self.layout.partitions_checked.load(Relaxed) {
            self.layout
                .partitions_checked
                .store(settled(|| self.compare_partition())?, Relaxed);
        }
        if !self.layout.nodes_checked.load(Relaxed) {
            self.layout
                .nodes_checked
                .store(settled(|| self.compare_node())?, Relaxed);
        }
        Ok(self.layout.nodes_checked.load(Relaxed))
    }

    fn compare_node(&self) -> Result<bool, Halt> {
        let first = |_: &Lock<_>| {
            // SAFETY: the node lock is held. No field is read before the size is known.
            let Some((index, Some(node))) = (unsafe {
                self.node_from(0)
                    .map(|(index, node)| Ok((index, self.sized(node)?)))
            })
            .transpose()?
            else {
                return Ok(None);
            };
            expect(
                node.magic == sys::NODE_MAGIC && node.index as usize == index,
                "nodes' indexes",
            )?;
            Ok(Some((index, node)))
        };
        if first(&self.lock_nodes()?)?.is_none() {
            return Ok(false);
        }
        let answer = self.load_first_node()?;
        let lock = self.lock_nodes()?;
        // SAFETY: the answer has as many nodes as it says.
        let public = unsafe { array(answer.node_array, answer.record_count) }
            .first()
            .filter(|node| !node.name.is_null());
        // The API leaves out a node that is hidden or deleted. Size, magic number and index must do then.
        if let (Some((0, node)), Some(public)) = (first(&lock)?, public) {
            expect(
                (
                    node.port,
                    node.cpus_efctv,
                    node.boot_time,
                    node.reason_time,
                    node.cpu_bind,
                    node.mem_spec_limit,
                ) == (
                    public.port,
                    public.cpus_efctv,
                    public.boot_time,
                    public.reason_time,
                    public.cpu_bind,
                    public.mem_spec_limit,
                ),
                "nodes' numbers",
            )?;
            // SAFETY: the node lock is held, and numbers on both sides of these pointers are where they should be.
            let same = unsafe {
                [text(node.name), text(node.features)] == [text(public.name), text(public.features)]
            };
            expect(same, "nodes' names")?;
        }
        Ok(true)
    }

    fn compare_partition(&self) -> Result<bool, Halt> {
        let first = |_: &Lock<_>| {
            // SAFETY: the partition lock is held. No field is read before the size is known.
            unsafe {
                (*self.symbols.partitions)
                    .as_mut()
                    .map_or(Ok(None), |list| {
                        self.sized((self.symbols.list_peek)(list).cast())
                    })
            }
        };
        if first(&self.lock_nodes()?)?.is_none() {
            return Ok(false);
        }
        let answer = self.load_partitions()?;
        let lock = self.lock_nodes()?;
        let ours: &sys::part_record_t = first(&lock)?.ok_or(Halt::Pause)?;
        // SAFETY: the answer has as many partitions as it says.
        let all = unsafe { array(answer.partition_array, answer.record_count) };
        let alike = |public: &&sys::partition_info_t| {
            (
                ours.max_time,
                ours.state_up,
                ours.priority_tier,
                ours.total_cpus,
                ours.max_share,
            ) == (
                public.max_time,
                public.state_up,
                public.priority_tier,
                public.total_cpus,
                public.max_share,
            )
        };
        // SAFETY: the name is read only once the numbers on both sides of it agree.
        let found = all
            .iter()
            .filter(alike)
            .any(|public| unsafe { text(public.name) == text(ours.name) });
        expect(ours.magic == sys::PART_MAGIC && found, "partitions' fields").map(|()| true)
    }
}

/// The first of several tries that finds no mismatch, or else the last.
fn settled<T>(compare: impl Fn() -> Result<T, Halt>) -> Result<T, Halt> {
    for _ in 0..4 {
        match compare() {
            Err(Halt::Layout(_)) => std::thread::sleep(std::time::Duration::from_millis(50)),
            outcome => return outcome,
        }
    }
    compare()
}
