//! What running jobs use, beside what they hold.

use std::collections::BTreeMap;

use super::{Exposition, Scrape};
use crate::{model::Owner, query::Load};

type Label = for<'a> fn(&Scrape, &'a Owner) -> &'a str;
type Figure = fn(&Load) -> Option<f64>;

const FIGURES: [(&str, &str, Figure); 5] = [
    (
        "cpu_load",
        "CPUs that running jobs keep busy, as compute nodes report.",
        |load| Some(load.cpus_busy),
    ),
    ("cpu_slots", "CPUs that those jobs hold.", |load| {
        Some(load.cpus_held)
    }),
    (
        "memory_used_bytes",
        "Memory that those jobs use, without the page cache.",
        |load| Some(load.memory_bytes),
    ),
    (
        "gpu_load",
        "GPUs that running jobs keep busy, where NVML tells.",
        |load| Some(load.gpus?.1),
    ),
    ("gpu_slots", "GPUs that those jobs hold.", |load| {
        Some(load.gpus?.0)
    }),
];

pub(super) fn load(out: &mut Exposition) {
    out.topic("Real use, from compute nodes");
    let loads: Vec<_> = out
        .scrapes
        .iter()
        .map(|scrape| (scrape, scrape.sight.loads()))
        .collect();
    let dimensions: [(&[&str], Label); 2] = [
        (&["partition"], |scrape, owner| {
            scrape.partition(&owner.partition)
        }),
        (&["account"], |scrape, owner| scrape.account(&owner.account)),
    ];
    for (labels, label) in dimensions {
        let mut groups = vec![BTreeMap::<&str, Load>::new(); loads.len()];
        for ((scrape, loads), groups) in loads.iter().zip(&mut groups) {
            for (owner, load) in loads {
                groups
                    .entry(owner.map_or("", |owner| label(scrape, owner)))
                    .or_default()
                    .add(load);
            }
        }
        for (word, help, figure) in FIGURES {
            out.gauge(
                &format!("slurm_{}_{word}", labels[0]),
                labels,
                help,
                |_, series| {
                    for (name, load) in &groups[series.index] {
                        figure(load)
                            .into_iter()
                            .for_each(|value| series.put(&[name], value));
                    }
                },
            );
        }
    }
    out.gauge(
        "spulse_nodes_reporting",
        &[],
        "Nodes whose plugin was heard from lately.",
        |scrape, series| {
            series.put(&[], scrape.sight.reporting_nodes().len() as u64);
        },
    );
}
