use std::{fmt::Write, fs};

use super::{Exposition, declare_first_half, declare_second_half, exposition::Family};

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/metrics.md");
const MARK: &str = "<!-- The rest is written by: UPDATE_DOCS=1 cargo test -p spulse metrics -->\n";

fn families() -> Vec<Family> {
    let mut out = Exposition::new(&[]);
    declare_first_half(&mut out);
    declare_second_half(&mut out, None);
    out.families
}

#[test]
fn the_standard_set_has_its_75_gauges() {
    let standard: Vec<_> = families()
        .into_iter()
        .filter(|family| family.topic.starts_with("Standard"))
        .collect();
    assert_eq!(standard.len(), 75);
    assert!(standard.iter().all(|family| family.kind == "gauge"));
}

#[test]
fn each_family_is_declared_once() {
    let mut names: Vec<_> = families().into_iter().map(|family| family.name).collect();
    names.sort();
    assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
}

#[test]
fn the_manual_lists_every_family() {
    let manual = fs::read_to_string(MANUAL).unwrap();
    let mut expected = manual.split_inclusive(MARK).next().unwrap().to_owned();
    for topic in families().chunk_by(|a, b| a.topic == b.topic) {
        write!(
            expected,
            "\n### {}\n\n| Name | Type | Labels | Meaning |\n|---|---|---|---|\n",
            topic[0].topic
        )
        .unwrap();
        for Family {
            name,
            kind,
            labels,
            help,
            ..
        } in topic
        {
            writeln!(
                expected,
                "| `{name}` | {kind} | {} | {help} |",
                labels.join(", ")
            )
            .unwrap();
        }
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(MANUAL, &expected).unwrap();
    }
    assert!(
        fs::read_to_string(MANUAL).unwrap() == expected,
        "docs/metrics.md is out of date. {MARK}"
    );
}
