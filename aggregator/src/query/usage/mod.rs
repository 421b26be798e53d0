//! What jobs really use: one job's efficiency, and the load of all that are running.

mod load;

use std::collections::BTreeMap;

pub use load::Load;
use spulse_proto::{
    ingest::{StepUsage, step_usage::State},
    v1::{
        Attempt, Efficiency, EfficiencyRequest, EfficiencyResponse, ListAttemptsRequest, Selection,
        Step,
    },
};
use tonic::Status;

use super::{Query, Result, Viewer, internal};
use crate::model::{
    now_ms,
    usage::{self, Held, Part, Total},
};

impl Query {
    pub fn efficiency(
        &self,
        viewer: &Viewer,
        request: EfficiencyRequest,
    ) -> Result<EfficiencyResponse> {
        if request.id.is_empty() {
            return Err(Status::invalid_argument("give a job's id, as in id=12"));
        }
        let filter = spulse_history::Filter::of("cluster", request.clusters);
        let r#where = if filter.values.is_empty() {
            Vec::new()
        } else {
            vec![filter.to_string()]
        };
        let selection = Some(Selection {
            r#where,
            ..Selection::default()
        });
        // Steps are shown only through attempts, which the viewer's rights have been applied to.
        let request = ListAttemptsRequest {
            selection,
            job: request.id,
            page_size: u32::MAX,
            ..Default::default()
        };
        let mut jobs = BTreeMap::<_, Vec<_>>::new();
        for attempt in self
            .attempts(viewer, request)?
            .attempts
            .into_iter()
            .filter(|attempt| attempt.start_time > 0)
        {
            jobs.entry((attempt.cluster.clone(), attempt.id.clone(), attempt.raw_id))
                .or_default()
                .push(attempt);
        }

        let (now_ms, mut answers) = (now_ms(), Vec::new());
        for ((cluster, _, number), attempts) in &jobs {
            let number = number.and_then(|number| number.try_into().ok());
            let steps = number
                .map(|id| self.store.steps(cluster, id))
                .transpose()
                .map_err(internal)?
                .unwrap_or_default();
            let span = |attempt: &Attempt| {
                (
                    attempt.start_time,
                    if attempt.end_time > 0 {
                        attempt.end_time
                    } else {
                        now_ms / 1000
                    },
                )
            };
            let (parts, _) = usage::assign(&steps, &attempts.iter().map(span).collect::<Vec<_>>());
            for (attempt, parts) in attempts.iter().zip(&parts) {
                let steps = if jobs.len() == 1 {
                    by_step(parts, now_ms)
                } else {
                    Vec::new()
                };
                answers.extend(efficiency(attempt, parts).map(|efficiency| Efficiency {
                    steps,
                    ..efficiency
                }));
            }
        }
        answers.sort_by_key(|answer| answer.start_time);
        Ok(EfficiencyResponse { attempts: answers })
    }
}

/// `None` if nothing is known of what it used.
fn efficiency(attempt: &Attempt, parts: &[Part]) -> Option<Efficiency> {
    let total = (!parts.is_empty()).then(|| Total::of(parts));
    let (used, consumed) = (
        total.as_ref().map(Total::used).unwrap_or_default(),
        total.as_ref().map(|total| total.consumed),
    );
    let seconds = |us: u64| us as f64 / 1e6;
    // As in reports, the higher of the nodes' figure and an import's stands.
    let higher = |ms: Option<u64>, stored: Option<f64>| {
        ms.map(|ms| ms as f64 / 1e3)
            .into_iter()
            .chain(stored)
            .reduce(f64::max)
    };
    let (cpu_seconds, gpu_seconds) = (
        higher(used.cpu_ms, attempt.used_cpu_seconds),
        higher(used.gpu_ms, attempt.used_gpu_seconds),
    );
    let peak_memory_mib = used.peak_memory_mib.max(attempt.peak_memory_mib);
    cpu_seconds.or(peak_memory_mib.map(|_| 0.0))?;

    // Without a controller, a running attempt's record is as old as its first step.
    let nodes = usage::node_list(parts);
    let fresh = usage::attempt("", parts, &nodes, 0).filter(|_| attempt.source == "node");
    let (cpus, memory_mib) = fresh.map_or((attempt.cpus, attempt.memory_mib), |fresh| {
        (fresh.cpus, fresh.memory_mib)
    });
    let run_seconds = covered_seconds(attempt, parts);
    let share = |used: Option<f64>, held: f64| Some(used? / held).filter(|_| held > 0.0);
    let held = Held {
        state: &attempt.state,
        cpus,
        nodes: attempt.nodes,
        memory_mib,
        time_limit_seconds: attempt.time_limit_seconds,
        run_seconds,
    };
    let node_peak_mib = total
        .as_ref()
        .map(|total| usage::mib(total.node_peak_bytes));
    let node_peak_mib =
        node_peak_mib.max(peak_memory_mib.map(|mib| mib.div_ceil(attempt.nodes.max(1).into())));
    let total = total.unwrap_or_default();
    let suggestion = held.suggest(cpu_seconds, node_peak_mib, total.tasks);
    Some(Efficiency {
        cluster: attempt.cluster.clone(),
        id: attempt.id.clone(),
        start_time: attempt.start_time,
        run_seconds,
        cpu_seconds,
        user_seconds: consumed.map(|consumed| seconds(consumed.user_us)),
        system_seconds: consumed.map(|consumed| seconds(consumed.system_us)),
        cpu_efficiency: share(cpu_seconds, f64::from(cpus) * run_seconds),
        peak_memory_mib,
        mem_efficiency: share(
            peak_memory_mib.map(|mib| mib as f64),
            memory_mib.unwrap_or(0) as f64,
        ),
        read_bytes: consumed.map(|consumed| consumed.read_bytes),
        write_bytes: consumed.map(|consumed| consumed.write_bytes),
        gpu_seconds,
        gpu_efficiency: share(gpu_seconds, attempt.gpus.unwrap_or(0.0) * run_seconds),
        gpu_memory_mib: total.gpu_memory_bytes.map(usage::mib),
        oom_kills: total.oom_kills,
        lower_bound: total.lower_bound,
        nodes_used: total.nodes,
        suggested_options: suggestion.options(),
        suggested_cpus: suggestion.cpus,
        steps: Vec::new(),
    })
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
