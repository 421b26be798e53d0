//! The queries of packaging/grafana, in a real Prometheus that scrapes the demo's cluster.

use std::fs;

use serde_json::{Value, json};
use spulse_tests::{demo, eventually, http_get};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/grafana");

#[test]
fn every_panel_has_data_from_the_demo() {
    let c = demo::start(100);
    let prometheus = c.start_prometheus();
    let ask = |query: &str| {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let (_, body) = http_get(&format!("{prometheus}/api/v1/query?query={encoded}"), &[])
            .map_err(|e| e.to_string())?;
        let answer: Value = serde_json::from_str(&body).unwrap_or_default();
        let is_number = |series: &&Value| {
            series["value"][1]
                .as_str()
                .unwrap()
                .parse()
                .is_ok_and(f64::is_finite)
        };
        answer["data"]["result"]
            .as_array()
            .into_iter()
            .flatten()
            .find(is_number)
            .cloned()
            .ok_or(body)
    };
    // A rate needs a sample from before the jobs.
    eventually("the first scrape", || ask("slurm_nodes_total"));
    demo::workload::begin(&c);

    let files: Vec<_> = fs::read_dir(FOLDER)
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    assert_eq!(files.len(), 4);
    for file in files {
        let dashboard: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        let clusters = dashboard["templating"]["list"][1]["query"]
            .as_str()
            .unwrap();
        let listed = clusters
            .strip_prefix("label_values(")
            .unwrap()
            .strip_suffix(", cluster)")
            .unwrap();
        assert_eq!(
            eventually(listed, || ask(listed))["metric"]["cluster"],
            "demo"
        );
        for panel in dashboard["panels"].as_array().unwrap() {
            assert_eq!(
                panel["datasource"],
                json!({"type": "prometheus", "uid": "${datasource}"})
            );
            for target in panel["targets"].as_array().unwrap() {
                let query = target["expr"]
                    .as_str()
                    .unwrap()
                    .replace("$__rate_interval", "1m")
                    .replace("$__range", "6h");
                let own = query.replace("$cluster", "demo");
                let series = eventually(&format!("{own} of {}", file.display()), || ask(&own));
                if let Some(label) = target["legendFormat"]
                    .as_str()
                    .and_then(|legend| legend.strip_prefix("{{"))
                {
                    assert!(
                        series["metric"][label.trim_end_matches('}')].is_string(),
                        "{own} has no {label}"
                    );
                }
                assert!(
                    ask(&query.replace("$cluster", "another")).is_err(),
                    "{query} mixes clusters"
                );
            }
        }
    }
}
