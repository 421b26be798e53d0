//! The scheduler settings that a period's figures point at.

use spulse_proto::{
    ingest::ClusterRow,
    v1::{Advice, LoopAnalysis, SchedulerAnalysis},
};

/// Less than this many cycles or starts is chance.
const ENOUGH: u64 = 10;
/// The share of cycles that one cause must cut short to be worth a word.
const OFTEN: f64 = 0.2;
/// RPCs a second from one user.
const FLOOD: f64 = 10.0;

/// What cuts cycles short, the setting to change, and how.
pub(super) const EXITS: [(&str, &str, &str); 9] = [
    (
        "bf_max_job_test",
        "bf_max_job_test",
        "Raise it, or set bf_max_job_user so that one user's jobs do not use it up.",
    ),
    (
        "bf_max_job_start",
        "bf_max_job_start",
        "Raise it, or set it to 0 for no limit.",
    ),
    (
        "bf_max_time",
        "bf_max_time",
        "Raise it, or make cycles cheaper with a larger bf_resolution.",
    ),
    (
        "bf_node_space_size",
        "bf_node_space_size",
        "Raise it, or raise bf_resolution so that fewer slots are needed.",
    ),
    (
        "state_changed",
        "bf_continue",
        "With bf_continue, a cycle goes on after it has yielded its locks.",
    ),
    (
        "max_rpc_cnt",
        "max_rpc_cnt",
        "Find who sends the RPCs before raising it.",
    ),
    (
        "default_queue_depth",
        "default_queue_depth",
        "Raise it if jobs deep in the queue wait while nodes are idle.",
    ),
    (
        "max_sched_time",
        "max_sched_time",
        "Lower partition_job_depth, or raise max_sched_time, at most to half of MessageTimeout.",
    ),
    (
        "sched_max_job_start",
        "sched_max_job_start",
        "Raise it, or set it to 0 for no limit.",
    ),
];

/// `seconds` of the period were watched.
pub fn advise(analysis: &SchedulerAnalysis, settings: &ClusterRow, seconds: f64) -> Vec<Advice> {
    let mut advice = Vec::new();
    let mut add = |setting: &str, text: String| {
        advice.push(Advice {
            setting: setting.into(),
            text,
        })
    };
    let options = || {
        settings
            .scheduler_parameters
            .split(',')
            .map(|item| item.split_once('=').unwrap_or((item, "")))
    };
    let option = |name: &str| {
        options()
            .find(|(own, _)| own.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    };
    let number = |name, default| {
        option(name)
            .and_then(|value| value.parse::<f64>().ok())
            .unwrap_or(default)
    };

    if settings.scheduler_type.ends_with("builtin") {
        add(
            "SchedulerType",
            "Backfill is off, so no job starts before a wider one ahead of it. Set sched/backfill."
                .into(),
        );
    }
    for (name, cycles) in [("backfill", &analysis.backfill), ("main", &analysis.main)] {
        let Some(cycles) = cycles.as_ref().filter(|cycles| cycles.cycles >= ENOUGH) else {
            continue;
        };
        for (exit, setting, remedy) in EXITS {
            let share = cycles
                .exits
                .get(exit)
                .map_or(0.0, |count| *count as f64 / cycles.cycles as f64);
            // The main loop's quick cycles are meant to stop at default_queue_depth; only the full ones must not.
            if share
                >= if exit == "default_queue_depth" {
                    0.99
                } else {
                    OFTEN
                }
            {
                add(
                    setting,
                    format!(
                        "{exit} cut {:.0}% of {name} cycles short. {remedy}",
                        share * 100.0
                    ),
                );
            }
        }
    }
    // Before 23.11 Slurm does not count why cycles end, but a cycle's depth and length hint at it.
    if let Some(LoopAnalysis {
        cycles: ENOUGH..,
        complete_share: None,
        mean_seconds: Some(time),
        mean_depth: Some(depth),
        mean_queue_length: Some(length),
        ..
    }) = analysis.backfill
        && depth < 0.9 * length
    {
        let found = format!("Backfill looks at {depth:.0} of {length:.0} jobs on average.");
        let (tests, longest) = (
            number("bf_max_job_test", 500.0),
            number("bf_max_time", number("bf_interval", 30.0)),
        );
        if depth >= 0.9 * tests {
            add(
                "bf_max_job_test",
                format!("{found} It stops after trying {tests}. {}", EXITS[0].2),
            );
        } else if time >= 0.8 * longest {
            add(
                "bf_max_time",
                format!("{found} It stops after {longest} s. {}", EXITS[2].2),
            );
        } else if option("bf_continue").is_none() {
            add(
                "bf_continue",
                format!(
                    "{found} It may be starting over whenever a job or node changes. {}",
                    EXITS[4].2
                ),
            );
        }
    }

    let starts = [&analysis.backfilled, &analysis.others]
        .into_iter()
        .flatten()
        .map(|jobs| jobs.starts)
        .sum::<u64>();
    if let Some(accuracy) = analysis
        .walltime_accuracy
        .filter(|accuracy| *accuracy < 0.25 && starts >= ENOUGH)
    {
        let found = format!(
            "Jobs run for {:.0}% of their time limits, and backfill plans by the limits.",
            accuracy * 100.0
        );
        add(
            "DefaultTime",
            format!("{found} Give partitions a short DefaultTime, and ask for closer limits."),
        );
    }
    if let Some(top) = analysis
        .rpcs_by_user
        .iter()
        .find(|user| user.name != "root" && user.name != "slurm")
        && seconds >= 60.0
        && top.calls as f64 / seconds >= FLOOD
    {
        let found = format!(
            "{} sends {:.0} RPCs a second.",
            top.name,
            top.calls as f64 / seconds
        );
        let remedy = "`spulse jobs` answers with no work in slurmctld; from Slurm 23.02, rl_enable in SlurmctldParameters limits each user.";
        add("rl_enable", format!("{found} {remedy}"));
    }
    advice
}
