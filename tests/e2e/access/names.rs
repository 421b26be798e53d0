//! Sites name accounts, QOSs, wckeys, reservations and partitions after their projects. Whoever may not see a
//! project's jobs must not learn of it by any of those names.

use spulse_tests::{Cluster, Metrics, SLEEP, Sandbox, http_get, wait_eq};

use super::{assert_says, get_as, private::paths, token};

/// The usual paths, and a question by each dimension that any query has.
fn every_question(s: &Sandbox) -> Vec<String> {
    let mut paths = paths();
    let catalog = s.get_json("/api/v1/catalog");
    for dimension in catalog["dimensions"].as_array().unwrap() {
        let dimension = dimension.as_str().unwrap();
        for measure in ["attempts", "utilization", "cost"] {
            paths.push(format!("/api/v1/report?by={dimension}&measure={measure}"));
        }
        paths.push(format!("/explore?by={dimension}"));
    }
    for dimension in ["qos", "account", "reason", "partition", "each_partition"] {
        paths.push(format!("/api/v1/queue?group_by={dimension}"));
        paths.push(format!("/api/v1/node-totals?group_by={dimension}"));
    }
    paths
}

#[track_caller]
fn assert_no_secret(paths: &[String], get: impl Fn(&str) -> (u16, String)) {
    let mut leaks = Vec::new();
    for path in paths {
        let (code, text) = get(path);
        assert!(code < 500, "{path}: {text}");
        let found = text.match_indices("secret");
        let mut names: Vec<String> = found
            .map(|(start, _)| text[start..].chars().take(10).collect())
            .collect();
        names.sort();
        names.dedup();
        leaks.extend(names.iter().map(|name| format!("{path}: {name}")));
    }
    assert_eq!(leaks, [""; 0]);
}

#[test]
fn no_project_is_named_to_those_who_may_not_see_its_jobs() {
    let c = Cluster::builder()
        .nodes("n", 2, "CPUs=4")
        .accounting()
        .conf("PrivateData=jobs")
        .file(
            "spulse.toml",
            "reports.hierarchy = ['tree.csv']\n[[reports.price]]\nqos = 'normal'\ncpu_hour = 1",
        )
        .file("tree.csv", "account,school\nsecret-acc,secret-sch")
        .start();
    c.run(
        "sacctmgr -i add qos secret-qos; sacctmgr -i add account secret-acc,open
         sacctmgr -i add user alice account=secret-acc qos=secret-qos; sacctmgr -i add user bob account=open
         scontrol create reservation=secret-res users=alice nodes=n2 starttime=now duration=60",
    );
    let project = "-A secret-acc -q secret-qos --wckey secret-key --reservation secret-res --comment secret-com";
    c.running("alice", project);
    c.user("alice").sbatch(&format!("{project} --hold {SLEEP}"));
    c.running("bob", "-A open");
    let (read, proxy) = (
        token(&c, "read", "test", "read"),
        token(&c, "proxy", "test", "proxy"),
    );
    wait_eq("the jobs", || c.json("jobs").as_array().unwrap().len(), 3);
    c.wait_metric("slurm_queue_running", &[], 2.0);
    let whole = get_as(&c, &read, "", "/metrics").1;
    assert_says(&whole, "qos=\"secret-qos\"");
    assert_says(&whole, "reservation_name=\"secret-res\"");

    let paths = every_question(&c);
    let anonymous = |path: &str| http_get(&c.url(path), &[]).unwrap();
    let bob = |path: &str| get_as(&c, &proxy, "bob", path);
    assert_no_secret(&paths, anonymous);
    // A filter must not confirm a guess either.
    for path in [
        "queue?qos=guess",
        "report?where=qos%3Dguess",
        "report?where=wckey%3Dguess",
    ] {
        assert_eq!(anonymous(&format!("/api/v1/{path}")).0, 403, "{path}");
    }
    // As in scontrol, a user sees every reservation unless those are private too.
    assert_says(
        &c.user("bob").run("scontrol show reservation"),
        "secret-res",
    );
    assert_says(&bob("/metrics").1, "secret-res");

    // Now no command of Slurm's names a partition to bob, but for that of his own job.
    c.run("sed -i 's/^PrivateData=.*/PrivateData=jobs,accounts,reservations,partitions,nodes/' $SLURM_CONF");
    c.run("echo PartitionName=secret-par Nodes=n1 >>$SLURM_CONF");
    c.restart("slurmctld");
    c.running("alice", "-A secret-acc -q secret-qos -p secret-par");
    c.wait_metric("slurm_queue_running", &[], 3.0);
    wait_eq(
        "the partition's capacity",
        || {
            c.run("spulse report --by partition --measure utilization")
                .contains("secret-par")
        },
        true,
    );
    assert!(
        !c.user("bob")
            .run("sinfo -a || true; squeue -a; scontrol show node || true; scontrol show partition || true")
            .contains("secret")
    );
    assert_no_secret(&paths, anonymous);
    assert_no_secret(&paths, bob);
    let totals = Metrics::parse(&anonymous("/metrics").1);
    assert_eq!(totals.sum("slurm_nodes_total", &[]), 2.0);
    assert_eq!(totals.sum("slurm_jobs_started_total", &[]), 3.0);
    assert_eq!(
        c.user("bob")
            .json("report --by partition --measure attempts")[0]["partition"],
        "main"
    );

    // The complaint about a hierarchy file quotes its line.
    c.write("tree.csv", "account,school\nsecret-acc,one\nsecret-acc,two");
    assert_says(&c.fails("spulse report"), "secret-acc");
    assert_no_secret(&paths, anonymous);
    assert_no_secret(&paths, bob);
}
