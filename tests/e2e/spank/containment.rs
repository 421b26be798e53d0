//! Steps that Slurm contains in unusual ways: in a PID namespace, in the extern step, or as part of a heterogeneous step.

use std::io::Write;

use serde_json::Value;
use spulse_tests::{Builder, Cluster, eventually, wait_for, wait_until};

use super::{boot, cgroups::Cgroups, efficiency, install_fake_nvml};

/// slurmstepd is process 2 of its namespace, the number that kthreadd has on the host, and its session began outside.
const STEPD_IN_NAMESPACE: &str =
    r#"exec unshare --pid --fork --mount-proc sh -c 'slurmstepd "$@"; exit' - "$@""#;

#[test]
fn a_step_in_a_pid_namespace_counts_its_own_processes_only() {
    let c = Cluster::builder().spank().build();
    c.script("stepd", STEPD_IN_NAMESPACE);
    c.redefine("n1", |slurmd| slurmd.line += " -d $SANDBOX/stepd");
    boot(&c);

    let job = c
        .user("alice")
        .sbatch("--mem 500 --wrap 'echo $PPID >stepd; work hold 100 rest 600'");
    // Only sampling can tell the memory of a step that still runs.
    let used = eventually("its memory to show", || {
        let used = efficiency(&c, job);
        match used["peak_memory_mib"].as_u64() {
            Some(100..) => Ok(used),
            _ => Err(used),
        }
    });
    assert_eq!(c.read("work/stepd"), "2\n");
    assert!(used["peak_memory_mib"].as_u64() < Some(115), "{used}");
    assert!(used["cpu_seconds"].as_f64() < Some(1.0), "{used}");
}

/// Version 1 cgroups, or `None` after saying which test cannot run without them.
fn cgroups_for(test: &str) -> Option<Cgroups> {
    let cgroups = Cgroups::new();
    if cgroups.is_none() {
        // Past the capture, so that it shows.
        let notice =
            format!("spank: this machine has no cgroup v1 controllers, so {test} is not tested\n");
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    cgroups
}

fn contained(builder: Builder) -> Builder {
    builder
        .spank()
        .conf("ProctrackType=proctrack/cgroup\nPrologFlags=Contain")
        .file(
            "cgroup.conf",
            "CgroupPlugin=cgroup/v1\nCgroupMountpoint=$SANDBOX/cgroup",
        )
}

#[test]
fn gpu_work_in_an_ssh_session_counts_for_its_job() {
    let Some(cgroups) = cgroups_for("the extern step") else {
        return;
    };
    let c = contained(Cluster::builder())
        .node("n1", "Gres=gpu:1")
        .wrap("n1", "env LD_LIBRARY_PATH=$SANDBOX/nvml")
        .build();
    cgroups.link(&c);
    install_fake_nvml(&c);
    boot(&c);
    let job = c.running("alice", "--gpus 1");
    let plain = c.running("bob", "");

    // As pam_slurm_adopt does: sshd is moved into the extern step, and then starts the user's shell.
    let adopt = |name: &str, job: u32, work: &str| {
        let extern_step = wait_for("the extern step's cgroup", || {
            let find = format!("find ../cgroup/freezer/ -path '*/job_{job}/step_extern'");
            Some(c.run(&find)).filter(|path| !path.is_empty())
        });
        c.script(
            name,
            &format!("cd $SANDBOX/work; echo $$ >{extern_step}/cgroup.procs\nsh -c '{work}'"),
        );
        c.spawn(name, &format!("setsid --wait $SANDBOX/{name}"));
    };
    adopt("session", job, "echo $$ 100 700 >gpu0; exec sleep 600");
    adopt("plain-session", plain, "exec sleep 600");

    wait_until("the GPU's work to show", || {
        efficiency(&c, job)["gpu_seconds"].as_f64() > Some(0.0)
    });
    assert_eq!(efficiency(&c, job)["gpu_memory_mib"], 700);
    assert_eq!(efficiency(&c, plain)["gpu_seconds"], Value::Null);
    c.run(&format!("scancel {job} {plain}"));
    c.wait_queue_empty();
}

#[test]
fn a_heterogeneous_step_is_counted_by_its_cgroups() {
    let Some(cgroups) = cgroups_for("a heterogeneous step") else {
        return;
    };
    let c = contained(Cluster::builder())
        .nodes("n", 2, "CPUs=2")
        .conf("JobAcctGatherType=jobacct_gather/cgroup")
        .build();
    cgroups.link(&c);
    boot(&c);
    let job = c.user("alice").sbatch(
        "-N 2 -n 2 --wrap 'srun -N 1 -n 1 work rest 1 : -N 1 -n 1 sh -c \"cat /proc/self/cgroup >seen\"'",
    );
    c.wait_queue_empty();
    assert!(
        c.read("work/seen").contains("/step_0+1"),
        "{}",
        c.read("work/seen")
    );
    let used = eventually("every step's end", || {
        let used = efficiency(&c, job);
        let steps = used["steps"].as_array().cloned().unwrap_or_default();
        let have_ended = steps.iter().all(|step| step["state"] != "RUNNING");
        let has_both = steps
            .iter()
            .any(|step| step["name"] == "0" && step["nodes"] == 2);
        if have_ended && has_both {
            Ok(used)
        } else {
            Err(used)
        }
    });
    assert_eq!(used["lower_bound"], false, "{used}");
}
