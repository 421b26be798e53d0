//! Jobs that share an id: after `slurmctld -c`, on another cluster, or a year apart. Each must keep to itself.

use serde_json::Value;
use spulse_tests::{Cluster, eventually, wait_eq, wait_until};

use super::{page_text, start, wait_measured};

/// Restarts slurmctld with no state, so that ids begin at 1 again.
fn wipe_the_queue(c: &Cluster) {
    c.stop("slurmctld");
    // Even with -c, Slurm reads the last id from this file if it is there.
    c.run("rm ../state/job_state*");
    c.redefine("slurmctld", |daemon| daemon.line += " -c");
    c.start("slurmctld");
    // slurmd would refuse the new job, whose id it remembers as revoked.
    c.stop("n1");
    c.run("rm -f ../slurmd/n1/cred_state*");
    c.start("n1");
    c.wait_node("n1", "idle");
}

fn column(rows: &Value, name: &str) -> Vec<String> {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row[name].to_string().replace('"', ""))
        .collect()
}

/// Job 1 holds 200 MiB and exits with 7. Then another job 1 is submitted by `second_user`, and does nothing.
fn reuse_an_id(c: &Cluster, second_user: &str) -> [Value; 2] {
    let first = c
        .user("alice")
        .sbatch("-J first --mem 500 --wrap 'srun work hold 200 rest 1; exit 7'");
    let first_shown = wait_measured(c, first, 1);
    c.wait_queue_empty();
    wipe_the_queue(c);
    let second = c
        .user(second_user)
        .sbatch("-J second -o second.out --mem 500 --wrap 'work rest 1'");
    assert_eq!((first, second), (1, 1));
    wait_until("the second job to show", || {
        c.run("spulse job 1").contains("second")
    });
    [first_shown, wait_measured(c, second, 1)]
}

fn assert_has_nothing_of_the_first(second: &Value) {
    let used = &second["efficiency"];
    assert_eq!(column(&used["steps"], "name"), ["batch"], "{second}");
    assert_eq!(column(&used["steps"], "exit_code"), ["0"], "{second}");
    assert!(used["peak_memory_mib"].as_u64() < Some(50), "{second}");
    assert_eq!(
        column(&second["timeline"], "detail"),
        ["second"; 3],
        "{second}"
    );
}

/// The peak memory of each job 1 in the history, oldest first, once both have one.
fn peaks_in_history(c: &Cluster) -> Vec<u64> {
    eventually("usage to be joined", || {
        let listed = c.run("spulse export --format jsonl");
        let mut rows: Vec<Value> = listed.lines().map(|line| line.parse().unwrap()).collect();
        rows.sort_by_key(|row| row["name"].to_string());
        let peaks = rows.iter().map(|row| row["peak_memory_mib"].as_u64());
        peaks
            .collect::<Option<Vec<_>>>()
            .filter(|peaks| peaks.len() == 2)
            .ok_or(listed)
    })
}

#[test]
fn the_next_owner_of_an_id_sees_nothing_of_the_earlier_job() {
    let c = start(Cluster::builder().spank().conf("PrivateData=jobs"));
    reuse_an_id(&c, "bob");

    let bob = c.user("bob");
    assert_has_nothing_of_the_first(&bob.json("job 1")[0]);
    assert!(!bob.run("spulse job 1").contains("had this id"));
    assert_eq!(column(&bob.json("events -j 1"), "user"), ["bob"; 3]);
    let of_alice = &c.user("alice").json("job 1")[0];
    assert_eq!(
        (&of_alice["name"], &of_alice["exit_code"]),
        (&"first".into(), &7.into())
    );
    assert_eq!(
        column(&of_alice["efficiency"]["steps"], "name"),
        ["batch", "0"]
    );
    let peaks = peaks_in_history(&c);
    assert!(peaks[0] >= 200 && peaks[1] < 50, "{peaks:?}");
}

#[test]
fn one_users_two_jobs_with_an_id_are_told_apart_everywhere() {
    let c = start(Cluster::builder().spank());
    let [first, second] = reuse_an_id(&c, "alice");
    assert_has_nothing_of_the_first(&second);
    assert_eq!(column(&c.json("events -j 1"), "detail"), ["second"; 3]);
    assert_eq!(c.json("events -j 1 --from 1h").as_array().unwrap().len(), 6);
    assert_eq!(c.json("why 1")[0]["job"]["name"], "second");
    let used = c.get_json("/api/v1/efficiency?id=1");
    assert_eq!(used["attempts"].as_array().unwrap().len(), 1, "{used}");
    let peaks = peaks_in_history(&c);
    assert!(peaks[0] >= 200 && peaks[1] < 50, "{peaks:?}");

    let submitted = &first["submit_time"];
    assert!(
        c.run("spulse job 1")
            .contains(&format!("--submitted @{submitted}"))
    );
    let again = &c.json(&format!("job 1 --submitted @{submitted}"))[0];
    for field in ["name", "exit_code", "timeline"] {
        assert_eq!(again[field], first[field]);
    }
    assert_eq!(again["efficiency"]["steps"], first["efficiency"]["steps"]);
    let why = c.json(&format!("why 1 --submitted @{submitted}"));
    assert_eq!(why[0]["job"]["name"], "first");

    let list = c.get("/attempts");
    let links = list.split("href=\"job?").skip(1);
    let links = links.map(|rest| rest.split('"').next().unwrap().replace("&amp;", "&"));
    let pages: Vec<_> = links
        .map(|link| page_text(&c, &format!("/job?{link}")))
        .collect();
    assert!(
        pages[0].contains("second") && !pages[0].contains("code 7"),
        "{}",
        pages[0]
    );
    assert!(
        pages[1].contains("code 7") && !pages[1].contains("second"),
        "{}",
        pages[1]
    );
}

#[test]
fn a_job_of_another_cluster_or_year_is_no_attempt_and_lends_no_usage() {
    let c = Cluster::builder().start();
    c.write(
        "work/old.txt",
        "JobID|JobName|User|Submit|Start|End|AllocCPUS|State|TotalCPU\n\
         1|ancient|alice|2020-01-01T00:00:00|2020-01-01T00:00:00|2020-01-01T01:00:00|4|COMPLETED|01:00:00\n",
    );
    let job = c.running("alice", "-J today");
    assert_eq!(job, 1);
    wait_eq(
        "the job",
        || c.run("spulse jobs --format csv | grep -c RUNNING || true"),
        "1",
    );
    c.run("spulse import old.txt --cluster test --timezone UTC");
    c.run("sed -i s/2020/2021/g old.txt; spulse import old.txt --cluster other --timezone UTC");

    let page = page_text(&c, "/job?id=1");
    assert!(
        page.contains("today") && page.contains("No usage was reported"),
        "{page}"
    );
    assert!(
        !page.contains("ancient") && !page.contains("Attempts"),
        "{page}"
    );
    assert!(page.contains("On test 2020-01-01"), "{page}");

    assert!(
        !page.contains("On other"),
        "a cluster with no controller is private: {page}"
    );

    let shown = c.json("job 1");
    assert_eq!(column(&shown, "name"), ["today"]);
    assert_eq!(shown[0]["efficiency"], Value::Null);
    assert!(c.run("spulse job 1").contains("add -M other"));
    let other = c.json("job 1 -M other");
    assert_eq!(other[0]["efficiency"]["cpu_efficiency"], 0.25);
}
