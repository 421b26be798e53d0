//! How soon `spulse_controller_up` drops when slurmctld freezes, and when it hangs with a lock held.

use std::{thread::sleep, time::Duration};

use spulse_tests::measure::{duration, seconds};
use spulse_tests::{Cluster, Signal, wait_until};

use super::{Site, ends::restart, limit_row};

pub fn measure(site: &Site, jobcomp: &str) {
    let c = &site.cluster;
    // filetxt writes under the job write lock, so a full pipe as its file hangs the controller at the next job's end.
    c.run("mkfifo $SANDBOX/fifo");
    let fill = "dd if=/dev/zero of=$SANDBOX/fifo oflag=nonblock bs=4096; touch $SANDBOX/full";
    c.spawn(
        "holder",
        &format!("sh -c 'exec 3<>$SANDBOX/fifo; {fill}; exec sleep 3000'"),
    );
    wait_until("the pipe to fill", || c.path("full").exists());
    restart(
        site,
        &format!("{jobcomp},next=filetxt\nJobCompLoc={}/fifo", c.dir()),
    );

    let frozen = until_down(c, || _ = c.signal("slurmctld", Signal::SIGSTOP));
    c.signal("slurmctld", Signal::SIGCONT);
    limit_row(
        "`spulse_controller_up` drops after SIGSTOP",
        frozen,
        "",
        15.0,
        duration,
    );

    let job = c.sbatch("--hold -p live --wrap true");
    let hung = until_down(c, || c.spawn("cancel", &format!("scancel {job}")));
    c.spawn("drain", "sh -c 'exec cat $SANDBOX/fifo >/dev/null'");
    limit_row(
        "The same, after a hang under the job lock",
        hung,
        "",
        15.0,
        duration,
    );
    c.wait_job(job, "CANCELLED");
}

/// The seconds from an outage's start until it shows.
fn until_down(c: &Cluster, begin: impl FnOnce()) -> f64 {
    let up = || c.json("status")[0]["freshness"]["controller"] == "up";
    wait_until("the controller", up);
    let took = seconds(|| {
        begin();
        // The harness's own waits back off too far for a timing.
        (0..600)
            .take_while(|_| up())
            .for_each(|_| sleep(Duration::from_millis(100)));
    });
    c.wait_metric("spulse_controller_up", &[], 0.0);
    took
}
