//! The columns of sacct and sacctmgr, and what their values look like.

use crate::values::{count, milliseconds, scaled, split_once};

/// The columns that are read.
#[derive(Clone, Copy, PartialEq, Debug)]
#[rustfmt::skip]
pub enum Column {
    JobId, JobIdRaw, Cluster, Partition, Qos, Account, Group, User, Uid, WcKey, Reservation, JobName, Comment,
    Submit, Eligible, Start, End, Elapsed, ElapsedRaw, Suspended, Timelimit, TimelimitRaw, State, ExitCode, Flags, Restarts,
    Nodes, Cpus, ReqCpus, ReqMem, ReqTres, AllocTres, ReqGres, AllocGres, NodeList,
    TotalCpu, UserCpu, SystemCpu, Tasks, MaxRss, AveRss, UsageInTot,
    NodeName, Tres, Reason,
    /// Any other. It must stay last.
    Unused,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// Whatever the user typed, separators and line breaks included.
    Free,
    /// A name, or anything else that holds no separator.
    Word,
    Id,
    Time,
    Duration,
    Limit,
    Number,
    State,
    Exit,
    TresList,
    /// Names, with commas between them.
    List,
}

#[rustfmt::skip]
const NAMES: &[(&str, Column, Shape)] = {
    use Column::*;
    use Shape::{Duration, Exit, Free, Id, Limit, List, Number, Time, TresList, Word};
    &[
        ("jobid", JobId, Id), ("jobidraw", JobIdRaw, Id), ("cluster", Cluster, Word), ("partition", Partition, List),
        ("qos", Qos, Word), ("account", Account, Word), ("group", Group, Word), ("gid", Unused, Number),
        ("user", User, Word), ("uid", Uid, Number), ("wckey", WcKey, Word), ("reservation", Reservation, Word),
        ("jobname", JobName, Free), ("comment", Comment, Free), ("submit", Submit, Time), ("eligible", Eligible, Time),
        ("start", Start, Time), ("timestart", Start, Time), ("end", End, Time), ("timeend", End, Time),
        ("elapsed", Elapsed, Duration), ("elapsedraw", ElapsedRaw, Duration), ("suspended", Suspended, Duration),
        ("timelimit", Timelimit, Limit), ("timelimitraw", TimelimitRaw, Limit), ("state", State, Shape::State),
        ("exitcode", ExitCode, Exit), ("derivedexitcode", Unused, Exit), ("flags", Flags, List), ("restarts", Restarts, Number),
        ("nnodes", Nodes, Number), ("allocnodes", Nodes, Number), ("ncpus", Cpus, Number), ("alloccpus", Cpus, Number),
        ("reqcpus", ReqCpus, Number), ("reqnodes", Unused, Word), ("reqmem", ReqMem, Word), ("reqtres", ReqTres, TresList),
        ("alloctres", AllocTres, TresList), ("reqgres", ReqGres, List), ("allocgres", AllocGres, List), ("nodelist", NodeList, List),
        ("totalcpu", TotalCpu, Duration), ("usercpu", UserCpu, Duration), ("systemcpu", SystemCpu, Duration),
        ("cputime", Unused, Duration), ("cputimeraw", Unused, Duration), ("priority", Unused, Word), ("ntasks", Tasks, Number),
        ("maxrss", MaxRss, Number), ("averss", AveRss, Number), ("tresusageintot", UsageInTot, TresList),
        ("nodename", NodeName, Word), ("tres", Tres, TresList), ("reason", Reason, Free), ("clusternodes", Unused, List),
        ("constraints", Unused, Free), ("admincomment", Unused, Free), ("systemcomment", Unused, Free),
        ("workdir", Unused, Free), ("submitline", Unused, Free), ("extra", Unused, Free), ("container", Unused, Free),
        ("licenses", Unused, Free), ("stdin", Unused, Free), ("stdout", Unused, Free), ("stderr", Unused, Free),
    ]
};

/// XDMoD's export, which has no header: as it is today, and in its older form.
pub const XDMOD: [&str; 2] = [
    "JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,Submit,Eligible,Start,End,Elapsed,ExitCode,State,\
     NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,AllocTRES,Timelimit,NodeList,JobName",
    "JobID,JobIDRaw,Cluster,Partition,Account,Group,GID,User,UID,Submit,Eligible,Start,End,Elapsed,ExitCode,State,\
     NNodes,NCPUS,ReqCPUS,ReqMem,ReqGRES,ReqTRES,Timelimit,NodeList,JobName",
];

/// A column's name in lower case, without spaces, underscores, quotes and `%width`.
pub fn plain_name(name: &str) -> String {
    let name = name.split_once('%').map_or(name, |(name, _width)| name);
    let name = name.to_ascii_lowercase();
    name.replace([' ', '_', '"', '\u{feff}'], "")
}

/// Looks a column up, however its name is written.
pub fn named(name: &str) -> Option<(Column, Shape)> {
    let name = plain_name(name);
    NAMES
        .iter()
        .find(|(known, ..)| *known == name)
        .map(|&(_, column, shape)| (column, shape))
}

impl Shape {
    /// Whether a value of this shape may have the separator in it.
    pub fn may_hold(self, separator: &str) -> bool {
        self == Self::Free || (separator == "," && matches!(self, Self::TresList | Self::List))
    }

    /// Whether most values of other columns would not fit.
    pub fn is_strict(self) -> bool {
        !matches!(self, Self::Free | Self::Word | Self::List)
    }

    pub fn fits(self, text: &str) -> bool {
        let text = text.trim_ascii();
        let numeric = text.starts_with(|first: char| first.is_ascii_digit());
        match self {
            Self::Id => {
                numeric
                    && text
                        .trim_start_matches(|c: char| c.is_ascii_digit())
                        .chars()
                        .take(1)
                        .all(|c| "_+.".contains(c))
            }
            _ if text.is_empty() => self != Self::State,
            Self::Free | Self::Word => true,
            Self::Time => (numeric && text.len() >= 8) || matches!(text, "Unknown" | "None"),
            Self::Duration => milliseconds(text).is_some() || text == "INVALID",
            Self::Limit => {
                milliseconds(text).is_some()
                    || matches!(text, "UNLIMITED" | "Partition_Limit" | "INVALID")
            }
            Self::Number => count(text).is_some() || scaled(text, 1).is_some(),
            Self::State => {
                text.len() > 3 && text.bytes().take(3).all(|byte| byte.is_ascii_uppercase())
            }
            Self::Exit => super::exit_status(text).is_some(),
            Self::TresList => {
                let names: Option<Vec<_>> = text
                    .split(',')
                    .take(64)
                    .map(|item| Some(split_once(item, b'=')?.0))
                    .collect();
                names.is_some_and(|names| {
                    (1..names.len()).all(|at| !names[..at].contains(&names[at]))
                })
            }
            Self::List => text.matches('[').count() == text.matches(']').count(),
        }
    }
}
