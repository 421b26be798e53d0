//! Jobs in squeue's columns and order.

use std::{
    cmp::Reverse,
    io::{self, Write},
};

use spulse_proto::v1::{Job, JobLine};

use super::{output::Table, words::Clock};
use crate::model::job_state;

const NAME_WIDTH: usize = 24;
const HEADINGS: [&str; 11] =
    ["CLUSTER", ">JOBID", "PARTITION", "NAME", "USER", "ST", ">TIME", ">NODES", ">CPUS", ">GPUS", "NODELIST(REASON)"];

pub struct Line<'a> {
    id: &'a str,
    /// Cluster, partition and state.
    group: [&'a str; 3],
    /// Name, user, reason and node list.
    texts: [&'a str; 4],
    /// Nodes, CPUs and GPUs.
    amounts: [u32; 3],
    priority: u32,
    run_seconds: u64,
}

impl<'a> Line<'a> {
    pub fn of(job: &'a Job) -> Self {
        Line {
            id: &job.id,
            group: [&job.cluster, &job.partition, &job.state],
            texts: [&job.name, &job.user, &job.reason, &job.node_list],
            amounts: [job.nodes, job.cpus, job.gpus],
            priority: job.priority,
            run_seconds: job.run_seconds,
        }
    }

    #[inline]
    pub fn packed(line: &'a JobLine, texts: &'a [String]) -> Self {
        let text = |position: u32| texts.get(position as usize).map_or("", String::as_str);
        Line {
            id: &line.id,
            group: [line.cluster, line.partition, line.state].map(text),
            texts: [line.name, line.user, line.reason, line.node_list].map(text),
            amounts: [line.nodes, line.cpus, line.gpus],
            priority: line.priority,
            run_seconds: line.run_seconds,
        }
    }
}

/// By cluster, partition, state and priority.
pub fn write<'a, T>(out: &mut impl Write, jobs: Vec<T>, line: impl Fn(&T) -> Line<'a>) -> io::Result<()> {
    let mut groups = foldhash::HashMap::<_, Vec<_>>::default();
    for job in jobs {
        let Line { group, priority, .. } = line(&job);
        groups.entry(group).or_default().push((Reverse(priority), job));
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_unstable_by_key(|(group, _)| *group);
    let several = groups.first().map(|(group, _)| group[0]) != groups.last().map(|(group, _)| group[0]);

    let mut table = Table::new(&HEADINGS[usize::from(!several)..]);
    for ([cluster, partition, state], mut jobs) in groups {
        jobs.sort_by_key(|(priority, _)| *priority);
        let state = job_state::words().find(|(name, _)| *name == state).map_or(state, |(_, short)| short);
        for (_, job) in &jobs {
            let Line { id, texts: [name, user, reason, node_list], amounts, run_seconds, .. } = line(job);
            if several {
                table.text(cluster);
            }
            table.text(id).text(partition);
            match Some(name).filter(|name| name.len() > NAME_WIDTH).and_then(|n| n.char_indices().nth(NAME_WIDTH)) {
                Some((end, _)) => table.joined(&[&name[..end], "…"]),
                None => table.text(name),
            };
            table.text(user).text(state);
            // Most of a long queue has not run, and formatting takes longer than all the rest of a line.
            if run_seconds == 0 {
                table.text("0:00")
            } else {
                table.value(Clock(run_seconds))
            };
            amounts.into_iter().for_each(|amount| _ = table.text(itoa::Buffer::new().format(amount)));
            if node_list.is_empty() {
                table.joined(&["(", reason, ")"])
            } else {
                table.text(node_list)
            };
        }
    }
    table.write(out)
}
