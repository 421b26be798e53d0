//! `PrivateData`, against what Slurm's own commands show each user.

use std::collections::BTreeSet;

use serde_json::Value;
use spulse_tests::{Cluster, Metrics, SLEEP, Sandbox, http_get, wait_eq, wait_until};

use super::{assert_says, get_as, token};

/// Carol coordinates physics, which has optics below it. Dave is an operator. Ann Wu has no association.
const USERS: [&str; 6] = ["alice", "bob", "carol", "dave", "ann.lee", "ann.wu"];

type Words = BTreeSet<String>;

fn words(text: &str) -> Words {
    text.split_whitespace().map(str::to_owned).collect()
}

fn column(rows: &Value, key: &str) -> Words {
    rows.as_array()
        .unwrap()
        .iter()
        .filter_map(|row| row[key].as_str())
        .flat_map(words)
        .collect()
}

fn labels(metrics: &Metrics, family: &str, key: &str) -> Words {
    metrics
        .select(family, &[])
        .iter()
        .filter_map(|sample| sample.labels.get(key))
        .flat_map(|text| words(text))
        .collect()
}

fn set_private_data(c: &Cluster, flags: &str) {
    c.run(&format!(
        "sed -i 's/^PrivateData=.*/PrivateData={flags}/' $SLURM_CONF"
    ));
    c.run("scontrol reconfigure");
}

/// Every route of the API as it is, and some with the questions that would give the most away.
pub fn paths() -> Vec<String> {
    let routes = include_str!("../../../aggregator/src/web/api.rs")
        .split(".route(\"/")
        .skip(1);
    let questions = "queue?group_by=user&group_by=account rpcs?group_by=user events?job_ids=3 attempts?job=3 \
                     report?by=user,account,name report?by=level1 why?id=3 why?id=4 efficiency?id=3";
    let api = routes
        .map(|rest| rest.split('"').next().unwrap())
        .chain(questions.split_whitespace());
    let pages = "/metrics / /now /scheduler /jobs /nodes /job?id=3 /job?id=4 /node?name=n1 /usage?from=2025 /usage \
                 /attempts /explore?by=user&split=account /explore.csv?by=name";
    api.map(|path| format!("/api/v1/{path}"))
        .chain(pages.split_whitespace().map(String::from))
        .collect()
}

#[track_caller]
fn assert_never_named(names: &[&str], get: impl Fn(&str) -> (u16, String)) {
    for path in paths() {
        let (code, text) = get(&path);
        assert!(code < 500, "{path}: {text}");
        assert_eq!(
            names.iter().find(|name| text.contains(*name)),
            None,
            "{path}: {text}"
        );
    }
}

#[test]
fn a_cluster_with_no_controller_is_private_until_declared_public() {
    let s = Sandbox::with_aggregator("");
    let job = |id, user| {
        format!(
            "{id}|{user}|physics|main|2025-03-01T10:00:00|2025-03-01T11:00:00|2025-03-01T12:00:00|COMPLETED|4"
        )
    };
    let header = "JobID|User|Account|Partition|Submit|Start|End|State|NCPUS";
    s.write(
        "work/old.txt",
        format!("{header}\n{}\n{}\n", job(1, "alice"), job(3, "bob")),
    );
    assert_says(
        &s.user("alice").fails("spulse import old.txt --cluster old"),
        "only root",
    );
    s.run("spulse import old.txt --cluster old");
    let seen = |user: &str| column(&s.user(user).json("report --by user"), "user");
    let anonymous = |path: &str| http_get(&s.url(path), &[]).unwrap();

    assert_eq!(
        ["root", "alice", "carol"].map(seen),
        ["alice bob", "alice", ""].map(words)
    );
    assert_eq!(
        s.get_json("/api/v1/report?measure=cpu_hours")[0]["cpu_hours"],
        8
    );
    assert_says(&anonymous("/api/v1/report?by=user").1, "public_clusters");
    assert_never_named(&["alice", "bob", "physics"], anonymous);
    let (own, other) = (
        token(&s, "own", "old", "read"),
        token(&s, "other", "new", "read"),
    );
    assert_says(&get_as(&s, &own, "", "/api/v1/report?by=user").1, "bob");
    assert_never_named(&["alice", "bob", "physics", "\"old\""], |path| {
        get_as(&s, &other, "", path)
    });

    s.write("spulse.toml", "[access]\npublic_clusters = ['old']");
    s.restart("spulse");
    assert_eq!(
        column(&s.get_json("/api/v1/report?by=user"), "user"),
        words("alice bob")
    );

    // As with sreport and sacct, usage may be private where jobs are not.
    s.write(
        "spulse.toml",
        "[access]\npublic_clusters = ['old']\nprivate_data = ['usage']",
    );
    s.restart("spulse");
    assert_eq!(seen("alice"), words("alice"));
    assert_says(&get_as(&s, &own, "alice", "/api/v1/attempts").1, "bob");
}

#[test]
fn each_user_sees_what_slurm_shows_them() {
    let c = Cluster::builder()
        .node("n1", "CPUs=8")
        .accounting()
        .conf("PrivateData=jobs,usage,reservations")
        .start();
    c.run(
        "sacctmgr -i add account physics,chem; sacctmgr -i add account optics parent=physics
         sacctmgr -i add user alice account=physics; sacctmgr -i add user bob account=optics
         sacctmgr -i add user carol,ann.lee account=chem; sacctmgr -i add user dave account=chem adminlevel=operator
         sacctmgr -i add coordinator account=physics names=carol",
    );
    // slurmctld hears of a coordinator's sub-accounts, and works out shares, when it starts.
    c.restart("slurmctld");
    for (user, account) in [("alice", "physics"), ("bob", "optics"), ("ann.lee", "chem")] {
        c.running(user, &format!("-A {account} -J secret-{account}"));
    }
    c.user("ann.wu")
        .sbatch(&format!("--hold -J secret-none {SLEEP}"));
    for (name, user) in [("first", "alice"), ("second", "bob")] {
        let start = if name == "first" {
            "now+10days"
        } else {
            "now+20days"
        };
        c.run(&format!(
            "scontrol create reservation={name} users={user} nodes=n1 flags=ignore_jobs starttime={start} duration=1"
        ));
    }
    let (proxy, read) = (
        token(&c, "proxy", "test", "proxy"),
        token(&c, "read", "test", "read"),
    );
    let scrape = |user: &str| Metrics::parse(&get_as(&c, &proxy, user, "/metrics").1);
    let api = |user: &str, path: &str| -> Value {
        serde_json::from_str(&get_as(&c, &proxy, user, path).1).unwrap()
    };
    wait_eq(
        "the reservations",
        || scrape("root").select("slurm_reservation_info", &[]).len(),
        2,
    );
    wait_eq("the jobs", || c.json("jobs").as_array().unwrap().len(), 4);
    c.wait_metric("slurm_queue_running", &[], 3.0);

    // Later releases show every coordinator the jobs that have no account, which Spulse does not.
    let shown = |user: &str| {
        let owners = words(&c.user(user).run("squeue -h -o %u"));
        if user == "carol" {
            &owners - &words("ann.wu")
        } else {
            owners
        }
    };
    assert_eq!(shown("carol"), words("alice bob"));
    for user in USERS {
        let shell = c.user(user);
        let owners = shown(user);
        wait_eq(
            &format!("{user}'s jobs"),
            || column(&shell.json("jobs"), "user"),
            owners.clone(),
        );
        assert_eq!(
            column(&api(user, "/api/v1/jobs")["jobs"], "user"),
            owners,
            "{user}"
        );
        assert_eq!(
            column(&api(user, "/api/v1/events")["events"], "user"),
            owners,
            "{user}"
        );
        let by_user = api(user, "/api/v1/queue?group_by=user");
        assert_eq!(
            by_user["rows"].as_array().unwrap().len(),
            owners.len(),
            "{user}"
        );

        assert_eq!(
            column(&api(user, "/api/v1/attempts")["attempts"], "user"),
            owners,
            "{user}"
        );
        assert_eq!(
            column(
                &shell.json("report --by user --measure jobs_submitted"),
                "user"
            ),
            owners,
            "{user}"
        );
        let hidden: Vec<_> = USERS
            .into_iter()
            .filter(|other| *other != user && !owners.contains(*other))
            .collect();
        if user != "dave" {
            assert_never_named(&hidden, |path| get_as(&c, &proxy, user, path));
        }

        let metrics = scrape(user);
        let running = words(&shell.run("squeue -h -t running -o %u"));
        assert_eq!(
            labels(&metrics, "slurm_user_jobs_running", "user"),
            running,
            "{user}"
        );
        let reservations = words(&shell.run(
            "scontrol -o show reservation | sed -n 's/^ReservationName=\\([a-z]*\\).*/\\1/p'",
        ));
        assert_eq!(
            labels(&metrics, "slurm_reservation_info", "reservation_name"),
            reservations,
            "{user}"
        );
        let accounts = words(&shell.run("sshare -nP -o account,user | sed -n 's/|$//p'"));
        let shares = || labels(&scrape(user), "slurm_account_fairshare", "account");
        wait_eq(&format!("{user}'s shares"), shares, accounts.clone());
        assert_eq!(
            labels(&metrics, "slurm_cpu_seconds_total", "account"),
            &accounts - &words("root"),
            "{user}"
        );
        let callers = labels(&metrics, "slurm_user_rpc_calls_total", "user");
        assert!(
            user == "dave" || callers.is_subset(&words(user)),
            "{user} sees {callers:?}"
        );
    }
    c.user("alice").fails("spulse job 2");
    assert_says(&get_as(&c, &read, "", "/api/v1/jobs").1, "secret-chem");

    // Without a token, a user's name counts for nothing.
    let anonymous = |path: &str| http_get(&c.url(path), &[("X-Forwarded-User", "root")]).unwrap();
    for path in [
        "jobs",
        "queue?group_by=account",
        "queue?users=alice",
        "rpcs?group_by=user",
        "events?job_ids=1",
    ] {
        assert_eq!(anonymous(&format!("/api/v1/{path}")).0, 403, "{path}");
    }
    assert_never_named(
        &[&USERS[..], &["physics", "optics", "\"chem", "secret-"]].concat(),
        anonymous,
    );

    // Labels take the place of coordinators.
    c.run("printf 'MCSPlugin=mcs/user\\nMCSParameters=enforced,noselect,privatedata\\n' >>$SLURM_CONF");
    c.restart("slurmctld");
    let labelled = c
        .user("alice")
        .sbatch(&format!("--hold -A physics {SLEEP}"))
        .to_string();
    wait_eq(
        "the labelled job",
        || column(&c.json("jobs"), "id").contains(&labelled),
        true,
    );
    for user in USERS {
        let (ours, slurms) = (
            column(&c.user(user).json("jobs"), "id"),
            words(&c.user(user).run("squeue -h -o %i")),
        );
        assert!(
            ours.is_subset(&slurms),
            "{user} sees {ours:?}, and in squeue {slurms:?}"
        );
        assert_eq!(
            [&ours, &slurms].map(|ids| ids.contains(&labelled)),
            [["alice", "dave"].contains(&user); 2]
        );
    }
    assert_never_named(&["secret-physics", "secret-optics"], |path| {
        get_as(&c, &proxy, "carol", path)
    });
    assert_eq!(
        column(
            &c.user("carol")
                .json("report --by user --measure jobs_submitted"),
            "user"
        ),
        words("")
    );

    // With usage alone private, the queue is open to users but not to strangers.
    c.run("sed -i s/,privatedata// $SLURM_CONF");
    set_private_data(&c, "usage,events");
    wait_eq(
        "alice's jobs",
        || column(&c.user("alice").json("jobs"), "user"),
        words(&c.user("alice").run("squeue -h -o %u")),
    );
    assert_eq!(
        labels(&scrape("alice"), "slurm_cpu_seconds_total", "account"),
        words("")
    );
    assert_eq!(anonymous("/api/v1/jobs").0, 403);
    c.user("alice").run("sinfo; spulse nodes");
    assert_eq!(
        ["alice", "dave"].map(|user| get_as(&c, &proxy, user, "/api/v1/events?nodes=n1").0),
        [403, 200]
    );

    set_private_data(&c, "nodes,partitions");
    wait_until("the new settings", || anonymous("/api/v1/jobs").0 == 200);
    for user in ["alice", "carol", "dave"] {
        let (shell, metrics) = (c.user(user), scrape(user));
        let sees = |line: &str| shell.try_run(line).status.success();
        assert_eq!(sees("sinfo"), user == "dave");
        assert_eq!(sees("spulse nodes"), sees("scontrol show node"), "{user}");
        assert_eq!(
            metrics
                .samples
                .iter()
                .any(|sample| sample.labels.contains_key("node")),
            sees("sinfo"),
            "{user}"
        );
        assert_eq!(
            metrics.get("slurm_partition_up", &[]).is_some(),
            sees("scontrol show partition"),
            "{user}"
        );
        assert_eq!(metrics.sum("slurm_nodes_total", &[]), 1.0);
    }
    assert_eq!(anonymous("/api/v1/node-totals?names=n1").0, 403);
}
