//! Reading job records.

use std::{ffi::c_char, ptr};

use spulse_proto::ingest::SubmittedTasks;

use super::{
    Controller, Halt, Lock, Trail,
    lock::Levels,
    memory::{array, bitmap, bytes, bytes_up_to},
    sys::{self, READ_LOCK},
};
use crate::rows::{
    Factors, JobNumbers, JobTexts, NO_VAL, RawJob, Share, fingerprint, set_bits, submitted_tasks,
};

#[cfg(not(slurm_23_02))]
pub(super) use sys::job_details as Details;
#[cfg(slurm_23_02)]
pub(super) use sys::job_details_t as Details;

/// Text that users choose is cut here, so that no job can lengthen a hold or fill the channel.
const USER_TEXT_BYTES: usize = 4096;
/// Enough to name 10,000 nodes one by one. Slurm itself sets no limit.
const ASKED_NODES_BYTES: usize = 256 << 10;

/// What a [`Lock`] on the jobs guards. It covers the node table too, for the names of a job's nodes.
pub struct Jobs;

/// The record, its details, and the four strings that every job has.
pub type JobTrail = Trail<6>;

/// A job record, while a lock or a hook keeps it still.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub(super) controller: &'a Controller,
    pub(super) record: &'a sys::job_record_t,
}

/// A place in Slurm's list of jobs, which survives between locks.
pub struct Census {
    iterator: *mut sys::listIterator,
    term: Option<u64>,
}

impl Controller {
    pub fn lock_jobs(&self) -> Result<Lock<'_, Jobs>, Halt> {
        self.lock(Levels::Scheduler(sys::slurmctld_lock_t {
            job: READ_LOCK,
            node: READ_LOCK,
            ..Default::default()
        }))
    }

    /// How many job records there are. It takes only the list's own lock, which a state save may hold for long.
    pub fn job_count(&self) -> Result<usize, Halt> {
        self.term().ok_or(Halt::Pause)?;
        // SAFETY: the list is replaced only at a takeover, long after the term's end. list_count takes null.
        Ok(unsafe { (self.symbols.list_count)(*self.symbols.jobs) } as usize)
    }

    /// Slurm's hint of when a job last changed, in whole seconds.
    pub fn last_job_update(&self) -> i64 {
        // SAFETY: a plain read of a word.
        unsafe { self.symbols.last_job_update.read_volatile() }
    }
}

impl Lock<'_, Jobs> {
    #[inline]
    pub fn find(&self, id: u32) -> Option<Job<'_>> {
        // SAFETY: the job lock is held.
        let record = unsafe { (self.controller.symbols.find_job_record)(id).as_ref() }?;
        Some(Job {
            controller: self.controller,
            record,
        })
    }

    /// Copies a running job's part of each node. The end hook can't, since it may lack the node lock that this guard holds.
    pub fn read_shares(&self, job: &Job, raw: &mut RawJob) -> Result<(), Halt> {
        let controller = self.controller;
        // SAFETY: the record owns its resources.
        let resources = unsafe { controller.sized(job.record.job_resrcs)? };
        let Some(resources) = resources.filter(|_| raw.numbers.holds_nodes()) else {
            return Ok(());
        };
        // SAFETY: this guard holds the job lock, which keeps the resources still, and the node lock, which keeps the
        // node table and its names still.
        unsafe {
            let indexes = set_bits(bitmap(resources.node_bitmap));
            shares(resources, indexes, raw, |index| {
                let node = controller.node_at(index)?;
                Some((bytes(node.name), node.cpus, node.cpus_efctv, node.threads))
            });
        }
        Ok(())
    }

    /// The id of the next job in the list, or `None` at its end, after which the census starts again.
    pub fn next_id(&self, census: &mut Census) -> Option<u32> {
        let symbols = &self.controller.symbols;
        // SAFETY: the job lock is held, and Slurm keeps iterators valid as jobs come and go. One from an earlier term
        // went with its list, and is forgotten.
        unsafe {
            if census.iterator.is_null() || census.term != self.controller.term() {
                let list = (*symbols.jobs).as_mut()?;
                *census = Census {
                    iterator: (symbols.list_iterator_create)(list),
                    term: self.controller.term(),
                };
            }
            let job = (symbols.list_next)(census.iterator)
                .cast::<sys::job_record_t>()
                .as_ref();
            if job.is_none() {
                (symbols.list_iterator_destroy)(std::mem::replace(
                    &mut census.iterator,
                    ptr::null_mut(),
                ));
            }
            job.map(|job| job.job_id)
        }
    }
}

impl Census {
    /// Whether it stands anywhere but at the start.
    pub fn begun(&self) -> bool {
        !self.iterator.is_null()
    }
}

impl Default for Census {
    fn default() -> Self {
        Self {
            iterator: ptr::null_mut(),
            term: None,
        }
    }
}

pub fn prefetch<'a>(trails: impl Iterator<Item = &'a JobTrail> + Clone) {
    Trail::prefetch(
        trails,
        [
            size_of::<sys::job_record_t>(),
            size_of::<Details>(),
            32,
            32,
            32,
            32,
        ],
    );
}

impl Job<'_> {
    fn details(&self) -> Option<&Details> {
        // SAFETY: the record owns it.
        unsafe { self.record.details.as_ref() }
    }

    #[inline]
    pub fn trail(&self) -> JobTrail {
        let job = self.record;
        let (record, details) = (ptr::from_ref(job).addr(), job.details.addr());
        Trail([
            record,
            details,
            job.name.addr(),
            job.account.addr(),
            job.partition.addr(),
            job.tres_req_str.addr(),
        ])
    }

    /// Copies all that the fingerprint covers, reusing the buffers of `raw`. `ending` is true in the end hook.
    #[inline(always)]
    pub fn read(&self, raw: &mut RawJob, ending: bool) {
        self.read_numbers(raw, ending);
        let texts = self.texts(&raw.numbers, ending);
        texts.pack_into(&mut raw.texts);
    }

    /// Copies only the numbers, and gives a fingerprint of the texts where they lie. Most jobs have not changed.
    #[inline]
    pub fn skim(&self, raw: &mut RawJob) -> u64 {
        self.read_numbers(raw, false);
        let mut all = 0;
        let mut place = 0_usize;
        self.texts(&raw.numbers, false).for_each(
            #[inline(always)]
            |text| {
                if !text.is_empty() {
                    all ^= fingerprint((place, text));
                }
                place += 1;
            },
        );
        all
    }

    #[inline(always)]
    fn read_numbers(&self, raw: &mut RawJob, ending: bool) {
        let job = self.record;
        // SAFETY: the record owns its array part. Slurm clears the pointer to a partition, under the job write lock,
        // before it frees that.
        let (tasks, partition) = unsafe { (job.array_recs.as_ref(), job.part_ptr.as_ref()) };
        let tasks = tasks.filter(|_| job.array_task_id == NO_VAL);
        let n = &mut raw.numbers;
        *n = JobNumbers {
            start_time: job.start_time,
            end_time: job.end_time,
            resize_time: job.resize_time,
            suspend_time: job.suspend_time,
            id: job.job_id,
            array_job_id: job.array_job_id,
            array_task_id: job.array_task_id,
            array_tasks: tasks.map_or(0, |tasks| tasks.task_cnt),
            array_max_running: tasks.map_or(0, |tasks| tasks.max_run_tasks),
            het_job_id: job.het_job_id,
            het_job_offset: job.het_job_offset,
            state: job.job_state & !sys::JOB_UPDATE_DB,
            uid: job.user_id,
            gid: job.group_id,
            association_id: job.assoc_id,
            ran_seconds_at_suspend: job.pre_sus_time as u32,
            exit_status: job.exit_code,
            time_limit: partition
                .filter(|_| job.time_limit == NO_VAL)
                .map_or(job.time_limit, |part| part.max_time),
            restart_count: job.restart_cnt,
            is_array: tasks.is_some(),
            tasks_given: job.bit_flags & sys::JOB_NTASKS_SET != 0,
            memory_given: job.bit_flags & sys::JOB_MEM_SET != 0,
            backfilled: job.db_flags & sys::SLURMDB_JOB_FLAG_BACKFILL != 0,
            ..JobNumbers::default()
        };
        let details = self.details();
        if let Some(details) = details {
            n.submit_time = details.submit_time;
            n.begin_time = details.begin_time;
            n.memory = details.pn_min_memory;
            n.min_cpus = details.min_cpus;
            (n.min_nodes, n.max_nodes) = (details.min_nodes, details.max_nodes);
            n.tasks = details.num_tasks;
            n.cpus_per_task = details.cpus_per_task;
            n.cpus_per_node = details.pn_min_cpus;
            n.scratch = details.pn_min_tmp_disk;
            n.tasks_per_gpu = details.ntasks_per_tres;
            n.exclusive = details.whole_node & 1 != 0;
            if !job.tres_per_socket.is_null() {
                // SAFETY: the details own it.
                n.sockets_per_node =
                    unsafe { details.mc_ptr.as_ref() }.map_or(0, |layout| layout.sockets_per_node);
            }
        }
        n.settle(ending);
        (n.cpus, n.nodes) = self.size(n);
        raw.priority = job.priority;
        // SAFETY: the record owns the string.
        raw.reason = unsafe { reason(job.state_reason, job.restart_cnt, job.state_desc) };
    }

    /// The record's strings, where they lie. `numbers` are those that were just read from it.
    #[inline(always)]
    fn texts(&self, numbers: &JobNumbers, ending: bool) -> JobTexts<'_> {
        let job = self.record;
        let details = self.details();
        // SAFETY: Slurm clears these pointers, under the job write lock, before it frees a partition or a QOS.
        let (partition, qos) = unsafe { (job.part_ptr.as_ref(), job.qos_ptr.as_ref()) };
        // A requeued job keeps its last nodes until their epilogs have run.
        let started = (ending || !numbers.waiting()) && !job.nodes.is_null();
        let partitions = match partition {
            Some(partition) if started => partition.name,
            Some(_) | None => job.partition,
        };
        let detail = |field: fn(&Details) -> *mut c_char| details.map_or(ptr::null_mut(), field);
        let is_end = ending || numbers.has_ended();
        let if_started = |text| if started { text } else { ptr::null_mut() };
        // SAFETY: each is null or a string that the record keeps alive.
        unsafe {
            JobTexts {
                name: user_text(job.name),
                comment: user_text(job.comment),
                account: user_text(job.account),
                qos: user_text(qos.map_or(ptr::null_mut(), |qos| qos.name)),
                partitions: user_text(partitions),
                wckey: user_text(job.wckey),
                reservation: user_text(job.resv_name),
                dependency: user_text(detail(|details| details.dependency)),
                features: user_text(detail(|details| details.features)),
                licenses: user_text(job.licenses),
                required_nodes: asked_nodes(detail(|details| details.req_nodes), is_end),
                excluded_nodes: asked_nodes(detail(|details| details.exc_nodes), is_end),
                requested_tres: user_text(job.tres_req_str),
                gres_per_job: user_text(job.tres_per_job),
                gres_per_node: user_text(job.tres_per_node),
                gres_per_socket: user_text(job.tres_per_socket),
                gres_per_task: user_text(job.tres_per_task),
                node_list: bytes(if_started(job.nodes)),
                allocated_tres: bytes(if_started(job.tres_alloc_str)),
                allocated_gres: bytes(if_started(job.gres_used)),
                #[cfg(slurm_23_02)]
                failed_node: bytes(if_started(job.failed_node)),
                #[cfg(not(slurm_23_02))]
                failed_node: &[],
            }
        }
    }

    /// CPUs and nodes, by the rules with which slurmctld answers squeue.
    #[inline]
    fn size(&self, n: &JobNumbers) -> (u32, u32) {
        const COMPLETING: u32 = 0x8000;
        let job = self.record;
        let first_set = |counts: &[u32]| counts.iter().copied().find(|&count| count != 0);
        let releasing = |count| {
            if job.job_state & COMPLETING != 0 {
                count
            } else {
                0
            }
        };
        let cpus = first_set(&[
            releasing(job.cpu_cnt),
            if n.waiting() { 0 } else { job.total_cpus },
        ]);
        let nodes = first_set(&[releasing(job.node_cnt), job.total_nodes, job.node_cnt_wag]);
        (
            cpus.unwrap_or(n.min_cpus),
            nodes.unwrap_or_else(|| self.nodes_for_tasks().unwrap_or(0).max(n.min_nodes)),
        )
    }

    /// For a job that the scheduler has not sized yet.
    fn nodes_for_tasks(&self) -> Option<u32> {
        let details = self
            .details()
            .filter(|details| (2..NO_VAL).contains(&details.num_tasks))?;
        if details.ntasks_per_node != 0 {
            return Some(details.num_tasks / u32::from(details.ntasks_per_node));
        }
        // SAFETY: as in `read`.
        let node_cpus = unsafe { self.record.part_ptr.as_ref() }
            .map(|part| part.max_cpu_cnt)
            .filter(|&cpus| cpus > 0)?;
        Some(
            details
                .num_tasks
                .div_ceil((node_cpus / u32::from(details.cpus_per_task.max(1))).max(1)),
        )
    }

    /// Slurm's bitmap of a pending array's tasks. Empty for any other record.
    pub fn task_words(&self) -> &[u64] {
        // SAFETY: the record owns its array part, which owns its bitmap.
        unsafe {
            let array = self.record.array_recs.as_ref();
            array.map_or(&[], |array| bitmap(array.task_id_bitmap))
        }
    }

    /// What the record's array was submitted with. Slurm keeps that only for its tasks' environment.
    pub fn submitted_tasks(&self) -> Option<SubmittedTasks> {
        let details = self.details()?;
        // SAFETY: the details own that many strings.
        unsafe {
            let variables = array(details.env_sup, details.env_cnt).iter();
            submitted_tasks(variables.map(|&variable| user_text(variable)))
        }
    }

    /// When and where a waiting job is expected to start.
    #[inline]
    pub fn estimate(&self) -> (i64, &[u8]) {
        let start = self.record.start_time;
        if start == 0 {
            return (0, &[]);
        }
        // SAFETY: the record owns the string.
        let nodes = unsafe { bytes(self.record.sched_nodes) };
        (start, nodes)
    }

    pub fn factors(&self) -> Result<Factors, Halt> {
        // SAFETY: the record owns its factors, and they their array of TRES.
        let Some(f) = (unsafe { self.controller.sized(self.record.prio_factors)? }) else {
            return Ok(Factors::default());
        };
        // SAFETY: as above.
        let tres = unsafe { array(f.priority_tres, f.tres_cnt) }.iter().sum();
        let weighted = [
            f.priority_age,
            f.priority_assoc,
            f.priority_fs,
            f.priority_js,
            f.priority_part,
            f.priority_qos,
            tres,
        ];
        let signed = |value: u32| {
            if value == 0 {
                0
            } else {
                value.wrapping_sub(sys::NICE_OFFSET) as i32
            }
        };
        Ok(Factors {
            weighted: weighted.map(|factor| factor.round() as u32),
            site: signed(f.priority_site),
            nice: signed(f.nice),
        })
    }
}

/// A host list that a job asked for or against. One that is too long is left out, since a part of it would be malformed.
/// The limit is lower for an end, which no longer needs the list and must not take the room of other ends.
///
/// # Safety
/// `list` must be null, or a C string that outlives the result.
#[inline(always)]
pub(super) unsafe fn asked_nodes<'a>(list: *const c_char, is_end: bool) -> &'a [u8] {
    let limit = if is_end {
        USER_TEXT_BYTES
    } else {
        ASKED_NODES_BYTES
    };
    // SAFETY: passed on to the caller.
    let list = unsafe { bytes_up_to(list, limit + 1) };
    if list.len() <= limit { list } else { &[] }
}

/// A string that a user chose, cut at [`USER_TEXT_BYTES`].
///
/// # Safety
/// `text` must be null, or a C string that outlives the result.
#[inline(always)]
pub(super) unsafe fn user_text<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: passed on to the caller.
    unsafe { bytes_up_to(text, USER_TEXT_BYTES) }
}

/// A job's reason code. When a launch fails, as it does if a prolog fails, Slurm requeues the job and holds it with the
/// code of its owner's hold. Only the description tells the two apart, so such a job is given FAIL_LAUNCH here.
///
/// # Safety
/// `description` must be null or a C string.
#[inline(always)]
pub(super) unsafe fn reason(code: u32, restart_count: u16, description: *const c_char) -> u32 {
    if code != sys::WAIT_HELD_USER || restart_count == 0 {
        return code;
    }
    // SAFETY: passed on to the caller.
    let description = unsafe { bytes_up_to(description, USER_TEXT_BYTES) };
    // It begins with "launch" or, where the user's environment could not be read, with "user env retrieval".
    if description.ends_with(b" failed requeued held") {
        sys::FAIL_LAUNCH
    } else {
        code
    }
}

/// Copies a job's part of each node. `node` gives the name, CPUs, effective CPUs and threads per core at an index.
///
/// # Safety
/// `resources` must be a job's, and kept still.
pub(super) unsafe fn shares<'a>(
    resources: &sys::job_resources_t,
    indexes: impl Iterator<Item = usize>,
    raw: &mut RawJob,
    node: impl Fn(usize) -> Option<(&'a [u8], u16, u16, u16)>,
) {
    let hosts = resources.nhosts;
    raw.shares.reserve_exact(hosts as usize);
    // SAFETY: the first two arrays have an entry for each host. The other three describe runs of like hosts, and are
    // read only as far as those runs are needed to cover the hosts.
    let (cpus, memory, cores, mut cores_by_host) = unsafe {
        let runs = (0..if resources.sock_core_rep_count.is_null() {
            0
        } else {
            hosts as usize
        })
            .map(|run| {
                let cores = usize::from(*resources.sockets_per_node.add(run))
                    * usize::from(*resources.cores_per_socket.add(run));
                (cores, *resources.sock_core_rep_count.add(run) as usize)
            });
        (
            array(resources.cpus, hosts),
            array(resources.memory_allocated, hosts),
            bitmap(resources.core_bitmap),
            runs.take_while(|&(_, repeats)| repeats > 0)
                .flat_map(|(cores, repeats)| std::iter::repeat_n(cores, repeats)),
        )
    };
    let mut held_cores = set_bits(cores).peekable();
    let mut end_of_host = 0;
    for (host, (&cpus, index)) in cpus.iter().zip(indexes).enumerate() {
        let host_cores = cores_by_host.next().unwrap_or(0);
        end_of_host += host_cores;
        let (mut held, mut cores) = (0, [0u64; 8]);
        while let Some(core) = held_cores.next_if(|&core| core < end_of_host) {
            held += 1;
            if host_cores <= 64 * cores.len() {
                let core = core + host_cores - end_of_host;
                cores[core / 64] |= 1 << (core % 64);
            }
        }
        let Some((name, node_cpus, effective_cpus, threads)) = node(index).filter(|_| cpus > 0)
        else {
            continue;
        };
        let threads = if host_cores < usize::from(node_cpus) {
            u32::from(threads)
        } else {
            1
        };
        let cpus = if held > 0 {
            (held * threads).min(effective_cpus.into())
        } else {
            cpus.into()
        };
        raw.shares.push(Share {
            cpus,
            cores,
            memory_mib: memory.get(host).copied().unwrap_or(0),
        });
        raw.share_nodes.push(name);
    }
}
