//! The `PrivateData` of slurmdbd.conf, against what sacct and squeue show each user.

use std::collections::BTreeSet;

use spulse_tests::{Builder, Cluster, SLEEP, http_get, wait_eq, wait_until};

use super::{assert_says, get_as, token};

type Names = BTreeSet<String>;

fn names(text: &str) -> Names {
    text.split_whitespace().map(str::to_owned).collect()
}

/// The users that a command names when alice runs it.
fn shown_to_alice(c: &Cluster, command: &str) -> Names {
    let rows = c.user("alice").json(command);
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row["user"].as_str().unwrap().to_owned())
        .collect()
}

fn alices_history(c: &Cluster) -> Names {
    shown_to_alice(c, "report --by user --measure jobs_started")
}

/// Starts the cluster, with one running job each of alice and bob.
fn start_with_jobs(builder: Builder) -> Cluster {
    let c = builder.node("n1", "CPUs=8").accounting().start();
    c.run("sacctmgr -i add account physics; sacctmgr -i add user alice,bob account=physics");
    for user in ["alice", "bob"] {
        c.user(user).sbatch(SLEEP);
    }
    c.wait_metric("slurm_queue_running", &[], 2.0);
    c
}

#[track_caller]
fn wait_status(c: &Cluster, words: &str) {
    wait_until(&format!("the status to say {words:?}"), || {
        c.user("alice").run("spulse status").contains(words)
    });
}

#[track_caller]
fn wait_doctor(c: &Cluster, words: &str) {
    wait_until(&format!("the doctor to say {words:?}"), || {
        let output = c.try_run("spulse doctor --config $SANDBOX/spulse.toml --format json");
        String::from_utf8_lossy(&output.stdout).contains(words)
    });
}

#[test]
fn private_data_of_slurmdbd_alone_guards_the_history() {
    let c = start_with_jobs(Cluster::builder().file("slurmdbd.conf", "PrivateData=jobs,usage"));
    let sacct = |user: &str| names(&c.user(user).run("sacct -anX -o user"));
    wait_eq(
        "slurmdbd to have both jobs",
        || sacct("root"),
        names("alice bob"),
    );
    assert_eq!(sacct("alice"), names("alice"));
    assert_eq!(alices_history(&c), sacct("alice"));

    wait_status(&c, "jobs, usage in the history (slurmdbd.conf)");
    assert_eq!(alices_history(&c), sacct("alice"));
    assert_eq!(
        shown_to_alice(&c, "jobs"),
        names(&c.user("alice").run("squeue -h -o %u"))
    );
    assert_eq!(shown_to_alice(&c, "jobs"), names("alice bob"));
    assert_eq!(shown_to_alice(&c, "events --job 1,2"), sacct("alice"));
    // As with scontrol, she may look at bob's job while it is in the queue.
    assert_says(&c.user("alice").run("spulse job 2"), "bob");
    let proxy = token(&c, "proxy", "test", "proxy");
    let (code, page) = get_as(&c, &proxy, "alice", "/job?id=2");
    assert_eq!(code, 200);
    assert_says(&page, "bob");
    assert_says(&page, "Its past is private.");
    let now = c.run("date +%Y-%m-%dT%H:%M:%S");
    assert_eq!(
        shown_to_alice(&c, &format!("jobs --at {now}")),
        sacct("alice")
    );
    assert!(!c.user("alice").run("spulse export").contains("bob"));
    for path in ["/api/v1/report?by=user", "/api/v1/attempts"] {
        assert_eq!(http_get(&c.url(path), &[]).unwrap().0, 403, "{path}");
    }

    // The site opens its history.
    c.run("sed -i /^PrivateData/d $SANDBOX/slurmdbd.conf");
    c.restart("slurmdbd");
    c.restart("slurmctld");
    assert_eq!(sacct("alice"), names("alice bob"));
    wait_eq("the history to open", || alices_history(&c), sacct("alice"));

    // That answer outlasts a restart of everything while slurmdbd is away.
    c.stop("slurmdbd");
    c.restart("slurmctld");
    wait_doctor(&c, "its last answer holds");
    c.restart("spulse");
    assert_eq!(alices_history(&c), names("alice bob"));
}

#[test]
fn the_history_is_private_until_slurmdbd_has_answered() {
    // This sacctmgr hangs the first time, and works once the file `answer` is there.
    let sacctmgr = r#"
        test -e $SANDBOX/answer && exec sacctmgr "$@"
        test -e $SANDBOX/hung && { echo no route to slurmdbd >&2; exit 1; }
        echo $$ >$SANDBOX/hung
        exec sleep 3000"#;
    let builder = Cluster::builder().script("hanging", sacctmgr);
    let c = start_with_jobs(builder.plugin_option("sacctmgr=$SANDBOX/hanging"));
    wait_status(&c, "the whole history, since slurmdbd has not yet told");
    assert_eq!(alices_history(&c), names("alice"));
    assert_eq!(shown_to_alice(&c, "jobs"), names("alice bob"));

    wait_doctor(&c, "no route to slurmdbd");
    assert_says(&c.log("slurmctld"), "sacctmgr got no answer");
    // It has been killed, and reaped too.
    c.fails("test -e /proc/$(cat $SANDBOX/hung)");
    assert_eq!(alices_history(&c), names("alice"));

    c.write("answer", "");
    wait_eq(
        "the history to open",
        || alices_history(&c),
        names("alice bob"),
    );
    wait_doctor(&c, "test keeps nothing private");
}

#[test]
fn sacctmgr_inherits_nothing_from_slurmctld() {
    // No shell comes between, since one would reset the signals and open descriptors itself.
    let spy = r#"#!/usr/bin/perl
        open my $status, "<", "/proc/self/status";
        my @signals = grep /^Sig(Blk|Ign)/, <$status>;
        close $status;
        my @files = grep { defined && !/spy$/ } map readlink, glob "/proc/self/fd/*";
        open my $out, ">", "$0.part";
        print $out @signals, scalar(@files), " descriptors\n";
        close $out;
        rename "$0.part", "$0.saw";"#;
    let builder = Cluster::builder().accounting().file("spy", spy);
    let c = builder.plugin_option("sacctmgr=$SANDBOX/spy").build();
    c.run("chmod 755 $SANDBOX/spy");
    c.boot();
    wait_until("the plugin to run its sacctmgr", || {
        c.path("spy.saw").exists()
    });

    let saw = c.read("spy.saw");
    let signals = |name: &str| {
        let mask = saw.lines().find_map(|line| line.strip_prefix(name));
        u64::from_str_radix(mask.unwrap().trim(), 16).unwrap()
    };
    // Perl ignores SIGFPE itself, and signals 32 and 33 are the C library's own.
    let not_ours = 1 << 7 | 1 << 31 | 1 << 32;
    assert_eq!(signals("SigBlk:"), 0, "{saw}");
    assert_eq!(signals("SigIgn:") & !not_ours, 0, "{saw}");
    assert_says(&saw, "\n3 descriptors");
}
