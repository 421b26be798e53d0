//! The same question as a report and as SQL.
//!
//! DuckDB has the easier task: it books a job's usage to the period of its start, where Spulse splits it by overlap.

use fastrand::Rng;

#[derive(Clone, Copy)]
pub struct Measure {
    pub name: &'static str,
    /// The column that places a job in time; `usage` is by overlap.
    event: &'static str,
    /// RUN stands for the seconds run within the period.
    sql: &'static str,
}

const fn m(name: &'static str, event: &'static str, sql: &'static str) -> Measure {
    Measure { name, event, sql }
}

const MEASURES: &[Measure] = &[
    m("cpu_hours", "usage", "sum(cpus * RUN) / 3600"),
    m("gpu_hours", "usage", "sum(gpus * RUN) / 3600"),
    m("node_hours", "usage", "sum(nodes * RUN) / 3600"),
    m("mem_gb_hours", "usage", "sum(memory * RUN) / 1024 / 3600"),
    m("wall_hours", "usage", "sum(RUN) / 3600"),
    m("active_users", "usage", "count(DISTINCT jobs.user)"),
    m(
        "cpu_efficiency",
        "usage",
        "sum(cpu_ms) / 1000 / sum(cpus * run::BIGINT)",
    ),
    m(
        "expansion_factor",
        "usage",
        "sum((wait + run)::BIGINT * nodes) / sum(run::BIGINT * nodes)",
    ),
    m("attempts", "started", "count(*)"),
    m("wait_mean", "started", "avg(wait)"),
    m("wait_max", "started", "max(wait)"),
    m("wait_p50", "started", "quantile_disc(wait, 0.5)"),
    m("wait_p95", "started", "quantile_disc(wait, 0.95)"),
    m("backfill_share", "started", "avg(backfilled::INT)"),
    m("jobs_ended", "ended", "count_if(state <> 'REQUEUED')"),
    m(
        "success_rate",
        "ended",
        "count_if(state = 'COMPLETED') / nullif(count_if(state <> 'REQUEUED'), 0)",
    ),
    m("runtime_mean", "ended", "avg(run)"),
    m("runtime_max", "ended", "max(run)"),
];

const ATTRIBUTES: [&str; 7] = [
    "user",
    "account",
    "partition",
    "qos",
    "state",
    "group",
    "size",
];
const UNITS: [&str; 4] = ["day", "week", "month", "quarter"];
const FILTERS: [(&str, &str); 5] = [
    ("partition", "gpu"),
    ("qos", "normal"),
    ("user", "user0007"),
    ("state", "FAILED"),
    ("group", "bio"),
];
const PERIODS: [(&str, &str); 3] = [
    ("2025-06-01", "2025-07-01"),
    ("2025-01-01", "2025-07-01"),
    ("2025-09-10", "2025-09-11"),
];

#[derive(Default)]
pub struct Question {
    by: Vec<&'static str>,
    pub measures: Vec<Measure>,
    filter: Option<(&'static str, &'static str)>,
    period: Option<(&'static str, &'static str)>,
    top: Option<u32>,
}

pub fn usual() -> Vec<Question> {
    let question = |by: &[&'static str], names: &[&str], top| {
        let measures = names
            .iter()
            .map(|name| *MEASURES.iter().find(|m| m.name == *name).unwrap())
            .collect();
        Question {
            by: by.into(),
            measures,
            top,
            ..Question::default()
        }
    };
    vec![
        question(&["user"], &["cpu_hours"], Some(10)),
        question(&["account", "month"], &["cpu_hours"], None),
        question(&["partition"], &["wait_p50", "wait_p95"], None),
        question(&["month"], &["success_rate", "jobs_ended"], None),
    ]
}

pub fn random(count: usize) -> Vec<Question> {
    let mut rng = Rng::with_seed(4);
    let question = |_| {
        let event = rng.choice(MEASURES).unwrap().event;
        let (measures, attributes) = (rng.usize(1..=3), rng.usize(..=2));
        let mut by = rng.choose_multiple(ATTRIBUTES, attributes);
        by.extend(rng.choice(UNITS).filter(|_| rng.bool()));
        Question {
            measures: rng.choose_multiple(
                MEASURES.iter().copied().filter(|m| m.event == event),
                measures,
            ),
            filter: rng.choice(FILTERS).filter(|_| rng.bool()),
            period: rng.choice(PERIODS).filter(|_| rng.bool()),
            // Nobody reads more rows than this, and sending them is not what is being compared.
            top: (by.len() > 1).then_some(1000),
            by,
        }
    };
    (0..count).map(question).collect()
}

impl Question {
    pub fn parameters(&self) -> String {
        let measures: Vec<_> = self.measures.iter().map(|measure| measure.name).collect();
        let parts = [
            (!self.by.is_empty()).then(|| format!("by={}", self.by.join(","))),
            Some(format!("measure={}", measures.join(","))),
            self.filter
                .map(|(name, value)| format!("where={name}={value}")),
            self.period.map(|(from, to)| format!("from={from}&to={to}")),
            self.top.map(|top| format!("top={top}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("&")
    }

    pub fn name(&self) -> String {
        let options = self
            .parameters()
            .split('&')
            .map(|part| format!("--{}", part.replacen('=', " ", 1)))
            .collect::<Vec<_>>();
        format!("`{}`", options.join(" "))
    }

    pub fn sql(&self) -> String {
        let event = self.measures[0].event;
        let time = if event == "usage" { "started" } else { event };
        let (mut conditions, mut run) = (
            vec![format!("{time} IS NOT NULL")],
            "run::BIGINT".to_owned(),
        );
        conditions.extend(
            self.filter
                .map(|(name, value)| format!("jobs.{name} = '{value}'")),
        );
        if let Some((from, to)) = self.period {
            let last = if event == "usage" { "ended" } else { time };
            conditions.push(format!("{last} >= '{from}' AND {time} < '{to}'"));
            run = format!(
                "date_diff('second', greatest(started, '{from}'::TIMESTAMP), least(ended, '{to}'::TIMESTAMP))"
            );
        }
        let groups = self.by.iter().map(|&name| match name {
            "size" => "ceil(log2(cpus))".to_owned(),
            unit if UNITS.contains(&unit) => format!("date_trunc('{unit}', {time})"),
            _ => format!("jobs.{name}"),
        });
        let measures = self
            .measures
            .iter()
            .enumerate()
            .map(|(n, m)| format!("{} AS m{n}", m.sql.replace("RUN", &run)));
        let columns = groups.chain(measures).collect::<Vec<_>>().join(", ");
        let order = self
            .top
            .map_or("ALL".into(), |top| format!("m0 DESC LIMIT {top}"));
        format!(
            "SELECT {columns} FROM jobs WHERE {} GROUP BY ALL ORDER BY {order}",
            conditions.join(" AND ")
        )
    }

    /// How far the sums of the first measure may differ.
    pub fn tolerance(&self) -> f64 {
        let first = self.measures[0];
        let (timed, adds_up) = (
            self.by.iter().any(|name| UNITS.contains(name)),
            first.name.ends_with("_hours"),
        );
        let split_differs = if adds_up {
            timed && self.top.is_some()
        } else {
            timed || self.period.is_some()
        };
        match first.name {
            _ if first.event == "usage" && split_differs => f64::MAX,
            "wait_p50" | "wait_p95" => 0.01,
            _ => 1e-6,
        }
    }
}
