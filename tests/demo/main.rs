//! `make demo`: a real Slurm with our plugin and a varied workload, until Ctrl-C.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{thread, time::Duration};

use signal_hook::consts::TERM_SIGNALS;
use spulse_tests::demo::{self, workload};
use spulse_tests::wait_until;

const SYNTHETIC_ATTEMPTS: u64 = 100_000;

fn main() -> std::io::Result<()> {
    println!("Starting a private Slurm cluster on loopback...");
    let cluster = demo::start(SYNTHETIC_ATTEMPTS);
    let prometheus = cluster.start_prometheus();
    workload::begin(&cluster);
    wait_until("the first jobs to show", || {
        let metrics = cluster.metrics();
        let shown = [
            "slurm_jobs_ended_total",
            "slurm_queue_pending",
            "slurm_scheduler_backfill_depth_mean",
        ];
        shown.iter().all(|name| metrics.sum(name, &[]) > 0.0)
    });
    let shell = cluster.script("shell", r#"cd "$HOME" && exec bash --norc "$@""#);
    println!("\n$ spulse status\n{}\n", cluster.run("spulse status"));
    println!("Dashboard   {}", cluster.url("/"));
    println!("Metrics     {}", cluster.url("/metrics"));
    println!("JSON        {}", cluster.url("/api/v1/status"));
    println!("Prometheus  {prometheus}");
    println!("gRPC        {}", cluster.server());
    println!(
        "\nThe cluster \"demo\" is real. The year of history in the cluster \"synthetic\" is made up."
    );
    println!(
        "For a shell with spulse, squeue and sbatch on this cluster, run {}",
        shell.display()
    );
    println!("Jobs keep coming until you press Ctrl-C.");

    // Before this point a signal ends the process at once, and the wardens clean up after it.
    let interrupted = Arc::new(AtomicBool::new(false));
    for &signal in TERM_SIGNALS {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    for second in (0..).take_while(|_| !interrupted.load(Ordering::Relaxed)) {
        workload::step(&cluster, second);
        thread::sleep(Duration::from_secs(1));
    }
    drop(cluster);
    println!("\nThe cluster is stopped and removed.");
    Ok(())
}
