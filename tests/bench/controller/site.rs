//! A large cluster with a long queue.

use std::thread;

use spulse_tests::measure::{scaled, seconds};
use spulse_tests::{Cluster, artifacts, http_get};

use super::spy;

/// Processes that submit at once, which keeps slurmctld, munged and the clients all busy.
const CLIENTS: u64 = 4;

/// Whether slurmctld has `/metrics` endpoints of its own.
pub fn has_endpoints() -> bool {
    artifacts::slurm_release() >= (25, 11)
}

pub struct Site {
    pub cluster: Cluster,
    pub jobs: u64,
    pub nodes: u64,
    pub users: u64,
}

impl Site {
    /// The queue waits for four small partitions, whose nodes are down. While it fills, they have a
    /// time limit that no job meets, which spares Slurm a look at every node for each submission.
    /// Two nodes run the churn's jobs. The rest are powered down, or Slurm would start a thread to ping each.
    pub fn start(scale: f64) -> Self {
        let [jobs, nodes, users] = [100_000, 10_000, 2_000].map(|size| scaled(size, scale).max(20));
        let mut builder = Cluster::builder()
            .nodes("live", 2, "CPUs=64 RealMemory=256000")
            .phantom_nodes("c", 16, "CPUs=64 RealMemory=256000 Features=ib,avx512")
            .phantom_nodes(
                "cloud",
                nodes as u32 - 18,
                "CPUs=64 RealMemory=256000 Features=ib,avx512 State=CLOUD",
            )
            .partition("live", "Nodes=live[1-2]")
            .partition("all", "Nodes=ALL")
            .conf(&format!(
                "MaxJobCount={}\nSchedulerParameters=defer",
                2 * jobs + 100_000
            ))
            .conf("SlurmctldDebug=error\nDebugFlags=NO_CONF_HASH")
            .wrap("slurmctld", spy::WRAPPER);
        if artifacts::slurm_release() < (23, 2) {
            // Or sinfo would leave out the cloud nodes.
            builder = builder.conf("PrivateData=cloud");
        }
        if has_endpoints() {
            builder = builder.conf("MetricsType=metrics/openmetrics");
        }
        for n in 1..=4 {
            let settings = format!("Nodes=c[{}-{}] MaxTime=1", 4 * n - 3, 4 * n);
            builder = builder.partition(&format!("queue{n}"), &settings);
        }
        let cluster = builder.build();
        cluster.add_users((0..users).map(|n| format!("user{n}")));
        spy::install(&cluster);
        cluster.write("load.c", include_str!("load.c"));
        let prefix = artifacts::find("scontrol")
            .ancestors()
            .nth(2)
            .unwrap()
            .display()
            .to_string();
        cluster.run(&format!(
            "cc -O2 -Wall -Wextra -Werror -o ../bin/load ../load.c -I{prefix}/include \
             -L{prefix}/lib -Wl,-rpath,{prefix}/lib -lslurm"
        ));
        cluster.boot();
        let site = Self {
            cluster,
            jobs,
            nodes,
            users,
        };
        let took = site.load("fill", jobs);
        eprintln!("Submitted {jobs} jobs in {took:.0} s");
        let c = &site.cluster;
        c.run("sed -i 's/ MaxTime=1$//' $SLURM_CONF");
        c.run("for n in 1 2 3 4; do scontrol update PartitionName=queue$n MaxTime=UNLIMITED; done");
        c.wait_metric("slurm_queue_pending", &[], jobs as f64);
        site
    }

    /// One view of the cluster from those endpoints.
    pub fn scrape_slurm(&self) {
        let conf = self.cluster.read("slurm.conf");
        let port = conf
            .lines()
            .find_map(|line| line.strip_prefix("SlurmctldPort="))
            .expect("the harness sets it");
        for path in [
            "jobs",
            "jobs-users-accts",
            "nodes",
            "partitions",
            "scheduler",
        ] {
            let (status, body) =
                http_get(&format!("http://127.0.0.1:{port}/metrics/{path}"), &[]).unwrap();
            assert!(
                status == 200 && body.contains("slurm_"),
                "{path}: {status} {body}"
            );
        }
    }

    /// Restarts slurmctld with these lines in place of those that name a job completion plugin.
    pub fn restart_with(&self, jobcomp: &str) {
        let c = &self.cluster;
        c.stop("slurmctld");
        c.run("sed -i /^JobComp/d $SLURM_CONF");
        c.write("slurm.conf", c.read("slurm.conf") + jobcomp + "\n");
        c.start("slurmctld");
    }

    /// Runs load.c in several processes that share the jobs and users. Returns the seconds taken.
    pub fn load(&self, mode: &str, jobs: u64) -> f64 {
        let share = |total: u64, client: u64| (total + client) / CLIENTS;
        let mut first_uid = u64::from(self.cluster.uid("user0"));
        seconds(|| {
            thread::scope(|scope| {
                for client in 0..CLIENTS {
                    let (jobs, users) = (share(jobs, client), share(self.users, client));
                    let line = format!("load {mode} {jobs} {first_uid} {users}");
                    scope.spawn(move || self.cluster.run(&line));
                    first_uid += users;
                }
            })
        })
    }
}
