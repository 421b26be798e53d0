//! What to ask for next time.
//!
//! The advice must suit every run of the job: each attempt, and each task of an array. It is worded in the options that
//! the job used, and names an option only to change it. What no option can safely say is said in a sentence.

#[cfg(test)]
mod tests;

use spulse_proto::ingest::Asked;

use crate::model::words::count;

/// Room for the next run to differ.
const MARGIN: f64 = 1.25;
/// A mean load over a shorter run is mostly its start-up.
const SHORTEST_FOR_LOAD: f64 = 5.0;
/// Slurm gives out whole cores, so a job may hold this many times the CPUs that it asked for.
const THREADS_PER_CORE: u32 = 2;

/// What one attempt held and used, and how it ended.
#[derive(Clone, Debug, Default)]
pub struct Run {
    pub state: String,
    pub cpus: u32,
    pub nodes: u32,
    pub gpus: f64,
    pub memory_mib: Option<u64>,
    pub time_limit_seconds: Option<u32>,
    /// Known only from a batch step.
    pub asked: Option<Asked>,
    pub seconds: f64,
    pub cpu_seconds: Option<f64>,
    pub node_peak_mib: Option<u64>,
    /// The tasks of its widest step; 0 if unknown.
    pub step_tasks: u32,
    /// The most that it used at one time.
    pub gpus_used: Option<u32>,
}

/// Each part is absent if the request was about right.
#[derive(Debug, Default, PartialEq)]
pub struct Suggestion {
    /// For the whole job.
    pub cpus: Option<u32>,
    tasks: Option<u32>,
    cpus_per_task: Option<u32>,
    memory_per_node_mib: Option<u64>,
    memory_per_cpu_mib: Option<u64>,
    minutes: Option<u64>,
    /// How many GPUs it used, and how many it held.
    gpus: Option<(u32, u32)>,
}

/// `tasks` has the runs of each task of an array, oldest first. Any other job is one task.
pub fn suggest(tasks: &[Vec<&Run>]) -> Suggestion {
    let mut suggestion = Suggestion::default();
    let runs = tasks.concat();
    let Some(&request) = runs.last() else {
        return suggestion;
    };
    let ended_as = |state: &str| {
        let mut last_runs = tasks.iter().filter_map(|runs| runs.last());
        last_runs.any(|run| run.state == state)
    };

    // A run that was cut short says only what it lacked.
    let (lacked_memory, lacked_time) = (ended_as("OUT_OF_MEMORY"), ended_as("TIMEOUT"));
    if lacked_memory && let Some(held) = request.memory_per_node_mib() {
        suggestion.set_memory(request, held * 2);
    }
    if lacked_time {
        suggestion.minutes = request.limit_minutes().map(|limit| limit.max(1) * 2);
        suggestion.gpus = unused_gpus(request, &runs);
    }
    if lacked_memory || lacked_time || !ended_as("COMPLETED") {
        return suggestion;
    }

    suggestion.trim_cpus(request, &runs);
    suggestion.fit_memory(request, &runs);
    suggestion.minutes = fitting_minutes(request, tasks);
    suggestion.gpus = unused_gpus(request, &runs);
    suggestion
}

impl Run {
    fn memory_per_node_mib(&self) -> Option<u64> {
        Some(self.memory_mib? / u64::from(self.nodes.max(1)))
    }

    fn limit_minutes(&self) -> Option<u64> {
        Some(u64::from(self.time_limit_seconds?) / 60)
    }

    /// The tasks and the CPUs per task that it asked for, if they are known and agree with what it held.
    fn shape(&self) -> Option<(u32, u32)> {
        let asked = self.asked?;
        let tasks = if asked.tasks > 0 {
            asked.tasks
        } else {
            self.nodes.max(1)
        };
        let cpus_per_task = asked.cpus_per_task.max(1);
        (tasks.checked_mul(cpus_per_task)? <= self.cpus).then_some((tasks, cpus_per_task))
    }

    fn asked_memory_per_cpu_mib(&self) -> Option<u64> {
        Some(self.asked?.memory_per_cpu_mib).filter(|mib| *mib > 0)
    }
}

impl Suggestion {
    /// Takes CPUs from each task first. Tasks go only when each is down to one CPU, and no step ran that many.
    fn trim_cpus(&mut self, request: &Run, runs: &[&Run]) {
        let long_runs = runs.iter().filter(|run| run.seconds >= SHORTEST_FOR_LOAD);
        let loads: Option<Vec<f64>> = long_runs
            .map(|run| Some(run.cpu_seconds? / run.seconds))
            .collect();
        let Some(load) = loads.into_iter().flatten().reduce(f64::max) else {
            return;
        };
        // One busy CPU measures a little over or under 1.
        let busy = ((load - 0.1).ceil() as u32).max(1);
        let step_tasks = runs.iter().map(|run| run.step_tasks);
        let least_tasks = step_tasks.fold(request.nodes.max(1), u32::max);
        let saves_enough = |cpus: u32, of: u32| f64::from(cpus) * MARGIN < of.into();

        let Some((tasks, cpus_per_task)) = request.shape() else {
            let cpus = busy.div_ceil(least_tasks).saturating_mul(least_tasks);
            self.cpus = Some(cpus).filter(|&cpus| saves_enough(cpus, request.cpus));
            return;
        };
        let new_per_task = busy.div_ceil(tasks);
        let new_tasks = if new_per_task == 1 {
            busy.max(least_tasks).min(tasks)
        } else {
            tasks
        };
        let cpus = new_tasks.saturating_mul(new_per_task);
        if saves_enough(cpus, tasks * cpus_per_task) {
            self.cpus = Some(cpus);
            self.tasks = Some(new_tasks).filter(|&new| new != tasks);
            self.cpus_per_task = Some(new_per_task).filter(|&new| new != cpus_per_task);
        } else if cpus.saturating_mul(THREADS_PER_CORE) < request.cpus {
            // It got its CPUs in some other way, such as --exclusive.
            self.cpus = Some(cpus);
        }
    }

    fn fit_memory(&mut self, request: &Run, runs: &[&Run]) {
        let peaks: Option<Vec<u64>> = runs.iter().map(|run| run.node_peak_mib).collect();
        let Some(peak) = peaks.into_iter().flatten().max() else {
            return;
        };
        let wanted = with_margin(peak);
        let is_off = request
            .memory_per_node_mib()
            .is_none_or(|held| is_off(peak, round_memory(wanted), held));
        // With fewer CPUs the job would get less memory, perhaps too little.
        let shrinks = self.cpus.is_some() && request.asked_memory_per_cpu_mib().is_some();
        if is_off || shrinks {
            self.set_memory(request, wanted);
        }
    }

    /// sbatch refuses `--mem` beside `--mem-per-cpu`, so the advice keeps to the one that the job had.
    fn set_memory(&mut self, request: &Run, per_node_mib: u64) {
        if let Some(asked) = request.asked_memory_per_cpu_mib() {
            let cpus_per_node = self.cpus.unwrap_or(request.cpus) / request.nodes.max(1);
            let per_cpu = round_memory(per_node_mib.div_ceil(cpus_per_node.max(1).into()));
            self.memory_per_cpu_mib = Some(per_cpu).filter(|&mib| mib != asked);
        } else {
            let held = request.memory_per_node_mib();
            self.memory_per_node_mib =
                Some(round_memory(per_node_mib)).filter(|&mib| Some(mib) != held);
        }
    }

    /// As options of sbatch.
    pub fn options(&self) -> String {
        let size = |mib: u64| {
            if mib.is_multiple_of(1024) {
                format!("{}G", mib / 1024)
            } else {
                format!("{mib}M")
            }
        };
        let options = [
            self.tasks.map(|tasks| format!("--ntasks={tasks}")),
            self.cpus_per_task
                .map(|cpus| format!("--cpus-per-task={cpus}")),
            self.memory_per_node_mib
                .map(|mib| format!("--mem={}", size(mib))),
            self.memory_per_cpu_mib
                .map(|mib| format!("--mem-per-cpu={}", size(mib))),
            self.minutes
                .map(|minutes| format!("--time={}:{:02}:00", minutes / 60, minutes % 60)),
        ];
        Vec::from_iter(options.into_iter().flatten()).join(" ")
    }

    /// What the options do not say.
    pub fn sentences(&self) -> String {
        let has_cpu_option = self.tasks.is_some() || self.cpus_per_task.is_some();
        let cpus = self
            .cpus
            .filter(|_| !has_cpu_option)
            .map(|cpus| format!("{} would do.", count(cpus, "CPU")));
        let gpus = self.gpus.map(|gpus| match gpus {
            (0, 1) => "It did not use its GPU: ask for none, or check that the program finds it.".into(),
            (0, held) => format!("It used none of its {held} GPUs: ask for none, or check that the program finds them."),
            (used, held) => format!("It used only {used} of its {held} GPUs."),
        });
        Vec::from_iter(cpus.into_iter().chain(gpus)).join(" ")
    }
}

/// A requeued task may have gone on from a checkpoint, so it needs the time of all of its runs. That sum says
/// nothing against a limit that each run kept to.
fn fitting_minutes(request: &Run, tasks: &[Vec<&Run>]) -> Option<u64> {
    let to_minutes = |seconds: f64| (seconds / 60.0).ceil() as u64;
    let of_task = |runs: &Vec<&Run>| to_minutes(runs.iter().map(|run| run.seconds).sum());
    let longest_task = tasks.iter().map(of_task).max()?;
    let longest_run = tasks
        .iter()
        .flatten()
        .map(|run| to_minutes(run.seconds))
        .max()?;
    let minutes = with_margin(longest_task).max(1).next_multiple_of(5);
    let limit = request.limit_minutes();
    limit
        .is_none_or(|limit| is_off(longest_run, minutes, limit))
        .then_some(minutes)
}

/// The GPUs used and the GPUs held, if every run left some unused.
fn unused_gpus(request: &Run, runs: &[&Run]) -> Option<(u32, u32)> {
    let long_runs = runs.iter().filter(|run| run.seconds >= SHORTEST_FOR_LOAD);
    let used: Vec<u32> = long_runs.map(|run| run.gpus_used).collect::<Option<_>>()?;
    let (used, held) = (used.into_iter().max()?, request.gpus.ceil() as u32);
    (used < held).then_some((used, held))
}

fn with_margin(needed: u64) -> u64 {
    (needed as f64 * MARGIN).ceil() as u64
}

/// Whether what was held is well above what is suggested, or was nearly used up.
fn is_off(needed: u64, suggested: u64, held: u64) -> bool {
    with_margin(suggested) < held || needed > held - held / 20
}

fn round_memory(mib: u64) -> u64 {
    mib.clamp(1, 1 << 40)
        .next_multiple_of(if mib < 4096 { 100 } else { 1024 })
}
