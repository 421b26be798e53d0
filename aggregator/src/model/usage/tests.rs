use proptest::{prelude::*, test_runner::RngSeed};
use spulse_proto::ingest::GpuUsage;

use super::*;

const BATCH: u32 = StepUsage::BATCH;
const EXTERN: u32 = StepUsage::EXTERN;

fn step(
    step_id: u32,
    node: &str,
    (start, end): (i64, i64),
    cpu_seconds: u64,
    peak_mib: u64,
) -> StepUsage {
    StepUsage {
        job_id: 7,
        step_id,
        node: node.into(),
        start_ms: start * 1000,
        time_ms: end * 1000,
        state: State::Ended.into(),
        job_cpus: 4,
        tasks: 1,
        consumed: Some(Consumed {
            user_us: cpu_seconds * 1_000_000,
            ..Consumed::default()
        }),
        peak_memory_bytes: peak_mib << 20,
        ..StepUsage::default()
    }
}

fn whole(steps: &[StepUsage]) -> Vec<Part<'_>> {
    steps.iter().map(|step| (step, 1.0)).collect()
}

#[test]
fn steps_in_turn_share_a_peak_and_nodes_add_up() {
    let together = StepUsage {
        job_peak_memory_bytes: 310 << 20,
        ..step(BATCH, "a", (0, 30), 1, 10)
    };
    let steps = [
        together,
        step(0, "a", (0, 9), 5, 300),
        step(1, "a", (10, 30), 5, 200),
        step(1, "b", (10, 30), 5, 100),
    ];
    let total = Total::of(&whole(&steps));
    assert_eq!(
        total.used(),
        Used {
            cpu_ms: Some(16_000),
            peak_memory_mib: Some(410),
            gpu_ms: None
        }
    );
    assert_eq!(
        (total.nodes, total.tasks, total.node_peak_bytes),
        (2, 2, 310 << 20)
    );
}

#[test]
fn gpu_time_is_unknown_if_any_step_cannot_tell() {
    let with = |busy_ms| StepUsage {
        gpu: Some(GpuUsage {
            busy_ms,
            ..GpuUsage::default()
        }),
        ..step(0, "a", (0, 1), 0, 0)
    };
    assert_eq!(
        Total::of(&whole(&[with(Some(0)), with(Some(5))])).gpu_ms,
        Some(5)
    );
    assert_eq!(Total::of(&whole(&[with(Some(0)), with(None)])).gpu_ms, None);
}

#[test]
fn a_step_goes_to_its_own_attempt_despite_clocks_requeues_and_old_ids() {
    let steps = [
        step(BATCH, "a", (990, 995), 1, 0),
        step(BATCH, "b", (2000, 2100), 2, 0),
        step(BATCH, "a", (9000, 9001), 4, 0),
    ];
    let (parts, strays) = assign(&steps, &[(1000, 1005), (2000, 2100)]);
    assert_eq!(
        (parts, strays),
        (
            vec![whole(&steps[..1]), whole(&steps[1..2])],
            vec![&steps[2]]
        )
    );
}

#[test]
fn steps_alone_tell_a_requeue_onto_another_node() {
    let steps = [
        step(EXTERN, "a", (0, 50), 0, 0),
        step(BATCH, "a", (1, 50), 9, 0),
        step(EXTERN, "b", (200, 300), 0, 0),
        StepUsage {
            exit_status: 3 << 8,
            ..step(BATCH, "b", (201, 300), 7, 0)
        },
    ];
    let runs = runs(&Vec::from_iter(&steps));
    assert_eq!(runs, [whole(&steps[..2]), whole(&steps[2..])]);
    let last = attempt("c", &runs[1], "b", 0).unwrap();
    assert_eq!(
        (
            last.start_time,
            last.end_time,
            last.state,
            last.exit_code,
            last.cpus
        ),
        (Some(200), 300, "FAILED", 3, 4)
    );
}

#[test]
fn suggests_less_of_what_was_idle_and_more_of_what_ran_out() {
    let options = |state, cpu_seconds, peak, tasks| {
        let held = Held {
            state,
            cpus: 16,
            nodes: 2,
            memory_mib: Some(16_384),
            time_limit_seconds: Some(7200),
            run_seconds: 5400.0,
        };
        held.suggest(Some(cpu_seconds), Some(peak), tasks).options()
    };
    assert_eq!(
        options("COMPLETED", 4.02 * 5400.0, 500, 2),
        "--cpus-per-task=2 --mem=700M"
    );
    assert_eq!(options("COMPLETED", 15.0 * 5400.0, 7000, 2), "");
    assert_eq!(
        options("COMPLETED", 5400.0, 8100, 16),
        "--mem=10G",
        "sixteen tasks need sixteen CPUs"
    );
    assert_eq!(options("OUT_OF_MEMORY", 1.0, 8192, 2), "--mem=16G");
    assert_eq!(options("TIMEOUT", 1.0, 10, 2), "--time=4:00:00");
    assert_eq!(options("CANCELLED", 1.0, 10, 2), "");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_second_of_cpu_goes_to_exactly_one_place(
        steps in prop::collection::vec((0..3u32, 0..3000i64, 0..500i64, 0..100u64), 0..12),
        attempts in prop::collection::vec((0..3000i64, 0..500i64), 0..4),
    ) {
        let mut steps: Vec<_> = steps.into_iter().map(|(id, start, run, cpu)| step(BATCH + id, "a", (start, start + run), cpu, 0)).collect();
        steps.sort_by_key(|step| step.start_ms);
        let (parts, strays) = assign(&steps, &Vec::from_iter(attempts.iter().map(|(start, run)| (*start, start + run))));
        let cpu_us = |parts: &Vec<Part>| Total::of(parts).consumed.cpu_us();
        let sum: u64 = parts.iter().chain(&runs(&strays)).map(cpu_us).sum();
        prop_assert!(sum.abs_diff(cpu_us(&whole(&steps))) < 50);
    }
}
