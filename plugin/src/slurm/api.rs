//! Slurm's public API, which holds within a major release: the layout check's witness, and the source of rows when it fails.

use std::{
    ffi::{c_char, c_int},
    ops::Deref,
    ptr::{self, NonNull},
};

use super::{
    Controller, Halt,
    job::{asked_nodes, reason, shares, user_text},
    memory::{array, bitmap, bytes, text},
    sys,
    tables::{Tables, license_row, partition_row},
};
use crate::rows::{
    JobNumbers, JobTexts, NO_VAL, NodeNumbers, NodeTexts, RawGres, RawJob, RawNode, gres_list, set,
};

/// Hidden partitions and nodes too, and nothing from other clusters of a federation.
const SHOW: u16 = sys::SHOW_ALL | sys::SHOW_LOCAL | sys::SHOW_FUTURE;

/// An answer from slurmctld, freed when dropped.
pub(super) struct Answer<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Deref for Answer<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: we own it.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Drop for Answer<T> {
    fn drop(&mut self) {
        // SAFETY: we own it, and this is its function.
        unsafe { self.1(self.0.as_ptr()) }
    }
}

/// One view of the cluster.
pub struct Poll<'a> {
    controller: &'a Controller,
    /// When the jobs were asked for, in milliseconds since the epoch.
    pub asked_ms: i64,
    jobs: Answer<sys::job_info_msg_t>,
    nodes: Answer<sys::node_info_msg_t>,
    partitions: Answer<sys::partition_info_msg_t>,
    reservations: Answer<sys::reserve_info_msg_t>,
    licenses: Answer<sys::license_info_msg_t>,
}

/// One job of a [`Poll`].
pub struct PolledJob<'a> {
    pub raw: RawJob,
    /// When and where it is expected to start.
    pub estimate: (i64, &'a [u8]),
    /// The bitmap of a pending array's tasks.
    pub task_words: &'a [u64],
}

impl Controller {
    /// Makes a call to our own slurmctld. No lock may be held, since its handler may need one.
    ///
    /// # Safety
    /// On success, `call` must leave null or something for `free` to free.
    pub(super) unsafe fn ask<T>(
        &self,
        call: impl FnOnce(&mut *mut T) -> c_int,
        free: unsafe extern "C" fn(*mut T),
    ) -> Result<Answer<T>, Halt> {
        self.term().ok_or(Halt::Pause)?;
        let mut answer = ptr::null_mut();
        let succeeded = call(&mut answer) == 0;
        NonNull::new(answer)
            .filter(|_| succeeded)
            .map(|answer| Answer(answer, free))
            .ok_or(Halt::Pause)
    }

    pub(super) fn load_job(&self, id: u32) -> Result<Answer<sys::job_info_msg_t>, Halt> {
        #[cfg(slurm_26_05)]
        let id = sys::slurm_step_id_t {
            job_id: id,
            step_id: NO_VAL,
            step_het_comp: NO_VAL,
            sluid: 0,
        };
        // SAFETY: the two functions belong together.
        unsafe {
            self.ask(
                |answer| (self.symbols.slurm_load_job)(answer, id, SHOW),
                self.symbols.slurm_free_job_info_msg,
            )
        }
    }

    pub(super) fn load_first_node(&self) -> Result<Answer<sys::node_info_msg_t>, Halt> {
        let s = &self.symbols;
        // SAFETY: the two functions belong together. With no name, it answers for the first node in the table.
        unsafe {
            self.ask(
                |answer| (s.slurm_load_node_single)(answer, ptr::null_mut(), SHOW),
                s.slurm_free_node_info_msg,
            )
        }
    }

    pub(super) fn load_partitions(&self) -> Result<Answer<sys::partition_info_msg_t>, Halt> {
        let s = &self.symbols;
        // SAFETY: the two functions belong together.
        unsafe {
            self.ask(
                |answer| (s.slurm_load_partitions)(0, answer, SHOW),
                s.slurm_free_partition_info_msg,
            )
        }
    }

    /// Asks for everything, as squeue, sinfo and scontrol would.
    pub fn poll(&self) -> Result<Poll<'_>, Halt> {
        let (s, detail) = (&self.symbols, SHOW | sys::SHOW_DETAIL);
        // SAFETY: each pair of functions belongs together.
        unsafe {
            Ok(Poll {
                controller: self,
                asked_ms: crate::status::now_ms(),
                jobs: self.ask(
                    |answer| (s.slurm_load_jobs)(0, answer, detail),
                    s.slurm_free_job_info_msg,
                )?,
                nodes: self.ask(
                    |answer| (s.slurm_load_node)(0, answer, detail),
                    s.slurm_free_node_info_msg,
                )?,
                partitions: self.load_partitions()?,
                reservations: self.ask(
                    |answer| (s.slurm_load_reservations)(0, answer),
                    s.slurm_free_reservation_info_msg,
                )?,
                licenses: self.ask(
                    |answer| (s.slurm_load_licenses)(0, answer, SHOW),
                    s.slurm_free_license_info_msg,
                )?,
            })
        }
    }
}

impl Poll<'_> {
    fn node_list(&self) -> &[sys::node_info_t] {
        // SAFETY: the answer has as many as it says.
        unsafe { array(self.nodes.node_array, self.nodes.record_count) }
    }

    fn partition_list(&self) -> &[sys::partition_info_t] {
        // SAFETY: the answer has as many as it says.
        unsafe {
            array(
                self.partitions.partition_array,
                self.partitions.record_count,
            )
        }
    }

    fn job_list(&self) -> &[sys::slurm_job_info_t] {
        // SAFETY: the answer has as many as it says.
        unsafe { array(self.jobs.job_array, self.jobs.record_count) }
    }

    pub fn job_ids(&self) -> impl Iterator<Item = u32> {
        self.job_list().iter().map(|job| job.job_id)
    }

    pub fn jobs(&self) -> impl Iterator<Item = PolledJob<'_>> {
        // SAFETY: the answer owns all that its jobs point to.
        self.job_list().iter().map(|job| unsafe {
            PolledJob {
                raw: self.job(job),
                estimate: (job.start_time, bytes(job.sched_nodes)),
                task_words: bitmap(job.array_bitmap.cast()),
            }
        })
    }

    /// # Safety
    /// `job` must be part of the answer.
    unsafe fn job(&self, job: &sys::slurm_job_info_t) -> RawJob {
        let mut numbers = JobNumbers {
            submit_time: job.submit_time,
            begin_time: job.eligible_time,
            start_time: job.start_time,
            end_time: job.end_time,
            resize_time: job.resize_time,
            suspend_time: job.suspend_time,
            memory: job.pn_min_memory,
            id: job.job_id,
            array_job_id: job.array_job_id,
            array_task_id: job.array_task_id,
            array_tasks: 0,
            array_max_running: 0,
            het_job_id: job.het_job_id,
            het_job_offset: job.het_job_offset,
            state: job.job_state & !sys::JOB_UPDATE_DB,
            uid: job.user_id,
            gid: job.group_id,
            association_id: job.assoc_id,
            ran_seconds_at_suspend: job.pre_sus_time as u32,
            exit_status: job.exit_code,
            time_limit: job.time_limit,
            cpus: job.num_cpus,
            nodes: job.num_nodes,
            min_cpus: job.num_cpus,
            min_nodes: job.num_nodes,
            // Later releases answer with the minimum for a job that has no maximum.
            max_nodes: if job.max_nodes > job.num_nodes {
                job.max_nodes
            } else {
                0
            },
            tasks: job.num_tasks,
            tasks_given: job.bitflags & sys::JOB_NTASKS_SET != 0,
            memory_given: job.bitflags & sys::JOB_MEM_SET != 0,
            cpus_per_task: job.cpus_per_task,
            cpus_per_node: job.pn_min_cpus.into(),
            scratch: job.pn_min_tmp_disk,
            sockets_per_node: job.sockets_per_node,
            tasks_per_gpu: job.ntasks_per_tres,
            restart_count: job.restart_cnt,
            is_array: job.array_job_id != 0 && job.array_task_id == NO_VAL,
            exclusive: job.shared == 0,
            backfilled: job.bitflags & sys::BACKFILL_SCHED != 0,
        };
        numbers.settle(false);
        let mut raw = RawJob {
            numbers,
            // SAFETY: the answer owns the string.
            reason: unsafe { reason(job.state_reason as _, job.restart_cnt, job.state_desc) },
            priority: job.priority,
            ..RawJob::default()
        };
        // SAFETY: the answer owns all of this. The job's resources are not public, so their size is checked.
        unsafe {
            if numbers.is_array {
                let words = bitmap(job.array_bitmap.cast());
                raw.numbers.array_tasks = words.iter().map(|word| word.count_ones()).sum();
                raw.numbers.array_max_running = job.array_max_tasks;
            }
            let started = !numbers.waiting() && !bytes(job.nodes).is_empty();
            let if_started = |text: *mut c_char| if started { text } else { ptr::null_mut() };
            let texts = JobTexts {
                name: user_text(job.name),
                comment: user_text(job.comment),
                account: user_text(job.account),
                qos: user_text(job.qos),
                partitions: user_text(job.partition),
                wckey: user_text(job.wckey),
                reservation: user_text(job.resv_name),
                dependency: user_text(job.dependency),
                features: user_text(job.features),
                licenses: user_text(job.licenses),
                required_nodes: asked_nodes(job.req_nodes, numbers.has_ended()),
                excluded_nodes: asked_nodes(job.exc_nodes, numbers.has_ended()),
                requested_tres: user_text(job.tres_req_str),
                gres_per_job: user_text(job.tres_per_job),
                gres_per_node: user_text(job.tres_per_node),
                gres_per_socket: user_text(job.tres_per_socket),
                gres_per_task: user_text(job.tres_per_task),
                node_list: bytes(if_started(job.nodes)),
                allocated_tres: bytes(if_started(job.tres_alloc_str)),
                allocated_gres: bytes(if_started(job.gres_total)),
                #[cfg(slurm_23_02)]
                failed_node: bytes(if_started(job.failed_node)),
                #[cfg(not(slurm_23_02))]
                failed_node: &[],
            };
            texts.pack_into(&mut raw.texts);
            if let (true, Ok(Some(resources))) =
                (numbers.holds_nodes(), self.controller.sized(job.job_resrcs))
            {
                shares(resources, indexes(job.node_inx), &mut raw, |index| {
                    self.node_list()
                        .get(index)
                        .map(|node| (bytes(node.name), node.cpus, node.cpus_efctv, node.threads))
                });
            }
        }
        raw
    }

    /// Each node, and its index.
    pub fn nodes(&self) -> impl Iterator<Item = (usize, RawNode)> {
        let mut partitions = vec![Vec::new(); self.node_list().len()];
        for partition in self.partition_list() {
            // SAFETY: the answer owns the ranges.
            for index in unsafe { indexes(partition.node_inx) } {
                partitions
                    .get_mut(index)
                    .into_iter()
                    .for_each(|names| names.push(partition.name));
            }
        }
        let named = self
            .node_list()
            .iter()
            .zip(partitions)
            .enumerate()
            .filter(|(_, (node, _))| !node.name.is_null());
        // SAFETY: the answers own the strings.
        named.map(|(index, (node, partitions))| (index, unsafe { raw_node(node, &partitions) }))
    }

    pub fn tables(&self) -> Tables {
        // SAFETY: each answer has as many entries as it says, and owns their strings.
        unsafe {
            Tables {
                partitions: self
                    .partition_list()
                    .iter()
                    .map(|partition| partition_row!(partition))
                    .collect(),
                reservations: (array(
                    self.reservations.reservation_array,
                    self.reservations.record_count,
                )
                .iter())
                .map(|reservation| self.controller.reservation_row(reservation))
                .collect(),
                licenses: (array(self.licenses.lic_array, self.licenses.num_lic).iter())
                    .map(|license| license_row!(license, license.in_use))
                    .collect(),
            }
        }
    }
}

/// # Safety
/// The node's strings and the partitions' names must be valid.
unsafe fn raw_node(node: &sys::node_info_t, partitions: &[*mut c_char]) -> RawNode {
    // The client library turns ALLOCATED into MIXED, which the controller's own record never is.
    let mixed = node.node_state & sys::NODE_STATE_BASE == sys::NODE_STATE_MIXED;
    let numbers = NodeNumbers {
        memory_mib: node.real_memory,
        free_memory_mib: node.free_mem,
        reason_time: node.reason_time,
        boot_time: node.boot_time,
        last_busy_time: node.last_busy,
        state: if mixed {
            node.node_state & !sys::NODE_STATE_BASE | sys::NODE_STATE_ALLOCATED
        } else {
            node.node_state
        },
        scratch_mib: node.tmp_disk,
        cpu_load: node.cpu_load,
        reason_uid: node.reason_uid,
        cpus: node.cpus,
        effective_cpus: node.cpus_efctv,
        gres_summary: 0,
    };
    let mut raw = RawNode {
        numbers,
        ..RawNode::default()
    };
    // SAFETY: passed on to the caller.
    let (configured, used) = unsafe {
        let texts = NodeTexts {
            name: bytes(node.name),
            active_features: bytes(node.features_act),
            available_features: bytes(node.features),
            reason: bytes(node.reason),
        };
        texts.pack_into(&mut raw.texts);
        for &partition in partitions {
            raw.partitions.push(bytes(partition));
        }
        (
            gres_list(bytes(node.gres)),
            gres_list(bytes(node.gres_used)),
        )
    };
    for gres in configured.iter().filter(|gres| gres.count > 0) {
        let only_entry = configured
            .iter()
            .filter(|other| other.name == gres.name)
            .count()
            == 1;
        let used = used
            .iter()
            .filter(|used| used.name == gres.name && (only_entry || used.r#type == gres.r#type));
        raw.gres.push(RawGres {
            name: gres.name.as_bytes().into(),
            r#type: gres.r#type.as_bytes().into(),
            total: gres.count,
            used: used.map(|used| used.count).sum(),
            ..RawGres::default()
        });
    }
    raw.estimate_shared_gpus();
    raw
}

/// The node indexes in a list of pairs of first and last.
///
/// # Safety
/// `ranges` must be null, or end in -1 and outlive the result.
unsafe fn indexes(ranges: *const i32) -> impl Iterator<Item = usize> {
    let pairs = (0..).step_by(2).map_while(move |at| {
        // SAFETY: nothing is read past the -1.
        unsafe {
            (!ranges.is_null() && *ranges.add(at) >= 0)
                .then(|| *ranges.add(at) as usize..=*ranges.add(at + 1) as usize)
        }
    });
    pairs.flatten()
}
