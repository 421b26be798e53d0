//! Every measure: its name, its meaning, and the totals that it is worked out from.

use super::dimension::unknown;
use crate::{
    Condition, Result,
    columns::{Col, Fold, Quantity, Quantity::*, Summary},
};

/// What places an attempt in a period.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Event {
    Submit,
    Start,
    End,
    /// Its run, split by overlap.
    Usage,
    /// The part of its run for which its cluster's capacity is known.
    KnownUsage,
    /// The part of that in which the cluster was observed.
    ObservedUsage,
}

/// A total that a scan keeps for each group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tally {
    Sum(Event, Quantity),
    Least(Event, Quantity),
    Most(Event, Quantity),
    /// All values, for percentiles.
    Spread(Event, Quantity),
    Cost,
    /// The CPU time that [`Self::Cost`] leaves out, wholly or in part.
    Unpriced,
    /// The values of that dimension which have usage.
    Active(&'static str),
    /// When each value of that dimension first had usage.
    First(&'static str),
    /// Which rows of the current block count.
    Rows(Event, Quantity),
}

impl Tally {
    /// The id of the total in a block's summary that has what it needs, if there is one.
    pub fn in_summary(self) -> Option<u8> {
        let fold = match self {
            Self::Sum(..) | Self::Active(_) => Fold::Sum,
            Self::Least(..) | Self::First(_) => Fold::Least,
            Self::Most(..) => Fold::Most,
            Self::Spread(..) | Self::Cost | Self::Unpriced | Self::Rows(..) => return None,
        };
        Summary::total_id(fold, self.input().1)
    }

    pub fn needs_prices(self) -> bool {
        matches!(self, Self::Cost | Self::Unpriced)
    }

    pub fn input(self) -> (Event, Quantity) {
        match self {
            Self::Sum(e, q)
            | Self::Least(e, q)
            | Self::Most(e, q)
            | Self::Spread(e, q)
            | Self::Rows(e, q) => (e, q),
            Self::Cost | Self::Unpriced | Self::Active(_) => (Event::Usage, Wall),
            Self::First(_) => (Event::Start, StartTime),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Formula {
    /// Divided by the number; 0 if nothing counted.
    Total(Tally, f64),
    /// The same for usage that not every source records: null if there was usage and none of it did.
    Recorded(Tally, f64),
    /// Null if nothing counted.
    Value(Tally, f64),
    Ratio(Tally, Tally),
    Percentile(Tally, u64),
    /// `true` is for GPUs.
    Utilization(bool),
    InstalledUtilization,
    Availability(bool),
    Hours(Condition),
    IdleHours,
}

pub(crate) const WALL: Tally = usage(Wall);

pub(crate) const fn held(event: Event, gpus: bool) -> Tally {
    Tally::Sum(event, if gpus { MilliGpus } else { Cpus })
}

impl Formula {
    pub fn tallies(self) -> Vec<Tally> {
        match self {
            Self::Total(tally, _) | Self::Value(tally, _) | Self::Percentile(tally, _) => {
                vec![tally]
            }
            Self::Recorded(tally, _) => vec![tally, WALL],
            Self::Ratio(part, whole) => vec![part, whole],
            Self::Utilization(false) | Self::IdleHours => vec![held(Event::ObservedUsage, false)],
            Self::Utilization(true) => {
                vec![
                    held(Event::ObservedUsage, true),
                    held(Event::ObservedUsage, false),
                ]
            }
            Self::InstalledUtilization => vec![held(Event::KnownUsage, false)],
            Self::Hours(Condition::Unobserved) => {
                vec![
                    held(Event::KnownUsage, false),
                    held(Event::ObservedUsage, false),
                ]
            }
            Self::Availability(_) | Self::Hours(_) => Vec::new(),
        }
    }

    pub fn needs_capacity(self) -> bool {
        !matches!(
            self,
            Self::Total(..)
                | Self::Recorded(..)
                | Self::Value(..)
                | Self::Ratio(..)
                | Self::Percentile(..)
        )
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Measure {
    pub name: &'static str,
    /// `count`, `hours`, `seconds`, `share` (where 1 is all), `number` or `money`.
    pub unit: &'static str,
    pub about: &'static str,
    pub(crate) formula: Formula,
}

impl Measure {
    /// Fails with the nearest valid name.
    pub fn named(name: &str) -> Result<&'static Self> {
        let names = MEASURES.iter().map(|measure| measure.name);
        MEASURES
            .iter()
            .find(|measure| measure.name == name)
            .ok_or_else(|| unknown("measure", name, names))
    }
}

const fn usage(quantity: Quantity) -> Tally {
    Tally::Sum(Event::Usage, quantity)
}

const fn at_start(quantity: Quantity) -> Tally {
    Tally::Sum(Event::Start, quantity)
}

const fn at_end(quantity: Quantity) -> Tally {
    Tally::Sum(Event::End, quantity)
}

const fn percentile(quantity: Quantity, rank: u64) -> Formula {
    Formula::Percentile(Tally::Spread(Event::Start, quantity), rank)
}

const fn waited_for(col: Col) -> Formula {
    Formula::Ratio(
        at_start(WaitedFor(col, true)),
        at_start(WaitedFor(Col::WaitHeld, false)),
    )
}

const fn m(
    name: &'static str,
    unit: &'static str,
    about: &'static str,
    formula: Formula,
) -> Measure {
    Measure {
        name,
        unit,
        about,
        formula,
    }
}

const HOUR: f64 = 3600.0;

#[rustfmt::skip]
pub static MEASURES: &[Measure] = {
    use Condition::*;
    use Event::{End, Start, Submit};
    use Formula::*;
    use Tally::{Active, Cost, First, Least, Most, Sum, Unpriced};
    &[
        m("jobs_submitted", "count", "Jobs submitted", Total(Sum(Submit, Submitted), 1.0)),
        m("jobs_started", "count", "Jobs started", Total(at_start(Started), 1.0)),
        m("jobs_ended", "count", "Jobs ended", Total(at_end(Ended), 1.0)),
        m("attempts", "count", "Runs, counting each requeue", Total(at_start(Attempts), 1.0)),
        m("success_rate", "share", "Success rate", Ratio(at_end(Succeeded(true)), at_end(Succeeded(false)))),
        m("cpu_hours", "hours", "CPU-hours", Total(usage(Cpus), HOUR)),
        m("gpu_hours", "hours", "GPU-hours", Recorded(usage(MilliGpus), 1000.0 * HOUR)),
        m("node_hours", "hours", "Node-hours", Recorded(usage(Nodes), HOUR)),
        m("mem_gb_hours", "hours", "Memory, GiB-hours", Recorded(usage(MemoryMib), 1024.0 * HOUR)),
        m("wall_hours", "hours", "Hours of run time", Total(WALL, HOUR)),
        m("wait_hours", "hours", "Hours waited", Value(at_start(Wait(true)), HOUR)),
        m("wait_mean", "seconds", "Mean wait", Ratio(at_start(Wait(true)), at_start(Wait(false)))),
        m("wait_max", "seconds", "Longest wait", Value(Most(Start, Wait(true)), 1.0)),
        m("wait_p50", "seconds", "Median wait", percentile(Wait(true), 50)),
        m("wait_p90", "seconds", "Wait, 90th percentile", percentile(Wait(true), 90)),
        m("wait_p95", "seconds", "Wait, 95th percentile", percentile(Wait(true), 95)),
        m("wait_p99", "seconds", "Wait, 99th percentile", percentile(Wait(true), 99)),
        m("eligible_wait_mean", "seconds", "Mean wait once eligible",
            Ratio(at_start(EligibleWait(true)), at_start(EligibleWait(false)))),
        m("eligible_wait_max", "seconds", "Longest wait once eligible", Value(Most(Start, EligibleWait(true)), 1.0)),
        m("eligible_wait_p50", "seconds", "Median wait once eligible", percentile(EligibleWait(true), 50)),
        m("eligible_wait_p90", "seconds", "Wait once eligible, 90th percentile", percentile(EligibleWait(true), 90)),
        m("eligible_wait_p95", "seconds", "Wait once eligible, 95th percentile", percentile(EligibleWait(true), 95)),
        m("eligible_wait_p99", "seconds", "Wait once eligible, 99th percentile", percentile(EligibleWait(true), 99)),
        m("wait_held_mean", "seconds", "Mean time held", waited_for(Col::WaitHeld)),
        m("wait_dependency_mean", "seconds", "Mean wait for other jobs", waited_for(Col::WaitDependency)),
        m("wait_limit_mean", "seconds", "Mean wait on a limit", waited_for(Col::WaitLimit)),
        m("wait_priority_mean", "seconds", "Mean wait behind higher priority", waited_for(Col::WaitPriority)),
        m("wait_resources_mean", "seconds", "Mean wait for resources", waited_for(Col::WaitResources)),
        m("runtime_min", "seconds", "Shortest run", Value(Least(End, Runtime(true)), 1.0)),
        m("runtime_mean", "seconds", "Mean run", Ratio(at_end(Runtime(true)), at_end(Runtime(false)))),
        m("runtime_max", "seconds", "Longest run", Value(Most(End, Runtime(true)), 1.0)),
        m("cpus_mean", "number", "Mean CPUs per job", Ratio(at_end(EndedCpus), at_end(Runtime(false)))),
        m("cpus_max", "count", "Most CPUs in a job", Value(Most(End, EndedCpus), 1.0)),
        m("expansion_factor", "number", "Expansion factor", Ratio(usage(Expansion(true)), usage(Expansion(false)))),
        m("active_users", "count", "Active users", Value(Active("user"), 1.0)),
        m("active_accounts", "count", "Active accounts", Value(Active("account"), 1.0)),
        m("new_users", "count", "New users", Value(First("user"), 1.0)),
        m("new_accounts", "count", "New accounts", Value(First("account"), 1.0)),
        m("new_projects", "count", "New projects", Value(First("project"), 1.0)),
        m("utilization", "share", "Utilization of available CPUs", Utilization(false)),
        m("utilization_installed", "share", "Utilization of installed CPUs", InstalledUtilization),
        m("availability", "share", "Availability outside maintenance", Availability(false)),
        m("capacity_hours", "hours", "CPU-hours installed", Hours(Installed)),
        m("idle_hours", "hours", "CPU-hours idle", IdleHours),
        m("planned_hours", "hours", "CPU-hours held for waiting jobs", Hours(Planned)),
        m("reserved_idle_hours", "hours", "CPU-hours idle in reservations", Hours(ReservedIdle)),
        m("down_hours", "hours", "CPU-hours down or drained", Hours(Down)),
        m("maintenance_hours", "hours", "CPU-hours in maintenance", Hours(Maintenance)),
        m("powered_down_hours", "hours", "CPU-hours powered down", Hours(PoweredDown)),
        m("unobserved_hours", "hours", "CPU-hours unobserved", Hours(Unobserved)),
        m("gpu_utilization", "share", "Utilization of available GPUs", Utilization(true)),
        m("gpu_availability", "share", "GPU availability", Availability(true)),
        m("cpu_efficiency", "share", "CPU efficiency", Ratio(usage(CpuUse(true)), usage(CpuUse(false)))),
        m("mem_efficiency", "share", "Memory efficiency", Ratio(usage(MemoryUse(true)), usage(MemoryUse(false)))),
        m("gpu_efficiency", "share", "GPU efficiency", Ratio(usage(GpuUse(true)), usage(GpuUse(false)))),
        m("used_cpu_hours", "hours", "CPU-hours used", Value(usage(CpuUse(true)), HOUR)),
        m("wasted_cpu_hours", "hours", "CPU-hours held but not used", Value(usage(WastedCpus), HOUR)),
        m("walltime_accuracy", "share", "Run time over time limit", Ratio(at_end(Limited(true)), at_end(Limited(false)))),
        m("backfill_share", "share", "Starts by backfill", Ratio(at_start(Backfilled(true)), at_start(Backfilled(false)))),
        m("backfill_cpu_share", "share", "CPU-hours by backfill",
            Ratio(usage(BackfilledCpus(true)), usage(BackfilledCpus(false)))),
        m("billing_hours", "hours", "Billing hours", Recorded(usage(Billing), HOUR)),
        m("cost", "money", "Cost", Value(Cost, HOUR)),
        m("unpriced_cpu_hours", "hours", "CPU-hours left out of the cost", Total(Unpriced, HOUR)),
    ]
};
