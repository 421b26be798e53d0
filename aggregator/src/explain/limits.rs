//! The limit of a QOS or association behind a reason code, with its usage.

use std::sync::Arc;

use foldhash::HashSet;
use spulse_proto::{
    ingest::{AssociationRow, Limit},
    v1::Obstacle,
};

use super::{Inquiry, obstacles::obstacle};
use crate::model::{Job, job_state, words};

/// How reason codes spell each TRES, and how its name begins. "Node" is last, for the sake of "PerNode".
const TRES: [(&str, &str); 10] = [
    ("Cpu", "cpu"),
    ("CPU", "cpu"),
    ("Mem", "mem"),
    ("GRES", "gres/"),
    ("License", "license/"),
    ("Billing", "billing"),
    ("Energy", "energy"),
    ("BB", "bb/"),
    ("Unknown", ""),
    ("Node", "node"),
];

/// A QOS or association whose limits hold for the job.
struct Holder<'a> {
    words: String,
    limits: &'a [Limit],
    /// Whether a job counts against its group limits.
    includes: Box<dyn Fn(&Job) -> bool + 'a>,
    /// The account whose usage those would tell.
    account: Option<&'a str>,
    /// Whether the answer may say whose limit it is, and give its figures.
    is_visible: bool,
}

/// The name that sacctmgr gives the limit, and the start of its TRES: `MaxTRESPerUser` and `cpu` for
/// `QOSMaxCpuPerUserLimit`.
fn limit_of(reason: &str) -> Option<(String, &'static str)> {
    // A QOS's limits on each account, and some on each user, lack the prefix. Other codes that begin with "Max", such
    // as MaxMemPerLimit and MaxPoweredUpNodes, are the partition's or the cluster's.
    let has_prefix = reason.starts_with("QOS") || reason.starts_with("Assoc");
    if !has_prefix && !reason.ends_with("PerAccount") && !reason.ends_with("PerUser") {
        return None;
    }
    let rest = reason.trim_start_matches("QOS").trim_start_matches("Assoc");
    let bound = ["Grp", "Max", "Min"]
        .into_iter()
        .find(|bound| rest.starts_with(bound))?;
    let first = |words: &[(&str, &'static str)]| {
        words
            .iter()
            .find(|(word, _)| rest.contains(word))
            .map(|word| word.1)
    };
    let (subject, tres) = match first(&[
        ("SubmitJob", "SubmitJobs"),
        ("Jobs", "Jobs"),
        ("Wall", "Wall"),
    ]) {
        Some(subject) => (subject, ""),
        None => ("TRES", first(&TRES)?),
    };
    let minutes = first(&[("RunMin", "RunMins"), ("Minutes", "Mins")]).unwrap_or("");
    let per = ["PerUser", "PerAccount", "PerNode"]
        .into_iter()
        .find(|per| rest.contains(per))
        .unwrap_or("");
    Some((format!("{bound}{subject}{minutes}{per}"), tres))
}

impl<'a> Inquiry<'a> {
    /// Of the limits that the reason may mean, the first that is exceeded, or else the first.
    pub(super) fn limit(&self) -> Option<Obstacle> {
        let (name, tres) = limit_of(&self.job.reason)?;
        let holders = if self.job.reason.starts_with("Assoc") {
            self.associations()
        } else {
            self.qos()
        };
        let found = holders.iter().flat_map(|holder| {
            let meant = holder
                .limits
                .iter()
                .filter(|limit| limit.name == name && limit.tres.starts_with(tres));
            meant.map(move |limit| self.weigh(holder, limit))
        });
        found
            .min_by_key(|(exceeded, _)| !exceeded)
            .map(|(_, obstacle)| obstacle)
    }

    /// A partition's QOS comes before the job's own.
    fn qos(&self) -> Vec<Holder<'a>> {
        let cluster = self.cluster;
        let of_partitions = |job: &Job| {
            job.owner
                .partitions
                .iter()
                .filter_map(|name| Some(&*cluster.partitions.get(&**name)?.qos))
                .collect::<Vec<_>>()
        };
        let names = of_partitions(self.job)
            .into_iter()
            .chain([&*self.job.owner.qos]);
        let holders = names.filter_map(|name| cluster.qos.get(name)).map(|row| {
            let lent: Vec<_> = cluster
                .partitions
                .values()
                .filter(|partition| partition.qos == row.name)
                .collect();
            let includes = move |job: &Job| {
                job.owner.qos == row.name
                    || lent
                        .iter()
                        .any(|partition| job.owner.partitions.contains(&partition.name))
            };
            Holder {
                words: format!("the QOS {}", row.name),
                limits: &row.limits,
                includes: Box::new(includes),
                account: None,
                // A partition's QOS is one of that partition's limits.
                is_visible: row.name == self.job.owner.qos || !self.visible.partitions.is_empty(),
            }
        });
        holders.collect()
    }

    /// The job's association, then those above it.
    fn associations(&self) -> Vec<Holder<'a>> {
        let table = &self.cluster.associations;
        let lineage = move |id: u32| {
            std::iter::successors(table.get(&id), |row: &&Arc<AssociationRow>| {
                table.get(&row.parent_id)
            })
            .take(table.len())
        };
        let holders = lineage(self.job.owner.association_id).map(|row| Holder {
            words: match &*row.user {
                "" => format!("the account {}", row.account),
                user => format!("{user} in the account {}", row.account),
            },
            limits: &row.limits,
            includes: Box::new(move |job| {
                lineage(job.owner.association_id).any(|above| above.id == row.id)
            }),
            account: row.user.is_empty().then_some(&row.account),
            is_visible: self.visible.associations.contains_key(&row.id),
        });
        holders.collect()
    }

    fn weigh(&self, holder: &Holder, limit: &Limit) -> (bool, Obstacle) {
        let (job, name) = (self.job, &*limit.name);
        let asked = asked(job, limit);
        let of_one_job = name.starts_with("Min")
            || ["MaxWall", "MaxTRES", "MaxTRESMins", "MaxTRESPerNode"].contains(&name);
        let used = if of_one_job {
            None
        } else {
            self.used(holder, limit)
        };
        let exceeded = match name {
            "MinTRES" => asked.is_some_and(|asked| asked < limit.value),
            _ => used.unwrap_or(0).saturating_add(asked.unwrap_or(0)) > limit.value,
        };
        let permanent = name != "MinTRES" && asked.is_some_and(|asked| asked > limit.value);
        if !holder.is_visible {
            let text =
                format!("It is kept back by a {name} limit, whose figures only operators may see.");
            let hidden = Obstacle {
                name: name.into(),
                permanent,
                ..obstacle("limit", text)
            };
            return (exceeded, hidden);
        }
        let account = if name.ends_with("PerAccount") {
            Some(&*job.owner.account)
        } else {
            holder.account
        };
        let used = used.filter(|_| account.is_none_or(self.shows_account));

        let amount = |value: u64| match &*limit.tres {
            _ if name.contains("Wall") => {
                words::span(value.saturating_mul(60).min(i64::MAX as u64) as i64)
            }
            tres if name.contains("Mins") => format!("{value} {tres}-minutes"),
            "" => words::count(value, "job"),
            "cpu" => words::count(value, "CPU"),
            "mem" => words::memory(value),
            "node" => words::count(value, "node"),
            "gres/gpu" => words::count(value, "GPU"),
            tres => format!("{value} {tres}"),
        };
        let mut text = format!(
            "The limit {name} of {} is {}",
            holder.words,
            amount(limit.value)
        );
        text.extend(used.map(|used| format!(", with {} in use", amount(used))));
        text.extend(
            asked
                .filter(|_| !name.contains("Jobs"))
                .map(|asked| format!(", and it asks for {}", amount(asked))),
        );
        let figures = Obstacle {
            name: name.into(),
            used,
            limit: Some(limit.value),
            asked,
            permanent,
            ..obstacle("limit", text + ".")
        };
        (exceeded, figures)
    }

    fn used(&self, holder: &Holder, limit: &Limit) -> Option<u64> {
        let (own, name) = (&self.job.owner, &*limit.name);
        if name.contains("Mins") || name.contains("Wall") {
            return limit.used;
        }
        let jobs = self.cluster.jobs.iter().filter(|job| {
            !job_state::is_finished(job.row.state)
                && (!job.is_waiting() || name.contains("Submit"))
                && (!name.ends_with("PerUser") || job.owner.uid == own.uid)
                && (!name.ends_with("PerAccount") || job.owner.account == own.account)
                && (holder.includes)(job)
        });
        match &*limit.tres {
            "" => Some(jobs.map(|job| u64::from(job.tasks)).sum()),
            // Slurm counts a node once, however many of the jobs share it.
            "node" => {
                let shares = jobs
                    .filter_map(|job| job.row.allocation.as_ref())
                    .flat_map(|held| &held.shares);
                Some(
                    shares
                        .map(|share| &share.node)
                        .collect::<HashSet<_>>()
                        .len() as u64,
                )
            }
            tres => jobs.map(|job| amount_of(job, tres)).sum(),
        }
    }
}

fn asked(job: &Job, limit: &Limit) -> Option<u64> {
    let minutes = job.request.time_limit_minutes.map(u64::from);
    match &*limit.name {
        name if name.contains("Jobs") => Some(1),
        name if name.contains("Wall") => minutes,
        name if name.contains("Mins") => {
            Some(amount_of(job, &limit.tres)?.saturating_mul(minutes?))
        }
        "MaxTRESPerNode" => {
            Some(amount_of(job, &limit.tres)? / u64::from(job.request.nodes.max(1)))
        }
        _ => amount_of(job, &limit.tres),
    }
}

/// What a job holds of a TRES or, before it starts, asks for.
fn amount_of(job: &Job, tres: &str) -> Option<u64> {
    let held = job.row.allocation.as_ref();
    match tres {
        "cpu" => Some(job.row.cpus.into()),
        "mem" => Some(job.memory_mib),
        "node" => Some(job.row.nodes.into()),
        "billing" => held.map(|held| held.billing),
        _ => {
            let wanted = tres.strip_prefix("gres/")?;
            let (name, kind) = wanted.split_once(':').unwrap_or((wanted, ""));
            let gres = held.map_or(&job.request.gres, |held| &held.gres).iter();
            Some(
                gres.filter(|gres| gres.name == name && (kind.is_empty() || gres.r#type == kind))
                    .map(|gres| gres.count)
                    .sum(),
            )
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn reason_codes_name_their_limits() {
        for (reason, name, tres) in [
            ("QOSMaxJobsPerUserLimit", "MaxJobsPerUser", ""),
            ("QOSMaxSubmitJobPerUserLimit", "MaxSubmitJobsPerUser", ""),
            ("QOSMaxWallDurationPerJobLimit", "MaxWall", ""),
            ("QOSMaxCpuPerNode", "MaxTRESPerNode", "cpu"),
            ("QOSMaxNodePerJobLimit", "MaxTRES", "node"),
            ("QOSMaxGRESPerUser", "MaxTRESPerUser", "gres/"),
            ("QOSGrpCPURunMinutesLimit", "GrpTRESRunMins", "cpu"),
            ("QOSMinMemory", "MinTRES", "mem"),
            ("AssocGrpBillingMinutes", "GrpTRESMins", "billing"),
            ("AssocMaxJobsLimit", "MaxJobs", ""),
            ("MaxNodePerAccount", "MaxTRESPerAccount", "node"),
            ("MaxCpuRunMinsPerUser", "MaxTRESRunMinsPerUser", "cpu"),
        ] {
            assert_eq!(
                super::limit_of(reason),
                Some((name.into(), tres)),
                "{reason}"
            );
        }
        for reason in ["QOSNotAllowed", "MaxPoweredUpNodes", "MaxMemPerLimit"] {
            assert_eq!(super::limit_of(reason), None, "{reason}");
        }
    }
}
