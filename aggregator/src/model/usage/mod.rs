//! What a job used, from its steps' reports: which attempt each belongs to, and what they add up to.

mod advice;
mod assign;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use advice::{Run, suggest};
pub use assign::{Span, assign};
use spulse_history::{Attempt, Ending, Source, Used};
use spulse_proto::ingest::{Consumed, StepUsage, step_usage::State};

/// A node reports a running step every minute, so one that is silent for this long has gone.
pub const SILENT_MS: i64 = 200_000;
/// Steps with one id that are further apart than this are of different jobs.
const LONGEST_PAUSE_MS: i64 = 7 * 86_400_000;

/// A step, and the part of it that fell in an attempt. That is all of it, unless the job was resized.
pub type Part<'a> = (&'a StepUsage, f64);

/// What some steps used together.
#[derive(Debug, Default, PartialEq)]
pub struct Total {
    pub consumed: Consumed,
    /// The sum of each node's peak, and the highest of them.
    pub peak_memory_bytes: u64,
    pub node_peak_bytes: u64,
    pub gpu_ms: Option<u64>,
    pub gpu_memory_bytes: Option<u64>,
    pub oom_kills: u32,
    pub lower_bound: bool,
    pub nodes: u32,
    /// Of the widest step.
    pub tasks: u32,
}

/// Splits one job id's steps, oldest first, into attempts by what the steps themselves tell.
pub fn runs<'a>(steps: &[&'a StepUsage]) -> Vec<Vec<Part<'a>>> {
    let (mut runs, mut seen, mut end_ms) = (Vec::<Vec<Part>>::new(), BTreeSet::new(), 0);
    for &step in steps {
        // Only a requeue, or a new job with an old id, starts a step on a node again, or a second batch step.
        let place = assign::place(step);
        let goes_on = |run: &&mut Vec<Part>| {
            run[0].0.uid == step.uid
                && !seen.contains(&place)
                && step.start_ms - end_ms < LONGEST_PAUSE_MS
        };
        match runs.last_mut().filter(goes_on) {
            Some(run) => run.push((step, 1.0)),
            None => {
                // On new nodes, a requeued job's extern steps come just before the batch step that gives it away.
                let is_early = |(other, _): &&Part| {
                    other.step_id == StepUsage::EXTERN && other.time_ms > step.start_ms
                };
                let mut run = runs.last_mut().map_or_else(Vec::new, |last| {
                    let early = last[1..].iter().rev().take_while(is_early).count();
                    last.split_off(last.len() - early)
                });
                seen = run
                    .iter()
                    .map(|(other, _)| (other.step_id, &*other.node))
                    .collect();
                run.push((step, 1.0));
                runs.push(run);
            }
        }
        seen.insert(place);
        end_ms = end_ms.max(step.time_ms);
    }
    runs
}

impl Total {
    pub fn of(parts: &[Part]) -> Self {
        let mut total = Total::default();
        let (mut nodes, mut tasks) = (
            BTreeMap::<&str, (u64, u64)>::new(),
            BTreeMap::<u32, u32>::new(),
        );
        for &(step, share) in parts {
            let part = |whole: u64| (whole as f64 * share).round() as u64;
            let Consumed {
                user_us,
                system_us,
                read_bytes,
                write_bytes,
            } = step.consumed.unwrap_or_default();
            let [user_us, system_us, read_bytes, write_bytes] =
                [user_us, system_us, read_bytes, write_bytes].map(part);
            total.consumed = total.consumed
                + Consumed {
                    user_us,
                    system_us,
                    read_bytes,
                    write_bytes,
                };
            total.gpu_ms = match step.gpu.and_then(|gpu| gpu.busy_ms) {
                Some(busy_ms) => Some(total.gpu_ms.unwrap_or(0).saturating_add(part(busy_ms))),
                None => total.gpu_ms,
            };
            total.oom_kills = total.oom_kills.saturating_add(step.oom_kills);
            total.lower_bound |= step.sampled;
            let (memory, gpu_memory) = nodes.entry(&step.node).or_default();
            *memory = step
                .peak_memory_bytes
                .max(step.job_peak_memory_bytes)
                .max(*memory);
            *gpu_memory = step
                .gpu
                .map_or(0, |gpu| gpu.peak_memory_bytes)
                .max(*gpu_memory);
            if step.step_id != StepUsage::EXTERN {
                let tasks = tasks.entry(step.step_id).or_default();
                *tasks = tasks.saturating_add(step.tasks);
            }
        }
        let gpus = || parts.iter().filter_map(|(step, _)| step.gpu);
        let sum = |figure: fn(&(u64, u64)) -> u64| {
            nodes.values().map(figure).fold(0, u64::saturating_add)
        };
        Total {
            peak_memory_bytes: sum(|node| node.0),
            node_peak_bytes: nodes.values().map(|node| node.0).max().unwrap_or(0),
            // An idle batch step must not make a job look idle whose other steps can't tell.
            gpu_ms: total
                .gpu_ms
                .filter(|_| gpus().all(|gpu| gpu.busy_ms.is_some())),
            gpu_memory_bytes: gpus().next().map(|_| sum(|node| node.1)),
            nodes: nodes.len() as u32,
            tasks: tasks.into_values().max().unwrap_or(0),
            ..total
        }
    }

    pub fn used(&self) -> Used {
        Used {
            cpu_ms: Some(self.consumed.cpu_us() / 1000),
            peak_memory_mib: Some(mib(self.peak_memory_bytes)),
            gpu_ms: self.gpu_ms,
        }
    }
}

pub fn mib(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20)
}

/// How steps stand or ended, as a job state with an exit code and a signal. The batch step speaks for its job, and
/// without one the last step does.
pub fn outcome(parts: &[Part], now_ms: i64) -> (&'static str, u8, u8) {
    let steps = || parts.iter().map(|(step, _)| *step);
    if steps().any(|step| step.state() == State::Running && now_ms - step.time_ms < SILENT_MS) {
        return ("RUNNING", 0, 0);
    }
    let rank = |step: &&StepUsage| {
        (
            step.step_id == StepUsage::BATCH,
            step.step_id != StepUsage::EXTERN,
            step.start_ms,
        )
    };
    let speaker = steps().max_by_key(rank).map(|step| step.step_id);
    let speakers = || steps().filter(|step| Some(step.step_id) == speaker);
    let status = speakers().map(|step| step.exit_status).max().unwrap_or(0);
    let (code, signal) = ((status >> 8) as u8, status as u8 & 0x7f);
    let state = match signal {
        _ if speakers().any(|step| step.state() != State::Ended) => "LOST",
        _ if speakers().any(|step| step.oom_kills > 0) => "OUT_OF_MEMORY",
        9 | 15 => "CANCELLED",
        _ if status == 0 => "COMPLETED",
        _ => "FAILED",
    };
    (state, code, signal)
}

/// Whether each step has given its last report. One that was lost or still runs has used more than it told.
pub fn have_all_ended(parts: &[Part]) -> bool {
    parts.iter().all(|(step, _)| step.state() == State::Ended)
}

/// The nodes on which steps ran, joined by commas.
pub fn node_list(parts: &[Part]) -> String {
    Vec::from_iter(BTreeSet::from_iter(
        parts.iter().map(|(step, _)| &*step.node),
    ))
    .join(",")
}

/// An attempt as its steps alone describe it: from the first one's start to the last one's end, on the nodes they ran on.
pub fn attempt<'a>(
    cluster: &'a str,
    parts: &[Part<'a>],
    node_list: &'a str,
    now_ms: i64,
) -> Option<Attempt<'a>> {
    let steps = || parts.iter().map(|(step, _)| *step);
    let (first, (state, exit_code, signal)) = (
        steps().min_by_key(|step| step.start_ms)?,
        outcome(parts, now_ms),
    );
    let task = steps().find_map(|step| Some((step.array_job_id, step.array_task_id?)));
    // The batch step comes last, since it knows the CPUs exactly.
    let by_trust = steps().chain(steps().filter(|step| step.step_id == StepUsage::BATCH));
    let held: BTreeMap<_, _> = by_trust.map(|step| (&step.node, step)).collect();
    let memory_mib = held
        .values()
        .map(|step| step.job_memory_mib)
        .fold(0, u64::saturating_add);
    let mut attempt = Attempt {
        cluster,
        job_id: task.map_or(first.job_id, |(array, _)| array).into(),
        array_index: task.map(|(_, index)| index),
        raw_id: task.map(|_| first.job_id),
        start_time: Some(first.start_ms / 1000),
        end_time: steps().map(|step| step.time_ms).max()? / 1000,
        ending: match state {
            "RUNNING" => Ending::Open,
            "LOST" => Ending::Lost,
            _ => Ending::Recorded,
        },
        state,
        exit_code: exit_code.into(),
        signal,
        cpus: held
            .values()
            .map(|step| step.job_cpus)
            .fold(0, u32::saturating_add),
        nodes: held.len() as u32,
        memory_mib: Some(memory_mib).filter(|mib| *mib > 0),
        used: Total::of(parts).used(),
        user: &first.user,
        uid: Some(first.uid),
        node_list,
        source: Source::Node,
        ..Attempt::default()
    };
    if !have_all_ended(parts) {
        attempt.mark_as_measured_in_part();
    }
    Some(attempt)
}
