//! The SPANK side: what jobs really used, and that measuring it changes no job.

mod advice;
mod cgroups;
mod containment;
mod identity;
mod known;
mod one_job;

use serde_json::Value;
use spulse_tests::{Builder, Cluster, SLEEP, eventually, wait_eq, wait_for, wait_until};

fn compile(c: &Cluster, source: &str, options: &str) {
    c.write("source.c", source);
    c.run(&format!(
        "cc -O1 -Wall -Wextra -Werror {options} ../source.c"
    ));
}

/// Builds the stand-in for NVIDIA's library from `nvml.c`, into the sandbox's folder `nvml`.
fn install_fake_nvml(c: &Cluster) {
    c.run("mkdir ../nvml");
    compile(
        c,
        include_str!("nvml.c"),
        r#"-shared -fPIC -DFOLDER="\"$PWD\"" -o ../nvml/libnvidia-ml.so.1"#,
    );
}

/// Starts a cluster whose jobs can run `work`.
fn boot(c: &Cluster) {
    compile(
        c,
        include_str!("work.c"),
        "-Wno-unused-but-set-variable -o ../bin/work",
    );
    c.boot();
}

fn start(builder: Builder) -> Cluster {
    let c = builder.build();
    boot(&c);
    c
}

/// Null while the job or its usage is unknown.
fn efficiency(c: &Cluster, job: impl std::fmt::Display) -> Value {
    let output = c.try_run(&format!("spulse job {job} --format json"));
    serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default()[0]["efficiency"].clone()
}

/// A job's page without its tags, as a visitor with no token sees it.
fn page_text(c: &Cluster, address: &str) -> String {
    let html = c.get(address);
    let texts = html
        .split('<')
        .map(|part| part.split_once('>').map_or(part, |(_, text)| text));
    Vec::from_iter(texts.filter(|text| !text.trim().is_empty()).map(str::trim)).join(" ")
}

/// Waits until the nodes have reported the end of this many batch steps of a job, and the controller its own end.
fn wait_measured(c: &Cluster, job: impl std::fmt::Display, batch_steps: usize) -> Value {
    eventually("the job's usage", || {
        let output = c.try_run(&format!("spulse job {job} --format json"));
        let shown = serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default()[0].clone();
        let steps = shown["efficiency"]["steps"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        let ended = steps
            .iter()
            .filter(|step| step["name"] == "batch" && step["state"] != "RUNNING");
        if ended.count() >= batch_steps && shown["end_time"].as_i64() > Some(0) {
            Ok(shown)
        } else {
            Err(shown)
        }
    })
}

/// Its figures once its batch step is in that state.
fn wait_batch(c: &Cluster, job: impl std::fmt::Display, state: &str) -> Value {
    eventually("the batch step", || {
        let used = efficiency(c, &job);
        if used["steps"][0]["state"] == state {
            Ok(used)
        } else {
            Err(used)
        }
    })
}

#[test]
fn a_running_job_shows_its_load_and_keeps_its_peak_when_slurmd_restarts() {
    let c = start(Cluster::builder().spank());
    let job = c
        .user("alice")
        .sbatch("-c 4 -A lab --mem 1000 --wrap 'work hold 300 rest 600 & echo $! >holder; work burn 1 rest 600'");
    for labels in [[("partition", "main")], [("account", "lab")]] {
        let name = |figure| format!("slurm_{}_{figure}", labels[0].0);
        c.wait_metric(&name("cpu_slots"), &labels, 4.0);
        wait_until("the memory to show", || {
            c.metrics().sum(&name("memory_used_bytes"), &labels) > 300e6
        });
        assert!(c.metrics().get(&name("cpu_load"), &labels).unwrap() < 2.0);
        assert_eq!(c.metrics().get(&name("gpu_load"), &labels), None);
    }
    assert!(
        c.run("spulse status")
            .contains("of the 4 CPUs that jobs hold are busy, as 1 nodes report")
    );
    wait_until("its CPU time to show", || {
        efficiency(&c, job)["cpu_seconds"].as_f64() >= Some(1.0)
    });

    c.run("kill $(cat holder)");
    c.restart("n1");
    c.run(&format!("scancel {job}"));
    let used = wait_batch(&c, job, "CANCELLED");
    assert!(
        (300..315).contains(&used["peak_memory_mib"].as_u64().unwrap()),
        "{used}"
    );
    assert_eq!(used["steps"][0]["exit_signal"], 15);

    let job = c
        .user("alice")
        .sbatch("--wrap 'echo $PPID >stepd; work rest 600'");
    wait_batch(&c, job, "RUNNING");
    c.run(&format!(
        "kill -9 {}",
        wait_for("the pid", || c
            .read("work/stepd")
            .strip_suffix('\n')
            .map(String::from))
    ));
    assert_eq!(wait_batch(&c, job, "LOST")["lower_bound"], true);
}

#[test]
fn the_plugstack_line_alone_gives_efficiency_which_then_joins_an_import() {
    let c = start(Cluster::builder().no_jobcomp().spank());
    let array = c
        .user("alice")
        .sbatch("-c 2 --array 1-2 --wrap 'work burn 0.5 rest 1'");
    // Nothing that a job puts in its environment is believed.
    let forged =
        "SLURM_ARRAY_JOB_ID=99 SLURM_ARRAY_TASK_ID=1 SLURM_CLUSTER_NAME=other SLURM_JOB_USER=alice";
    let plain = c
        .user("bob")
        .sbatch(&format!("--wrap 'env {forged} srun work rest 1; exit 3'"));
    c.wait_queue_empty();
    let report = |by: &str| {
        c.run(&format!(
            "spulse report --by {by} --measure jobs_ended --format csv"
        ))
    };
    wait_eq(
        "the jobs",
        || report("cluster,user,state"),
        "cluster,user,state,jobs_ended\ntest,alice,COMPLETED,2\ntest,bob,FAILED,1",
    );
    let used = efficiency(&c, format!("{array}_1"));
    assert!(
        (0.5..0.6).contains(&used["cpu_seconds"].as_f64().unwrap()),
        "{used}"
    );
    let wasters = c.json("report --by user --measure wasted_cpu_hours,cpu_efficiency");
    assert!(
        wasters[0]["cpu_efficiency"].as_f64() > wasters[1]["cpu_efficiency"].as_f64(),
        "{wasters}"
    );
    assert!(
        c.run("spulse status")
            .contains("queue, backfill and RPC metrics take JobCompType=jobcomp/spulse")
    );
    assert!(
        c.user("bob")
            .run(&format!("spulse job {plain}"))
            .contains("CPU time")
    );
    assert!(
        c.user("alice")
            .fails(&format!("spulse job {plain}"))
            .contains("there is no job")
    );

    let jobs = c.run("squeue -h -t all -o '%i|%u|lab|%V|%S|%e|%C|%T'");
    c.write(
        "work/sacct.txt",
        format!("JobID|User|Account|Submit|Start|End|AllocCPUS|State\n{jobs}\n"),
    );
    c.run("spulse import sacct.txt --cluster test --timezone UTC");
    assert_eq!(report("account"), "account,jobs_ended\nlab,3");
    assert_eq!(
        efficiency(&c, format!("{array}_1"))["cpu_seconds"],
        used["cpu_seconds"]
    );
    assert!(
        c.json("report --measure cpu_efficiency --where account=lab")[0]["cpu_efficiency"].as_f64()
            > Some(0.0)
    );
}

#[test]
fn jobs_see_nothing_of_it_whatever_state_it_is_in() {
    let c = start(Cluster::builder().no_jobcomp().spank());
    let look = "srun sh -c 'ls /proc/$$/fd; grep -E \"^Sig(Blk|Ign)\" /proc/self/status; umask; env | cut -d= -f1 | sort; \
                cat /proc/$PPID/task/*/comm | grep -c spulse; exit 7' 2>&1 | sed 's/error:.*task 0//' | sort";
    let look = || c.user("alice").run(look);
    let line = c.read("plugstack.conf");
    c.write("plugstack.conf", "");
    let without = look();
    assert!(without.contains("Exited with exit code 7"), "{without}");
    c.write("plugstack.conf", line.replace("optional", "required"));
    assert_eq!(look(), without);
    c.user("alice")
        .fails("touch ../slurmd/n1/spulse/steps/1-1.step");

    c.signal("spulse", spulse_tests::Signal::SIGSTOP);
    c.stop("n1");
    c.run("rm -rf ../node-spool; touch ../node-spool");
    c.start("n1");
    assert_eq!(
        look(),
        without,
        "with a frozen aggregator and a broken spool"
    );
    c.signal("spulse", spulse_tests::Signal::SIGCONT);
    wait_until("that job's report", || {
        efficiency(&c, 3)["steps"][0]["exit_code"] == 7
    });

    c.run("mv ../slurmd/n1/spulse ../moved; touch ../slurmd/n1/spulse");
    assert_eq!(look(), without, "with no place for its note");
}

#[test]
fn gpus_count_for_the_job_that_uses_them_and_a_hung_driver_delays_nothing() {
    let with_nvml = "env LD_LIBRARY_PATH=$SANDBOX/nvml";
    let c = Cluster::builder()
        .node("n1", "Gres=gpu:4")
        .node("n2", "Gres=gpu:1")
        .wrap("n1", with_nvml)
        .spank()
        .build();
    install_fake_nvml(&c);
    boot(&c);
    let on = |options: &str| c.user("alice").sbatch(options);
    let busy =
        on("-w n1 --gpus 2 --wrap 'echo $$ 80 1000 >gpu0; echo $$ 20 500 >gpu1; exec sleep 600'");
    let (idle, blind) = (
        on(&format!("-w n1 --gpus 1 {SLEEP}")),
        on(&format!("-w n2 --gpus 1 {SLEEP}")),
    );
    c.wait_metric("slurm_partition_gpu_slots", &[], 3.0);
    c.wait_metric("slurm_partition_gpu_load", &[], 1.0);

    c.run("touch hang");
    wait_until("the driver to hang", || c.path("work/hung").exists());
    c.run(&format!("scancel {busy} {idle} {blind}"));
    let [busy, idle, blind] = [busy, idle, blind].map(|job| wait_batch(&c, job, "CANCELLED"));
    let [gpu_seconds, run_seconds] =
        [&busy["gpu_seconds"], &busy["steps"][0]["run_seconds"]].map(|time| time.as_f64().unwrap());
    // It was not yet on the devices at the first sample.
    assert!(
        (run_seconds / 2.0..run_seconds + 0.1).contains(&gpu_seconds),
        "{busy}"
    );
    assert_eq!(busy["gpu_memory_mib"], 1500);
    assert_eq!(
        (&idle["gpu_seconds"], &idle["gpu_efficiency"]),
        (&0.0.into(), &0.0.into())
    );
    assert_eq!(
        (&blind["gpu_seconds"], &blind["gpu_efficiency"]),
        (&Value::Null, &Value::Null)
    );

    c.run("rm hang");
    let holders = format!("grep -ls {}/nvml/ /proc/[0-9]*/maps || true", c.dir());
    wait_eq("the library to be let go", || c.run(&holders), "");
}
