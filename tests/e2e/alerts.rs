//! What packaging/prometheus holds.

use std::collections::BTreeSet;

use spulse_tests::{Cluster, Sandbox, quote, wait_eq};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/prometheus");
const RULES: &str = include_str!("../../packaging/prometheus/spulse-alerts.yml");
const CASES: &str = include_str!("../../packaging/prometheus/spulse-alerts.test.yml");
const MANUAL: &str = include_str!("../../docs/prometheus.md");

#[test]
fn promtool_fires_and_clears_each_alert() {
    let s = Sandbox::new();
    s.run(&format!(
        "cd {}; promtool check config prometheus.yml; promtool test rules *.test.yml",
        quote(FOLDER)
    ));
    for rule in RULES.split("- alert: ").skip(1) {
        let name = rule.lines().next().unwrap();
        assert!(rule.contains(" action: "), "{name} does not say what to do");
        assert!(
            CASES.contains(&format!("- alertname: {name}\n")),
            "no case fires {name}"
        );
        assert!(
            CASES.contains(&format!("{{alertname: {name}, eval_time: 95m}}")),
            "no case clears {name}"
        );
        assert!(
            MANUAL.contains(&format!("`{name}`")),
            "docs/prometheus.md leaves out {name}"
        );
    }
}

/// The cases make up their series, so they alone would pass with a name or a label that is never published.
#[test]
fn a_real_cluster_has_the_series_that_the_rules_read() {
    let c = Cluster::builder()
        .nodes("n", 2, "")
        .phantom_nodes("off", 2, "State=CLOUD")
        .partition("gpu", "Nodes=n[1-2],off[1-2] Default=YES")
        .partition("asleep", "Nodes=off[1-2]")
        .conf("ResumeProgram=/bin/true\nSuspendProgram=/bin/true\nSuspendTime=3000")
        .file("spulse.toml", "cloud.prices = [{ hourly = 1 }]")
        .start();
    c.wait_metric(
        "slurm_partition_nodes_available",
        &[("partition", "gpu")],
        2.0,
    );
    c.run("scontrol update NodeName=n1 State=DRAIN Reason=fan; scontrol update NodeName=n2 State=DOWN Reason=disk");
    c.wait_metric("slurm_partition_nodes_available", &[], 0.0);
    c.wait_metric("slurm_partition_nodes_on", &[("partition", "gpu")], 2.0);
    c.wait_metric("slurm_partition_nodes_on", &[("partition", "asleep")], 0.0);

    let words = RULES.split(|letter: char| letter != '_' && !letter.is_ascii_alphanumeric());
    let names: BTreeSet<_> = words
        .filter(|word| word.starts_with("slurm_") || word.starts_with("spulse_"))
        .collect();
    assert!(names.len() > 10);
    wait_eq(
        "no metric or label to be missing",
        || {
            let metrics = c.metrics();
            let absent = names
                .iter()
                .copied()
                .filter(|name| metrics.select(name, &[]).is_empty());
            let wrong =
                selectors().filter(|&(name, label)| metrics.select(name, &[label]).is_empty());
            absent
                .chain(wrong.map(|(name, _)| name))
                .collect::<Vec<_>>()
        },
        [""; 0],
    );
}

/// Each `name{label="value"}` of ours in the rules, once for each value of a pattern.
fn selectors() -> impl Iterator<Item = (&'static str, (&'static str, &'static str))> {
    let parts = RULES
        .split([' ', '('])
        .filter(|word| !word.starts_with("up{"))
        .filter_map(|word| {
            let (name, rest) = word.split_once('{')?;
            let (label, rest) = rest.split_once('=')?;
            Some((name, label, rest.split('"').nth(1)?))
        });
    parts.flat_map(|(name, label, values)| {
        values.split('|').map(move |value| (name, (label, value)))
    })
}
