//! What to ask for next time.

/// Room for the next run to differ.
const MARGIN: f64 = 1.25;
/// A mean load over a shorter run is mostly its start-up.
const SHORTEST_FOR_CPUS: f64 = 5.0;

/// What an attempt held, and how it ended.
pub struct Held<'a> {
    pub state: &'a str,
    pub cpus: u32,
    pub nodes: u32,
    pub memory_mib: Option<u64>,
    pub time_limit_seconds: Option<u32>,
    pub run_seconds: f64,
}

/// Each part is absent if the request was about right.
#[derive(Debug, Default, PartialEq)]
pub struct Suggestion {
    pub cpus: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub memory_per_node_mib: Option<u64>,
    pub minutes: Option<u64>,
}

impl Held<'_> {
    /// A run that was cut short says only what it lacked. `tasks` is 0 if unknown.
    pub fn suggest(
        &self,
        cpu_seconds: Option<f64>,
        node_peak_mib: Option<u64>,
        tasks: u32,
    ) -> Suggestion {
        let held_mib = self
            .memory_mib
            .map(|mib| mib / u64::from(self.nodes.max(1)));
        let limit_minutes = self
            .time_limit_seconds
            .map(|seconds| u64::from(seconds) / 60);
        match self.state {
            "OUT_OF_MEMORY" => Suggestion {
                memory_per_node_mib: held_mib.map(|mib| round_memory(mib * 2)),
                ..Suggestion::default()
            },
            "TIMEOUT" => Suggestion {
                minutes: limit_minutes.map(|minutes| minutes * 2),
                ..Suggestion::default()
            },
            "COMPLETED" => {
                // One busy CPU measures a little over or under 1.
                let enough =
                    |seconds: f64| ((seconds / self.run_seconds - 0.1).ceil() as u32).max(1);
                let per_task = |cpus: u32| cpus.div_ceil(tasks.max(1));
                let cpus = cpu_seconds
                    .filter(|_| self.run_seconds >= SHORTEST_FOR_CPUS)
                    .map(enough);
                let cpus =
                    cpus.map(|cpus| per_task(cpus).saturating_mul(tasks.max(1)).max(self.nodes));
                let cpus = cpus.filter(|&cpus| f64::from(cpus) * MARGIN < self.cpus.into());
                let memory = node_peak_mib.filter(|&peak| {
                    held_mib.is_none_or(|held| is_off(peak, round_memory(more(peak)), held))
                });
                let needed = (self.run_seconds / 60.0).ceil() as u64;
                let minutes = more(needed).max(1).next_multiple_of(5);
                Suggestion {
                    cpus,
                    cpus_per_task: cpus.filter(|_| tasks > 0).map(per_task),
                    memory_per_node_mib: memory.map(|peak| round_memory(more(peak))),
                    minutes: Some(minutes).filter(|&minutes| {
                        limit_minutes.is_none_or(|limit| is_off(needed, minutes, limit))
                    }),
                }
            }
            _ => Suggestion::default(),
        }
    }
}

fn more(needed: u64) -> u64 {
    (needed as f64 * MARGIN).ceil() as u64
}

/// Whether what was held is well above what is suggested, or was nearly used up.
fn is_off(needed: u64, suggested: u64, held: u64) -> bool {
    more(suggested) < held || needed > held - held / 20
}

fn round_memory(mib: u64) -> u64 {
    mib.clamp(1, 1 << 40)
        .next_multiple_of(if mib < 4096 { 100 } else { 1024 })
}

impl Suggestion {
    /// As options of sbatch.
    pub fn options(&self) -> String {
        let memory = |mib| {
            if mib % 1024 == 0 {
                format!("--mem={}G", mib / 1024)
            } else {
                format!("--mem={mib}M")
            }
        };
        let options = [
            self.cpus_per_task
                .map(|cpus| format!("--cpus-per-task={cpus}")),
            self.memory_per_node_mib.map(memory),
            self.minutes
                .map(|minutes| format!("--time={}:{:02}:00", minutes / 60, minutes % 60)),
        ];
        Vec::from_iter(options.into_iter().flatten()).join(" ")
    }
}
