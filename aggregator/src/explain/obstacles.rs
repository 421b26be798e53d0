//! What stands in one job's way, in words.

use spulse_proto::v1::Obstacle;

use super::{
    Inquiry, Prospect,
    fit::{Room, Shortage, is_usable},
    is_permanent,
};
use crate::model::{
    Cause, HostList, Job, job_state,
    words::{count, span},
};

/// Jobs and nodes that one sentence names.
const NAMED: usize = 5;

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
            "PartitionConfig" | "BadConstraints" => self.impossible(prospects),
            "Licenses" => self.licenses(),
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
            "BeginTime" => {
                let text = format!(
                    "It may not begin for another {}.",
                    span(job.row.eligible_time - self.now)
                );
                return Obstacle {
                    until_time: job.row.eligible_time,
                    ..obstacle("begin_time", text)
                };
            }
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
                "It asks for more memory than MaxMemPerCPU or MaxMemPerNode.".into(),
            ),
            "PartitionConfig" | "BadConstraints" => (
                "resources",
                format!("Slurm finds no nodes that could suit it ({reason})."),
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

    fn own_reservation(&self) -> Obstacle {
        let name = self.job.owner.reservation.clone();
        let begins = self
            .reservation()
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
            .filter_map(|name| self.cluster.partitions.get(&**name))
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
        let could =
            |prospect: &Prospect| prospect.ever.short.is_empty() || prospect.figures.nodes == 0;
        if !self.job.owner.reservation.is_empty() || prospects.iter().any(could) {
            return self
                .partition_rule()
                .filter(|_| self.job.reason == "PartitionConfig")
                .into_iter()
                .collect();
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

    fn contention(&self, prospects: &[Prospect]) -> Vec<Obstacle> {
        let (mut ahead, mut room) = (Vec::new(), Vec::new());
        for prospect in prospects
            .iter()
            .filter(|prospect| prospect.ever.short.is_empty())
        {
            let (figures, name) = (&prospect.figures, &prospect.figures.partition);
            if figures.rank > 1 {
                let (jobs, cpus) = (
                    count(figures.rank - 1, "job"),
                    count(figures.cpus_ahead, "CPU"),
                );
                let job_ids = prospect.ahead.iter().map(|job| job.id()).collect();
                ahead.push(Obstacle {
                    job_ids,
                    ..obstacle(
                        "priority",
                        format!("It is behind {jobs} in {name}, for {cpus}."),
                    )
                });
            }
            if !self
                .need()
                .fit(&prospect.open, Room::Installed)
                .short
                .is_empty()
            {
                room.push(self.unavailable(prospect));
                continue;
            }
            let reservation = self.coming_reservation(prospect);
            let could_pass = reservation.is_none() && prospect.now.short.is_empty();
            room.extend(reservation);
            room.extend(
                prospect
                    .now
                    .short
                    .iter()
                    .map(|short| shortage(&format!("There is no room in {name} now"), short)),
            );
            if could_pass && figures.rank > 1 {
                let limit = self.job.request.time_limit_minutes;
                let limit = limit.map_or("It has no time limit".into(), |minutes| {
                    format!("Its time limit is {}", span(i64::from(minutes) * 60))
                });
                let text = format!(
                    "It fits in {name} now, but may not delay those ahead. {limit}; a shorter one may help."
                );
                ahead.push(obstacle("priority", text));
            }
        }
        let reserved = room.iter().any(|obstacle| obstacle.kind != "resources");
        if self.job.reason == "Priority" && !reserved {
            [ahead, room].concat()
        } else {
            [room, ahead].concat()
        }
    }

    /// For a job that would fit, were all nodes up and in no reservation.
    fn unavailable(&self, prospect: &Prospect) -> Obstacle {
        let required = HostList::lenient(&self.job.request.required_nodes);
        let suited = prospect
            .nodes
            .iter()
            .map(|(node, _)| *node)
            .filter(|node| self.need().has_room(node, Room::Installed));
        let down: Vec<_> = suited
            .filter(|node| !is_usable(node) && required.admits(&node.row.name))
            .collect();
        if down.is_empty() {
            let text =
                "Nodes that it needs are in a reservation that is not its own, or outside its own.";
            return self
                .coming_reservation(prospect)
                .unwrap_or_else(|| obstacle("reservation", text));
        }
        let named = down
            .iter()
            .take(NAMED)
            .map(|node| format!("{} is {}", node.row.name, node.status()));
        let named = if self.shows_nodes {
            format!(": {}", named.collect::<Vec<_>>().join(", "))
        } else {
            String::new()
        };
        let (name, down) = (
            &prospect.figures.partition,
            count(down.len() as u64, "node"),
        );
        obstacle(
            "nodes",
            format!("Too few nodes of {name} are up for it, with {down} out of service{named}."),
        )
    }

    /// A reservation of others that has begun or would before the job's time is up, and leaves too few nodes.
    fn coming_reservation(&self, prospect: &Prospect) -> Option<Obstacle> {
        let limit = self
            .job
            .request
            .time_limit_minutes
            .map_or(i64::MAX, |minutes| self.now + i64::from(minutes) * 60);
        let mut rows: Vec<_> = self.cluster.reservations.values().collect();
        rows.retain(|row| {
            row.name != self.job.owner.reservation
                && row.end_time > self.now
                && row.start_time < limit
        });
        rows.sort_by_key(|row| row.start_time);
        let mut left: Vec<_> = prospect
            .nodes
            .iter()
            .copied()
            .filter(|(node, _)| is_usable(node))
            .collect();
        let row = rows.into_iter().find(|row| {
            let taken = HostList::lenient(&row.node_list);
            left.retain(|(node, _)| !taken.contains(&node.row.name));
            !self.need().fit(&left, Room::Installed).short.is_empty()
        })?;
        let (name, ends) = (row.name.clone(), span(row.end_time - self.now));
        let text = match row.start_time - self.now {
            ..=0 => format!("The reservation {name} has nodes that it needs, for another {ends}."),
            left => format!(
                "It would run into the reservation {name}, due in {}. A shorter time limit would avoid it.",
                span(left)
            ),
        };
        Some(Obstacle {
            name,
            until_time: row.end_time,
            ..obstacle("reservation", text)
        })
    }

    fn licenses(&self) -> Vec<Obstacle> {
        let short = self
            .job
            .request
            .licenses
            .split([',', ';', '|'])
            .filter_map(|item| {
                let (name, asked) = item
                    .split_once([':', '*', '='])
                    .map_or((item, Some(1)), |(name, n)| (name, n.parse().ok()));
                let (row, asked): (_, u64) = (self.cluster.licenses.get(name)?, asked?);
                let (used, total) = (u64::from(row.used), u64::from(row.total));
                let text = format!(
                    "It needs {} of {name}, and {used} of {total} are in use.",
                    count(asked, "licence")
                );
                let (used, limit, short) = (Some(used), Some(total), used + asked > total);
                short.then(|| Obstacle {
                    name: name.into(),
                    used,
                    limit,
                    asked: Some(asked),
                    ..obstacle("license", text)
                })
            });
        short.collect()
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

fn shortage(opening: &str, short: &Shortage) -> Obstacle {
    Obstacle {
        name: short.resource.name().into(),
        ..obstacle("resources", format!("{opening}: {}.", short.text))
    }
}
