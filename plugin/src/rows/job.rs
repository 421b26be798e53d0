//! A copy of a job record.

use spulse_proto::ingest::{
    Allocation, Gres, JobRow, NodeShare, Owner, PendingArray, Request, SubmittedTasks,
};

use super::{
    JobTexts, Names, RawTasks, Texts, fingerprint, gres_list, set, sorted_list, string, tres::Tres,
};

// These are part of Slurm's saved state and of its accounting tables, and so the same in every release.
const STATE_BASE: u32 = 0xff;
const PENDING: u32 = 0;
const RUNNING: u32 = 1;
const SUSPENDED: u32 = 2;
const MEMORY_PER_CPU: u64 = 1 << 63;

#[derive(Clone, Default)]
pub struct RawJob {
    pub numbers: JobNumbers,
    pub reason: u32,
    pub priority: u32,
    /// Packed [`JobTexts`].
    pub texts: Texts,
    pub tasks: RawTasks,
    pub submitted_tasks: Option<SubmittedTasks>,
    pub shares: Vec<Share>,
    pub share_nodes: Texts,
}

/// As Slurm holds them, NO_VAL included.
#[derive(Clone, Copy, Default, Hash)]
pub struct JobNumbers {
    pub submit_time: i64,
    pub begin_time: i64,
    pub start_time: i64,
    pub end_time: i64,
    pub resize_time: i64,
    pub suspend_time: i64,
    pub memory: u64,
    pub id: u32,
    pub array_job_id: u32,
    pub array_task_id: u32,
    pub array_tasks: u32,
    pub array_max_running: u32,
    pub het_job_id: u32,
    pub het_job_offset: u32,
    pub state: u32,
    pub uid: u32,
    pub gid: u32,
    pub association_id: u32,
    pub ran_seconds_at_suspend: u32,
    pub exit_status: u32,
    pub time_limit: u32,
    pub cpus: u32,
    pub nodes: u32,
    pub min_cpus: u32,
    pub min_nodes: u32,
    pub max_nodes: u32,
    pub tasks: u32,
    pub cpus_per_node: u32,
    pub scratch: u32,
    pub sockets_per_node: u16,
    pub tasks_per_gpu: u16,
    pub cpus_per_task: u16,
    pub restart_count: u16,
    pub is_array: bool,
    /// Whether `tasks` is the user's number, and not a guess of Slurm's.
    pub tasks_given: bool,
    /// Whether `memory` is the user's amount, and not a default.
    pub memory_given: bool,
    pub exclusive: bool,
    pub backfilled: bool,
}

#[derive(Clone, Copy)]
pub struct Share {
    pub cpus: u32,
    pub memory_mib: u64,
    /// A bitmap of the node's cores; all zero for a node with more than fit.
    pub cores: [u64; 8],
}

/// A priority's weighted parts.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Factors {
    /// Age, association, fair share, job size, partition, QOS and TRES.
    pub weighted: [u32; 7],
    pub site: i32,
    pub nice: i32,
}

impl JobNumbers {
    pub fn waiting(&self) -> bool {
        self.state & STATE_BASE == PENDING
    }

    /// Whether the record has its array's id. It stands for the pending tasks, until the last of them takes it over.
    pub fn is_arrays_own_record(&self) -> bool {
        self.array_job_id == self.id
    }

    pub fn has_ended(&self) -> bool {
        self.state & STATE_BASE > SUSPENDED
    }

    pub fn holds_nodes(&self) -> bool {
        matches!(self.state & STATE_BASE, RUNNING | SUSPENDED)
    }

    /// Takes out a waiting job's estimate, which travels apart. `ending` is true in the end hook.
    pub fn settle(&mut self, ending: bool) {
        if self.waiting() && !ending {
            (self.start_time, self.end_time, self.backfilled) = (0, 0, false);
        }
    }
}

/// Whether a row tells of a job's end, which the spool keeps longest.
pub fn has_ended(row: &JobRow) -> bool {
    row.state & STATE_BASE > SUSPENDED
}

impl RawJob {
    /// Changes whenever the row does, but for a waiting job's reason and priority.
    #[inline]
    pub fn fingerprint(&self, texts: u64) -> u64 {
        let standing = if self.numbers.waiting() {
            (0, u32::from(self.priority == 0))
        } else {
            (self.reason, self.priority)
        };
        fingerprint((&self.numbers, standing, texts))
    }

    /// The memory that it takes, in bytes.
    #[inline]
    pub fn weight(&self) -> usize {
        let lists = self.tasks.weight() + size_of_val(&self.shares[..]);
        size_of::<Self>() + self.texts.weight() + self.share_nodes.weight() + lists
    }

    pub fn row(&self, names: &mut impl Names) -> JobRow {
        let n = &self.numbers;
        let texts = JobTexts::unpack(&self.texts);
        let requested = Tres::parse(texts.requested_tres);
        let allocated = Tres::parse(texts.allocated_tres);
        let nodes = if requested.nodes > 0 {
            requested.nodes
        } else {
            n.min_nodes
        };
        let memory = if n.memory < super::NO_VAL64 {
            n.memory
        } else {
            0
        };
        let (memory_per_node_mib, memory_per_cpu_mib) = if memory & MEMORY_PER_CPU == 0 {
            (memory, 0)
        } else {
            (0, memory & !MEMORY_PER_CPU)
        };
        let blocked = n.waiting()
            && n.start_time == 0
            && (self.priority == 0 || !texts.dependency.is_empty());
        JobRow {
            job_id: n.id,
            array_job_id: n.array_job_id,
            array_task_id: set(n.array_task_id),
            array: n.is_array.then(|| {
                Box::new(PendingArray {
                    task_ranges: Vec::new(),
                    count: n.array_tasks,
                    tasks: self.tasks.encode(),
                    max_running: set(n.array_max_running).unwrap_or(0),
                })
            }),
            submitted_tasks: self.submitted_tasks.map(Box::new),
            het_job_id: n.het_job_id,
            het_job_offset: set(n.het_job_offset).unwrap_or(0),
            state: n.state,
            reason: names.reason(self.reason),
            priority: set(self.priority).unwrap_or(0),
            name: texts.name.to_vec(),
            owner: Some(Box::new(Owner {
                uid: n.uid,
                user: names.user(n.uid),
                group: names.group(n.gid),
                account: string(texts.account),
                qos: string(texts.qos),
                partitions: sorted_list(texts.partitions),
                wckey: string(texts.wckey),
                reservation: string(texts.reservation),
                association_id: n.association_id,
            })),
            request: Some(Box::new(Request {
                cpus: if requested.cpus > 0 {
                    requested.cpus
                } else {
                    n.min_cpus
                },
                nodes,
                memory_mib: requested.memory_mib,
                gres: self.requested_gres(&texts, nodes),
                time_limit_minutes: set(n.time_limit),
                cpus_per_node: set(n.cpus_per_node).unwrap_or(0),
                memory_per_node_mib,
                memory_per_cpu_mib,
                memory_given: n.memory_given,
                scratch_per_node_mib: set(n.scratch).unwrap_or(0),
                features: string(texts.features),
                licenses: string(texts.licenses),
                required_nodes: string(texts.required_nodes),
                excluded_nodes: string(texts.excluded_nodes),
                exclusive: n.exclusive,
                comment: texts.comment.to_vec(),
                max_nodes: set(n.max_nodes).unwrap_or(0),
                gres_per_node: merged(gres_list(texts.gres_per_node), u64::max),
                tasks: set(n.tasks).filter(|_| n.tasks_given).unwrap_or(0),
                cpus_per_task: if n.cpus_per_task < super::NO_VAL16 {
                    n.cpus_per_task.into()
                } else {
                    0
                },
                gres_per_task: merged(gres_list(texts.gres_per_task), u64::max),
            })),
            allocation: (!texts.node_list.is_empty()).then(|| {
                Box::new(Allocation {
                    cpus: if allocated.cpus > 0 {
                        allocated.cpus
                    } else {
                        n.cpus
                    },
                    nodes: if allocated.nodes > 0 {
                        allocated.nodes
                    } else {
                        n.nodes
                    },
                    memory_mib: allocated.memory_mib,
                    gres: merged(gres_list(texts.allocated_gres), u64::saturating_add),
                    billing: allocated.billing,
                    node_list: string(texts.node_list),
                    failed_node: string(texts.failed_node),
                    shares: (self.shares.iter().zip(self.share_nodes.iter()))
                        .map(|(share, node)| NodeShare {
                            node: string(node),
                            cpus: share.cpus,
                            memory_mib: share.memory_mib,
                            cores: share.cores[..share
                                .cores
                                .iter()
                                .rposition(|&word| word != 0)
                                .map_or(0, |last| last + 1)]
                                .to_vec(),
                        })
                        .collect(),
                })
            }),
            submit_time: n.submit_time,
            eligible_time: if blocked { 0 } else { n.begin_time },
            start_time: n.start_time,
            end_time: n.end_time,
            resize_time: n.resize_time,
            suspend_time: n.suspend_time,
            ran_seconds_at_suspend: n.ran_seconds_at_suspend,
            exit_status: set(n.exit_status).unwrap_or(0),
            restart_count: n.restart_count.into(),
            backfilled: n.backfilled,
            cpus: n.cpus,
            nodes: n.nodes,
            dependency: string(texts.dependency),
        }
    }

    /// From what the user wrote: the scheduler overwrites Slurm's own totals each time that it tries the job.
    fn requested_gres(&self, texts: &JobTexts, nodes: u32) -> Vec<Gres> {
        let n = &self.numbers;
        let given = |count: u16| {
            (1..super::NO_VAL16)
                .contains(&count)
                .then_some(u64::from(count))
        };
        let nodes = u64::from(nodes);
        let tasks = set(n.tasks)
            .filter(|&tasks| tasks > 0)
            .map_or(nodes, u64::from);
        let sockets = nodes * given(n.sockets_per_node).unwrap_or(1);
        let requests = [
            (texts.gres_per_job, 1),
            (texts.gres_per_node, nodes),
            (texts.gres_per_socket, sockets),
            (texts.gres_per_task, tasks),
        ];
        let mut all = Vec::new();
        for (text, factor) in requests.into_iter().filter(|(text, _)| !text.is_empty()) {
            all.extend(gres_list(text).into_iter().map(|gres| Gres {
                count: gres.count.saturating_mul(factor),
                ..gres
            }));
        }
        if let (Some(per_gpu), false) = (
            given(n.tasks_per_gpu),
            all.iter().any(|gres| gres.name == "gpu"),
        ) {
            all.push(Gres {
                name: "gpu".into(),
                r#type: String::new(),
                count: tasks.div_ceil(per_gpu),
            });
        }
        // --gpus and --gpus-per-node describe the same devices.
        merged(all, u64::max)
    }
}

/// One entry for each name and type, and none for a count of 0.
fn merged(mut all: Vec<Gres>, combine: fn(u64, u64) -> u64) -> Vec<Gres> {
    all.retain(|gres| gres.count > 0 && gres.name != "none");
    all.sort_by(|a, b| (&a.name, &a.r#type).cmp(&(&b.name, &b.r#type)));
    all.dedup_by(|next, kept| {
        let same = (&next.name, &next.r#type) == (&kept.name, &kept.r#type);
        if same {
            kept.count = combine(kept.count, next.count);
        }
        same
    });
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_count_however_they_were_asked_for() {
        let total = |numbers, [per_job, per_node, per_socket, per_task]: [&str; 4]| {
            let texts = JobTexts {
                gres_per_job: per_job.as_bytes(),
                gres_per_node: per_node.as_bytes(),
                gres_per_socket: per_socket.as_bytes(),
                gres_per_task: per_task.as_bytes(),
                ..JobTexts::default()
            };
            let job = RawJob {
                numbers,
                ..RawJob::default()
            };
            job.requested_gres(&texts, 2)
                .iter()
                .map(|gres| gres.count)
                .sum::<u64>()
        };
        let six_tasks = JobNumbers {
            tasks: 6,
            ..JobNumbers::default()
        };
        assert_eq!(total(six_tasks, ["gres:gpu:3", "", "", ""]), 3);
        assert_eq!(total(six_tasks, ["", "gres:gpu:a100:2", "", ""]), 4);
        assert_eq!(total(six_tasks, ["gres:gpu:4", "gres:gpu:2", "", ""]), 4);
        assert_eq!(total(six_tasks, ["", "", "", "cpu=2,gres/gpu=1"]), 6);
        assert_eq!(
            total(
                JobNumbers {
                    sockets_per_node: 2,
                    ..six_tasks
                },
                ["", "", "gres:gpu:1", ""]
            ),
            4
        );
        assert_eq!(
            total(
                JobNumbers {
                    tasks_per_gpu: 2,
                    ..six_tasks
                },
                [""; 4]
            ),
            3
        );
    }
}
