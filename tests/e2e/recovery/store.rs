//! A damaged store is refused, the manual's steps bring it back, and a full one says so and still expires.

use std::fs;

use spulse_tests::{Cluster, Sandbox, http_get, wait_eq, wait_until};

const MANUAL: &str = include_str!("../../../docs/reliability.md");

/// Imports one job for each of those numbers of days ago, with no daemon.
fn import_jobs(s: &Sandbox, days_ago: &str) {
    let rows = format!(
        "echo 'JobID|User|Submit|Start|End|State|NCPUS'; for days in {days_ago}; do \
         t=$(date -d \"$days days ago\" +%s); echo \"$days|ann|$t|$t|$((t + 60))|COMPLETED|1\"; done"
    );
    s.run(&format!(
        "({rows}) | spulse import - --data-dir $SANDBOX/data"
    ));
}

fn jobs_ended(s: &Sandbox) -> u64 {
    let report = s.json("report --measure jobs_ended");
    report[0]["jobs_ended"].as_u64().unwrap_or(0)
}

/// Neither the daemon nor `verify` accepts the store, and neither changes it.
#[track_caller]
fn assert_refused(s: &Sandbox) {
    let files = || s.run("cd $SANDBOX/data/store; ls -l --full-time; cat ./* | cksum");
    let before = files();
    let serve = "timeout 30 spulse serve --config $SANDBOX/spulse.toml --data-dir $SANDBOX/data \
                 --socket $SANDBOX/spulse.sock --http 127.0.0.1:0";
    for command in [serve, "spulse verify $SANDBOX/data"] {
        let refusal = s.fails(command);
        assert!(refusal.contains("it is damaged"), "{command}: {refusal}");
    }
    assert_eq!(files(), before);
}

/// Runs the first commands under a heading of the manual, on the sandbox's daemon and folders.
fn follow_manual(s: &Sandbox, heading: &str) {
    let (_, section) = MANUAL.split_once(&format!("# {heading}\n")).unwrap();
    let (_, block) = section.split_once("```sh\n").unwrap();
    let (block, _) = block.split_once("```").unwrap();
    for line in block.lines() {
        let command = line.strip_prefix("sudo ").unwrap();
        match command {
            "systemctl stop spulse" => assert!(!s.is_running("spulse")),
            "systemctl start spulse" => s.start("spulse"),
            _ => {
                let command = command
                    .replace("/var/lib/spulse", "$SANDBOX/data")
                    .replace("BACKUP", "$SANDBOX/backup")
                    .replace("spulse:", "root:");
                s.run(&command);
            }
        }
    }
}

#[test]
fn a_cut_manifest_is_refused_and_nothing_is_touched() {
    let s = Sandbox::new();
    import_jobs(&s, "3 2 1");
    let name = s.read("data/store/CURRENT");
    let manifest = s.path("data/store").join(name.trim());
    let whole = fs::read(&manifest).unwrap();
    for tenths in 0..10 {
        fs::write(&manifest, &whole[..whole.len() * tenths / 10]).unwrap();
        assert_refused(&s);
    }
    follow_manual(&s, "Without a backup");
    assert_eq!(jobs_ended(&s), 3);
}

#[test]
fn a_flipped_bit_in_the_log_is_refused_and_the_manual_recovers_every_job() {
    let c = Cluster::builder().accounting().start();
    let run_jobs = |count: u32, total: usize| {
        c.run(&format!(
            "for i in $(seq {count}); do sbatch -Q -o /dev/null --wrap true; done"
        ));
        wait_eq("the history", || jobs_ended(&c), total as u64);
        wait_until("slurmdbd to have the jobs", || {
            c.run("sacct -X -n -o State").matches("COMPLETED").count() == total
        });
    };
    run_jobs(2, 2);
    c.run("spulse backup $SANDBOX/backup");
    run_jobs(3, 5);
    let beside_the_daemon = c.run("spulse verify $SANDBOX/data");
    assert!(beside_the_daemon.contains("is sound. It holds 5 attempts"));

    // With the controller away, and its spool gone, only sacct has what the store loses.
    c.kill("spulse");
    c.stop("slurmctld");
    c.run("rm -r $SANDBOX/spool/*");
    let log = c.run("ls $SANDBOX/data/store/*.log | tail -1");
    let mut bytes = fs::read(log.trim()).unwrap();
    bytes[20] ^= 1;
    fs::write(log.trim(), bytes).unwrap();
    assert_refused(&c);

    let import = format!("{} | spulse import -", spulse_import::SACCT_COMMAND);
    for way in ["From a backup", "Without a backup"] {
        follow_manual(&c, way);
        assert_eq!(jobs_ended(&c), 2, "{way}");
        c.run(&import);
        assert_eq!(jobs_ended(&c), 5, "{way}");
        if way == "From a backup" {
            c.stop("spulse");
            c.run("cd $SANDBOX/data; rm -r store; mv store.old store");
        }
    }

    // The controller's snapshot tells of the same five jobs again.
    c.start("slurmctld");
    c.wait_connected();
    wait_until("the controller", || c.try_run("sinfo").status.success());
    run_jobs(1, 6);
}

#[test]
fn verify_finds_a_flipped_bit_inside_a_backup() {
    let s = Sandbox::new();
    import_jobs(&s, "3 2 1");
    s.run("spulse backup $SANDBOX/backup --data-dir $SANDBOX/data");
    let verify = "spulse verify $SANDBOX/backup";
    assert!(s.run(verify).contains("is sound. It holds 3 attempts"));
    for table in s.run("ls $SANDBOX/backup/store/*.sst").lines() {
        let whole = fs::read(table).unwrap();
        let mut flipped = whole.clone();
        flipped[5] ^= 1;
        fs::write(table, flipped).unwrap();
        let (refusal, name) = (s.fails(verify), table.rsplit('/').next().unwrap());
        assert!(
            refusal.contains("is damaged") && refusal.contains(name),
            "{refusal}"
        );
        fs::write(table, whole).unwrap();
    }
}

#[test]
fn below_the_floor_healthz_fails_and_history_still_expires() {
    let s = Sandbox::new();
    import_jobs(&s, "90 2");
    s.write(
        "spulse.toml",
        "[store]\nkeep_history_days = 30\nmin_free_mib = 1_000_000_000\n",
    );
    s.start("spulse");
    let (status, body) = http_get(&s.url("/healthz"), &[]).unwrap();
    assert_eq!(status, 503);
    assert!(body.contains("store.min_free_mib"), "{body}");
    wait_eq("the jobs that are kept", || jobs_ended(&s), 1);

    s.write("spulse.toml", "[store]\nmin_free_mib = 0\n");
    s.restart("spulse");
    assert_eq!(s.get("/healthz"), "ok\n");
}
