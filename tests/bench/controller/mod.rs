//! What Spulse costs the controller, and how fast it answers, beside Slurm's own commands.
//!
//! The queue is grown by live submissions, with the plugin loaded, so all sides read the same heap.

mod answers;
mod ends;
mod locks;
mod outages;
mod site;
mod spy;

use spulse_tests::measure::{self, duration, figure, table};

use site::Site;

pub fn run(scale: f64) {
    let site = Site::start(scale);
    let Site {
        cluster,
        jobs,
        nodes,
        users,
    } = &site;
    let slurm = cluster.run("sinfo -V");
    let caption = format!("{jobs} pending jobs, {nodes} nodes and {users} users on {slurm}.");
    table(&caption, &["What", "Spulse", "Rival", "Target", "Met"]);
    locks::measure(&site);
    answers::measure(&site);
    ends::measure(&site);
}

/// A line of the table. `met` is empty where there is no target to meet.
fn row(what: &str, ours: &str, rival: &str, target: &str, met: Option<bool>) {
    measure::row(&[
        what,
        ours,
        rival,
        target,
        met.map_or("", |met| if met { "yes" } else { "**no**" }),
    ]);
}

/// A time that should be `factor` times less than a rival's.
fn ratio_row(what: &str, ours: f64, (rival, theirs): (&str, f64), factor: f64) {
    let ratio = theirs / ours;
    let (times, direction) = if ratio < 1.0 {
        (1.0 / ratio, "more")
    } else {
        (ratio, "less")
    };
    let ours = format!("{}, {} times {direction}", duration(ours), figure(times));
    row(
        what,
        &ours,
        &format!("{rival}, {}", duration(theirs)),
        &format!("{factor} times less"),
        Some(ratio >= factor),
    );
}

/// A figure that should stay under a limit.
fn limit_row(what: &str, ours: f64, rival: &str, limit: f64, show: fn(f64) -> String) {
    row(
        what,
        &show(ours),
        rival,
        &format!("under {}", show(limit)),
        Some(ours < limit),
    );
}

fn percent(share: f64) -> String {
    format!("{}%", figure(share * 100.0))
}

fn megabytes(size: f64) -> String {
    format!("{} MB", figure(size))
}
