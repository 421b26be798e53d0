use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const SECONDS: f64 = 5400.0;

/// A batch job on one node whose memory and time were about right, and that kept `busy` CPUs busy.
fn run(tasks: u32, cpus_per_task: u32, busy: f64) -> Run {
    Run {
        state: "COMPLETED".into(),
        cpus: tasks.max(1) * cpus_per_task.max(1),
        nodes: 1,
        gpus: 0.0,
        memory_mib: Some(8192),
        time_limit_seconds: Some(7200),
        asked: Some(Asked {
            tasks,
            cpus_per_task,
            memory_per_cpu_mib: 0,
        }),
        seconds: SECONDS,
        cpu_seconds: Some(busy * SECONDS),
        node_peak_mib: Some(7000),
        step_tasks: 1,
        gpus_used: None,
    }
}

fn advice_for(tasks: &[Vec<&Run>]) -> String {
    let suggestion = suggest(tasks);
    format!("{} {}", suggestion.options(), suggestion.sentences())
        .trim()
        .into()
}

fn advice(run: Run) -> String {
    advice_for(&[vec![&run]])
}

#[test]
fn cpus_are_advised_in_the_options_that_the_job_used() {
    assert_eq!(advice(run(8, 0, 0.0)), "--ntasks=1");
    assert_eq!(advice(run(0, 8, 2.02)), "--cpus-per-task=2");
    assert_eq!(advice(run(4, 4, 8.0)), "--cpus-per-task=2");
    assert_eq!(advice(run(4, 4, 1.0)), "--ntasks=1 --cpus-per-task=1");
    assert_eq!(advice(run(4, 4, 15.0)), "");
    let launched_all = Run {
        step_tasks: 8,
        ..run(8, 0, 0.0)
    };
    assert_eq!(advice(launched_all), "");
    let on_two_nodes = Run {
        nodes: 2,
        memory_mib: Some(16_384),
        ..run(8, 0, 0.0)
    };
    assert_eq!(advice(on_two_nodes), "--ntasks=2");
}

#[test]
fn cpus_that_no_known_option_asked_for_are_advised_in_words() {
    let exclusive = Run {
        cpus: 64,
        ..run(0, 0, 1.0)
    };
    assert_eq!(advice(exclusive), "1 CPU would do.");
    let whole_core = Run {
        cpus: 2,
        ..run(0, 0, 1.0)
    };
    assert_eq!(advice(whole_core), "");
    let imported = Run {
        asked: None,
        ..run(8, 0, 2.0)
    };
    assert_eq!(advice(imported), "2 CPUs would do.");
}

#[test]
fn memory_per_cpu_grows_when_cpus_go() {
    let mut job = run(0, 8, 2.0);
    job.asked.as_mut().unwrap().memory_per_cpu_mib = 1024;
    assert_eq!(advice(job), "--cpus-per-task=2 --mem-per-cpu=5G");
}

#[test]
fn unused_gpus_are_spoken_of() {
    let with = |gpus_used| {
        advice(Run {
            gpus: 2.0,
            gpus_used,
            ..run(0, 0, 1.0)
        })
    };
    assert!(with(Some(0)).starts_with("It used none of its 2 GPUs"));
    assert_eq!(with(Some(1)), "It used only 1 of its 2 GPUs.");
    assert_eq!([with(Some(2)), with(None)], ["", ""]);
}

#[test]
fn a_run_that_was_cut_short_says_only_what_it_lacked() {
    let ended = |state: &str| {
        advice(Run {
            state: state.into(),
            ..run(8, 0, 0.0)
        })
    };
    assert_eq!(ended("OUT_OF_MEMORY"), "--mem=16G");
    assert_eq!(ended("TIMEOUT"), "--time=4:00:00");
    assert_eq!(ended("CANCELLED"), "");
}

#[test]
fn advice_suits_every_task_and_every_attempt() {
    let with = |state: &str, peak, seconds| Run {
        state: state.into(),
        node_peak_mib: Some(peak),
        seconds,
        cpu_seconds: Some(seconds),
        ..run(0, 0, 1.0)
    };
    let (small, large) = (with("COMPLETED", 100, 60.0), with("FAILED", 803, 1200.0));
    assert_eq!(
        advice_for(&[vec![&large], vec![&small]]),
        "--mem=1100M --time=0:25:00"
    );
    let requeued = with("REQUEUED", 803, 1200.0);
    assert_eq!(
        advice_for(&[vec![&requeued, &small]]),
        "--mem=1100M --time=0:30:00"
    );
    let long = with("REQUEUED", 7000, SECONDS);
    assert_eq!(advice_for(&[vec![&long, &long, &small]]), "");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn advice_is_enough_and_never_what_the_job_has(
        (tasks, cpus_per_task) in (1..9u32, 1..9u32),
        (load, fill) in (0.0..1.0, 0.0..1.0),
        (per_cpu, by_cpu) in (1..30u64, any::<bool>()),
    ) {
        let cpus = tasks * cpus_per_task;
        let (busy, held) = (load * f64::from(cpus), per_cpu * 100 * u64::from(cpus));
        let peak = (fill * held as f64) as u64;
        let mut job = Run { memory_mib: Some(held), node_peak_mib: Some(peak), ..run(tasks, cpus_per_task, busy) };
        job.asked.as_mut().unwrap().memory_per_cpu_mib = if by_cpu { per_cpu * 100 } else { 0 };

        let advice = suggest(&[vec![&job]]);
        prop_assert!(advice.tasks != Some(tasks) && advice.cpus_per_task != Some(cpus_per_task));
        prop_assert!(advice.memory_per_node_mib != Some(held) && advice.memory_per_cpu_mib != Some(per_cpu * 100));
        let next_cpus = advice.tasks.unwrap_or(tasks) * advice.cpus_per_task.unwrap_or(cpus_per_task);
        let next_memory = if by_cpu {
            advice.memory_per_cpu_mib.unwrap_or(per_cpu * 100) * u64::from(next_cpus)
        } else {
            advice.memory_per_node_mib.unwrap_or(held)
        };
        prop_assert!(f64::from(next_cpus) + 0.1 >= busy && next_cpus <= cpus && next_memory >= peak);
    }
}
