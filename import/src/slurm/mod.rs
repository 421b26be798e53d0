//! Slurm's three logs, and what they share.

mod columns;
mod events;
mod jobcomp;
mod links;
mod sacct;
mod sacct_row;
mod table;
mod tres;

pub use events::Events;
pub use jobcomp::JobComp;
pub use links::Links;
pub use sacct::Sacct;
pub use table::Table;

use spulse_history::{Attempt, unnamed};

use crate::{
    Error, Options,
    values::{before, digits, split_once, whole},
};

/// Exports every attempt with exact times, sizes and lists of array tasks.
/// The states select every job. Without them sacct leaves out those that were never eligible to run.
pub const SACCT_COMMAND: &str = "SLURM_TIME_FORMAT=%s SLURM_BITSTR_LEN=0 sacct -a -L -D -P --noconvert -S 2000-01-01 -E now \
    -s PD,R,CA,CD,DL,F \
    -o JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,User,UID,WCKey,Reservation,Submit,Eligible,Start,End,\
    ElapsedRaw,TimelimitRaw,State,ExitCode,Flags,NNodes,NCPUS,ReqTRES,AllocTRES,TotalCPU,TRESUsageInTot,NodeList,JobName";

/// Exports past outages and capacity.
pub const EVENTS_COMMAND: &str = "SLURM_TIME_FORMAT=%s sacctmgr -P show event All_Clusters Start=2000-01-01 \
    format=Cluster,NodeName,Start,End,State,TRES,Reason";

/// The cluster of a record that names none. A wrong guess would count jobs twice.
fn default_cluster(options: &Options) -> Result<String, String> {
    match (&options.cluster, options.known_clusters.as_slice()) {
        (Some(cluster), _) | (None, [cluster]) => Ok(cluster.clone()),
        (None, [])
            if options
                .stored_clusters
                .iter()
                .all(|name| name == unnamed::SLURM) =>
        {
            Ok(unnamed::SLURM.into())
        }
        (None, []) => Err(format!(
            "no cluster is named: say with --cluster whether it is {} or another",
            options.stored_clusters.join(", ")
        )),
        (None, several) => Err(format!(
            "no cluster is named: say with --cluster whether it is {}",
            several.join(", ")
        )),
    }
}

fn missing_columns(missing: &[&str], command: &str) -> Result<(), Error> {
    match missing {
        [] => Ok(()),
        _ => Err(Error::Refused(format!(
            "it has no {} column. Export it with:\n  {command}",
            missing.join(" or ")
        ))),
    }
}

/// `code:signal`, which a spreadsheet may have taken for a time.
fn exit_status(text: &str) -> Option<(u16, u8)> {
    match split_once(text, b':') {
        Some((code, signal)) => Some((digits(code)?, digits(before(signal, b':'))?)),
        None if text.is_empty() => Some((0, 0)),
        None => Some((whole(text)?, 0)),
    }
}

/// slurmdbd can give the part after a resize the job's first start, and then counts the part before it twice.
fn start_at_resize(attempt: &mut Attempt) {
    if let (Some(submit), Some(start)) = (attempt.submit_time, attempt.start_time)
        && start < submit
        && submit <= attempt.end_time
    {
        (attempt.start_time, attempt.continues) = (Some(submit), true);
    }
}

/// Whether the state says that the job goes on in another attempt.
fn goes_on(state: &str) -> bool {
    matches!(state, "REQUEUED" | "RESIZING")
}
