//! Efficiency figures: those of one attempt from its steps, and their sum over a job's attempts.

use std::collections::{BTreeMap, BTreeSet};

use spulse_proto::{
    ingest::{StepUsage, step_usage::State},
    v1::{Attempt, Efficiency, Step},
};

use crate::model::usage::{self, Part, Run, Total};

/// An attempt of which something is known about what it used.
pub struct Measured {
    /// Without advice.
    efficiency: Efficiency,
    run: Run,
}

impl Measured {
    /// `None` if nothing is known of what it used.
    pub fn new(attempt: &Attempt, parts: &[Part], lists_steps: bool, now_ms: i64) -> Option<Self> {
        let total = (!parts.is_empty()).then(|| Total::of(parts));
        let used = total.as_ref().map(Total::used).unwrap_or_default();
        let consumed = total.as_ref().map(|total| total.consumed);
        let seconds = |us: u64| us as f64 / 1e6;
        // Steps may have been missed or have expired, so the history's time stands if it is the higher.
        let higher = |ms: Option<u64>, stored: Option<f64>| {
            let measured = ms.map(|ms| ms as f64 / 1e3);
            measured.into_iter().chain(stored).reduce(f64::max)
        };
        let cpu_seconds = higher(used.cpu_ms, attempt.used_cpu_seconds);
        let gpu_seconds = higher(used.gpu_ms, attempt.used_gpu_seconds);
        // An imported peak may include the page cache, so what the nodes measured of the whole attempt wins.
        let reporting_nodes = total.as_ref().map_or(0, |total| total.nodes);
        let is_whole = reporting_nodes >= attempt.nodes && usage::have_all_ended(parts);
        let peak_memory_mib = if is_whole && used.peak_memory_mib > Some(0) {
            used.peak_memory_mib
        } else {
            used.peak_memory_mib.max(attempt.peak_memory_mib)
        };
        if cpu_seconds.is_none() && peak_memory_mib.is_none() {
            return None;
        }

        // Without a controller, a running attempt's record is as old as its first step.
        let nodes = usage::node_list(parts);
        let fresh = usage::attempt("", parts, &nodes, 0).filter(|_| attempt.source == "node");
        let (cpus, memory_mib) = fresh.map_or((attempt.cpus, attempt.memory_mib), |fresh| {
            (fresh.cpus, fresh.memory_mib)
        });
        let fullest_node_mib = total
            .as_ref()
            .map(|total| usage::mib(total.node_peak_bytes));
        let mean_node_mib = peak_memory_mib.map(|mib| mib.div_ceil(attempt.nodes.max(1).into()));
        let total = total.unwrap_or_default();
        let run = Run {
            state: attempt.state.clone(),
            cpus,
            nodes: attempt.nodes,
            gpus: attempt.gpus.unwrap_or(0.0),
            memory_mib,
            time_limit_seconds: attempt.time_limit_seconds,
            asked: parts.iter().find_map(|(step, _)| step.asked),
            seconds: covered_seconds(attempt, parts),
            cpu_seconds,
            node_peak_mib: fullest_node_mib.max(mean_node_mib),
            step_tasks: total.tasks,
            gpus_used: gpus_used(attempt, parts, gpu_seconds),
        };
        let efficiency = Efficiency {
            cluster: attempt.cluster.clone(),
            id: attempt.id.clone(),
            start_time: attempt.start_time,
            attempts: 1,
            run_seconds: run.seconds,
            cpu_seconds,
            user_seconds: consumed.map(|consumed| seconds(consumed.user_us)),
            system_seconds: consumed.map(|consumed| seconds(consumed.system_us)),
            cpu_efficiency: share(cpu_seconds, f64::from(cpus) * run.seconds),
            peak_memory_mib,
            mem_efficiency: share(
                peak_memory_mib.map(|mib| mib as f64),
                memory_mib.unwrap_or(0) as f64,
            ),
            read_bytes: consumed.map(|consumed| consumed.read_bytes),
            write_bytes: consumed.map(|consumed| consumed.write_bytes),
            gpu_seconds,
            gpu_efficiency: share(gpu_seconds, run.gpus * run.seconds),
            gpu_memory_mib: total.gpu_memory_bytes.map(usage::mib),
            oom_kills: total.oom_kills,
            lower_bound: total.lower_bound,
            nodes_used: total.nodes,
            suggested_options: String::new(),
            suggested_cpus: None,
            advice: String::new(),
            steps: if lists_steps {
                by_step(parts, now_ms)
            } else {
                Vec::new()
            },
        };
        Some(Measured { efficiency, run })
    }

    /// Its figures, with the advice that this attempt alone would give.
    pub fn alone(&self) -> Efficiency {
        let mut efficiency = self.efficiency.clone();
        advise(&mut efficiency, &[std::slice::from_ref(self)]);
        efficiency
    }
}

fn share(used: Option<f64>, held: f64) -> Option<f64> {
    Some(used? / held).filter(|_| held > 0.0)
}

/// Adds up times and bytes, and takes the highest of each peak. `None` for no attempts.
pub fn sum(attempts: &[&Measured]) -> Option<Efficiency> {
    let (first, last) = (&attempts.first()?.efficiency, &attempts.last()?.efficiency);
    let each = || attempts.iter().map(|attempt| &attempt.efficiency);
    let seconds =
        |figure: fn(&Efficiency) -> Option<f64>| each().filter_map(figure).reduce(|a, b| a + b);
    let bytes = |figure: fn(&Efficiency) -> Option<u64>| {
        each().filter_map(figure).reduce(u64::saturating_add)
    };
    // What was held counts only in the attempts whose use of it is known.
    let efficiency = |used: fn(&Efficiency) -> Option<f64>, held: fn(&Run) -> f64| {
        let known = attempts
            .iter()
            .filter(|attempt| used(&attempt.efficiency).is_some());
        let held_seconds = known.map(|attempt| held(&attempt.run) * attempt.run.seconds);
        share(seconds(used), held_seconds.sum())
    };
    Some(Efficiency {
        cluster: first.cluster.clone(),
        id: first.id.clone(),
        start_time: each().map(|each| each.start_time).min()?,
        attempts: attempts.len() as u32,
        run_seconds: each().map(|each| each.run_seconds).sum(),
        cpu_seconds: seconds(|each| each.cpu_seconds),
        user_seconds: seconds(|each| each.user_seconds),
        system_seconds: seconds(|each| each.system_seconds),
        cpu_efficiency: efficiency(|each| each.cpu_seconds, |run| run.cpus.into()),
        peak_memory_mib: each().filter_map(|each| each.peak_memory_mib).max(),
        mem_efficiency: each()
            .filter_map(|each| each.mem_efficiency)
            .reduce(f64::max),
        read_bytes: bytes(|each| each.read_bytes),
        write_bytes: bytes(|each| each.write_bytes),
        gpu_seconds: seconds(|each| each.gpu_seconds),
        gpu_efficiency: efficiency(|each| each.gpu_seconds, |run| run.gpus),
        gpu_memory_mib: each().filter_map(|each| each.gpu_memory_mib).max(),
        oom_kills: each()
            .map(|each| each.oom_kills)
            .fold(0, u32::saturating_add),
        lower_bound: each().any(|each| each.lower_bound),
        nodes_used: last.nodes_used,
        suggested_options: String::new(),
        suggested_cpus: None,
        advice: String::new(),
        steps: each().flat_map(|each| each.steps.iter().cloned()).collect(),
    })
}

/// Fills in the advice, given the attempts of each of a job's tasks.
pub fn advise(efficiency: &mut Efficiency, tasks: &[&[Measured]]) {
    let runs: Vec<Vec<&Run>> = tasks
        .iter()
        .map(|attempts| attempts.iter().map(|attempt| &attempt.run).collect())
        .collect();
    let suggestion = usage::suggest(&runs);
    efficiency.suggested_options = suggestion.options();
    efficiency.suggested_cpus = suggestion.cpus;
    efficiency.advice = suggestion.sentences();
}

/// The most GPUs that the attempt had a process on at one time. `None` if that can't be told.
fn gpus_used(attempt: &Attempt, parts: &[Part], gpu_seconds: Option<f64>) -> Option<u32> {
    let was_busy = gpu_seconds? > 0.0;
    if parts.is_empty() {
        return (!was_busy).then_some(0);
    }
    let on_gpus = || parts.iter().filter_map(|(step, _)| Some((step, step.gpu?)));
    let reporting_nodes = BTreeSet::from_iter(on_gpus().map(|(step, _)| &step.node));
    if reporting_nodes.len() < attempt.nodes as usize {
        return None;
    }
    // Steps that overlap are taken to be on different devices, which errs towards saying nothing.
    let mut changes = Vec::new();
    for (step, gpu) in on_gpus() {
        changes.push((step.start_ms, i64::from(gpu.devices)));
        changes.push((step.time_ms + 1, -i64::from(gpu.devices)));
    }
    changes.sort_unstable();
    let (mut in_use, mut most) = (0, 0);
    for (_, change) in changes {
        in_use += change;
        most = most.max(in_use);
    }
    u32::try_from(most)
        .ok()
        .filter(|most| *most > 0 || !was_busy)
}

/// A running job's figures are up to a minute old, and so is the run time to compare them with. Its steps report at
/// different times, and the busiest matters most.
fn covered_seconds(attempt: &Attempt, parts: &[Part]) -> f64 {
    let running = parts
        .iter()
        .map(|(step, _)| step)
        .filter(|step| step.state() == State::Running && attempt.end_time == 0);
    let Some(busiest) = running.max_by(|a, b| a.cpu_load.total_cmp(&b.cpu_load)) else {
        return attempt.run_seconds as f64;
    };
    let ends = parts
        .iter()
        .filter(|(step, _)| step.state() != State::Running)
        .map(|(step, _)| step.time_ms);
    let reported =
        (ends.fold(busiest.time_ms, i64::max) - attempt.start_time * 1000).max(0) as f64 / 1e3;
    if attempt.source == "node" {
        reported
    } else {
        reported.min(attempt.run_seconds as f64 + 1.0)
    }
}

fn by_step(parts: &[Part], now_ms: i64) -> Vec<Step> {
    let mut groups = BTreeMap::<_, Vec<Part>>::new();
    parts
        .iter()
        .for_each(|&part| groups.entry(part.0.step_id).or_default().push(part));
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|parts| parts[0].0.start_ms);
    let step = |parts: Vec<Part>| {
        let (first, total, (state, code, signal)) = (
            parts[0].0,
            Total::of(&parts),
            usage::outcome(&parts, now_ms),
        );
        let sum = |figure: fn(&StepUsage) -> u64| {
            parts
                .iter()
                .map(|(step, _)| figure(step))
                .fold(0, u64::saturating_add)
        };
        Step {
            name: StepUsage::step_name(first.step_id),
            state: state.into(),
            nodes: total.nodes,
            tasks: total.tasks,
            start_time: first.start_ms / 1000,
            run_seconds: parts
                .iter()
                .map(|(step, _)| step.time_ms - first.start_ms)
                .max()
                .unwrap_or(0) as f64
                / 1e3,
            cpu_seconds: total.consumed.cpu_us() as f64 / 1e6,
            peak_memory_mib: usage::mib(sum(|step| step.peak_memory_bytes)),
            read_bytes: total.consumed.read_bytes,
            write_bytes: total.consumed.write_bytes,
            exit_code: code.into(),
            exit_signal: signal.into(),
        }
    };
    groups.into_iter().map(step).collect()
}
