//! How fast the aggregator answers, how much memory it takes, and how soon it is back.

use spulse_tests::measure::{command_seconds, duration, figure, median, memory_mb, seconds};
use spulse_tests::{Cluster, http_get, wait_until};

use super::{Site, limit_row, locks::POLL, megabytes, ratio_row, row, site::has_endpoints};

pub fn measure(site: &Site) {
    let c = &site.cluster;
    let time = |line: &str, runs| {
        let mut words = line.split(' ');
        // With a whole path the process is spawned, not forked.
        let program = c.run(&format!("command -v {}", words.next().unwrap()));
        command_seconds(c.command(program).args(words), runs)
    };

    // The daemon keeps each user's totals until one of their jobs changes, so the second case is its worst.
    let after_a_node = median((0..7).map(|n| {
        let reason = format!("change-{n}");
        c.run(&format!(
            "scontrol update NodeName=c1 State=DOWN Reason={reason}"
        ));
        wait_until("the change", || {
            c.get("/api/v1/nodes?names=c1").contains(&reason)
        });
        seconds(|| c.get("/metrics"))
    }));
    let ended = || {
        c.get_json("/api/v1/report?measure=jobs_ended")[0]["jobs_ended"]
            .as_u64()
            .unwrap()
    };
    let after_every_user = median((0..5).map(|_| {
        let before = ended();
        site.load("cycle", site.users);
        wait_until("their ends", || ended() >= before + site.users);
        seconds(|| c.get("/metrics"))
    }));
    let rival = match has_endpoints() {
        true => (
            "Slurm's endpoints",
            median((0..3).map(|_| seconds(|| site.scrape_slurm()))),
        ),
        false => (
            "squeue, sinfo and sdiag",
            median((0..3).map(|_| seconds(|| c.run(POLL)))),
        ),
    };
    ratio_row(
        "`/metrics`, just after a node changed",
        after_a_node,
        rival,
        20.0,
    );
    ratio_row(
        "`/metrics`, just after a job of every user changed",
        after_every_user,
        rival,
        20.0,
    );
    row(
        "Size of `/metrics`",
        &megabytes(c.get("/metrics").len() as f64 / 1e6),
        "",
        "",
        None,
    );

    ratio_row(
        "`spulse jobs`, the whole queue",
        time("spulse jobs", 5),
        ("squeue", time("squeue", 3)),
        10.0,
    );
    for (ours, theirs) in [
        ("spulse jobs -u user1", "squeue -u user1"),
        ("spulse status", "sinfo -s"),
    ] {
        let rival = format!("`{theirs}`, {}", duration(time(theirs, 5)));
        limit_row(&format!("`{ours}`"), time(ours, 21), &rival, 0.01, duration);
    }

    let pid = c.pid("spulse");
    limit_row(
        "Aggregator memory, after those queries",
        memory_mb(pid, "VmRSS"),
        "",
        150.0,
        megabytes,
    );
    row(
        "Aggregator memory at its peak",
        &format!("{} MB", figure(memory_mb(pid, "VmHWM"))),
        "",
        "",
        None,
    );

    c.kill("spulse");
    limit_row(
        "Serving again after SIGKILL",
        restart(c, site.jobs),
        "",
        1.0,
        duration,
    );
    c.stop("spulse");
    limit_row(
        "Serving again after SIGTERM",
        restart(c, site.jobs),
        "",
        1.0,
        duration,
    );
}

/// The seconds from the daemon's start to its first answer, which must have the whole queue.
fn restart(c: &Cluster, jobs: u64) -> f64 {
    let url = c.url("/api/v1/queue?states=PENDING");
    let mut answer = None;
    let took = seconds(|| {
        c.launch("spulse");
        // The harness's own waits back off too far for a timing.
        answer = (0..30_000).find_map(|_| {
            std::thread::sleep(std::time::Duration::from_millis(2));
            http_get(&url, &[]).ok()
        });
    });
    let answer: serde_json::Value =
        serde_json::from_str(&answer.expect("the daemon answers").1).unwrap();
    assert_eq!(answer["rows"][0]["jobs"], jobs);
    took
}
