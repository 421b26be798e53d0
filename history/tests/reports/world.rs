//! Random jobs and sites, with everything awkward in them far more often than in life.

use std::sync::Arc;

use fastrand::Rng;
use jiff::tz::TimeZone;
use spulse_history::{
    Attempt, Condition, Ending, Interval, Period, Site, Used, Waited,
    site::{Application, Level, Maintenance, Place, Price},
};

use crate::at;

pub const CLUSTERS: [&str; 5] = ["a", "b", "c", "d", "e"];
pub const USERS: [&str; 7] = ["ann", "bob", "cy", "dee", "ed", "flo", ""];
pub const ACCOUNTS: [&str; 4] = ["bio", "chem", "math", ""];
pub const PARTITIONS: [&str; 3] = ["cpu", "gpu", "long"];
const DAY: i64 = 86_400;

/// Zones, each with a date on which its clocks change: at night, at midnight, by half an hour, and not at all.
const CHANGES: [(&str, &str); 7] = [
    ("Europe/Paris", "2026-03-29"),
    ("Europe/Paris", "2025-10-26"),
    ("America/New_York", "2026-11-01"),
    ("America/Santiago", "2025-09-07"),
    ("America/Havana", "2025-11-02"),
    ("Australia/Lord_Howe", "2025-10-05"),
    ("Asia/Kathmandu", "2026-01-01"),
];

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn maybe<T>(rng: &mut Rng, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u8(..4) > 0).then(|| make(rng))
}

pub struct World {
    pub site: Site,
    pub attempts: Vec<Attempt<'static>>,
    pub middle: i64,
}

impl World {
    pub fn new(rng: &mut Rng, jobs: u64) -> Self {
        let (zone, date) = pick(rng, &CHANGES);
        let mut world = World {
            site: Site::default(),
            attempts: Vec::new(),
            middle: at(date),
        };
        world.site.zone = TimeZone::get(zone).unwrap();
        // Some clusters live for less than an hour, so that whole blocks fall into one period.
        let lives = CLUSTERS.map(|name| (name, world.moment(rng), pick(rng, &[600, DAY, 3 * DAY])));
        for job_id in 0..jobs {
            let (cluster, from, length) = pick(rng, &lives);
            world
                .attempts
                .push(attempt(rng, cluster, job_id, from, length));
        }
        world.configure(rng);
        world
    }

    /// Often on the hour.
    pub fn moment(&self, rng: &mut Rng) -> i64 {
        let time = self.middle + rng.i64(-4 * DAY..3 * DAY);
        time - time % pick(rng, &[1, 3600])
    }

    pub fn period(&self, rng: &mut Rng) -> Period {
        let (a, b) = (self.moment(rng), self.moment(rng));
        Period {
            from: a.min(b),
            to: a.max(b) + 1,
        }
    }

    fn configure(&mut self, rng: &mut Rng) {
        let mut level = Level {
            name: "division".into(),
            field: "account".into(),
            ..Level::default()
        };
        let place = |name: &str, cluster: &str, period| Place {
            cluster: cluster.into(),
            period,
            name: name.into(),
        };
        level.places.insert(
            "bio".into(),
            vec![
                place("life", "", Period::ALL),
                place("moved", "", self.period(rng)),
            ],
        );
        level
            .places
            .insert("chem".into(), vec![place("life", "a", Period::ALL)]);
        let price = |period, partition: &str, cpu_hour, other| Price {
            period,
            cluster: String::new(),
            partition: partition.into(),
            qos: String::new(),
            gpu_type: String::new(),
            cpu_hour,
            gpu_hour: other,
            node_hour: other / 2.0,
            mem_gb_hour: other / 100.0,
            billing_hour: other / 4.0,
        };
        let since = Period {
            from: self.moment(rng),
            ..Period::ALL
        };
        let prices = vec![
            price(since, "", 0.02, 0.0),
            price(self.period(rng), "gpu", 0.01, 1.5),
        ];
        let patterns = vec![
            ("GROMACS".into(), "^gmx".into()),
            ("Python".into(), "py".into()),
        ];

        let mut intervals = Vec::new();
        for cluster in &CLUSTERS[..3] {
            let whole = Period {
                from: self.middle - 5 * DAY,
                to: self.middle + 12 * DAY,
            };
            let installed = if rng.bool() { whole } else { self.period(rng) };
            for (condition, period, cpus) in [
                (Condition::Installed, installed, 5000.0),
                (Condition::Down, self.period(rng), 300.0),
            ] {
                let (start_time, end_time, gpus, cluster) =
                    (period.from, period.to, cpus / 10.0, cluster.to_string());
                intervals.push(Interval {
                    cluster,
                    condition,
                    start_time,
                    end_time,
                    cpus,
                    gpus,
                    ..Interval::default()
                });
            }
        }
        self.site = Site {
            zone: self.site.zone.clone(),
            levels: vec![Arc::new(level)],
            application: Application::new("name", patterns).unwrap(),
            prices,
            uncharged_states: vec!["node_fail".into()],
            intervals,
            host_lists: Default::default(),
            maintenance: vec![Maintenance {
                period: self.period(rng),
                cluster: "a".into(),
                partitions: Vec::new(),
            }],
        };
    }
}

pub fn attempt(
    rng: &mut Rng,
    cluster: &'static str,
    job_id: u64,
    from: i64,
    length: i64,
) -> Attempt<'static> {
    let seconds = |rng: &mut Rng| {
        pick(rng, &[0, 1, 60, 3600, length]).min(length) * rng.i64(0..=4) / 4 + rng.i64(0..2)
    };
    let submit = from + seconds(rng);
    let start_time = (rng.u8(..10) > 0).then(|| submit + seconds(rng));
    let span = seconds(rng);
    let wide = |rng: &mut Rng| {
        let most = pick(rng, &[1, 100_000, 1 << 34]);
        rng.u64(..most)
    };
    Attempt {
        cluster,
        job_id: job_id + pick(rng, &[0, 0, 1 << 40]),
        array_index: maybe(rng, |rng| rng.u32(..3)),
        submit_time: (rng.u8(..10) > 0 || start_time.is_none()).then_some(submit),
        eligible_time: maybe(rng, |rng| submit + seconds(rng)),
        start_time,
        end_time: start_time.unwrap_or(submit) + span,
        ending: pick(
            rng,
            &[
                Ending::Recorded,
                Ending::Recorded,
                Ending::Recorded,
                Ending::Lost,
                Ending::Open,
            ],
        ),
        suspended_seconds: if start_time.is_some() && rng.u8(..5) == 0 {
            rng.i64(0..=span) as u32
        } else {
            0
        },
        time_limit_seconds: maybe(rng, |rng| (span + rng.i64(0..1000)) as u32),
        state: pick(rng, &["COMPLETED", "COMPLETED", "FAILED", "NODE_FAIL", ""]),
        exit_code: pick(rng, &[0, 0, 0, 1]),
        continues: rng.u8(..8) == 0,
        followed: rng.u8(..8) == 0,
        backfilled: maybe(rng, Rng::bool),
        cpus: pick(rng, &[0, 1, 2, 3, 4, 5, 64, 65, 40_000]),
        nodes: rng.u32(..4),
        milli_gpus: maybe(rng, |rng| pick(rng, &[0, 250, 1000, 3000])),
        memory_mib: maybe(rng, wide),
        billing: maybe(rng, |rng| rng.u32(..50)),
        used: Used {
            cpu_ms: maybe(rng, wide),
            peak_memory_mib: maybe(rng, wide),
            gpu_ms: maybe(rng, wide),
        },
        waited: maybe(rng, |rng| {
            let [held, dependency, limit, priority, resources] = [(); 5].map(|()| rng.u32(..500));
            Waited {
                held,
                dependency,
                limit,
                priority,
                resources,
            }
        }),
        partition: pick(rng, &PARTITIONS),
        qos: pick(rng, &["normal", "high"]),
        account: pick(rng, &ACCOUNTS),
        project: pick(rng, &["p1", "p2", ""]),
        department: pick(rng, &["d1", ""]),
        group: pick(rng, &["g1", "g2"]),
        user: pick(rng, &USERS),
        wckey: pick(rng, &["k", ""]),
        reservation: pick(rng, &["r", ""]),
        gpu_type: pick(rng, &["a100", "1g.5gb", ""]),
        name: pick(rng, &["gmx_run", "run.PY", "計算", ""]),
        failed_node: pick(rng, &["c7", "", ""]),
        ..Attempt::default()
    }
}
