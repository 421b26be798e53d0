//! A running Slurm.

use std::fmt::Display;
use std::ops::Deref;

use crate::{Builder, Sandbox, wait_eq, wait_until};

/// sbatch's option for a job that outlasts any test.
pub const SLEEP: &str = "--wrap 'sleep 3000'";

/// A [`Sandbox`] with the daemons "munged", "slurmctld", "spulse" and one for each node, and on
/// request "backup", "slurmdbd" and "mariadb".
pub struct Cluster {
    pub(crate) sandbox: Sandbox,
    pub(crate) nodes: Vec<String>,
    pub(crate) stopped: Vec<String>,
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Cluster {
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Starts every daemon but those that the builder left stopped, and waits for the nodes.
    #[track_caller]
    pub fn boot(&self) {
        let wanted = |name: &&str| {
            self.daemons.lock().unwrap().contains_key(*name)
                && !self.stopped.iter().any(|stopped| stopped == name)
                && !self.is_running(name)
        };
        let nodes: Vec<_> = self
            .nodes
            .iter()
            .map(String::as_str)
            .filter(wanted)
            .collect();
        let stages: [&[&str]; 5] = [
            &["munged", "mariadb", "spulse"],
            &["slurmdbd"],
            &["slurmctld"],
            &["backup"],
            &nodes,
        ];
        for stage in stages {
            let names: Vec<_> = stage.iter().copied().filter(wanted).collect();
            names.iter().for_each(|name| self.launch(name));
            for name in names {
                self.wait_ready(name);
                if name == "slurmdbd" {
                    // A slurmctld that registers its own cluster misses the root association.
                    self.run(
                        r#"sacctmgr -i add cluster "$(sed -n s/^ClusterName=//p $SLURM_CONF)""#,
                    );
                }
            }
        }
        if self.is_running("slurmctld") && !nodes.is_empty() {
            let show = format!("scontrol show node {}", nodes.join(","));
            wait_until("the nodes to register", || {
                !self.run(&show).contains("SlurmdStartTime=None")
            });
        }
    }

    /// Submits a job that sleeps, and waits until it runs.
    #[track_caller]
    pub fn running(&self, user: &str, options: &str) -> u32 {
        let job = self.user(user).sbatch(&format!("{options} {SLEEP}"));
        self.wait_job(job, "RUNNING");
        job
    }

    /// Requeues a running job, and waits until it runs again. slurmd refuses a launch that comes in the same second
    /// as a requeue, on either side of it.
    pub fn requeue(&self, job: u32) {
        wait_until("the job to be launched", || {
            self.run(&format!("squeue -h -j {job} -o %M")).as_str() >= "0:02"
        });
        self.run(&format!("scontrol requeue {job}"));
        self.wait_job(job, "PENDING");
        self.run(&format!("scontrol update job {job} StartTime=now+2"));
        self.wait_job(job, "RUNNING");
    }

    /// A job's state as squeue gives it, such as RUNNING; one line for each task of an array.
    pub fn job_state(&self, job: impl Display) -> String {
        let output = self.try_run(&format!("squeue -h -t all -j {job} -o %T"));
        String::from_utf8_lossy(&output.stdout)
            .trim_end()
            .to_owned()
    }

    #[track_caller]
    pub fn wait_job(&self, job: impl Display, state: &str) {
        wait_eq(&format!("job {job}"), || self.job_state(&job), state);
    }

    /// Waits until no job is pending, running or completing.
    #[track_caller]
    pub fn wait_queue_empty(&self) {
        wait_eq("the queue to empty", || self.run("squeue -h -a"), "");
    }

    /// Waits until sinfo gives a node this state, such as `idle` or `down*`.
    #[track_caller]
    pub fn wait_node(&self, node: &str, state: &str) {
        let line = format!("sinfo -h -a -n {node} -o %T");
        wait_eq(&format!("node {node}"), || self.run(&line), state);
    }

    /// Waits until the aggregator has this cluster's first snapshot.
    #[track_caller]
    pub fn wait_connected(&self) {
        wait_until("the first snapshot", || {
            let metrics = self.metrics();
            metrics.sum("spulse_controller_up", &[]) > 0.0
                && metrics.sum("slurm_nodes_total", &[]) > 0.0
        });
    }
}
