//! A made-up year, up to now. Its cluster and its divisions have "synthetic" in their names.

use std::collections::BTreeSet;

use jiff::Timestamp;
use spulse_history::{Period, sacct, synthetic::Synthetic};

const DAY: i64 = 86_400;

/// The days before now on which an outage begins and ends, and the part of the cluster that it takes.
const OUTAGES: [(i64, i64, u32); 4] = [(290, 287, 8), (170, 169, 4), (75, 71, 16), (12, 10, 12)];

pub struct Past {
    pub sacct: String,
    /// For spulse.toml.
    pub settings: String,
    /// For divisions.csv.
    pub hierarchy: String,
}

pub fn generate(attempts: u64) -> Past {
    let now = Timestamp::now().as_second();
    let midnight = |days_ago: i64| (now / DAY - days_ago) * DAY;
    let date = |days_ago| {
        Timestamp::from_second(midnight(days_ago))
            .unwrap()
            .strftime("%F")
            .to_string()
    };
    let period = Period {
        from: midnight(364),
        to: now,
    };
    let (mut text, mut accounts) = (sacct::HEADING.to_owned(), BTreeSet::new());
    let size = Synthetic {
        seed: 1,
        cluster: "synthetic",
        attempts,
        users: 160,
        period,
    }
    .generate(|attempt| {
        sacct::write(&mut text, attempt, sacct::Layout::Full);
        accounts.insert(format!("{},{}\n", attempt.account, place(attempt.group)));
    });
    let outages = OUTAGES.map(|(from, to, part)| {
        let (from, to, cpus) = (date(from), date(to), size.cpus / part);
        format!("{{ cluster = 'synthetic', from = {from}, to = {to}, cpus = {cpus} }}")
    });
    let settings = format!(
        "[access]
         public_clusters = ['synthetic']
         [reports]
         hierarchy = ['divisions.csv']
         capacity = [{{ cluster = 'synthetic', from = {}, cpus = {}, gpus = {} }}]
         outage = [{}]",
        date(364),
        size.cpus,
        size.gpus,
        outages.join(", ")
    );
    Past {
        sacct: text,
        settings,
        hierarchy: format!("account,division,lab\n{}", String::from_iter(accounts)),
    }
}

/// A field's division and lab.
fn place(field: &str) -> &'static str {
    match field {
        "astro" => "Science (synthetic),Astronomy",
        "physics" => "Science (synthetic),Particle physics",
        "chem" => "Science (synthetic),Chemistry",
        "bio" => "Medicine (synthetic),Genomics",
        "climate" => "Earth (synthetic),Climate",
        "cs" => "Engineering (synthetic),Computing",
        "matsci" => "Engineering (synthetic),Materials",
        _ => "Engineering (synthetic),Fluids",
    }
}
