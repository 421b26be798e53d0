//! What stands in one job's way, in words.

use spulse_proto::v1::Obstacle;

use super::{Inquiry, Prospect, fit::Shortage, is_permanent};
use crate::model::{
    Cause, Job, job_state,
    words::{count, span},
};

/// Jobs and nodes that one sentence names.
pub(super) const NAMED: usize = 5;

pub(super) fn obstacle(kind: &str, text: impl Into<String>) -> Obstacle {
    Obstacle {
        kind: kind.into(),
        text: text.into(),
        ..Obstacle::default()
    }
}

impl<'a> Inquiry<'a> {
    /// The most direct cause first. There is always one.
    pub fn obstacles(&self, prospects: &[Prospect]) -> Vec<Obstacle> {
        let (reason, cause) = (&*self.job.reason, Cause::of(&self.job.reason));
        let mut found = match reason {
            "Priority" | "Resources" | "ReqNodeNotAvail" => self.contention(prospects),
            "PartitionConfig" | "PartitionNodeLimit" | "BadConstraints" => {
                match self.partition_rule() {
                    Some(rule) => vec![rule],
                    None => self.impossible(prospects),
                }
            }
            "Licenses" => self.licenses(prospects),
            _ if cause == Cause::Dependency => self.dependencies(),
            _ => self
                .partition_rule()
                .or_else(|| self.limit())
                .into_iter()
                .collect(),
        };
        if found.is_empty() {
            found.push(self.plain());
        }
        if is_permanent(reason) && !found.iter().any(|obstacle| obstacle.permanent) {
            found[0].permanent = true;
        }
        // Slurm gives one reason at a time, and these would be the next.
        if cause == Cause::Held {
            found.extend(self.dependencies());
        }
        if !found.iter().any(|obstacle| obstacle.permanent) && reason != "Resources" {
            found.splice(..0, self.impossible(prospects));
        }
        found
    }

    /// For a job that can never run.
    pub fn why_never(&self) -> String {
        let first = self
            .obstacles(&self.prospects())
            .into_iter()
            .min_by_key(|obstacle| !obstacle.permanent);
        first.map(|obstacle| obstacle.text).unwrap_or_default()
    }

    /// The reasons that need no looking into.
    fn plain(&self) -> Obstacle {
        let (job, reason) = (self.job, &*self.job.reason);
        let release = format!(
            "`scontrol release {}`",
            job.id()
                .split('[')
                .next()
                .unwrap_or_default()
                .trim_end_matches('_')
        );
        let (kind, text) = match reason {
            "None" | "" | "SchedDefer" => {
                ("priority", "The scheduler has not looked at it yet.".into())
            }
            "JobHeldUser" => (
                "held",
                format!("It is held, until its owner runs {release}."),
            ),
            "JobHeldAdmin" => (
                "held",
                format!("It is held, until an administrator runs {release}."),
            ),
            "JobHoldMaxRequeue" => (
                "held",
                format!("It was requeued too often, and is held until {release}."),
            ),
            "ReservationDeleted" => (
                "held",
                format!("Its reservation was deleted, and it is held until {release}."),
            ),
            "JobLaunchFailure" => (
                "held",
                format!(
                    "Its launch failed, most often because a node's prolog did, so Slurm requeued and held it. \
                     The node's slurmd log says why. It can start again after {release}."
                ),
            ),
            "BeginTime" => return self.begin_time(),
            "MaxPoweredUpNodes" => (
                "nodes",
                "It needs nodes that are switched off, and the cluster has as many switched on as \
                 max_powered_nodes in SlurmctldParameters allows."
                    .into(),
            ),
            "Reservation" => return self.own_reservation(),
            "JobArrayTaskLimit" => {
                let most = job.row.array.as_ref().map(|array| array.max_running);
                let text = format!(
                    "Its array may run {} at once.",
                    most.map_or("no more".into(), |most| count(most, "task"))
                );
                return Obstacle {
                    name: "ArrayTaskThrottle".into(),
                    limit: most.map(u64::from),
                    ..obstacle("limit", text)
                };
            }
            "InvalidAccount" => (
                "limit",
                format!("Its owner may not use the account {}.", job.owner.account),
            ),
            "InvalidQOS" => (
                "limit",
                format!("Its owner may not use the QOS {}.", job.owner.qos),
            ),
            "AccountNotAllowed" => (
                "partition",
                format!(
                    "Its partition does not admit the account {}.",
                    job.owner.account
                ),
            ),
            "QOSNotAllowed" => (
                "partition",
                format!("Its partition does not admit the QOS {}.", job.owner.qos),
            ),
            "MaxMemPerLimit" => (
                "partition",
                "It asks for more memory than its partition's MaxMemPerCPU or MaxMemPerNode allows.".into(),
            ),
            "PartitionConfig" | "BadConstraints" => (
                "resources",
                format!("Slurm finds no nodes that could suit it ({reason})."),
            ),
            "PartitionNodeLimit" => (
                "partition",
                "It asks for more or fewer nodes than its partition allows.".into(),
            ),
            "PartitionTimeLimit" => (
                "partition",
                "It asks for more time than its partition allows.".into(),
            ),
            "Licenses" => (
                "license",
                "Slurm finds too few free licences for it.".into(),
            ),
            "ReqNodeNotAvail" => (
                "nodes",
                "Nodes that it needs are down, drained or reserved.".into(),
            ),
            "Resources" => (
                "resources",
                "Slurm finds no room for it. What is free may be scattered, or not yet released."
                    .into(),
            ),
            "Priority" => (
                "priority",
                "Jobs of higher priority, perhaps in other partitions, want the same nodes.".into(),
            ),
            _ if Cause::of(reason) == Cause::Limit => (
                "limit",
                format!("It is at a limit, which Slurm calls {reason}."),
            ),
            _ => ("other", format!("Slurm gives the reason {reason}.")),
        };
        obstacle(kind, text)
    }

    fn begin_time(&self) -> Obstacle {
        let until_time = self.job.row.eligible_time;
        let left = span(until_time - self.now);
        let text = if until_time <= self.now {
            "Its begin time has come, and the scheduler has not looked at it since.".into()
        } else if self.job.is_paused_after_requeue() {
            format!(
                "It was requeued, and Slurm makes a requeued job pause. It may start again in {left}."
            )
        } else {
            format!("It may not begin for another {left}.")
        };
        Obstacle {
            until_time,
            ..obstacle("begin_time", text)
        }
    }

    fn own_reservation(&self) -> Obstacle {
        let name = self.job.owner.reservation.clone();
        let visible = self.visible.reservations.get(&*name);
        let begins = visible
            .map(|row| row.start_time)
            .filter(|time| *time > self.now);
        let text = match begins {
            Some(time) => format!(
                "Its reservation {name} begins in {}.",
                span(time - self.now)
            ),
            None => {
                format!("It waits for a reservation {name}")
                    .trim_end()
                    .to_owned()
                    + "."
            }
        };
        Obstacle {
            name,
            until_time: begins.unwrap_or(0),
            ..obstacle("reservation", text)
        }
    }

    fn partition_rule(&self) -> Option<Obstacle> {
        let (request, reason) = (&self.job.request, &*self.job.reason);
        self.job
            .owner
            .partitions
            .iter()
            .filter_map(|name| self.visible.partitions.get(&**name))
            .find_map(|row| {
                let name = &row.name;
                let (limit_name, limit, asked, text) = match reason {
                    "PartitionDown" | "PartitionInactive" if row.state != "UP" => {
                        return Some(obstacle(
                            "partition",
                            format!("The partition {name} is {}.", row.state),
                        ));
                    }
                    "PartitionTimeLimit" => {
                        let (most, asked) = (row.max_time_minutes?, request.time_limit_minutes);
                        let words = |minutes: u32| span(i64::from(minutes) * 60);
                        let own = asked.map_or("no time limit".into(), words);
                        (
                            "MaxTime",
                            most,
                            asked,
                            format!("It asks for {own}, and {name} allows {}.", words(most)),
                        )
                    }
                    "PartitionNodeLimit" | "PartitionConfig" => {
                        let (limit_name, limit, word) =
                            match row.max_nodes.filter(|most| request.nodes > *most) {
                                Some(most) => ("MaxNodes", most, "most"),
                                None => (
                                    "MinNodes",
                                    Some(row.min_nodes).filter(|least| request.nodes < *least)?,
                                    "least",
                                ),
                            };
                        let text = format!(
                            "It asks for {}, and {name} allows at {word} {limit}.",
                            count(request.nodes, "node")
                        );
                        (limit_name, limit, Some(request.nodes), text)
                    }
                    _ => return None,
                };
                let (limit, asked) = (Some(limit.into()), asked.map(u64::from));
                Some(Obstacle {
                    name: limit_name.into(),
                    limit,
                    asked,
                    ..obstacle("partition", text)
                })
            })
    }

    /// What no partition of the job's has, even with every node empty and up.
    fn impossible(&self, prospects: &[Prospect]) -> Vec<Obstacle> {
        let could = |prospect: &Prospect| prospect.ever.fits() || prospect.figures.nodes == 0;
        if !self.job.owner.reservation.is_empty() || prospects.iter().any(could) {
            return Vec::new();
        }
        let each = prospects.iter().flat_map(|prospect| {
            prospect.ever.short.iter().map(|short| Obstacle {
                permanent: true,
                ..shortage(
                    &format!("It can never fit in {}", prospect.figures.partition),
                    short,
                )
            })
        });
        each.collect()
    }

    /// Reads what squeue shows, as in `afterok:12(failed),after:13_*+5(unfulfilled)` or `singleton(unfulfilled)`.
    fn dependencies(&self) -> Vec<Obstacle> {
        let list = &self.job.row.dependency;
        let each = list
            .split([',', '?'])
            .filter(|item| !item.is_empty())
            .map(|item| {
                let (condition, state) = item.split_once('(').unwrap_or((item, ""));
                let Some((kind, target)) = condition.split_once(':') else {
                    return self.singleton();
                };
                let id = target
                    .split('+')
                    .next()
                    .unwrap_or(target)
                    .trim_end_matches("_*");
                let event = match kind {
                    "after" => "start",
                    "afterok" | "aftercorr" => "succeed",
                    "afternotok" => "fail",
                    _ => "end",
                };
                let other = id.parse().ok().and_then(|id: crate::model::JobId| {
                    self.cluster.jobs.iter().find(|job| id.matches(job))
                });
                let seen = other
                    .filter(|job| (self.shows_job)(job))
                    .map(|job| match job.state() {
                        "PENDING" => format!(" That job is PENDING ({}).", job.reason),
                        state => format!(" That job is {state}."),
                    });
                let (seen, failed) = (seen.unwrap_or_default(), state.starts_with("failed"));
                // Of alternatives, one is enough.
                let permanent = failed && (!list.contains('?') || !list.contains("unfulfilled"));
                let text = match failed {
                    true => format!(
                        "It waits for job {id} to {event}, which can no longer happen.{seen}"
                    ),
                    false => format!("It waits for job {id} to {event}.{seen}"),
                };
                let remedy = if permanent {
                    " Cancel it, or change its Dependency with scontrol."
                } else {
                    ""
                };
                Obstacle {
                    permanent,
                    name: kind.into(),
                    job_ids: vec![id.into()],
                    ..obstacle("dependency", text + remedy)
                }
            });
        let mut each: Vec<_> = each.collect();
        each.sort_by_key(|obstacle| !obstacle.permanent);
        each
    }

    fn singleton(&self) -> Obstacle {
        let job = self.job;
        let namesakes = self
            .cluster
            .jobs
            .iter()
            .filter(|other: &&std::sync::Arc<Job>| {
                (other.owner.uid, &other.row.name) == (job.owner.uid, &job.row.name)
                    && !job_state::is_finished(other.row.state)
                    && (other.row.job_id < job.row.job_id || !other.is_waiting())
                    && (self.shows_job)(other)
            });
        let job_ids: Vec<_> = namesakes.take(NAMED).map(|other| other.id()).collect();
        let text = format!(
            "It waits for its owner's earlier jobs of the same name to end: {}",
            job_ids.join(", ")
        );
        Obstacle {
            name: "singleton".into(),
            job_ids,
            ..obstacle(
                "dependency",
                text.trim_end_matches([':', ' ']).to_owned() + ".",
            )
        }
    }
}

pub(super) fn shortage(opening: &str, short: &Shortage) -> Obstacle {
    Obstacle {
        name: short.resource.name().into(),
        ..obstacle("resources", format!("{opening}: {}.", short.text))
    }
}
