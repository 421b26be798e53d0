//! A made-up but lifelike history, for the demo, the benchmark and tests. One seed always gives the same jobs.

use std::{f64::consts::TAU, fmt::Write};

use fastrand::Rng;

use crate::{Attempt, Period, Used};

const DAY: i64 = 86_400;
const CPUS_PER_NODE: u32 = 64;
const FIELDS: [&str; 8] = [
    "astro", "bio", "chem", "climate", "cs", "eng", "matsci", "physics",
];
const PROGRAMS: [&str; 12] = [
    "gromacs", "vasp", "lammps", "wrf", "blast", "python", "openfoam", "matlab", "train",
    "rscript", "cp2k", "bash",
];
const LIMIT_HOURS: [u32; 9] = [1, 2, 4, 8, 12, 24, 48, 72, 168];

/// A partition's name, share of users, usual CPUs, usual seconds of run and of wait, and longest run in hours.
const PARTITIONS: [(&str, f64, f64, f64, f64, u32); 6] = [
    ("batch", 0.42, 8.0, 2400.0, 300.0, 72),
    ("short", 0.24, 2.0, 400.0, 30.0, 4),
    ("gpu", 0.14, 8.0, 5400.0, 1500.0, 48),
    ("parallel", 0.07, 128.0, 7200.0, 3600.0, 48),
    ("long", 0.05, 4.0, 40_000.0, 1800.0, 168),
    ("debug", 0.08, 2.0, 120.0, 5.0, 1),
];

#[derive(Clone, Debug)]
pub struct Synthetic<'a> {
    pub seed: u64,
    pub cluster: &'a str,
    pub attempts: u64,
    pub users: usize,
    /// Every attempt is submitted and ends within it.
    pub period: Period,
}

/// A size of cluster that holds the jobs on their busiest day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub cpus: u32,
    pub gpus: u32,
}

struct User {
    name: String,
    uid: u32,
    account: String,
    group: &'static str,
    program: &'static str,
    partition: usize,
    /// How much larger and longer their jobs are than the partition's usual.
    size: f64,
    length: f64,
    efficiency: f64,
    /// When they are at the site, as shares of the period.
    stay: (f64, f64),
}

/// A factor whose logarithm is normal, with that deviation.
fn spread(rng: &mut Rng, deviation: f64) -> f64 {
    (deviation * (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos()).exp()
}

fn partition(rng: &mut Rng) -> usize {
    let mut left = rng.f64();
    let found = PARTITIONS.iter().position(|partition| {
        left -= partition.1;
        left < 0.0
    });
    found.unwrap_or(0)
}

impl User {
    fn new(number: usize, users: usize, rng: &mut Rng) -> Self {
        let account = rng.usize(..users.div_ceil(8));
        let group = FIELDS[account % FIELDS.len()];
        let joins = if number == 0 || rng.f64() < 0.7 {
            0.0
        } else {
            rng.f64()
        };
        Self {
            name: format!("user{:04}", number + 1),
            uid: 20_001 + number as u32,
            account: format!("{group}{:02}", account / FIELDS.len() + 1),
            group,
            program: PROGRAMS[rng.usize(..PROGRAMS.len())],
            partition: partition(rng),
            size: spread(rng, 0.6),
            length: spread(rng, 0.6),
            efficiency: 1.0 - 0.9 * rng.f64().powi(3),
            stay: (
                joins,
                if number == 0 || rng.f64() < 0.8 {
                    2.0
                } else {
                    joins + rng.f64()
                },
            ),
        }
    }
}

impl Synthetic<'_> {
    /// Shows exactly `attempts` attempts, in order of job id as sacct would.
    pub fn generate(&self, mut each: impl FnMut(&Attempt)) -> Size {
        let rng = &mut Rng::with_seed(self.seed);
        let users: Vec<_> = (0..self.users.max(1))
            .map(|number| User::new(number, self.users.max(1), rng))
            .collect();
        let length = (self.period.to - self.period.from - 1) as f64;
        let mut busy = vec![[0.0; 2]; (length as i64 / DAY + 1) as usize];
        let (mut made, mut next_id, mut name, mut nodes) =
            (0, 1_000_000, String::new(), String::new());
        while made < self.attempts {
            // Time runs slower by day and in mid-week, so more jobs arrive then.
            let progress = made as f64 / self.attempts as f64;
            let even = self.period.from as f64 + progress * length;
            let wave = |days: f64, depth: f64| {
                depth * days * DAY as f64 / TAU * (TAU * even / (days * DAY as f64)).sin()
            };
            let submit = ((even + wave(1.0, 0.5) - wave(7.0, 0.3)) as i64)
                .clamp(self.period.from, self.period.to - 1);
            let user = &users[(users.len() as f64 * rng.f64().powi(2)) as usize];
            if !(user.stay.0..user.stay.1).contains(&progress) {
                continue;
            }
            name.clear();
            _ = write!(
                name,
                "{}_{}",
                user.program,
                (rng.f64().powi(3) * 200.0) as u32
            );
            let (job, usual) = self.job(user, submit, rng);
            let tasks = if rng.f64() < 0.03 && job.cpus <= 16 {
                rng.u32(2..30)
            } else {
                1
            };
            for task in 0..tasks {
                let (array_index, raw_id) =
                    (tasks > 1).then_some((task, next_id as u32 + task)).unzip();
                let mut job = Attempt {
                    job_id: next_id,
                    array_index,
                    raw_id,
                    name: &name,
                    ..job
                };
                while made < self.attempts {
                    let attempt =
                        self.run(job, usual, user.efficiency, made + 1 < self.attempts, rng);
                    let first = rng.u32(1..1000);
                    nodes.clear();
                    _ = match attempt.nodes {
                        _ if attempt.start_time.is_none() => Ok(()),
                        1 => write!(nodes, "n{first:04}"),
                        count => write!(nodes, "n[{first:04}-{:04}]", first + count - 1),
                    };
                    each(&Attempt {
                        node_list: &nodes,
                        ..attempt
                    });
                    self.book(&attempt, &mut busy);
                    made += 1;
                    if !attempt.followed {
                        break;
                    }
                    let again = Some(attempt.end_time + 1);
                    job = Attempt {
                        submit_time: again,
                        eligible_time: again,
                        continues: true,
                        ..job
                    };
                }
            }
            next_id += u64::from(tasks);
        }
        let peak = |index: usize| {
            busy.iter().map(|day| day[index]).fold(0.0, f64::max) * 1.02 / DAY as f64
        };
        Size {
            cpus: (peak(0).ceil() as u32).next_multiple_of(CPUS_PER_NODE),
            gpus: (peak(1).ceil() as u32).next_multiple_of(4),
        }
    }

    /// A job as it was submitted, with its usual seconds of run and of wait.
    fn job<'a>(&'a self, user: &'a User, submit: i64, rng: &mut Rng) -> (Attempt<'a>, (f64, f64)) {
        let (partition, _, cpus, run, wait, longest) = PARTITIONS[if rng.f64() < 0.8 {
            user.partition
        } else {
            partition(rng)
        }];
        let cpus = 1
            << (cpus * user.size * spread(rng, 0.8))
                .log2()
                .round()
                .clamp(0.0, 10.0) as u32;
        let run = run * user.length * spread(rng, 1.2);
        let wanted = run * 2.5 * spread(rng, 0.6);
        let hours = LIMIT_HOURS
            .into_iter()
            .find(|&hours| f64::from(hours) * 3600.0 >= wanted)
            .unwrap_or(longest)
            .min(longest);
        let gpus = if partition == "gpu" {
            (cpus / 8u32).clamp(1, 8)
        } else {
            0
        };
        let attempt = Attempt {
            cluster: self.cluster,
            submit_time: Some(submit),
            eligible_time: Some(
                submit
                    + if rng.f64() < 0.08 {
                        (3600.0 * spread(rng, 1.0)) as i64
                    } else {
                        0
                    },
            ),
            time_limit_seconds: Some(hours * 3600),
            cpus,
            nodes: cpus.div_ceil(CPUS_PER_NODE),
            milli_gpus: Some(gpus * 1000),
            memory_mib: Some(u64::from(cpus) * (1024 << rng.u32(..3))),
            billing: Some(cpus + 16 * gpus),
            partition,
            qos: [
                "normal", "normal", "normal", "normal", "normal", "normal", "low", "high",
            ][rng.usize(..8)],
            account: &user.account,
            group: user.group,
            user: &user.name,
            uid: Some(user.uid),
            gpu_type: if gpus == 0 {
                ""
            } else {
                ["a100", "h100"][user.uid as usize % 2]
            },
            ..Attempt::default()
        };
        // The queue is longer in some weeks than in others.
        (
            attempt,
            (
                run,
                wait * (0.8 * (submit as f64 / (9.0 * DAY as f64)).sin()).exp(),
            ),
        )
    }

    fn run<'a>(
        &self,
        job: Attempt<'a>,
        (run, wait): (f64, f64),
        efficiency: f64,
        may_requeue: bool,
        rng: &mut Rng,
    ) -> Attempt<'a> {
        let (last, limit) = (
            self.period.to - 1,
            job.time_limit_seconds.map_or(i64::MAX, i64::from),
        );
        let wait = wait * spread(rng, 1.6);
        let start = job.eligible_time.unwrap_or(0) + wait as i64;
        let (state, share) = match rng.u32(..100) {
            0..3 => ("", 0.0),
            3..11 => ("FAILED", rng.f64().powi(4)),
            11..14 => ("CANCELLED", rng.f64()),
            14 => ("OUT_OF_MEMORY", rng.f64()),
            15 if may_requeue => ("REQUEUED", rng.f64()),
            _ => ("COMPLETED", 1.0),
        };
        if state.is_empty() || start >= last {
            let eligible_time = job.eligible_time.filter(|&eligible| eligible <= last);
            return Attempt {
                state: "CANCELLED",
                eligible_time,
                end_time: start.min(last),
                billing: None,
                ..job
            };
        }
        let run = (run * share * spread(rng, 0.2)) as i64 + 1;
        let (state, run) = match run.min(limit) {
            run if start + run >= last => ("COMPLETED", last - start),
            run => (if run == limit { "TIMEOUT" } else { state }, run),
        };
        let busy = (efficiency * spread(rng, 0.1)).min(1.0);
        let peak = job.memory_mib.map(|mib| {
            if state == "OUT_OF_MEMORY" {
                mib
            } else {
                (mib as f64 * rng.f64()) as u64 + 1
            }
        });
        Attempt {
            start_time: Some(start),
            end_time: start + run,
            state,
            exit_code: (state == "FAILED").into(),
            followed: state == "REQUEUED",
            backfilled: Some(wait > 30.0 && limit <= 4 * 3600 && rng.bool()),
            used: Used {
                cpu_ms: Some((busy * f64::from(job.cpus) * run as f64 * 1000.0) as u64),
                peak_memory_mib: peak,
                gpu_ms: None,
            },
            ..job
        }
    }

    /// Adds an attempt's CPU-seconds and GPU-seconds to each day's.
    fn book(&self, attempt: &Attempt, days: &mut [[f64; 2]]) {
        let Some(start) = attempt.start_time else {
            return;
        };
        let (from, to) = (
            start - self.period.from,
            attempt.end_time - self.period.from,
        );
        for day in from / DAY..=to / DAY {
            let seconds = (to.min((day + 1) * DAY) - from.max(day * DAY)) as f64;
            days[day as usize][0] += seconds * f64::from(attempt.cpus);
            days[day as usize][1] += seconds * f64::from(attempt.milli_gpus.unwrap_or(0) / 1000);
        }
    }
}
