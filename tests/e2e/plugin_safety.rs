//! Whatever goes wrong around the plugin or inside it, slurmctld carries on.

mod names;

use std::fs;

use spulse_proto::ingest::event::Kind;
use spulse_tests::{Cluster, SLEEP, Signal, wait_eq, wait_until};

use crate::plugin_peer::{Manner, Peer};

/// Runs a job to its end.
#[track_caller]
pub fn schedules(c: &Cluster) -> u32 {
    let job = c.sbatch("--wrap true");
    c.wait_job(job, "COMPLETED");
    job
}

/// Schedules a job and reconfigures, then shuts down with a change that only the final state save can keep.
/// One job has then completed and one was cancelled, and slurmctld is running again.
#[track_caller]
pub fn carries_on(c: &Cluster) {
    c.run("scontrol reconfigure");
    schedules(c);
    let held = c.sbatch(&format!("--hold {SLEEP}"));
    c.run(&format!("scancel {held}"));
    assert_eq!(c.stop("slurmctld"), 0);
    c.start("slurmctld");
    assert_eq!(c.job_state(held), "CANCELLED");
    assert!(!c.log("slurmctld").contains("Locks left set"));
}

#[track_caller]
pub fn wait_ends(c: &Cluster, completed: u32, cancelled: u32) {
    c.wait_metric(
        "slurm_jobs_ended_total",
        &[("state", "COMPLETED")],
        completed.into(),
    );
    c.wait_metric(
        "slurm_jobs_ended_total",
        &[("state", "CANCELLED")],
        cancelled.into(),
    );
}

/// Waits for a line in the log of the running slurmctld, and checks that this process wrote it only once.
#[track_caller]
pub fn logged_once(c: &Cluster, text: &str) {
    let count = || {
        c.log("slurmctld")
            .rsplit("slurmctld version")
            .next()
            .unwrap()
            .matches(text)
            .count()
    };
    wait_until(text, || count() > 0);
    assert_eq!(count(), 1, "{text}");
}

/// The ids of slurmctld's threads whose names begin so.
fn threads(c: &Cluster, prefix: &str) -> Vec<String> {
    let tasks = fs::read_dir(format!("/proc/{}/task", c.pid("slurmctld")))
        .unwrap()
        .flatten();
    let named = tasks.filter(|task| {
        fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name.starts_with(prefix))
    });
    named
        .map(|task| task.file_name().into_string().unwrap())
        .collect()
}

#[test]
fn aggregator_absent_then_frozen() {
    let c = Cluster::builder().stopped("spulse").start();
    carries_on(&c);
    logged_once(&c, "check that spulse serve is running");
    c.start("spulse");
    wait_ends(&c, 1, 1);

    c.signal("spulse", Signal::SIGSTOP);
    carries_on(&c);
    c.signal("spulse", Signal::SIGCONT);
    wait_ends(&c, 2, 2);
    c.wait_metric("spulse_events_dropped_total", &[], 0.0);
}

#[test]
fn aggregator_talking_nonsense_then_slow() {
    let c = Cluster::builder().stopped("spulse").start();
    let mut jobs = Vec::new();
    for manner in [Manner::Babbling, Manner::Lying] {
        let peer = Peer::start(&c, manner);
        jobs.push(schedules(&c));
        wait_until("the plugin to give up and try again", || {
            peer.connections() >= 2
        });
        logged_once(&c, "can't deliver");
    }
    // Nothing was deleted on the liar's word.
    let peer = Peer::start(&c, Manner::Slow);
    carries_on(&c);
    for job in jobs {
        peer.wait("the job's end", |event| {
            matches!(event, Kind::JobEnd(row) if row.job_id == job).then_some(())
        });
    }
}

#[test]
fn wrong_options() {
    let options = "server=nowhere,spool_limit=lots,next=../x,colour=blue";
    let c = options
        .split(',')
        .fold(Cluster::builder(), |builder, option| {
            builder.plugin_option(option)
        })
        .start();
    carries_on(&c);
    options
        .split(',')
        .for_each(|option| logged_once(&c, option));

    // The events have waited for the options to be mended.
    c.run(&format!(
        "sed -i 's|^JobCompParams=.*|JobCompParams=server={},spool='$SANDBOX/spool'|' $SLURM_CONF",
        c.server()
    ));
    c.restart("slurmctld");
    wait_ends(&c, 1, 1);
}

#[test]
#[cfg_attr(
    not(debug_assertions),
    ignore = "only a debug build of the plugin can be made to panic"
)]
fn a_panic_turns_off_only_its_own_part() {
    let c = Cluster::builder()
        .wrap("slurmctld", "env SPULSE_TEST_PANIC=hook")
        .start();
    (0..2).for_each(|_| _ = schedules(&c));
    logged_once(&c, "the end hook panicked");
    // The sweep finds the ends instead.
    wait_ends(&c, 2, 0);
    c.wait_metric("spulse_plugin_errors_total", &[], 1.0);

    // This one strikes while the job lock is held.
    c.redefine("slurmctld", |daemon| {
        daemon.wrapper += " env SPULSE_TEST_PANIC=sweep"
    });
    c.stop("spulse");
    c.restart("slurmctld");
    let peer = Peer::start(&c, Manner::Honest);
    peer.wait_health("the panic", |health| {
        health.blind && health.trouble.contains("spulse-sweep panicked")
    });
    let job = schedules(&c);
    peer.wait("the hook's report", |event| {
        matches!(event, Kind::JobEnd(row) if row.job_id == job).then_some(())
    });
    carries_on(&c);
}

#[test]
fn two_crashes_of_ours_stop_all_reading() {
    let c = Cluster::builder()
        .wrap("slurmctld", "prlimit --core=0")
        .stopped("spulse")
        .start();
    let peer = Peer::start(&c, Manner::Honest);
    let crash = |thread: &str| {
        let pid = c.pid("slurmctld");
        wait_until("the guard and the sweeper", || {
            c.path("spool/crashes").exists() && !threads(&c, thread).is_empty()
        });
        // Given a thread's id, kill prefers that thread.
        c.run(&format!("kill -SEGV {}", threads(&c, thread)[0]));
        assert_eq!(c.wait_exit(pid), 128 + Signal::SIGSEGV as i32);
        c.start("slurmctld");
        c.read("spool/crashes").lines().count()
    };
    assert_eq!(
        ["slurmctld", "spulse-sweep", "spulse-sweep"].map(crash),
        [0, 1, 2]
    );
    logged_once(&c, "crashed twice");
    let job = schedules(&c);
    let health = peer.wait_health("the hook's call", |health| {
        health.blind && health.totals.unwrap().hook_calls == 1
    });
    assert_eq!(health.totals.unwrap().lock_holds, 0);
    assert!(
        !peer
            .events()
            .iter()
            .any(|event| matches!(event, Kind::Job(_) | Kind::JobEnd(_)))
    );

    fs::remove_file(c.path("spool/crashes")).unwrap();
    peer.wait("the job", |event| {
        matches!(event, Kind::Job(row) if row.job_id == job).then_some(())
    });
}

#[test]
fn the_disable_file_needs_no_restart() {
    let c = Cluster::builder().stopped("spulse").start();
    let peer = Peer::start(&c, Manner::Honest);
    peer.wait("a snapshot", |event| {
        matches!(event, Kind::SnapshotEnd(_)).then_some(())
    });
    c.write("spool/disable", "");
    let first = peer.wait_health("it to be noticed", |health| {
        health.blind && health.trouble.contains("disabled")
    });
    let before = peer
        .wait_health("any last slice to end", |health| {
            health.time_ms > first.time_ms
        })
        .totals
        .unwrap();
    let job = schedules(&c);
    let after = peer
        .wait_health("the hook's call", |health| {
            health.totals.unwrap().hook_calls == 1
        })
        .totals
        .unwrap();
    assert_eq!(after.lock_holds, before.lock_holds);
    assert!(
        !peer
            .events()
            .iter()
            .any(|event| matches!(event, Kind::Job(_) | Kind::JobEnd(_)))
    );

    fs::remove_file(c.path("spool/disable")).unwrap();
    peer.wait("the job", |event| {
        matches!(event, Kind::Job(row) if row.job_id == job).then_some(())
    });
}

#[test]
fn takes_no_signal_and_passes_on_no_descriptor() {
    let c = Cluster::builder().script(
        "mail",
        "ls -l /proc/$$/fd >$SANDBOX/fds.new; mv $SANDBOX/fds.new $SANDBOX/fds",
    );
    let c = c.conf("MailProg=$SANDBOX/mail").start();
    c.wait_connected();
    let (pid, ours) = (c.pid("slurmctld"), threads(&c, "spulse-"));
    assert_eq!(ours.len(), 8);
    for thread in ours {
        let status = fs::read_to_string(format!("/proc/{pid}/task/{thread}/status")).unwrap();
        let blocked = u64::from_str_radix(
            status
                .lines()
                .find_map(|line| line.strip_prefix("SigBlk:\t"))
                .unwrap(),
            16,
        )
        .unwrap();
        use Signal::*;
        for signal in [
            SIGINT, SIGTERM, SIGQUIT, SIGHUP, SIGCHLD, SIGUSR1, SIGUSR2, SIGPIPE, SIGALRM, SIGABRT,
            SIGXCPU, SIGTSTP,
        ] {
            assert_ne!(blocked & 1 << (signal as u32 - 1), 0, "{signal}");
        }
    }

    // Ours are the spool's files, the runtime's event descriptors, and the connected socket.
    let sockets = c.run(&format!(
        "ss -xH state established src {}",
        c.server().replace("unix:", "")
    ));
    let socket = format!("socket:[{}]", sockets.split_whitespace().last().unwrap());
    let mut checked = 0;
    for entry in fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten() {
        let target = fs::read_link(entry.path())
            .unwrap_or_default()
            .display()
            .to_string();
        let info = fs::read_to_string(format!(
            "/proc/{pid}/fdinfo/{}",
            entry.file_name().display()
        ))
        .unwrap_or_default();
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:\t"));
        if let Some(flags) = flags.filter(|_| target.contains("/spool/") || target == socket) {
            assert_ne!(
                u32::from_str_radix(flags, 8).unwrap() & 0o2000000,
                0,
                "{target} is not closed on exec"
            );
            checked += 1;
        }
    }
    assert!(checked >= 2);
    c.sbatch("--mail-type=END --wrap true");
    wait_until("the mail program", || c.path("fds").exists());
    assert!(!c.read("fds").contains("/spool/") && !c.read("fds").contains(&socket));
}

#[test]
fn a_hung_controller_still_has_a_heartbeat() {
    // filetxt writes under the job write lock, so a full pipe as its file hangs the controller.
    let c = Cluster::builder()
        .plugin_option("next=filetxt")
        .conf("JobCompLoc=$SANDBOX/fifo")
        .stopped("spulse")
        .build();
    c.run("mkfifo $SANDBOX/fifo");
    let fill = "dd if=/dev/zero of=$SANDBOX/fifo oflag=nonblock bs=4096; touch $SANDBOX/full";
    c.spawn(
        "holder",
        &format!("sh -c 'exec 3<>$SANDBOX/fifo; {fill}; exec sleep 3000'"),
    );
    wait_until("the pipe to fill", || c.path("full").exists());
    c.boot();
    let peer = Peer::start(&c, Manner::Honest);
    peer.wait("a snapshot", |event| {
        matches!(event, Kind::SnapshotEnd(_)).then_some(())
    });
    c.sbatch("--wrap true");
    let hung = peer.wait_health("the hang", |health| health.blocked_ms > 2000);
    assert!(hung.in_control && !hung.blind);
    c.spawn("drain", "sh -c 'exec cat $SANDBOX/fifo >/dev/null'");
    peer.wait_health("its end", |health| {
        health.blocked_ms < 1000 && health.time_ms > hung.time_ms
    });
}

#[test]
fn passes_every_call_on_to_the_next_plugin() {
    let c = Cluster::builder()
        .plugin_option("next=filetxt")
        .conf("JobCompLoc=$SANDBOX/jobs.txt")
        .start();
    carries_on(&c);
    wait_ends(&c, 1, 1);
    let states = || c.run("grep -o 'JobState=[A-Z]*' $SANDBOX/jobs.txt");
    wait_eq(
        "filetxt's record",
        states,
        "JobState=COMPLETED\nJobState=CANCELLED",
    );
    assert_eq!(
        c.run("sacct --completion --allusers -nP -o state"),
        "COMPLETED\nCANCELLED"
    );

    c.run("sed -i s/next=filetxt/next=absent/ $SLURM_CONF");
    c.restart("slurmctld");
    schedules(&c);
    logged_once(&c, "jobcomp/absent gets no jobs");
    wait_ends(&c, 2, 1);
}
