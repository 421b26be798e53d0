//! The spool's disk and its limit. The tests that mount file systems run under `make test-faults`.

use std::fs;

use spulse_tests::{Builder, Cluster, SLEEP, quote, wait_until};

use crate::plugin_safety::{carries_on, logged_once, schedules, wait_ends};

/// A cluster whose slurmctld alone sees what `mount` puts on its spool folder, so that nothing outlives it.
fn mounted(mount: &str) -> Builder {
    let script = format!("mkdir -p $SANDBOX/spool; {mount} $SANDBOX/spool && exec \"$@\"");
    Cluster::builder().wrap(
        "slurmctld",
        &format!("unshare --mount sh -c {} sh", quote(&script)),
    )
}

/// With no disk, events still flow from memory.
#[track_caller]
fn works_without_its_disk(c: &Cluster, cause: &str) {
    schedules(c);
    wait_ends(c, 1, 0);
    logged_once(c, cause);
    wait_until("status to say so", || {
        c.run("spulse status").contains(cause)
    });
    carries_on(c);
    wait_ends(c, 2, 1);
}

#[test]
fn a_folder_that_cannot_be_made() {
    let c = Cluster::builder()
        .file("spool", "A file is in the way.")
        .start();
    works_without_its_disk(&c, "can't write to the spool");

    fs::remove_file(c.path("spool")).unwrap();
    wait_until("the trouble to clear", || {
        !c.run("spulse status").contains("can't write")
    });
}

#[test]
fn past_half_the_limit_only_job_ends_are_kept() {
    let c = Cluster::builder()
        .plugin_option("spool_limit=64K")
        .stopped("spulse")
        .start();
    let comment = "x".repeat(1000);
    c.run(&format!(
        "for n in $(seq 36); do sbatch --hold --comment={comment} {SLEEP}; done"
    ));
    logged_once(&c, "only job ends are kept");
    c.user("alice").sbatch(&format!("--hold {SLEEP}"));
    schedules(&c);
    assert!(
        c.run("cat $SANDBOX/spool/*.spool | wc -c")
            .parse::<u32>()
            .unwrap()
            <= 64 << 10
    );

    c.start("spulse");
    wait_ends(&c, 1, 0);
    // The next snapshot brings what was dropped.
    c.wait_metric("slurm_queue_pending", &[], 37.0);
    wait_until("the drops to be shown", || {
        c.metrics().sum("spulse_events_dropped_total", &[]) > 0.0
    });
    wait_until("the spool to empty", || {
        c.run("find $SANDBOX/spool -name '*.spool'").is_empty()
    });
}

#[test]
#[ignore = "make test-faults"]
fn a_full_disk() {
    let c = mounted("mount -t tmpfs -o size=1m full").start();
    c.try_run(&format!(
        "cat /dev/zero >/proc/{}/root$SANDBOX/spool/filler",
        c.pid("slurmctld")
    ));
    works_without_its_disk(&c, "nearly full");
}

#[test]
#[ignore = "make test-faults"]
fn a_read_only_disk() {
    works_without_its_disk(
        &mounted("mount -t tmpfs -o ro read-only").start(),
        "Read-only file system",
    );
}

#[test]
#[ignore = "make test-faults"]
fn a_hung_disk() {
    // A FUSE mount whose server never answers: each access waits, as on a dead NFS server.
    let options = "fd=7,rootmode=40000,user_id=0,group_id=0";
    let server = "exec 7<>/dev/fuse; sleep 3000 & true";
    let c = mounted(&format!("{server}; mount -ic -t fuse -o {options} hung")).start();
    works_without_its_disk(&c, "does not answer");
}
