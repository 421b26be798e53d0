//! `spulse import`, through the real binary.

use std::{fmt::Write as _, fs, io::Write, path::Path, process::Stdio};

use serde_json::{Value, json};
use spulse_tests::{Sandbox, wait_until};

const HEADER: &str = "JobID|Cluster|User|Submit|Start|End|Elapsed|State|NCPUS\n";

/// Jobs that each use two CPU-hours.
fn jobs(ids: std::ops::Range<u32>) -> String {
    ids.fold(HEADER.to_owned(), |mut text, id| {
        let time = |later: u32| {
            jiff::Timestamp::from_second(1_772_323_200 + i64::from(id + later))
                .unwrap()
                .strftime("%FT%T")
        };
        writeln!(
            text,
            "{id}|c|u{}|{}|{}|{}|01:00:00|COMPLETED|2",
            id % 3,
            time(0),
            time(60),
            time(3660)
        )
        .unwrap();
        text
    })
}

/// Added, updated, known and rejected.
#[track_caller]
pub fn import(sandbox: &Sandbox, arguments: &str) -> [u64; 4] {
    let summary = sandbox.json(&format!("import {arguments}"));
    ["added", "updated", "known", "rejected"].map(|count| summary[count].as_u64().unwrap())
}

#[track_caller]
pub fn measure(sandbox: &Sandbox, name: &str, options: &str) -> f64 {
    sandbox.json(&format!("report --measure {name} {options}"))[0][name]
        .as_f64()
        .unwrap_or(0.0)
}

#[test]
fn a_growing_log_is_imported_again_and_taken_back() {
    let s = Sandbox::with_aggregator("");
    let running = "3|c|u0|2026-03-01T00:00:03|2026-03-01T00:01:03|Unknown|00:30:00|RUNNING|2\n";
    s.write("work/monday", jobs(1..3) + running);
    s.write("work/tuesday", jobs(1..6) + "6|c|u0|soon|||||2\n");
    assert_eq!(import(&s, "monday --dry-run"), [3, 0, 0, 0]);
    assert_eq!(s.json("import --list"), json!([]));
    assert_eq!(import(&s, "monday"), [3, 0, 0, 0]);
    assert_eq!(measure(&s, "cpu_hours", ""), 5.0);

    let said = s.run("spulse import tuesday 2>&1");
    assert!(
        said.contains("tuesday:7: rejected: Submit is \"soon\""),
        "{said}"
    );
    assert!(
        said.contains("2 added, 1 updated, 2 known already, 1 rejected.")
            && said.ends_with("--undo 2"),
        "{said}"
    );
    assert_eq!(import(&s, "tuesday"), [0, 0, 5, 1]);
    assert_eq!(measure(&s, "cpu_hours", ""), 10.0);

    assert!(
        s.run("spulse import --undo 2")
            .contains("0 records removed, and 3 kept")
    );
    assert_eq!(measure(&s, "cpu_hours", ""), 10.0);
    s.run("spulse import --undo 3");
    assert_eq!(measure(&s, "cpu_hours", ""), 5.0);
    let listed = &s.json("import --list")[1];
    assert_eq!(
        [&listed["label"], &listed["undone"]],
        [&json!("tuesday"), &json!(true)]
    );
    assert!(
        s.fails("spulse import --undo 9")
            .contains("no import number 9")
    );
    assert!(
        s.user("alice")
            .fails("spulse import monday")
            .contains("only root")
    );
}

#[test]
fn folders_gzip_and_standard_input_with_no_daemon() {
    let s = Sandbox::new();
    s.run("mkdir -p logs/old");
    s.write("work/logs/a", jobs(1..3));
    s.write("work/logs/old/b", jobs(3..5));
    s.write("work/logs/.hidden", "not a log");
    s.write("work/piped", jobs(5..7));
    s.run("gzip logs/old/b piped");
    assert_eq!(
        import(&s, "logs - --data-dir store <piped.gz"),
        [6, 0, 0, 0]
    );

    s.write("work/logs/README", "These are our logs.");
    s.write("work/logs/c", jobs(7..9));
    assert!(
        s.fails("spulse import logs --data-dir store")
            .contains("logs/README: the format is not recognised")
    );
    assert!(
        s.fails("spulse import logs nowhere --data-dir store")
            .contains("nowhere: No such file")
    );
    assert_eq!(measure(&s, "cpu_hours", "--data-dir store"), 16.0);

    s.write("work/long", jobs(1..20_000));
    assert!(
        s.fails("gzip <long | head -c -999 | spulse import - --data-dir store")
            .contains("cannot be read past line")
    );
}

#[test]
fn jobs_in_another_time_zone_are_refused_whole() {
    let s = Sandbox::with_aggregator("");
    s.write("work/late", jobs(140_000..140_100));
    assert_eq!(import(&s, "late --timezone Europe/Oslo"), [100, 0, 0, 0]);
    // The overlap comes after a whole batch of new jobs.
    s.write("work/all", jobs(1..140_100));
    let said = s.fails("spulse import all");
    assert!(
        said.contains("--timezone") && said.contains("Nothing was imported"),
        "{said}"
    );
    assert_eq!(measure(&s, "attempts", ""), 100.0);
}

#[test]
fn a_killed_import_is_run_again() {
    let s = Sandbox::with_aggregator("");
    let text = jobs(1..140_001);
    let mut killed = s
        .command("spulse")
        .args(["import", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    killed
        .stdin
        .as_mut()
        .unwrap()
        .write_all(text.as_bytes())
        .unwrap();
    wait_until("the first batch", || {
        s.json("import --list")[0]["added"].as_u64() > Some(0)
    });
    killed.kill().unwrap();
    killed.wait().unwrap();
    s.kill("spulse");

    s.write("work/log", text);
    let [added, updated, known, _] = import(&s, "log --data-dir ../data");
    assert!(
        added > 0 && known > 0 && (added + known, updated) == (140_000, 0),
        "{added} {updated} {known}"
    );
    assert_eq!(measure(&s, "cpu_hours", "--data-dir ../data"), 280_000.0);
}

#[test]
fn an_import_with_no_daemon_leaves_no_log_to_replay_and_guesses_no_cluster() {
    let s = Sandbox::new();
    s.write("work/named", jobs(1..3));
    s.write(
        "work/unnamed",
        jobs(1..3).replace("|Cluster|", "|").replace("|c|", "|"),
    );
    assert_eq!(import(&s, "named --data-dir store"), [2, 0, 0, 0]);
    assert_eq!(s.run("cat store/store/*.log | wc -c"), "0");
    assert!(
        s.fails("spulse import unnamed --data-dir store")
            .contains("--cluster whether it is c")
    );
    assert_eq!(
        import(&s, "unnamed --cluster c --data-dir store"),
        [0, 0, 2, 0]
    );
}

#[test]
fn a_cluster_takes_the_name_that_a_later_log_gives_it() {
    let s = Sandbox::new();
    s.write(
        "work/unnamed",
        jobs(1..4).replace("|Cluster|", "|").replace("|c|", "|"),
    );
    s.write("work/named", jobs(3..6));
    import(&s, "unnamed --data-dir store");
    assert_eq!(import(&s, "named --dry-run --data-dir store"), [2, 0, 1, 0]);
    assert!(
        s.run("spulse import named --data-dir store")
            .contains("has taken the name c")
    );
    assert_eq!(
        s.json("report --by cluster --measure attempts --data-dir store"),
        json!([{"cluster": "c", "attempts": 5}])
    );
    let said = s.run("spulse report --measure cpu_efficiency --data-dir store 2>&1");
    assert!(said.contains("there is no cpu_efficiency data"), "{said}");

    import(&s, "named --cluster old --data-dir other");
    assert!(
        s.fails("spulse import named --data-dir other")
            .contains("give --cluster \"old\"")
    );
    assert_eq!(measure(&s, "attempts", "--data-dir other"), 3.0);
}

#[test]
fn torques_days_are_imported_one_by_one() {
    let s = Sandbox::new();
    s.write("work/1", "03/01/2026 23:00:00;Q;1.srv;queue=q\n");
    s.write("work/2", "03/02/2026 01:00:00;D;1.srv;requestor=ann@srv\n");
    let added = ["1", "2", "2"].map(|day| import(&s, &format!("{day} --data-dir store")));
    assert_eq!(added, [[0; 4], [1, 0, 0, 0], [0, 0, 1, 0]]);
}

#[test]
fn the_summary_compares_only_with_a_period_that_the_history_covers() {
    let s = Sandbox::new();
    let previous = |day: &str| {
        let row = format!(
            "1|c|u|2026-02-{day}T09:00:00|2026-02-{day}T09:00:00|2026-02-{day}T10:00:00||COMPLETED|2\n"
        );
        s.write("work/log", jobs(2..4) + &row);
        import(&s, &format!("log --timezone UTC --data-dir store{day}"));
        s.json(&format!(
            "report --from 2026-03 --timezone UTC --data-dir store{day}"
        ))[0]["previous"]
            .clone()
    };
    assert_eq!([previous("01"), previous("27")], [json!(1), Value::Null]);
}

/// Other projects' logs are not ours to ship. Whoever has them keeps them beside the checkout.
#[test]
fn public_samples_give_their_known_totals() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/samples");
    let Ok(expected) = fs::read_to_string(folder.join("expected.tsv")) else {
        // The test runner hides eprintln.
        return writeln!(
            std::io::stderr(),
            "NOT RUN: no public samples in {}",
            folder.display()
        )
        .unwrap();
    };
    let s = Sandbox::new();
    let number = |row: &Value, name: &str| {
        row[name]
            .as_f64()
            .unwrap_or_else(|| panic!("no {name} in {row}"))
    };
    for (index, line) in expected.lines().skip(1).enumerate() {
        let [file, attempts, cpu_seconds, users, ..] = line.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };
        let store = format!("--data-dir store{index}");
        assert_eq!(
            import(&s, &format!("'{}' {store}", folder.join(file).display()))[3],
            0,
            "{file}"
        );
        let by_user = s.json(&format!(
            "report --by user --measure attempts,cpu_hours,jobs_ended {store}"
        ));
        let rows = by_user.as_array().unwrap();
        let sum = |name| rows.iter().map(|row| number(row, name)).sum::<f64>();
        let totals = [
            sum("attempts"),
            (sum("cpu_hours") * 3600.0).round(),
            rows.len() as f64,
        ];
        assert_eq!(
            totals.map(|total| total.to_string()),
            [attempts, cpu_seconds, users],
            "{file}"
        );

        if file == "sacct/xdmod-phillips.log" {
            let names = "jobs_started,cpu_hours,wait_mean,active_users,expansion_factor,wait_p50,wait_p90,wait_p95,wait_p99";
            let row = &s.json(&format!("report --measure {names} {store}"))[0];
            let wait_hours = number(row, "wait_mean") * number(row, "jobs_started") / 3600.0;
            let figures = [
                number(row, "jobs_started"),
                number(row, "cpu_hours"),
                wait_hours,
                number(row, "active_users"),
                number(row, "expansion_factor"),
            ];
            // XDMoD's own regression results.
            assert_eq!(
                figures.map(|figure| format!("{figure:.4}")),
                ["4046.0000", "11767.9883", "18829.9292", "4.0000", "15.0013"]
            );
            for (name, exact) in [
                ("wait_p50", 14_710.0),
                ("wait_p90", 33_943.0),
                ("wait_p95", 34_207.0),
                ("wait_p99", 35_656.0),
            ] {
                assert!(
                    (number(row, name) / exact - 1.0).abs() <= 0.01,
                    "{name} in {row}"
                );
            }
        }
    }
}
