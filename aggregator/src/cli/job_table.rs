//! Jobs in squeue's columns and order.

use std::{
    cmp::Reverse,
    io::{self, Write},
};

use spulse_proto::v1::{Job, JobLine};

use super::{output::Table, words::Clock};
use crate::model::job_state;

const NAME_WIDTH: usize = 24;
const HEADINGS: [&str; 11] = [
    "CLUSTER",
    ">JOBID",
    "PARTITION",
    "NAME",
    "USER",
    "ST",
    ">TIME",
    ">NODES",
    ">CPUS",
    ">GPUS",
    "NODELIST(REASON)",
];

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

/// Lines are set as they come, and only their order waits for the last.
pub struct JobTable {
    table: Table,
    /// By cluster, partition and state, joined by NULs.
    groups: foldhash::HashMap<String, Group>,
    key: String,
}

struct Group {
    state: String,
    /// Each line's priority, and its row in the table.
    lines: Vec<(Reverse<u32>, u32)>,
}

impl Default for JobTable {
    fn default() -> Self {
        JobTable {
            table: Table::new(&HEADINGS),
            groups: foldhash::HashMap::default(),
            key: String::new(),
        }
    }
}

impl JobTable {
    pub fn add(&mut self, line: Line) {
        let Line {
            id,
            group: [cluster, partition, state],
            texts: [name, user, reason, node_list],
            ..
        } = line;
        let JobTable { table, groups, key } = self;
        key.clear();
        key.extend([cluster, "\0", partition, "\0", state]);
        let group = match groups.get_mut(key) {
            Some(group) => group,
            None => {
                let short = job_state::words()
                    .find(|(name, _)| *name == state)
                    .map_or(state, |(_, short)| short);
                groups.entry(key.clone()).or_insert(Group {
                    state: short.into(),
                    lines: Vec::new(),
                })
            }
        };
        group
            .lines
            .push((Reverse(line.priority), table.rows() as u32));

        table.text(cluster).text(id).text(partition);
        match Some(name)
            .filter(|name| name.len() > NAME_WIDTH)
            .and_then(|name| name.char_indices().nth(NAME_WIDTH))
        {
            Some((end, _)) => table.joined(&[&name[..end], "…"]),
            None => table.text(name),
        };
        table.text(user).text(&group.state);
        // Most of a long queue has not run, and formatting takes longer than all the rest of a line.
        if line.run_seconds == 0 {
            table.text("0:00")
        } else {
            table.value(Clock(line.run_seconds))
        };
        line.amounts
            .into_iter()
            .for_each(|amount| _ = table.text(itoa::Buffer::new().format(amount)));
        if node_list.is_empty() {
            table.joined(&["(", reason, ")"])
        } else {
            table.text(node_list)
        };
    }

    /// By cluster, partition, state and priority. One cluster goes without saying.
    pub fn write(self, out: &mut impl Write) -> io::Result<()> {
        let mut groups = Vec::from_iter(self.groups);
        groups.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        groups
            .iter_mut()
            .for_each(|(_, group)| group.lines.sort_unstable());
        let [first, last] =
            [groups.first(), groups.last()].map(|group| group?.0.split('\0').next());
        let rows = groups
            .iter()
            .flat_map(|(_, group)| &group.lines)
            .map(|(_, row)| *row as usize);
        self.table
            .write_part(out, [0].into_iter().chain(rows), usize::from(first == last))
    }
}
